"""The kinds of input column, and the number that a cell of each kind becomes in the encoder's input."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time
from decimal import Decimal
from functools import cached_property
from operator import not_
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, JsonValue

from dropneck.errors import RowError
from dropneck.model.record import Record

Cells = Sequence[Any] | NDArray[Any]
Kind = Literal["number", "category", "date", "time", "boolean"]

LARGEST = float(np.finfo(np.float32).max)
UNSEEN = -1.0
"""The number that stands for a category which the model does not know."""
OUT_OF_RANGE = "expected a finite number within ±3.4e38"
DAY = 86_400.0
SOFT_LIMIT = 5.0
"""Standardised numbers are squashed smoothly into ±5, which limits outliers and preserves their order."""
ROWS_FOR_STATISTICS = 8192

_DECIMAL = re.compile(r"[+-]?([0-9]{1,24}(\.[0-9]{0,24})?|\.[0-9]{1,24})")
_CLOCK = re.compile(
    r"([0-9]{1,2})[:h]([0-5][0-9])(?::([0-5][0-9](?:\.[0-9]{1,9})?))? ?(?:([ap])\.?m\.?)?", re.I
)
_NUMPY_SCALARS = (np.number, np.bool_, np.str_)
_MAY_BE_NAN = (float, np.generic, Decimal, datetime)  # pandas' NaT is a datetime
_DATES = (str, date, np.datetime64)
_PLAIN_NUMBERS = {float, int, type(None)}
_MAX_KEY_LENGTH = 10_000  # normalising megabytes of text would hold the GIL for seconds
_MAX_COMPARED_LENGTH = 200
_MIN_SIMILARITY = 0.3
_EPOCH = np.datetime64(0, "s")
_TYPE_NAMES = {str: "a string", bool: "a boolean", list: "a list", dict: "an object", type(None): "null"}


def type_name(value: object) -> str:
    """A value's type as JSON calls it. Errors show this, never the value, so that they are safe to log."""
    if type(value) in (int, float):
        return "a number"
    return _TYPE_NAMES.get(type(value), f"a {type(value).__name__}")


def is_missing(value: object) -> bool:
    """Whether it is `None`, NaN, NaT or pandas' NA. The last is known by name, since pandas may be absent."""
    if isinstance(value, _MAY_BE_NAN):
        return bool(value != value)
    return value is None or type(value).__name__ == "NAType"


def category_key(value: str | float | bool) -> str:
    """The spelling under which categories match: no case or spare spaces, and `020` as `20.0` as `20`."""
    text = " ".join(unicodedata.normalize("NFKC", str(value)).split()).casefold()
    if not _DECIMAL.fullmatch(text):
        return text
    plain = format(Decimal(text), "f")
    return plain.rstrip("0").rstrip(".") if "." in plain else plain


def spelling_index(spellings: Sequence[Any]) -> dict[str, int]:
    """Each category's position, under its exact text and under its `category_key`.

    Look a cell up by its text first, so that `a` and `A` stay apart where both are categories.
    """
    numbered = list(enumerate(map(str, spellings)))
    return {category_key(text): at for at, text in reversed(numbered)} | {text: at for at, text in numbered}


def seconds_since_1970(text: str) -> float:
    """Parse an ISO 8601 date, which is in UTC unless it has a zone. Any other text gives NaN."""
    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError:
        return math.nan
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def seconds_since_midnight(text: str) -> float:
    """Parse a time such as `08:35`, `8h35`, `8:35:10.5` or `8:35 pm`. Any other text gives NaN."""
    match = _CLOCK.fullmatch(text.strip())
    if match is None:
        return math.nan
    hours, half = int(match[1]), (match[4] or "").lower()
    if half:
        if not 1 <= hours <= 12:
            return math.nan
        hours = hours % 12 + (12 if half == "p" else 0)
    seconds = 3600 * hours + 60 * int(match[2]) + float(match[3] or 0)
    return seconds % DAY if seconds <= DAY else math.nan  # 24:00 is midnight


def centre_and_spread(cells: NDArray[Any]) -> tuple[float, float]:
    """The median, and a robust estimate of the standard deviation.

    Outliers affect the estimate only if no other value varies.
    """
    values = cells[~np.isnan(cells)].astype(np.float64)
    if not len(values):
        return 0.0, 1.0
    sample = np.sort(values[:: 1 + len(values) // ROWS_FOR_STATISTICS])
    low, centre, high = np.interp([0.01, 0.5, 0.99], np.linspace(0, 1, len(sample)), sample)
    deviations = np.abs(sample.clip(low, high) - centre)
    if not deviations.any():
        return centre, float(values.std()) or 1.0
    # The cap is for a stand-in value such as 1e30 that is too common to be trimmed.
    return centre, min(1.25 * deviations.mean(), 100 * np.median(deviations[deviations > 0]))


def positions_among(cells: Sequence[Any], categories: Iterable[Any]) -> NDArray[np.int64]:
    """Each cell's position in `categories`, or −1."""
    index = spelling_index(list(categories))
    found = {cell: index.get(str(cell), index.get(category_key(cell), -1)) for cell in set(cells)}
    found[None] = -1
    return np.fromiter(map(found.__getitem__, cells), np.int64, len(cells))


def read_numbers(cells: Cells, column: str) -> NDArray[np.float64]:
    """The cells as float64, with NaN for a missing value. Text and booleans are refused."""
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "fiu":
        return cells.astype(np.float64, copy=False)
    if _PLAIN_NUMBERS.issuperset(map(type, cells)):
        with suppress(OverflowError):
            return np.array(cells, np.float64)
    return _read_each(cells, column, _plain_number)


def written_number(number: float) -> int | float:
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def _plain_number(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError(f"expected a number, got {type_name(value)}")
    if abs(value) > LARGEST:
        raise ValueError(OUT_OF_RANGE)
    return value


def _read_each(cells: Cells, column: str, number: Callable[[object], float]) -> NDArray[np.float64]:
    """`number` converts a value that is not missing, or raises `ValueError` with the reason."""
    numbers = np.empty(len(cells))
    for row, cell in enumerate(cells):
        # numpy counts a timedelta64 as a number, and its `item` may be nanoseconds.
        value = cell.item() if isinstance(cell, _NUMPY_SCALARS) and cell.dtype.kind != "m" else cell
        try:
            # Most cells here are text or `None`, for which the slower `is_missing` is not needed.
            is_gap = value is None or (type(value) is not str and is_missing(value))
            numbers[row] = math.nan if is_gap else number(value)
        except ValueError as error:
            raise RowError(str(error), row, column) from None
    return numbers


class _Column(Record):
    name: str
    has_gaps: bool = False
    """Whether training saw a missing value here."""

    def read(self, cells: Cells) -> NDArray[np.float64]:
        """One number a cell, and NaN for a missing value (see `is_missing`)."""
        return _read_each(cells, self.name, self._number)

    def _number(self, value: object) -> float:
        raise NotImplementedError

    def written(self, number: float) -> JsonValue:
        """The cell that is read as this number, as a request would write it."""
        raise NotImplementedError


class RangedColumn(_Column):
    """`low` and `high` enclose the training values and `typical` lies between; all three are rounded."""

    low: float
    high: float
    typical: float

    @property
    def example(self) -> JsonValue:
        return self.written(self.typical)

    @property
    def ends(self) -> tuple[float, float]:
        """The training range as messages and the model's description show it."""
        return self.low, self.high

    @property
    def range_text(self) -> str:
        return " to ".join(str(self.written(end)) for end in self.ends)


class NumberColumn(RangedColumn):
    kind: Literal["number"] = "number"
    floor: float = Field(0, ge=0)
    """A tenth of the least training value, rounded, if all were positive. It reveals a change of unit."""
    style: Literal["point", "comma"] | None = None
    """The decimal mark that the training file showed."""
    unit: str | None = Field(None, exclude_if=not_)
    """The currency, `%`, `h:mm` or `h:mm:ss` that the training file showed. Text in another is refused."""

    def read(self, cells: Cells) -> NDArray[np.float64]:
        return read_numbers(cells, self.name)

    @property
    def ends(self) -> tuple[float, float]:
        return max(self.low, float(f"{10 * self.floor:.12g}") or self.low), self.high

    def written(self, number: float) -> JsonValue:
        return written_number(number)

    @property
    def range_text(self) -> str:
        return " to ".join(f"{end:,.12g}" for end in self.ends)


class DateColumn(RangedColumn):
    """Seconds since 1970 in UTC. A time without a zone counts as UTC."""

    kind: Literal["date"] = "date"
    style: Literal["day-first", "month-first"] | None = None
    """The order that the training file showed, in dates such as 13/04/2023."""
    is_date_only: bool = Field(False, exclude_if=not_)
    """Whether no training value had a time of day."""

    def read(self, cells: Cells) -> NDArray[np.float64]:
        if isinstance(cells, np.ndarray) and cells.dtype.kind == "M":
            seconds: NDArray[np.float64] = (cells - _EPOCH) / np.timedelta64(1, "s")
            return seconds
        return super().read(cells)

    def _number(self, value: object) -> float:
        if not isinstance(value, _DATES):
            raise ValueError(f"expected an ISO 8601 date such as 2024-03-31, got {type_name(value)}")
        if math.isnan(seconds := seconds_since_1970(str(value))):
            raise ValueError("expected an ISO 8601 date such as 2024-03-31 or 2024-03-31T09:30:00Z")
        return seconds

    def written(self, number: float) -> JsonValue:
        moment = str(np.datetime64(int(number), "s"))
        return moment[:10] if self.is_date_only else moment

    @property
    def range_text(self) -> str:
        return " to ".join(str(self.written(end))[:10] for end in self.ends)


class TimeColumn(RangedColumn):
    """A time of day, as seconds since midnight."""

    kind: Literal["time"] = "time"

    def read(self, cells: Cells) -> NDArray[np.float64]:
        if isinstance(cells, np.ndarray) and cells.dtype.kind == "m":
            seconds: NDArray[np.float64] = cells / np.timedelta64(1, "s")
            if (is_bad := (seconds < 0) | (seconds > DAY)).any():
                raise RowError("expected a time of day, from 0 to 24 hours", int(is_bad.argmax()), self.name)
            return seconds % DAY
        return super().read(cells)

    def _number(self, value: object) -> float:
        if not isinstance(value, str | time):
            raise ValueError(f"expected a time of day such as 08:35, got {type_name(value)}")
        if math.isnan(seconds := seconds_since_midnight(str(value))):
            raise ValueError("expected a time of day such as 08:35 or 20:35:10")
        return seconds

    def written(self, number: float) -> JsonValue:
        return str(np.datetime64(int(min(number, DAY - 1)), "s"))[-8:]


class BooleanColumn(_Column):
    """0 for false and 1 for true."""

    kind: Literal["boolean"] = "boolean"

    def read(self, cells: Cells) -> NDArray[np.float64]:
        is_plain = {bool, type(None)}.issuperset(map(type, cells))
        return np.array(cells, np.float64) if is_plain else super().read(cells)

    def _number(self, value: object) -> float:
        if not isinstance(value, bool):
            raise ValueError(f"expected true or false, got {type_name(value)}")
        return value

    def written(self, number: float) -> JsonValue:
        return bool(number)

    @property
    def example(self) -> JsonValue:
        return True


class CategoryColumn(_Column):
    """A category's position in `categories`, or −1. Blank text is a missing value."""

    kind: Literal["category"] = "category"
    categories: tuple[str, ...]
    has_other: bool = False
    """Whether all text that is not in `categories` counts as one more category, and not as unseen."""

    @cached_property
    def _positions(self) -> dict[str, int]:
        return spelling_index(self.categories)

    @cached_property
    def _bigrams(self) -> list[set[str]]:
        return list(map(_bigrams, self.categories))

    def nearest(self, cell: object) -> str | None:
        """The category that is spelled most like the cell, if any is close.

        It is Dice's coefficient on pairs of letters, since difflib would take longer than the whole request.
        """
        own = _bigrams(str(cell))
        scores = [2 * len(own & other) / (len(own) + len(other)) for other in self._bigrams]
        best = max(scores, default=0)
        return self.categories[scores.index(best)] if best >= _MIN_SIMILARITY else None

    def read(self, cells: Cells) -> NDArray[np.float64]:
        with suppress(KeyError, TypeError):
            return np.fromiter(map(self._positions.__getitem__, cells), np.float64, len(cells))
        return super().read(cells)

    def _number(self, value: object) -> float:
        if not isinstance(value, str | int | float):
            raise ValueError(f"expected a category, got {type_name(value)}")
        if not isinstance(value, str) and abs(value) > LARGEST:
            raise ValueError(OUT_OF_RANGE)
        text = str(value).strip()
        if text in self._positions:
            return self._positions[text]
        other = len(self.categories) if self.has_other else UNSEEN
        if len(text) > _MAX_KEY_LENGTH:
            return other
        key = category_key(text)
        return self._positions.get(key, other) if key else math.nan

    def written(self, number: float) -> JsonValue:
        return self.categories[int(number)] if 0 <= number < len(self.categories) else "(another)"

    @property
    def example(self) -> JsonValue:
        return "any text" if self.has_other else self.categories[0]


class TextColumn(_Column):
    """Its cells are never one number each, so a block other than `ColumnsBlock` reads them."""

    kind: Literal["text"] = "text"
    example: ClassVar[str] = "This is an example of a text."


class PictureColumn(_Column):
    """Each cell is a picture. As with a text, a block of its own reads them."""

    kind: Literal["picture"] = "picture"
    example: ClassVar[str] = (
        "iVBORw0KGgoAAAANSUhEUgAAAAgAAAAICAIAAABLbSncAAAAKUlEQVR42mOs2PKBARtgQuM3afg0afhgkYADRmKNggOWI4/CSNOB"
        "UwIAagUIMTCb7vIAAAAASUVORK5CYII="
    )
    """A PNG file of 8 × 8 pixels."""


class VectorColumn(_Column):
    """Each cell is a list of `size` numbers. As with a text, a block of its own reads them."""

    kind: Literal["vector"] = "vector"
    size: int

    @property
    def example(self) -> JsonValue:
        return [0] * self.size


Column = Annotated[
    NumberColumn
    | CategoryColumn
    | DateColumn
    | TimeColumn
    | BooleanColumn
    | TextColumn
    | PictureColumn
    | VectorColumn,
    Field(discriminator="kind"),
]


def _bigrams(text: str) -> set[str]:
    padded = f" {category_key(text[:_MAX_COMPARED_LENGTH])} "
    return {padded[at : at + 2] for at in range(len(padded) - 1)}


def level_count(column: Column) -> int:
    """How many values a category or a boolean has, a missing one included; 0 for any other kind."""
    if isinstance(column, CategoryColumn):
        return len(column.categories) + column.has_other + column.has_gaps
    return 2 + column.has_gaps if isinstance(column, BooleanColumn) else 0
