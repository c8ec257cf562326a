"""A head that predicts the mean of a number.

The loss is squared error, or else the gamma deviance with a log link. That suits a target whose effects and
errors multiply, as prices do: small values count as much as large ones, and unlike a fit to log y it gives
the mean. `search/links.py` chooses between the two.
"""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from dropneck.model.heads import RegressionHead
from dropneck_training.heads.base import HeadLoss
from dropneck_training.nn.features import FeatureEncoder
from dropneck_training.nn.graph import Graph
from dropneck_training.nn.scaler import WEEK, YEAR, Scaler, Scaling

_MAX_LOG_RATIO = 12.0  # past it the deviance grows in a line, so that one row cannot overflow it
_SPANS = 3.0
"""How many training ranges past its end a trend is continued."""
_LEVELLING = 0.75  # a network flattens a little at the edge of even a straight line
_MAX_BENT = 4.9  # nearer the soft limit, float32 cannot undo the bend
_MAX_UNBENT = 25.0  # about what that value stands for


class RegressionLoss(HeadLoss):
    width = 1
    takes_mixup = False  # blends of rows would straighten a curve

    def __init__(self, head: RegressionHead, y: NDArray[np.float64], is_log: bool = False) -> None:
        y = y[~np.isnan(y)]
        self._offset = float(y.mean() * np.mean(y == 0))  # added before the log, where there are zeros
        self._floor = -math.inf if y.min() < 0 else _rounded(y.min() / 100)
        self.is_log = is_log
        linked = np.log(y + self._offset) if self.is_log else y
        self._centre, self._spread = float(linked.mean()), float(linked.std()) or 1.0
        # Just above the largest target, since the exponential would magnify a network's error on an odd row.
        self._ceiling = math.ceil(10 * linked.max() + 1) / 10

    def targets(self, y: NDArray[Any]) -> Tensor:
        linked = np.log((y + self._offset).clip(1e-300)) if self.is_log else y
        return torch.tensor((linked - self._centre) / self._spread, dtype=torch.float)

    def losses(self, outputs: Tensor, targets: Tensor, label_smoothing: float = 0.0) -> Tensor:
        errors = targets - outputs.squeeze(-1)
        if not self.is_log:
            return errors.square()
        ratio = errors * self._spread  # log(y / prediction); for small errors this is the square again
        capped = ratio.clamp(max=_MAX_LOG_RATIO)
        return 2 * (capped.expm1() * (1 + ratio - capped) - capped) / self._spread**2

    def nats(self, mean_loss: Tensor) -> Tensor:
        """The likelihood at its best dispersion, which is the mean loss itself."""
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
        ranges = {at: ends for at, ends in encoder.ranges.items() if scaler.inputs.kept[at].kind != "time"}
        return _Extrapolation(head, scaler, ranges, scaled, self.is_log, self._floor) if ranges else head


def _unbent(values: Tensor, softness: Tensor) -> Tensor:
    """The inverse of `Scaler`'s soft limit."""
    values = values.clamp(-_reach(softness), _reach(softness))
    return values / (1 - values * softness * values).sqrt()


def _reach(softness: Tensor) -> Tensor:
    return torch.where(softness > 0, _MAX_BENT, _MAX_UNBENT)


def _rounded(value: float) -> float:
    """To one figure, so that a model holds no row's exact value."""
    return float(f"{value:.1g}")


def _whole_cycles(scaling: Scaling) -> float:
    """A step, in scaled units, after which a date's cycles all repeat; 0 for a column without any."""
    longest = max(scaling.cycles, default=0)
    return (52 * WEEK if longest == YEAR else longest) / scaling.spread


class _Link(nn.Module):
    """In float64, so that a large target keeps its small differences. `log` is a ceiling and an offset."""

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


class _Extrapolation(nn.Module):
    """Continues each column's trend in a straight line past its training range, where `head` is flat.

    The slope is that of the mean prediction over the outer half of the range. Where the outer quarter is
    clearly less steep, the curve is levelling off, and that slope counts instead. A date is compared with
    itself whole cycles earlier, so that a season is not taken for a trend.
    """

    def __init__(
        self,
        head: nn.Module,
        scaler: Scaler,
        ranges: dict[int, tuple[float, float]],
        scaled: Tensor,
        is_relative: bool,
        floor: float,
    ) -> None:
        super().__init__()
        self.head, self.is_relative, self.floor = head, is_relative, floor
        self.columns = torch.tensor(list(ranges)).repeat(2)
        self.missing, self.softness = scaler.missing[self.columns], scaler.softness[self.columns]
        self.reach = _reach(self.softness)
        self.side = torch.tensor([-1.0, 1.0]).repeat_interleave(len(ranges))
        self.edge = _unbent(torch.tensor(list(ranges.values())).T.flatten(), self.softness)
        span = (self.edge - self.edge.roll(len(ranges))).abs()
        self.furthest = _SPANS * span
        rows = scaled[:: 1 + len(scaled) // max(4, min(64, 2000 // len(ranges)))].cpu()
        lags = [_whole_cycles(scaler.scalings[at]) for at in self.columns.tolist()]
        self.slopes = torch.tensor(
            [[self._slope(rows, at, float(span[at]), lags[at])] for at in range(len(span))]
        )

    def forward(self, scaled: Tensor) -> Tensor:
        values = scaled[:, self.columns]
        past = (
            _unbent(torch.where(values == self.missing, 0, values), self.softness) - self.edge
        ) * self.side
        shift = past.clamp(torch.zeros(()), self.furthest) @ self.slopes
        y: Tensor = self.head(scaled)
        y = y * (1 + nn.functional.elu(shift)).double() if self.is_relative else y + shift.double()
        return y.clamp(min=self.floor)

    def emit(self, graph: Graph, x: str) -> str:
        values = graph.op("Gather", x, self.columns, axis=1)
        values = graph.clip(
            graph.op("Where", graph.op("Equal", values, self.missing), 0.0, values), -self.reach, self.reach
        )
        bend = graph.op("Sub", 1.0, graph.op("Mul", graph.op("Mul", values, self.softness), values))
        past = graph.op(
            "Mul", graph.op("Sub", graph.op("Div", values, graph.op("Sqrt", bend)), self.edge), self.side
        )
        shift = graph.op("MatMul", graph.clip(past, 0.0, self.furthest), self.slopes)
        if self.is_relative:
            shift = graph.op("Add", graph.op("Elu", shift), 1.0)
        y = graph.op(
            "Mul" if self.is_relative else "Add", graph.module(self.head, x), graph.cast(shift, np.float64)
        )
        return graph.op("Max", y, np.array(self.floor))

    @torch.no_grad()
    def _slope(self, rows: Tensor, at: int, span: float, cycle: float) -> float:
        if span <= cycle:
            return 0.0

        def curve(outward: Tensor) -> Tensor:
            z = self.edge[at] + self.side[at] * outward
            moved = rows.repeat(len(z), 1)
            moved[:, self.columns[at]] = (z / (1 + self.softness[at] * z * z).sqrt()).repeat_interleave(
                len(rows)
            )
            means: Tensor = self.head(moved).view(len(z), -1).mean(dim=1)
            return means.clamp(min=1e-300).log() if self.is_relative else means

        if cycle:
            lag = cycle * math.ceil(span / 4 / cycle)
            outward = torch.linspace(-min(span - lag, span / 4), 0, 13)
            rises = (curve(outward) - curve(outward - lag)) / lag
            half, quarter = float(rises.mean()), float(rises[6:].mean())
        else:
            outward = torch.linspace(-span / 2, 0, 13)
            means = curve(outward)
            half, quarter = (np.polyfit(outward[start:], means[start:], 1)[0] for start in (0, 6))
        if half * quarter <= 0:
            return 0.0
        return float(half if quarter / half > _LEVELLING else quarter)
