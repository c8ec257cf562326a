"""The test rows of --test, without those that training has seen."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dropneck.evaluation.scores import label_fields, read_targets, weights_in
from dropneck.io import Origin, check_count
from dropneck.io.field import Field
from dropneck.model.findings import Finding
from dropneck.model.heads import Head
from dropneck.model.inputs import Inputs, parts_of
from dropneck_training.data.copies import find_copies, joined_groups
from dropneck_training.data.embedded import as_table
from dropneck_training.data.holdout import unseen
from dropneck_training.data.keys import group_numbers, key_field
from dropneck_training.data.labels import labelled
from dropneck_training.data.near_copies import near_copies
from dropneck_training.data.roles import Roles
from dropneck_training.data.spans import Spans
from dropneck_training.data.splits import Split


def read_test(
    roles: Roles, inputs: Inputs, heads: Sequence[Head], train: Split, findings: list[Finding]
) -> tuple[Split, Origin]:
    plan, test = roles.plan, roles.plan.test
    data, labels = test if isinstance(test, tuple) and len(test) == 2 else (test, None)
    features = roles.inputs.open_test(
        as_table(data, plan.embedded[0]) if plan.embedded else data, inputs, plan
    )
    source = features.source
    group = None if roles.group is None else source.names.match(roles.group.name)
    chunk = source.whole(list(dict.fromkeys([*features.names, *filter(None, [group])])))
    rows = features.rows(chunk)
    array = rows if isinstance(rows, np.ndarray) and inputs.array_shape else None
    store = roles.inputs.read_test(inputs, rows, chunk.origin, findings)
    y = np.empty((len(chunk), 0))
    if heads:
        y = read_targets(source, label_fields(source, labels, [head.name for head in heads], plan), heads)
    check_count(y, len(chunk), source.title)
    missing = list[str]()
    weights = weights_in(source, plan.weight, y, missing)
    findings += [Finding.warning("test_lacks_column", each, columns=[str(plan.weight)]) for each in missing]
    held = labelled(store, inputs.dtype, heads, y, weights, findings)
    if roles.embedders:
        parts = list(zip(inputs.blocks, parts_of(inputs.read(rows), len(inputs.blocks)), strict=True))
        cells = {kind: [part for block, part in parts if block.kind == kind] for kind in roles.embedders}
        held = replace(held, cells={kind: np.hstack(own) for kind, own in cells.items()})
    if roles.group is not None:
        name = roles.group.name
        if group or (array is not None and name in inputs.names):
            held = _new_groups(held, key_field(chunk, array, group or name), train, roles.group, findings)
        else:
            message = f"The test data has no column {name!r}, so it may share groups with training."
            findings.append(Finding.warning("test_lacks_column", message, columns=[name]))
    if block := inputs.window:
        held = _new_windows(held, train, block.samples, findings)
    if roles.inputs.shows_copies:
        stamps = [at for at, name in enumerate(inputs.feature_names) if name in roles.inputs.stamps]
        held = _new_rows(held, train, inputs, stamps, findings)
    return held, chunk.origin


def _new_groups(
    test: Split, test_key: Field, train: Split, train_key: Field, findings: list[Finding]
) -> Split:
    trained, tested = np.split(group_numbers(train_key, test_key), [len(train_key)])
    shared = np.isin(tested[test.rows], trained[train.rows])
    how = f"share their {train_key.name!r} with a training row"
    return unseen(replace(test, groups=tested[test.rows]), shared, how, findings)


def _new_windows(test: Split, train: Split, length: int, findings: list[Finding]) -> Split:
    """Drop the test windows that overlap training. Those that overlap each other form one group."""
    spans = Spans.found(np.vstack([train.array(), test.array()]).reshape(len(train) + len(test), length, -1))
    trained, tested = np.split(np.arange(len(train) + len(test)), [len(train)])
    if test.groups is None and spans.what:
        test = replace(test, groups=spans.recording[tested])
    return unseen(test, spans.overlap(tested, trained), "overlap a training window", findings)


def _new_rows(
    test: Split, train: Split, inputs: Inputs, stamps: Sequence[int], findings: list[Finding]
) -> Split:
    pictures = tuple(inputs.names_of("picture"))
    copies = None if inputs.kept_names == pictures else find_copies([train, test], stamps)
    for at, name in enumerate(pictures):
        own = [position for position, owner in enumerate(inputs.owners) if owner == name]
        cells = [cell for side in (train, test) for cell in side.own_cells("picture")[:, at]]
        copies = joined_groups(copies, near_copies(np.vstack([train.array(own), test.array(own)]), cells))
    if copies is None:
        return test
    trained, tested = np.split(copies, [len(train)])
    test = replace(test, groups=joined_groups(test.groups, tested))
    return unseen(test, np.isin(tested, trained), "copy a training row", findings)
