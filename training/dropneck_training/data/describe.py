"""What a manifest says of a table's column, from training rows alone; or why the column is of no use."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dropneck.io import Kind
from dropneck.model.columns import LARGEST, BooleanColumn, CategoryColumn, Column, DateColumn, NumberColumn
from dropneck_training.data.categories import commonest_spellings
from dropneck_training.data.ranges import rounded_range, thinned

MOST_CATEGORIES = 128

_FEW = 20
_DAY = 86_400.0
_CALLED_ID = re.compile(r"(?i:(^|[^a-z])id$|^id[^a-z]|^index$|^unnamed:? [01]$)|[a-z]I[dD]$")
_EMPTY, _CONSTANT, _ID, _TEXT = "empty", "constant", "ID-like", "free text"


class UnusableError(Exception):
    """A column has nothing to learn from. The message says how, in a word or two."""


def describe(name: str, kind: Kind, cells: NDArray[Any], required: bool) -> Column:
    """A `required` column is described even if it looks useless, wherever that can be done."""
    if kind == "category":
        return _categories(name, cells, required)
    readers = {"boolean": BooleanColumn(name=name), "date": DateColumn(name=name, low=0, high=0, typical=0)}
    numbers = readers[kind].read(cells) if kind in readers else cells
    present = numbers[~np.isnan(numbers)].clip(-LARGEST, LARGEST)
    has_gaps = len(present) < len(numbers)
    if not len(present):
        raise UnusableError(_EMPTY)
    low, high = present.min(), present.max()
    if not required and not has_gaps and low == high:
        raise UnusableError(_CONSTANT)
    if kind == "boolean":
        return BooleanColumn(name=name, has_gaps=has_gaps)
    if kind == "date":
        return DateColumn(name=name, has_gaps=has_gaps, **rounded_range(low, high, thinned(present), _DAY))
    if not required and _is_identifier(name, present):
        raise UnusableError(_ID)
    return NumberColumn(name=name, has_gaps=has_gaps, **rounded_range(low, high, thinned(present)))


def _is_identifier(name: str, numbers: NDArray[np.float64]) -> bool:
    """Whole numbers that are called an ID and seldom repeat, or that count the rows."""
    if (numbers != np.round(numbers)).any():
        return False
    distinct = len(np.unique(numbers))
    if _CALLED_ID.search(name):
        return distinct > min(MOST_CATEGORIES, len(numbers) / 2)
    if distinct < max(len(numbers), _FEW):
        return False
    low, high = numbers.min(), numbers.max()
    tells_time = 1700 <= low < high <= 2200 or 1e9 <= low < high <= 4e9  # years, or seconds since 1970
    return name.endswith("ID") or bool(high - low < 1.5 * distinct and not tells_time)


def _categories(name: str, cells: NDArray[Any], required: bool) -> CategoryColumn:
    counts = commonest_spellings(cells.tolist())
    present = sum(counts.values())
    if not counts:
        raise UnusableError(_EMPTY)
    if not required and len(counts) == 1 and present == len(cells):
        raise UnusableError(_CONSTANT)
    # A value seen once teaches nothing, and may be someone's name.
    repeated = [label for label, count in counts.items() if count > 1]
    kept = repeated[:MOST_CATEGORIES]
    words = np.mean([len(str(label).split()) for label in list(counts)[:1000]])
    is_scattered = len(counts) > max(_FEW, present / 2) or sum(counts[label] for label in kept) < present / 10
    # As an e-mail address is, where each person has a few rows.
    is_personal = len(counts) > MOST_CATEGORIES and (_CALLED_ID.search(name) or max(counts.values()) < _FEW)
    is_prose = words > 4 and len(repeated) <= len(counts) * 2 / 3
    if not kept or (not required and (is_scattered or is_personal or is_prose)):
        raise UnusableError(_TEXT if words > 3 else _ID)
    return CategoryColumn(name=name, has_gaps=present < len(cells), categories=tuple(map(str, kept)))
