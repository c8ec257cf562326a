"""A long table of samples, one in each row, as windows. Training, files and data frames all cut it here."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dropneck.errors import DataError
from dropneck.io.field import Field, infer_kind
from dropneck.io.frames import FrameTable
from dropneck.io.places import Names, Origin, counted
from dropneck.io.source import Chunk, Source
from dropneck.model.inputs.window import Cutting

FIRST, LAST = "first_line", "last_line"
"""The columns that say where a window lies in its file."""


class Windows(NamedTuple):
    samples: NDArray[np.float64]
    """(any number, channels)."""
    starts: NDArray[np.intp]
    """Where each window starts in `samples`."""
    ends: NDArray[np.intp]
    """The row of the chunk that holds each window's last sample, rising."""
    first_lines: NDArray[np.int64]

    def array(self, length: int, dtype: str = "float64") -> NDArray[Any]:
        """(windows, `length`, channels)."""
        return self.samples.astype(dtype, copy=False).take(self.starts[:, None] + np.arange(length), axis=0)

    def origin(self, samples: Origin) -> Origin:
        return replace(samples, unit=f"the window from {samples.unit}", numbers=self.first_lines)

    def of(self, field: Field) -> Field:
        """A window has the value that its last sample has."""
        numbers = np.asarray(field.origin.numbers)[self.ends]
        return replace(
            field, values=field.values.take(self.ends), origin=replace(field.origin, numbers=numbers)
        )


class Cutter:
    """It takes a table chunk by chunk, and remembers the last samples of each recording.

    A run of samples ends at a missing reading, at a gap or a step back in a clock, and where a key changes.
    Windows start at the start of each run. The rows of several recordings may alternate.
    """

    def __init__(self, cutting: Cutting) -> None:
        self._cutting, self._numbers = cutting, dict[object, int]()
        self._tails: dict[float, tuple[NDArray[np.float64], int]] = {}
        """For each recording, its last samples, and the position of the first of those in its run."""
        self._longest, self._causes = 0, dict[str, int]()

    def cut(self, fields: Mapping[str, Field], channels: Sequence[Field], keys: Sequence[Field]) -> Windows:
        """`fields` has the columns of the series and of the clocks by name, where the table has them."""
        length, step, count = self._cutting.length, self._cutting.step, len(channels[0])
        clocks = [each for each in self._cutting.clocks if each.name in fields]
        limits = np.array([*(0 for _ in keys), *(each.longest_step for each in clocks)])
        causes = [f"a change in {each.name!r}" for each in keys]
        causes += [
            f"a step in {each.name!r} that is not from 0 to {each.longest_step:g} (if it is a counter that "
            "wraps around, train with --ignore for it)"
            for each in clocks
        ]
        # The table's columns are each sample's row, its line, its keys, its clocks and then its channels.
        columns = [np.arange(count), np.asarray(channels[0].origin.numbers), *map(self._numbered, keys)]
        columns += [clock_values(fields[each.name], each.kind) for each in clocks]
        table = np.column_stack([*columns, *(each.cells("number") for each in channels)]).astype(float)
        first_channel, parts, ends, offset = len(columns), [], [], 0
        for series, rows in self._by_series(fields.get(self._cutting.series or ""), count):
            tail, start = self._tails.get(series, (table[:0], 0))
            parts.append(own := np.concatenate([tail, table[rows]]))
            steps = np.diff(own[:, 2:first_channel], axis=0)
            has_gap = np.isnan(own[:, first_channel:]).any(axis=1)
            breaks = np.column_stack([~((steps >= 0) & (steps <= limits)), has_gap[1:] | has_gap[:-1]])
            for cause, times in zip([*causes, "a missing reading"], breaks.sum(axis=0).tolist(), strict=True):
                self._causes[cause] = self._causes.get(cause, 0) + times
            at = np.arange(len(own))
            in_run = at - np.maximum.accumulate(np.where(np.append(False, breaks.any(axis=1)), at, -start))
            is_end = (at >= len(tail)) & (in_run >= length - 1) & ((in_run - length + 1) % step == 0)
            ends.append(offset + at[is_end])
            offset, self._longest = offset + len(own), max(self._longest, int(in_run.max()) + 1)
            kept = min(length - 1, len(own))
            self._tails[series] = own[-kept:].copy(), int(in_run[-kept])
        table, last = np.concatenate(parts), np.concatenate(ends)
        last = last[table[last, 0].argsort()]
        starts = last - length + 1
        last_rows, first_lines = table[last, 0].astype(np.intp), table[starts, 1].astype(np.int64)
        return Windows(table[:, first_channel:], starts, last_rows, first_lines)

    def check_any(self, title: str) -> None:
        """Call it after the last chunk."""
        if self._longest >= self._cutting.length:
            return
        cause = max(self._causes, key=self._causes.__getitem__)
        why = f"; most runs end at {cause}" if self._causes[cause] >= len(self._tails) else ""
        raise DataError(
            f"a window takes {self._cutting.length:,} samples, and the longest unbroken run in {title} has "
            f"{counted(self._longest, 'sample')}{why}"
        )

    def _by_series(self, field: Field | None, count: int) -> Iterator[tuple[float, NDArray[np.intp]]]:
        if field is not None and (is_blank := np.asarray(field.filled.is_null())).any():
            problem = "the column of --series needs a value in every row; fill the cell"
            raise field.origin.error(problem, int(is_blank.argmax()), field.name)
        series = np.zeros(count) if field is None else self._numbered(field)
        order = series.argsort(kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(series[order])) + 1):
            yield series[rows[0]], rows

    def _numbered(self, field: Field) -> NDArray[np.intp]:
        """Equal cells get equal numbers, in every chunk."""
        coded = field.text.dictionary_encode("encode")
        numbers = [
            self._numbers.setdefault(each, len(self._numbers)) for each in coded.dictionary.to_pylist()
        ]
        return np.array(numbers, np.intp).take(np.asarray(coded.indices))


def clock_values(field: Field, kind: Any) -> NDArray[np.float64]:
    """Numbers as they are, and dates and times in seconds."""
    cells = field.cells(kind)
    if kind == "number":
        return cells
    return np.asarray((cells - np.zeros((), cells.dtype)) / np.timedelta64(1, "s"))


def is_key(field: Field, length: int) -> bool:
    """Whether a window must end where this label changes. A number that changes within most windows is an
    amount to follow, such as a speed."""
    if infer_kind(field).kind != "number":
        return True
    return bool(np.count_nonzero(np.diff(np.nan_to_num(field.cells("number")))) * length <= len(field))


class WindowSource(Source):
    """Each row is a window of the `channels`. A chunk has their array if it is asked for them."""

    def __init__(self, table: Source, cutting: Cutting, channels: Sequence[str], keys: Sequence[str]) -> None:
        self.title, self._table, self._cutting = table.title, table, cutting
        self.channels = list(map(table.find, channels))
        wanted = filter(None, [cutting.series, *(each.name for each in cutting.clocks)])
        self._marks = {name: own for name in wanted if (own := table.names.match(name))}
        keys = [own for name in keys if (own := table.names.match(name))]
        fields = table.whole(keys).fields if keys else {}
        self._keys = [name for name, field in fields.items() if is_key(field, cutting.length)]
        self.ids = (*filter(None, [self._marks.get(cutting.series or "")]), FIRST, LAST)
        self.names = Names([*(name for name in table.names if name not in (FIRST, LAST)), FIRST, LAST])

    def chunks(self, names: Sequence[str]) -> Iterator[Chunk]:
        return self._cut(self._table.chunks(self._needed(names)), names)

    def whole(self, names: Sequence[str]) -> Chunk:
        (chunk,) = self._cut([self._table.whole(self._needed(names))], names)
        return chunk

    def _needed(self, names: Sequence[str]) -> list[str]:
        asked = (name for name in names if name not in (FIRST, LAST))
        return list(dict.fromkeys([*self.channels, *self._marks.values(), *self._keys, *asked]))

    def _cut(self, chunks: Iterator[Chunk] | list[Chunk], names: Sequence[str]) -> Iterator[Chunk]:
        cutter = Cutter(self._cutting)
        for chunk in chunks:
            marks = {name: chunk.fields[own] for name, own in self._marks.items()}
            channels, keys = ([chunk.fields[name] for name in own] for own in (self.channels, self._keys))
            if not len((windows := cutter.cut(marks, channels, keys)).ends):
                continue
            origin = windows.origin(chunk.origin)
            lines = {FIRST: windows.first_lines, LAST: np.asarray(chunk.origin.numbers)[windows.ends]}
            fields = {
                name: Field(name, pa.array(lines[name]), origin)
                if name in lines
                else windows.of(chunk.fields[name])
                for name in names
            }
            array = windows.array(self._cutting.length) if set(self.channels) <= set(names) else None
            yield Chunk(origin, fields, array, chunk.progress)
        cutter.check_any(self.title)


def as_table(source: Source, channels: Sequence[str]) -> Source:
    """An array of samples × channels as a table, with the array's named columns beside the channels."""
    chunk = source.whole(source.names)
    assert chunk.array is not None
    columns = [*map(pa.array, chunk.array.T), *(each.values for each in chunk.fields.values())]
    table = FrameTable([*channels, *chunk.fields], len(chunk), columns.__getitem__)
    table.title = source.title
    return table
