"""Holds a model's graph in onnx-ir, edits it, and writes the edits back."""
