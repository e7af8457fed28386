"""Writing a policy to a file that runs without this library: for NumPy alone, or as ONNX."""
