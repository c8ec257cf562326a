"""What all tables share."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from dropneck.errors import DataError
from dropneck.io.field import Field
from dropneck.io.origin import Origin
from dropneck.io.source import Chunk, Source
from dropneck.io.spelling import Spelling
from dropneck.io.values import is_text, joined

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
