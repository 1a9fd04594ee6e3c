"""Finds the pooling layers of a live torch module."""
