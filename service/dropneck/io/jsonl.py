"""JSON Lines: one object a line. A key that a line lacks is a gap."""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from dropneck.errors import DataError
from dropneck.io.names import Names
from dropneck.io.origin import Origin
from dropneck.io.source import rows_for
from dropneck.io.tables import CELLS, Block, Table
from dropneck.io.text import open_text, share_read
from dropneck.io.values import to_arrow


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
