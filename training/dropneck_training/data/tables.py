"""A table as a model's inputs."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dropneck.errors import DataError
from dropneck.io import listed
from dropneck.io.field import Field, infer_kind
from dropneck.model.columns import Column
from dropneck.model.preprocessing import Array, Inputs
from dropneck_training.data.categories import merged_spellings
from dropneck_training.data.dataset import Index
from dropneck_training.data.describe import UnusableError, describe
from dropneck_training.data.ranges import needs_float64, thinned
from dropneck_training.data.roles import Roles


def describe_table(roles: Roles, train: Index) -> tuple[Inputs, Array, list[str]]:
    """The inputs as the rows `train` show them, the store, and notes."""
    kept, cells, notes = [], {}, list[str]()
    left_out = defaultdict(list)
    for name in roles.candidates:
        try:
            column, cells[name] = _column(roles.chunk.fields[name], train, name in roles.required, notes)
            kept.append(column)
        except UnusableError as reason:
            if name in roles.required:
                raise DataError(
                    f"--require names {name!r}, which is {reason}: no value in it repeats"
                ) from None
            left_out[str(reason)].append(name)
    notes += [f"Left out as {reason}: {listed(names)}." for reason, names in left_out.items()]
    if not kept:
        raise DataError(" ".join(["no column is left to learn from.", *notes]))
    inputs = Inputs(source="table", names=roles.names, kept=tuple(kept), dtype="float64")
    with roles.chunk.origin.located():
        store = inputs.read(cells)
    if any(column.kind == "date" for column in kept) or any(map(needs_float64, store[thinned(train)].T)):
        return inputs, store, notes
    return Inputs(source="table", names=roles.names, kept=tuple(kept)), store.astype(np.float32), notes


def _column(field: Field, train: Index, required: bool, notes: list[str]) -> tuple[Column, NDArray[Any]]:
    if field.is_nested:
        raise UnusableError("made of lists or objects")
    field = replace(field)  # a copy, so that the cleaned text which it caches is freed on return
    inference = infer_kind(field)
    try:
        cells = field.cells(inference.kind)
    except DataError as error:
        raise DataError(f"{error}. To train without this column, --ignore it") from None
    if inference.kind == "category":
        notes += merged_spellings(field.name, cells[train].tolist())
    column = describe(field.name, inference.kind, cells[train], required)
    if inference.remark:
        notes.append(f"The column {field.name!r} is read as categories, because {inference.remark}.")
    return column, cells
