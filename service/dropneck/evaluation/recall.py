"""How many of a row's nearest neighbours its code still finds."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dropneck.model import Runtime
from dropneck.model.columns import SOFT_LIMIT, centre_and_spread, level_count
from dropneck.model.preprocessing import Array, Inputs

Index = NDArray[np.intp]

NEIGHBOURS = 10
MAX_QUERIES, MAX_SEARCHED = 3000, 20_000

_PAIRS_A_CHUNK = 1 << 21


class Recall:
    """Rows that query a collection, and the ten nearest to each under the full rows.

    An array's rows are compared by cosine. A table's columns have no common unit, so each is scaled.
    """

    def __init__(self, inputs: Inputs, queries: Array, collection: Array) -> None:
        self.queries, self.collection = queries, collection
        rows = np.concatenate([queries, collection])
        points = _table_points(inputs, rows, collection) if inputs.source == "table" else _unit(rows)
        points = (points - points[len(queries) :].mean(axis=0)).astype(np.float32)
        self.points = points[: len(queries)], points[len(queries) :]
        self.truth = nearest(*self.points, min(NEIGHBOURS, len(collection)))

    def of_codes(self, queries: NDArray[Any], collection: NDArray[Any], hamming: bool = False) -> float:
        return overlap(nearest(queries, collection, self.truth.shape[1], hamming), self.truth)

    def of_model(self, model: Runtime) -> list[float]:
        """At each of its widths."""
        queries, collection = (
            model.run_all(model.plan("float"), rows)[0] for rows in (self.queries, self.collection)
        )
        return [
            self.of_codes(queries[:, :dims], collection[:, :dims], model.code.metric == "hamming")
            for dims in map(model.code.dims_at, model.code.widths)
        ]


def nearest(queries: NDArray[Any], collection: NDArray[Any], count: int, hamming: bool = False) -> Index:
    """(queries, count) positions in `collection`, the nearest first: by L2, or by how many values differ."""
    lengths, by_value, found = np.square(collection).sum(axis=1), np.ascontiguousarray(collection.T), []
    for part in np.array_split(
        queries, min(len(queries), 1 + len(queries) * len(collection) // _PAIRS_A_CHUNK)
    ):
        if hamming:
            apart = np.zeros((len(part), len(collection)), np.float32)
            for own, others in zip(part.T, by_value, strict=True):
                apart += own[:, None] != others
        else:
            apart = (-2 * part) @ by_value
            apart += lengths
        near = np.argpartition(apart, count - 1, axis=1)[:, :count]
        found.append(np.take_along_axis(near, np.take_along_axis(apart, near, 1).argsort(axis=1), 1))
    return np.concatenate(found)


def overlap(found: Index, truth: Index) -> float:
    """The share of the true neighbours that were found: recall@k, for two (queries, k) arrays."""
    return float((found[:, :, None] == truth[:, None, :]).any(axis=1).mean())


def _unit(rows: Array) -> Array:
    rows = rows / np.abs(rows).max(axis=1, keepdims=True).clip(1e-30)  # first, so that no square overflows
    unit: Array = rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1)
    return unit


def _table_points(inputs: Inputs, rows: Array, fitted_on: Array) -> Array:
    blocks = []
    for column, cells, known in zip(inputs.kept, rows.T, fitted_on.T, strict=True):
        missing = np.isnan(cells)
        if levels := level_count(column):
            blocks.append(cells[:, None] == np.arange(levels - column.has_gaps))
        else:
            centre, spread = centre_and_spread(known)
            z = np.where(missing, 0, (cells.astype(np.float64) - centre) / spread)
            z = (
                z / np.hypot(1, z / SOFT_LIMIT)
                if column.kind == "number"
                else z.clip(-SOFT_LIMIT, SOFT_LIMIT)
            )
            blocks.append(z[:, None])
        if column.has_gaps:
            blocks.append(missing[:, None])
    return np.concatenate(blocks, axis=1, dtype=np.float32)
