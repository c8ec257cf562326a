"""Parquet, in and out."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dropneck.errors import DataError, OutputError
from dropneck.io.field import is_vector, to_arrow
from dropneck.io.folders import natural_order
from dropneck.io.places import Names, Origin
from dropneck.io.source import rows_for
from dropneck.io.tables import CELLS, RowBlock, TableSource, series_values

_GROUP_BYTES, _BYTES_A_CELL = 16 << 20, 64
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")


class ParquetTable(TableSource):
    """One file, or a folder of parts with their rows counted across them."""

    def __init__(self, path: Path) -> None:
        self.title = str(path)
        self._parts = parquet_parts(path) if path.is_dir() else {path: _metadata(path).num_rows}
        schema = _metadata(next(iter(self._parts))).schema.to_arrow_schema()
        self.names = Names(name for name in schema.names if not _UNNAMED_INDEX.fullmatch(name))

    def _blocks(self, names: Sequence[str]) -> Iterator[RowBlock]:
        start, rows = 0, sum(self._parts.values())
        for part in self._parts:
            for batch in _batches(part, list(names)):
                origin = Origin(self.title, "row", range(start, start + len(batch)))
                start += len(batch)
                yield RowBlock(origin, [_column(batch, name) for name in names], start / rows)


def parquet_parts(folder: Path) -> dict[Path, int]:
    """The parts that hold rows, and how many each holds."""
    paths = [
        path
        for path in sorted(folder.rglob("*.parquet"), key=natural_order)
        if path.is_file() and not any(name.startswith((".", "_")) for name in path.relative_to(folder).parts)
    ]
    parts = {path: rows for path in paths if (rows := _metadata(path).num_rows)}
    if not parts:
        raise DataError(f"{folder} is a folder, and holds no pictures and no .parquet file with rows")
    return parts


def _metadata(path: Path) -> pq.FileMetaData:
    with _readable(path):
        return pq.read_metadata(path)


def _batches(path: Path, names: list[str]) -> Iterator[pa.RecordBatch]:
    # Without a buffer of its own, a row group is read whole. In nanoseconds, INT96 wraps after the year 2262.
    settings = {"pre_buffer": False, "buffer_size": 1 << 20, "coerce_int96_timestamp_unit": "us"}
    with _readable(path), pq.ParquetFile(path, **settings) as file:
        if absent := set(names) - set(file.schema_arrow.names):
            raise DataError(f"{path} has no column {min(absent)!r}, which the first part has")
        if not file.metadata.num_rows:
            return
        first = next(file.iter_batches(1, columns=names))
        width = sum(len(column.flatten()) if is_vector(column.type) else 1 for column in first.columns)
        width += first.nbytes // _BYTES_A_CELL  # a cell may hold a picture's whole file
        yield from file.iter_batches(rows_for(CELLS, width), columns=names, use_threads=False)


def _column(batch: pa.RecordBatch, name: str) -> pa.Array:
    """pandas stores periods as counts and intervals as pairs, and only it can read them back."""
    field = batch.schema.field(name)
    extension = getattr(field.type, "extension_name", "").encode() or (field.metadata or {}).get(
        b"ARROW:extension:name"
    )
    if extension in (b"pandas.period", b"pandas.interval"):
        import pandas as pd

        pa.array(pd.interval_range(0, 1))  # registers pandas' types with pyarrow
        stored = pa.ipc.read_record_batch(batch.serialize(), pa.ipc.read_schema(batch.schema.serialize()))
        return series_values(stored.select([name]).replace_schema_metadata().to_pandas()[name])
    return batch.column(name)


@contextmanager
def _readable(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"{path} cannot be read as Parquet: {error}") from None


def write_parquet(
    path: Path, chunks: Iterable[Mapping[str, Any]], metadata: Callable[[], dict[str, str]] = dict
) -> None:
    """`metadata` is asked for after the last chunk."""
    groups = _row_groups(chunks)
    first = next(groups)
    with pq.ParquetWriter(path, first.schema) as writer:
        for group in chain([first], groups):
            writer.write_table(group)
        writer.add_key_value_metadata(metadata())


def stored_metadata(path: Path, key: str) -> str | None:
    try:
        value = (pq.read_metadata(path).metadata or {}).get(key.encode())
    except (pa.ArrowException, OSError):
        return None
    return None if value is None else str(value.decode())


def _row_groups(chunks: Iterable[Mapping[str, Any]]) -> Iterator[pa.Table]:
    schema, waiting, size = None, [], 0
    for columns in chunks:
        table = pa.table({name: _arrow(column) for name, column in columns.items()})
        schema = schema or table.schema
        for found, first in zip(table.schema, schema, strict=True):
            if found.type not in (first.type, pa.null()):
                raise OutputError(
                    f"the column {found.name!r} holds both {first.type} and {found.type}, and a Parquet "
                    "column has one type; write .jsonl or .csv"
                )
        waiting.append(table.cast(schema))
        size += table.nbytes
        if size >= _GROUP_BYTES:
            yield pa.concat_tables(waiting)
            waiting, size = [], 0
    if waiting:
        yield pa.concat_tables(waiting)


def _arrow(column: Any) -> pa.Array:
    if not isinstance(column, np.ndarray):
        return column
    if labels := (column.dtype.metadata or {}).get("labels"):  # each cell is a list of these
        return pa.array(column.tolist(), pa.list_(to_arrow(labels).type))
    if column.ndim == 1:
        return to_arrow(column)
    return pa.FixedSizeListArray.from_arrays(column.ravel(), column.shape[1])
