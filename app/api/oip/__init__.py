"""Open Inference Protocol v2 over HTTP, with Triton's binary tensor extension. Each operator is a model."""
