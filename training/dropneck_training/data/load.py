"""From data and options to a `Dataset`."""

from dataclasses import replace
from typing import Any

import numpy as np

from dropneck.errors import DataError
from dropneck.io import listed
from dropneck.model.inputs import Inputs
from dropneck.model.manifest import Target, Task
from dropneck.train_options import TrainOptions
from dropneck_training.data.arrays import describe_array
from dropneck_training.data.categories import merged_spellings, positions_among
from dropneck_training.data.dataset import Dataset, Index, Part
from dropneck_training.data.keys import group_numbers, order_ranks
from dropneck_training.data.labelled import load_test
from dropneck_training.data.leaks import leaking_columns
from dropneck_training.data.roles import Roles, read_roles
from dropneck_training.data.splits import hold_out
from dropneck_training.data.tables import describe_table
from dropneck_training.data.targets import (
    describe_target,
    doubtful_classes,
    infer_task,
    read_target,
    seen_in_training,
)

FEWEST_ROWS = 10


def load_dataset(data: Any, y: Any, options: TrainOptions, test: Any = None) -> Dataset:
    """`data` is a path, a DataFrame or an array. So is `test`, or else it is a pair of rows and labels."""
    roles = read_roles(data, y, options)
    test = options.test if test is None else test
    task: Task = "similarity" if roles.labels is None else options.task or infer_task(roles.labels)
    listed_target = None if roles.labels is None else describe_target(roles.labels, task)
    train, ranks = _labelled_rows(roles, listed_target)
    unlabelled = len(roles.chunk) - len(train)
    if test is None:
        train, held = map(train.take, hold_out(train, ranks, options.seed))
    target = (
        listed_target
        if listed_target is None or train.y is None
        else seen_in_training(listed_target, train.y)
    )
    inputs, store, notes = _describe(roles, train.rows)
    train = _renumbered(replace(train, store=store, dtype=inputs.dtype), listed_target, target)
    if test is None:
        held = _renumbered(replace(held, store=store, dtype=inputs.dtype), listed_target, target)
    else:
        held, more = load_test(test, inputs, target)
        unlabelled += more
    notes += _label_notes(target, held, unlabelled) + _leak_notes(inputs, train, options.seed)
    if roles.labels is not None and task == "classify":
        notes += merged_spellings(roles.labels.name, roles.labels.labels().tolist())
    required = tuple(map(inputs.kept_names.index, roles.required))
    split = _split_sentence(roles, train, held, is_given=test is not None)
    return Dataset(inputs, task, target, train, held, required, split, (*roles.notes, *notes))


def _labelled_rows(roles: Roles, target: Target | None) -> tuple[Part, Index | None]:
    """The rows that can be used, as yet without a store; and with --order-by their ranks."""
    part = Part(np.empty((0, 0)), np.arange(len(roles.chunk)), "float32", None)
    if roles.labels is not None and target is not None:
        y, known = read_target(roles.labels, target)
        part = replace(part, y=y).take(np.flatnonzero(known))
    if len(part) < FEWEST_ROWS:
        rows = "rows" if target is None else f"rows with a label in {target.name!r}"
        raise DataError(f"training and scoring take at least {FEWEST_ROWS} {rows}, and there are {len(part)}")
    if roles.group is not None:
        part = replace(part, groups=group_numbers(roles.group, part.rows))
    if roles.order is None:
        return part, None
    ranks = order_ranks(roles.order, part.rows)
    order = np.argsort(ranks, kind="stable")
    return replace(part.take(order), ordered=True), ranks[order]


def _describe(roles: Roles, train: Index) -> tuple[Inputs, np.ndarray[Any, Any], list[str]]:
    if roles.array is None:
        return describe_table(roles, train)
    return *describe_array(roles, roles.array, train), []


def _renumbered(part: Part, old: Target | None, new: Target | None) -> Part:
    if not (old and old.classes and new and new.classes):
        return part
    return replace(part, y=positions_among(old.classes, new.classes)[part.y])


def _label_notes(target: Target | None, test: Part, unlabelled: int) -> list[str]:
    notes = []
    if unlabelled:
        notes.append(f"Left out for want of a label: {_rows(unlabelled)}.")
    if target and (doubtful := doubtful_classes(target)):
        notes.append(
            f"Taken as a class: {listed(doubtful)}. To mark a label as missing, leave its cell empty."
        )
    if target and target.classes and test.y is not None and (strangers := int((test.y < 0).sum())):
        notes.append(
            f"Counted as wrong in the test, for a class that training never saw: {_rows(strangers)}."
        )
    return notes


def _leak_notes(inputs: Inputs, train: Part, seed: int) -> list[str]:
    if inputs.source == "array":
        return []
    names = [inputs.kept_names[position] for position in leaking_columns(train, seed)]
    if not names:
        return []
    subject = f"The column {names[0]!r} alone" if len(names) == 1 else f"Each of {listed(names)} alone"
    return [f"{subject} gives the target away. If it will not be known when you predict, --ignore it."]


def _split_sentence(roles: Roles, train: Part, test: Part, is_given: bool) -> str:
    group, order = (None if field is None else repr(field.name) for field in (roles.group, roles.order))
    if is_given:
        how = "given as the test data"
    elif group and order:
        how = f"in the groups of {group} that end last by {order}"
    elif group or order:
        how = f"in whole groups of {group}" if group else f"the last by {order}"
    else:
        how = "drawn at random" + (
            " from each class" if train.y is not None and train.y.dtype.kind == "i" else ""
        )
    uses = [
        f"--group-by {group} is set" if group else "if rows share a person or device, use --group-by",
        f"--order-by {order} is set" if order else "if they follow in time, use --order-by",
    ]
    return f"{_rows(len(train))} for training and {len(test):,} for the test, {how} ({'; '.join(uses)})."


def _rows(count: int) -> str:
    return "1 row" if count == 1 else f"{count:,} rows"
