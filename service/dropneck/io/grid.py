"""Finding the table in a grid of cells that was laid out for people: a CSV file or a sheet.

A title, export details and a row of group names may stand above the header. A row of units or of totals
could also be data, so it is refused with its number and never dropped.
"""

import math
import re
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from statistics import median_low

import numpy as np
import pyarrow as pa

from dropneck.arrays import Floats
from dropneck.errors import DataError
from dropneck.io.field import MISSING_WORDS, Field
from dropneck.io.parsing import NUMBERS
from dropneck.io.places import Names
from dropneck.io.tables import RowBlock, TableSource

Cells = list[str]
Row = tuple[int, Cells]
"""A row's number in its file, and its cells as stripped text."""

HEAD_ROWS = 60

_NUMBER = re.compile(r"[+\-−]?(\d[\d.,' ]*|[.,]\d+)([eE][+-]?\d+)?")
_UNIT_SIGNS = re.compile(r"\s*[$€£¥₹%]\s*")
_MOMENT = re.compile(r"(\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|\d+:\d\d)[\d\s:.+TZapmAPM-]*")
_DASHES = frozenset(["-", "--", "–", "—"])
_TOTALS = re.compile(r"(grand )?(total[se]?|totaal|sum|summe|somme|suma|gesamt|average|mean):?", re.I)


@dataclass(frozen=True)
class Header:
    number: int
    """Data starts with the next row that has a greater number."""
    names: Names
    positions: list[int]
    width: int


class GridTable(TableSource):
    """`expected` names the columns that a model reads. They mark the header, whatever else the file holds."""

    unit: str

    def _read_head(self, head: Sequence[Row], no_header: bool, expected: Sequence[str]) -> None:
        rows = [row for row in head if any(row[1])]
        if not rows:
            raise DataError(f"{self.title} is empty")
        if no_header:
            width = len(rows[0][1])
            self._header = Header(0, Names(f"x{at}" for at in range(width)), list(range(width)), width)
        else:
            self._header = _find_header(rows, expected)
            self._check_head([row for row in rows if row[0] >= self._header.number], expected)
        self.names = self._header.names
        self._positions = dict(zip(self.names, self._header.positions, strict=True))

    def _check_head(self, rows: Sequence[Row], expected: Sequence[str]) -> None:
        header, cells = self._header, rows[0][1]
        body = [row for _, row in rows if len(row) >= header.width and row != cells]
        if not holds(header.names, expected) and _is_data(cells[: header.width], body):
            self._refuse(header.number, "expected column names, got data; add a header row, or --no-header")
        used = set(map(header.names.match, expected) if expected else header.names)
        positions = {at for name, at in zip(header.names, header.positions, strict=True) if name in used}
        if body and _is_units(rows[1][1], body[1:], positions):
            self._refuse(rows[1][0], "this looks like a row of units, not data; delete it")

    @abstractmethod
    def _body(self, positions: Sequence[int]) -> Iterator[tuple[RowBlock, Row | None]]:
        """The rows below the header in blocks, each with its last row that is not empty."""

    def _blocks(self, names: Sequence[str]) -> Iterator[RowBlock]:
        positions, last = [self._positions[name] for name in names], None
        for block, row in self._body(positions):
            last = row or last
            yield block
        if last and self._is_totals(*last, positions):
            self._refuse(last[0], "this is a row of totals, not data; delete it")

    def _is_totals(self, number: int, cells: Cells, positions: Sequence[int]) -> bool:
        """Whether the last row starts with a word such as "Total", and its numbers look like sums or means.

        The word alone is not enough, since it may be a customer's name.
        """
        label = next(at for at, cell in enumerate(cells) if cell)
        if not _TOTALS.fullmatch(cells[label]):
            return False
        filled = [at for at in positions if at != label and _shape(cells[at])]
        if label in positions and not has_values(cells):  # it may be a whole text, such as a review
            return False
        last = _in_each_style([pa.array([cells[at]]) for at in filled], 1)[..., 0]
        sums, largest, counts = np.zeros((3, *last.shape))
        for block, _ in self._body([label, *filled]):
            above = np.asarray(block.origin.numbers) < number
            words, *columns = (Field("", each, block.origin).filled.filter(above) for each in block.columns)
            if cells[label] in words.unique().to_pylist():
                return False
            values = _in_each_style(columns, len(words))
            sums += np.nansum(values, axis=2)
            counts += np.isfinite(values).sum(axis=2)
            largest = np.fmax(largest, np.fmax.reduce(values, axis=2, initial=0))
        is_sum_or_mean = np.isclose([last, last * counts], sums, 1e-3) & (counts > 1) & (sums != 0)
        return bool(is_sum_or_mean.any() or ((last > largest) & (counts > 0)).any(axis=0).all())

    def _refuse(self, number: int, problem: str) -> None:
        raise DataError(f"{self.title}, {self.unit} {number}: {problem}")


def holds(cells: Sequence[str], expected: Sequence[str]) -> bool:
    return bool(expected) and all(map(Names(cells).match, expected))


def _find_header(rows: Sequence[Row], expected: Sequence[str]) -> Header:
    """The first row that is no title and no row of group names. None of the `rows` is empty."""
    grid = [cells for _, cells in rows]
    later = [_filled(cells) for cells in grid[len(grid) // 2 :]]
    used, reach = set().union(*later), median_low(filled[-1] for filled in later)
    at = next((at for at, cells in enumerate(grid) if not _is_title(cells, len(used), reach)), 0)
    if len(grid) > at + 2 and _is_group_row(*grid[at : at + 3]):
        at += 1
    at = next((each for each in [at, *range(len(grid))] if holds(grid[each], expected)), at)
    cells, above = grid[at], grid[at - 1] if at else []
    if any(above[1:]) and len(above) >= len(cells) and {*map(_shape, above)} <= {"", "text"}:
        # A cell that is merged down from the group row leaves its name up there.
        cells = [cell or upper for cell, upper in zip(cells, above, strict=False)]
    # Data beyond the last name suggests a stray separator, unless the model's columns are all there.
    width = len(cells) if holds(cells, expected) else _filled(cells)[-1] + 1
    positions = [position for position in range(width) if cells[position] or position in used]
    names = [cells[position] or f"unnamed {position + 1}" for position in positions]
    groups = list(accumulate(above + [""] * width, lambda left, cell: cell or left, initial=""))[1:]
    names = _told_apart(names, [groups[position] for position in positions], Names(expected))
    return Header(rows[at][0], Names(names), positions, positions[-1] + 1)


def _told_apart(names: Cells, groups: Cells, expected: Names) -> Cells:
    """Prefix a name with its group's if that makes it unique, or if the model knows it with the prefix."""
    joined = [f"{group} {name}".strip() for group, name in zip(groups, names, strict=True)]
    alone, together = Counter(names), Counter(joined)
    return [
        long if expected.match(long) or (alone[name] > together[long] and not expected.match(name)) else name
        for name, long in zip(names, joined, strict=True)
    ]


def _in_each_style(columns: Sequence[pa.Array], rows: int) -> Floats:
    """(styles, columns, rows)."""
    values = [NUMBERS.parse(column, style) for style in NUMBERS.styles for column in columns]
    return np.reshape(values, (len(NUMBERS.styles), len(columns), rows))


def _filled(cells: Cells) -> list[int]:
    return [position for position, cell in enumerate(cells) if cell]


def _shape(cell: str) -> str:
    """`number`, `moment`, `text`, or nothing for a missing value."""
    if not cell or cell.lower() in MISSING_WORDS:
        return ""
    return "moment" if _MOMENT.fullmatch(cell) else "number" if _is_number(cell) else "text"


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(_UNIT_SIGNS.sub("", cell)))


def has_values(cells: Cells) -> bool:
    return any(_shape(cell) in ("number", "moment") for cell in cells)


def _typed_columns(body: Sequence[Cells], width: int) -> dict[int, str]:
    """The shape of each column that holds numbers or moments."""
    shapes = {}
    for at in range(width):
        counts = Counter(filter(None, (_shape(row[at]) for row in body[:20])))
        if counts and counts["text"] <= counts.total() / 5:
            shapes[at] = counts.most_common(1)[0][0]
    return shapes


def _is_title(cells: Cells, columns: int, reach: int) -> bool:
    """Whether a row has few cells, and ends before the position that data rows usually `reach`."""
    filled = _filled(cells)
    return filled[-1] < reach and len(filled) <= max(2, columns / 2)


def _is_group_row(upper: Cells, lower: Cells, data: Cells) -> bool:
    """Whether `upper` has blanks or repeats where `lower` has a name, for every number in `data`."""
    above_numbers = [name for name, cell in zip(lower, data, strict=False) if _shape(cell) == "number"]
    if has_values(lower) or not above_numbers or not all(map(_shape, above_numbers[1:])):
        return False
    pairs = zip(pairwise(upper), lower[1:], strict=False)
    spans = [cell in ("", left) for (left, cell), name in pairs if name]
    names = list(filter(None, lower))
    return len(upper) < len(lower) or sum(spans) > 1 or (any(spans) and len(set(names)) < len(names))


def _is_data(cells: Cells, body: Sequence[Cells]) -> bool:
    """Whether the row in the header's place is like those below it."""
    if not body:
        return all(_shape(cell) != "text" for cell in cells)
    typed = _typed_columns(body, len(cells))
    if any(_shape(cells[at]) not in ("", shape) for at, shape in typed.items()):
        return False
    words = [at for at in range(len(cells)) if at not in typed and cells[at]]
    recurring = sum(any(row[at] == cells[at] for row in body) for at in words)
    values = [at for at in typed if _shape(cells[at])]
    if not values:  # a name may be one of its column's values too, as `smoker` is
        repeating = sum(len({row[at] for row in body}) <= len(body) / 2 for at in words)
        return recurring > max(repeating * 2 / 3, min(1, len(words) / 2))
    if recurring or any(typed[at] == "moment" for at in values):
        return True
    first, *rest = np.array([[_magnitude(row[at]) for at in values] for row in [cells, *body[:20]]])
    return not _are_names(first, rest)


def _are_names(first: Floats, rest: Sequence[Floats]) -> bool:
    """Whether a first row of numbers is a header.

    It is if they rise or fall as years, positions and wavelengths do, or lie far from the numbers below.
    """
    steps = np.diff(first)
    if len(steps) and _is_monotonic(first):
        are_years = ((first > 1800) & (first < 2200) & (first % 1 == 0)).all()
        are_even = np.allclose(steps, steps[0] if len(steps) > 1 else 1)
        if are_years or are_even or (len(steps) > 3 and sum(map(_is_monotonic, rest)) < len(rest) / 2):
            return True
    low, high = np.fmin.reduce(rest), np.fmax.reduce(rest)
    margin = np.maximum(high - low, np.abs(high))
    return bool(((low - margin <= first) & (first <= high + margin)).mean() < 0.5)


def _magnitude(cell: str) -> float:
    """The cell's approximate value, for use before the column's decimal mark is known."""
    cell = _UNIT_SIGNS.sub("", cell)
    try:
        return float(re.sub(r"[' ]|[.,](?=.*[.,])", "", cell).replace(",", ".").replace("−", "-"))
    except ValueError:
        return math.nan


def _is_monotonic(numbers: Floats) -> bool:
    return bool((np.diff(numbers) > 0).all() or (np.diff(numbers) < 0).all())


def _is_units(cells: Cells, body: Sequence[Cells], used: set[int]) -> bool:
    """Whether a row has words or dashes where the others have numbers, and no value in a `used` column."""
    if has_values(cells) or not used:
        return False
    typed = _typed_columns(body, min(map(len, [cells, *body])))
    marks = {
        at
        for at in typed
        if (_shape(cells[at]) or cells[at] in _DASHES) and all(row[at] != cells[at] for row in body)
    }
    # A dash may also be a missing value. If the marks are all dashes, any other text makes the row data.
    if {cells[at] for at in marks} <= _DASHES:
        used = set(range(len(cells)))
    elif len(marks) == 1 and marks <= used:  # one odd cell, such as 3+, is left to the parser
        return False
    return bool(marks) and not any(_shape(cells[at]) for at in used - typed.keys())
