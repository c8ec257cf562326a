"""A trained model's inputs in a source: where they are, and how far they stray from the training rows."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from importlib.util import find_spec
from operator import and_
from typing import Any, NamedTuple, Self, cast

import numpy as np
from numpy.typing import NDArray

from dropneck.errors import DataError, RowError
from dropneck.io.arrays import unmasked
from dropneck.io.formats import is_frame, open_source
from dropneck.io.places import Origin, listed
from dropneck.io.source import Chunk, ReadOptions, Source
from dropneck.model.columns import RangedColumn
from dropneck.model.inputs import Array, Inputs, Notice, Rows

# A column is in other units when this share of its values is far out. Zeros do not count, since a
# change of unit leaves them as they are.
_DRIFT_SHARE = 1 / 3
# Fewer far values than this, in number or as a share of all rows, are outliers.
_MIN_DRIFT_ROWS, _MIN_DRIFT_ROW_SHARE = 3, 0.05
# A job stops before the end of its file only after so many rows, since a sorted file starts with odd ones.
_EARLY_ROWS = 50_000
_LISTS = (list, tuple, np.ndarray)


class Features:
    """The source's array, its columns that the model kept, its column of vectors, or its windows."""

    def __init__(self, source: Source, inputs: Inputs, keys: Sequence[str] = ()) -> None:
        """No window crosses a change in one of the `keys`, such as a label."""
        self.source = source = source.calling(picture=next(iter(inputs.names_of("picture")), None))
        self._width = math.prod(inputs.array_shape) if inputs.array_shape else None
        self._channels: Sequence[str] = ()
        if (block := inputs.window) and (
            source.array is None or source.array.shape[1:] == (len(inputs.names),)
        ):
            from dropneck.io.windows import WindowSource, as_table

            table = source if source.array is None else as_table(source, inputs.names)
            self.source = windows = WindowSource(table, block.cutting, inputs.kept_names, keys)
            self._channels, self.names = inputs.kept_names, windows.channels
            return
        self._vector = _vector_column(source, inputs) if source.array is None and self._width else None
        by_name = source.array is None and self._vector is None
        self._columns = {source.find(column.name): column for column in inputs.kept} if by_name else {}
        for own, column in self._columns.items():
            if own != (name := column.name) and own in set(inputs.names):
                raise DataError(f"{source.title} has no column {name!r}; its {own!r} is another input")
        self.names = list(self._columns) if self._vector is None else [self._vector]
        """The columns to ask the source for."""
        self._styles = source.styles(self.names, self._columns)

    @classmethod
    def open(
        cls, data: Any, inputs: Inputs, options: ReadOptions | None = None, keys: Sequence[str] = ()
    ) -> Self:
        """The header is the row that holds the model's column names, whatever the other columns hold."""
        expected = [inputs.array_name] if inputs.array_name else inputs.kept_names
        return cls(open_source(data, options, expected), inputs, keys)

    def rows(self, chunk: Chunk) -> NDArray[Any] | dict[str, NDArray[Any]]:
        """What `Inputs.read` takes."""
        if chunk.array is not None:
            if self._channels:
                return dict(zip(self._channels, np.moveaxis(chunk.array, 2, 0), strict=True))
            if self._width not in (None, found := chunk.array[0].size):
                raise chunk.origin.error(
                    f"the model takes {self._width} values a row, and these rows have {found}"
                )
            return chunk.array
        if self._vector is not None:
            return chunk.fields[self._vector].matrix(self._width)
        return {
            column.name: chunk.fields[own].matrix(column.size)
            if column.kind == "vector"
            else replace(chunk.fields[own], styles=self._styles).cells(column.kind)
            for own, column in self._columns.items()
        }


def frame_cells(frame: Any, inputs: Inputs) -> NDArray[Any] | dict[str, NDArray[Any]]:
    """What `Inputs.read` takes, from a data frame."""
    features = Features.open(frame, inputs)
    return features.rows(features.source.whole(features.names))


def read_rows(rows: Any, columns: Sequence[str] | None, inputs: Inputs) -> tuple[NDArray[Any], Rows]:
    """What `Inputs.read` makes of a Python program's rows, and the rows in the form in which it took them.

    `Inputs.read` takes only clean values, and gives them the meaning that they have in a table. Rows that it
    refuses are read as the table that they make, so a list and a data frame get the same answer.
    """
    is_stream = inputs.window and not columns and getattr(rows, "shape", ())[1:] == (len(inputs.names),)
    if is_stream or (type(rows) not in _LISTS and (is_frame(rows) or isinstance(rows, Source))):
        cells = frame_cells(rows, inputs)
        return inputs.read(cells), cells
    if type(rows) not in _LISTS and hasattr(rows, "__array__"):
        rows = unmasked(rows)  # it is a masked array, or one column of a data frame
    try:
        return inputs.with_paths.read(rows, columns), rows
    except RowError as refusal:
        if inputs.window:  # as a table, they would be samples and not windows
            raise
        if not all(map(find_spec, ("narwhals", "pyarrow"))):
            refusal.add_note("With the 'files' extra, values are read as in a file, such as '$65,000'.")
            raise
        if (table := _as_table(rows, inputs.names if columns is None else columns, inputs)) is None:
            raise
    cells = frame_cells(table, inputs)
    return inputs.read(cells), cells


def _as_table(rows: Any, columns: Sequence[str], inputs: Inputs) -> Source | None:
    """The rows as a table, or `None` if they lack one of the model's columns, which no parsing would fix."""
    from dropneck.io.frames import FrameTable

    if isinstance(rows, Mapping):
        names = [name for name, cells in rows.items() if _length(cells)]
        if len(lengths := {len(rows[name]) for name in names}) != 1:
            return None
        table = FrameTable.of_cells(names, lengths.pop(), lambda at: rows[names[at]])
    elif not _length(rows):
        return None
    elif all(isinstance(row, Mapping) for row in rows):
        names = list(reduce(and_, (row.keys() for row in rows)))
        table = FrameTable.of_cells(names, len(rows), lambda at: [row[names[at]] for row in rows])
    elif not inputs.array_shape and set(map(_length, rows)) == {len(columns)} == {len(set(columns))}:
        table = FrameTable.of_cells(columns, len(rows), lambda at: [row[at] for row in rows])
    else:
        return None
    has_vector = inputs.array_name is not None and table.names.match(inputs.array_name)
    return table if has_vector or all(map(table.names.match, inputs.kept_names)) else None


def _length(cells: object) -> int:
    """0 for anything but a list, a tuple or an array."""
    return len(cells) if isinstance(cells, _LISTS) and getattr(cells, "ndim", 1) > 0 else 0


def _vector_column(source: Source, inputs: Inputs) -> str | None:
    """The column from training; or else, unless each value has a column, the only one of the right length."""
    if inputs.array_name and (name := source.names.match(inputs.array_name)):
        return name
    if all(map(source.names.match, inputs.kept_names)):
        return None
    width, fields = len(inputs.names), next(source.chunks(source.names.unique)).fields
    vectors = {name: field.vector_length for name, field in fields.items() if field.vector_length}
    fitting = [name for name, length in vectors.items() if length == width] or list(vectors)[:1]
    if len(fitting) > 1:
        raise DataError(f"{source.title} has vectors of {width} numbers in {listed(fitting)}; keep only one")
    if inputs.array_name and not fitting:
        return source.find(inputs.array_name)
    return fitting[0] if fitting else None


class FarValues(NamedTuple):
    """The values of one column that are far outside its training range."""

    rows: int
    low: float
    high: float
    blank: int
    """Zeros and missing values in the same chunks."""


@dataclass
class Findings:
    """What was odd in the rows, added up over the chunks and parts of a job."""

    rows: int = 0
    notices: dict[tuple[str, str], tuple[str, Notice]] = field(default_factory=dict)
    """By column and code: the first place in the file, and its notice with the count of all rows."""
    far: dict[str, FarValues] = field(default_factory=dict)

    @classmethod
    def of(cls, inputs: Inputs, rows: Rows, array: Array, notices: list[Notice], origin: Origin) -> Self:
        """Of one chunk's `rows`, which `Inputs.read` made into the `array`."""
        findings = cls(len(array))
        for each in inputs.explained(notices, rows):
            place = ", ".join(filter(None, [origin.file, origin.place(each.row)]))
            findings.notices[each.column, each.code] = place, each
        if any(each.code == "out_of_range" for each in notices):
            for column, cells, is_far in inputs.far_columns(array):
                far, others = cells[is_far], cells[~is_far]
                blank = len(others) - int(np.count_nonzero(np.abs(others) > 0))
                findings.far[column.name] = FarValues(len(far), float(far.min()), float(far.max()), blank)
        return findings

    def add(self, other: "Findings") -> None:
        self.rows += other.rows
        for key, (place, notice) in other.notices.items():
            if key in self.notices:
                place, first = self.notices[key]
                notice = first.model_copy(update={"count": first.count + notice.count})
            self.notices[key] = place, notice
        for name, new in other.far.items():
            old = self.far.get(name, new._replace(rows=0, blank=0))
            self.far[name] = FarValues(
                old.rows + new.rows, min(old.low, new.low), max(old.high, new.high), old.blank + new.blank
            )

    @property
    def warnings(self) -> list[str]:
        warnings = []
        for place, notice in self.notices.values():
            more = f" and {notice.count - 1:,} more" if notice.count > 1 else ""
            column = f", column {notice.column!r}" if notice.column else ""
            warnings.append(f"{place}{more}{column}: {notice.message} ({notice.code})")
        return warnings

    def check_drift(self, inputs: Inputs, title: str, *, finished: bool) -> None:
        """Refuse data with a column in other units. Call it after each chunk, and once more at the end."""
        if not finished and self.rows < _EARLY_ROWS:
            return
        least = max(_MIN_DRIFT_ROWS, _MIN_DRIFT_ROW_SHARE * self.rows)
        drifted = [
            name
            for name, far in self.far.items()
            if far.rows >= max(least, _DRIFT_SHARE * (self.rows - far.blank))
        ]
        if drifted:
            name, *others = sorted(drifted, key=lambda name: -self.far[name].rows)
            far, column = self.far[name], cast(RangedColumn, inputs.kept[inputs.kept_names.index(name)])
            low, high = (f"{float(f'{end:.6g}'):,.12g}" for end in (far.low, far.high))
            rows = f"{self.rows:,}" if finished else f"the first {self.rows:,}"
            more = f" (far outside too: {listed(others)})" if others else ""
            raise DataError(
                f"{title}, column {name!r}: {far.rows:,} of {rows} rows "
                f"hold values from {low} to {high}, and the training range is {column.range_text}{more}. "
                "If the column is in other units, convert it; if the values are right, add --allow-drift"
            )
