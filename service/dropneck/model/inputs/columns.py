"""The block of a table's columns, each with a kind and a unit of its own."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from dropneck.errors import RowError
from dropneck.model.columns import DAY, UNSEEN, CategoryColumn, Cells, Column, NumberColumn, RangedColumn
from dropneck.model.inputs.block import Block
from dropneck.model.inputs.notices import Drift, FarColumn, Notice
from dropneck.model.inputs.numbers import Precision, as_limits, checked
from dropneck.model.inputs.rows import Array, Layout, Rows

_MAX_SUGGESTIONS = 16  # columns that get a nearest spelling; each costs a pass over its categories
# A date is far out if it passes the training range by this share of its width. For a number, the share is 1.
_DATE_MARGIN = 0.25
_GAP = "the value is missing, as it never was in training; it was filled"
_UNSEEN = "the value is not a category that the model knows"


class ColumnsBlock(Block):
    """Each column becomes one feature, and a missing value becomes NaN."""

    takes_missing: ClassVar[bool] = True

    kind: Literal["columns"] = "columns"
    columns: tuple[Column, ...] = Field(min_length=1)

    @property
    def kept(self) -> tuple[Column, ...]:
        return self.columns

    def keeping(self, positions: Sequence[int]) -> Self:
        return self.changed(columns=tuple(self.columns[at] for at in positions))

    @property
    def numbered(self) -> Block:
        numbers = (NumberColumn(name=name, low=0, high=0, typical=0) for name in self.kept_names)
        return _NumberedColumns(columns=tuple(numbers), dtype=self.dtype, meant=self.columns)

    def read_array(self, array: NDArray[Any], layout: Layout) -> NDArray[Any]:
        if array.dtype.kind in "fiu" and self._limits.are_numbers:
            return self._checked(layout.take(array, self.kept_names))
        return super().read_array(array, layout)

    def read_cells(self, cells: Sequence[Cells]) -> Array:
        numbers = np.empty((len(cells[0]), len(cells)))
        for position, column in enumerate(self.columns):
            numbers[:, position] = column.read(cells[position])
        return self._checked(numbers)

    def notices(self, part: Array) -> list[Notice]:
        limits = self._limits
        if ((part >= limits.usual_low) & (part <= limits.far_high)).all():
            return []
        gaps, unseen = np.isnan(part) & limits.never_missing, (part == UNSEEN) & limits.categorical
        far = limits.far_out(part) | ((part < 0) & limits.never_negative)
        notices = []
        for at in _marked(gaps):
            notices += Notice.about(gaps[:, at], "unexpected_gap", _GAP, self.kept_names[at])
        for at in _marked(unseen):
            notices += Notice.about(unseen[:, at], "unseen_category", _UNSEEN, self.kept_names[at])
        for at in _marked(far):
            if isinstance(column := self.columns[at], RangedColumn):
                notices += Notice.out_of_range(far[:, at], column)
        return notices

    def drift(self, part: Array) -> Drift:
        limits = self._limits
        return Drift(
            missing=int(np.count_nonzero(np.isnan(part))),
            unseen=int(np.count_nonzero((part == UNSEEN) & limits.categorical)),
            outside=int(np.count_nonzero(part < limits.low) + np.count_nonzero(part > limits.high)),
        )

    def is_exempt(self, part: Array) -> NDArray[np.bool_]:
        """A filled value moves a row away from the training rows, and has a notice of its own."""
        return np.asarray(np.isnan(part).any(axis=1))

    def explained(self, notices: list[Notice], rows: Rows, layout: Layout) -> list[Notice]:
        """Add the nearest spelling to each notice of an unseen category."""

        def with_nearest(notice: Notice) -> Notice:
            at = self.kept_names.index(notice.column)
            if isinstance(rows, Mapping):
                cell = rows[notice.column][notice.row]
            else:
                cell = self.pick(rows[notice.row], notice.row, layout)[at]
            column = self.columns[at]
            if not isinstance(column, CategoryColumn) or (nearest := column.nearest(cell)) is None:
                return notice
            return notice.changed(message=f"{notice.message}; the nearest is {nearest!r}")

        unseen = [
            each for each in notices if each.code == "unseen_category" and each.column in self.kept_names
        ]
        return [with_nearest(each) if each in unseen[:_MAX_SUGGESTIONS] else each for each in notices]

    @property
    def usual_range(self) -> tuple[Array, Array]:
        return self._limits.usual_low, self._limits.far_high

    def far_columns(self, part: Array) -> list[FarColumn]:
        """Only numbers count, since dates move past the training range as a matter of course."""
        far = self._limits.far_out(part)
        return [
            FarColumn(column, part[:, at], far[:, at])
            for at in _marked(far)
            if isinstance(column := self.columns[at], NumberColumn)
        ]

    def _checked(self, numbers: NDArray[Any]) -> Array:
        return checked(numbers, self.kept_names, self.dtype, self.takes_missing)

    @cached_property
    def _limits(self) -> "_Limits":
        return _Limits(self.columns, self.dtype)


class _NumberedColumns(ColumnsBlock):
    """Every cell is sent as the number that the encoder reads for it."""

    meant: tuple[Column, ...]

    def _checked(self, numbers: NDArray[Any]) -> Array:
        array = super()._checked(numbers)
        for column, cells in zip(self.meant, array.T, strict=True):
            if column.kind == "time":
                is_bad, expected = (cells < 0) | (cells > DAY), "the seconds since midnight"
            elif column.kind == "boolean" or column.kind == "category":
                low, high = (
                    (0, 1)
                    if column.kind == "boolean"
                    else (UNSEEN, len(column.categories) - 1 + column.has_other)
                )
                is_bad = (cells < low) | (cells > high) | (cells > np.floor(cells))
                expected = f"a whole number from {low:g} to {high}"
            else:
                continue
            if is_bad.any():
                raise RowError(
                    f"with `cells=numbers`, expected {expected}", int(is_bad.argmax()), column.name
                )
        return array


class _Limits:
    """What training saw of each column, as vectors, to compare a whole array with at once."""

    def __init__(self, columns: Sequence[Column], dtype: Precision) -> None:
        ranges = [
            (each.low, each.high) if isinstance(each, RangedColumn) else (-np.inf, np.inf) for each in columns
        ]
        low, high = np.array(ranges).T
        shares = np.array([_DATE_MARGIN if each.kind == "date" else 1 for each in columns])
        margin = np.where([each.kind == "time" for each in columns], np.inf, shares * (high - low))
        self.low, self.high = as_limits(low, dtype), as_limits(high, dtype)
        self.far_low, self.far_high = as_limits(low - margin, dtype), as_limits(high + margin, dtype)
        numbers = [each if isinstance(each, NumberColumn) else None for each in columns]
        self.are_numbers = all(numbers)
        self.floor = as_limits([each.floor if each else 0 for each in numbers], dtype)
        self.never_negative = np.array([each is not None and each.low >= 0 for each in numbers])
        self.never_missing = np.array([not each.has_gaps for each in columns])
        self.categorical = np.array([isinstance(each, CategoryColumn) for each in columns])
        has_floor = self.categorical | self.never_negative | (self.floor > 0)
        self.usual_low = np.where(has_floor, np.maximum(self.floor, self.far_low), self.far_low)
        """From here to `far_high`, a value needs no notice."""

    def far_out(self, array: Array) -> NDArray[np.bool_]:
        """The cells that lie beyond the training range and its margin, or between 0 and a `floor`."""
        return (array < self.far_low) | (array > self.far_high) | ((array > 0) & (array < self.floor))


def _marked(cells: NDArray[np.bool_]) -> list[int]:
    """The columns in which any cell is marked."""
    return np.flatnonzero(cells.any(axis=0)).tolist()
