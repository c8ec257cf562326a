"""A column's one scaled value to the features that a small network learns from most easily."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from dropneck.model.columns import DAY, ROWS_FOR_STATISTICS, SOFT_LIMIT, level_count
from dropneck_training.graphs.scaling import WEEK, YEAR, Scaling
from dropneck_training.nn.graph import Graph
from dropneck_training.nn.scaler import Scaler, emit_unbent, unbent

_HARMONICS = {DAY: 4, WEEK: 3, YEAR: 3}
_STRAIGHT_LIMIT = 4.5  # about ten spreads from the centre, so that an outlier cannot set a slope
_TURN = 430.0
"""A cycle starts this many seconds before midnight. Many dates lie exactly at midnight, and rounding could
move those to the other end of a cycle that started there."""


Reader = Literal["network", "linear", "trees"]


class _Feature(NamedTuple):
    column: int
    shift: float
    scale: float = 1.0
    low: float = 0.0
    high: float = 0.0


class _Block(nn.Module):
    """Features of one form. `scaled` marks missing values, and `filled` has 0 in their place."""

    column: Tensor
    shift: Tensor
    scale: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, features: list[_Feature]) -> None:
        super().__init__()
        for name, values in zip(_Feature._fields, zip(*features, strict=True), strict=True):
            self.register_buffer(
                name, torch.tensor(values, dtype=torch.long if name == "column" else torch.float)
            )

    def write(self, graph: Graph, scaled: str, filled: str) -> str:
        """Add the nodes that compute `forward`."""
        raise NotImplementedError


class _PiecewiseLinear(_Block):
    """(clip(value, low, high) − shift) · scale: the value itself, or one of its quantile bins."""

    def forward(self, scaled: Tensor, filled: Tensor) -> Tensor:
        return (
            filled.index_select(1, self.column).clamp_(self.low, self.high).sub_(self.shift).mul_(self.scale)
        )

    def write(self, graph: Graph, scaled: str, filled: str) -> str:
        clipped = graph.clip(graph.columns(filled, self.column), self.low, self.high)
        return graph.op("Mul", graph.op("Sub", clipped, self.shift), self.scale)


class _Straight(_Block):
    """v / √(1 − scale · v²), with v = clip(value, low, high): the value without the scaler's soft limit."""

    def forward(self, scaled: Tensor, filled: Tensor) -> Tensor:
        values = filled.index_select(1, self.column).clamp_(self.low, self.high)
        return unbent(values, self.scale)

    def write(self, graph: Graph, scaled: str, filled: str) -> str:
        values = graph.clip(graph.columns(filled, self.column), self.low, self.high)
        return emit_unbent(graph, values, self.scale)


class _OneHot(_Block):
    """[value = low] − shift: a category or a missing value, less its share of the rows."""

    def forward(self, scaled: Tensor, filled: Tensor) -> Tensor:
        return (scaled.index_select(1, self.column) == self.low).float() - self.shift

    def write(self, graph: Graph, scaled: str, filled: str) -> str:
        same = graph.op("Equal", graph.columns(scaled, self.column), self.low)
        return graph.op("Sub", graph.cast(same, np.float32), self.shift)


class _Periodic(_Block):
    """sin(value · scale + shift): where a date or a time falls in the day, the week or the year."""

    def forward(self, scaled: Tensor, filled: Tensor) -> Tensor:
        return (filled.index_select(1, self.column) * self.scale + self.shift).sin()

    def write(self, graph: Graph, scaled: str, filled: str) -> str:
        angle = graph.op("Mul", graph.columns(filled, self.column), self.scale)
        return graph.op("Sin", graph.op("Add", angle, self.shift))


class _Phase(_Block):
    """The fraction of value · scale + shift: how far into the day, the week or the year a date falls."""

    def forward(self, scaled: Tensor, filled: Tensor) -> Tensor:
        turns = filled.index_select(1, self.column) * self.scale + self.shift
        return turns - turns.floor()

    def write(self, graph: Graph, scaled: str, filled: str) -> str:
        turns = graph.op("Mul", graph.columns(filled, self.column), self.scale)
        turns = graph.op("Add", turns, self.shift)
        return graph.op("Sub", turns, graph.op("Floor", turns))


class FeatureEncoder(nn.Module):
    """(rows, columns) from `scaler` to (rows, features). `owner` holds each feature's column.

    Outside a column's training range, in `ranges`, only its periodic features change. With `bins` as `None`,
    a number or a date is one plain feature, so that rows keep their distances. Trees also get a date's
    phases, and a linear model gets numbers without the scaler's soft limit. `coarse` lists the plain features
    of the columns that are to be read coarsely.
    """

    missing: Tensor
    owner: Tensor

    def __init__(self, scaler: Scaler, scaled: Tensor, bins: int | None, reader: Reader = "network") -> None:
        super().__init__()
        self.limit = scaler.limit
        self.ranges: dict[int, tuple[float, float]] = {}
        self.coarse: list[int] = []
        linear, straight, one_hot, periodic, phases = (list[_Feature]() for _ in range(5))
        by_column = scaled.T.cpu().numpy()
        for at, (column, scaling) in enumerate(zip(scaler.inputs.features, scaler.scalings, strict=True)):
            cells = np.ascontiguousarray(by_column[at])
            marked = range(level_count(column)) or ([scaling.missing] if column.has_gaps else [])
            one_hot += [_Feature(at, float(np.mean(cells == level)), low=level) for level in marked]
            if level_count(column):
                continue
            present = cells[cells != scaling.missing] if column.has_gaps else cells
            if reader == "trees":
                phases += _phases(at, scaling)
            if bins is not None:
                periodic += _waves(at, scaling)
            if scaling.detail == "none":  # it keeps a constant, so that every column has a feature
                linear.append(_Feature(at, 0, 0))
                continue
            if bins is not None and len(present):
                self.ranges[at] = _rounded_range(present)
                sample = present[:: 1 + len(present) // ROWS_FOR_STATISTICS]
                linear += _bins(at, sample, bins if scaling.detail == "fine" else 0)
            ends = self.ranges.get(at, (-SOFT_LIMIT, SOFT_LIMIT))
            if reader == "linear" and scaling.softness:
                straight.append(
                    _Feature(at, 0, scaling.softness, *np.clip(ends, -_STRAIGHT_LIMIT, _STRAIGHT_LIMIT))
                )
                continue
            if scaling.detail == "coarse":
                self.coarse.append(len(linear))
            linear.append(_Feature(at, 0, 1, *ends))
        forms = {
            _PiecewiseLinear: linear,
            _Straight: straight,
            _OneHot: one_hot,
            _Periodic: periodic,
            _Phase: phases,
        }
        self._blocks = [block(features) for block, features in forms.items() if features]
        self.blocks = nn.ModuleList(self._blocks)
        self.register_buffer("missing", scaler.missing.clone())
        self.register_buffer("owner", torch.cat([block.column for block in self._blocks]))

    @property
    def width(self) -> int:
        return len(self.owner)

    def forward(self, scaled: Tensor) -> Tensor:
        filled = torch.where(scaled == self.missing, 0, scaled.clamp(-self.limit, self.limit))
        return torch.cat([block(scaled, filled) for block in self._blocks], dim=1)

    def emit(self, graph: Graph, x: str) -> str:
        filled = graph.op("Clip", x, -self.limit, self.limit)
        if self.missing.any():
            filled = graph.op("Where", graph.op("Equal", x, self.missing), 0.0, filled)
        return graph.op("Concat", *[block.write(graph, x, filled) for block in self._blocks], axis=1)


def _rounded_range(values: NDArray[np.float32]) -> tuple[float, float]:
    """The values' range. It is rounded outward, so that a model stores no row's exact value."""
    low, high = max(float(values.min()), -SOFT_LIMIT), min(float(values.max()), SOFT_LIMIT)
    grain = 2.0 ** math.floor(math.log2(max(high - low, 1e-6) / 32))
    return math.floor(low / grain) * grain, math.ceil(high / grain) * grain


def _bins(at: int, values: NDArray[np.float32], count: int) -> list[_Feature]:
    """Quantile bins (Gorishniy et al., 2022). They give a skewed column's crowded end room of its own."""
    if count < 2:
        return []
    edges = np.unique(np.quantile(values.astype(np.float64), np.linspace(0, 1, count + 1)))
    # A bin narrower than float32 can resolve would magnify rounding into a different answer.
    edges = edges[np.diff(edges, prepend=-np.inf) > 1e-4 * np.abs(edges).clip(1e-4)]
    if len(edges) < 3:
        return []
    # The edges are values of the data, its extremes among them, so they are stored rounded.
    widths = np.diff(edges)
    grain = 2.0 ** np.floor(np.log2(np.minimum(np.r_[widths, np.inf], np.r_[np.inf, widths]) / 8))
    edges = np.round(edges / grain) * grain
    return [_Feature(at, (low + high) / 2, 1 / (high - low), low, high) for low, high in pairwise(edges)]


def periods(scaling: Scaling) -> list[float]:
    """The periods of a column's cycles and their harmonics, in seconds."""
    return [cycle / harmonic for cycle in scaling.cycles for harmonic in range(1, _HARMONICS[cycle] + 1)]


def _waves(at: int, scaling: Scaling) -> Iterator[_Feature]:
    for period in periods(scaling):
        speed = 2 * math.pi * scaling.spread / period
        yield from (_Feature(at, 0, speed), _Feature(at, math.pi / 2, speed))


def _phases(at: int, scaling: Scaling) -> Iterator[_Feature]:
    """A week starts on a Monday, four days after the Thursday from which dates are counted."""
    for cycle in scaling.cycles:
        start = (4 * DAY if cycle == WEEK else 0) - _TURN
        yield _Feature(at, (scaling.centre - start) / cycle % 1, scaling.spread / cycle)
