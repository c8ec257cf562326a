"""Labelled rows, and blends of them."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

_MOST_BLEND = 0.5
_JITTER = 0.17


@dataclass(frozen=True, eq=False)
class Examples:
    features: Tensor
    targets: Tensor
    blend: Tensor | None = None
    """How much of the row before it each row holds."""

    def blended(self) -> "Examples":
        """Mixup (Zhang et al., 2018): each row moves towards another, as does its label; then noise."""
        blend = torch.rand(len(self.targets), device=self.targets.device).square_().mul_(_MOST_BLEND)
        features = self.features.lerp(self.features.roll(1, 0), blend[:, None])
        return Examples(
            features.add_(torch.empty_like(features).uniform_(-_JITTER, _JITTER)), self.targets, blend
        )

    def losses(self, measure: Callable[[Tensor, Tensor], Tensor], outputs: Tensor) -> Tensor:
        """`measure` takes outputs and targets to each row's loss."""
        own = measure(outputs, self.targets)
        return own if self.blend is None else own.lerp(measure(outputs, self.targets.roll(1, 0)), self.blend)
