"""Raw values to one well-scaled, finite float32 a column. For a select model, this is the whole encoder."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from dropneck.model.columns import ROWS_FOR_STATISTICS
from dropneck.model.inputs import Array, Inputs
from dropneck_training.graphs.scaling import HARD_LIMIT, Scales, Scaling, column_scalings
from dropneck_training.nn.graph import Graph


class Scaler(nn.Module):
    centre: Tensor
    inverse_spread: Tensor
    softness: Tensor
    missing: Tensor

    def __init__(self, inputs: Inputs, scalings: Sequence[Scaling], limit: float = HARD_LIMIT) -> None:
        super().__init__()
        self.inputs = inputs
        self.scalings = tuple(scalings)
        self.limit = limit
        self._scales = Scales(inputs, scalings, limit)
        for name in ("centre", "inverse_spread", "softness", "missing"):
            self.register_buffer(name, torch.tensor(getattr(self._scales, name)))

    @classmethod
    def by_column(cls, inputs: Inputs, rows: Array) -> Self:
        """Each column by its own statistics. A category stays its number."""
        return cls(inputs, column_scalings(inputs, rows))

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
        return self._scales.emit(graph, x)


def unbent(values: Tensor, softness: Tensor) -> Tensor:
    """The inverse of the scaler's soft limit, z / √(1 + softness · z²). It needs |values| < 1 / √softness."""
    return values / (1 - values * softness * values).sqrt()


def emit_unbent(graph: Graph, values: str, softness: Tensor) -> str:
    bend = graph.op("Sub", 1.0, graph.op("Mul", graph.op("Mul", values, softness), values))
    return graph.op("Div", values, graph.op("Sqrt", bend))
