"""The data in memory, with each column in the role that the options give it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from dropneck.arrays import Positions
from dropneck.errors import DataError, OptionError
from dropneck.evaluation.scores import label_fields
from dropneck.io import Chunk, Kind, Names, Source, check_count, listed, open_source, read_labels
from dropneck.io.field import Field, infer_kind
from dropneck.model import Runtime
from dropneck.model.columns import positions_among
from dropneck.model.inputs import Inputs
from dropneck.model.manifest import Manifest, Task
from dropneck.train_options import TrainOptions
from dropneck_training.data.categories import count_categories
from dropneck_training.data.schema import ArraySchema, Schema, TableSchema
from dropneck_training.data.table_column import Role, TableColumn
from dropneck_training.data.text import embedded, embedder_for
from dropneck_training.embedder.frozen import FrozenEmbedder

_MAX_POINT_LENGTH = 3


@dataclass(frozen=True, eq=False)
class Roles:
    inputs: Schema
    required: list[str]
    targets: list[Field]
    tasks: list[Task | None]
    """Each target's, where an option gives it."""
    group: Field | None
    order: Field | None
    weight: Field | None
    like: Manifest | None
    notes: list[str]
    embedder: FrozenEmbedder | None = None


def read_roles(data: Any, y: Any, options: TrainOptions) -> Roles:
    source = open_source(data, options, [options.text] if options.text else ())
    y = options.labels if y is None else y
    wanted = _target_names(source, y, options)
    given = options.group_by, options.order_by, options.weight
    keys = {source.names.match(name) for name in given if name}
    old = Runtime.load(options.like) if options.like else None
    if options.text:
        return _text_roles(source, y, wanted, options, old)
    like = old.manifest if old else None
    # An ignored column may still name the rows' groups, so it is read unless its name is ambiguous.
    ignored = list[str]()
    spare: Iterable[str] = (
        source.names if source.array is not None else set(options.ignore) - set(source.names.unique)
    )
    if like and like.inputs.source == "table":
        own = {source.find(name): name for name in like.inputs.kept_names}
        ignored = [name for name in [source.names.match(like.training.groups or "")] if name]
        spare = tuple(name for name in source.names if name not in (*own, *ignored))
    unread = set(map(source.names.match, spare)) - keys - set(wanted)
    chunk = source.whole([name for name in source.names if name not in unread])
    targets, taken = _targets(source, chunk, y, wanted, options)
    array, vector, notes = _array(chunk, {*keys, *taken, *map(source.names.match, options.ignore)})
    names = tuple(name for name in source.names if name not in taken)
    if array is not None:
        names = tuple(f"x{position}" for position in range(array[0].size))
    fields = chunk.fields
    if like:
        names = _like_names(like.inputs, names if array is not None else None, source.title)
        if array is None:
            fields = {name: replace(chunk.fields[spelled], name=name) for spelled, name in own.items()}
    known = Names(dict.fromkeys([*names, *source.names, *(target.name for target in targets)]))
    group, order, weight = (name and known.find(name, source.title) for name in given)
    ignored += [known.find(name, source.title) for name in options.ignore]
    required = list(dict.fromkeys(known.find(name, source.title) for name in options.require))
    ruled_out = {group, weight, *ignored}
    # Later rows bring new values, which mean something only as a table's dates or numbers, and for a target.
    is_readable = (
        order is not None
        and order in fields
        and array is None
        and infer_kind(fields[order]).kind != "category"
    )
    if not (is_readable and targets) and order not in required:
        ruled_out.add(order)
    candidates = [name for name in names if name not in ruled_out]
    kinds, tasks = _kinds_and_tasks(known, source.title, targets, options, like)
    if like:
        candidates = [name for name in like.inputs.kept_names if name not in {*ruled_out, *taken}]
    _check(taken, group, candidates, required)
    if array is None:
        typed = {known.find(name, source.title) for name, _ in options.kind}
        columns = [
            TableColumn(
                fields[name], Role(kinds.get(name), name in required, bool(like) and name not in typed)
            )
            for name in candidates
        ]
        spares = [
            name for name in ignored if name in chunk.fields and name not in (group, order, weight, *taken)
        ]
        columns += [TableColumn(chunk.fields[name], Role(is_ignored=True)) for name in spares]
        inputs: Schema = TableSchema(columns, names, chunk.origin)
    elif set(kinds.values()) - {"number"}:
        raise OptionError("--kind is for tables; every column of an array is a number")
    else:
        inputs = ArraySchema(array, chunk.origin, names, candidates, vector)
    keyed = [key_field(chunk, array, name) if name else None for name in (group, order, weight)]
    return Roles(inputs, required, targets, tasks, keyed[0], keyed[1], keyed[2], like, notes)


def _text_roles(
    source: Source, y: Any, wanted: list[str], options: TrainOptions, like: Runtime | None
) -> Roles:
    """Every name is checked before the texts are embedded, which may take minutes."""
    column = source.find(str(options.text))
    keys = [name and source.find(name) for name in (options.group_by, options.order_by, options.weight)]
    ignored = [source.find(name) for name in options.ignore]
    if column in (*wanted, *ignored):
        raise OptionError(
            f"--text names {column!r}, which is {'ignored' if column in ignored else 'a target'}"
        )
    if like and not like.manifest.inputs.embedder:
        raise OptionError("the --like model takes no text, so leave out --text or --like")
    chunk = source.whole([column, *wanted, *filter(None, keys)])
    targets, taken = _targets(source, chunk, y, wanted, options)
    _check(taken, keys[0], [column], [])
    known = Names(dict.fromkeys([*source.names, *(target.name for target in targets)]))
    old = like.manifest if like else None
    _, tasks = _kinds_and_tasks(known, source.title, targets, options, old)
    unused = [name for name in source.names if name not in {column, *taken, *keys, *ignored}]
    notes = [f"The text in {column!r} is the only input. Not read: {listed(unused)}."] if unused else []
    embedder = embedder_for(chunk.fields[column], options, like)
    vectors = embedded(embedder, chunk.fields[column], "texts", notes)
    names = tuple(f"x{position}" for position in range(vectors.shape[1]))
    inputs = ArraySchema(vectors, chunk.origin, names, names, None, embedder.record)
    group, order, weight = (chunk.fields[name] if name else None for name in keys)
    return Roles(inputs, [], targets, tasks, group, order, weight, old, notes, embedder)


def key_field(chunk: Chunk, array: NDArray[Any] | None, name: str) -> Field:
    """A named column, or else the array's column of that name, such as `x3`."""
    if name in chunk.fields or array is None:
        return chunk.field(name)
    return Field.of(name, array.reshape(len(array), -1)[:, int(name[1:])], chunk.origin)


def group_numbers(*fields: Field) -> Positions:
    """For the rows of all `fields`, one after another. A row with no group is a group of its own."""
    cells = [cell for field in fields for cell in field.cells("category").tolist()]
    groups = positions_among(cells, count_categories(cells))
    alone = groups < 0
    groups[alone] = len(groups) + np.arange(alone.sum())
    return groups


def order_ranks(field: Field, rows: Positions) -> Positions:
    """Equal values get equal ranks."""
    kind = infer_kind(field).kind
    text = field.filled.take(rows)
    if text.null_count:
        row = int(rows[np.asarray(text.is_null()).argmax()])
        raise field.origin.error("--order-by needs a value in every row; fill the cell", row, field.name)
    if kind in ("number", "date", "time"):
        values = field.cells(kind)[rows]
    elif _sorts_as_text(field):
        values = np.asarray(text)
    else:
        raise DataError(f"--order-by needs numbers or dates, and the column {field.name!r} holds text")
    distinct, ranks = np.unique(values, return_inverse=True)
    if len(distinct) < 2:
        raise DataError(f"--order-by needs a column that varies, and {field.name!r} is constant")
    return ranks


def _sorts_as_text(field: Field) -> bool:
    """Whether all cells have their digits in the same places, year first, as 2024-Q1 and 0042 do."""
    shapes = pc.unique(pc.replace_substring_regex(field.filled.drop_null(), r"\d", "0")).to_pylist()
    return len(shapes) == 1 and (shapes[0].startswith("0000") or shapes[0].isdigit())


def _target_names(source: Source, y: Any, options: TrainOptions) -> list[str]:
    """The data's own columns that the options name as targets."""
    named = options.target
    if y is not None:
        return [own for name in named if (own := source.names.match(name))]
    if options.task != "similarity" and not source.names:
        raise OptionError(
            f"{source.title} has no labels; give them with --labels FILE, or use --task similarity"
        )
    if options.task != "similarity" and not named:
        raise OptionError(
            f"name the column to predict with --target; {source.title} has {listed(source.names)}"
        )
    return list(dict.fromkeys(map(source.find, named)))


def _targets(
    source: Source, chunk: Chunk, y: Any, named: list[str], options: TrainOptions
) -> tuple[list[Field], list[str]]:
    """The targets, and the columns of the data that hold them and so are no inputs."""
    if options.task == "similarity":
        return [], named
    if y is None:
        return [chunk.fields[name] for name in named], named
    names = list(dict.fromkeys(options.target))
    targets = []
    for name, labels in zip(
        names or ["y"],
        label_fields(source, y, names, options) if names else [read_labels(y, None, options)],
        strict=True,
    ):
        if labels is None:
            raise DataError(f"the labels have no column {name!r}")
        check_count(labels, len(chunk), source.title)
        targets.append(labels)
    twins = [
        each.name for each in targets if (twin := chunk.fields.get(each.name)) and twin.text.equals(each.text)
    ]
    return targets, [*named, *twins]


def _like_names(like: Inputs, array_names: tuple[str, ...] | None, title: str) -> tuple[str, ...]:
    """A list row stays as it was, whatever else the data now holds."""
    if array_names != (like.names if like.source == "array" else None):
        found = "a table" if array_names is None else f"{len(array_names)} values a row"
        before = f"{len(like.names)} values a row" if like.source == "array" else "a table"
        raise DataError(f"the --like model takes {before}, and {title} has {found}")
    return like.names


def _kinds_and_tasks(
    known: Names, title: str, targets: list[Field], options: TrainOptions, like: Manifest | None
) -> tuple[dict[str, Kind], list[Task | None]]:
    """The inputs' kinds and the targets' tasks, as far as the options or the --like model give them."""
    kinds = _like_kinds(like, options.task) if like else {}
    kinds |= {known.find(name, title): kind for name, kind in options.kind}
    return kinds, [_task(target.name, kinds.pop(target.name, None), options.task) for target in targets]


def _like_kinds(like: Manifest, task: Task | None) -> dict[str, Kind]:
    """Of the targets, and of the columns but those of which it knew only whether they are filled in."""
    kinds: dict[str, Kind] = {
        column.name: column.kind
        for column in like.inputs.kept
        if column.kind != "text" and not getattr(column, "has_other", False)
    }
    for head in () if task else like.targets:
        kinds[head.name] = "category" if head.classes else "number"
    return kinds


def _task(target: str, kind: Kind | None, task: Task | None) -> Task | None:
    """--kind speaks of one target, and --task of all the others."""
    if kind in ("date", "time"):
        raise OptionError(f"--kind makes the target {target!r} a {kind}; a target is a number or a category")
    return task if kind is None else "regress" if kind == "number" else "classify"


def _array(chunk: Chunk, taken: set[str | None]) -> tuple[NDArray[Any] | None, str | None, list[str]]:
    """The inputs if they are an array or a column of vectors, that column's name, and notes."""
    free = {name: field for name, field in chunk.fields.items() if name not in taken}
    # A point, such as [latitude, longitude], is no reason to give up as many other columns.
    least = min(_MAX_POINT_LENGTH, len(free) - 1)
    vectors = [name for name, field in free.items() if field.vector_length > least]
    if not vectors:
        return chunk.array, None, []
    if len(vectors) > 1:
        raise OptionError(f"the columns {listed(vectors)} each hold vectors; --ignore all but one")
    array = free.pop(vectors[0]).matrix()
    note = f"The vectors in {vectors[0]!r} are the only input; --ignore them to use {listed(free)}."
    return array, vectors[0], [note] if free else []


def _check(targets: list[str], group: str | None, candidates: list[str], required: list[str]) -> None:
    if group in targets:
        raise OptionError(f"--group-by names the target {group!r}, so no test row's label would be known")
    if unusable := [name for name in required if name not in candidates]:
        raise OptionError(
            f"--require names {unusable[0]!r}, which is no input: the target and the columns of --ignore, "
            "--group-by and --weight never are"
        )
    if not candidates:
        raise DataError("no column is left to learn from")
