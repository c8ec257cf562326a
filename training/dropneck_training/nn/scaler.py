"""Raw values to one well-scaled, finite float32 a column. For a select model, this is the whole encoder."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from dropneck.model.columns import (
    DAY,
    ROWS_FOR_STATISTICS,
    SOFT_LIMIT,
    UNSEEN,
    Column,
    centre_and_spread,
    level_count,
)
from dropneck.model.inputs import Array, Inputs
from dropneck_training.nn.graph import Graph

_MISSING_NUMBER, _MISSING_DATE = -6.0, -2e4  # each outside what a present value can become
_HARD_LIMIT = 1e4

WEEK, YEAR = 7 * DAY, 365.2425 * DAY

Detail = Literal["fine", "coarse", "none"]


class Scaling(NamedTuple):
    """scaled = z / √(1 + softness · z²), with z = (value − centre) / spread; or `missing`."""

    centre: float
    spread: float
    softness: float = 0.0
    missing: float = 0.0
    cycles: tuple[float, ...] = ()
    """For a date or a time: the periods, in seconds, in which a model may read its position."""
    detail: Detail = "fine"
    """How closely a model may follow the value itself, beside its cycles.

    A column that grows with time is read coarsely or not at all, or a model would memorise the calendar.
    """


class Scaler(nn.Module):
    centre: Tensor
    inverse_spread: Tensor
    softness: Tensor
    missing: Tensor

    def __init__(self, inputs: Inputs, scalings: Sequence[Scaling], limit: float = _HARD_LIMIT) -> None:
        super().__init__()
        self.inputs = inputs
        self.scalings = tuple(scalings)
        self.limit = limit
        numbers = np.array([each[:4] for each in scalings], np.float64)
        centre, spread, softness, missing = torch.from_numpy(numbers).T
        # Centring happens in the input's own precision: float32 would merge timestamps first.
        dtype = getattr(torch, inputs.dtype)
        self.register_buffer("centre", centre.to(dtype).contiguous())
        self.register_buffer("inverse_spread", (1 / spread.clamp(1e-30, 1e37)).to(dtype))
        self.register_buffer("softness", softness.float())
        self.register_buffer("missing", missing.float())

    @classmethod
    def by_column(cls, inputs: Inputs, rows: Array) -> Self:
        """Each column by its own statistics. A category stays its number."""
        return cls(inputs, [_scaling(column, rows[:, at]) for at, column in enumerate(inputs.features)])

    @classmethod
    def as_a_whole(cls, inputs: Inputs, rows: Array) -> Self:
        """One scale for all columns, which keeps the geometry of vectors and images."""
        sample = rows[:: 1 + len(rows) // ROWS_FOR_STATISTICS].astype(np.float64)
        spread = float(np.sqrt(sample.var(axis=0).mean())) or 1.0
        return cls(inputs, [Scaling(centre, spread) for centre in sample.mean(axis=0).tolist()])

    def only(self, columns: Sequence[int]) -> Self:
        """The scaler of a model that reads just these positions of `inputs.features`."""
        inputs = self.inputs.keeping(columns)
        return type(self)(inputs, [self.scalings[at] for at in columns])

    def forward(self, raw: Tensor) -> Tensor:
        z = ((raw - self.centre) * self.inverse_spread).float().clamp(-self.limit, self.limit)
        return torch.where(z.isnan(), self.missing, z / (1 + self.softness * z * z).sqrt())

    def emit(self, graph: Graph, x: str) -> str:
        scaled = graph.cast(graph.op("Mul", graph.op("Sub", x, self.centre), self.inverse_spread), np.float32)
        z = graph.op("Clip", scaled, -self.limit, self.limit)
        if self.softness.any():
            stretch = graph.op("Add", graph.op("Mul", graph.op("Mul", z, self.softness), z), 1.0)
            z = graph.op("Div", z, graph.op("Sqrt", stretch))
        if not self.inputs.takes_missing:
            return z
        return graph.op("Where", graph.op("IsNaN", scaled), self.missing, z)


def _scaling(column: Column, cells: Array) -> Scaling:
    if levels := level_count(column):
        return Scaling(0, 1, missing=levels - 1 if column.has_gaps else UNSEEN)
    centre, spread = centre_and_spread(cells)
    if column.kind == "number":
        return Scaling(centre, spread, SOFT_LIMIT**-2, _MISSING_NUMBER if column.has_gaps else 0)
    # Dates and times stay linear, so that the heads can find the weekday and the hour.
    cycles = (DAY,) if column.kind == "time" else _cycles(cells[~np.isnan(cells)])
    return Scaling(centre, spread, 0, _MISSING_DATE if column.has_gaps else 0, cycles)


def _cycles(seconds: Array) -> tuple[float, ...]:
    """Those that the dates meet at more than one point, and often enough to show that they repeat."""
    span = np.ptp(seconds) if len(seconds) else 0
    return tuple(
        period
        for period, least_turns in ((DAY, 2), (WEEK, 2), (YEAR, 1.25))
        if span >= least_turns * period and abs(np.exp(2j * np.pi * seconds / period).mean()) < 0.98
    )
