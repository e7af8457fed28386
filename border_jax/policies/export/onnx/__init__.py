"""Writing a policy as ONNX, from its traced function. It knows primitives, and no agent or network."""
