"""Which rows are held out: by class, by group or by order."""

import math
from dataclasses import replace

import numpy as np

from dropneck.errors import DataError
from dropneck_training.data.dataset import Index, Split

_MOST_HELD_OUT = 20_000


def folds(part: Split, count: int, seed: int) -> Index:
    """Each row's fold, from 0 to at most `count` − 1. No fold is empty, and there are at least two.

    Groups stay whole, and classes are spread evenly. Ordered rows fall into blocks, of which 0 is the last.
    """
    if part.groups is None:
        units = first = np.arange(len(part))
    else:
        _, first, units = np.unique(part.groups, return_index=True, return_inverse=True)
    if len(first) < 2:
        unit = "rows" if part.groups is None else "--group-by groups"
        raise DataError(f"there are too few {unit} to train on some and score on others")
    sizes = np.bincount(units)
    if part.ordered:
        return _blocks(units, sizes, max(2, count))[units]
    classes = np.zeros_like(first) if part.strata is None else part.strata[first]
    return _dealt(classes, sizes, max(2, min(count, len(first))), np.random.default_rng(seed))[units]


def hold_out(part: Split, ranks: Index | None, seed: int) -> tuple[Index, Index]:
    """Positions of the training rows and of the test rows: a fifth, or about 20,000 if that is fewer.

    Ordered rows of equal rank, such as those of one day, stay on one side.
    """
    if part.groups is None:
        part = replace(part, groups=ranks)
    held = folds(part, max(5, math.ceil(len(part) / _MOST_HELD_OUT)), seed) == 0
    if part.strata is not None and part.groups is None:
        held &= (
            np.bincount(part.strata)[part.strata] > 1
        )  # the only row of a class is of more use in training
    if not held.any():
        raise DataError("too few classes have a second row, so there is nothing to score a model on")
    return np.flatnonzero(~held), np.flatnonzero(held)


def _dealt(classes: Index, sizes: Index, count: int, random: np.random.Generator) -> Index:
    """Deal units out like cards, class by class and large ones first, so that the folds come out alike."""
    shuffled = random.permutation(len(sizes))
    order = shuffled[np.lexsort((-sizes[shuffled], classes[shuffled]))]
    fold = np.empty_like(order)
    fold[order] = (np.arange(len(order)) + 1 + random.integers(count - 1)) % count
    return fold


def _blocks(units: Index, sizes: Index, count: int) -> Index:
    """Cut units, latest first, into runs of about equal rows. A unit is as late as its last row."""
    ends = np.zeros_like(sizes)
    np.maximum.at(ends, units, np.arange(len(units)))
    order = np.argsort(-ends)
    middles = np.cumsum(sizes[order]) - (sizes[order] + 1) // 2  # a large unit goes where most of it lies
    block = middles * count // len(units)
    block[0], block[-1] = 0, max(block[-1], 1)
    fold = np.empty_like(order)
    fold[order] = np.unique(block, return_inverse=True)[1]
    return fold
