"""CSV and other delimited text.

pyarrow is fast, but it does not report line numbers, and after an unclosed quote it silently joins rows. So
its result for a block of text is used only if it found one row on each line. The `csv` module reads the rest.
"""

import csv
import io
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dropneck.io.grid import HEAD_ROWS, GridTable, Row, has_values, holds
from dropneck.io.parsing import COMMA, POINT
from dropneck.io.places import Origin
from dropneck.io.source import ReadOptions
from dropneck.io.tables import RowBlock, open_text, share_read

BLOCK_CHARACTERS = 1 << 20

_SEPARATORS = "\t;,|"
_NO_SEPARATOR = "\x1f"
_PLAIN_NUMBER = re.compile(r"-?[\d.]+(,\d+)?([eE][+-]?\d+)?\s?[€%]?")
_SWALLOWED = (
    "a quote opens here and closes on line {last}, but the lines between look like rows of their own; "
    "delete the two quotes, or double each and put its whole cell in quotes"
)
_USUAL_STYLES = {",": POINT, ";": COMMA}  # spreadsheets write semicolons where the comma is the decimal mark

# The default of 131,072 would refuse a file for one long document, even in a column that nothing reads.
csv.field_size_limit(max(csv.field_size_limit(), 1 << 24))


class DelimitedTable(GridTable):
    untyped = True
    unit = "line"

    def __init__(self, path: Path, options: ReadOptions, expected: Sequence[str] = ()) -> None:
        self.title = str(path)
        self._path = path
        with open_text(path) as file:
            lines = list(islice(filter(str.strip, file), HEAD_ROWS))
            self._separator = _separator(lines, expected)
            file.seek(0)
            rows = (_stripped(number, cells) for number, _, cells in self._rows(file, 1))
            head = list(islice((row for row in rows if any(row[1])), HEAD_ROWS))
        if options.no_header and len(expected) == 1 and _may_be_prose(lines, head, self._separator):
            problem = (
                f"{self._separator!r} may part two columns here, or belong to one text; add a header row"
            )
            self._refuse(head[0][0], problem)
        self._read_head(head, options.no_header, expected)
        self._cells = max(self._header.width, len(head[-1][1]))
        self.usual_style = _USUAL_STYLES.get(self._separator)

    def _body(self, positions: Sequence[int]) -> Iterator[tuple[RowBlock, Row | None]]:
        """Rows of empty cells are held back until data follows, because those at the end are dropped."""
        held: list[RowBlock] = []
        for block, last in self._all_rows(positions):
            filled = 0
            if last:
                yield from ((each, None) for each in held)
                held.clear()
                filled = bisect_right(block.origin.numbers, last[0])
                yield block[:filled], last
            if filled < len(block.origin.numbers):
                held.append(block[filled:])

    def _all_rows(self, positions: Sequence[int]) -> Iterator[tuple[RowBlock, Row | None]]:
        with open_text(self._path) as file:
            line, rows = 1, self._rows(file, 1)
            while line <= self._header.number:
                _, line, _ = next(rows)
            # A wide file has larger blocks, to spread the cost of each column over enough rows.
            while text := file.read(BLOCK_CHARACTERS * min(16, 1 + self._cells // 100)):
                text += file.readline()
                end = line + _count_lines(text)
                numbers: Any = range(line, end)
                if (columns := self._tokenise(text, len(numbers), positions)) is not None:
                    last = self._last_row(text, end)
                else:
                    # The block's last row may run on in the file, inside a quoted cell.
                    found, end = self._rows_until(chain(io.StringIO(text, newline=""), file), line, end)
                    numbers = np.array([number for number, _ in found])
                    columns = [pa.array([row[at] for _, row in found], pa.large_string()) for at in positions]
                    last = next((_stripped(*row) for row in reversed(found) if "".join(row[1]).strip()), None)
                if len(numbers):
                    yield RowBlock(Origin(self.title, "line", numbers), columns, share_read(file)), last
                line = end

    def _tokenise(self, text: str, lines: int, positions: Sequence[int]) -> list[pa.Array] | None:
        """The columns, if each line is one whole row and no space hides a quote or a blank line."""
        has_spaces = " " in text
        if has_spaces and '"' in text and (' "' in text or '" ' in text):
            return None
        if has_spaces and self._cells == 1 and "\n " in f"\n{text}":
            return None
        beyond = range(self._header.width, self._cells)
        wanted = [str(at) for at in {*positions, *beyond} or [0]]
        # An unclosed quote swallows this extra row, so the count of rows reveals it.
        guard = self._separator.join("." * self._cells)
        data = f"\n{text}\n{guard}\n".encode()
        names, types = list(map(str, range(self._cells))), dict.fromkeys(wanted, pa.large_string())
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(data),
                pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data), column_names=names),
                pyarrow.csv.ParseOptions(delimiter=self._separator, newlines_in_values=True),
                pyarrow.csv.ConvertOptions(check_utf8=False, column_types=types, include_columns=wanted),
            ).combine_chunks()
        except pa.ArrowInvalid:
            return None
        columns = {int(name): table[name].chunk(0)[:-1] for name in wanted}
        if len(table) != lines + 1 or any(pc.not_equal(columns[at], "").true_count for at in beyond):
            return None
        return [pc.ascii_ltrim(columns[at], " ") if has_spaces else columns[at] for at in positions]

    def _last_row(self, text: str, end: int) -> Row | None:
        """The last row that is not empty, in a block with one row on each line that ends before `end`."""
        for start in (text.rfind("\n", 0, -2) + 1, 0):  # it is nearly always the last line
            lines = io.StringIO(text[start:], newline="").readlines()
            for back, cells in enumerate(_reader(reversed(lines), self._separator), 1):
                if "".join(cells).strip():
                    return _stripped(end - back, cells)
        return None

    def _rows_until(self, lines: Iterable[str], start: int, end: int) -> tuple[list[Row], int]:
        """The rows that begin before the line `end`, and the line after them."""
        found = []
        for number, after, cells in self._rows(lines, start):
            if cells:
                found.append((number, self._fitted(number, cells)))
            if after >= end:
                return found, after
        return found, end

    def _fitted(self, number: int, cells: list[str]) -> list[str]:
        """Refuse a row of the wrong width. Extra cells may be empty, as trailing separators leave them."""
        width, header = self._header.width, self._header.number
        if len(cells) < width and not "".join(cells).strip():
            return [""] * width
        if len(cells) < width or "".join(cells[width:]).strip():
            first = f"the header (line {header})" if header else "the first row"
            advice = "correct the row, or delete it if it is not data"
            self._refuse(number, f"{first} has {width} cells and this row has {len(cells)}; {advice}")
        return cells

    def _rows(self, lines: Iterable[str], number: int) -> Iterator[tuple[int, int, list[str]]]:
        """Each row's first line, the line after its last, and its cells. A blank line has none."""
        taken: list[str] = []

        def recorded() -> Iterator[str]:
            for line in lines:
                taken.append(line)
                yield line
            taken.append("")  # only an open quote reads this far within a row

        try:
            for cells in _reader(recorded(), self._separator):
                if len(taken) > 1:  # several lines are one row only if every quote in them is in its place
                    next(_reader(taken, self._separator, strict=True))
                    if _are_whole_rows(taken, self._separator, len(cells)):
                        self._refuse(number, _SWALLOWED.format(last=number + len(taken) - 1))
                yield number, number + len(taken), cells if taken[0].strip(" \r\n") else []
                number += len(taken)
                taken.clear()
        except csv.Error as error:
            self._refuse(number, f"{error}; check that each quoted cell ends with its quote")


def _are_whole_rows(lines: list[str], separator: str, width: int) -> bool:
    """Whether the lines of one quoted row would each be a row, were the quotes only text.

    With tabs as separators, equal widths are enough, since a real text has tabs only as indents. A real text
    may have as many commas on each line, so with other separators one column must also hold numbers or dates.
    """
    rows = [line.split(separator) for line in lines if line.strip()]
    if width == 1 or any(len(cells) != width for cells in rows):
        return False
    if separator == "\t" and any(cells[0] for cells in rows[1:]):
        return True
    return any(all(has_values([cell.strip()]) for cell in column) for column in zip(*rows, strict=True))


def _count_lines(text: str) -> int:
    lone_returns = text.count("\r") - text.count("\r\n") if "\r" in text else 0
    return text.count("\n") + lone_returns + (not text.endswith(("\n", "\r")))


def _reader(lines: Iterable[str], separator: str, strict: bool = False) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _stripped(number: int, cells: list[str]) -> Row:
    return number, [cell.strip() for cell in cells]


def _may_be_prose(lines: list[str], head: list[Row], separator: str) -> bool:
    """Whether the separator may be punctuation in a text. People put a space after it; programs do not."""
    is_spaced = separator != "\t" and any(f"{separator} " in line and '"' not in line for line in lines)
    return is_spaced and not all(has_values(cells) for _, cells in head)


def _separator(lines: list[str], expected: Sequence[str]) -> str:
    """The separator that splits a line into the `expected` names, or else gives most lines one width."""

    def merit(separator: str) -> tuple[bool, int]:
        rows = []
        with suppress(csv.Error):
            rows = list(_reader(lines, separator))
        has_names = any(holds(cells, expected) for cells in rows if len(cells) > 1)
        usual = Counter(map(len, rows[len(rows) // 2 :])).most_common(1)
        fitting = [cells for cells in rows if len(cells) == usual[0][0] > 1]
        return has_names, len(fitting)

    best = max(_SEPARATORS, key=merit)
    has_names, fitting = merit(best)
    # A file with one column has no separator, even if its numbers have decimal commas.
    name, *body = [line.strip() for line in lines] or [""]
    is_lone = best not in name and all(map(_PLAIN_NUMBER.fullmatch, body))
    is_lone = is_lone or any(holds([line.strip('"')], expected) for line in [name, *body])
    return best if has_names or (fitting and not is_lone) else _NO_SEPARATOR
