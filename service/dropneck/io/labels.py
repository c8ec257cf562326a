"""Labels that come apart from their rows: in a file of their own, or in memory."""

import os
from collections.abc import Sized
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from dropneck.errors import DataError
from dropneck.io.arrays import map_npy
from dropneck.io.field import Field
from dropneck.io.formats import open_source
from dropneck.io.frames import series_values
from dropneck.io.names import listed
from dropneck.io.origin import Origin
from dropneck.io.spelling import NUMBERS


def read_labels(labels: Any, column: str | None = None) -> Field:
    """`column` picks among several columns, and names labels that have no name."""
    if isinstance(labels, str | os.PathLike) and Path(labels).suffix.lower() == ".npy":
        return _from_array(map_npy(Path(labels)), column, str(labels))
    if isinstance(labels, str | os.PathLike) or hasattr(labels, "columns"):
        return _from_table(labels, column)
    if hasattr(labels, "iloc"):
        name = column or ("y" if labels.name is None else str(labels.name))
        return Field(name, series_values(labels), Origin(None, "row", range(len(labels))))
    return _from_array(
        np.array(labels, dtype=object) if isinstance(labels, list) else np.asarray(labels), column
    )


def check_count(labels: Sized, rows: int, title: str) -> None:
    if len(labels) != rows:
        raise DataError(f"{title} has {rows:,} rows, and there are {len(labels):,} labels; give one a row")


def _from_array(array: np.ndarray[Any, Any], column: str | None, file: str | None = None) -> Field:
    if not array.ndim or array.shape[1:] not in ((), (1,)):
        raise DataError(f"expected one label a row, got labels of the shape {array.shape}")
    return Field.of(column or "y", array.ravel(), Origin(file, "row", range(len(array))))


def _from_table(labels: Any, column: str | None) -> Field:
    source = open_source(labels)
    if len(source.names) != 1 and column is None:
        raise DataError(f"{source.title} has the columns {listed(source.names)}; pick one with --target")
    name = source.names[0] if len(source.names) == 1 else source.find(str(column))
    field = source.whole([name]).fields[name]
    if not (field.untyped and len(source.names) == 1 and _is_a_label(name, field)):
        return field
    values = pa.concat_arrays([pa.array([name], field.values.type), field.values])
    origin = replace(field.origin, numbers=np.r_[1, field.origin.numbers])
    return replace(field, name=column or "y", values=values, origin=origin)


def _is_a_label(first_line: str, rest: Field) -> bool:
    """A list of labels need not have a header."""
    return bool(NUMBERS.readable(pa.array([first_line]))[0]) or first_line in rest.text.unique().to_pylist()
