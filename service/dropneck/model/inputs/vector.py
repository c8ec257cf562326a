"""The block of an array of numbers that share one unit, such as an embedding or a picture's pixels."""

import json
import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, JsonValue, PositiveInt, model_serializer, model_validator

from dropneck.errors import RowError
from dropneck.model.columns import Cells, NumberColumn, read_numbers, written_number
from dropneck.model.inputs.block import Block, columns_of
from dropneck.model.inputs.notices import Drift, FarColumn, Notice
from dropneck.model.inputs.numbers import Precision, as_limits, checked, is_within
from dropneck.model.inputs.rows import ABSENT, Array, Layout
from dropneck.model.record import Record, is_none

MAX_RANGES = 4096
"""A manifest describes at most so many values one by one."""

_MAX_TEXT = 64  # characters a value, in a vector that is sent as text
_DRIFT_SAMPLE = 4096  # cells of a batch, from which its drift is estimated


class Ranges(Record):
    """The rounded training range of each kept value, or one range that stands for all of them."""

    low: tuple[float, ...]
    high: tuple[float, ...]
    typical: tuple[float, ...]

    def at(self, position: int) -> dict[str, float]:
        position %= len(self.low)
        return {"low": self.low[position], "high": self.high[position], "typical": self.typical[position]}

    @model_serializer
    def _stored(self) -> dict[str, tuple[float, ...]]:
        if len(self.low) <= MAX_RANGES:
            return dict(self)
        typical = sorted(self.typical)[len(self.typical) // 2]
        return {"low": (min(self.low),), "high": (max(self.high),), "typical": (typical,)}


class VectorBlock(Block):
    """Its values are called `x0`, `x1` and so on, in the order of the flattened array.

    A row holds them as cells of those names. An object may instead have them all under the block's `name`.
    """

    has_one_unit: ClassVar[bool] = True

    kind: Literal["vector"] = "vector"
    shape: tuple[PositiveInt, ...] = Field(min_length=1)
    positions: tuple[int, ...] | None = Field(None, min_length=1, exclude_if=is_none)
    """The positions of the values that the encoder reads, if that is not all of them."""
    ranges: Ranges

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not all(0 <= position < self.size for position in self.positions or ()):
            raise ValueError("a kept position lies outside the shape")
        if {len(values) for _, values in self.ranges} not in ({1}, {self.width}):
            raise ValueError("the ranges do not match the kept values")
        return self

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def width(self) -> int:
        return len(self.positions) if self.positions else self.size

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(f"x{position}" for position in range(self.size))

    @cached_property
    def kept_names(self) -> tuple[str, ...]:
        return tuple(f"x{position}" for position in self.positions) if self.positions else self.names

    @cached_property
    def kept(self) -> tuple[NumberColumn, ...]:
        return tuple(map(self._column, range(self.width)))

    @property
    def is_numeric(self) -> bool:
        return True

    @property
    def array_shape(self) -> tuple[int, ...]:
        return self.shape

    @property
    def described(self) -> tuple[NumberColumn, ...]:
        """Thousands of values that share one range are listed as one column."""
        if self.width > MAX_RANGES and len(self.ranges.low) == 1:
            return (self._column(0).changed(name=f"{self.kept_names[0]} to {self.kept_names[-1]}"),)
        return self.kept

    def example_alone(self) -> JsonValue:
        if self.positions:
            return self.example()
        return [written_number(value) for value in np.resize(self.ranges.typical, self.size).tolist()]

    def keeping(self, positions: Sequence[int]) -> Self:
        kept = tuple((self.positions or range(self.size))[at] for at in positions)
        ranges = {name: tuple(values[at % len(values)] for at in positions) for name, values in self.ranges}
        is_whole = kept == tuple(range(self.size))
        return self.changed(positions=None if is_whole else kept, ranges=Ranges(**ranges))

    def read_array(self, array: NDArray[Any], layout: Layout) -> Array:
        if array.shape[1:] == self.shape and not layout.is_named_by_caller:
            array = array.reshape(len(array), self.size)
        elif array.ndim > 2 and len(self.shape) > 1:
            raise RowError(f"expected rows of the shape {self.shape}, got {array.shape[1:]}")
        if array.dtype.kind in "fiu":
            return self._checked(layout.take(array, self.kept_names))
        return super().read_array(array, layout)

    def read_table(self, table: Mapping[str, Cells]) -> Array:
        if not self._is_whole_in(table):
            return super().read_table(table)
        (vectors,) = columns_of(table, [str(self.name)])
        picked = [self._kept_of(vector, index) for index, vector in enumerate(vectors)]
        return self.read_cells(list(zip(*picked, strict=True)) or [()])

    def pick(self, row: object, index: int, layout: Layout) -> Sequence[Any]:
        if isinstance(row, Mapping) and self._is_whole_in(row):
            if self.name not in row:
                raise RowError(ABSENT, index, self.name)
            return self._kept_of(row[self.name], index)
        if len(self.shape) > 1 and not layout.is_named_by_caller and _is_nested(row):
            row = self._flattened(row, index)
        return super().pick(row, index, layout)

    def read_cells(self, cells: Sequence[Cells]) -> Array:
        numbers = np.empty((len(cells[0]), len(cells)))
        for position, own in enumerate(cells):
            numbers[:, position] = read_numbers(own, self.kept_names[position])
        return self._checked(numbers)

    def is_usual(self, array: NDArray[Any]) -> bool:
        """It takes two passes over the array, where `read` and `notices` take four."""
        if self.positions or array.dtype != self.dtype or array.shape[1:] != (self.size,) or not len(array):
            return False
        return array.flags.c_contiguous and is_within(array, self._limits.safe_low, self._limits.safe_high)

    def notices(self, part: Array) -> list[Notice]:
        """At most one notice, for the worst value, since a bad vector has hundreds that are out of range."""
        limits = self._limits
        if is_within(part, limits.safe_low, limits.safe_high):
            return []
        far = (part < limits.usual_low) | (part > limits.far_high)
        if not far.any():
            return []
        return Notice.out_of_range(np.asarray(far.any(axis=1)), self._column(int(far.sum(axis=0).argmax())))

    def drift(self, part: Array) -> Drift:
        sample, limits = part[:: 1 + part.size // _DRIFT_SAMPLE], self._limits
        outside = np.count_nonzero(sample < limits.low) + np.count_nonzero(sample > limits.high)
        return Drift(outside=round(outside * len(part) / len(sample)))

    @property
    def usual_range(self) -> tuple[Array, Array]:
        return np.resize(self._limits.usual_low, self.width), np.resize(self._limits.far_high, self.width)

    def far_columns(self, part: Array) -> list[FarColumn]:
        far = (part < self._limits.far_low) | (part > self._limits.far_high)
        return [
            FarColumn(self._column(at), part[:, at], far[:, at])
            for at in np.flatnonzero(far.any(axis=0)).tolist()
        ]

    def _is_whole_in(self, cells: Mapping[str, Any]) -> bool:
        """Whether to look for the vector under the block's name, and not for each value under its own."""
        if self.name is None:
            return False
        return self.name in cells or not all(name in cells for name in self.kept_names)

    def _column(self, at: int) -> NumberColumn:
        return NumberColumn.model_validate({"name": self.kept_names[at], **self.ranges.at(at)})

    def _checked(self, numbers: NDArray[Any]) -> Array:
        return checked(numbers, self.kept_names, self.dtype, self.takes_missing)

    def _kept_of(self, cell: object, index: int) -> Sequence[Any]:
        """The cell holds the whole vector: a list, or its JSON text as a CSV file or pgvector has it."""
        try:
            if isinstance(cell, str) and len(cell) <= _MAX_TEXT * self.size:
                cell = json.loads(cell)
        except (ValueError, RecursionError):
            cell = None
        vector = cell.tolist() if isinstance(cell, np.ndarray) else cell
        if not isinstance(vector, list | tuple) or len(vector) != self.size:
            raise RowError(f"expected a list of {self.size} numbers", index, self.name)
        return [vector[position] for position in self.positions] if self.positions else vector

    def _flattened(self, row: object, index: int) -> Sequence[Any]:
        level: Sequence[Any] = [row.tolist() if isinstance(row, np.ndarray) else row]
        for size in self.shape:
            if not all(isinstance(part, list | tuple) and len(part) == size for part in level):
                raise RowError(f"a nested row must have the shape {' × '.join(map(str, self.shape))}", index)
            level = [cell for part in level for cell in part]
        return level

    @cached_property
    def _limits(self) -> "_Limits":
        return _Limits(self.ranges, self.dtype)


class _Limits:
    """The ranges as vectors, to compare a whole array with at once."""

    def __init__(self, ranges: Ranges, dtype: Precision) -> None:
        low, high = np.array(ranges.low), np.array(ranges.high)
        # No margin is narrower than the mean or the median one, since a pixel that was blank in training may
        # yet be as bright as the others.
        margin = np.maximum(widths := high - low, max(widths.mean(), np.median(widths)))
        self.low, self.high = as_limits(low, dtype), as_limits(high, dtype)
        self.far_low, self.far_high = as_limits(low - margin, dtype), as_limits(high + margin, dtype)
        # A few values of an embedding stay positive by chance. Only if all do, as pixels and counts do, is a
        # negative value odd.
        self.usual_low = np.maximum(self.far_low, 0) if (low >= 0).all() else self.far_low
        self.safe_low, self.safe_high = float(self.usual_low.max()), float(self.far_high.min())
        """A value between these two needs no notice, whichever position it is in."""


def _is_nested(row: object) -> bool:
    if isinstance(row, np.ndarray):
        return row.ndim > 1
    return isinstance(row, list | tuple) and bool(row) and isinstance(row[0], list | tuple)
