"""Numbers and dates as people write them."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dropneck.errors import RowError

POINT, COMMA = ".", ","

_NEGATIVES = (r"^[−–](.+)$", r"^\((.+)\)$", r"^(.+)-$")


def parse_numbers(text: pa.Array, mark: str) -> NDArray[np.float64]:
    """The numbers that have `mark` before their decimals, and NaN for every other cell."""
    if mark == POINT:
        try:
            return _floats(text)
        except pa.ArrowInvalid:
            pass
    text = pc.utf8_normalize(text, "NFKC")  # full-width digits and no-break spaces
    for negative in _NEGATIVES:
        text = pc.replace_substring_regex(text, negative, r"-\1")
    group = f"[{COMMA if mark == POINT else POINT} '’]"
    whole = rf"([1-9]\d{{0,2}}({group}\d{{3}})+|\d+)"
    number = rf"(?i)^[+-]?(({whole}([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?|inf|infinity)$"
    text = pc.if_else(pc.match_substring_regex(text, number), text, None)
    return _floats(pc.replace_substring(pc.replace_substring_regex(text, group, ""), mark, POINT))


def _floats(text: pa.Array) -> NDArray[Any]:
    numbers: NDArray[Any] = text.cast(pa.float64()).to_numpy(zero_copy_only=False)
    return numbers


DAY_FIRST, MONTH_FIRST = "%d %m", "%m %d"

_PARTS = r"^(?P<day>.{6,20}?)(?:[T ,]+(?P<time>\d{1,2}:\d\d.{0,20}))?$"
_WORDED = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y")
# The shape of a day, and its readings once the separators are spaces. `{}` is the file's order.
_DAYS = {
    re.compile(r"\d{4}([-/.])\d\d?\1\d\d?"): ("%Y %m %d",),
    re.compile(r"\d\d?\. ?\d\d?\. ?\d{4}"): ("%d %m %Y",),
    re.compile(r"\d\d?([-/])\d\d?\1\d{4}"): ("{} %Y",),
    re.compile(r"\d\d?/\d\d?/\d\d"): ("{} %y",),
    re.compile(r"(\d\d?\W{1,2}[A-Za-z]{3,9}|[A-Za-z]{3,9}\W{1,2}\d\d?)\W{1,2}\d{2,4}"): _WORDED,
}
_TIMES = ("%H:%M", "%H:%M:%S", "%I:%M%p", "%I:%M:%S%p")


def parse_dates(text: pa.Array, order: str) -> NDArray[np.float64]:
    """Microseconds since 1970 in UTC, and NaN for every cell that is no date in this `order`."""
    day, time = pc.extract_regex(text, _PARTS).flatten()
    return _each_distinct(day, partial(_day, order=order)) + _each_distinct(time, _time)


def _each_distinct(text: pa.Array, parse: Callable[[str], float]) -> NDArray[np.float64]:
    coded = text.dictionary_encode()
    seconds = np.array([*map(parse, coded.dictionary.to_pylist()), math.nan])
    microseconds: NDArray[np.float64] = np.round(seconds * 1e6)[coded.indices.fill_null(-1).to_numpy()]
    return microseconds


def _day(text: str, order: str) -> float:
    formats = next((formats for shape, formats in _DAYS.items() if shape.fullmatch(text)), ())
    return _seconds(re.sub(r"\W+", " ", text), [each.format(order) for each in formats])


def _time(text: str) -> float:
    text = text.replace(" ", "").replace("UTC", "Z")
    try:
        moment = datetime.fromisoformat(f"1970-01-01T{text or '00'}")
    except ValueError:
        return _seconds(f"1970 {text}", [f"%Y {each}" for each in _TIMES])
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _seconds(text: str, formats: Iterable[str]) -> float:
    for each in formats:
        try:
            return datetime.strptime(text, each).replace(tzinfo=UTC).timestamp()
        except ValueError:
            continue
    return math.nan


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
