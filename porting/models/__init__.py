"""Whole models: finding their pooling layers, judging each, and writing a model with its ports."""
