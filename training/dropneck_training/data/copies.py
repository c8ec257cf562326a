"""Rows with equal inputs, which stay on one side of a split whatever their labels are.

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
_ROWS_FOR_FREQUENCIES = 20_000
_MIN_MEASURED_VALUES = 50  # fewer different numbers with decimals may come from a list, such as of prices
_USUAL_ZERO = 0.6  # a column with a larger share of zeros may be one of a category's one-hot columns
_MAX_NATS = 50.0  # rows with this much information never repeat by chance, so other columns need no reading
# A table counts as a few categories if a row has under 20 nats of entropy and occurs ten times on average.
# Its columns, such as shop and town, are often correlated, so equal rows are likelier than independence would
# suggest.
_MAX_CATEGORY_NATS, _MANY_REPEATS = 20, 10
_DEFAULT_ROW_SHARE = 0.05  # a row that makes up more of the table may be a default, such as "nothing found"
# A stamp is a column, such as a counter or the time of loading, in which the copies of a row may differ.
_MIN_NEAR_COPIES = 0.02  # if a smaller share of the rows differ only in a stamp, that is coincidence
_MAX_RELABELLED = 0.02  # such rows are copies if their labels differ at most this share as often as by chance
# Each stamp is also tried alone, since another may tell the rows apart. A try costs a pass over the data.
_MAX_STAMPS_TRIED_ALONE = 3


def find_copies(splits: Sequence[Split], stamps: Sequence[int] = ()) -> Positions | None:
    """For each row of `splits`, the first row that it copies, or itself; `None` if there are no copies.

    Rows that differ only in the columns `stamps`, such as the time at which each was loaded, count too if
    their labels are the same. If not, they are new observations, as of two shops with the same weather.
    """
    width = splits[0].store.shape[1]
    y = np.nan_to_num(np.concatenate([each.y for each in splits]), nan=np.inf)
    found = _equal_rows(splits, np.arange(width)) if width else None
    alone = [[each] for each in stamps] if 1 < len(stamps) <= _MAX_STAMPS_TRIED_ALONE else []
    for some in [stamps, *alone]:
        near = _equal_rows(splits, np.delete(np.arange(width), some)) if 0 < len(some) < width else None
        if near is not None and (repeats := near != np.arange(len(near))).mean() >= _MIN_NEAR_COPIES:
            by_chance = (y != np.random.default_rng(0).permutation(y)).any(axis=1).mean()
            if (y != y[near]).any(axis=1)[repeats].mean() <= _MAX_RELABELLED * by_chance:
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


def _equal_rows(splits: Sequence[Split], columns: Positions) -> Positions | None:
    """For each row, the first that equals it in `columns`; `None` if chance explains the equal rows.

    An empty text is a missing value. Rows without a text match by chance far more often than the others, so
    they are tested as a table of their own.
    """
    if "text" not in splits[0].cells:
        return _equal_beyond_chance(splits, columns)
    are_empty = [(each.own_cells("text") == "").all(axis=1) for each in splits]
    empty = np.flatnonzero(np.concatenate(are_empty))
    found = _equal_beyond_chance(splits, columns, exempt=empty)
    among_empty = _equal_beyond_chance(list(map(Split.take, splits, are_empty)), columns)
    if among_empty is not None:
        found = np.arange(sum(map(len, splits))) if found is None else found
        found[empty] = empty[among_empty]
    return found


def _equal_beyond_chance(
    splits: Sequence[Split], columns: Positions, exempt: Positions | None = None
) -> Positions | None:
    """Find equal rows as `_equal_rows` does. The rows in `exempt` never count as copies."""
    hashes = np.concatenate([_hashes(split, columns) for split in splits])
    # A pattern is a distinct row.
    _, first, patterns, counts = np.unique(hashes, return_index=True, return_inverse=True, return_counts=True)
    rows = len(hashes)
    if len(first) == rows:
        return None
    nats, are_categories = _information(splits, columns)
    if are_categories and nats < _MAX_CATEGORY_NATS and rows >= _MANY_REPEATS * len(first):
        return None
    is_copied = counts > 1
    if exempt is not None:
        is_copied[patterns[exempt]] = False
    for pattern in np.flatnonzero(counts > max(_MANY_REPEATS, _DEFAULT_ROW_SHARE * rows)):
        is_copied[pattern] = not _is_default_row(splits, columns, first, pattern)
    # If the rows were drawn from this many equally likely patterns, `by_chance` of them would be repeats.
    possible = np.exp(nats)
    by_chance = rows + possible * np.expm1(-rows / possible)
    explained = min(2 * by_chance, (rows + by_chance) / 2) + 4 * abs(by_chance) ** 0.5
    if (counts - 1)[is_copied].sum() <= explained:
        return None
    return np.where(is_copied[patterns], first[patterns], np.arange(rows))


def _hashes(split: Split, columns: Positions) -> np.ndarray[tuple[int], np.dtype[np.uint64]]:
    """A random linear function of each row's 32-bit words, modulo 2⁶⁴."""
    words = len(columns) * np.dtype(split.dtype).itemsize // 4
    weights = np.random.default_rng(0).integers(2**64, size=words, dtype=np.uint64)
    hashes, step = np.empty(len(split), np.uint64), max(1, _BLOCK_CELLS // len(columns))
    for start in range(0, len(split), step):
        # Adding 0 turns −0.0 into 0.0.
        block = split.take(slice(start, start + step)).array(columns.tolist()) + 0.0
        block[np.isnan(block)] = np.nan  # NaN has many bit patterns, and this gives them all one
        bits = block.view(np.uint32)
        # Small whole numbers end in zero bits, so the high bits are mixed into the low ones.
        hashes[start : start + step] = (bits ^ (bits >> 16)) @ weights
    return hashes


def _cells(splits: Sequence[Split], rows: Positions, columns: Positions) -> Floats:
    """The cells of `rows`, numbered across all `splits`. NaN becomes infinity, which equals itself."""
    cells, start = np.empty((len(rows), len(columns))), 0
    for split in splits:
        inside = (start <= rows) & (rows < start + len(split))
        cells[inside] = split.take(rows[inside] - start).array(columns.tolist())
        start += len(split)
    return np.where(np.isnan(cells), np.inf, cells)


def _sample(count: int, most: int) -> Positions:
    return np.sort(np.random.default_rng(0).choice(count, min(count, most), replace=False))


def _information(splits: Sequence[Split], columns: Positions) -> tuple[float, bool]:
    """A row's entropy in nats if its columns were independent, and whether all the columns are discrete."""
    sample, nats, are_categories = _sample(sum(map(len, splits)), _ROWS_FOR_FREQUENCIES), 0.0, True
    for column in columns:
        cells = _cells(splits, sample, np.array([column]))[:, 0]
        values, counts = np.unique(cells, return_counts=True)
        shares = counts / len(cells)
        # A one-hot column's zeros follow from where the 1 is, so a frequent zero adds no entropy.
        own = -(shares * np.log(shares))[(values != 0) | (shares <= _USUAL_ZERO)].sum()
        is_whole = bool((values == values.round()).all())
        if len(values) >= _MIN_MEASURED_VALUES and not is_whole:
            # A measurement could have taken any value within its precision, and not only those that it did.
            gaps = np.diff(values[np.isfinite(values)])
            own += np.log(np.median(gaps) / np.quantile(gaps, 0.05))
        nats, are_categories = nats + own, are_categories and (is_whole or len(values) <= _MANY_REPEATS)
        if nats > _MAX_NATS:
            break
    return nats, are_categories


def _is_default_row(splits: Sequence[Split], columns: Positions, first: Positions, pattern: np.intp) -> bool:
    """Whether half of a pattern's values are common in other patterns too, as in a row of "nothing found"."""
    others = np.delete(first, pattern)
    others = others[_sample(len(others), max(100, _BLOCK_CELLS // len(columns)))]
    shared = (_cells(splits, others, columns) == _cells(splits, first[[pattern]], columns)).sum(axis=0)
    return bool((shared > max(1, _DEFAULT_ROW_SHARE * len(others))).mean() >= 0.5)
