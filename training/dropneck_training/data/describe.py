"""What a manifest says of each column, from training rows alone, and which columns are of no use."""

import math
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dropneck.files import Kind
from dropneck.model.columns import LARGEST, BooleanColumn, CategoryColumn, Column, DateColumn, NumberColumn
from dropneck_training.data.targets import commonest_spellings

MOST_CATEGORIES = 128

_FEW = 20
_DAY = 86_400.0
_NAMED_ID = re.compile(r"(?i:(^|[^a-z])id$|^id[^a-z])|[a-z]I[dD]$")
_CONSTANT, _ID, _TEXT = "constant", "ID-like", "free text"


class UnusableError(Exception):
    """A column has nothing to learn from. The message says how, in a word or two."""


def describe(name: str, kind: Kind, cells: NDArray[Any], required: bool) -> Column:
    """A `required` column is described even if it looks useless, wherever that can be done."""
    if kind == "category":
        return _categories(name, cells, required)
    if kind == "boolean":
        numbers = BooleanColumn(name=name).read(cells)
    else:
        numbers = (DateColumn if kind == "date" else NumberColumn)(name=name, low=0, high=0, typical=0).read(
            cells
        )
    present = numbers[np.isfinite(numbers)]
    has_gaps = len(present) < len(numbers)
    if not len(present):
        raise UnusableError("empty")
    if not required and not has_gaps and present.min() == present.max():
        raise UnusableError(_CONSTANT)
    if kind == "boolean":
        return BooleanColumn(name=name, has_gaps=has_gaps)
    if kind == "date":
        days = rounded_range(present.min() / _DAY, present.max() / _DAY, present / _DAY, finest=1)
        return DateColumn(name=name, has_gaps=has_gaps, **{key: day * _DAY for key, day in days.items()})
    if not required and _is_identifier(name, present):
        raise UnusableError(_ID)
    return NumberColumn(name=name, has_gaps=has_gaps, **rounded_range(present.min(), present.max(), present))


def rounded_range(low: float, high: float, sample: NDArray[Any], finest: float = 0) -> dict[str, Any]:
    """Bounds rounded outward and a rounded middle, so that a manifest holds no one's exact value."""
    low, high = max(float(low), -LARGEST), min(float(high), LARGEST)
    ordered = np.sort(sample)
    if (ordered == np.round(ordered)).all():
        finest = 1
    lower, middle, upper = (float(ordered[len(ordered) * quarter // 4]) for quarter in (1, 2, 3))
    digits = _digits(high - low or abs(high), finest)
    step = 10.0**-digits
    bottom = max(min(round(math.floor(low / step) * step, digits), low), -LARGEST)
    top = min(max(round(math.ceil(high / step) * step, digits), high), LARGEST)
    typical = round(middle, _digits(upper - lower, finest) if upper > lower else digits)
    return {"low": bottom, "high": top, "typical": min(max(typical, bottom), top)}


def _digits(spread: float, finest: float) -> int:
    """The decimal place that leaves one significant digit of a spread."""
    return -math.floor(math.log10(max(spread, finest, 1e-300) if spread else 1))


def needs_float64(numbers: NDArray[Any]) -> bool:
    """Whether float32 merges more values than chance does, or rounds whole numbers such as timestamps."""
    values = np.unique(numbers[np.isfinite(numbers)]).astype(np.float64)
    narrow = values.astype(np.float32)
    if (values == np.round(values)).all():
        return bool((narrow != values).mean() > 0.25) if len(values) else False
    return len(np.unique(narrow)) < 0.99 * len(values)


def _is_identifier(name: str, numbers: NDArray[np.float64]) -> bool:
    """Whole numbers that count the rows, or that are called an ID and seldom repeat."""
    if (numbers != np.round(numbers)).any():
        return False
    distinct = len(np.unique(numbers))
    if _NAMED_ID.search(name):
        return distinct > min(MOST_CATEGORIES, len(numbers) / 2)
    if distinct < max(len(numbers), _FEW):
        return False
    return name.endswith("ID") or bool(numbers.min() >= 0 and numbers.max() < 1.5 * len(numbers))


def _categories(name: str, cells: NDArray[Any], required: bool) -> CategoryColumn:
    counts = commonest_spellings(cells.tolist())
    present = sum(counts.values())
    if not counts:
        raise UnusableError("empty")
    if not required and len(counts) == 1 and present == len(cells):
        raise UnusableError(_CONSTANT)
    # A value seen once teaches nothing, and may be someone's name.
    repeated = [str(label).strip() for label, count in counts.items() if count > 1]
    if not repeated or (not required and len(counts) > max(_FEW, present / 2)):
        words = np.mean([len(str(label).split()) for label in list(counts)[:1000]])
        raise UnusableError(_TEXT if words > 3 else _ID)
    return CategoryColumn(
        name=name, has_gaps=present < len(cells), categories=tuple(repeated[:MOST_CATEGORIES])
    )
