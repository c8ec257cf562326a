"""Windows of a sensor's channels as a model's input, and which columns of a long table are channels."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dropneck.arrays import Mask, Positions
from dropneck.errors import DataError
from dropneck.io import Features, Origin, ReadOptions, listed
from dropneck.io.field import Field, infer_kind
from dropneck.io.windows import clock_values
from dropneck.model.columns import NumberColumn
from dropneck.model.findings import Finding
from dropneck.model.inputs import Inputs, WindowBlock
from dropneck.model.inputs.window import Clock, Cutting
from dropneck_training.data.description import VisibleRows
from dropneck_training.data.ranges import rounded_range, thinned
from dropneck_training.data.schema import Schema

# At least this share of a clock's nonzero steps go forward. The others start a recording, or wrap around.
_RISING_SHARE = 0.97
_MIN_RISES = 8
# A step is a gap if it is this many times as long as the longest regular step.
_GAP = 2.5
# A column that changes less often than once in this many windows describes the recording, like a subject ID.
_WINDOWS_A_CHANGE = 20
_RESTING_SHARE = 0.005
_MAX_CHANNELS = 256


class Sorted(NamedTuple):
    """The columns of a long table, by what their values show them to be."""

    channels: list[str]
    clocks: tuple[Clock, ...]
    recording: Positions
    """Each sample's recording. Without --series, one ends where a clock steps back or pauses for a window."""
    findings: list[Finding]


def sort_columns(
    fields: Sequence[Field],
    candidates: Collection[str],
    required: Collection[str],
    series: Positions | None,
    keys: Sequence[Field],
    length: int,
) -> Sorted:
    """Find the clocks among all the `fields`, and the sensor channels among the `candidates`."""
    recording = np.zeros(len(fields[0]), np.intp) if series is None else series
    order = recording.argsort(kind="stable")
    follows = np.diff(recording[order]) == 0
    for key in keys:
        follows &= np.diff(np.asarray(key.text.dictionary_encode("encode").indices)[order]) == 0
    rising, changes, ends = dict[Clock, NDArray[np.float64]](), {}, np.zeros(len(follows), bool)
    for field in fields:
        is_candidate = field.name in candidates
        kind = "number" if field.name in required else None if field.is_nested else infer_kind(field).kind
        if kind not in ("number", "date", "time"):
            continue
        try:
            steps = np.diff(clock_values(field, kind)[order])
        except DataError:
            if is_candidate:
                raise
            continue  # an ignored column may hold anything
        if field.name not in required and (longest := _longest_step(steps[follows], length)):
            rising[Clock(name=field.name, kind=kind, longest_step=longest)] = steps
        elif kind == "number" and is_candidate:
            changes[field.name] = np.nan_to_num(steps) != 0
    clocks = [each for each in rising if not _wraps(each, rising, follows, each.name in candidates)]
    for clock in clocks:
        ends |= (rising[clock] < 0) | (rising[clock] > clock.longest_step * length / _GAP)
    follows &= ~ends
    least = np.count_nonzero(follows) / (_WINDOWS_A_CHANGE * length)
    channels = [name for name, own in changes.items() if name in required or own[follows].sum() > least]
    timing = [each.name for each in rising]
    steady = [name for name in changes if name not in channels]
    others = [name for name in candidates if name not in {*changes, *timing}]
    reasons = {
        "count time, and mark the gaps in it": [each.name for each in clocks],
        "count up and wrap around": [each.name for each in rising if each not in clocks],
        "hardly change": steady,
        "hold no numbers": others,
    }
    findings = []
    if parts := [f"those that {why} ({listed(names)})" for why, names in reasons.items() if names]:
        message = (
            f"These columns are not channels: {'; '.join(parts)}. --require makes a channel of a column of "
            "numbers."
        )
        findings.append(Finding.note("columns_left_out", message, columns=[*timing, *steady, *others]))
    if not channels:
        raise DataError(" ".join(["no column is left as a channel.", *(each.message for each in findings)]))
    return Sorted(
        channels, tuple(clocks), np.append(0, ends.cumsum()) if series is None else series, findings
    )


def _wraps(
    clock: Clock, rising: Mapping[Clock, NDArray[np.float64]], follows: Mask, is_offered: bool
) -> bool:
    """Whether it is a counter that starts again with no break in the recording, as a packet's number does.

    It then steps back by one amount. So does a clock in recordings of equal length, so another clock must run
    on meanwhile, or else the user must have ruled the column out.
    """
    is_back = follows & (rising[clock] < 0)
    if not is_back.any() or np.mean((back := rising[clock][is_back]) == np.median(back)) <= 0.5:
        return False
    others = ((steps[is_back], other.longest_step) for other, steps in rising.items())
    return not is_offered or any(np.mean((steps >= 0) & (steps <= most)) > 0.5 for steps, most in others)


def _longest_step(steps: NDArray[np.float64], length: int) -> float | None:
    """The longest step that is not a gap, or `None` if these are not the steps of a clock.

    Samples may be stamped in bursts or by a coarse clock, so a step that occurs twice a window is routine.
    """
    rises = steps[steps > 0]
    if len(rises) < max(_MIN_RISES, _RISING_SHARE * np.count_nonzero(steps < 0) / (1 - _RISING_SHARE)):
        return None
    if len(rises) * _WINDOWS_A_CHANGE * length < len(steps):
        return None
    routine = max(np.median(rises), np.nanquantile(steps, 1 - 2 / length))
    return float(f"{_GAP * routine:.3g}")


@dataclass(frozen=True, eq=False)
class WindowSchema(Schema):
    windows: NDArray[Any]
    """(windows, samples, kept channels)."""
    origin: Origin
    cutting: Cutting
    channels: tuple[str, ...]
    kept: Sequence[str]
    keys: Sequence[str]
    """The columns that keep one value within a window."""

    def __post_init__(self) -> None:
        if len(self.kept) > _MAX_CHANNELS:
            raise DataError(
                f"a window has at most {_MAX_CHANNELS} channels, and these have {len(self.kept):,}"
            )

    @property
    def values(self) -> NDArray[Any]:
        return self.windows.reshape(len(self.windows), -1)

    def describe(self, train: VisibleRows) -> tuple[Inputs, NDArray[Any], list[Finding]]:
        lows, highs = self.windows.min(axis=1), self.windows.max(axis=1)
        # A window's extremes show whether it has a value that is missing or too large.
        is_valid = (np.maximum(-lows, highs) < np.finfo("f").max).all(axis=1)
        if not is_valid.all():
            blank = [NumberColumn(name=name, low=0, high=0, typical=0) for name in self.kept]
            with self.origin.located():  # reading the first such window raises the error that names the value
                self._inputs(blank, ()).read(self.windows[: is_valid.argmin() + 1], self.kept)
        lows, highs, sample = lows[train.rows], highs[train.rows], self.windows[thinned(train.rows), 0]
        columns = [
            NumberColumn(name=name, **rounded_range(lows[:, at].min(), highs[:, at].max(), sample[:, at]))
            for at, name in enumerate(self.kept)
        ]
        rests: Mask = (lows == highs).mean(axis=0) > _RESTING_SHARE
        return self._inputs(columns, tuple(np.array(self.kept)[rests].tolist())), self.values, []

    def open_test(self, data: Any, inputs: Inputs, options: ReadOptions) -> Features:
        return Features.open(data, inputs, options, self.keys)

    def _inputs(self, columns: Sequence[NumberColumn], resting: tuple[str, ...]) -> Inputs:
        block = WindowBlock(
            cutting=self.cutting, channels=self.channels, columns=tuple(columns), resting=resting
        )
        return Inputs(blocks=(block,))
