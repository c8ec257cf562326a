"""Raw values to one well-scaled, finite float32 a column. For a select model, this is the whole encoder."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from dropneck.model.columns import UNSEEN, BooleanColumn, CategoryColumn, Column, DateColumn
from dropneck.model.inputs import Inputs
from dropneck.model.inputs import Tensor as Raw
from dropneck_training.export.graph import Graph

SOFT_LIMIT = 5.0
"""A number's code stays inside ±5, however far out the value lies, and keeps its order."""
NUMBER_GAP, DATE_GAP = -6.0, -2e4
_HARD_LIMIT = 1e4
_ROWS_FOR_STATISTICS = 8192
_MOST_CELLS = 64_000_000


class Scaling(NamedTuple):
    """code = z / √(1 + softness · z²), with z = (value − centre) / spread; a gap's code is `gap`."""

    centre: float
    spread: float
    softness: float = 0.0
    gap: float = 0.0


class Scaler(nn.Module):
    centre: Tensor
    gain: Tensor
    softness: Tensor
    gap: Tensor

    def __init__(self, inputs: Inputs, scalings: Sequence[Scaling], limit: float = _HARD_LIMIT) -> None:
        super().__init__()
        self.inputs = inputs
        self.scalings = tuple(scalings)
        self.limit = limit
        centre, spread, softness, gap = torch.tensor(scalings, dtype=torch.float64).T
        # Centring happens in the input's own precision: float32 would merge timestamps first.
        dtype = getattr(torch, inputs.dtype)
        self.register_buffer("centre", centre.to(dtype))
        self.register_buffer("gain", (1 / spread.clamp(1e-30, 1e37)).to(dtype))
        self.register_buffer("softness", softness.float())
        self.register_buffer("gap", gap.float())

    @classmethod
    def by_column(cls, inputs: Inputs, rows: Raw) -> Self:
        """Each column by its own statistics. A category stays its number."""
        return cls(inputs, [_scaling(column, rows[:, at]) for at, column in enumerate(inputs.kept)])

    @classmethod
    def as_a_whole(cls, inputs: Inputs, rows: Raw) -> Self:
        """One scale for all columns, which keeps the geometry of vectors and images."""
        sample = rows[:: 1 + len(rows) // _ROWS_FOR_STATISTICS].astype(np.float64)
        spread = float(np.sqrt(sample.var(axis=0).mean())) or 1.0
        return cls(inputs, [Scaling(centre, spread) for centre in sample.mean(axis=0).tolist()])

    def only(self, columns: Sequence[int]) -> Self:
        """The scaler of a model that reads just these positions of `inputs.kept`."""
        kept = [self.inputs.kept[at] for at in columns]
        inputs = Inputs(**self.inputs.model_dump(exclude={"kept"}), kept=tuple(kept))
        return type(self)(inputs, [self.scalings[at] for at in columns])

    def forward(self, raw: Tensor) -> Tensor:
        z = ((raw - self.centre) * self.gain).float().clamp(-self.limit, self.limit)
        return torch.where(z.isnan(), self.gap, z / (1 + self.softness * z * z).sqrt())

    def emit(self, graph: Graph, x: str) -> str:
        scaled = graph.cast(graph.op("Mul", graph.op("Sub", x, self.centre), self.gain), np.float32)
        z = graph.op("Clip", scaled, -self.limit, self.limit)
        if self.softness.any():
            stretch = graph.op("Add", graph.op("Mul", graph.op("Mul", z, self.softness), z), 1.0)
            z = graph.op("Div", z, graph.op("Sqrt", stretch))
        return (
            graph.op("Where", graph.op("IsNaN", scaled), self.gap, z) if self.inputs.source == "table" else z
        )


def level_count(column: Column) -> int:
    """How many codes a category or a boolean can have, its gap included; 0 for a number or a date."""
    if isinstance(column, CategoryColumn):
        return len(column.categories) + column.has_gaps
    return 2 + column.has_gaps if isinstance(column, BooleanColumn) else 0


def rows_that_fit(inputs: Inputs) -> int:
    """How many rows training holds in memory: 256 MB of features, a category counting once for each value."""
    features = sum(max(1, level_count(column)) for column in inputs.kept)
    return max(1000, _MOST_CELLS // max(features, 500))  # a narrow table's bins make it about that wide


def _scaling(column: Column, cells: Raw) -> Scaling:
    if levels := level_count(column):
        return Scaling(0, 1, gap=levels - 1 if column.has_gaps else UNSEEN)
    values = cells[~np.isnan(cells)].astype(np.float64)
    if not len(values):
        return Scaling(0, 1, SOFT_LIMIT**-2)
    centre, spread = _centre_and_spread(values)
    if isinstance(column, DateColumn):  # left linear, so that the decoder can find the weekday and the hour
        return Scaling(centre, spread, 0, DATE_GAP if column.has_gaps else 0)
    return Scaling(centre, spread, SOFT_LIMIT**-2, NUMBER_GAP if column.has_gaps else 0)


def _centre_and_spread(values: NDArray[np.float64]) -> tuple[float, float]:
    """The median, and for normal data the standard deviation. Outliers set it only if nothing else varies."""
    sample = values[:: 1 + len(values) // _ROWS_FOR_STATISTICS]
    low, centre, high = np.quantile(sample, [0.01, 0.5, 0.99])
    deviations = np.abs(sample.clip(low, high) - centre)
    if not deviations.any():
        return centre, float(values.std()) or 1.0
    # The cap is for a stand-in value such as 1e30 that is too common to be trimmed.
    return centre, min(1.25 * deviations.mean(), 100 * np.median(deviations[deviations > 0]))
