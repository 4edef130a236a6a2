"""Private inference for PyTorch and ONNX."""
