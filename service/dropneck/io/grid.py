"""Finding the table in a grid of cells that was laid out for people: a CSV file or a sheet."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import median_low
from typing import Any

from dropneck.errors import DataError
from dropneck.io.places import Names, distinct_names

Row = tuple[int, Sequence[Any]]
"""A row's number in its file, and its cells."""

HEAD_ROWS = 60

_NUMBER = re.compile(r"[+-]?\d*[.,]?\d+([eE][+-]?\d+)?")
_TOTALS = frozenset(["total", "totals", "total:", "grand total", "sum", "sum:"])


@dataclass(frozen=True)
class Header:
    file: str
    unit: str
    number: int
    names: Names
    positions: dict[str, int]
    width: int

    def body(self, rows: Iterable[Row]) -> Iterator[Row]:
        """The rows below the header, but for empty ones, each of exactly `width` cells."""
        totals, last = list[int](), None
        for number, cells in rows:
            first = next(filter(None, map(_text, cells)), "")
            # In a table of one column, an empty cell is a gap like any other.
            if number <= self.number or (not first and self.width > 1):
                continue
            if first.lower() in _TOTALS:
                totals = [*totals[-1:], number]
            last = number
            yield number, cells if len(cells) == self.width else self._trimmed(number, cells)
        if totals == [last]:
            raise DataError(f"{self.file}, {self.unit} {last}: this is a row of totals, not data; delete it")

    def _trimmed(self, number: int, cells: Sequence[Any]) -> Sequence[Any]:
        if len(cells) > self.width and not any(map(_text, cells[self.width :])):
            return cells[: self.width]
        count = len(cells) if len(cells) < self.width else _filled(cells)[-1] + 1
        raise DataError(
            f"{self.file}, {self.unit} {number}: the header ({self.unit} {self.number}) has {self.width} "
            f"cells and this row has {count}; correct the row, or delete it if it is not data"
        )


def find_header(head: Sequence[Row], file: str, unit: str, no_header: bool) -> Header:
    """The header among a grid's first rows, below any title, export details or row of group names."""
    rows = [(number, [_text(cell) for cell in cells]) for number, cells in head if _filled(cells)]
    if not rows:
        raise DataError(f"{file} is empty")
    later = [_filled(cells) for _, cells in rows[len(rows) // 2 :]]
    used, reach = set().union(*later), median_low(filled[-1] for filled in later)
    at = next((at for at, (_, cells) in enumerate(rows) if not _is_title(cells, len(used), reach)), 0)
    if no_header:
        width = max(len(rows[at][1]), max(used) + 1)
        names = Names(f"x{position}" for position in range(width))
        return Header(file, unit, rows[at][0] - 1, names, dict(zip(names, range(width), strict=True)), width)
    if len(rows) > at + 2 and _names_groups(*(cells for _, cells in rows[at : at + 3])):
        at += 1
    number, cells = rows[at]
    if _is_data(cells):
        raise DataError(
            f"{file}, {unit} {number}: expected column names, got numbers; add a header row, or --no-header"
        )
    width = _filled(cells)[-1] + 1
    positions = [position for position in range(width) if cells[position] or position in used]
    names = distinct_names((cells[position] or f"unnamed {position + 1}" for position in positions), file)
    return Header(file, unit, number, names, dict(zip(names, positions, strict=True)), width)


def _text(cell: Any) -> str:
    return "" if cell is None else str(cell).strip()


def _filled(cells: Sequence[Any]) -> list[int]:
    return [position for position, cell in enumerate(cells) if _text(cell)]


def _is_title(cells: list[str], columns: int, reach: int) -> bool:
    """Whether a row has few cells, and ends before the position that data rows usually `reach`."""
    filled = _filled(cells)
    return filled[-1] < reach and len(filled) <= max(2, columns / 2)


def _names_groups(upper: list[str], lower: list[str], data: list[str]) -> bool:
    """Whether `upper` has blanks or repeats where `lower` names every column of numbers in `data`."""
    if any(map(_NUMBER.fullmatch, lower)) or not any(map(_NUMBER.fullmatch, data)):
        return False
    return len(set(upper) - {""}) < len(set(lower) - {""}) - 1


def _is_data(cells: list[str]) -> bool:
    """Numbers can be names too, such as wavelengths, but then they come in order."""
    if not all(_NUMBER.fullmatch(cell) for cell in cells if cell):
        return False
    numbers = [float(cell.replace(",", ".")) for cell in cells if cell]
    return numbers not in (sorted(numbers), sorted(numbers, reverse=True))
