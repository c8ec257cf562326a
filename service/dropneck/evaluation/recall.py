"""How many of a row's nearest neighbours its code still finds."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from dropneck.arrays import Positions
from dropneck.evaluation.metrics import Estimate
from dropneck.model import Runtime
from dropneck.model.codes import Distance, Metric
from dropneck.model.columns import SOFT_LIMIT, centre_and_spread, level_count
from dropneck.model.inputs import Array, Inputs

NEIGHBOURS, CANDIDATES = 10, 50
MAX_QUERIES, MAX_SEARCHED = 3000, 20_000

_PAIRS_A_CHUNK = 1 << 21


class Found(NamedTuple):
    """The shares of the ten true nearest neighbours that a search finds."""

    recall: Estimate
    rescored: Estimate
    """The recall if the first fifty results are ranked again by their full rows."""


class Recall:
    """Rows that query a collection, and the ten nearest to each under the full rows.

    The rows hold the encoder's features. They are compared by `distance`, or else by cosine. Features that
    have no common unit, such as a table's columns, are each scaled and then compared by L2.
    """

    def __init__(
        self,
        inputs: Inputs,
        queries: Array,
        collection: Array,
        distance: Distance | None = None,
        truth_from: Sequence[Array] = (),
    ) -> None:
        """`truth_from` may hold other vectors of the same rows, from which the true neighbours are found."""
        self.inputs, self.queries, self.collection = inputs, queries, collection
        self.distance: Distance = distance or ("cosine" if inputs.has_one_unit else "l2")
        self.points = self.vectors(queries), self.vectors(collection)
        own_queries, own_collection = map(self.vectors, truth_from) if truth_from else self.points
        self.truth = nearest_at_any_scale(own_queries, own_collection, NEIGHBOURS, self.distance)

    @classmethod
    def within(cls, inputs: Inputs, rows: Array, distance: Distance | None = None) -> Self:
        """A fifth of `rows`, which are in random order, queries the rest."""
        queries = query_count(len(rows))
        return cls(inputs, rows[:queries], rows[queries:], distance)

    def vectors(self, rows: Array) -> Array:
        """Any raw rows, in the space where they are compared."""
        if not self.inputs.has_one_unit:
            return _table_points(self.inputs, rows, self.collection)
        return (unit(rows) if self.distance == "cosine" else rows).astype(np.float32, copy=False)

    def of_codes(self, queries: NDArray[Any], collection: NDArray[Any], metric: Metric = "l2") -> Found:
        found = nearest_at_any_scale(queries, collection, CANDIDATES, metric)
        return Found(
            estimated_overlap(found[:, :NEIGHBOURS], self.truth), estimated_overlap(found, self.truth)
        )

    def of_model(self, model: Runtime, widths: Sequence[int]) -> list[Found]:
        """The recall at each width. A similarity model's queries are not quantised, as in a real search."""
        code, is_labelled = model.code, bool(model.manifest.targets)
        stored = model.run_all(model.plan(code.decoded_from), self.collection)[0]
        queries = (
            model.run_all(model.plan("float"), self.queries)[0]
            if is_labelled
            else model.query_vectors(self.queries)
        )

        def at(width: int) -> Found:
            codes, dims = stored, code.dims_at(width)
            if code.decoded_from == "packed":
                (codes,) = model.run_all(model.plan(predicts=True, bytes=width, from_codes=True), stored)
            # L2 ranks bit vectors as Hamming distance does, and is much quicker to compute.
            metric = "l2" if code.bits == 1 else code.metric or "l2"
            return self.of_codes(queries[:, :dims], codes[:, :dims], metric)

        return list(map(at, widths))


def query_count(rows: int) -> int:
    """How many of `rows` rows serve as queries. The rest are the collection that is searched."""
    return min(MAX_QUERIES, rows // 5)


def nearest(queries: NDArray[Any], collection: NDArray[Any], count: int, metric: Metric = "l2") -> Positions:
    """(queries, count) positions in `collection`, the nearest first.

    For cosine, the vectors have unit length. Hamming distance counts the values that differ.
    """
    lengths, by_value, found = np.square(collection).sum(axis=1), np.ascontiguousarray(collection.T), []
    chunks = min(len(queries), 1 + len(queries) * len(collection) // _PAIRS_A_CHUNK)
    for part in np.array_split(queries, chunks):
        if metric == "hamming":
            apart = np.zeros((len(part), len(collection)), np.float32)
            for own, others in zip(part.T, by_value, strict=True):
                apart += own[:, None] != others
        else:
            apart = (-2 * part) @ by_value
            apart += 0 if metric == "dot" else lengths
        near = np.argpartition(apart, count - 1, axis=1)[:, :count]
        found.append(np.take_along_axis(near, np.take_along_axis(apart, near, 1).argsort(axis=1), 1))
    return np.concatenate(found)


def nearest_at_any_scale(
    queries: NDArray[Any], collection: NDArray[Any], count: int, metric: Metric
) -> Positions:
    """`nearest`, after scaling and centring the vectors so that their squares fit in float32."""
    if metric != "hamming":
        scale = np.float32(max(np.abs(queries).max(), np.abs(collection).max(), 1e-30))
        centre = np.float32(0) if metric == "dot" else (collection / scale).mean(axis=0)
        queries, collection = queries / scale - centre, collection / scale - centre
    return nearest(queries, collection, min(count, len(collection)), metric)


def overlap(found: Positions, truth: Positions) -> float:
    """The share of the true neighbours that were found: recall@k, if both arrays are (queries, k)."""
    return estimated_overlap(found, truth).score


def estimated_overlap(found: Positions, truth: Positions) -> Estimate:
    shares = (found[:, :, None] == truth[:, None, :]).any(axis=1).mean(axis=1)
    return Estimate(float(shares.mean()), float(shares.std() / np.sqrt(len(shares))))


def unit(rows: Array) -> Array:
    rows = rows / np.abs(rows).max(axis=1, keepdims=True).clip(1e-30)  # first, so that no square overflows
    scaled: Array = rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1)
    return scaled


def _table_points(inputs: Inputs, rows: Array, fitted_on: Array) -> Array:
    blocks = []
    for column, cells, known in zip(inputs.features, rows.T, fitted_on.T, strict=True):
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
