"""Categorical latents, trained through Gumbel-softmax samples (Jang, Gu and Poole, ICLR 2017)."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from dropneck.model.codes import Quantiser
from dropneck_training.bottlenecks.base import BETA_UNDER_A_SIZE, Bottleneck, Budget, Deterministic
from dropneck_training.nn.graph import Graph

_LATENTS_UNDER_BETA = 8
_FIRST_TEMPERATURE, _LAST_TEMPERATURE = 1.0, 0.5


class CategoricalBottleneck(Bottleneck):
    """Latents of 2^bits symbols each, against a learned prior. The served code is each latent's argmax.

    Symbols count from 1 in a float code, since 0 marks padding.
    """

    def __init__(self, budget: Budget) -> None:
        super().__init__()
        self.budget = budget
        self.beta = BETA_UNDER_A_SIZE if budget.beta is None else budget.beta
        dims = budget.dims or (_LATENTS_UNDER_BETA,)
        self.latents, self.symbols = dims[-1], 2**budget.bits
        self.prefixes = tuple(each * self.symbols for each in dims)
        self.inputs = self.outputs = self.prefixes[-1]
        self.prior = nn.Parameter(torch.zeros(self.latents, self.symbols))
        self._temperature = _FIRST_TEMPERATURE

    def advance(self, progress: float) -> None:
        self._temperature = _FIRST_TEMPERATURE * (_LAST_TEMPERATURE / _FIRST_TEMPERATURE) ** progress

    def forward(self, x: Tensor) -> Tensor:
        """One-hot samples with the gradient of soft ones. Soft ones would carry more than `rate` counts."""
        return functional.gumbel_softmax(self._logits(x), self._temperature, hard=True).flatten(1)

    def rate(self, x: Tensor) -> Tensor:
        """E KL(π(x) ‖ prior), summed over the latents."""
        log_shares = self._logits(x).log_softmax(dim=-1)
        return (log_shares.exp() * (log_shares - self.prior.log_softmax(dim=-1))).sum(dim=(1, 2)).mean()

    def deterministic(self) -> Deterministic:
        code = self.budget.code(self.latents, Quantiser(low=1, step=1), "hamming")
        return Deterministic(self.inputs, code, _Argmax(self.latents, self.symbols), _Symbols(self.symbols))

    def _logits(self, x: Tensor) -> Tensor:
        return x.reshape(len(x), self.latents, self.symbols)


class _Argmax(nn.Module):
    def __init__(self, latents: int, symbols: int) -> None:
        super().__init__()
        self.shape = [-1, latents, symbols]

    def forward(self, x: Tensor) -> Tensor:
        return x.reshape(self.shape).argmax(dim=-1).float()

    def emit(self, graph: Graph, x: str) -> str:
        return graph.cast(
            graph.op("ArgMax", graph.op("Reshape", x, self.shape), axis=2, keepdims=0), np.float32
        )


class _Symbols(nn.Module):
    def __init__(self, symbols: int) -> None:
        super().__init__()
        self.symbols = torch.arange(1.0, symbols + 1)

    def forward(self, x: Tensor) -> Tensor:
        return (x[..., None] == self.symbols.to(x.device)).float().flatten(1)

    def emit(self, graph: Graph, x: str) -> str:
        same = graph.op("Equal", graph.op("Unsqueeze", x, [2]), self.symbols)
        return graph.op("Flatten", graph.cast(same, np.float32), axis=1)
