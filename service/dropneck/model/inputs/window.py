"""The block of a window: a fixed number of consecutive samples from a sensor's channels."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, JsonValue, PositiveInt, model_validator

from dropneck.errors import RowError
from dropneck.model.columns import Cells, NumberColumn, read_numbers, type_name, written_number
from dropneck.model.inputs.block import Block, columns_of
from dropneck.model.inputs.notices import Drift, FarColumn, Notice
from dropneck.model.inputs.numbers import as_limits, checked
from dropneck.model.inputs.rows import ABSENT, Array, Layout
from dropneck.model.record import Record

_STUCK = "every sample of the window has the same value, which was rare in training; the sensor may be dead"
_NAMED = 12  # channels, in a message
_EXAMPLE_PERIOD, _EXAMPLE_REACH = 64, 0.05


class Clock(Record):
    """A column of times or counts."""

    name: str
    kind: Literal["number", "date", "time"]
    longest_step: float
    """A longer step from one sample to the next is a gap. Dates and times count in seconds."""


class Cutting(Record):
    """How a long table of samples becomes windows."""

    length: int = Field(ge=2)
    step: PositiveInt
    """How many samples lie between the starts of two windows."""
    series: str | None = None
    """The column that names each sample's recording."""
    clocks: tuple[Clock, ...] = ()


class WindowBlock(Block):
    """Its columns are the channels. Its features are each sample's channels, the oldest sample first."""

    kind: Literal["window"] = "window"
    cutting: Cutting
    channels: tuple[str, ...]
    """All of them, in the order in which a sample lists them."""
    columns: tuple[NumberColumn, ...] = Field(min_length=1)
    """The channels that the encoder reads."""
    resting: tuple[str, ...] = ()
    """The channels that often kept one value for a whole window in training, and so never count as stuck."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not set(self.kept_names) <= set(self.channels):
            raise ValueError("a kept channel is not among the channels")
        return self

    @property
    def samples(self) -> int:
        return self.cutting.length

    @property
    def kept(self) -> tuple[NumberColumn, ...]:
        return self.columns

    @property
    def names(self) -> tuple[str, ...]:
        return self.channels

    @property
    def array_shape(self) -> tuple[int, ...]:
        return self.samples, len(self.channels)

    def example(self) -> dict[str, JsonValue]:
        """Slow waves, since a constant channel would be stuck."""
        turns = np.arange(self.samples) * 2 * np.pi / _EXAMPLE_PERIOD
        waves: dict[str, JsonValue] = {}
        for at, each in enumerate(self.columns):
            reach = _EXAMPLE_REACH * (each.high - each.low)
            wave = np.clip(each.typical + reach * np.sin(turns + at), each.low, each.high).tolist()
            digits = 2 - math.floor(math.log10(reach or 1))
            waves[each.name] = [written_number(round(value, digits)) for value in wave]
        return waves

    @cached_property
    def features(self) -> tuple[NumberColumn, ...]:
        return self.columns * self.samples

    @cached_property
    def owners(self) -> tuple[str, ...]:
        return self.kept_names * self.samples

    def keeping(self, positions: Sequence[int]) -> Self:
        """A channel stays whole if any of its samples is named."""
        kept = sorted({at % len(self.columns) for at in positions})
        return self.changed(columns=tuple(self.columns[at] for at in kept))

    def read_array(self, array: NDArray[Any], layout: Layout) -> Array:
        shape = self.samples, len(layout.names)
        if array.shape[1:] not in (shape, (shape[0] * shape[1],)):
            raise RowError(self._expected(layout, f"rows of the shape {array.shape[1:]}"))
        if array.dtype.kind not in "fiu":
            return self.read(array.tolist(), layout)
        return self._checked(layout.take(array.reshape(-1, shape[1]), self.kept_names))

    def read_table(self, table: Mapping[str, Cells]) -> Array:
        return self.read_cells(columns_of(table, self.kept_names))

    def pick(self, row: Any, index: int, layout: Layout) -> Sequence[Any]:
        if isinstance(row, Mapping) or hasattr(type(row), "columns"):  # a data frame of one window
            if absent := [name for name in self.kept_names if name not in row]:
                raise RowError(ABSENT, index, absent[0])
            return [row[name] for name in self.kept_names]
        if not isinstance(row, list | tuple | np.ndarray):
            raise RowError(self._expected(layout, type_name(row)), index)
        cells = row if isinstance(row, np.ndarray) else np.array(row, object)
        if cells.shape not in (shape := (self.samples, len(layout.names)), (shape[0] * shape[1],)):
            raise RowError(self._expected(layout, f"the shape {cells.shape}"), index)
        return list(layout.take(cells.reshape(shape), self.kept_names).T)

    def read_cells(self, cells: Sequence[Cells]) -> Array:
        windows = np.empty((len(cells[0]), self.samples, len(cells)))
        for at, (name, own) in enumerate(zip(self.kept_names, cells, strict=True)):
            if isinstance(own, np.ndarray) and own.dtype.kind in "fiu" and own.shape[1:] == (self.samples,):
                windows[..., at] = own
                continue
            for row, samples in enumerate(own):
                windows[row, :, at] = self._read_samples(samples, row, name)
        return self._checked(windows.reshape(-1, len(cells)))

    def notices(self, part: Array) -> list[Notice]:
        lows, highs = self._extremes(part)
        is_stuck, is_far = (lows == highs) & self.may_stick, self._is_far(lows, highs)
        notices = list[Notice]()
        for at in np.flatnonzero((is_stuck | is_far).any(axis=0)).tolist():
            notices += Notice.about(is_stuck[:, at], "stuck_channel", _STUCK, self.kept_names[at])
            notices += Notice.out_of_range(is_far[:, at], self.columns[at])
        return notices

    def drift(self, part: Array) -> Drift:
        """A channel of one window counts as one cell."""
        lows, highs = self._extremes(part)
        return Drift(outside=int(np.count_nonzero((lows < self._range[0]) | (highs > self._range[1]))))

    def far_columns(self, part: Array) -> list[FarColumn]:
        lows, highs = self._extremes(part)
        is_far, farthest = self._is_far(lows, highs), np.where(lows < self.usual_range[0], lows, highs)
        return [
            FarColumn(self.columns[at], farthest[:, at], is_far[:, at])
            for at in np.flatnonzero(is_far.any(axis=0)).tolist()
        ]

    @cached_property
    def may_stick(self) -> NDArray[np.bool_]:
        return np.array([name not in self.resting for name in self.kept_names])

    @cached_property
    def usual_range(self) -> tuple[Array, Array]:
        low, high = self._range.astype(np.float64)
        return as_limits(2 * low - high, self.dtype), as_limits(2 * high - low, self.dtype)

    @cached_property
    def _range(self) -> Array:
        """(2, channels): each channel's lowest and highest training value."""
        return as_limits(np.transpose([(each.low, each.high) for each in self.columns]), self.dtype)

    def _is_far(self, lows: Array, highs: Array) -> NDArray[np.bool_]:
        return np.asarray((lows < self.usual_range[0]) | (highs > self.usual_range[1]))

    def _extremes(self, part: Array) -> tuple[Array, Array]:
        """Each is (rows, channels). numpy reduces the last axis several times as fast as a middle one."""
        by_channel = part.reshape(len(part), self.samples, -1).transpose(0, 2, 1).copy()
        return by_channel.min(axis=2), by_channel.max(axis=2)

    def _read_samples(self, samples: Any, row: int, name: str) -> NDArray[np.float64]:
        if not isinstance(samples, list | tuple):
            samples = np.asarray(samples)
        if getattr(samples, "ndim", 1) != 1 or len(samples) != self.samples:
            advice = "; put a single window in a list" if getattr(samples, "ndim", 1) == 0 else ""
            raise RowError(f"expected a list of {self.samples} samples{advice}", row, name)
        try:
            return read_numbers(samples, name)
        except RowError as error:
            raise RowError(f"sample {error.row}: {error.problem}", row, name) from None

    def _checked(self, samples: NDArray[Any]) -> Array:
        """Check a (windows × samples, channels) array, and reshape it to (windows, features)."""
        try:
            return checked(samples, self.kept_names, self.dtype, False).reshape(-1, self.width)
        except RowError as error:
            if error.row is None:
                raise
            row, sample = divmod(error.row, self.samples)
            problem = (
                "a window takes no missing value" if np.isnan(samples[error.row]).any() else error.problem
            )
            raise RowError(f"sample {sample}: {problem}", row, error.column) from None

    def _expected(self, layout: Layout, found: str) -> str:
        advice = "" if layout.is_named_by_caller else "; to send fewer channels, name them in `columns`"
        return (
            f"expected a list of windows, each of {self.samples} samples × {len(layout.names)} channels "
            f"({', '.join(layout.names[:_NAMED])}{', …' if len(layout.names) > _NAMED else ''}), "
            f"and got {found}{advice}"
        )
