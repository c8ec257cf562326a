"""Opening data by what it is: a path by its extension, a data frame, or an array.

The readers of tables are imported when one is met, since a plain install has no pyarrow.
"""

import os
from collections.abc import Sequence, Sized
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from dropneck.errors import DataError
from dropneck.io.arrays import ArraySource, map_npy, open_npz, unmasked
from dropneck.io.folders import holds_pictures
from dropneck.io.places import Origin, listed
from dropneck.io.source import Chunk, ReadOptions, Source

if TYPE_CHECKING:
    from dropneck.io.field import Field

_TEXT = (".csv", ".tsv", ".txt")


def is_frame(data: object) -> bool:
    """Whether it is a table of pandas, polars, Arrow or the like. This imports none of them."""
    return hasattr(type(data), "columns")


def open_source(data: Any, options: ReadOptions | None = None, expected: Sequence[str] = ()) -> Source:
    """In a CSV file or a sheet, a row that holds all the `expected` names is the header."""
    if isinstance(data, str | os.PathLike):
        return _open_file(Path(data), options or ReadOptions(), expected)
    if isinstance(data, Source):
        return data
    if is_frame(data):
        from dropneck.io.frames import FrameTable

        return FrameTable.of(data)
    try:
        array = unmasked(data)
    except ValueError:
        raise DataError("the rows differ in length") from None
    return ArraySource(array)


def read_whole(data: Any, options: ReadOptions | None = None) -> Chunk:
    source = open_source(data, options)
    return source.whole(source.names)


def _open_file(path: Path, options: ReadOptions, expected: Sequence[str]) -> Source:
    if not path.exists():
        raise DataError(f"there is no file {path}")
    if not (path.is_file() or path.is_dir()):
        raise DataError(f"{path} is a pipe or a device, which cannot be read twice; save it to a file")
    if holds_pictures(path):
        from dropneck.io.pictures import PictureFolder

        return PictureFolder(path)
    match ".parquet" if path.is_dir() else path.suffix.lower():
        case ".npy":
            return ArraySource(map_npy(path), path)
        case ".npz":
            return open_npz(path)
        case suffix if suffix in _TEXT:
            from dropneck.io.delimited import DelimitedTable

            return DelimitedTable(path, options, expected)
        case ".parquet" | ".pq":
            from dropneck.io.parquet import ParquetTable

            return ParquetTable(path)
        case ".jsonl" | ".ndjson":
            from dropneck.io.tables import JsonLinesTable

            return JsonLinesTable(path)
        case ".xlsx" | ".xlsm" | ".xls" | ".ods":
            from dropneck.io.sheets import SheetTable

            return SheetTable(path, options, expected)
    raise DataError(
        f"cannot tell what {path} is; data ends in .csv, .tsv, .parquet, .xlsx, .jsonl, .npy or .npz, or is "
        "an unpacked folder of pictures"
    )


def read_labels(labels: Any, column: str | None = None, options: ReadOptions | None = None) -> "Field":
    """Read labels that are given separately from their rows. `column` picks a column, or names it."""
    from dropneck.io.field import Field
    from dropneck.io.frames import named_series

    is_path = isinstance(labels, str | os.PathLike)
    if (is_path and Path(labels).suffix.lower() != ".npy") or is_frame(labels):
        return _labels_in_table(labels, column, options or ReadOptions())
    if series := named_series(labels):
        name, values = series
        return Field(column or name or "y", values, Origin(None, "row", range(len(values))))
    if isinstance(labels, list) and any(isinstance(each, list | tuple | set | frozenset) for each in labels):
        cells = [list(each) if isinstance(each, tuple | set | frozenset) else each for each in labels]
        if {len(each or ()) for each in cells if isinstance(each, list | None)} != {1}:  # else it is a column
            return Field.of(column or "y", cells, Origin(None, "row", range(len(cells))))
    array: NDArray[Any] = (
        map_npy(Path(labels)) if is_path else np.asarray(labels, object if isinstance(labels, list) else None)
    )
    if not array.ndim or array.shape[1:] not in ((), (1,)):
        raise DataError(f"expected one label a row, got labels of the shape {array.shape}")
    return Field.of(
        column or "y", array.ravel(), Origin(str(labels) if is_path else None, "row", range(len(array)))
    )


def check_count(labels: Sized, rows: int, title: str) -> None:
    if len(labels) != rows:
        raise DataError(f"{title} has {rows:,} rows, and there are {len(labels):,} labels; give one a row")


def _labels_in_table(labels: Any, column: str | None, options: ReadOptions) -> "Field":
    """A list with one label a line need not have a header."""
    if not is_frame(labels) and Path(labels).suffix.lower() in _TEXT:
        lines = open_source(labels, options.model_copy(update={"no_header": True}))
        if len(lines.names) == 1 and (field := _bare_list(lines, column, options.no_header)):
            return field
    source = open_source(labels, options, [column] if column else [])
    if len(source.names) != 1 and column is None:
        raise DataError(f"{source.title} has the columns {listed(source.names)}; pick one with --target")
    name = source.names[0] if len(source.names) == 1 else source.find(str(column))
    return replace(source.column(name), name=(column or "y") if options.no_header else name)


def _bare_list(lines: Source, column: str | None, no_header: bool) -> "Field | None":
    """All the lines as labels, if the first is no header: it is a number, or it appears again below."""
    from dropneck.io.parsing import NUMBERS

    try:
        field = lines.column(lines.names[0])
    except DataError:  # a title above a wider table
        return None
    first, rest = field.text[:1], field.text[1:].unique().to_pylist()
    is_label = no_header or NUMBERS.readable(first)[0] or first[0].as_py() in rest
    return replace(field, name=column or "y") if is_label else None
