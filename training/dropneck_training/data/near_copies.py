"""Pictures that are one picture saved again, resized, mirrored, cropped or retouched.

An embedder gives those almost the same vector. How near is near enough depends on the pictures: all chest
X-rays are nearer to each other than two photographs of one rose. So a pair counts if it is much nearer than
either picture is to the rest of its neighbourhood.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from dropneck.arrays import Positions
from dropneck.model.inputs import Array

_NEIGHBOURHOOD = 24  # a picture may have fewer copies than this, apart from those that equal it
_NEAR, _NEAREST = 0.4, 1e-3  # as shares of the squared distance to the edge of the neighbourhood
_TIGHTENING = 0.7
_CELLS_AT_A_TIME = 8_000_000


def near_copies(vectors: Array, cells: Sequence[Any] | NDArray[Any] = ()) -> Positions | None:
    """For each row, the first row that it copies, or itself; `None` if there are no copies.

    `vectors` have length 1. A row whose cell is `None` has no picture, and so copies none.
    """
    is_missing = np.array([cell is None for cell in cells] or [False] * len(vectors))
    keys = dict[bytes, int]()
    equal = np.array([keys.setdefault(vector.tobytes(), len(keys)) for vector in vectors])
    distinct = vectors[np.unique(equal, return_index=True)[1]].astype(np.float32, copy=False)
    groups = np.where(is_missing, len(vectors) + np.arange(len(vectors)), _linked(distinct)[equal])
    _, first, groups = np.unique(groups, return_index=True, return_inverse=True)
    return None if len(first) == len(vectors) else first[groups]


def _linked(vectors: Array) -> Positions:
    """Label the connected components of the graph that links each vector to its near-copies."""
    count, step = len(vectors), max(1, _CELLS_AT_A_TIME // len(vectors))
    size = min(_NEIGHBOURHOOD, count // 4)
    if size < 2:
        return np.arange(count)
    nearest, distances = np.empty((count, size), np.intp), np.empty((count, size), np.float32)
    for start in range(0, count, step):
        some = slice(start, start + step)
        squared = 2 - 2 * vectors[some] @ vectors.T
        nearest[some] = squared.argpartition(size - 1, axis=1)[:, :size]
        distances[some] = np.take_along_axis(squared, nearest[some], axis=1)
    edges = distances.max(axis=1)
    shares = distances.clip(min=0) / np.minimum(edges[:, None], edges[nearest]).clip(min=1e-6)
    limits = np.full(count, _NEAR)
    while True:
        rows, ranks = np.nonzero(shares < limits[:, None])
        links = coo_array((np.ones(len(rows), bool), (rows, nearest[rows, ranks])), shape=(count, count))
        groups = np.asarray(connected_components(links, directed=False)[1], np.intp)
        # Pictures that vary in few ways, such as a video's frames, would link up into one long chain.
        is_chain = (np.bincount(groups)[groups] > size) & (limits > _NEAREST)
        if not is_chain.any():
            return groups
        limits[is_chain] *= _TIGHTENING
