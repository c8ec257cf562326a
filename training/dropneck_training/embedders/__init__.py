"""A sentence-transformers model as a frozen first stage: an ONNX graph and a tokeniser."""
