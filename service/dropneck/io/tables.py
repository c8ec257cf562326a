"""What all tables share, and JSON Lines, which needs little more."""

import json
import os
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import numpy as np
import pyarrow as pa

from dropneck.errors import DataError
from dropneck.io.field import Field, is_text, to_arrow
from dropneck.io.parsing import Styles
from dropneck.io.places import Names, Origin
from dropneck.io.source import Chunk, Source, rows_for
from dropneck.model.columns import Column

if TYPE_CHECKING:
    from pandas import Series

CELLS = 1_000_000


@dataclass(frozen=True, eq=False)
class RowBlock:
    """Rows as a reader gives them: one array for each column that was asked for."""

    origin: Origin
    columns: Sequence[pa.Array]
    progress: float

    def __getitem__(self, rows: slice) -> "RowBlock":
        return RowBlock(self.origin[rows], [column[rows] for column in self.columns], self.progress)


class TableSource(Source):
    """A new format sets `title` and `names`, and gives `_blocks`."""

    untyped = False
    usual_style: str | None = None

    def chunks(self, names: Sequence[str]) -> Iterator[Chunk]:
        names = list(dict.fromkeys(names))
        styles, step = self.styles(names, {}), rows_for(CELLS, len(names))
        for block in self._checked_blocks(names):
            for start in range(0, len(block.origin.numbers), step):
                yield self._chunk(names, block[start : start + step], styles)

    def whole(self, names: Sequence[str]) -> Chunk:
        names = list(dict.fromkeys(names))
        blocks = list(self._checked_blocks(names))
        origin = replace(blocks[0].origin, numbers=np.concatenate([block.origin.numbers for block in blocks]))
        parts = list(zip(*(block.columns for block in blocks), strict=True))[::-1]
        blocks.clear()  # so that each column's parts are freed once they are joined
        block = RowBlock(origin, [_joined(parts.pop()) for _ in names], 1)
        styles = Styles(lambda: [_text(self._chunk(names, block, Styles()))], self.usual_style)
        return self._chunk(names, block, styles)

    def styles(self, names: Sequence[str], trained: Mapping[str, Column]) -> Styles:
        return Styles(lambda: map(_text, self.chunks(names)), self.usual_style, trained)

    @abstractmethod
    def _blocks(self, names: Sequence[str]) -> Iterator[RowBlock]:
        """Every row in order, in blocks that are not empty."""

    def _checked_blocks(self, names: Sequence[str]) -> Iterator[RowBlock]:
        counts, block = Counter(self.names), None
        if twice := [name for name in names if counts[name] > 1]:
            raise DataError(f"{self.title} has two columns named {twice[0]!r}; rename one")
        for block in self._blocks(names):
            yield block
        if block is None:
            raise DataError(f"{self.title} has no rows")

    def _chunk(self, names: Sequence[str], block: RowBlock, styles: Styles) -> Chunk:
        fields = {
            name: Field(name, values, block.origin, styles, self.untyped)
            for name, values in zip(names, block.columns, strict=True)
        }
        return Chunk(block.origin, fields, progress=block.progress)


def _text(chunk: Chunk) -> dict[str, pa.Array]:
    return {
        name: field.filled
        for name, field in chunk.fields.items()
        if is_text(field.values.type) or pa.types.is_dictionary(field.values.type)
    }


def _joined(parts: Sequence[pa.Array]) -> pa.Array:
    """One column from its blocks, whose types may differ."""
    if len({part.type for part in parts}) == 1:
        return pa.concat_arrays(parts) if len(parts) > 1 else parts[0]
    try:
        tables = [pa.table({"": part}) for part in parts]
        return pa.concat_tables(tables, promote_options="permissive")[0].combine_chunks()
    except pa.ArrowException:
        return to_arrow([cell for part in parts for cell in part.to_pylist()])


def in_one_piece(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values


def series_values(series: "Series") -> pa.Array:
    """Periods and intervals become the text that pandas would write to a CSV file."""
    import pandas as pd

    dtype = series.dtype.categories.dtype if isinstance(series.dtype, pd.CategoricalDtype) else series.dtype
    if series.dtype != object and not isinstance(dtype, pd.PeriodDtype | pd.IntervalDtype):
        with suppress(pa.ArrowException, TypeError):  # sparse columns, and categories of mixed types
            return in_one_piece(pa.array(series))
    return to_arrow(series.tolist())


class JsonLinesTable(TableSource):
    """One object a line. A key that a line lacks is a missing value."""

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

    def _blocks(self, names: Sequence[str]) -> Iterator[RowBlock]:
        with open_text(self._path) as file:
            records = self._records(file)
            while block := list(islice(records, rows_for(CELLS, self._width))):
                columns = [to_arrow([record.get(name) for _, record in block]) for name in names]
                origin = Origin(self.title, "line", np.array([number for number, _ in block]))
                yield RowBlock(origin, columns, share_read(file))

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


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            yield file
    except UnicodeDecodeError:
        raise DataError(f"{path} is not UTF-8 text; save it as UTF-8 (in Excel, 'CSV UTF-8')") from None


def share_read(file: TextIO) -> float:
    return file.buffer.tell() / os.fstat(file.fileno()).st_size
