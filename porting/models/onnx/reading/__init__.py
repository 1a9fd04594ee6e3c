"""Works out the shapes in an ONNX model, and finds its pooling."""
