"""The rows that have a label and a weight, and what to tell the user about their labels."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dropneck.arrays import Floats, Mask, Positions
from dropneck.evaluation.outliers import target_outliers
from dropneck.evaluation.scores import read_target
from dropneck.io import counted, listed
from dropneck.io.field import MISSING_WORDS, Field
from dropneck.model.heads import Head
from dropneck_training.data.categories import spelling_notes
from dropneck_training.data.splits import Split


def read_labels(targets: Sequence[Field], heads: Sequence[Head], rows: int) -> Floats:
    return np.column_stack([np.empty((rows, 0)), *map(read_target, targets, heads)])


def strata(heads: Sequence[Head], y: Floats) -> Positions | None:
    """The classes of the head whose runner-up class is rarest. Rows without its label are one more."""
    classifiers = [(head, own) for head, own in zip(heads, y.T, strict=True) if head.classes]
    if not classifiers:
        return None
    head, own = min(classifiers, key=lambda each: runner_up(each[1]))
    return np.asarray(np.nan_to_num(own, nan=head.width), np.intp)


def runner_up(labels: Floats) -> int:
    """How many rows the second commonest class has."""
    return int(np.sort(np.bincount(labels[labels >= 0].astype(np.intp), minlength=2))[-2])


def labelled(
    store: NDArray[Any],
    dtype: str,
    heads: Sequence[Head],
    y: Floats,
    weights: Floats | None,
    notes: list[str],
) -> Split:
    """The rows with a weight, and with at least one of their labels."""
    split = Split(store, np.arange(len(y)), dtype, y, strata(heads, y), weights=weights)
    known = _with_a_label(split) if heads else split
    weighted = known if known.weights is None else known.take(known.weights > 0)
    for before, after, reason in (split, known, "want of a label"), (known, weighted, "a weight of 0"):
        if len(after) < len(before):
            notes.append(f"Left out for {reason}: {counted(len(before) - len(after), 'row')}.")
    return weighted


def find_outliers(split: Split, heads: Sequence[Head], beside: Split | None = None) -> Mask:
    """(rows, heads). Training rows are judged alone, and test rows `beside` them."""
    found = np.zeros(split.y.shape, bool)
    for at in (at for at, head in enumerate(heads) if not head.classes):
        others = None if beside is None else beside.y[:, at]
        found[:, at] = target_outliers(split.y[:, at], lambda rows: split.take(rows).array(), others)
    return found


def without(split: Split, outliers: Mask) -> Split:
    """A row stays for its other labels."""
    return _with_a_label(replace(split, y=np.where(outliers, np.nan, split.y))) if outliers.any() else split


def _with_a_label(split: Split) -> Split:
    return split.take(np.flatnonzero(~np.isnan(split.y).all(axis=1)))


def label_notes(targets: Sequence[Field], heads: Sequence[Head], test: Split) -> list[str]:
    notes = []
    for target, head, y in zip(targets, heads, test.y.T, strict=True):
        if not head.classes:
            continue
        notes += spelling_notes(target.name, target.labels().tolist(), head.classes)
        if blanks := [
            each for each in head.classes if isinstance(each, str) and each.lower() in MISSING_WORDS
        ]:
            notes.append(
                f"Taken as a class: {listed(blanks)}. To mark a label as missing, leave its cell empty."
            )
        if unknown := np.count_nonzero(y < 0):
            notes.append(
                f"Counted as wrong, for a test class that training never saw: {counted(unknown, 'row')}."
            )
    return notes
