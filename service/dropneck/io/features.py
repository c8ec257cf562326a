"""A trained model's inputs in a source: where they are, and how far they stray from the training rows."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from dropneck.errors import DataError
from dropneck.io.formats import open_source
from dropneck.io.places import Origin, listed
from dropneck.io.source import Chunk, ReadOptions, Source
from dropneck.model.inputs import Array, Inputs, Notice, Rows, range_text

# A column is in other units when this share of its values is far out. Zeros are alike in every unit.
_DRIFT_SHARE = 1 / 3
# Fewer far values than this, in number or as a share of all rows, are outliers.
_MIN_DRIFT_ROWS, _MIN_DRIFT_ROW_SHARE = 3, 0.05
# Enough rows to stop on, with a file half read. The first rows of a sorted file are not typical of it.
_EARLY_ROWS = 50_000


class Features:
    """The source's array, its columns that the model kept, or its column of vectors."""

    def __init__(self, source: Source, inputs: Inputs) -> None:
        self.source = source
        self._width = len(inputs.names) if inputs.source == "array" else None
        self._vector = _vector_column(source, inputs) if source.array is None and self._width else None
        by_name = source.array is None and self._vector is None
        self._columns = {source.find(column.name): column for column in inputs.kept} if by_name else {}
        others = set(inputs.names)
        for name in inputs.kept_names if by_name else ():
            if (own := source.find(name)) != name and own in others:
                raise DataError(f"{source.title} has no column {name!r}; its {own!r} is another input")
        self.names = list(self._columns) if self._vector is None else [self._vector]
        """The columns to ask the source for."""
        self._styles = source.styles(self.names, self._columns)

    @classmethod
    def open(cls, data: Any, inputs: Inputs, options: ReadOptions | None = None) -> Self:
        """The model's column names mark the header, so that no other column has a say in finding it."""
        return cls(
            open_source(data, options, [inputs.vector] if inputs.vector else inputs.kept_names), inputs
        )

    def rows(self, chunk: Chunk) -> NDArray[Any] | dict[str, NDArray[Any]]:
        """What `Inputs.read` takes."""
        if chunk.array is not None:
            if self._width not in (None, found := chunk.array[0].size):
                raise chunk.origin.error(
                    f"the model takes {self._width} values a row, and these rows have {found}"
                )
            return chunk.array
        if self._vector is not None:
            return chunk.fields[self._vector].matrix(self._width)
        return {
            column.name: replace(chunk.fields[own], styles=self._styles).cells(column.kind)
            for own, column in self._columns.items()
        }


def frame_cells(frame: Any, inputs: Inputs) -> NDArray[Any] | dict[str, NDArray[Any]]:
    """What `Inputs.read` takes, from a DataFrame."""
    features = Features.open(frame, inputs)
    return features.rows(features.source.whole(features.names))


def _vector_column(source: Source, inputs: Inputs) -> str | None:
    """The column from training; or else, unless each value has a column, the only one of the right length."""
    if inputs.vector and (name := source.names.match(inputs.vector)):
        return name
    if all(map(source.names.match, inputs.kept_names)):
        return None
    width, fields = len(inputs.names), next(source.chunks(source.names.unique)).fields
    vectors = {name: field.vector_length for name, field in fields.items() if field.vector_length}
    fitting = [name for name, length in vectors.items() if length == width] or list(vectors)[:1]
    if len(fitting) > 1:
        raise DataError(f"{source.title} has vectors of {width} numbers in {listed(fitting)}; keep only one")
    if inputs.vector and not fitting:
        return source.find(inputs.vector)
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
    """What training never saw the like of, added up over the chunks and parts of a job."""

    rows: int = 0
    notices: dict[tuple[str, str], tuple[str, Notice]] = field(default_factory=dict)
    """By column and code: the first place in the file, and its notice with the count of all rows."""
    far: dict[str, FarValues] = field(default_factory=dict)

    @classmethod
    def of(cls, inputs: Inputs, rows: Rows, array: Array, notices: list[Notice], origin: Origin) -> Self:
        """Of one chunk's `rows`, which `Inputs.read` made into the `array`."""
        findings = cls(len(array))
        for each in inputs.with_nearest(notices, rows):
            place = ", ".join(filter(None, [origin.file, origin.place(each.row)]))
            findings.notices[each.column, each.code] = place, each
        if any(each.code == "out_of_range" for each in notices):
            far = inputs.out_of_range(array)
            for at in np.flatnonzero(far.any(axis=0)):
                if inputs.kept[at].kind == "number":  # dates move on, and that is no mistake
                    values, others = array[far[:, at], at], array[~far[:, at], at]
                    blank = len(others) - int(np.count_nonzero(np.abs(others) > 0))
                    found = FarValues(len(values), float(values.min()), float(values.max()), blank)
                    findings.far[inputs.kept_names[at]] = found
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
        return [
            place
            + f" and {notice.count - 1:,} more" * (notice.count > 1)
            + f", column {notice.column!r}" * bool(notice.column)
            + f": {notice.message} ({notice.code})"
            for place, notice in self.notices.values()
        ]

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
            far, column = self.far[name], inputs.kept[inputs.kept_names.index(name)]
            low, high = (f"{float(f'{end:.6g}'):,.12g}" for end in (far.low, far.high))
            rows = f"{self.rows:,}" if finished else f"the first {self.rows:,}"
            more = f" (far outside too: {listed(others)})" if others else ""
            raise DataError(
                f"{title}, column {name!r}: {far.rows:,} of {rows} rows "
                f"hold values from {low} to {high}, and the training range is {range_text(column)}{more}. "
                "If the column is in other units, convert it; if the values are right, add --allow-drift"
            )
