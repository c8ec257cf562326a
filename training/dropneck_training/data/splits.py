"""A split of the rows, and which rows are held out: by class, by group or by time."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from dropneck.arrays import Floats, Mask, Positions
from dropneck.errors import DataError
from dropneck.model.inputs import Array

_MAX_TEST_ROWS = 20_000  # more would narrow a score's error little, and take rows from training
# scikit-learn balances unequal groups best, but is slow for many. More groups than this even out anyway.
_MAX_BALANCED_GROUPS = 200
_RARE_ROWS_SAMPLED = 20
_MIN_TEST_ROWS, _MIN_RARE_TEST_ROWS = 30, 10
_MAX_CROSS_VALIDATED_ROWS = 5000


@dataclass(frozen=True, eq=False)
class Split:
    """Some rows of a dataset. Their values stay in `store`, which may be a file mapped into memory."""

    store: NDArray[Any]
    """(all rows, usable columns): raw values as `Inputs.read` gives them, in any numeric type."""
    rows: Positions
    """The positions of these rows in `store`."""
    dtype: str
    y: Floats
    """(rows, heads): a number, or a class's position with −1 for one that training never saw; or NaN."""
    strata: Positions | None = None
    """For each of `rows`, the class that every fold should have its share of."""
    groups: Positions | None = None
    """Each row's group. Rows of one group never fall on both sides of a split."""
    times: Positions | None = None
    """For each of `rows`, the rank of its date or of its --order-by value. Equal values have equal ranks."""
    weights: Floats | None = None
    """Each row's sample weight."""
    cells: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    """The texts and the pictures that `store` was made from, by kind, each as (all rows, columns)."""
    whole: NDArray[Any] | None = None
    """The unpruned embedder's vectors, if `store` holds other features. They are the ground truth for recall.
    """

    def __len__(self) -> int:
        return len(self.rows)

    def own_cells(self, kind: str) -> NDArray[Any]:
        return np.asarray(self.cells[kind][self.rows])

    def take(self, positions: Positions | Mask | slice) -> Self:
        return replace(
            self,
            rows=self.rows[positions],
            y=self.y[positions],
            strata=None if self.strata is None else self.strata[positions],
            groups=None if self.groups is None else self.groups[positions],
            times=None if self.times is None else self.times[positions],
            weights=None if self.weights is None else self.weights[positions],
        )

    def labelled(self, head: int) -> Self:
        """The rows that have this head's label."""
        return self.take(~np.isnan(self.y[:, head]))

    def with_groups_for(self, folds: int) -> Self:
        """The split, without its groups if they are too few to fill so many folds."""
        are_few = self.groups is not None and len(np.unique(self.groups)) < folds
        return replace(self, groups=None) if are_few else self

    def sample(self, most: int, seed: int) -> Self:
        """At most `most` rows, in their order. Each class has its share, and a rare one a few rows more."""
        if len(self) <= most:
            return self
        order = np.random.default_rng(seed).permutation(len(self))
        if self.strata is not None:
            order = order[np.argsort(self.strata[order], kind="stable")]
            _, starts, sizes = np.unique(self.strata[order], return_index=True, return_counts=True)
            rank = np.arange(len(self)) - starts.repeat(sizes)
            least = np.clip(most // (4 * len(sizes)), 1, _RARE_ROWS_SAMPLED)
            priority = np.where(rank < least, rank - least, rank / sizes.repeat(sizes))
            order = order[np.argsort(priority, kind="stable")]
        return self.take(np.sort(order[:most]))

    def array(self, columns: Sequence[int] | None = None) -> Array:
        """The rows in memory, with all the usable columns or with some of them, in rising order."""
        is_all = columns is None or len(columns) == self.store.shape[1]
        values = self.store[self.rows] if is_all else self.store[self.rows[:, None], np.array(columns)]
        return np.ascontiguousarray(values, dtype=self.dtype)


def folds(split: Split, count: int, seed: int) -> Positions:
    """Each row's fold, from 0 to at most `count` − 1. No fold is empty, and there are at least two.

    Groups stay whole, and classes are spread evenly.
    """
    groups, first = _numbered_groups(split)
    if len(first) < 2:
        what = "rows" if split.groups is None else "--group-by groups, or different rows,"
        raise DataError(f"there are too few {what} to train on some and score on others")
    sizes = np.bincount(groups)
    count, random = max(2, min(count, len(sizes))), np.random.default_rng(seed)
    classes = np.zeros_like(groups) if split.strata is None else split.strata
    are_few_and_unequal = count < len(sizes) <= _MAX_BALANCED_GROUPS and sizes.max() > 1
    if are_few_and_unequal and np.unique(classes, return_counts=True)[1].min() >= count:
        fold = _balanced(classes, groups, count, random)
    else:
        fold = _dealt(classes[first], sizes, count, random)[groups]
    return _overfull_last(fold)


def held_out(split: Split, seed: int, parts: int = 5) -> Mask:
    """A mask of random test rows: 1 in `parts`, or about 20,000 if that is fewer."""
    held: Mask = folds(split, max(parts, math.ceil(len(split) / _MAX_TEST_ROWS)), seed) == 0
    if split.strata is not None:
        # A class with a single row, or a single group, is of more use in training.
        groups, first = _numbered_groups(split)
        pairs = np.unique(split.strata * len(first) + groups)
        held &= (np.bincount(pairs // len(first))[split.strata[first]] > 1)[groups]
    if not held.any():
        what = "row" if split.groups is None else "--group-by group, or a second different row"
        raise DataError(f"too few classes have a second {what}, so there is nothing to score a model on")
    return held


def latest(times: Positions, groups: Positions | None, share: float = 0.2) -> Mask:
    """About the last `share` of the rows, or 20,000 if that is fewer. A group is as late as its last row."""
    if groups is not None:
        groups = np.unique(groups, return_inverse=True)[1]
        ends = np.zeros(groups.max() + 1, np.intp)
        np.maximum.at(ends, groups, times)
        times = ends[groups] * len(ends) + groups
    return times >= start_of_last(times, min(share, _MAX_TEST_ROWS / len(times)))


def start_of_last(times: Positions, share: float) -> int:
    """The time from which about this share of the rows follow. Equal times are never cut apart."""
    values, counts = np.unique(times, return_counts=True)
    following = 1 - (np.cumsum(counts) - counts) / len(times)
    first = min(1, len(values) - 1)  # some rows must come before it
    return int(values[first + np.abs(following[first:] - share).argmin()])


def looking_ahead(split: Split, is_late: Mask, is_early: Mask, is_drawn: Mask) -> tuple[Mask, Mask]:
    """Early rows to train on, and late rows to score on, with no group on both sides.

    A group that has both early and late rows is scored if it `is_drawn`, and trains otherwise.
    """
    groups = _numbered_groups(split)[0]
    scores = is_late & (is_drawn | ~np.isin(groups, groups[is_early]))
    return is_early & ~np.isin(groups, groups[scores]), scores


def is_too_few_to_hold_out(split: Split, rarer: Sequence[int]) -> bool:
    """Whether a fifth of the rows would give a score that says little. Wide data needs twice as many.

    `rarer` is how many rows the rarer class has, for each target of two classes.
    """
    fifth = len(split) / 5
    if fifth < _MIN_TEST_ROWS * (2 if split.store.shape[1] > len(split) else 1):
        return True
    return any(rows / 5 < _MIN_RARE_TEST_ROWS for rows in rarer) and len(split) <= _MAX_CROSS_VALIDATED_ROWS


def _numbered_groups(split: Split) -> tuple[Positions, Positions]:
    """Each row's group, from 0, and each group's first row."""
    if split.groups is None:
        return np.arange(len(split)), np.arange(len(split))
    _, first, groups = np.unique(split.groups, return_index=True, return_inverse=True)
    return groups, first


def _balanced(classes: Positions, groups: Positions, count: int, random: np.random.Generator) -> Positions:
    from sklearn.model_selection import GroupKFold, StratifiedGroupKFold  # slow to import, and seldom needed

    splitter = StratifiedGroupKFold(count) if np.ptp(classes) else GroupKFold(count)
    groups = random.permutation(groups.max() + 1)[groups]  # both break ties by a group's number
    fold = np.empty_like(groups)
    for number, (_, rows) in zip(
        random.permutation(count), splitter.split(groups, classes, groups), strict=True
    ):
        fold[rows] = number
    return fold


def _dealt(classes: Positions, sizes: Positions, count: int, random: np.random.Generator) -> Positions:
    """Assign the groups to folds round-robin, class by class and large groups first.

    Unlike scikit-learn's splitters, this takes any number of groups, and classes with fewer rows than folds.
    """
    shuffled = random.permutation(len(sizes))
    order = shuffled[np.lexsort((-sizes[shuffled], classes[shuffled]))]
    fold = np.empty_like(order)
    fold[order] = (np.arange(len(order)) + 1 + random.integers(count - 1)) % count
    return fold


def _overfull_last(fold: Positions) -> Positions:
    """Renumber the folds so that one which a large group has made too big is last, and so is not held out."""
    _, fold, sizes = np.unique(fold, return_inverse=True, return_counts=True)
    is_overfull = sizes > 1.25 * np.median(sizes) + 1
    return np.argsort(np.argsort(is_overfull, kind="stable"))[fold]
