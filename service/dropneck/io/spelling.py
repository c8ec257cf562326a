"""Which way a file writes its numbers and dates, where a cell alone cannot say: 1,234 or 01/02/2024.

A column is read in one style throughout. Its own cells decide; failing that, the rest of the file does.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dropneck.errors import RowError
from dropneck.io.dates import DAY_FIRST, MONTH_FIRST, parse_dates
from dropneck.io.numbers import COMMA, POINT, parse_numbers

Values = NDArray[np.float64]

_GLANCE = 32
_SHOWN = 40


@dataclass(frozen=True)
class Notation:
    noun: str
    parse: Callable[[pa.Array, str], Values]
    styles: tuple[str, str]
    telling: str
    """A pattern without which both styles read a cell alike."""
    plain: str
    doubt: str

    def readable(self, text: pa.Array) -> NDArray[np.bool_]:
        """Which cells can be read in either style."""
        found = ~np.isnan(self.parse(text, self.styles[0]))
        if not found.all():
            found[~found] = ~np.isnan(self.parse(text.filter(~found), self.styles[1]))
        return found

    def readings(self, text: pa.Array, styles: Sequence[str]) -> dict[str, Values]:
        """The cells in each style that can read them all."""
        likely = [style for style in styles if self._reads_all(text[:_GLANCE], style) is not None]
        readings = {style: self._reads_all(text, style) for style in likely}
        return {style: values for style, values in readings.items() if values is not None}

    def _reads_all(self, text: pa.Array, style: str) -> Values | None:
        values = self.parse(text, style)
        return values if np.isnan(values).sum() == text.null_count else None


NUMBERS = Notation(
    "a number",
    parse_numbers,
    (POINT, COMMA),
    "[.,．，]",
    "-1234.5, with no unit",
    "could hold thousands or decimals; write the column with no thousands separator, and not with exactly "
    "three decimals: 1234 or 1.2340",
)
DATES = Notation(
    "a date",
    parse_dates,
    (DAY_FIRST, MONTH_FIRST),
    r"^\d\d?[-/]",
    "2024-03-31",
    "could have the day or the month first; write the column's dates as 2024-03-31",
)


class Spelling:
    """One file's styles, remembered from chunk to chunk.

    `scan` reads the file again from its start, and gives the text columns of each chunk.
    `plain_point` says whether 1.234 has decimals when nothing in the file tells.
    """

    def __init__(self, scan: Callable[[], Iterable[Iterable[pa.Array]]] = tuple, plain_point: bool = True):
        self._scan = scan
        self._plain_point = plain_point
        self._of_column: dict[tuple[Notation, str], str] = {}
        self._of_file: dict[Notation, str | None] = {}

    def read(self, notation: Notation, text: pa.Array, column: str) -> Values:
        """NaN where `text` is null. Any other cell has one reading, or raises a `RowError`."""
        known = self._of_column.get((notation, column))
        telling = known is None and pc.any(pc.match_substring_regex(text, notation.telling)).as_py()
        styles = notation.styles if telling else [known or notation.styles[0]]
        readings = notation.readings(text, styles)
        if not readings:
            raise _unreadable(notation, text, styles, column)
        style, *others = readings
        if others:
            differs = np.abs(readings[style] - readings[others[0]]) > 0
            if not differs.any():
                return readings[style]
            style = self._settle(notation, text, int(differs.argmax()), column)
        if telling:
            self._of_column[notation, column] = style
        return readings[style]

    def _settle(self, notation: Notation, text: pa.Array, row: int, column: str) -> str:
        if notation not in self._of_file:
            self._of_file[notation] = self._style_elsewhere(notation)
        if style := self._of_file[notation]:
            return style
        if notation is NUMBERS and self._plain_point and not pc.any(pc.match_substring(text, COMMA)).as_py():
            return POINT
        raise RowError(f"{quoted(text, row)} {notation.doubt}", row, column)

    def _style_elsewhere(self, notation: Notation) -> str | None:
        for columns in self._scan():
            fitting = [list(notation.readings(text, notation.styles)) for text in columns]
            if styles := {each[0] for each in fitting if len(each) == 1}:
                return styles.pop() if len(styles) == 1 else None
        return None


def quoted(text: pa.Array, row: int) -> str:
    cell = text[row].as_py()
    return repr(cell if len(cell) <= _SHOWN else f"{cell[:_SHOWN]}…")


def _unreadable(notation: Notation, text: pa.Array, styles: Sequence[str], column: str) -> RowError:
    present = text.is_valid().to_numpy(zero_copy_only=False)
    failures = min(
        (np.isnan(notation.parse(text, style)) & present for style in styles), key=np.count_nonzero
    )
    row = int(failures.argmax())
    if notation.readable(text[row : row + 1])[0]:
        problem = f"is {notation.noun} in another style than the rest of the column; write them all one way"
    else:
        problem = f"is not {notation.noun}; write it like {notation.plain}, or empty the cell"
    return RowError(f"{quoted(text, row)} {problem}", row, column)
