"""The data in memory, with each column in the role that the options give it."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from dropneck.errors import DataError, OptionError
from dropneck.io import Chunk, Names, Source, check_count, listed, open_source, read_labels
from dropneck.io.field import Field
from dropneck.train_options import TrainOptions


@dataclass(frozen=True, eq=False)
class Roles:
    chunk: Chunk
    array: NDArray[Any] | None
    """The inputs, if they are an array or a column of vectors."""
    names: tuple[str, ...]
    """Every input column."""
    candidates: list[str]
    """The input columns that no option rules out."""
    required: list[str]
    labels: Field | None
    group: Field | None
    order: Field | None
    notes: list[str]


def read_roles(data: Any, y: Any, options: TrainOptions) -> Roles:
    source = open_source(data, options)
    y = options.labels if y is None else y
    target = _target_name(source, y, options)
    needed = {target, *(source.names.match(name) for name in (options.group_by, options.order_by) if name)}
    spare = options.ignore if source.array is None else source.names
    unread = set(map(source.names.match, spare)) - needed
    chunk = source.whole([name for name in source.names if name not in unread])
    labels, target = _labels(source, chunk, y, target, options)
    array, notes = _array(chunk, needed | {target})
    names = [name for name in source.names if name != target]
    if array is not None:
        names = [f"x{position}" for position in range(array[0].size)]
    known = Names(dict.fromkeys([*names, *source.names]))
    group, order = (name and known.find(name, source.title) for name in (options.group_by, options.order_by))
    ruled_out = {group, order, *(known.find(name, source.title) for name in options.ignore)}
    candidates = [name for name in names if name not in ruled_out]
    required = list(dict.fromkeys(known.find(name, source.title) for name in options.require))
    _check(target, group, candidates, required)
    group_field, order_field = (_field(chunk, array, name) if name else None for name in (group, order))
    return Roles(chunk, array, tuple(names), candidates, required, labels, group_field, order_field, notes)


def _target_name(source: Source, y: Any, options: TrainOptions) -> str | None:
    if y is not None:
        return source.names.match(options.target) if options.target else None
    if options.task != "similarity" and not source.names:
        raise OptionError(
            f"{source.title} has no labels; give them with --labels FILE, or use --task similarity"
        )
    if options.task != "similarity" and options.target is None:
        raise OptionError(
            f"name the column to predict with --target; {source.title} has {listed(source.names)}"
        )
    return None if options.target is None else source.find(options.target)


def _labels(
    source: Source, chunk: Chunk, y: Any, target: str | None, options: TrainOptions
) -> tuple[Field | None, str | None]:
    """The labels, and the column of the data that holds them too."""
    if options.task == "similarity":
        return None, target
    if y is None:
        return chunk.fields[str(target)], target
    labels = read_labels(y, options.target, options)
    check_count(labels, len(chunk), source.title)
    twin = chunk.fields.get(labels.name)
    return labels, labels.name if twin and twin.text.equals(labels.text) else target


def _array(chunk: Chunk, taken: set[str | None]) -> tuple[NDArray[Any] | None, list[str]]:
    free = {name: field for name, field in chunk.fields.items() if name not in taken}
    vectors = [name for name, field in free.items() if field.vector_length]
    if not vectors:
        return chunk.array, []
    if len(vectors) > 1:
        raise OptionError(f"the columns {listed(vectors)} each hold vectors; --ignore all but one")
    array = free.pop(vectors[0]).matrix()
    note = f"The vectors in {vectors[0]!r} are the only input; --ignore them to use {listed(free)}."
    return array, [note] if free else []


def _check(target: str | None, group: str | None, candidates: list[str], required: list[str]) -> None:
    if target is not None and target == group:
        raise OptionError(f"--group-by names the target {target!r}, so no test row's label would be known")
    if unusable := [name for name in required if name not in candidates]:
        raise OptionError(
            f"--require names {unusable[0]!r}, which is no input: the target and the columns of --ignore, "
            "--group-by and --order-by never are"
        )
    if not candidates:
        raise DataError("no column is left to learn from")


def _field(chunk: Chunk, array: NDArray[Any] | None, name: str) -> Field:
    if name in chunk.fields or array is None:
        return chunk.fields[name]
    return Field.of(name, array.reshape(len(array), -1)[:, int(name[1:])], chunk.origin)
