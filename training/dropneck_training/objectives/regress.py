"""Squared error on the standardised target."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from dropneck_training.export.graph import Graph
from dropneck_training.objectives.labelled import Labelled


class Regress(Labelled):
    outputs = 1

    def __init__(self, y: NDArray[np.float64]) -> None:
        self._mean, self._spread = float(y.mean()), float(y.std()) or 1.0

    def targets(self, y: NDArray[Any]) -> Tensor:
        return torch.tensor((y - self._mean) / self._spread, dtype=torch.float)

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs.squeeze(-1) - targets).square()

    def nats(self, mean_loss: Tensor) -> Tensor:
        """A Gaussian likelihood at its best variance, which is the mean squared error itself."""
        return (mean_loss + 1e-4).log() / 2

    def vote_losses(self, shares: Tensor, votes: Tensor, targets: Tensor) -> Tensor:
        return (torch.einsum("rn,rnt->rt", votes, shares) - targets[:, None]).square()

    def answers(self, outputs: Tensor) -> NDArray[Any]:
        return outputs.cpu().numpy()

    def blind_loss(self, targets: Tensor) -> Tensor:
        return targets.var(correction=0)

    def link(self) -> nn.Module:
        return _Amount(self._mean, self._spread)


class _Amount(nn.Module):
    """In float64, so that a large target keeps its small differences."""

    def __init__(self, mean: float, spread: float) -> None:
        super().__init__()
        self.mean, self.spread = mean, spread

    def forward(self, x: Tensor) -> Tensor:
        return x.double() * self.spread + self.mean

    def emit(self, graph: Graph, x: str) -> str:
        scaled = graph.op("Mul", graph.cast(x, np.float64), np.array(self.spread))
        return graph.op("Add", scaled, np.array(self.mean))
