"""Tensors as bytes and as JSON. Readers return views of the buffer they are given wherever the form allows."""
