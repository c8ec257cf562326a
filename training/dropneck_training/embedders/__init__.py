"""Pretrained text and vision models as frozen first stages, exported to ONNX."""
