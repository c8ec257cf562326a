"""Numbers, dates and times of day as people write them, and the style of a cell such as 1,234 or 01/02/2024.

A column is read in one style and one unit throughout, which `Styles` finds. An amount of money is its number,
a percentage is a fraction, and a duration is a number of seconds.
"""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache, partial
from operator import mul

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dropneck.arrays import Floats
from dropneck.errors import RowError
from dropneck.model.columns import DAY, Column, Kind, NumberColumn, seconds_since_1970, seconds_since_midnight

POINT, COMMA = "point", "comma"
DAY_FIRST, MONTH_FIRST = "day-first", "month-first"

_SAMPLE = 32
_MAX_QUOTED = 40
_remembered = lru_cache(2**17)  # every chunk repeats the same days, and a day has 86,400 seconds

_NEGATIVES = (r"^[−–](.+)$", r"^\((.+)\)$", r"^(.+)-$")
_CURRENCY = r"[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|BRL|MXN|kr|zł|Kč"
_UNIT = rf"(?P<unit>%|{_CURRENCY})"
_LARGEST_PLAIN = {"%": 1, "h:mm": 0, "h:mm:ss": 0}  # beside these units, 7 could be 7% or 7 minutes
_MAY_HAVE_UNIT = r"[^\d.,eE+ -]"
# Either mark could be a decimal mark. But in money such as $65,000 or 65.000 €, it separates thousands.
_MONEY_IN_THOUSANDS = {POINT: rf"({_CURRENCY}).*,", COMMA: rf"\..*({_CURRENCY})"}
_DURATION = re.compile(r"(?:(-?\d{1,9}) days?,? )?([+-]?)(\d{1,9})((?::[0-5]\d){1,2})(?:([.,])(\d+))?")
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
    if not _matches(text, _MAY_HAVE_UNIT).any():
        return _parse_decimals(text, style)
    numbers = _parse_decimals(_without_unit(text), style, _matches(text, "%"))
    durations = pc.if_else(_matches(text, r"^[^:]{1,25}:\d\d"), text, None)
    return np.fmin(numbers, _microseconds(durations, partial(_duration, style=style)) / 1e6)


def _without_unit(text: pa.Array) -> pa.Array:
    """A currency or a percent sign stands before or after the number, inside or outside its minus."""
    text = pc.replace_substring_regex(text, rf"^(({_CURRENCY}) +-|- +({_CURRENCY}))$", "0")  # in accounting
    sides = rf"^([-+−–(]?) *{_UNIT} *(.+)$|^(.+?) *(?:%|{_CURRENCY})([-)]?)$"
    return pc.replace_substring_regex(text, sides, r"\1\3\4\5")


def _parse_decimals(text: pa.Array, style: str, are_percentages: NDArray[np.bool_] | None = None) -> Floats:
    for negative in _NEGATIVES:
        text = pc.replace_substring_regex(text, negative, r"-\1")
    if are_percentages is not None:  # dividing by 100 would not give exactly the 0.011 that a sheet stores
        text = pc.if_else(are_percentages, pc.replace_substring_regex(text, "^.+$", r"\0e-2"), text)
    mark, group = (".", "[, '’]") if style == POINT else (",", "[. '’]")
    lakhs = r"|[1-9]\d?(,\d\d)+,\d{3}" if style == POINT else ""
    whole = rf"([1-9]\d{{0,2}}({group}\d{{3}})+{lakhs}|\d+)"
    number = rf"(?i)^[+-]?(({whole}([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?|inf|infinity)$"
    text = pc.if_else(pc.match_substring_regex(text, number), text, None)
    text = pc.replace_substring(pc.replace_substring_regex(text, group, ""), mark, ".")
    return np.asarray(text.cast(pa.float64()))


def _duration(text: str, style: str) -> float:
    """Seconds of `24:33:40`, `24:33` (hours and minutes), `2:03.5` (minutes) or `1 days 00:33:40`."""
    if (match := _DURATION.fullmatch(text.replace("−", "-"))) is None:
        return math.nan
    days, sign, first, rest, mark, fraction = match.groups()
    if mark not in (None, "." if style == POINT else ","):
        return math.nan
    parts = [int(first), *map(int, rest[1:].split(":"))]
    scales = (60, 1) if mark and len(parts) == 2 else (3600, 60, 1)
    seconds = sum(map(mul, parts, scales)) + float(f"0.{fraction or 0}")
    return float(DAY * int(days or 0) + (-seconds if sign == "-" else seconds))


def _units(text: pa.Array) -> pa.Array:
    """The unit of each cell of numbers: a currency, `%`, `h:mm`, `h:mm:ss` or null.

    Durations of two parts are kept apart from longer ones, since beside `1:02:03`, `45:30` is minutes.
    """
    text = pc.utf8_normalize(text, "NFKC")
    (units,) = pc.extract_regex(text, _UNIT).flatten()
    units = pc.if_else(_matches(text, ":"), "h:mm:ss", units)
    return pc.if_else(_matches(text, r"^[^:]*:\d\d$"), "h:mm", units)


def _parse_dates(text: pa.Array, style: str) -> Floats:
    """Microseconds since 1970 in UTC."""
    with suppress(pa.ArrowInvalid):
        text[:_SAMPLE].cast(pa.timestamp("us"))  # a cast is slow to fail, so a few cells go first
        return np.asarray(text.cast(pa.timestamp("us")).cast(pa.int64()), np.float64)
    day, clock = pc.extract_regex(text, _DAY_AND_CLOCK).flatten()
    found = _microseconds(day, partial(_day, style=style)) + _microseconds(clock, _clock_with_zone)
    # The rarer forms of ISO 8601, such as 20240331T0930, which a request may hold too.
    is_left = np.isnan(found) & _matches(text, r"^\d{4}")
    found[is_left] = _microseconds(text.filter(is_left), seconds_since_1970)
    return found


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
            day = datetime.strptime(re.sub(r"\W+", " ", text), each.format(order)).replace(tzinfo=UTC)
            return day.timestamp()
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
    "-1234.5, $5, 12.5% or 1:02:03",
    _parse_numbers,
    (POINT, COMMA),
    "[.,．，]",
    r"^[^\d０-９]*[1-9１-９][\d０-９]{0,2}[.,．，][\d０-９]{3}([eE][+-]?\d+)?[^\d０-９]*$",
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
    units: dict[str, str] = field(default_factory=dict)
    """The unit of each column of numbers that has shown one."""
    _scans: dict[Kind, tuple[dict[str, str], set[str]]] = field(default_factory=dict)

    def read(self, notation: Notation, text: pa.Array, name: str) -> Floats:
        """NaN where `text` is null. Any other cell has one reading, or raises a `RowError`."""
        key = notation.kind, name
        if key not in self.settled and (style := notation.shown(text) or self._settle(notation, text, name)):
            self.settled[key] = style
        values = notation.parse(text, self.settled.get(key, notation.styles[0]))
        if np.isnan(values).sum() == text.null_count:
            if notation is NUMBERS and _matches(text, _MAY_HAVE_UNIT).any():
                self._check_units(text, values, name)
            return values
        row = int((np.isnan(values) & np.asarray(text.is_valid())).argmax())
        if notation.readable(text[row : row + 1])[0]:
            problem = (
                f"is {notation.noun} in another style than the rest of the column; write them all one way"
            )
        else:
            problem = f"is not {notation.noun}; write it like {notation.example}, or empty the cell"
        raise RowError(f"{quoted(text, row)} {problem}", row, name)

    def _check_units(self, text: pa.Array, values: Floats, name: str) -> None:
        """Refuse a second unit in the column. Plain numbers may stand beside those that have the unit."""

        def refuse(rows: NDArray[np.bool_], problem: str) -> None:
            if rows.any():
                raise RowError(f"{quoted(text, int(rows.argmax()))} {problem}", int(rows.argmax()), name)

        units, column = _units(text), self.trained.get(name)
        if units.null_count == len(units):
            return
        has_unit = np.asarray(units.is_valid())
        first = int(has_unit.argmax())
        trained = column.unit if isinstance(column, NumberColumn) else None
        unit = self.units.setdefault(name, trained or units[first].as_py())
        where = "the model was trained on" if trained else "earlier cells are in"
        refuse(
            np.asarray(pc.not_equal(units, unit).fill_null(False)),
            f"is in another unit, as {where} {unit!r}; write the whole column in that one",
        )
        if not isinstance(column, NumberColumn):  # no training range says what a plain number means
            is_ambiguous = ~has_unit & (np.abs(values) > _LARGEST_PLAIN.get(unit, math.inf))
            refuse(is_ambiguous, f"has no unit, unlike {quoted(text, first)}; write them all one way")
        elif unit == "%" and not trained and abs(column.typical) > 1:
            usual = f"the model was trained on plain numbers such as {column.example}"
            refuse(has_unit, f"would be read as a fraction, and {usual}; write it without the %")

    def _settle(self, notation: Notation, text: pa.Array, name: str) -> str | None:
        """The style of a chunk whose own cells show none, or `None` if every style reads them alike.

        The evidence is the rest of the column, the other columns, the style from training and the file's
        separator. A file that mixes styles is refused, such as one with semicolons and both `1.5` and `1,5`.
        """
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
            thousands = POINT if decimal == COMMA else COMMA
            if _matches(text[row : row + 1], _MONEY_IN_THOUSANDS[thousands])[0]:
                if thousands in (style, trained) or (style is None and self.usual != decimal):
                    return thousands
                style = trained  # other columns are not enough to make $65,000 a small amount
            elif style is None and not _matches(text[row : row + 1], _CURRENCY)[0]:
                style = POINT if decimal == POINT and self.usual != COMMA else None
            # A lone mark is usually decimal. Read it as thousands only if the file's separator agrees.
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
        """The style that each column shows, and the columns whose style is evidence for other columns."""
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
