"""Telling identifiers from categories and quantities. The values decide, and a name only breaks a tie."""

import re

import numpy as np

from dropneck.arrays import Floats, Mask
from dropneck_training.data.association import effect, level_means

_MANY_ROWS = 50  # a value with so many rows is a category, however many others there are
_MIN_SHARE = 2 / 3  # an identifier has this share of its rows in values with few rows each
_MAX_GROUP_SHARE = 0.05  # a value in a larger share of the rows is a placeholder
_MIN_COUNTED = 20  # fewer rows cannot show that a column counts them
_MIN_PAIRS, _MIN_DIFFERING = 50, 20  # pairs of neighbouring rows that `entity_evidence` needs
_TREND_STEPS, _TREND_P, _MIN_TREND_SHARE = 4, 0.01, 0.03


def is_called(name: str, *words: str) -> bool:
    """Whether one of the `words` stands whole in a name: `id` does in `customerID`, but not in `PAID`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    return not set(words).isdisjoint(re.findall(r"[^\W\d_]+", spaced))


def has_few_rows_each(name: str, values: Floats, is_suspect: bool = False) -> bool:
    """Whether there are many more values than rows a value, as with 300 customers of 6 rows each.

    30 shops of 60 rows each do not count. The commonest value is passed over, since it may stand for
    "unknown". Fewer values will do for a column that `is_suspect` for another reason, or is called an ID.
    """
    counts = np.sort(np.unique(values[~np.isnan(values)], return_counts=True)[1])[:-1]
    few = min(_MANY_ROWS, len(counts) / (4 if is_suspect or is_called(name, "id") else 6))
    if is_called(name, "zip", "zipcode", "postcode", "postal"):  # new rows will come from the same places
        few = min(few, 2)
    return bool(counts[counts < few].sum() > _MIN_SHARE * counts.sum())


def is_placeholder(values: Floats) -> Mask:
    """Mark the rows whose value is too common to identify anything, such as 0 or "unknown"."""
    _, levels, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray(counts[levels] > max(_MANY_ROWS, _MAX_GROUP_SHARE * len(values)))


def fills_its_range(numbers: Floats) -> bool:
    """Whether whole numbers never repeat and leave few gaps, as a row counter's do."""
    count = len(np.unique(numbers))
    return bool(count == len(numbers) >= _MIN_COUNTED and np.ptp(numbers) < 1.5 * count)


def entity_evidence(numbers: Floats, others: Floats) -> Mask:
    """Which columns of `others` are constant within one number, and unrelated between neighbouring numbers.

    A customer's age behaves like that along customer numbers. Nothing does along a quantity.
    """
    rows = np.flatnonzero(~np.isnan(numbers) & ~is_placeholder(numbers))
    order = rows[np.argsort(numbers[rows], kind="stable")]
    steps, is_same = np.diff(others[order], axis=0) ** 2, np.diff(numbers[order]) == 0
    within, between = steps[is_same & steps.any(axis=1)], steps[~is_same]  # copies of a row show nothing
    if len(within) < _MIN_PAIRS or not len(between):
        return np.zeros(others.shape[1], bool)
    differ = (between > 0).mean(axis=0) * min(len(within), len(between)) >= _MIN_DIFFERING
    are_unrelated = between.mean(axis=0) > others.var(axis=0)  # random pairs would give twice the variance
    return np.asarray(differ & are_unrelated & (within.mean(axis=0) < between.mean(axis=0) / 10))


def has_trend(numbers: Floats, targets: Floats) -> bool:
    """Whether the size of a number bears on the targets, as that of a day does and that of an ID does not.

    In a file that is sorted by its target, a row counter gives the target away, and that is no trend.
    """
    known = ~np.isnan(numbers)
    targets = level_means(np.unique(numbers[known], return_inverse=True)[1], targets[known])
    signs = np.sign(np.diff(targets, axis=0))
    turns = [np.count_nonzero(np.diff(each[each != 0])) for each in signs.T]
    if not turns or min(turns) <= 1:
        return False
    found = effect(np.arange(len(targets)) * _TREND_STEPS // len(targets), targets)
    return found.p < _TREND_P and found.share > _MIN_TREND_SHARE


def spell_times(numbers: Floats) -> bool:
    """Whether all are dates such as 20240331, or Unix times from 2001 to 2039, in seconds or thousandths."""
    month, day = numbers // 100 % 100, numbers % 100
    are_dates = (
        (numbers > 1900e4) & (numbers < 2100e4) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)
    )
    return bool(are_dates.all() or any((abs(numbers / unit - 1.6e9) < 0.6e9).all() for unit in (1, 1000)))
