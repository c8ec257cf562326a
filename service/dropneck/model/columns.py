"""The kinds of input column, and the number that a cell of each kind becomes in the encoder's input."""

import math
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, JsonValue

from dropneck.errors import RowError
from dropneck.model.record import Record

Cells = Sequence[Any] | NDArray[Any]

LARGEST = float(np.finfo(np.float32).max)
UNSEEN = -1.0
"""The number of any category that the model does not know."""
OUT_OF_RANGE = "expected a finite number within ±3.4e38"

_DECIMAL = re.compile(r"[+-]?([0-9]{1,24}(\.[0-9]{0,24})?|\.[0-9]{1,24})")
_NUMPY_SCALARS = (np.number, np.bool_, np.str_)
_PLAIN_NUMBERS = {float, int, type(None)}
_LONGEST_KEYED = 10_000  # normalising megabytes of text would hold the GIL for seconds
_EPOCH = np.datetime64(0, "s")
_TYPE_NAMES = {str: "a string", bool: "a boolean", list: "a list", dict: "an object", type(None): "null"}


def type_name(value: object) -> str:
    """A value's type as JSON calls it. Errors show this, never the value, so that they are safe to log."""
    if type(value) in (int, float):
        return "a number"
    return _TYPE_NAMES.get(type(value), f"a {type(value).__name__}")


def category_key(value: str | float | bool) -> str:
    """The spelling under which categories match: no case or spare spaces, and `020` as `20.0` as `20`."""
    text = " ".join(unicodedata.normalize("NFKC", str(value)).split()).casefold()
    if not _DECIMAL.fullmatch(text):
        return text
    plain = format(Decimal(text), "f")
    return plain.rstrip("0").rstrip(".") if "." in plain else plain


class _Column(Record):
    name: str
    has_gaps: bool = False
    """Whether training saw a missing value here."""

    def read(self, cells: Cells) -> NDArray[np.float64]:
        """One number a cell, and NaN for a gap (`None` or NaN)."""
        numbers = np.empty(len(cells))
        for row, cell in enumerate(cells):
            value = cell.item() if isinstance(cell, _NUMPY_SCALARS) else cell
            try:
                numbers[row] = math.nan if value is None or value != value else self._number(value)
            except ValueError as error:
                raise RowError(str(error), row, self.name) from None
        return numbers

    def _number(self, value: object) -> float:
        raise NotImplementedError


class _RangedColumn(_Column):
    """`low` and `high` enclose the training values and `typical` lies between; all three are rounded."""

    low: float
    high: float
    typical: float


class NumberColumn(_RangedColumn):
    kind: Literal["number"] = "number"

    def read(self, cells: Cells) -> NDArray[np.float64]:
        if isinstance(cells, np.ndarray) and cells.dtype.kind in "fiu":
            return cells.astype(np.float64, copy=False)
        if _PLAIN_NUMBERS.issuperset(map(type, cells)):
            with suppress(OverflowError):
                return np.array(cells, np.float64)
        return super().read(cells)

    def _number(self, value: object) -> float:
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise ValueError(f"expected a number, got {type_name(value)}")
        if abs(value) > LARGEST:
            raise ValueError(OUT_OF_RANGE)
        return value

    @property
    def example(self) -> JsonValue:
        return int(self.typical) if self.typical.is_integer() and abs(self.typical) < 2**53 else self.typical


class DateColumn(_RangedColumn):
    """Seconds since 1970 in UTC. A time without a zone counts as UTC."""

    kind: Literal["date"] = "date"

    def read(self, cells: Cells) -> NDArray[np.float64]:
        if isinstance(cells, np.ndarray) and cells.dtype.kind == "M":
            seconds: NDArray[np.float64] = (cells - _EPOCH) / np.timedelta64(1, "s")
            return seconds
        return super().read(cells)

    def _number(self, value: object) -> float:
        if not isinstance(value, str | date | np.datetime64):
            raise ValueError(f"expected an ISO 8601 date such as 2024-03-31, got {type_name(value)}")
        try:
            moment = datetime.fromisoformat(str(value).strip())
        except ValueError:
            raise ValueError("expected an ISO 8601 date such as 2024-03-31 or 2024-03-31T09:30:00Z") from None
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()

    @property
    def example(self) -> JsonValue:
        return str(np.datetime64(int(self.typical), "s"))


class BooleanColumn(_Column):
    """0 for false and 1 for true."""

    kind: Literal["boolean"] = "boolean"

    def _number(self, value: object) -> float:
        if not isinstance(value, bool):
            raise ValueError(f"expected true or false, got {type_name(value)}")
        return value

    @property
    def example(self) -> JsonValue:
        return True


class CategoryColumn(_Column):
    """A category's position in `categories`, or −1. Blank text is a gap."""

    kind: Literal["category"] = "category"
    categories: tuple[str, ...] = Field(min_length=1)

    @cached_property
    def _positions(self) -> dict[str, int]:
        """Each category under its key, and under its own spelling, which spares most cells the key."""
        spelled = {category: position for position, category in enumerate(self.categories)}
        return spelled | {category_key(category): position for category, position in spelled.items()}

    def read(self, cells: Cells) -> NDArray[np.float64]:
        with suppress(KeyError, TypeError):
            return np.fromiter(map(self._positions.__getitem__, cells), np.float64, len(cells))
        return super().read(cells)

    def _number(self, value: object) -> float:
        if not isinstance(value, str | int | float):
            raise ValueError(f"expected a category, got {type_name(value)}")
        if value in self._positions:
            return self._positions[str(value)]
        if not isinstance(value, str) and abs(value) > LARGEST:
            raise ValueError(OUT_OF_RANGE)
        if isinstance(value, str) and len(value) > _LONGEST_KEYED:
            return UNSEEN
        key = category_key(value)
        return self._positions.get(key, UNSEEN) if key else math.nan

    @property
    def example(self) -> JsonValue:
        return self.categories[0]


Column = Annotated[NumberColumn | DateColumn | BooleanColumn | CategoryColumn, Field(discriminator="kind")]
