"""Telling identifiers from categories and quantities. The values decide, and a name only breaks a tie."""

import re

import numpy as np

from dropneck.arrays import Floats
from dropneck_training.data.association import effect

_MANY_ROWS = 50  # a value with so many rows is a category, however many others there are
_MIN_SHARE = 0.8
_MIN_COUNTED = 20
_MIN_PAIRS, _MIN_DIFFERING = 50, 20
_TREND_STEPS, _TREND_P, _MIN_TREND_SHARE = 4, 0.01, 0.03


def is_called(name: str, *words: str) -> bool:
    """Whether one of the `words` stands whole in a name: `id` does in `customerID`, but not in `PAID`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    return not set(words).isdisjoint(re.findall(r"[^\W\d_]+", spaced))


def has_few_rows_each(name: str, values: Floats) -> bool:
    """Whether there are many more values than rows of each: 300 customers of 6 rows, but not 30 shops of 60.

    The commonest value is passed over, since it may stand for "unknown".
    """
    counts = np.sort(np.unique(values[~np.isnan(values)], return_counts=True)[1])[:-1]
    few = min(_MANY_ROWS, len(counts) / (4 if is_called(name, "id") else 6))
    if is_called(name, "zip", "zipcode", "postcode", "postal"):  # new rows will come from the same places
        few = min(few, 2)
    return bool(counts[counts < few].sum() > _MIN_SHARE * counts.sum())


def fills_its_range(numbers: Floats) -> bool:
    """Whether whole numbers never repeat and leave few gaps, as a row counter's do."""
    count = len(np.unique(numbers))
    return bool(count == len(numbers) >= _MIN_COUNTED and np.ptp(numbers) < 1.5 * count)


def entity_evidence(numbers: Floats, others: Floats) -> int:
    """How many of the `others`, (rows, any), are alike within a number and unrelated from one to the next.

    That is how a customer's age goes with the customer's number, and not how it goes with a quantity.
    """
    order = np.argsort(numbers, kind="stable")[: np.count_nonzero(~np.isnan(numbers))]
    steps, is_same = np.diff(others[order], axis=0) ** 2, np.diff(numbers[order]) == 0
    within, between = steps[is_same & steps.any(axis=1)], steps[~is_same]  # copies of a row show nothing
    if min(len(within), len(between)) < _MIN_PAIRS:
        return 0
    differ = (between > 0).mean(axis=0) * min(len(within), len(between)) >= _MIN_DIFFERING
    are_unrelated = between.mean(axis=0) > others.var(axis=0)  # random pairs would give twice the variance
    return int((differ & are_unrelated & (within.mean(axis=0) < between.mean(axis=0) / 10)).sum())


def has_trend(numbers: Floats, targets: Floats) -> bool:
    """Whether the size of a number bears on the targets, as that of a day does and that of an ID does not.

    In a file that is sorted by its target, a row counter gives the target away, and that is no trend.
    """
    _, first = np.unique(numbers[~np.isnan(numbers)], return_index=True)
    targets = targets[~np.isnan(numbers)][first]
    signs = np.sign(np.diff(targets, axis=0))
    turns = [np.count_nonzero(np.diff(each[each != 0])) for each in signs.T]
    if not turns or min(turns) <= 1:
        return False
    found = effect(np.arange(len(first)) * _TREND_STEPS // len(first), targets)
    return found.p < _TREND_P and found.share > _MIN_TREND_SHARE
