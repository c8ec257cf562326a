"""What all tables share, and the two that are typed already: DataFrames and Parquet."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dropneck.errors import DataError
from dropneck.files.field import Field
from dropneck.files.names import distinct_names
from dropneck.files.origin import Origin
from dropneck.files.source import Chunk, Source, rows_for
from dropneck.files.spelling import Spelling
from dropneck.files.values import is_text, is_vector, joined, to_arrow

if TYPE_CHECKING:
    from pandas import DataFrame, Series

CELLS = 1_000_000


@dataclass(frozen=True, eq=False)
class Block:
    """A chunk as a reader gives it: one array for each column that was asked for."""

    origin: Origin
    columns: Sequence[pa.Array]
    progress: float


class Table(Source):
    untyped = False
    plain_point = True

    def chunks(self, names: Sequence[str]) -> Iterator[Chunk]:
        empty = True
        for block in self._blocks(names):
            empty = False
            yield self._chunk(names, block)
        if empty:
            raise DataError(f"{self.title} has no rows")

    def whole(self, names: Sequence[str]) -> Chunk:
        chunks = list(self.chunks(names))
        numbers = np.concatenate([chunk.origin.numbers for chunk in chunks])
        origin = Origin(chunks[0].origin.file, chunks[0].origin.unit, numbers)
        columns = [
            joined([chunk.fields.pop(name).values for chunk in chunks]) for name in dict.fromkeys(names)
        ]
        return self._chunk(list(dict.fromkeys(names)), Block(origin, columns, 1))

    @abstractmethod
    def _blocks(self, names: Sequence[str]) -> Iterator[Block]: ...

    def _chunk(self, names: Sequence[str], block: Block) -> Chunk:
        fields = {
            name: Field(name, values, block.origin, self._spelling, self.untyped)
            for name, values in zip(names, block.columns, strict=True)
        }
        return Chunk(block.origin, fields, progress=block.progress)

    @cached_property
    def _spelling(self) -> Spelling:
        return Spelling(self._text_columns, self.plain_point)

    def _text_columns(self) -> Iterator[list[pa.Array]]:
        for chunk in self.chunks(self.names):
            yield [field.filled for field in chunk.fields.values() if is_text(field.values.type)]


class FrameTable(Table):
    title = "the table"

    def __init__(self, frame: "DataFrame") -> None:
        self.names = distinct_names(map(str, frame.columns), self.title)
        self._frame = frame
        self._labels = dict(zip(self.names, frame.columns, strict=True))

    def _blocks(self, names: Sequence[str]) -> Iterator[Block]:
        if rows := len(self._frame):
            columns = [series_values(self._frame[self._labels[name]]) for name in names]
            yield Block(Origin(None, "row", range(rows)), columns, 1)


def series_values(series: "Series") -> pa.Array:
    if series.dtype != object:
        try:
            values = pa.array(series)
            return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
        except (pa.ArrowException, TypeError):
            pass  # such as sparse columns, and categories of mixed types
    return to_arrow(np.where(series.isna(), None, series.astype(object)))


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
