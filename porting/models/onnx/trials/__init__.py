"""Runs ports and rewritten models in ONNX Runtime, to hold them to what they replace."""
