"""The ways to hold out test rows. Each comes with a sentence for the summary."""

from typing import NamedTuple

import numpy as np

from dropneck.arrays import Mask, Positions
from dropneck.errors import DataError
from dropneck.io import counted
from dropneck.model.findings import Finding
from dropneck_training.data.splits import Split, held_out, latest, looking_ahead

MIN_ROWS = 10
FOLDS = 5

_HARMLESS_OVERLAP = 0.01  # leaving out this share of the test rows deserves a note, and more a warning
# Where a date is an input, the test rows are the latest eighth of the rows and a random seventh of the rest.
_LATE_SHARE, _RANDOM_PARTS = 1 / 8, 7
_MAX_LATE_SHARE = 1 / 3  # equal dates stay together, so the latest rows can be many more than were asked for


class SplitScheme(NamedTuple):
    pairs: list[tuple[Split, Split]]
    """Training rows and their test rows: one pair, or one for each fold."""
    refits: bool
    """Whether the pairs only give the scores, and the model is then trained on all the rows."""
    sentence: str
    later: Positions | None = None
    """The rows of the data that come after all training rows, if only some test rows do."""


def at_random(rows: Split, how: str, seed: int, refits: bool = False) -> SplitScheme:
    return of_rows(rows, held_out(rows, seed), how, refits)


def of_rows(rows: Split, is_held: Mask, how: str, refits: bool = False) -> SplitScheme:
    if not is_held.any():
        raise DataError(f"no row is left to score on, {how}; give more data")
    train, test = rows.take(~is_held), rows.take(is_held)
    sentence = f"{sizes(train, test)}, {how}."
    return SplitScheme([(train, test)], refits, f"{sentence} {_refitted(rows)}" if refits else sentence)


def in_folds(rows: Split, fold: Positions, how: str) -> SplitScheme:
    pairs = [(rows.take(fold != each), rows.take(fold == each)) for each in np.unique(fold)]
    sentence = (
        f"Too few rows to hold any out: all {len(rows):,} trained this model, and the scores are from "
        f"repeating the whole training, choice of columns included, in {len(pairs)} folds, {how}."
    )
    return SplitScheme(pairs, True, sentence)


def in_stretches(rows: Split, date: str) -> SplitScheme:
    """Folds of consecutive dates, so that no row is predicted from its neighbours in time."""
    assert rows.times is not None
    fold = np.sum([latest(rows.times, rows.groups, at / FOLDS) for at in range(1, FOLDS)], axis=0)
    found = in_folds(rows, fold, f"each a stretch of {date!r}")
    return found._replace(later=found.pairs[-1][1].rows)


def by_order(
    rows: Split, groups: Positions | None, copies: Positions, how: str, findings: list[Finding]
) -> SplitScheme:
    """Hold out the last rows. A late copy of an early row is left out, as moving it would break the order.

    `groups` are those of --group-by alone, and `copies` has a number for each row of the data.
    """
    assert rows.times is not None
    is_held = latest(rows.times, groups)
    train, test = rows.take(~is_held), rows.take(is_held)
    test = unseen(test, np.isin(copies[test.rows], copies[train.rows]), "copy a training row", findings)
    return SplitScheme([(train, test)], True, f"{sizes(train, test)}, {how}. {_refitted(rows)}")


def with_later_rows(rows: Split, date: str, how: str, seed: int) -> SplitScheme:
    """Hold out random rows to measure the model, and the latest rows to measure its drift over time."""
    assert rows.times is not None
    is_late, is_drawn = latest(rows.times, None, _LATE_SHARE), held_out(rows, seed, _RANDOM_PARTS)
    trains, is_later = looking_ahead(rows, is_late, ~is_late, is_drawn)
    train, test = rows.take(trains & ~is_drawn), rows.take(is_drawn | is_later)
    if is_late.mean() > _MAX_LATE_SHARE or min(len(train), is_later.sum()) < MIN_ROWS:
        return at_random(rows, how, seed)
    later = f"{is_later.sum():,} of those are the latest by {date!r}"
    return SplitScheme(
        [(train, test)], True, f"{sizes(train, test)}, {how}; {later}. {_refitted(rows)}", rows.rows[is_later]
    )


def unseen(test: Split, seen: Mask, how: str, findings: list[Finding]) -> Split:
    """The test rows without those that training has `seen`, if enough are left to score on."""
    if not (count := np.count_nonzero(seen)):
        return test
    if len(test) - count < min(MIN_ROWS, len(test) / 2):
        message = (
            f"The scores are too good to hold on new rows: {count:,} of the {len(test):,} test rows {how}."
        )
        findings.append(Finding.warning("test_overlap", message))
        return test
    message = f"Left out of the test, because they {how}: {count:,} of {counted(len(test), 'row')}."
    make = Finding.warning if count > _HARMLESS_OVERLAP * len(test) else Finding.note
    findings.append(make("test_rows_left_out", message))
    return test.take(~seen)


def sizes(train: Split, test: Split) -> str:
    return f"{counted(len(train), 'row')} for training and {len(test):,} for the test"


def _refitted(rows: Split) -> str:
    return f"The model was then refitted on all {len(rows):,} rows, and the scores are from before that."
