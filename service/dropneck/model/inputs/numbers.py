"""The check that every array of numbers passes before an encoder sees it."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from dropneck.errors import RowError
from dropneck.model.columns import LARGEST, OUT_OF_RANGE
from dropneck.model.inputs.rows import EMPTY, Array

Precision = Literal["float32", "float64"]
"""float64 is for columns whose training values float32 would merge, as it does timestamps."""

_NO_GAPS = "a model trained on an array takes no missing values"
_SMALL_ARRAY = 4096  # cells


def checked(numbers: NDArray[Any], names: Sequence[str], dtype: Precision, takes_missing: bool) -> Array:
    """(rows, columns) as a contiguous array of `dtype`, which is the same array if it is that already."""
    if not len(numbers):
        raise RowError(EMPTY)
    if numbers.dtype.kind == "f" and not is_within(numbers, -LARGEST, LARGEST):
        bad = np.abs(numbers) > np.float64(LARGEST)
        if not takes_missing:
            bad |= np.isnan(numbers)
        if bad.any():
            row, position = divmod(int(bad.argmax()), bad.shape[1])
            raise RowError(
                _NO_GAPS if np.isnan(numbers[row, position]) else OUT_OF_RANGE, row, names[position]
            )
    return np.ascontiguousarray(numbers, dtype=dtype)


def is_within(array: NDArray[Any], low: float, high: float) -> bool:
    """Whether every value is in the range, which NaN is not. It takes two passes and allocates nothing."""
    if array.size < _SMALL_ARRAY:  # `argmin` has a third of the fixed cost of `min`, but may copy the array
        return bool(low <= array.item(array.argmin()) and array.item(array.argmax()) <= high)
    return low <= float(array.min()) and float(array.max()) <= high


def as_limits(values: Any, dtype: Precision) -> Array:
    """Bounds in the precision of the arrays that they are compared with, so that neither is converted."""
    return np.asarray(np.clip(values, -LARGEST, LARGEST), dtype)
