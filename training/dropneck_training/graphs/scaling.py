"""How each column is centred and scaled, and the nodes that do it."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from dropneck.model.columns import DAY, SOFT_LIMIT, UNSEEN, Column, centre_and_spread, level_count
from dropneck.model.inputs import Array, Inputs
from dropneck_training.graphs.builder import Builder

_MISSING_NUMBER, _MISSING_DATE = -6.0, -2e4  # each outside what a present value can become
HARD_LIMIT = 1e4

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


class Scales:
    """The scalings of all the features, as vectors."""

    def __init__(self, inputs: Inputs, scalings: Sequence[Scaling], limit: float = HARD_LIMIT) -> None:
        self.limit, self.takes_missing = limit, inputs.takes_missing
        centre, spread, softness, missing = np.array([each[:4] for each in scalings], np.float64).T
        # Centring happens in the input's own precision: float32 would merge timestamps first.
        self.centre = centre.astype(inputs.dtype)
        self.inverse_spread = (1 / spread.clip(1e-30, 1e37)).astype(inputs.dtype)
        self.softness, self.missing = softness.astype(np.float32), missing.astype(np.float32)

    def emit(self, graph: Builder, x: str) -> str:
        scaled = graph.cast(graph.op("Mul", graph.op("Sub", x, self.centre), self.inverse_spread), np.float32)
        z = graph.op("Clip", scaled, -self.limit, self.limit)
        if self.softness.any():
            stretch = graph.op("Add", graph.op("Mul", graph.op("Mul", z, self.softness), z), 1.0)
            z = graph.op("Div", z, graph.op("Sqrt", stretch))
        if not self.takes_missing:
            return z
        return graph.op("Where", graph.op("IsNaN", scaled), self.missing, z)


def column_scalings(inputs: Inputs, rows: Array) -> list[Scaling]:
    """Standardise each column by its own centre and spread. A category keeps its index."""
    return [_scaling(column, rows[:, at]) for at, column in enumerate(inputs.features)]


def missing_mark(column: Column) -> float:
    """The scaled value of a missing cell. If training saw none, it is the median or an unseen category."""
    if levels := level_count(column):
        return levels - 1 if column.has_gaps else UNSEEN
    if not column.has_gaps:
        return 0
    return _MISSING_NUMBER if column.kind == "number" else _MISSING_DATE


def _scaling(column: Column, cells: Array) -> Scaling:
    if level_count(column):
        return Scaling(0, 1, missing=missing_mark(column))
    centre, spread = centre_and_spread(cells)
    if column.kind == "number":
        return Scaling(centre, spread, SOFT_LIMIT**-2, missing_mark(column))
    # Dates and times stay linear, so that the heads can find the weekday and the hour.
    cycles = (DAY,) if column.kind == "time" else _cycles(cells[~np.isnan(cells)])
    return Scaling(centre, spread, 0, missing_mark(column), cycles)


def _cycles(seconds: Array) -> tuple[float, ...]:
    """The periods (day, week, year) within which the dates vary, and which the data spans often enough."""
    span = np.ptp(seconds) if len(seconds) else 0
    return tuple(
        period
        for period, least_turns in ((DAY, 2), (WEEK, 2), (YEAR, 1.25))
        if span >= least_turns * period and abs(np.exp(2j * np.pi * seconds / period).mean()) < 0.98
    )
