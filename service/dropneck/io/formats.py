"""Opening data by what it is: a path by its extension, a DataFrame, or an array."""

import os
from collections.abc import Mapping, Sized
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from dropneck.errors import DataError
from dropneck.io.arrays import ArraySource, map_npy, open_npy, open_npz
from dropneck.io.places import Origin, listed
from dropneck.io.source import Chunk, Kind, ReadOptions, Source

if TYPE_CHECKING:
    from pandas import DataFrame

    from dropneck.io.field import Field


def open_source(data: Any, options: ReadOptions | None = None) -> Source:
    if isinstance(data, str | os.PathLike):
        return _open_file(Path(data), options or ReadOptions())
    if hasattr(data, "iloc") and hasattr(data, "columns"):
        from dropneck.io.tables import FrameTable

        return FrameTable(data)
    try:
        return ArraySource(np.asarray(data))
    except DataError:
        raise
    except ValueError:
        raise DataError("the rows differ in length") from None


def read_whole(data: Any, options: ReadOptions | None = None) -> Chunk:
    source = open_source(data, options)
    return source.whole(source.names)


def frame_cells(frame: "DataFrame", kinds: Mapping[str, Kind]) -> dict[str, NDArray[Any]]:
    """Cells for each column in `kinds` that the frame has. Its other columns are not looked at."""
    source = open_source(frame)
    matches = {name: source.names.match(name) for name in kinds}
    found = {
        name: own for name, own in matches.items() if own is not None and (own == name or own not in kinds)
    }
    fields = source.whole(list(found.values())).fields
    return {name: fields[own].cells(kinds[name]) for name, own in found.items()}


def _open_file(path: Path, options: ReadOptions) -> Source:
    if not path.exists():
        raise DataError(f"there is no file {path}")
    if not (path.is_file() or path.is_dir()):
        raise DataError(f"{path} is a pipe or a device, which cannot be read twice; save it to a file")
    match ".parquet" if path.is_dir() else path.suffix.lower():
        case ".npy":
            return open_npy(path)
        case ".npz":
            return open_npz(path)
        case ".csv" | ".tsv" | ".txt":
            from dropneck.io.delimited import DelimitedTable

            return DelimitedTable(path, options)
        case ".parquet" | ".pq":
            from dropneck.io.parquet import ParquetTable

            return ParquetTable(path)
        case ".jsonl" | ".ndjson":
            from dropneck.io.tables import JsonLinesTable

            return JsonLinesTable(path)
        case ".xlsx" | ".xlsm" | ".xls" | ".ods":
            from dropneck.io.sheets import SheetTable

            return SheetTable(path, options)
    raise DataError(
        f"cannot tell what {path} is; data ends in .csv, .tsv, .parquet, .xlsx, .jsonl, .npy or .npz"
    )


def read_labels(labels: Any, column: str | None = None, options: ReadOptions | None = None) -> "Field":
    """`column` picks among several columns, and names labels that have no name."""
    from dropneck.io.field import Field
    from dropneck.io.tables import series_values

    if isinstance(labels, str | os.PathLike) and Path(labels).suffix.lower() == ".npy":
        return _from_array(map_npy(Path(labels)), column, str(labels))
    if isinstance(labels, str | os.PathLike) or hasattr(labels, "columns"):
        return _from_table(labels, column, options)
    if hasattr(labels, "iloc"):
        name = column or ("y" if labels.name is None else str(labels.name))
        return Field(name, series_values(labels), Origin(None, "row", range(len(labels))))
    return _from_array(
        np.array(labels, dtype=object) if isinstance(labels, list) else np.asarray(labels), column
    )


def check_count(labels: Sized, rows: int, title: str) -> None:
    if len(labels) != rows:
        raise DataError(f"{title} has {rows:,} rows, and there are {len(labels):,} labels; give one a row")


def _from_array(array: np.ndarray[Any, Any], column: str | None, file: str | None = None) -> "Field":
    from dropneck.io.field import Field

    if not array.ndim or array.shape[1:] not in ((), (1,)):
        raise DataError(f"expected one label a row, got labels of the shape {array.shape}")
    return Field.of(column or "y", array.ravel(), Origin(file, "row", range(len(array))))


def _from_table(labels: Any, column: str | None, options: ReadOptions | None) -> "Field":
    import pyarrow as pa

    source = open_source(labels, options)
    if len(source.names) != 1 and column is None:
        raise DataError(f"{source.title} has the columns {listed(source.names)}; pick one with --target")
    name = source.names[0] if len(source.names) == 1 else source.find(str(column))
    field = source.whole([name]).fields[name]
    if not (field.untyped and len(source.names) == 1 and _is_a_label(name, field)):
        return field
    values = pa.concat_arrays([pa.array([name], field.values.type), field.values])
    origin = replace(field.origin, numbers=np.r_[1, field.origin.numbers])
    return replace(field, name=column or "y", values=values, origin=origin)


def _is_a_label(first_line: str, rest: "Field") -> bool:
    """A list of labels need not have a header."""
    import pyarrow as pa

    from dropneck.io.parsing import NUMBERS

    return bool(NUMBERS.readable(pa.array([first_line]))[0]) or first_line in rest.text.unique().to_pylist()
