"""Train Drop-Bottleneck encoders and export them to ONNX."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dropneck_training.bottlenecks.drop import DropBottleneck
    from dropneck_training.estimators import DropneckClassifier, DropneckRegressor
    from dropneck_training.export.folder import save
    from dropneck_training.own_modules import from_torch
    from dropneck_training.selector import DropBottleneckSelector
    from dropneck_training.training import train

# OpenMP reads this when torch loads. By default a waiting thread spins for milliseconds, starving others.
os.environ.setdefault("GOMP_SPINCOUNT", "1000")

__all__ = [
    "DropBottleneck",
    "DropBottleneckSelector",
    "DropneckClassifier",
    "DropneckRegressor",
    "from_torch",
    "save",
    "train",
]

_HOMES = {
    "DropBottleneck": "bottlenecks.drop",
    "DropBottleneckSelector": "selector",
    "DropneckClassifier": "estimators",
    "DropneckRegressor": "estimators",
    "from_torch": "own_modules",
    "save": "export.folder",
    "train": "training",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `theory` and `data` load without torch."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
