"""Columns that alone give the target away."""

import numpy as np

from dropneck_training.data.dataset import Index, Split

_ROWS, _CELLS = 5_000, 5_000_000
_FEWEST_ROWS = 30
_UNEXPLAINED = 0.01


def leaking_columns(part: Split, seed: int) -> Index:
    """Sorted by such a column, neighbouring rows differ in the target a hundredth as much as random pairs."""
    part = part.sample(min(_ROWS, max(500, _CELLS // part.store.shape[1])), seed)
    if not part.y.size or len(part) < _FEWEST_ROWS:
        return np.empty(0, np.intp)
    # Shuffled, so that ties do not keep the order of a file that is sorted by its target.
    shuffled = np.random.default_rng(seed).permutation(len(part))
    _, levels, counts = np.unique(part.y[shuffled, 0], return_inverse=True, return_counts=True)
    order = np.argsort(part.array()[shuffled], axis=0, kind="stable")
    if part.strata is not None:
        differences = (np.diff(levels[order], axis=0) != 0).sum(axis=0) - (len(counts) - 1)
        by_chance = len(part) - (counts**2).sum() / len(part) - (len(counts) - 1)
        enough = by_chance >= _FEWEST_ROWS / 2
    else:
        ranks = (np.cumsum(counts) - counts / 2)[levels]
        differences = (np.diff(ranks[order], axis=0) ** 2).sum(axis=0)
        by_chance, enough = 2 * len(part) * ranks.var(), True
    return np.flatnonzero(enough & (differences < _UNEXPLAINED * by_chance))
