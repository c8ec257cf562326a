"""Layers, encoders and the one fitting loop. Each layer can write itself into an ONNX graph."""
