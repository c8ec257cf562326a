"""A regression's predictions for rows that lie outside the training range of a column."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from dropneck_training.graphs.scaling import WEEK, YEAR, Scaling
from dropneck_training.nn.graph import Graph
from dropneck_training.nn.scaler import Scaler, emit_unbent, unbent

_SPANS = 3.0
"""A trend is continued for this many times the width of the training range, and is flat after that."""
_LEVELLING = 0.75
"""A curve is levelling off if its outer quarter has less than this share of its outer half's slope. It is
below 1 because a network flattens a little at the edge of even a straight line."""
_MAX_BENT = 4.9  # closer to the soft limit of 5, float32 is too coarse to invert it
_MAX_UNBENT = 25.0  # about what `_MAX_BENT` stands for; it limits the columns that have no soft limit


class Extrapolation(nn.Module):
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
        # The tensors below have an element for each column's lower end, and then one for each upper end.
        self.columns = torch.tensor(list(ranges)).repeat(2)
        self.side = torch.tensor([-1.0, 1.0]).repeat_interleave(len(ranges))
        self.missing, self.softness = scaler.missing[self.columns], scaler.softness[self.columns]
        self.reach = torch.where(self.softness > 0, _MAX_BENT, _MAX_UNBENT)
        self.edge = self._unbent(torch.tensor(list(ranges.values())).T.flatten())
        span = (self.edge - self.edge.roll(len(ranges))).abs()
        self.furthest = _SPANS * span
        sample_rows = max(4, min(64, 2000 // len(ranges)))
        rows = scaled[:: 1 + len(scaled) // sample_rows].cpu()
        lags = [_whole_cycles(scaler.scalings[at]) for at in self.columns.tolist()]
        self.slopes = torch.tensor(
            [[self._slope(rows, at, float(span[at]), lags[at])] for at in range(len(span))]
        )

    def forward(self, scaled: Tensor) -> Tensor:
        values = scaled[:, self.columns]
        past = (self._unbent(torch.where(values == self.missing, 0, values)) - self.edge) * self.side
        shift = past.clamp(torch.zeros(()), self.furthest) @ self.slopes
        y: Tensor = self.head(scaled)
        # Under a log link the shift is a factor, which the ELU keeps above zero.
        y = y * (1 + nn.functional.elu(shift)).double() if self.is_relative else y + shift.double()
        return y.clamp(min=self.floor)

    def emit(self, graph: Graph, x: str) -> str:
        values = graph.columns(x, self.columns)
        values = graph.op("Where", graph.op("Equal", values, self.missing), 0.0, values)
        values = emit_unbent(graph, graph.clip(values, -self.reach, self.reach), self.softness)
        past = graph.op("Mul", graph.op("Sub", values, self.edge), self.side)
        shift = graph.op("MatMul", graph.clip(past, 0.0, self.furthest), self.slopes)
        if self.is_relative:
            shift = graph.op("Add", graph.op("Elu", shift), 1.0)
        y = graph.op(
            "Mul" if self.is_relative else "Add", graph.module(self.head, x), graph.cast(shift, np.float64)
        )
        return graph.op("Max", y, np.array(self.floor))

    def _unbent(self, values: Tensor) -> Tensor:
        return unbent(values.clamp(-self.reach, self.reach), self.softness)

    @torch.no_grad()
    def _slope(self, rows: Tensor, at: int, span: float, cycle: float) -> float:
        """The slope with which to continue outward from the end `at`, or 0 if there is no clear trend."""
        if span <= cycle:
            return 0.0

        def curve(outward: Tensor) -> Tensor:
            """The mean prediction for `rows` when the column is set to each distance outward from its end."""
            z = self.edge[at] + self.side[at] * outward
            bent = z / (1 + self.softness[at] * z * z).sqrt()
            moved = rows.repeat(len(z), 1)
            moved[:, self.columns[at]] = bent.repeat_interleave(len(rows))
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


def _whole_cycles(scaling: Scaling) -> float:
    """A step, in scaled units, after which a date's cycles all repeat; 0 for a column without any."""
    longest = max(scaling.cycles, default=0)
    return (52 * WEEK if longest == YEAR else longest) / scaling.spread
