"""Where each window lies in its recording, so that windows which overlap stay on one side of a split."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from dropneck.arrays import Mask, Positions
from dropneck.io import Chunk
from dropneck.io.windows import FIRST, LAST
from dropneck_training.data.keys import group_numbers
from dropneck_training.data.splits import Split

_MIN_RECORDINGS, _MIN_RECORDINGS_A_CLASS = 5, 3  # one to train on, one to validate on, and one to test on
_PERIODS, _TEST_PERIODS = 10, 2
_CELLS_A_PIECE = 1_000_000


class Apart(NamedTuple):
    rows: Split
    """The rows, in groups that share no sample with one another."""
    how: str
    """What the test rows are, for the summary."""
    test: Positions | None = None
    """The positions of the test rows in the data, if they are not drawn at random."""


@dataclass(frozen=True, eq=False)
class Spans:
    """For each window: its recording's number, and where its first and its last sample stand there."""

    recording: Positions
    first: Positions
    last: Positions
    what: str
    """What the summary calls the recordings."""

    @classmethod
    def in_table(cls, chunk: Chunk, series: str | None) -> Self | None:
        """Read the spans from the columns that `dropneck encode` writes beside the codes of windows."""
        if not {FIRST, LAST} <= chunk.fields.keys():
            return None
        first, last = (
            np.nan_to_num(chunk.fields[name].cells("number")).astype(np.intp) for name in (FIRST, LAST)
        )
        if series in chunk.fields:
            return cls(group_numbers(chunk.fields[series]), first, last, f"recordings of {series!r}")
        return cls(np.zeros_like(first), first, last, "recordings")

    @classmethod
    def found(cls, windows: NDArray[Any]) -> Self:
        """Infer the spans of (windows, samples, channels) in any order, from overlaps of 25% or more."""
        count, length = windows.shape[:2]
        before, offset = _predecessors(windows)
        for _ in range(count.bit_length()):  # each round doubles how far a window has been followed
            before, offset = before[before], offset + offset[before]
        return cls(before, offset, offset + length - 1, "runs of overlapping windows" if offset.any() else "")

    def within(self, recording: Positions, what: str) -> Self:
        """Place the runs that `found` gave one after another, in the recordings that the user named.

        Each run counts its samples from 0, so two runs of one recording would otherwise seem to overlap.
        """
        runs = np.unique(self.recording, return_inverse=True)[1]
        lengths = np.zeros(runs.max() + 1, np.intp)
        np.maximum.at(lengths, runs, self.last + 1)
        starts = (lengths.cumsum() - lengths)[runs]
        return type(self)(recording, starts + self.first, starts + self.last, what)

    def apart(self, rows: Split, group_by: str | None) -> Apart:
        """Group the windows for splitting: by --group-by, or else by recording, or else by period of time."""
        recording = self.recording[rows.rows]
        if group_by is not None:
            return Apart(self._without_shared(rows), f"in whole groups of {group_by!r}")
        if not self.what:
            return Apart(rows, "drawn at random, since no two windows overlap")
        classes = np.zeros_like(recording) if rows.strata is None else rows.strata
        counts = np.unique(np.unique([classes, recording], axis=1)[0], return_counts=True)[1]
        if len(np.unique(recording)) >= _MIN_RECORDINGS and counts.min() >= _MIN_RECORDINGS_A_CLASS:
            return Apart(replace(rows, groups=recording), f"in whole {self.what}")
        # Labels often come in long blocks, so that the end of a recording has only some of the classes.
        _, parts, sizes = np.unique([classes, recording], axis=1, return_inverse=True, return_counts=True)
        order = np.lexsort((self.first[rows.rows], parts))
        rank = order.argsort() - (sizes.cumsum() - sizes)[parts]
        period = (2 * rank + 1) * _PERIODS // (2 * sizes[parts])
        period = np.minimum(period, _PERIODS - _TEST_PERIODS)
        rows = self._without_shared(replace(rows, groups=parts * _PERIODS + period))
        assert rows.groups is not None
        whose = "each recording" if rows.strata is None else "each class in each recording"
        how = (
            f"from the last fifth of the time of {whose}, after a gap, since there are too few recordings "
            "to hold out"
        )
        return Apart(rows, how, rows.rows[rows.groups % _PERIODS == _PERIODS - _TEST_PERIODS])

    def overlap(self, some: Positions, others: Positions) -> Mask:
        """For each of `some` windows, whether it shares a sample with one of the `others`."""
        starts, ends = self._on_one_line()
        near = np.sort(starts[others])
        return np.asarray(
            near.searchsorted(ends[some], "right") > near.searchsorted(2 * starts[some] - ends[some])
        )

    def _without_shared(self, rows: Split) -> Split:
        """Leave out each window that overlaps an earlier one of another group."""
        assert rows.groups is not None
        starts, ends = (each[rows.rows].tolist() for each in self._on_one_line())
        groups, stays = rows.groups.tolist(), np.zeros(len(rows), bool)
        end, group = -1, -1
        for at in np.argsort(starts, kind="stable").tolist():
            if groups[at] == group or starts[at] > end:
                stays[at], end, group = True, max(end, ends[at]), groups[at]
        return rows.take(stays)

    def _on_one_line(self) -> tuple[Positions, Positions]:
        """Return `first` and `last` on one time axis, on which the recordings lie far apart."""
        shift = np.unique(self.recording, return_inverse=True)[1] * 2 * (int(self.last.max()) + 1)
        return self.first + shift, self.last + shift


def _predecessors(windows: NDArray[Any]) -> tuple[Positions, Positions]:
    """For each window, the nearest one whose end is its start, and by how many samples that is earlier.

    A window without one is its own predecessor.
    """
    count, length = windows.shape[:2]
    random, size = np.random.default_rng(0), max(2, length // 4)
    by_channel = random.integers(2**64, size=windows.shape[2], dtype=np.uint64) | np.uint64(1)
    samples = np.empty((count, length), np.uint64)  # a hash of each
    step = max(1, _CELLS_A_PIECE // windows[0].size)
    for start in range(0, count, step):
        bits = windows[start : start + step].astype(np.float64).view(np.uint64)
        samples[start : start + step] = (bits ^ (bits >> np.uint64(32))) @ by_channel
    weights = random.integers(2**64, size=size, dtype=np.uint64) | np.uint64(1)
    openings = samples[:, :size] @ weights
    # An opening of few different samples, such as a sensor at rest has, may recur by chance.
    is_telling = (np.diff(np.sort(samples[:, :size]), axis=1) != 0).sum(axis=1) >= min(size // 2, 4)
    before, offset = np.arange(count), np.zeros(count, np.intp)
    for shift in range(1, length - size + 1):
        if not len(open_ := np.flatnonzero(is_telling & (offset == 0))):
            break
        order = (inner := samples[:, shift : shift + size] @ weights).argsort()
        match = order[inner[order].searchsorted(openings[open_]).clip(max=count - 1)]
        is_near = (inner[match] == openings[open_]) & (match != open_)
        open_, match = open_[is_near], match[is_near]
        is_same = (samples[match, shift:] == samples[open_, :-shift]).all(axis=1)
        before[open_[is_same]], offset[open_[is_same]] = match[is_same], shift
    return before, offset
