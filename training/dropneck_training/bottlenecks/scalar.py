"""A narrow layer that is trained for quantisation, and Drop-Bottleneck gates that choose its units."""

import torch
from torch import Tensor, nn

from dropneck_training.bottlenecks.base import (
    STARTING_DIMS,
    Bottleneck,
    Budget,
    Deterministic,
    UniformQuantiser,
)
from dropneck_training.bottlenecks.drop import BUDGET_TEMPERATURE, DropBottleneck, entropies, falling_budget

_REACH = 2.0
_ROUNDS_FROM = 0.7
"""The share of the steps after which rounding replaces noise. Noise comes first for its better gradients."""


class ScalarBottleneck(Bottleneck):
    """Training adds uniform noise of one step; near the end it rounds, with a straight-through gradient."""

    def __init__(self, budget: Budget, dims: int | None = None, share: float = 1.0) -> None:
        super().__init__()
        self.budget, self.share = budget, share
        self.inputs = self.outputs = dims or budget.dims[-1]
        self.prefixes = budget.dims if dims is None else (dims,)
        self.quantiser = UniformQuantiser(budget.bits, _REACH)
        self._rounds = False

    def advance(self, progress: float) -> None:
        self._rounds = progress >= _ROUNDS_FROM

    def forward(self, x: Tensor) -> Tensor:
        x = x.clamp(-_REACH, _REACH)
        if self.training and not self._rounds:
            return x + (torch.rand_like(x) - 0.5) * self.quantiser.step
        return x + (self.quantiser.rounded(x) - x).detach()

    def rate(self, x: Tensor) -> Tensor:
        return entropies(self.quantiser(x), 2**self.budget.bits).sum()

    def penalty(self, x: Tensor) -> Tensor:
        """Pulls clipped values back into range. They get no other gradient, so most would end up clipped."""
        return (x.abs() - _REACH).relu().square().mean()

    def deterministic(self) -> Deterministic:
        code = self.budget.code(self.outputs, self.quantiser.levels, "l2")
        return Deterministic(self.outputs, code, self.quantiser, nn.Sequential())


class GatedBottleneck(ScalarBottleneck):
    """A scalar bottleneck with extra units, among which Drop-Bottleneck's gates choose.

    With widths, the budget falls from the widest code to the narrowest, and the order in which the gates
    close is the order of the code's values. With β, the units that end with p < 0.5 stay.
    """

    prunes = True

    def __init__(self, budget: Budget) -> None:
        # A falling budget decides in few steps. Under β, gates close only as the network learns to do without
        # their units, which takes most of the training.
        dims, share = (2 * budget.dims[-1], 0.2) if budget.widths else (STARTING_DIMS, 0.85)
        super().__init__(budget, dims, share)
        self.beta = budget.beta or 0.0
        self.gate = DropBottleneck(dims, BUDGET_TEMPERATURE) if budget.widths else DropBottleneck(dims)

    def advance(self, progress: float) -> None:
        if self.budget.widths:
            self.gate.set_budget(falling_budget(self.inputs, self.budget.dims[0], progress))

    def forward(self, x: Tensor) -> Tensor:
        x = super().forward(x)
        return self.gate(x) if self.training else self.gate.sample(x)

    def rate(self, x: Tensor) -> Tensor:
        return self.gate.rate(x)

    def penalty(self, x: Tensor) -> Tensor:
        return super().penalty(x) + (self.beta * self.rate(x) if self.beta else 0)

    def pruned(self) -> tuple[Tensor, Bottleneck]:
        order = self.gate.order
        if self.budget.widths:
            return order[: self.budget.dims[-1]], ScalarBottleneck(self.budget, share=1 - self.share)
        kept = order[self.gate.kept[order]]
        return kept, ScalarBottleneck(self.budget, len(kept), 1 - self.share)
