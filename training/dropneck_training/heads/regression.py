"""A head that predicts the mean of a number.

The loss is squared error, or else the gamma deviance with a log link. The log link suits a target whose
effects and errors multiply, as with prices: small values count as much as large ones, and unlike a fit to
log y it still predicts the mean. `learners/links.py` chooses between the two.
"""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from dropneck.model.heads import RegressionHead
from dropneck_training.heads.base import HeadLoss
from dropneck_training.heads.extrapolation import Extrapolation
from dropneck_training.nn.features import FeatureEncoder
from dropneck_training.nn.graph import Graph
from dropneck_training.nn.scaler import Scaler

_MAX_LOG_RATIO = 12.0  # beyond this the deviance grows linearly, so that one row cannot make it overflow


class RegressionLoss(HeadLoss):
    width = 1
    takes_mixup = False  # training on blends of rows would flatten a curved relation

    def __init__(self, head: RegressionHead, y: NDArray[np.float64], is_log: bool = False) -> None:
        y = y[~np.isnan(y)]
        self._offset = float(y.mean() * np.mean(y == 0))  # added before the log, where there are zeros
        self._floor = -math.inf if y.min() < 0 else _rounded(y.min() / 100)
        self.is_log = is_log
        linked = np.log(y + self._offset) if self.is_log else y
        self._centre, self._spread = float(linked.mean()), float(linked.std()) or 1.0
        # Under a log link, outputs are capped just above the largest target. Otherwise the exponential would
        # magnify a network's error on an unusual row.
        self._ceiling = math.ceil(10 * linked.max() + 1) / 10

    def targets(self, y: NDArray[Any]) -> Tensor:
        linked = np.log((y + self._offset).clip(1e-300)) if self.is_log else y
        return torch.tensor((linked - self._centre) / self._spread, dtype=torch.float)

    def losses(self, outputs: Tensor, targets: Tensor, label_smoothing: float = 0.0) -> Tensor:
        errors = targets - outputs.squeeze(-1)
        if not self.is_log:
            return errors.square()
        # Log(y / prediction); for small ones, the deviance equals squared error.
        ratio = errors * self._spread
        capped = ratio.clamp(max=_MAX_LOG_RATIO)
        return 2 * (capped.expm1() * (1 + ratio - capped) - capped) / self._spread**2

    def distillation_losses(self, outputs: Tensor, teacher: Tensor) -> Tensor:
        return self.losses(outputs, teacher.squeeze(-1))

    def nats(self, mean_loss: Tensor) -> Tensor:
        """The negative log-likelihood at the best variance, which is the mean loss itself."""
        return (mean_loss + 1e-4).log() / 2

    def baseline_loss(self, targets: Tensor) -> Tensor:
        mean = targets.mean()
        if self.is_log:
            mean = ((targets * self._spread).logsumexp(0) - math.log(len(targets))) / self._spread
        return self.losses(mean.expand(len(targets), 1), targets).mean()

    def vote_losses(self, shares: Tensor, votes: Tensor, targets: Tensor) -> Tensor:
        return ((votes[:, None] @ shares).squeeze(1) - targets[:, None]).square()

    def link(self) -> nn.Module:
        return _Link(
            self._centre, self._spread, self._floor, (self._ceiling, self._offset) if self.is_log else None
        )

    def extrapolating(
        self, head: nn.Module, scaler: Scaler, encoder: FeatureEncoder, scaled: Tensor
    ) -> nn.Module:
        ranges = {
            at: ends for at, ends in encoder.ranges.items() if scaler.inputs.features[at].kind != "time"
        }
        return Extrapolation(head, scaler, ranges, scaled, self.is_log, self._floor) if ranges else head


def _rounded(value: float) -> float:
    """Rounded to one significant figure, so that a model holds no row's exact value."""
    return float(f"{value:.1g}")


class _Link(nn.Module):
    """Outputs to the target's own unit. It works in float64, so that large targets keep small differences.

    `log` holds the ceiling and the offset of a log link, and is `None` without one.
    """

    def __init__(self, centre: float, spread: float, floor: float, log: tuple[float, float] | None) -> None:
        super().__init__()
        self.centre, self.spread, self.floor, self.log = centre, spread, floor, log

    def forward(self, x: Tensor) -> Tensor:
        y = x.double() * self.spread + self.centre
        if self.log:
            y = y.clamp(max=self.log[0]).exp() - self.log[1]
        return y.clamp(min=self.floor)

    def emit(self, graph: Graph, x: str) -> str:
        y = graph.op(
            "Add", graph.op("Mul", graph.cast(x, np.float64), np.array(self.spread)), np.array(self.centre)
        )
        if self.log:
            y = graph.op(
                "Sub", graph.op("Exp", graph.op("Min", y, np.array(self.log[0]))), np.array(self.log[1])
            )
        return graph.op("Max", y, np.array(self.floor))
