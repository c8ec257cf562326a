"""From data and options to a `Dataset`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dropneck.errors import DataError
from dropneck.evaluation.scores import read_target, read_targets
from dropneck.io import Features, check_count, listed
from dropneck.io.field import Field
from dropneck.model.heads import Head
from dropneck.model.preprocessing import Inputs
from dropneck.train_options import TrainOptions
from dropneck_training.data.arrays import checked_store, describe_array
from dropneck_training.data.categories import merged_spellings
from dropneck_training.data.dataset import Dataset, Index, Split
from dropneck_training.data.keys import group_numbers, order_ranks
from dropneck_training.data.leaks import leaking_columns
from dropneck_training.data.roles import Roles, read_roles
from dropneck_training.data.splits import hold_out
from dropneck_training.data.tables import describe_table
from dropneck_training.data.targets import (
    describe_target,
    doubtful_classes,
    infer_task,
    seen_in_training,
)

FEWEST_ROWS = 10


def load_dataset(data: Any, y: Any, options: TrainOptions, test: Any = None) -> Dataset:
    """`data` is a path, a DataFrame or an array. So is `test`, or else it is a pair of rows and labels."""
    roles = read_roles(data, y, options)
    test = options.test if test is None else test
    targets = [] if roles.labels is None else [roles.labels]
    listed_heads = [describe_target(field, options.task or infer_task(field)) for field in targets]
    train, ranks = _labelled_rows(roles, targets, listed_heads)
    unlabelled = len(roles.chunk) - len(train)
    if test is None:
        train, held = map(train.take, hold_out(train, ranks, options.seed))
    heads = tuple(map(seen_in_training, listed_heads, train.y.T))
    y = _labels(targets, heads, len(roles.chunk))
    inputs, store, notes = _describe(roles, train.rows)

    def finished(split: Split) -> Split:
        labels = y[split.rows]
        return replace(split, store=store, dtype=inputs.dtype, y=labels, strata=_strata(heads, labels))

    train = finished(train)
    if test is None:
        held = finished(held)
    else:
        held, more = _load_test(test, inputs, heads, options)
        unlabelled += more
    notes += _label_notes(heads, held, unlabelled)
    for field, head in zip(targets, heads, strict=True):
        notes += merged_spellings(field.name, field.labels().tolist()) if head.classes else []
    required = tuple(map(inputs.kept_names.index, roles.required))
    split = _split_sentence(roles, train, held, is_given=test is not None)
    leaks = _leak_notes(inputs, train, options.seed)
    return Dataset(inputs, heads, train, held, required, split, (*roles.notes, *notes), tuple(leaks))


def _labels(targets: Sequence[Field], heads: Sequence[Head], rows: int) -> NDArray[np.float64]:
    return np.column_stack([np.empty((rows, 0)), *map(read_target, targets, heads)])


def _strata(heads: Sequence[Head], y: NDArray[np.float64]) -> Index | None:
    return next(
        (labels.astype(np.intp) for head, labels in zip(heads, y.T, strict=True) if head.classes), None
    )


def _labelled(store: NDArray[Any], dtype: str, heads: Sequence[Head], y: NDArray[np.float64]) -> Split:
    rows = np.flatnonzero(~np.isnan(y).any(axis=1))
    return Split(store, rows, dtype, y[rows], _strata(heads, y[rows]))


def _labelled_rows(
    roles: Roles, targets: Sequence[Field], heads: Sequence[Head]
) -> tuple[Split, Index | None]:
    """The rows that can be used, as yet without a store; and with --order-by their ranks."""
    part = _labelled(np.empty((0, 0)), "float32", heads, _labels(targets, heads, len(roles.chunk)))
    if len(part) < FEWEST_ROWS:
        rows = f"rows with a label in {heads[0].name!r}" if heads else "rows"
        raise DataError(f"training and scoring take at least {FEWEST_ROWS} {rows}, and there are {len(part)}")
    if roles.group is not None:
        part = replace(part, groups=group_numbers(roles.group, part.rows))
    if roles.order is None:
        return part, None
    ranks = order_ranks(roles.order, part.rows)
    order = np.argsort(ranks, kind="stable")
    return replace(part.take(order), ordered=True), ranks[order]


def _load_test(test: Any, inputs: Inputs, heads: Sequence[Head], options: TrainOptions) -> tuple[Split, int]:
    """The test rows, and how many more had no label."""
    data, labels = test if isinstance(test, tuple) and len(test) == 2 else (test, None)
    features = Features.open(data, inputs, options)
    source = features.source
    chunk = source.whole(features.names)
    rows = features.rows(chunk)
    if isinstance(rows, np.ndarray) and inputs.source == "array":
        store = checked_store(inputs, rows, chunk.origin)
    else:
        with chunk.origin.located():
            store = inputs.read(rows)
    y = read_targets(source, labels, heads, options) if heads else np.empty((len(store), 0))
    check_count(y, len(store), source.title)
    split = _labelled(store, inputs.dtype, heads, y)
    return split, len(store) - len(split)


def _describe(roles: Roles, train: Index) -> tuple[Inputs, np.ndarray[Any, Any], list[str]]:
    if roles.array is None:
        return describe_table(roles, train)
    return *describe_array(roles, roles.array, train), []


def _label_notes(heads: Sequence[Head], test: Split, unlabelled: int) -> list[str]:
    notes = [f"Left out for want of a label: {_rows(unlabelled)}."] if unlabelled else []
    for head, y in zip(heads, test.y.T, strict=True):
        if doubtful := doubtful_classes(head):
            notes.append(
                f"Taken as a class: {listed(doubtful)}. To mark a label as missing, leave its cell empty."
            )
        if head.classes and (strangers := int((y < 0).sum())):
            notes.append(
                f"Counted as wrong in the test, for a class that training never saw: {_rows(strangers)}."
            )
    return notes


def _leak_notes(inputs: Inputs, train: Split, seed: int) -> list[str]:
    if inputs.source == "array":
        return []
    names = [inputs.kept_names[position] for position in leaking_columns(train, seed)]
    if not names:
        return []
    subject = f"The column {names[0]!r} alone" if len(names) == 1 else f"Each of {listed(names)} alone"
    return [f"{subject} gives the target away. If it will not be known when you predict, --ignore it."]


def _split_sentence(roles: Roles, train: Split, test: Split, is_given: bool) -> str:
    group, order = (None if field is None else repr(field.name) for field in (roles.group, roles.order))
    if is_given:
        how = "given as the test data"
    elif group and order:
        how = f"in the groups of {group} that end last by {order}"
    elif group or order:
        how = f"in whole groups of {group}" if group else f"the last by {order}"
    else:
        how = "drawn at random" + (" from each class" if train.strata is not None else "")
    uses = [
        f"--group-by {group} is set" if group else "if rows share a person or device, use --group-by",
        f"--order-by {order} is set" if order else "if they follow in time, use --order-by",
    ]
    return f"{_rows(len(train))} for training and {len(test):,} for the test, {how} ({'; '.join(uses)})."


def _rows(count: int) -> str:
    return "1 row" if count == 1 else f"{count:,} rows"
