"""Finds the pooling layers of a live torch module by running it once. The user's module is never changed.

Two things see to that. The run is made on a copy (`copying`, with `sharing` and `classes`), and `guard` stops a write
to any tensor that the copy does not own. Meanwhile `recorder` notes each call, and `calls` reads it as a layer.
"""
