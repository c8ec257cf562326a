"""The variational information bottleneck (Alemi, Fischer, Dillon and Murphy, ICLR 2017)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from dropneck_training.bottlenecks.base import (
    BETA_UNDER_A_SIZE,
    STARTING_DIMS,
    Bottleneck,
    Budget,
    Deterministic,
    UniformQuantiser,
)

_REACH = 3.0  # standard deviations of the prior


class GaussianBottleneck(Bottleneck):
    """u = μ(x) + σ(x) · ε, with a standard normal prior. The served code is μ, quantised."""

    def __init__(self, budget: Budget) -> None:
        super().__init__()
        self.budget = budget
        self.beta = BETA_UNDER_A_SIZE if budget.beta is None else budget.beta
        self.prefixes = budget.dims or (STARTING_DIMS,)
        self.outputs = self.prefixes[-1]
        self.inputs = 2 * self.outputs
        self.quantiser = UniformQuantiser(budget.bits, _REACH)

    def forward(self, x: Tensor) -> Tensor:
        mean, variance = self._moments(x)
        return mean.clamp(-_REACH, _REACH) + variance.sqrt() * torch.randn_like(mean)

    def rate(self, x: Tensor) -> Tensor:
        """E KL(N(μ, σ²) ‖ N(0, 1)) = ½ Σ (μ² + σ² − 1 − ln σ²)."""
        mean, variance = self._moments(x)
        return (mean.square() + variance - 1 - variance.log()).sum(dim=1).mean() / 2

    def deterministic(self) -> Deterministic:
        code = self.budget.code(self.outputs, self.quantiser.levels, "l2")
        return Deterministic(self.outputs, code, self.quantiser, nn.Sequential())

    def _moments(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """σ² is never below the variance of rounding, so the heads are ready for the quantised mean."""
        mean, spread = x.chunk(2, dim=1)
        return mean, functional.softplus(spread) + min(self.quantiser.step**2 / 12, 0.5)
