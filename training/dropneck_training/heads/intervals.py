"""Conformal intervals for regression, from a head's residuals on rows that the head did not train on.

Small networks learn how far below and above the prediction the truth tends to lie: the two spreads. A row's
score is its residual over the spread on that side, by the network that left the row out. The scores'
quantiles are the factors for every level. This is cross-conformal prediction with a normalised score.
"""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from dropneck.model.heads import Intervals
from dropneck_training.nn.fitting import Learner, Settings, fit
from dropneck_training.nn.graph import Graph
from dropneck_training.nn.layers import BatchedMLP, Slice, in_chunks

FOLDS = 5

_KNOTS = 0, 0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98, 1
"""The quantiles of the predictions that are the edges of their bins."""
_LEVELS = *range(1000, 9000, 500), *range(9000, 9900, 100), 9900, 9950, 9980, 9990, 9995, 9999  # of 10,000
_UNITS = 32
_MAX_LOG_SPREAD = 12.0
_POWER = 1.5
"""The exponent of the residuals' density. Laplace's 1 cannot tell the two sides apart, and the Gaussian's 2
is too sensitive to outliers."""
_MIN_ROWS_AT_LIMIT, _MIN_SHARE_AT_LIMIT = 10, 0.01


class Spread(nn.Module):
    """Predicts how far below and above one regression's prediction the truth tends to lie, as (rows, 2).

    Its input is float64: the `dims` values of the code, which `encoder` reads, and then the regressions'
    predictions, of which it reads column `at`. Beyond the range of the training predictions, both spreads
    grow with the distance.
    """

    def __init__(self, encoder: nn.Module, dims: int, at: int, values: Tensor, residuals: Tensor) -> None:
        super().__init__()
        self.code, self.encoder, self.prediction = Slice(0, dims), encoder, Slice(at, at + 1)
        self.unit = max(float(residuals.abs().sqrt().mean()) ** 2, 1e-30)
        # A narrower bin would magnify the prediction's rounding into a different answer.
        grain = 1e-3 * max(float(values[:, at].std(correction=0)), self.unit)
        steps = np.unique(np.round(np.quantile(values[:, at], _KNOTS) / grain))
        knots = torch.tensor(np.append(steps, steps[-1] + 1) * grain)
        self.starts, self.ends, self.slopes = knots[:-1], knots[1:], 1 / knots.diff()
        self.network = BatchedMLP(FOLDS, [self.features(values[:1]).shape[1], _UNITS, 2], dropout=0.1)

    def features(self, values: Tensor) -> Tensor:
        bins = ((self.prediction(values) - self.starts) * self.slopes).clamp(0, 1) - 0.5
        return torch.cat([self.encoder(self.code(values).float()), bins.float()], dim=1)

    def forward(self, values: Tensor) -> Tensor:
        logs = self.network(self.features(values)).mean(dim=0).clamp(-_MAX_LOG_SPREAD, _MAX_LOG_SPREAD)
        prediction = self.prediction(values)
        beyond = (prediction - prediction.clamp(self.starts[0], self.ends[-1])).abs()
        spreads: Tensor = logs.exp().double() * self.unit + beyond / 2
        return spreads

    def emit(self, graph: Graph, x: str) -> str:
        code = graph.module(self.encoder, graph.cast(graph.module(self.code, x), np.float32))
        prediction = graph.module(self.prediction, x)
        inside = graph.op("Sub", graph.clip(prediction, self.starts, self.ends), self.starts)
        bins = graph.op("Sub", graph.cast(graph.op("Mul", inside, self.slopes), np.float32), 0.5)
        logs = graph.module(self.network, graph.op("Concat", code, bins, axis=1))
        logs = graph.op(
            "Clip", graph.op("ReduceMean", logs, [0], keepdims=0), -_MAX_LOG_SPREAD, _MAX_LOG_SPREAD
        )
        spread = graph.op("Mul", graph.cast(graph.op("Exp", logs), np.float64), np.array(self.unit))
        beyond = graph.op("Sub", prediction, graph.clip(prediction, self.starts[0], self.ends[-1]))
        return graph.op("Add", spread, graph.op("Mul", graph.op("Abs", beyond), np.array(0.5)))


class SpreadFit(Learner):
    """Fits a `Spread` by maximum likelihood, under the density exp(−score^1.5) / (below + above).

    Unlike the quantile loss, this learns from every row, and from small residuals as much as from large ones.
    """

    def __init__(
        self, spread: Spread, values: Tensor, residuals: Tensor, fold: Tensor, weights: Tensor
    ) -> None:
        super().__init__()
        self.network, self._features = spread.network, in_chunks(spread.features, values)
        self._sides = (torch.stack([-residuals, residuals], dim=1) / spread.unit).float()
        self._is_held, self._weights = fold == torch.arange(FOLDS)[:, None], weights

    def loss(self, progress: float) -> Tensor:
        rows = torch.randint(len(self._sides), (256,))
        return (self._losses(rows) * ~self._is_held[:, rows]).mean(dim=1).sum()

    def validation_loss(self) -> Tensor:
        """One loss for all members. If each stopped by its own fold, that fold's scores would be too low."""
        return (self._losses(slice(None)) * self._is_held).sum()

    def scores(self) -> NDArray[np.float32]:
        """Fit the spreads, and return each row's conformal score."""
        steps = min(800, 150 + len(self._sides) // 20)
        fit(self, Settings(steps, 2e-2, weight_decay=0.3, checks=5), "Fitting the intervals")
        with torch.no_grad():
            return (self._scored(slice(None))[1] * self._is_held).sum(dim=0).numpy()

    def _scored(self, rows: Tensor | slice) -> tuple[Tensor, Tensor]:
        spreads = self.network(self._features[rows]).clamp(-_MAX_LOG_SPREAD, _MAX_LOG_SPREAD).exp()
        return spreads, (self._sides[rows] / spreads).amax(dim=-1)

    def _losses(self, rows: Tensor | slice) -> Tensor:
        spreads, scores = self._scored(rows)
        return (spreads.sum(dim=-1).log() + scores.pow(_POWER) / _POWER) * self._weights[rows]


class PaddedCode(nn.Module):
    """A learned code's values, and which of them are the zeros that pad a shorter one."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x.clamp(-8, 8), x.sign().abs() - 1], dim=1)

    def emit(self, graph: Graph, x: str) -> str:
        is_padding = graph.op("Sub", graph.op("Abs", graph.op("Sign", x)), 1.0)
        return graph.op("Concat", graph.op("Clip", x, -8.0, 8.0), is_padding, axis=1)


def conformal(scores: NDArray[Any], weights: NDArray[Any], rows: int, y: NDArray[Any]) -> Intervals:
    """The factor on the spreads for each level: a weighted quantile of the `scores` of `rows` rows.

    A new row would be one more among them, so the largest score covers only the level rows / (rows + 1). `y`
    holds the training labels, which show whether the target has limits.
    """
    order = np.argsort(scores)
    reached = np.cumsum(weights[order], dtype=np.float64)
    reached *= 10_000 * rows / (rows + 1) / reached[-1]
    most = math.floor(reached[-1] + 1e-6)
    levels = [*(level for level in _LEVELS if level < most), most]
    factors = scores[order][reached.searchsorted(np.array(levels) - 1e-6)]
    pairs = ((level / 10_000, float(f"{factor:.4g}")) for level, factor in zip(levels, factors, strict=True))
    lowest, highest = (_limit(y, end) for end in (y.min(), y.max()))
    if lowest is None and y.min() >= 0:
        lowest = 0
    return Intervals(factors=((0, 0), *pairs), lowest=lowest, highest=highest)


def _limit(y: NDArray[Any], end: float) -> float | None:
    """`end`, if so many labels equal it that it must be a cap. Storing it then reveals no single row."""
    return float(end) if np.sum(y == end) >= max(_MIN_ROWS_AT_LIMIT, _MIN_SHARE_AT_LIMIT * len(y)) else None
