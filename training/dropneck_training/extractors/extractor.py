"""The two halves of an extractor."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import nn


@dataclass(frozen=True)
class Extractor:
    front: nn.Module
    """Raw rows to features. It does not learn, so it runs once over the training rows."""
    body: Callable[[], nn.Module]
    """Makes a new trainable network, from those features to (rows, `width`)."""
    width: int
    takes_noise: bool = False
    """Whether the features have unit scale, so that noise on them can serve as a regulariser."""
    rate: float = 3e-3
    batch: int = 256
