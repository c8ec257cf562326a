"""A model folder in memory: its manifest, rows as tensors, ONNX sessions and packed codes."""

from dropneck.model.model import Model, Predictions

__all__ = ["Model", "Predictions"]
