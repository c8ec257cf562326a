"""From data and options to a `Dataset`: choose the rows, split them, and describe the inputs."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dropneck.arrays import Floats, Mask, Positions
from dropneck.errors import DataError
from dropneck.evaluation.outliers import outlier_warning, target_outliers
from dropneck.evaluation.scores import label_fields, read_target, read_targets, read_weights, weights_in
from dropneck.io import Features, Origin, check_count, counted, listed
from dropneck.io.field import MISSING_WORDS, Field
from dropneck.model.heads import Head
from dropneck.model.inputs import Inputs
from dropneck.model.text import TextInputs
from dropneck.train_options import TrainOptions
from dropneck_training.data.association import find_leaks, target_evidence
from dropneck_training.data.categories import spelling_notes
from dropneck_training.data.copies import find_copies, joined_groups, with_copies_together
from dropneck_training.data.roles import Roles, group_numbers, key_field, order_ranks, read_roles
from dropneck_training.data.schema import TableSchema, VisibleRows, checked_array
from dropneck_training.data.splits import Split, folds, held_out, is_too_few_to_hold_out
from dropneck_training.data.targets import describe_target, seen_in_training, with_options
from dropneck_training.data.text import as_table, embedded
from dropneck_training.data.units import Unit, units_of
from dropneck_training.embedder.frozen import FrozenEmbedder

MIN_ROWS = 10

_FOLDS = 5
_HARMLESS_OVERLAP = 0.01  # leaving out this share of the test rows deserves a note, and more a warning


@dataclass(frozen=True, eq=False)
class Dataset:
    inputs: Inputs
    """`kept` holds every usable column, described from the training rows alone."""
    heads: tuple[Head, ...]
    """One for each target; none for similarity."""
    train: Split
    test: Split
    """Rows that play no part in fitting, selecting or stopping. With `folds`, theirs in turn."""
    folds: tuple[tuple[Split, Split], ...]
    """Where rows are too few to hold any out, `train` has them all, and these pairs cross-validate it."""
    required: tuple[int, ...]
    """Positions in `inputs.kept` of the columns that must be kept."""
    units: tuple[Unit, ...]
    split: str
    """A sentence on how the rows were split."""
    notes: tuple[str, ...]
    """A sentence for each thing that the user should know, such as columns or rows that were left out."""
    warnings: tuple[str, ...] = ()
    """Notes that put the model in doubt, such as a leak."""
    embedder: FrozenEmbedder | None = None


@dataclass
class _Remarks:
    """What each step has to tell the user."""

    split: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    unlabelled: int = 0
    weightless: int = 0


def load_dataset(data: Any, y: Any, options: TrainOptions, test: Any = None) -> Dataset:
    """`data` is a path, a DataFrame or an array. So is `test`, or else it is a pair of rows and labels."""
    test = options.test if test is None else test
    if options.text and isinstance(test, str | Path):  # a mistake here should not wait for the embedding
        Features.open(test, TextInputs.of(options.text), options)
    roles, remarks = read_roles(data, y, options), _Remarks()
    values = roles.inputs.values
    # These have every class of the data; `heads` will have those of the training rows.
    all_heads = [describe_target(*each, values) for each in zip(roles.targets, roles.tasks, strict=True)]
    usable, ranks = _in_order(roles, _usable_rows(roles, all_heads, remarks))
    found = find_copies([usable], list(roles.inputs.stamps.values()))
    copies = np.zeros(len(values), np.intp)  # by row of the data: a number that copies share
    copies[usable.rows] = np.arange(len(usable)) if found is None else found
    # Later rows must test earlier ones; and a code is scored by its neighbours too, which folds do not share.
    compresses = options.compresses("table" if isinstance(roles.inputs, TableSchema) else "array")
    rarer = [_runner_up(own) for head, own in zip(all_heads, usable.y.T, strict=True) if head.width == 2]
    pools = test is None and ranks is None and not compresses and is_too_few_to_hold_out(usable, rarer)
    train, held = _split(usable, ranks, copies, options.seed if test is None and not pools else None, remarks)
    for at, (target, head) in enumerate(zip(roles.targets, all_heads, strict=True)):
        if not head.classes:
            held = _without_outliers(held, at, head, target.origin, remarks, beside=train.y[:, at])
            train = _without_outliers(train, at, head, target.origin, remarks)

    heads = with_options(list(map(seen_in_training, all_heads, train.y.T)), options, roles.like)
    # Any one of each set of copies: the first ones could all be of one batch or date.
    drawn = np.random.default_rng(0).permutation(len(train))
    distinct = train.take(np.sort(drawn[np.unique(copies[train.rows[drawn]], return_index=True)[1]]))
    seen = VisibleRows(distinct.rows, distinct.groups, target_evidence(all_heads, distinct.y))
    inputs, store, column_notes = roles.inputs.describe(seen)
    labels = _labels(roles.targets, heads, len(store))

    def described(split: Split) -> Split:
        y = np.where(np.isnan(split.y), np.nan, labels[split.rows])
        return replace(split, store=store, dtype=inputs.dtype, y=y, strata=_strata(heads, y))

    train, pairs = described(train), list[tuple[Split, Split]]()
    if pools:
        fold = folds(train, _FOLDS, options.seed)
        pairs = [(train.take(fold != each), train.take(fold == each)) for each in np.unique(fold)]
        held = train.take(np.argsort(fold, kind="stable"))
    elif test is None:
        held = described(held)
    else:
        held = _test_file(test, roles, inputs, heads, train, options, remarks)
    for head, own in zip(heads, held.y.T, strict=True):
        if len(own) and np.isnan(own).all():
            raise DataError(
                f"no test row has a label in {head.name!r}, so it cannot be scored; label more rows"
            )
    if inputs.source == "table":
        remarks.warnings += _leak_warnings(inputs, heads, described(distinct), options.seed)
    return Dataset(
        inputs,
        heads,
        train,
        held,
        tuple(pairs),
        required=tuple(map(inputs.kept_names.index, inputs.kept_names if roles.like else roles.required)),
        units=units_of(inputs, options),
        split=" ".join([_split_sentence(roles, train, held, test is not None, len(pairs)), *remarks.split]),
        notes=(*roles.notes, *column_notes, *remarks.notes, *_label_notes(roles, heads, held, remarks)),
        warnings=tuple(remarks.warnings),
        embedder=roles.embedder,
    )


def _labels(targets: Sequence[Field], heads: Sequence[Head], rows: int) -> Floats:
    return np.column_stack([np.empty((rows, 0)), *map(read_target, targets, heads)])


def _strata(heads: Sequence[Head], y: Floats) -> Positions | None:
    """The classes of the head whose runner-up class is rarest. Rows without its label are one more."""
    classifiers = [(head, own) for head, own in zip(heads, y.T, strict=True) if head.classes]
    if not classifiers:
        return None
    head, own = min(classifiers, key=lambda each: _runner_up(each[1]))
    return np.asarray(np.nan_to_num(own, nan=head.width), np.intp)


def _runner_up(labels: Floats) -> int:
    """How many rows the second commonest class has."""
    return int(np.sort(np.bincount(labels[labels >= 0].astype(np.intp), minlength=2))[-2])


def _labelled(
    store: NDArray[Any],
    dtype: str,
    heads: Sequence[Head],
    y: Floats,
    weights: Floats | None,
    remarks: _Remarks,
) -> Split:
    """The rows with a weight, and with at least one of their labels."""
    split = Split(store, np.arange(len(y)), dtype, y, _strata(heads, y), weights=weights)
    labelled = _with_a_label(split) if heads else split
    weighted = labelled if labelled.weights is None else labelled.take(labelled.weights > 0)
    remarks.unlabelled += len(split) - len(labelled)
    remarks.weightless += len(labelled) - len(weighted)
    return weighted


def _with_a_label(split: Split) -> Split:
    return split.take(np.flatnonzero(~np.isnan(split.y).all(axis=1)))


def _usable_rows(roles: Roles, heads: Sequence[Head], remarks: _Remarks) -> Split:
    values = roles.inputs.values
    y = _labels(roles.targets, heads, len(values))
    weights = None if roles.weight is None else read_weights(roles.weight, y)
    dtype = "float32" if np.can_cast(values.dtype, np.float32) else "float64"
    split = _labelled(values, dtype, heads, y, weights, remarks)
    counts = {f"rows with a label in {head.name!r}": len(split.labelled(at)) for at, head in enumerate(heads)}
    for rows, count in (counts or {"rows": len(split)}).items():
        if count < MIN_ROWS:
            raise DataError(f"training and scoring take at least {MIN_ROWS} {rows}, and there are {count}")
    for at, head in enumerate(heads):
        if missing := len(split) - len(split.labelled(at)):
            remarks.notes.append(
                f"Without a label in {head.name!r}, and used for the others: {counted(missing, 'row')}."
            )
    return replace(split, groups=None if roles.group is None else group_numbers(roles.group)[split.rows])


def _without_outliers(
    split: Split, at: int, head: Head, origin: Origin, remarks: _Remarks, beside: Floats | None = None
) -> Split:
    """Training rows are judged alone, and test rows `beside` them. A row stays for its other labels."""
    outliers = target_outliers(split.y[:, at], lambda rows: split.take(rows).array(), beside)
    if outliers.all() or not outliers.any():
        return split
    remarks.warnings.append(outlier_warning(head.name, split.rows[outliers], origin))
    y = split.y.copy()
    y[outliers, at] = np.nan
    return _with_a_label(replace(split, y=y))


def _in_order(roles: Roles, split: Split) -> tuple[Split, Positions | None]:
    """With --order-by, the rows from first to last, and their ranks."""
    if roles.order is None:
        return split, None
    ranks = order_ranks(roles.order, split.rows)
    order = np.argsort(ranks, kind="stable")
    return replace(split.take(order), ordered=True), ranks[order]


def _split(
    usable: Split, ranks: Positions | None, copies: Positions, seed: int | None, remarks: _Remarks
) -> tuple[Split, Split]:
    """Training and test rows, with copies in one group. Without a `seed`, every row trains."""
    repeats = len(usable) - len(np.unique(copies[usable.rows]))
    whole = with_copies_together(usable, copies[usable.rows] if repeats else None)
    if repeats:
        remarks.split.append(f"Copies of a row ({repeats:,} in all) stay on one side of every split.")
    if strays := len(usable) - len(whole):
        remarks.notes.append(
            f"Left out for copying a row of another --group-by group: {counted(strays, 'row')}."
        )
    if seed is None:
        return whole, whole.take(slice(0))
    if ranks is None:
        is_held = held_out(whole, None, seed)
        return whole.take(~is_held), whole.take(is_held)
    # Time decides, and a late copy of an early row is left out: moving either would break the order.
    is_held = np.isin(whole.rows, usable.rows[held_out(usable, ranks, seed)])
    train, held = whole.take(~is_held), whole.take(is_held)
    return train, _unseen(
        held, np.isin(copies[held.rows], copies[train.rows]), "copy a training row", remarks
    )


def _unseen(test: Split, seen: Mask, how: str, remarks: _Remarks) -> Split:
    """The test rows without those that training has `seen`, if enough are left to score on."""
    if not (count := np.count_nonzero(seen)):
        return test
    if len(test) - count < min(MIN_ROWS, len(test) / 2):
        remarks.warnings.append(
            f"The scores are too good to hold on new rows: {count:,} of the {len(test):,} test rows {how}."
        )
        return test
    remark = f"Left out of the test, because they {how}: {count:,} of {counted(len(test), 'row')}."
    (remarks.warnings if count > _HARMLESS_OVERLAP * len(test) else remarks.notes).append(remark)
    return test.take(~seen)


def _test_file(
    test: Any,
    roles: Roles,
    inputs: Inputs,
    heads: Sequence[Head],
    train: Split,
    options: TrainOptions,
    remarks: _Remarks,
) -> Split:
    data, labels = test if isinstance(test, tuple) and len(test) == 2 else (test, None)
    text = inputs.embedder and TextInputs.of(inputs.embedder.column)
    features = Features.open(as_table(data, text.names[0]) if text else data, text or inputs, options)
    source = features.source
    group = None if roles.group is None else source.names.match(roles.group.name)
    chunk = source.whole(list(dict.fromkeys([*features.names, *filter(None, [group])])))
    rows = features.rows(chunk)
    array = rows if isinstance(rows, np.ndarray) and inputs.source == "array" else None
    if roles.embedder:
        store = embedded(roles.embedder, chunk.fields[features.names[0]], "test texts", remarks.notes)
    elif array is None:
        with chunk.origin.located():
            store = inputs.read(rows)
    else:
        store = checked_array(inputs, array, chunk.origin)
    y = np.empty((len(chunk), 0))
    if heads:
        y = read_targets(source, label_fields(source, labels, [head.name for head in heads], options), heads)
    check_count(y, len(chunk), source.title)
    held = _labelled(
        store, inputs.dtype, heads, y, weights_in(source, options.weight, y, remarks.warnings), remarks
    )
    for at, head in enumerate(heads):
        if not head.classes:
            held = _without_outliers(held, at, head, chunk.origin, remarks, beside=train.y[:, at])
    if roles.group is not None:
        name = roles.group.name
        if group or (array is not None and name in inputs.names):
            held = _new_groups(held, key_field(chunk, array, group or name), train, roles.group, remarks)
        else:
            remarks.warnings.append(
                f"The test data has no column {name!r}, so it may share groups with training."
            )
    stamps = [at for at, name in enumerate(inputs.kept_names) if name in roles.inputs.stamps]
    return _new_rows(held, train, stamps, remarks)


def _new_groups(test: Split, test_key: Field, train: Split, train_key: Field, remarks: _Remarks) -> Split:
    trained, tested = np.split(group_numbers(train_key, test_key), [len(train_key)])
    shared = np.isin(tested[test.rows], trained[train.rows])
    how = f"share their {train_key.name!r} with a training row"
    return _unseen(replace(test, groups=tested[test.rows]), shared, how, remarks)


def _new_rows(test: Split, train: Split, stamps: Sequence[int], remarks: _Remarks) -> Split:
    if (copies := find_copies([train, test], stamps)) is None:
        return test
    trained, tested = np.split(copies, [len(train)])
    test = replace(test, groups=joined_groups(test.groups, tested))
    return _unseen(test, np.isin(tested, trained), "copy a training row", remarks)


def _label_notes(roles: Roles, heads: Sequence[Head], test: Split, remarks: _Remarks) -> list[str]:
    notes = (
        [f"Left out for want of a label: {counted(remarks.unlabelled, 'row')}."] if remarks.unlabelled else []
    )
    notes += (
        [f"Left out for a weight of 0: {counted(remarks.weightless, 'row')}."] if remarks.weightless else []
    )
    for target, head, y in zip(roles.targets, heads, test.y.T, strict=True):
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


def _leak_warnings(inputs: Inputs, heads: Sequence[Head], train: Split, seed: int) -> list[str]:
    warnings = []
    for at, head in enumerate(heads):
        leaks = find_leaks(train, head, at, seed)
        names = [inputs.kept_names[position] for leak in leaks for position in leak]
        target = "the target" if len(heads) == 1 else repr(head.name)
        if len(names) > len(leaks):
            warnings.append(
                f"The columns {names[0]!r} and {names[1]!r} together give {target} away. "
                "If they will not be known when you predict, --ignore them."
            )
        elif names:
            subject = f"The column {names[0]!r}" if len(names) == 1 else f"Each of {listed(names)}"
            warnings.append(
                f"{subject} alone gives {target} away. If it will not be known when you predict, --ignore it."
            )
    return warnings


def _split_sentence(roles: Roles, train: Split, test: Split, is_given: bool, folds: int) -> str:
    group, order = (None if key is None else repr(key.name) for key in (roles.group, roles.order))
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
    sizes = f"{counted(len(train), 'row')} for training and {len(test):,} for the test"
    if folds:
        sizes = (
            f"Too few rows to hold any out: all {len(train):,} trained this model, and the scores are from "
            f"repeating the whole training, choice of columns included, in {folds} folds"
        )
    return f"{sizes}, {how} ({'; '.join(uses)})."
