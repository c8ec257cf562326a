"""A column's one scaled value to the features that a small network learns from most easily."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from dropneck.model.columns import DateColumn
from dropneck_training.export.graph import Graph
from dropneck_training.networks.scaler import SOFT_LIMIT, Scaler, Scaling, level_count

_DAY = 86_400.0
_CYCLES = ((_DAY, 2), (7 * _DAY, 3), (365.2425 * _DAY, 2))  # seconds, and how many harmonics
_ROWS_FOR_QUANTILES = 8192


class _Feature(NamedTuple):
    column: int
    a: float
    b: float
    size: float = 1.0


class _Block(nn.Module):
    column: Tensor
    a: Tensor
    b: Tensor
    size: Tensor

    def __init__(self, features: list[_Feature]) -> None:
        super().__init__()
        for name, values in zip(_Feature._fields, zip(*features, strict=True), strict=True):
            self.register_buffer(
                name, torch.tensor(values, dtype=torch.long if name == "column" else torch.float)
            )


class _Ramps(_Block):
    """size · clip((value − a) · b, −1, 1): the value itself, or one of its piecewise-linear bins."""

    def forward(self, codes: Tensor, values: Tensor) -> Tensor:
        return values[:, self.column].sub_(self.a).mul_(self.b).clamp_(-1, 1).mul_(self.size)

    def write(self, graph: Graph, codes: str, values: str) -> str:
        shifted = graph.op("Sub", graph.op("Gather", values, self.column, axis=1), self.a)
        return graph.op("Mul", graph.op("Clip", graph.op("Mul", shifted, self.b), -1.0, 1.0), self.size)


class _Matches(_Block):
    """[code = a] − b: a category or a gap, less its share of the rows. An unseen category matches none."""

    def forward(self, codes: Tensor, values: Tensor) -> Tensor:
        return (codes[:, self.column] == self.a).float() - self.b

    def write(self, graph: Graph, codes: str, values: str) -> str:
        same = graph.op("Equal", graph.op("Gather", codes, self.column, axis=1), self.a)
        return graph.op("Sub", graph.cast(same, np.float32), self.b)


class _Waves(_Block):
    """sin(value · a + b): where a date falls in the day, the week or the year."""

    def forward(self, codes: Tensor, values: Tensor) -> Tensor:
        return (values[:, self.column] * self.a + self.b).sin()

    def write(self, graph: Graph, codes: str, values: str) -> str:
        angle = graph.op("Mul", graph.op("Gather", values, self.column, axis=1), self.a)
        return graph.op("Sin", graph.op("Add", angle, self.b))


class Basis(nn.Module):
    """(rows, columns) codes from `scaler` to (rows, features). `owner` holds each feature's column."""

    gap: Tensor
    owner: Tensor

    def __init__(self, scaler: Scaler, codes: Tensor, bins: int) -> None:
        super().__init__()
        self.limit = scaler.limit
        sample = codes[:: 1 + len(codes) // _ROWS_FOR_QUANTILES].cpu().numpy()
        ramps: list[_Feature] = []
        matches: list[_Feature] = []
        waves: list[_Feature] = []
        for at, (column, scaling) in enumerate(zip(scaler.inputs.kept, scaler.scalings, strict=True)):
            cells = sample[:, at]
            marked = range(level_count(column)) or ([scaling.gap] if column.has_gaps else [])
            matches += [_Feature(at, code, float(np.mean(cells == code))) for code in marked]
            if not level_count(column):
                present = cells[cells != scaling.gap] if column.has_gaps else cells
                ramps += [_Feature(at, 0, 1 / SOFT_LIMIT, SOFT_LIMIT), *_bins(at, present, bins)]
                waves += _cycles(at, present, scaling) if isinstance(column, DateColumn) else []
        self._kinds = [
            kind(features)
            for kind, features in ((_Ramps, ramps), (_Matches, matches), (_Waves, waves))
            if features
        ]
        self.blocks = nn.ModuleList(self._kinds)
        self.register_buffer("gap", scaler.gap.clone())
        self.register_buffer("owner", torch.cat([block.column for block in self._kinds]))

    @property
    def width(self) -> int:
        return len(self.owner)

    def forward(self, codes: Tensor) -> Tensor:
        values = torch.where(codes == self.gap, 0, codes.clamp(-self.limit, self.limit))
        return torch.cat([block(codes, values) for block in self.blocks], dim=1)

    def emit(self, graph: Graph, x: str) -> str:
        values = graph.op("Clip", x, -self.limit, self.limit)
        if self.gap.any():
            values = graph.op("Where", graph.op("Equal", x, self.gap), 0.0, values)
        return graph.op("Concat", *[block.write(graph, x, values) for block in self._kinds], axis=1)


def _bins(at: int, values: NDArray[np.float32], count: int) -> list[_Feature]:
    """Quantile bins (Gorishniy et al., 2022). They give a skewed column's crowded end room of its own."""
    if count < 2 or not len(values):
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
    return [_Feature(at, (low + high) / 2, 2 / (high - low), 0.5) for low, high in pairwise(edges)]


def _cycles(at: int, values: NDArray[np.float32], scaling: Scaling) -> Iterator[_Feature]:
    """Only cycles that the training dates pass through twice, and at more than one point."""
    seconds = values.astype(np.float64) * scaling.spread
    for period, harmonics in _CYCLES:
        if (
            len(seconds)
            and np.ptp(seconds) >= 2 * period
            and abs(np.exp(2j * np.pi * seconds / period).mean()) < 0.98
        ):
            for harmonic in range(1, harmonics + 1):
                speed = 2 * math.pi * harmonic * scaling.spread / period
                yield from (_Feature(at, speed, 0), _Feature(at, speed, math.pi / 2))
