"""The rows that have a label and a weight, and what to tell the user about their labels."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dropneck.arrays import Floats, Mask, Positions
from dropneck.errors import DataError
from dropneck.evaluation.outliers import target_outliers
from dropneck.evaluation.scores import read_target, read_weights
from dropneck.io import counted, listed
from dropneck.io.field import MISSING_WORDS, Field
from dropneck.io.label_sets import holds_lists, label_sets
from dropneck.model.findings import Finding
from dropneck.model.heads import Head
from dropneck.model.label_sets import MultilabelHead
from dropneck_training.data.categories import similar_spellings
from dropneck_training.data.holdout import MIN_ROWS
from dropneck_training.data.splits import Split


def read_labels(targets: Sequence[Field], heads: Sequence[Head], rows: int) -> Floats:
    return np.column_stack([np.empty((rows, 0)), *map(read_target, targets, heads)])


def strata(heads: Sequence[Head], y: Floats) -> Positions | None:
    """The classes to stratify by: those of the target whose second commonest class is smallest.

    Rows without that label form one more class.
    """
    classifiers = [(head, own) for head, own in zip(heads, y.T, strict=True) if head.kind == "classify"]
    if not classifiers:
        return None
    head, own = min(classifiers, key=lambda each: second_class_size(each[1]))
    return np.asarray(np.nan_to_num(own, nan=head.width), np.intp)


def second_class_size(labels: Floats) -> int:
    """How many rows the second commonest class has."""
    return int(np.sort(np.bincount(labels[labels >= 0].astype(np.intp), minlength=2))[-2])


def labelled(
    store: NDArray[Any],
    dtype: str,
    heads: Sequence[Head],
    y: Floats,
    weights: Floats | None,
    findings: list[Finding],
) -> Split:
    """The rows that have a positive weight and at least one label."""
    split = Split(store, np.arange(len(y)), dtype, y, strata(heads, y), weights=weights)
    known = _with_a_label(split) if heads else split
    weighted = known if known.weights is None else known.take(known.weights > 0)
    for before, after, reason in (split, known, "want of a label"), (known, weighted, "a weight of 0"):
        if len(after) < len(before):
            message = f"Left out for {reason}: {counted(len(before) - len(after), 'row')}."
            findings.append(Finding.note("rows_left_out", message))
    return weighted


def usable_rows(
    values: NDArray[Any],
    targets: Sequence[Field],
    heads: Sequence[Head],
    weight: Field | None,
    findings: list[Finding],
) -> Split:
    """The rows that training can use. Each target must have enough of them."""
    y = read_labels(targets, heads, len(values))
    weights = None if weight is None else read_weights(weight, y)
    dtype = "float32" if np.can_cast(values.dtype, np.float32) else "float64"
    split = labelled(values, dtype, heads, y, weights, findings)
    for at, head in enumerate(heads):
        count = len(split.labelled(at))
        _require_enough(count, f"rows with a label in {head.name!r}")
        if missing := len(split) - count:
            message = f"Without a label in {head.name!r}, and used for the others: {counted(missing, 'row')}."
            findings.append(Finding.note("missing_labels", message, target=head.name))
    _require_enough(len(split), "rows")
    return split


def _require_enough(count: int, rows: str) -> None:
    if count < MIN_ROWS:
        raise DataError(f"training and scoring take at least {MIN_ROWS} {rows}, and there are {count}")


def find_outliers(split: Split, heads: Sequence[Head], beside: Split | None = None) -> Mask:
    """Mark outlying regression targets, as (rows, heads). Test rows are compared with the `beside` rows."""
    found = np.zeros(split.y.shape, bool)
    for at in (at for at, head in enumerate(heads) if not head.classes):
        others = None if beside is None else beside.y[:, at]
        found[:, at] = target_outliers(split.y[:, at], lambda rows: split.take(rows).array(), others)
    return found


def without(split: Split, outliers: Mask) -> Split:
    """The split without the labels that are outliers. A row stays if it has another label."""
    return _with_a_label(replace(split, y=np.where(outliers, np.nan, split.y))) if outliers.any() else split


def _with_a_label(split: Split) -> Split:
    return split.take(np.flatnonzero(~np.isnan(split.y).all(axis=1)))


def _set_findings(target: Field, head: MultilabelHead, y: Floats) -> Iterator[Finding]:
    if not holds_lists(target) and (empty := label_sets(target, head.separator).count([])):
        message = (
            f"An empty cell of {head.name!r} is taken to mean that no label applies: {counted(empty, 'row')}."
        )
        yield Finding.note("empty_label_sets", message, target=head.name)
    if unseen := np.count_nonzero(head.unknown_counts(y[y >= 0])):
        message = f"Counted as missed, for a label that training never saw: {counted(unseen, 'test row')}."
        yield Finding.note("unseen_class", message, target=head.name)


def label_findings(targets: Sequence[Field], heads: Sequence[Head], test: Split) -> list[Finding]:
    findings = list[Finding]()
    for target, head, y in zip(targets, heads, test.y.T, strict=True):
        if head.kind == "multilabel":
            findings += _set_findings(target, head, y)
        if head.kind != "classify":
            continue
        if message := similar_spellings(target.name, target.labels().tolist(), head.classes):
            findings.append(Finding.note("similar_spellings", message, target=head.name))
        if words := [
            each for each in head.classes if isinstance(each, str) and each.lower() in MISSING_WORDS
        ]:
            message = f"Taken as a class: {listed(words)}. To mark a label as missing, leave its cell empty."
            findings.append(Finding.note("missing_word_as_class", message, target=head.name))
        if unseen := np.count_nonzero(y < 0):
            message = f"Counted as wrong, for a test class that training never saw: {counted(unseen, 'row')}."
            findings.append(Finding.note("unseen_class", message, target=head.name))
    return findings
