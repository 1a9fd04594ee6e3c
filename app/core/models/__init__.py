"""Whole models: finding their pooling layers and judging each."""
