"""Parquet, in and out."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dropneck.errors import DataError, OutputError
from dropneck.io.field import is_vector, to_arrow
from dropneck.io.output import Columns
from dropneck.io.places import Origin, distinct_names
from dropneck.io.source import rows_for
from dropneck.io.tables import CELLS, Block, Table

_GROUP_BYTES = 16 << 20


class ParquetTable(Table):
    """One file, or a folder of parts with their rows counted across them."""

    def __init__(self, path: Path) -> None:
        self.title = str(path)
        self._parts = parquet_parts(path) if path.is_dir() else {path: _metadata(path).num_rows}
        schema = _metadata(next(iter(self._parts))).schema.to_arrow_schema()
        self.names = distinct_names(
            (name for name in schema.names if name != "__index_level_0__"), self.title
        )

    def _blocks(self, names: Sequence[str]) -> Iterator[Block]:
        start, rows = 0, sum(self._parts.values())
        for part in self._parts:
            for batch in _batches(part, list(dict.fromkeys(names))):
                origin = Origin(self.title, "row", range(start, start + len(batch)))
                start += len(batch)
                yield Block(origin, [batch.column(name) for name in names], start / rows)


def parquet_parts(folder: Path) -> dict[Path, int]:
    """The parts that hold rows, in the order of their names, and how many each holds."""
    paths = [
        path
        for path in sorted(
            folder.rglob(
                "*.parquet",
            )
        )
        if path.is_file() and not any(name.startswith((".", "_")) for name in path.relative_to(folder).parts)
    ]
    parts = {path: rows for path in paths if (rows := _metadata(path).num_rows)}
    if not parts:
        raise DataError(f"{folder} is a folder, and holds no .parquet file with rows")
    return parts


def _metadata(path: Path) -> pq.FileMetaData:
    with _readable(path):
        return pq.read_metadata(path)


def _batches(path: Path, names: list[str]) -> Iterator[pa.RecordBatch]:
    # With these settings a row group is read page by page, however large it is.
    with _readable(path), pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20) as file:
        if absent := set(names) - set(file.schema_arrow.names):
            raise DataError(f"{path} has no column {min(absent)!r}, which the first part has")
        if not file.metadata.num_rows:
            return
        first = next(file.iter_batches(1, columns=names))
        width = sum(len(column.flatten()) if is_vector(column.type) else 1 for column in first.columns)
        yield from file.iter_batches(rows_for(CELLS, width), columns=names, use_threads=False)


@contextmanager
def _readable(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"{path} cannot be read as Parquet: {error}") from None


def write_parquet(path: Path, chunks: Iterable[Columns], metadata: Mapping[str, str] | None = None) -> None:
    groups = _row_groups(chunks)
    first = next(groups)
    with pq.ParquetWriter(path, first.schema.with_metadata(metadata or {})) as writer:
        for group in chain([first], groups):
            writer.write_table(group)


def stored_note(path: Path, key: str) -> str | None:
    """An entry of the `metadata` that a file was written with."""
    try:
        note = (pq.read_schema(path).metadata or {}).get(key.encode())
    except (pa.ArrowException, OSError):
        return None
    return None if note is None else str(note.decode())


def _row_groups(chunks: Iterable[Columns]) -> Iterator[pa.Table]:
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
    if column.ndim == 1:
        return to_arrow(column)
    return pa.FixedSizeListArray.from_arrays(column.ravel(), column.shape[1])
