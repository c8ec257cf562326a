"""CSV and its kin."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from dropneck.errors import DataError
from dropneck.io.grid import HEAD_ROWS, Row, find_header
from dropneck.io.places import Origin
from dropneck.io.source import ReadOptions, rows_for
from dropneck.io.tables import CELLS, Block, Table, open_text, share_read

_SEPARATORS = "\t;,|"


class DelimitedTable(Table):
    untyped = True

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.title = str(path)
        self._path = path
        with open_text(path) as file:
            self._separator = _separator(list(islice(filter(str.strip, file), HEAD_ROWS)))
            file.seek(0)
            self._header = find_header(
                list(islice(self._rows(file), HEAD_ROWS)), self.title, "line", options.no_header
            )
        self.names = self._header.names
        # Semicolons are what spreadsheets write in the countries where 1.234 is a thousand and more.
        self.plain_point = self._separator != ";"

    def _blocks(self, names: Sequence[str]) -> Iterator[Block]:
        width, positions = self._header.width, self._header.positions
        with open_text(self._path) as file:
            body = self._header.body(self._rows(file))
            while True:
                numbers, flat = [], list[str]()
                for number, cells in islice(body, rows_for(CELLS, width)):
                    numbers.append(number)
                    flat += cells
                if not numbers:
                    return
                columns = [pa.array(flat[positions[name] :: width], pa.large_string()) for name in names]
                yield Block(Origin(self.title, "line", np.array(numbers)), columns, share_read(file))

    def _rows(self, lines: Iterable[str]) -> Iterator[Row]:
        # Without `strict`, a quote that is never closed would swallow the rows after it.
        reader = csv.reader(lines, delimiter=self._separator, skipinitialspace=True, strict=True)
        number = 1
        try:
            for cells in reader:
                if cells:
                    yield number, cells
                number = reader.line_num + 1
        except csv.Error as error:
            raise DataError(
                f"{self.title}, line {number}: {error}; check that each quoted cell ends with its quote"
            ) from None


def _separator(lines: list[str]) -> str:
    """The one that cuts the most lines into as many cells as the data rows have."""

    def fitting_lines(separator: str) -> int:
        try:
            widths = [len(cells) for cells in csv.reader(lines, delimiter=separator, skipinitialspace=True)]
        except csv.Error:
            return 0
        usual = Counter(widths[len(widths) // 2 :]).most_common(1)
        return widths.count(usual[0][0]) if usual and usual[0][0] > 1 else 0

    best = max(_SEPARATORS, key=fitting_lines)
    return best if fitting_lines(best) else ","
