"""What a model stores of a column of numbers: its rounded range, and the precision that it needs."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from dropneck.model.columns import LARGEST, RangedColumn

_ROWS_FOR_RANGES = 2_000
_ALIKE_ROWS = 50  # enough that their medians are no one's own values
_CENTRES, _COMPARED_COLUMNS = 32, 512


def thinned(values: NDArray[Any]) -> NDArray[Any]:
    """An evenly spaced sample."""
    return values[:: math.ceil(len(values) / _ROWS_FOR_RANGES)]


def alike_rows(sample: NDArray[Any]) -> NDArray[Any]:
    """Find a tight cluster of rows. Its medians resemble a real row, which the overall medians may not."""
    points = sample[:, :: 1 + sample.shape[1] // _COMPARED_COLUMNS]
    distances = cdist(points[:: 1 + len(points) // _CENTRES], points, "cityblock")
    nearest = np.argsort(distances, axis=1, kind="stable")[:, :_ALIKE_ROWS]
    tightest = int(np.take_along_axis(distances, nearest, axis=1)[:, -1].argmin())
    return np.asarray(sample[nearest[tightest]])


def rounded_range(
    low: float, high: float, sample: NDArray[Any], usual: NDArray[Any] | None = None, unit: float = 1
) -> dict[str, Any]:
    """Bounds rounded outward and a rounded middle, so that a manifest holds no one's exact value.

    The bounds keep two significant digits of their distance. The middle is the median of the `usual` values,
    or else of the `sample`, with one digit of their spread. Whole numbers of `unit` stay whole.
    """
    low, high = max(float(low), -LARGEST) / unit, min(float(high), LARGEST) / unit
    finest = 1e-40 if (sample.astype(np.float64) % unit).any() else 1
    ordered = np.sort((sample if usual is None else usual).astype(np.float64)) / unit
    lower, middle, upper = (float(ordered[len(ordered) * quarter // 4]) for quarter in (1, 2, 3))
    spread = high - low or abs(high) or 1
    digits = _digits(max(spread / 10, finest))
    step = 10.0**-digits
    bottom = max(min(round(math.floor(low / step) * step, digits), low), -LARGEST)
    top = min(max(round(math.ceil(high / step) * step, digits), high), LARGEST)
    typical = round(middle, _digits(max(upper - lower, finest)) if upper > lower else digits)
    return {"low": bottom * unit, "high": top * unit, "typical": min(max(typical, bottom), top) * unit}


def rounded_values(
    values: NDArray[Any], sample: NDArray[Any], column: RangedColumn, unit: float
) -> NDArray[Any]:
    """Round to one significant digit of the `sample`'s spread, or of the value itself if that is smaller."""
    ordered = np.sort(sample.astype(np.float64)) / unit
    if not len(ordered):
        return values
    finest = 1 if (ordered == np.round(ordered)).all() else 1e-40
    spread = ordered[3 * len(ordered) // 4] - ordered[len(ordered) // 4] or ordered[-1] - ordered[0]
    rounded = [
        each if math.isnan(each) else round(each, _digits(max(min(spread or math.inf, abs(each)), finest)))
        for each in (values / unit).tolist()
    ]
    return np.asarray(np.clip(np.array(rounded) * unit, *column.ends))


def floor_of(least: float) -> float:
    """A tenth of the least value, cut to one figure; 0 unless it is positive."""
    if least <= 0:
        return 0.0
    figures, exponent = f"{least:.12e}".split("e")
    return float(f"{figures[0]}e{int(exponent) - 1}")


def needs_float64(numbers: NDArray[Any]) -> bool:
    """Whether float32 merges more values than chance does, or rounds whole numbers such as timestamps."""
    values = np.unique(numbers[np.abs(numbers) <= LARGEST].astype(np.float64))
    narrow = values.astype(np.float32)
    if (values == np.round(values)).all() and np.count_nonzero(narrow != values) > len(values) / 4:
        return True
    return bool(np.count_nonzero(np.diff(narrow)) + 1 < 0.99 * len(values))


def _digits(spread: float) -> int:
    """How many decimals it takes to show the first significant digit of `spread`."""
    return -math.floor(math.log10(spread))
