"""Whole models: finding their pooling layers, judging each, and writing a model with its ports.

`checking` picks the reader for a model's format, and `findings` judges the layers that the reader finds. `reader` says
what a reader must do. Each format has a folder, whose `reader` module is all that `checking` knows of it.
"""
