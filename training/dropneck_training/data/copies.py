"""Rows that copy one another, as opposed to rows that are equal by chance.

A model scored on copies of its training rows is rewarded for remembering them. But in a table of a few small
categories, new rows will equal old ones too, and keeping equal rows together would understate the score.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from dropneck.arrays import Floats, Positions
from dropneck_training.data.splits import Split

_BLOCK_CELLS = 250_000  # read at a time, so that a mapped file stays out of memory
_BLOCK_COLUMNS = 16
_ROWS_FOR_FREQUENCIES = 20_000
_MIN_MEASURED_VALUES = 50  # fewer numbers with decimals may be a list, such as of prices
_USUAL_ZERO = 0.6  # of a column's rows; a category with three values or more has this many
_LOG_IMPOSSIBLE = -50.0  # a row this unlikely never repeats by chance, so its other columns need no reading
# Equal rows are copies when they are this many times as common as independent columns would make them.
# Less would take mildly correlated categories for copies, and more would miss a file that was saved twice.
_EXCESS = 2
# A table of so little information a row, in nats, whose rows each come ten times, lists a few categories.
# Columns such as shop and town depend on each other, so `_EXCESS` alone would take it for copies.
_MAX_CATEGORY_NATS, _MANY_REPEATS = 20, 10
_DEFAULT_ROW_SHARE = 0.05  # of the rows, from which one that repeats may do so by nature
_MIN_NEAR_COPIES = 0.02  # of the rows; fewer that differ in a stamp alone are coincidences
_MAX_STAMPS_TRIED_ALONE = 3  # one stamp may be what tells the rows apart; each try is a pass over the data


def find_copies(splits: Sequence[Split], stamps: Sequence[int] = ()) -> Positions | None:
    """For each row of `splits`, the first row that it copies, or itself; `None` if there are no copies.

    Rows that differ only in the columns `stamps`, such as the time at which each was loaded, count too.
    """
    width = splits[0].store.shape[1]
    found = _copies(splits, np.arange(width)) if width else None
    alone = [[each] for each in stamps] if 1 < len(stamps) <= _MAX_STAMPS_TRIED_ALONE else []
    for some in [stamps, *alone]:
        near = _copies(splits, np.delete(np.arange(width), some)) if 0 < len(some) < width else None
        if near is not None and (near != np.arange(len(near))).mean() >= _MIN_NEAR_COPIES:
            found = joined_groups(found, near)
    return found


def with_copies_together(split: Split, copies: Positions | None) -> Split:
    """The split with each set of `copies` in one group.

    Groups that share a copy are joined. If they would then be too large to hold out, a row stays only in the
    group where it comes first.
    """
    joined = joined_groups(split.groups, copies)
    if split.groups is None or copies is None or joined is None:
        return replace(split, groups=joined)
    if np.bincount(joined).max() <= max(len(split) / 5, np.bincount(split.groups).max()):
        return replace(split, groups=joined)
    return split.take(split.groups[copies] == split.groups)


def joined_groups(first: Positions | None, second: Positions | None) -> Positions | None:
    """The smallest groups that keep the groups of both whole, each numbered by its first row."""
    if first is None or second is None:
        return second if first is None else first
    offset = int(first.max()) + 1
    size = offset + int(second.max()) + 1
    links = coo_array((np.ones(len(first), bool), (first, second + offset)), shape=(size, size))
    components = connected_components(links, directed=False)[1][first]
    _, first_rows, groups = np.unique(components, return_index=True, return_inverse=True)
    return first_rows[groups]


def _copies(splits: Sequence[Split], columns: Positions) -> Positions | None:
    """A pattern is a distinct row."""
    hashes = np.concatenate([_hashes(split, columns) for split in splits])
    _, first, patterns, counts = np.unique(hashes, return_index=True, return_inverse=True, return_counts=True)
    rows = len(hashes)
    if len(first) == rows:
        return None
    log_chance, are_whole = _log_chances(splits, columns, first)
    are_categories = are_whole and log_chance.mean() > -_MAX_CATEGORY_NATS
    if are_categories and rows >= _MANY_REPEATS * len(first):
        return None
    chance = np.exp(log_chance)
    # A pattern this likely is one of few that the columns allow, so a new row could equal it by chance.
    is_rare = len(first) * chance < 0.5
    for pattern in np.flatnonzero(counts > max(_MANY_REPEATS, _DEFAULT_ROW_SHARE * rows)):
        is_rare[pattern] &= not _is_default_row(splits, columns, first, pattern)
    pairs, expected = (counts * (counts - 1))[is_rare].sum(), (counts * rows * chance)[is_rare].sum()
    copied = (is_rare & (counts > 1))[patterns]
    if pairs <= _EXCESS * expected + 4 * np.sqrt(expected):
        return None
    originals = np.where(copied, first[patterns], np.arange(rows))
    repeats = np.flatnonzero(originals != np.arange(rows))
    could_be_trials = are_categories or len(repeats) > rows / 2
    return None if could_be_trials and _labels_differ(splits, repeats, originals[repeats]) else originals


def _hashes(split: Split, columns: Positions) -> np.ndarray[tuple[int], np.dtype[np.uint64]]:
    """A random linear function of each row's 32-bit words, modulo 2⁶⁴."""
    words = len(columns) * np.dtype(split.dtype).itemsize // 4
    weights = np.random.default_rng(0).integers(2**64, size=words, dtype=np.uint64)
    hashes, step = np.empty(len(split), np.uint64), max(1, _BLOCK_CELLS // len(columns))
    for start in range(0, len(split), step):
        block = split.take(slice(start, start + step)).array(columns.tolist()) + 0.0  # −0.0 becomes 0.0
        block[np.isnan(block)] = np.nan  # which has many bit patterns
        bits = block.view(np.uint32)
        hashes[start : start + step] = (bits ^ (bits >> 16)) @ weights  # small numbers end in zero bits
    return hashes


def _cells(splits: Sequence[Split], rows: Positions, columns: Positions) -> Floats:
    """`rows` count through all of `splits`. A missing value is infinite, so that it equals another."""
    cells, start = np.empty((len(rows), len(columns))), 0
    for split in splits:
        inside = (start <= rows) & (rows < start + len(split))
        cells[inside] = split.take(rows[inside] - start).array(columns.tolist())
        start += len(split)
    return np.where(np.isnan(cells), np.inf, cells)


def _sample(count: int, most: int) -> Positions:
    return np.sort(np.random.default_rng(0).choice(count, min(count, most), replace=False))


def _log_chances(splits: Sequence[Split], columns: Positions, rows: Positions) -> tuple[Floats, bool]:
    """How likely each of `rows` is if the columns are independent; and whether all hold whole numbers."""
    sample = _sample(sum(map(len, splits)), _ROWS_FOR_FREQUENCIES)
    logs, are_whole = np.zeros(len(rows)), True
    for start in range(0, len(columns), _BLOCK_COLUMNS):
        possible, block = np.flatnonzero(logs > _LOG_IMPOSSIBLE), columns[start : start + _BLOCK_COLUMNS]
        if not len(possible):
            break
        known = np.sort(_cells(splits, sample, block).T)
        are_whole &= bool((known == known.round()).all())
        for some in np.array_split(possible, 1 + len(possible) * len(block) // _BLOCK_CELLS):
            for values, cells in zip(known, _cells(splits, rows[some], block).T, strict=True):
                equal = values.searchsorted(cells, "right") - values.searchsorted(cells)
                shares = np.maximum(equal, 1) / len(sample)
                shares[shares < _DEFAULT_ROW_SHARE] *= _grid_use(values)
                # The zeros of one-hot columns follow from the one, so a usual zero counts as certain.
                logs[some] += np.where((cells == 0) & (shares > _USUAL_ZERO), 0, np.log(shares))
    return logs, are_whole


def _grid_use(values: Floats) -> float:
    """The share of the values within its precision that a measurement has taken.

    A tie by chance is less likely, by this factor, than the values' own frequencies suggest.
    """
    distinct = np.unique(values[np.isfinite(values)])
    if len(distinct) < _MIN_MEASURED_VALUES or (distinct == distinct.round()).all():
        return 1.0
    gaps = np.diff(distinct)
    return float(np.quantile(gaps, 0.05) / np.median(gaps))


def _is_default_row(splits: Sequence[Split], columns: Positions, first: Positions, pattern: np.intp) -> bool:
    """Whether half of a pattern's values are common in other patterns too, as in a row of "nothing found"."""
    others = np.delete(first, pattern)
    others = others[_sample(len(others), max(100, _BLOCK_CELLS // len(columns)))]
    shared = (_cells(splits, others, columns) == _cells(splits, first[[pattern]], columns)).sum(axis=0)
    return bool((shared > max(1, _DEFAULT_ROW_SHARE * len(others))).mean() >= 0.5)


def _labels_differ(splits: Sequence[Split], repeats: Positions, originals: Positions) -> bool:
    """Whether rows repeat, but not their labels: each is then a new observation of a known setting."""
    y = np.nan_to_num(np.concatenate([split.y for split in splits]), nan=np.inf)
    differ = (y[repeats] != y[originals]).any(axis=1).mean()
    differ_by_chance = (y != np.random.default_rng(0).permutation(y)).any(axis=1).mean()
    # A copy may have been labelled anew, but not ten times over: that is one shop on many days.
    are_many = len(repeats) >= _MANY_REPEATS * len(np.unique(originals))
    return bool(differ > differ_by_chance / (20 if are_many else 4))
