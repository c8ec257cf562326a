"""A numeric column's range and precision."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dropneck.model.columns import LARGEST

_SAMPLE = 2_000


def thinned(values: NDArray[Any], most: int = _SAMPLE) -> NDArray[Any]:
    return values[:: math.ceil(len(values) / most)]


def rounded_range(low: float, high: float, sample: NDArray[Any], unit: float = 1) -> dict[str, Any]:
    """Bounds rounded outward and a rounded middle, so that a manifest holds no one's exact value.

    Each keeps one significant digit of the spread, and whole numbers of `unit` stay whole.
    """
    low, high = max(float(low), -LARGEST) / unit, min(float(high), LARGEST) / unit
    ordered = np.sort(sample.astype(np.float64)) / unit
    finest = 1 if (ordered == np.round(ordered)).all() else 1e-40
    lower, middle, upper = (float(ordered[len(ordered) * quarter // 4]) for quarter in (1, 2, 3))
    digits = _digits(max(high - low or abs(high) or 1, finest))
    step = 10.0**-digits
    bottom = max(min(round(math.floor(low / step) * step, digits), low), -LARGEST)
    top = min(max(round(math.ceil(high / step) * step, digits), high), LARGEST)
    typical = round(middle, _digits(max(upper - lower, finest)) if upper > lower else digits)
    return {"low": bottom * unit, "high": top * unit, "typical": min(max(typical, bottom), top) * unit}


def needs_float64(numbers: NDArray[Any]) -> bool:
    """Whether float32 merges more values than chance does, or rounds whole numbers such as timestamps."""
    sample = thinned(numbers).astype(np.float64)
    values = np.unique(sample[np.abs(sample) <= LARGEST])
    narrow = values.astype(np.float32)
    if (values == np.round(values)).all() and np.count_nonzero(narrow != values) > len(values) / 4:
        return True
    return len(np.unique(narrow)) < 0.99 * len(values)


def _digits(spread: float) -> int:
    return -math.floor(math.log10(spread))
