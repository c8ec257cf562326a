"""Cells of any origin as Arrow arrays."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

_REFUSALS = (pa.ArrowException, OverflowError, TypeError, UnicodeError)


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def is_vector(kind: pa.DataType) -> bool:
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    return bool(is_list and (pa.types.is_integer(kind.value_type) or pa.types.is_floating(kind.value_type)))


def to_arrow(cells: Sequence[Any] | NDArray[Any]) -> pa.Array:
    """Cells of one type keep it, and a mixture becomes text."""
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "fiubMm":
        return pa.array(cells.astype(cells.dtype.newbyteorder("="), copy=False), from_pandas=True)
    if isinstance(cells, np.ndarray):
        cells = (np.strings.decode(cells, errors="replace") if cells.dtype.kind == "S" else cells).tolist()
    types = set(map(type, cells)) - {type(None)}
    if float in types and not types <= {int, float}:  # NaN is pandas' gap in a column of any type
        cells = [None if isinstance(cell, float) and math.isnan(cell) else cell for cell in cells]
        types = set(map(type, cells)) - {type(None)}
    # Arrow would take more mixtures than these, by reading true as 1 and cutting the time from a date.
    if len(types) <= 1 or types == {int, float}:
        for kind in (None, pa.uint64()) if types == {int} else (None,):
            try:
                return pa.array(cells, kind, from_pandas=True)
            except _REFUSALS:
                continue
    return _spelled(cells)


def as_text(values: pa.Array) -> pa.Array:
    try:
        return values.cast(pa.large_string())
    except pa.ArrowException:
        return _spelled(values.to_pylist()).cast(pa.large_string())


def joined(parts: Sequence[pa.Array]) -> pa.Array:
    """One column from its chunks, whose types may differ."""
    if len(parts) == 1:
        return parts[0]
    if len({part.type for part in parts}) == 1:
        return pa.concat_arrays(parts)
    try:
        tables = [pa.table({"": part}) for part in parts]
        return pa.concat_tables(tables, promote_options="permissive")[0].combine_chunks()
    except pa.ArrowException:
        return pa.concat_arrays([as_text(part) for part in parts])


def _spelled(cells: Iterable[Any]) -> pa.Array:
    text = [None if cell is None else str(cell).encode(errors="replace") for cell in cells]
    return pa.array(text, pa.string())
