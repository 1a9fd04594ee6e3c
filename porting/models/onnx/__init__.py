"""Reads, judges and rewrites ONNX files."""
