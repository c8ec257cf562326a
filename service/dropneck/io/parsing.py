"""Numbers, dates and times of day as people write them, and the style of a cell such as 1,234 or 01/02/2024.

A column is read in one style throughout, which `Styles` finds.
"""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dropneck.arrays import Floats
from dropneck.errors import RowError
from dropneck.model.columns import Column, Kind, seconds_since_midnight

POINT, COMMA = "point", "comma"
DAY_FIRST, MONTH_FIRST = "day-first", "month-first"

_SAMPLE = 32
_MAX_QUOTED = 40
_remembered = lru_cache(2**17)  # every chunk repeats the same days, and a day has 86,400 seconds

_NEGATIVES = (r"^[−–](.+)$", r"^\((.+)\)$", r"^(.+)-$")
_DAY_AND_CLOCK = r"^(?P<day>.{6,20}?)(?:[T ,]+(?P<clock>\d{1,2}:\d\d.{0,20}))?$"
_WORDED = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y")
# The shape of a day, and its formats once the separators are spaces. `{}` is the column's order.
_DAYS = {
    re.compile(r"\d{4}([-/.])\d\d?\1\d\d?"): ("%Y %m %d",),
    re.compile(r"\d\d?\. ?\d\d?\. ?\d{4}"): ("%d %m %Y",),
    re.compile(r"\d\d?([-/])\d\d?\1\d{4}"): ("{} %Y",),
    re.compile(r"\d\d?/\d\d?/\d\d"): ("{} %y",),
    re.compile(r"(\d\d?\W{1,2}[A-Za-z]{3,9}|[A-Za-z]{3,9}\W{1,2}\d\d?)\W{1,2}\d{2,4}"): _WORDED,
}


def _parse_numbers(text: pa.Array, style: str) -> Floats:
    if style == POINT:
        with suppress(pa.ArrowInvalid):
            return np.asarray(text.cast(pa.float64()))
    elif not _matches(text, r"[^\d,-]").any():
        with suppress(pa.ArrowInvalid):
            return np.asarray(pc.replace_substring(text, ",", ".").cast(pa.float64()))
    text = pc.utf8_normalize(text, "NFKC")  # full-width digits and no-break spaces
    for negative in _NEGATIVES:
        text = pc.replace_substring_regex(text, negative, r"-\1")
    mark, group = (".", "[, '’]") if style == POINT else (",", "[. '’]")
    whole = rf"([1-9]\d{{0,2}}({group}\d{{3}})+|\d+)"
    number = rf"(?i)^[+-]?(({whole}([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?|inf|infinity)$"
    text = pc.if_else(pc.match_substring_regex(text, number), text, None)
    text = pc.replace_substring(pc.replace_substring_regex(text, group, ""), mark, ".")
    return np.asarray(text.cast(pa.float64()))


def _parse_dates(text: pa.Array, style: str) -> Floats:
    """Microseconds since 1970 in UTC."""
    with suppress(pa.ArrowInvalid):
        text[:_SAMPLE].cast(pa.timestamp("us"))  # a cast is slow to fail, so a few cells go first
        return np.asarray(text.cast(pa.timestamp("us")).cast(pa.int64()), np.float64)
    day, clock = pc.extract_regex(text, _DAY_AND_CLOCK).flatten()
    return _microseconds(day, partial(_day, style=style)) + _microseconds(clock, _clock_with_zone)


def _parse_times(text: pa.Array, style: str) -> Floats:
    """Microseconds since midnight."""
    return _microseconds(text, _clock)


def _microseconds(text: pa.Array, seconds: Callable[[str], float]) -> Floats:
    coded = text.dictionary_encode()
    distinct = np.array([*map(seconds, coded.dictionary.to_pylist()), math.nan])
    return np.asarray(np.round(distinct * 1e6)[coded.indices.fill_null(-1).to_numpy()])


@_remembered
def _day(text: str, style: str) -> float:
    order = "%d %m" if style == DAY_FIRST else "%m %d"
    for each in next((formats for shape, formats in _DAYS.items() if shape.fullmatch(text)), ()):
        with suppress(ValueError):
            return (
                datetime.strptime(re.sub(r"\W+", " ", text), each.format(order))
                .replace(tzinfo=UTC)
                .timestamp()
            )
    return math.nan


_clock = _remembered(seconds_since_midnight)


@_remembered
def _clock_with_zone(text: str) -> float:
    text = "".join(text.split()).replace("UTC", "Z")
    try:
        moment = datetime.fromisoformat(f"1970-01-01T{text or '00'}")
    except ValueError:
        return math.nan if text.startswith("24") else _clock(text)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _matches(text: pa.Array, pattern: str) -> NDArray[np.bool_]:
    return np.asarray(pc.match_substring_regex(text, pattern).fill_null(False))


def quoted(text: pa.Array, row: int) -> str:
    cell = text[row].as_py()
    return repr(cell if len(cell) <= _MAX_QUOTED else f"{cell[:_MAX_QUOTED]}…")


@dataclass(frozen=True)
class Notation:
    kind: Kind
    noun: str
    example: str
    parse: Callable[[pa.Array, str], Floats]
    """Cells in one style, with NaN for those that it cannot read."""
    styles: tuple[str, ...] = ("",)
    styled: str = ""
    """Matches the cells that the styles may read differently."""
    ambiguous: str = ""
    """Matches those of them that both styles can read."""
    advice: str = ""

    def readable(self, text: pa.Array) -> NDArray[np.bool_]:
        """Which cells can be read in some style."""
        found = ~np.isnan(self.parse(text, self.styles[0]))
        if not found.all():
            found[~found] = ~np.isnan(self.parse(text.filter(~found), self.styles[-1]))
        return found

    def shown(self, text: pa.Array) -> str | None:
        """The style that reads more of the first cells that are not ambiguous."""
        for part in (text[:_SAMPLE], text) if self.styled else ():
            styled = part.filter(_matches(part, self.styled))
            telling = styled.filter(~_matches(styled, self.ambiguous))[:_SAMPLE]
            if len(telling):
                first = np.isnan(self.parse(telling, self.styles[0])).sum()
                second = np.isnan(self.parse(telling, self.styles[1])).sum() if first else len(telling)
                if first != second:
                    return self.styles[int(second < first)]
        return None

    def first_ambiguous(self, text: pa.Array) -> int | None:
        """A row to which the styles give different values."""
        rows = np.flatnonzero(_matches(text, self.ambiguous) if self.ambiguous else [])
        for some in (rows[:_SAMPLE], rows) if len(rows) else ():
            first, second = (self.parse(text.take(some), style) for style in self.styles)
            if (differs := np.abs(first - second) > 0).any():
                return int(some[differs.argmax()])
        return None


NUMBERS = Notation(
    "number",
    "a number",
    "-1234.5, with no unit",
    _parse_numbers,
    (POINT, COMMA),
    "[.,．，]",
    r"^[-+−–(＋－]?[1-9１-９][\d０-９]{0,2}[.,．，][\d０-９]{3}([eE][+-]?\d+)?[-)]?$",
    "could hold thousands or decimals; write the column with no thousands separator, and not with exactly "
    "three decimals: 1234 or 1.2340",
)
DATES = Notation(
    "date",
    "a date",
    "2024-03-31",
    _parse_dates,
    (DAY_FIRST, MONTH_FIRST),
    r"^\d\d?[-/]\d",
    r"^(0?\d|1[0-2])[-/](0?\d|1[0-2])[-/]",
    "could have the day or the month first; write the column's dates as 2024-03-31",
)
TIMES = Notation("time", "a time of day", "08:35 or 20:35:10", _parse_times)


@dataclass(eq=False)
class Styles:
    """The styles of the columns that are read together, remembered from chunk to chunk.

    A column's own cells decide, wherever in the file they are. Failing that, the style from training and
    those of the other columns do, unless they disagree.
    """

    scan: Callable[[], Iterable[Mapping[str, pa.Array]]] = tuple
    """Reads the text of those columns again from the start, in chunks."""
    usual: str | None = None
    """The decimal mark that usually goes with the file's separator."""
    trained: Mapping[str, Column] = field(default_factory=dict)
    settled: dict[tuple[Kind, str], str] = field(default_factory=dict)
    """The style of each column that has shown or needed one."""
    _scans: dict[Kind, tuple[dict[str, str], set[str]]] = field(default_factory=dict)

    def read(self, notation: Notation, text: pa.Array, name: str) -> Floats:
        """NaN where `text` is null. Any other cell has one reading, or raises a `RowError`."""
        key = notation.kind, name
        if key not in self.settled and (style := notation.shown(text) or self._settle(notation, text, name)):
            self.settled[key] = style
        values = notation.parse(text, self.settled.get(key, notation.styles[0]))
        if np.isnan(values).sum() == text.null_count:
            return values
        row = int((np.isnan(values) & np.asarray(text.is_valid())).argmax())
        if notation.readable(text[row : row + 1])[0]:
            problem = (
                f"is {notation.noun} in another style than the rest of the column; write them all one way"
            )
        else:
            problem = f"is not {notation.noun}; write it like {notation.example}, or empty the cell"
        raise RowError(f"{quoted(text, row)} {problem}", row, name)

    def _settle(self, notation: Notation, text: pa.Array, name: str) -> str | None:
        if (row := notation.first_ambiguous(text)) is None:
            return None
        shown, witnesses = self._scanned(notation)
        if name in shown:
            return shown[name]
        trained = self._trained_style(name)
        # Another column that is written as it was in training is no sign that this one has changed.
        others = {
            shown[each] for each in witnesses if not trained or shown[each] != self._trained_style(each)
        }
        style = others.pop() if len(others) == 1 else trained
        is_disputed = trained not in (None, style)
        if notation is NUMBERS:
            decimal = COMMA if _matches(text, "[,，]").any() else POINT  # reads the cell's mark as decimal
            if style is None and decimal == POINT and self.usual != COMMA:
                return POINT
            # The likelier reading of a mark is decimal, so thousands need the separator on their side.
            if style != decimal:
                is_disputed = self.usual == decimal or (is_disputed and self.usual != style)
            else:
                is_disputed = is_disputed and self.usual == trained
        if style is None or is_disputed:
            raise RowError(f"{quoted(text, row)} {notation.advice}", row, name)
        return style

    def _trained_style(self, name: str) -> str | None:
        return getattr(self.trained.get(name), "style", None)

    def _scanned(self, notation: Notation) -> tuple[dict[str, str], set[str]]:
        """The style that each column shows, and the columns that can speak for others."""
        if notation.kind not in self._scans:
            shown, witnesses = dict[str, str](), set[str]()
            for columns in self.scan():
                for name in columns.keys() - witnesses:
                    if name in self.trained and self.trained[name].kind != notation.kind:
                        continue
                    if style := notation.shown(columns[name]):
                        shown.setdefault(name, style)
                        if _is_witness(notation, columns[name], style):
                            witnesses.add(name)
            self._scans[notation.kind] = shown, witnesses
        return self._scans[notation.kind]


def _is_witness(notation: Notation, text: pa.Array, style: str) -> bool:
    """Whether a column holds dates or decimals. An ID such as 12.345.678 only looks like a number."""
    text = text.drop_null()[: _SAMPLE**2]
    has_decimals = _matches(text, "[.．]" if style == POINT else "[,，]").any()
    return bool(np.isfinite(notation.parse(text, style)).all() and (notation is DATES or has_decimals))
