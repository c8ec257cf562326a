"""Load and serve Drop-Bottleneck models. Nothing here imports torch."""

import os

# onnxruntime reports usage unless this is set before it is first imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from dropneck.api import Model, Predictions
from dropneck.errors import DropneckError
from dropneck.index import Index

__all__ = ["DropneckError", "Index", "Model", "Predictions"]
