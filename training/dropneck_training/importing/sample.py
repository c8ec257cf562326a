"""The sample that comes with an imported network: the inputs that it shows, its rows, and its labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from dropneck.errors import DataError, OptionError
from dropneck.evaluation.scores import label_fields
from dropneck.io import Chunk, Origin, check_count, listed, open_source, read_labels
from dropneck.io.field import Field, infer_kind
from dropneck.io.frames import FrameTable
from dropneck.model.columns import LARGEST, BooleanColumn, Column
from dropneck.model.inputs import Array, ColumnsBlock, Inputs
from dropneck.model.manifest import Training
from dropneck.train_options import ImportOptions
from dropneck_training.data.description import number_column
from dropneck_training.data.ranges import thinned
from dropneck_training.data.record import training_record
from dropneck_training.data.roles import vector_column
from dropneck_training.data.schema import ArraySchema, narrowed


@dataclass(frozen=True)
class Sample:
    inputs: Inputs
    rows: Array
    """The rows as `inputs.read` gives them."""
    shape: tuple[int, ...]
    """The shape of one row, as the network takes it."""
    labels: list[Field | None]
    """The labels of each named target, or of the only one. `None` means that the sample has none."""
    record: Training

    @classmethod
    def read(cls, data: Any, labels: Any, options: ImportOptions) -> Self:
        source = open_source(data, options, options.columns)
        targets, names = [source.names.match(name) for name in options.target or ("y",)], []
        if source.array is None:
            names = list(map(source.find, options.columns) if options.columns else source.names)
            names = [name for name in names if options.columns or name not in targets]
        elif len(targets) == 1:  # an array's labels are `y`, whatever they are to be called
            targets = [targets[0] or source.names.match("y")]
        if len(targets) > 1 and isinstance(labels, np.ndarray) and labels.shape[1:] == (len(targets),):
            labels = FrameTable.of_cells(options.target, len(labels), labels.T.__getitem__)
        if len(set(names or options.columns)) < len(names or options.columns):
            raise OptionError("two of the encoder's columns have the same name")
        chunk = source.whole(list(dict.fromkeys([*names, *filter(None, targets)])))
        fields = [chunk.fields[name] if name else None for name in targets]
        if labels is not None and options.target:
            fields = label_fields(source, labels, options.target, options)
        elif labels is not None:
            fields = [read_labels(labels, None, options)]
        known = [field for field in fields if field is not None]
        for field in known:
            check_count(field, len(chunk), source.title)
        inputs, rows, shape = _inputs_of(chunk, names, options.columns)
        if (rows == rows[0]).all():
            raise DataError(f"{source.title} must have at least two rows that differ; a few hundred are best")
        return cls(inputs, rows, shape, fields, training_record(data, chunk, labels, known))


def _inputs_of(
    chunk: Chunk, names: list[str], columns: Sequence[str]
) -> tuple[Inputs, Array, tuple[int, ...]]:
    """`names` are the table's columns to read, and `columns` may name the values of an array."""
    array, fields = chunk.array, [chunk.fields[name] for name in names]
    vector = vector_column({name: chunk.fields[name] for name in names})
    if vector:
        array, columns = chunk.fields[vector].matrix(), ()
    if array is None:
        return *_table(fields, chunk.origin), (len(fields),)
    if not columns:
        schema = ArraySchema(array, chunk.origin, vector=vector)
        inputs = Inputs(blocks=(schema.block(np.arange(len(array))),))
        return inputs, inputs.read(array), array.shape[1:]
    if len(columns) != array[0].size:
        raise OptionError(f"--columns has {len(columns):,} names, and a row has {array[0].size:,} values")
    cells = array.reshape(len(array), -1).T
    fields = [Field.of(name, own, chunk.origin) for name, own in zip(columns, cells, strict=True)]
    return *_table(fields, chunk.origin), array.shape[1:]


def _table(fields: Sequence[Field], origin: Origin) -> tuple[Inputs, Array]:
    kinds = {field.name: infer_kind(field).kind for field in fields}
    if others := [name for name, kind in kinds.items() if kind not in ("number", "boolean")]:
        raise DataError(
            f"a network takes numbers, and the sample has other values in {listed(others)}. Name the labels "
            "with --target or the inputs with --columns, and give each input as the network takes it"
        )
    if not fields:
        raise DataError("the sample has no column besides its targets")
    cells = {field.name: field.cells(kinds[field.name]) for field in fields}
    columns = tuple(_column(field, kinds[field.name], cells[field.name]) for field in fields)
    inputs = Inputs(blocks=(ColumnsBlock(columns=columns, dtype="float64"),), columns=tuple(cells))
    with origin.located():
        rows = inputs.read(cells)
    return narrowed(inputs, rows, thinned(rows))


def _column(field: Field, kind: str, cells: Any) -> Column:
    if kind == "boolean":
        return BooleanColumn(name=field.name, has_gaps=None in cells)
    present = cells[~np.isnan(cells)].clip(-LARGEST, LARGEST)
    if not len(present):
        raise field.origin.error("the column is empty, so its range is unknown", column=field.name)
    return number_column(field, present, has_gaps=len(present) < len(cells))
