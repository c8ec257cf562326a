"""What all tables share, and the two that need little more: DataFrames and JSON Lines."""

import json
import os
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import numpy as np
import pyarrow as pa

from dropneck.errors import DataError
from dropneck.io.field import Field, is_text, joined, to_arrow
from dropneck.io.parsing import Spelling
from dropneck.io.places import Names, Origin, distinct_names
from dropneck.io.source import Chunk, Source, rows_for


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            yield file
    except UnicodeDecodeError:
        raise DataError(f"{path} is not UTF-8 text; save it as UTF-8 (in Excel, 'CSV UTF-8')") from None


def share_read(file: TextIO) -> float:
    return file.buffer.tell() / os.fstat(file.fileno()).st_size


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


if TYPE_CHECKING:
    from pandas import DataFrame, Series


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
    return to_arrow([None if gap else cell for cell, gap in zip(series, series.isna(), strict=True)])


class JsonLinesTable(Table):
    def __init__(self, path: Path) -> None:
        self.title = str(path)
        self._path = path
        examples: dict[str, Any] = {}
        with open_text(path) as file:  # any line may bring a new key, so the names take a pass of their own
            for _, record in self._records(file):
                examples.update(record)
        if not examples:
            raise DataError(f"{path} is empty")
        self.names = Names(examples)
        self._width = sum(len(value) if isinstance(value, list) else 1 for value in examples.values())

    def _blocks(self, names: Sequence[str]) -> Iterator[Block]:
        with open_text(self._path) as file:
            records = self._records(file)
            while block := list(islice(records, rows_for(CELLS, self._width))):
                columns = [to_arrow([record.get(name) for _, record in block]) for name in names]
                origin = Origin(self.title, "line", np.array([number for number, _ in block]))
                yield Block(origin, columns, share_read(file))

    def _records(self, lines: Iterable[str]) -> Iterator[tuple[int, dict[str, Any]]]:
        for number, line in enumerate(lines, 1):
            if line.isspace():
                continue
            try:
                record = json.loads(line)
            except (ValueError, RecursionError) as error:
                raise self._refusal(number, getattr(error, "msg", "too deep or too long")) from None
            if not isinstance(record, dict):
                raise self._refusal(number, "not an object")
            yield number, record

    def _refusal(self, number: int, cause: str) -> DataError:
        return DataError(f"{self.title}, line {number}: expected one JSON object on each line ({cause})")
