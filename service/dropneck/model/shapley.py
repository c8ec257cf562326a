"""Shapley values: how much each column moves a prediction away from its mean over some reference rows.

Against one reference row, a set of columns is worth the prediction for the row that takes those columns from
the explained row and the others from the reference. A column's value is what it adds to such a set, averaged
over all orders of the columns. The values against each reference row are then averaged.
"""

from collections.abc import Callable
from functools import lru_cache
from math import comb
from typing import Any

import numpy as np
from numpy.typing import NDArray

EXACT_COLUMNS, MAX_COLUMNS = 12, 256
_MAX_SETS = 2**EXACT_COLUMNS
_CELLS_A_RUN = 2**20

Values = Callable[[NDArray[Any], NDArray[np.intp]], NDArray[Any]]
"""It takes mixed rows and the position of the row that each explains, and gives (mixed rows, predictions)."""


def most_predictions(columns: int, references: int) -> int:
    """How many mixed rows it may take to explain one row."""
    return references << min(columns, EXACT_COLUMNS)


def shapley_values(
    rows: NDArray[Any], reference: NDArray[Any], values: Values, count: int
) -> NDArray[np.float64]:
    """(rows, `count` predictions, columns + 1). The last is the baseline, and all add up to the prediction.

    A column in which a row equals the reference row adds nothing, so only the others are mixed.
    """
    found = np.zeros((len(rows), count, rows.shape[1] + 1))
    for seed, other in enumerate(reference):
        alike: dict[bytes, list[int]] = {}
        for at, differs in enumerate((rows != other) & ~(np.isnan(rows) & np.isnan(other))):
            alike.setdefault(differs.tobytes(), []).append(at)
        for key, members in alike.items():
            columns = np.flatnonzero(np.frombuffer(key, bool))
            is_exact = len(columns) <= EXACT_COLUMNS
            sets, weights = _every_set(len(columns)) if is_exact else _some_orders(len(columns), seed)
            masks = np.zeros((len(sets), len(other)), bool)
            masks[:, columns] = sets
            step = max(1, _CELLS_A_RUN // masks.size)
            for some in (np.array(members[at : at + step]) for at in range(0, len(members), step)):
                mixed = np.where(masks, rows[some, None], other).reshape(-1, len(other))
                worth = (
                    values(mixed, some.repeat(len(sets))).reshape(len(some), len(sets), count).swapaxes(1, 2)
                )
                found[np.ix_(some, np.arange(count), np.append(columns, -1))] += np.dstack(
                    [worth @ weights, worth[..., 0]]
                )
    return found / len(reference)


@lru_cache(maxsize=EXACT_COLUMNS + 1)
def _every_set(columns: int) -> tuple[NDArray[np.bool_], NDArray[np.float64]]:
    """The sets as (sets, columns), the empty one first, and the weight of each set's worth in each value."""
    sets = (np.arange(2**columns)[:, None] >> np.arange(columns) & 1).astype(bool)
    # The share of all orders in which a column comes just after one given set of each size.
    shares = np.array([1 / (columns * comb(columns - 1, size)) for size in range(columns)] + [0])
    sizes = sets.sum(axis=1, keepdims=True)
    return sets, np.where(sets, shares[sizes - 1], -shares[sizes])


def _some_orders(columns: int, seed: int) -> tuple[NDArray[np.bool_], NDArray[np.float64]]:
    """Like `_every_set`, but sampled from random permutations, each with its reverse to reduce variance."""
    ranks = np.random.default_rng(seed).random((_MAX_SETS // (2 * columns + 2), columns)).argsort(axis=1)
    ranks, sizes = np.vstack([ranks, columns - 1 - ranks])[:, None], np.arange(columns + 1)[:, None]
    weights = (1.0 * (ranks == sizes - 1) - (ranks == sizes)) / len(ranks)
    return (ranks < sizes).reshape(-1, columns), weights.reshape(-1, columns)
