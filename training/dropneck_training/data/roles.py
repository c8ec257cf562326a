"""The data in memory, with each column in the role that the options give it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dropneck.errors import DataError, OptionError
from dropneck.evaluation.scores import label_fields
from dropneck.io import Chunk, Kind, Names, Source, check_count, listed, open_source, read_labels
from dropneck.io.codes import CODE
from dropneck.io.field import Field, infer_kind
from dropneck.io.pictures import PictureFolder
from dropneck.model import Runtime
from dropneck.model.findings import Finding
from dropneck.model.manifest import Manifest, Task, Training
from dropneck_training.data.checks import NamedColumns, check_columns, check_heads
from dropneck_training.data.codes import CodedRows, CodeSchema, holds_columns, refuse_codes
from dropneck_training.data.embedded import EmbeddedSchema, as_table
from dropneck_training.data.joined import JoinedSchema, check_summaries
from dropneck_training.data.keys import key_field, order_ranks
from dropneck_training.data.labels import usable_rows
from dropneck_training.data.pictures import PictureSchema
from dropneck_training.data.record import training_record
from dropneck_training.data.schema import ArraySchema, Schema, TableSchema
from dropneck_training.data.spans import Spans
from dropneck_training.data.table_column import Role, TableColumn
from dropneck_training.data.targets import describe_target
from dropneck_training.data.text import TextSchema
from dropneck_training.embedders.frozen import FrozenEmbedder
from dropneck_training.plan import Plan
from dropneck_training.plan.rules import ARRAY, EMBEDDED, JOINED, TABLE

_MAX_POINT_LENGTH = 3


@dataclass(frozen=True, eq=False)
class Roles:
    plan: Plan
    """The plan, resolved again now that the kind of input is known."""
    inputs: Schema
    required: list[str]
    targets: list[Field]
    tasks: list[Task | None]
    """Each target's task, where an option gives it."""
    group: Field | None
    order: Field | None
    weight: Field | None
    findings: list[Finding]
    embedders: Mapping[str, FrozenEmbedder[Any]]
    record: Training
    spans: Spans | None = None
    """Where each row lies in its recording, if the rows are windows."""


class _Input(NamedTuple):
    """The part of the data that a model may read."""

    kind: str
    """`TABLE`, `ARRAY` or `EMBEDDED`."""
    names: tuple[str, ...]
    """The columns of a row that is sent as a list."""
    array: NDArray[Any] | None = None
    vector: str | None = None
    """The table's column that holds the array, if one does."""
    vectors: tuple[str, ...] = ()
    """A table's columns of vectors, if they stand beside other inputs."""


def read_roles(data: Any, plan: Plan) -> Roles:
    coded = CodedRows(plan.base, data, plan, [*plan.target, plan.group_by or ""]) if plan.base else None
    if coded:
        source = coded.source
    elif plan.embedded:
        source = open_source(as_table(data, plan.embedded[0]), plan, expected=plan.embedded)
    else:
        source = open_source(data, plan, plan.listed_columns)
        refuse_codes(data, source, plan.ignore)
    source = source.calling(label=next(iter(plan.target), None))
    if not coded:
        source = source.calling(picture=next(iter(plan.picture), None))
    target_columns = target_names_in(source, plan)
    chunk = source.whole(source.names.unique if coded else _columns_to_read(source, target_columns, plan))
    targets, target_columns = target_fields(source, chunk, target_columns, plan)
    found, findings = (
        _frozen_input(coded.model) if coded else _find_input(source, chunk, target_columns, plan)
    )
    if isinstance(source, PictureFolder) and plan.columns:
        raise OptionError(f"{source.title} has only pictures; for --columns, give a table and --picture")
    plan = plan.knowing(found.kind, *([JOINED] if found.vectors else []))

    target_names = [target.name for target in targets]
    known = Names(dict.fromkeys([*found.names, *source.names, *target_names]))
    named = NamedColumns.find(plan, known, source.title)
    candidates = _candidates(found, chunk, named, target_columns, plan)
    check_columns(plan, named, candidates, target_columns, target_names)
    tasks = [task_of(name, named, plan) or _usual_task(source, name) for name in target_names]
    group, order, weight = (
        None if name is None else key_field(chunk, found.array, name)
        for name in (named.group, named.order, named.weight)
    )

    check_summaries([*named.embedded, *found.vectors])
    if named.embedded:
        _check_before_embedding(plan, targets, tasks, order, weight, len(chunk))
    # The table is parsed before the slow embedding, so that a bad cell is reported early.
    if found.kind == TABLE and not coded:
        own = [name for name in candidates if name not in {*named.embedded, *found.vectors}]
        columns = _input_columns(source, chunk, own, named, plan)
        columns += _spare_columns(source, chunk, named, target_columns, plan)
    embedded = list[EmbeddedSchema]()
    for schema, names in (TextSchema, named.texts), (PictureSchema, named.pictures):
        if fields := [replace(chunk.fields[source.find(name)], name=name) for name in names]:
            embedded += schema.of_each(fields, plan, findings)

    inputs: Schema
    if coded:
        inputs = CodeSchema(coded, chunk, _columns_beside(coded, chunk, named, target_columns), findings)
    elif found.kind == EMBEDDED:
        (inputs,) = embedded
    elif found.array is not None:
        inputs = ArraySchema(found.array, chunk.origin, candidates=candidates, vector=found.vector)
    else:
        inputs = TableSchema(columns, found.names, chunk.origin)
        if plan.joins_inputs:
            vectors = [replace(chunk.fields[source.find(name)], name=name) for name in found.vectors]
            inputs = JoinedSchema(inputs, embedded, vectors, found.names)
    embedders = {each.kind: each.embedder for each in embedded}
    record = training_record(data, chunk, plan.y, targets)
    spans = coded.spans(chunk) if coded else None
    return Roles(
        plan, inputs, named.required, targets, tasks, group, order, weight, findings, embedders, record, spans
    )


def target_names_in(source: Source, plan: Plan) -> list[str]:
    """The data's own columns that the options name as targets."""
    if plan.y is not None:
        return _present(source, plan.target)
    if plan.task != "similarity" and not source.names:
        raise OptionError(
            f"{source.title} has no labels; give them with --labels FILE, or use --task similarity"
        )
    if plan.task != "similarity" and not plan.target:
        raise OptionError(
            f"name the column to predict with --target; {source.title} has {listed(source.names)}"
        )
    return list(dict.fromkeys(map(source.find, plan.target)))


def _present(source: Source, names: Sequence[str | None]) -> list[str]:
    """Those of `names` that the source has, as it spells them."""
    return [own for name in names if name and (own := source.names.match(name))]


def _key_columns(source: Source, plan: Plan) -> list[str]:
    return _present(source, [plan.group_by, plan.order_by, plan.weight])


def _left_out(source: Source, plan: Plan) -> list[str]:
    """The columns that --ignore names, or that --columns does not."""
    if not plan.listed_columns:
        return _present(source, plan.ignore)
    wanted = set(_present(source, [*plan.columns, *plan.embedded]))
    return [name for name in source.names if name not in wanted]


def _columns_to_read(source: Source, target_columns: list[str], plan: Plan) -> list[str]:
    """The columns to parse. The others are skipped, so a bad cell in one causes no error."""
    wanted = {*target_columns, *_key_columns(source, plan)}
    wanted |= set(map(source.find, plan.embedded))
    if plan.old and not plan.old.inputs.array_shape:
        old = plan.old.manifest
        wanted |= {*map(source.find, old.inputs.kept_names), *_present(source, [old.training.groups])}
    elif source.array is None and (plan.columns or not plan.embedded):
        # An ignored column may still name the rows' groups, so it is read unless its name is ambiguous.
        ambiguous = [name for name in _left_out(source, plan) if name not in source.names.unique]
        wanted |= set(source.names) - set(_present(source, ambiguous))
    return [name for name in source.names if name in wanted]


def target_fields(
    source: Source, chunk: Chunk, columns: list[str], plan: Plan
) -> tuple[list[Field], list[str]]:
    """The targets, and the columns of the data that hold them and so are no inputs."""
    if plan.task == "similarity":
        return [], columns
    if plan.y is None:
        return [chunk.fields[name] for name in columns], columns
    names = list(dict.fromkeys(plan.target))
    fields = label_fields(source, plan.y, names, plan) if names else [read_labels(plan.y, None, plan)]
    targets = []
    for name, labels in zip(names or ["y"], fields, strict=True):
        if labels is None:
            raise DataError(f"the labels have no column {name!r}")
        check_count(labels, len(chunk), source.title)
        targets.append(labels)
    copies = [
        each.name for each in targets if (own := chunk.fields.get(each.name)) and own.text.equals(each.text)
    ]
    return targets, [*columns, *copies]


def _find_input(
    source: Source, chunk: Chunk, target_columns: list[str], plan: Plan
) -> tuple[_Input, list[Finding]]:
    """Texts, pictures or vectors are the only input, unless --columns puts others beside them."""
    embedded = tuple(dict.fromkeys(map(source.find, plan.embedded)))
    taken = {*target_columns, *_key_columns(source, plan), *_left_out(source, plan), *embedded}
    if embedded and not (plan.columns or (plan.old and plan.joins_inputs)):
        unread = [name for name in source.names if name not in taken and not source.ids]
        message = f"The input is only {listed(embedded)}; --columns adds others. Not read: {listed(unread)}."
        return _Input(TABLE if plan.joins_inputs else EMBEDDED, embedded), _not_read(unread, message)
    free = {name: field for name, field in chunk.fields.items() if name not in taken}
    array, findings, vector, beside = None if embedded else chunk.array, [], None, list[str]()
    if plan.old and plan.joins_inputs:
        beside = [column.name for column in plan.old.inputs.kept if column.kind == "vector"]
    elif plan.columns and len(free) + len(embedded) > 1:
        beside = [name for name, field in free.items() if field.vector_length]
    elif vector := vector_column(free):
        array = free.pop(vector).matrix()
        message = (
            f"The vectors in {vector!r} are the only input. `--columns all` puts {listed(free)} beside them, "
            "and --ignore leaves the vectors out."
        )
        findings = _not_read(free, message)
    if array is None:
        names = tuple(name for name in source.names if name not in {*target_columns, *source.apart})
        found = _Input(TABLE, names, vectors=tuple(beside))
    else:
        found = _Input(ARRAY, tuple(f"x{at}" for at in range(array[0].size)), array, vector)
    if plan.old:
        found = _as_before(found, plan.old.manifest, source.title)
    return found, findings


def _frozen_input(model: Runtime) -> tuple[_Input, list[Finding]]:
    """With --extend, the only input is the code. A select model's code is treated as a table."""
    is_table = holds_columns(model) and not model.inputs.array_shape
    return _Input(TABLE if is_table else ARRAY, (CODE,)), []


def _columns_beside(
    coded: CodedRows, chunk: Chunk, named: NamedColumns, target_columns: list[str]
) -> list[TableColumn]:
    """With --extend, the columns that may supply groups, and the model's date columns, which supply times."""
    inputs, taken = coded.model.inputs, {named.group, named.order, named.weight, *target_columns}
    dates = _present(coded.source, [column.name for column in inputs.kept if column.kind == "date"])
    taken |= {*coded.names, *coded.source.ids} - set(dates)
    return [
        TableColumn(field, Role(is_ignored=name not in dates))
        for name, field in chunk.fields.items()
        if name not in taken
    ]


def _not_read(columns: Collection[str], message: str) -> list[Finding]:
    return [Finding.note("columns_not_read", message, columns=columns)] if columns else []


def vector_column(fields: dict[str, Field]) -> str | None:
    # A vector becomes the only input, so a short one such as [latitude, longitude] counts only if it is
    # longer than the number of other columns.
    least = min(_MAX_POINT_LENGTH, len(fields) - 1)
    vectors = [name for name, field in fields.items() if field.vector_length > least]
    if len(vectors) > 1:
        raise OptionError(
            f"the columns {listed(vectors)} each hold vectors; --ignore all but one, or add `--columns all`"
        )
    return next(iter(vectors), None)


def _as_before(found: _Input, old: Manifest, title: str) -> _Input:
    """With --like, keep the old model's column order, so that clients can still send rows as lists."""
    before = f"{len(old.inputs.names)} values a row" if old.inputs.array_shape else "a table"
    now = "a table" if found.array is None else f"{len(found.names)} values a row"
    if now != before:
        raise DataError(f"the --like model takes {before}, and {title} has {now}")
    return found._replace(names=old.inputs.names)


def _candidates(
    found: _Input, chunk: Chunk, named: NamedColumns, target_columns: list[str], plan: Plan
) -> list[str]:
    """The columns that a model may read, as far as the options say."""
    if found.kind == EMBEDDED or plan.extend:
        return list(found.names)
    ruled_out = {named.group, named.weight, *named.ignored}
    if named.listed is not None and found.vector not in named.listed:
        ruled_out |= set(found.names) - {*named.listed, *named.embedded}
    if named.order and named.order not in named.required:
        # Later rows bring new values of this column. Those help only to predict a target, and only if they
        # are dates or numbers in a table.
        field = chunk.fields.get(named.order) if found.kind == TABLE and plan.task != "similarity" else None
        if field is None or (named.order not in named.kinds and infer_kind(field).kind == "category"):
            ruled_out.add(named.order)
    if plan.old:
        return [name for name in plan.old.inputs.kept_names if name not in {*ruled_out, *target_columns}]
    return [name for name in found.names if name not in ruled_out]


def task_of(target: str, named: NamedColumns, plan: Plan) -> Task | None:
    """--kind sets the task of one target, and --task that of all the others. Typed options come first."""
    kind = named.kinds.get(target)
    if kind in ("date", "time"):
        raise OptionError(f"--kind makes the target {target!r} a {kind}; a target is a number or a category")
    if plan.task and plan.was_typed("task") and not plan.was_typed("kind"):
        return plan.task
    if kind is not None:
        return "regress" if kind == "number" else "classify"
    old_tasks = {head.name: head.kind for head in plan.earlier.manifest.targets} if plan.earlier else {}
    return plan.task or old_tasks.get(target)


def _usual_task(source: Source, target: str) -> Task | None:
    """A folder's subfolders are classes, even if their names are numbers."""
    return "classify" if isinstance(source, PictureFolder) and target in source.names else None


def _input_columns(
    source: Source, chunk: Chunk, candidates: list[str], named: NamedColumns, plan: Plan
) -> list[TableColumn]:
    old_kinds = _old_kinds(plan.old.manifest) if plan.old else {}
    columns = []
    for name in candidates:
        # With --like, a column keeps its old name, however the new data spells it.
        field = replace(chunk.fields[source.find(name)], name=name) if plan.old else chunk.fields[name]
        role = Role(
            kind=named.kinds.get(name, old_kinds.get(name)),
            is_required=name in named.required,
            is_inherited=plan.old is not None and name not in named.kinds,
        )
        columns.append(TableColumn(field, role))
    return columns


def _old_kinds(old: Manifest) -> dict[str, Kind]:
    """The kinds of the --like model's table columns, except those read only as a missing-value indicator."""
    return {
        column.name: column.kind
        for column in old.inputs.kept
        if column.kind not in ("text", "picture", "vector") and not getattr(column, "has_other", False)
    }


def _spare_columns(
    source: Source, chunk: Chunk, named: NamedColumns, target_columns: list[str], plan: Plan
) -> list[TableColumn]:
    """Columns that are no input, but may turn out to name the rows' groups."""
    old_groups = _present(source, [plan.old.manifest.training.groups]) if plan.old else []
    taken = {named.group, named.order, named.weight, *target_columns}
    return [
        TableColumn(chunk.fields[name], Role(is_ignored=True))
        for name in [*old_groups, *_left_out(source, plan)]
        if name in chunk.fields and name not in taken
    ]


def _check_before_embedding(
    plan: Plan,
    targets: list[Field],
    tasks: list[Task | None],
    order: Field | None,
    weight: Field | None,
    count: int,
) -> None:
    """Embedding may take minutes, so whatever needs no vectors is tried first."""
    heads = [describe_target(target, task, None) for target, task in zip(targets, tasks, strict=True)]
    check_heads(plan, heads)
    usable = usable_rows(np.empty((count, 0)), targets, heads, weight, [])
    if order is not None:
        order_ranks(order, usable.rows)
    if isinstance(plan.test, str | Path):
        test = open_source(plan.test, plan, expected=plan.embedded).calling(next(iter(plan.picture), None))
        for name in plan.embedded:
            test.find(name)
        if heads:
            label_fields(test, None, [head.name for head in heads], plan)
