"""A narrow layer that knows it will be quantised."""

import torch
from torch import Tensor, nn

from dropneck_training.bottlenecks.channel import Budget, Grid, Servable, Served
from dropneck_training.bottlenecks.drop import entropies

REACH = 2.0
_ROUNDS_FROM = 0.7


class UniformChannel(Servable):
    """Training adds uniform noise of one step; near the end it rounds, with a straight-through gradient."""

    def __init__(self, budget: Budget, dims: int | None = None, effort: float = 1.0) -> None:
        super().__init__()
        self.budget, self.effort = budget, effort
        self.inputs = self.outputs = dims or budget.dims[-1]
        self.prefixes = budget.dims if dims is None else (dims,)
        self.grid = Grid(budget.bits, REACH)
        self._rounds = False

    def advance(self, progress: float) -> None:
        self._rounds = progress >= _ROUNDS_FROM

    def forward(self, x: Tensor) -> Tensor:
        x = x.clamp(-REACH, REACH)
        if self.training and not self._rounds:
            return x + (torch.rand_like(x) - 0.5) * self.grid.step
        rounded: Tensor = self.grid(x) * self.grid.step - REACH
        return x + (rounded - x).detach()

    def rate(self, x: Tensor) -> Tensor:
        return entropies(self.grid(x), 2**self.budget.bits).sum()

    def penalty(self, x: Tensor) -> Tensor:
        """A clipped value has no gradient to bring it back, and left alone most values end up clipped."""
        return (x.abs() - REACH).relu().square().mean()

    def served(self) -> Served:
        code = self.budget.layout(self.outputs, self.grid.quantiser, "l2")
        return Served(self.outputs, code, self.grid, nn.Sequential())
