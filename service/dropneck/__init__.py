"""Load and serve Drop-Bottleneck models. Nothing here imports torch."""

import os
from typing import TYPE_CHECKING, Any

# onnxruntime reports usage unless this is set before it is first imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from dropneck.api import Model, Predictions
from dropneck.errors import DropneckError
from dropneck.index import Index

if TYPE_CHECKING:
    from dropneck.client import AsyncClient as AsyncClient
    from dropneck.client import Client as Client

__all__ = ["DropneckError", "Index", "Model", "Predictions"]


def __getattr__(name: str) -> Any:
    """The clients are imported on first use, since they need an extra."""
    if name not in ("AsyncClient", "Client"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from dropneck import client

    return getattr(client, name)
