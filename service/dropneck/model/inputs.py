"""What a model reads: raw rows to an array, and how far its cells stray from the training rows'."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import not_
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, JsonValue, model_validator

from dropneck.errors import RowError
from dropneck.model.codes import Distance
from dropneck.model.columns import (
    LARGEST,
    OUT_OF_RANGE,
    UNSEEN,
    CategoryColumn,
    Cells,
    Column,
    DateColumn,
    NumberColumn,
    RangedColumn,
    type_name,
)
from dropneck.model.record import Record

Rows = NDArray[Any] | Sequence[Any] | Mapping[str, Cells]
Array = NDArray[np.floating[Any]]
"""(rows, kept columns): what the encoder takes."""

EMPTY = "there are no rows; send at least one"

_ABSENT = "this column is needed and absent"
_MAX_SUGGESTIONS = 16  # columns; each costs a pass over its categories
_DATE_MARGIN = 0.25  # of the training range's width; a number's margin is the whole width
_MAX_VECTOR_TEXT = 64  # characters a value, in a vector that is sent as text


class Notice(Record):
    """Rows, or cells of one column, that were answered although something is odd about them."""

    code: Literal[
        "unseen_category",
        "unexpected_gap",
        "out_of_range",
        "unfamiliar_row",
        "text_cut",
        "empty_text",
        "unknown_tokens",
    ]
    message: str
    column: str = Field(description="Empty if it is about the whole row.")
    row: int = Field(description="The first such row, from 0.")
    count: int = Field(description="How many rows.")

    @classmethod
    def about(cls, rows: NDArray[np.bool_], code: Any, message: str, column: str) -> list[Self]:
        """One notice, if any row is marked."""
        count = int(np.count_nonzero(rows))
        return (
            [cls(code=code, message=message, column=column, row=int(rows.argmax()), count=count)]
            if count
            else []
        )


@dataclass(frozen=True, slots=True)
class Drift:
    """Counts of cells."""

    missing: int
    unseen: int
    outside: int


class Prompt(Record):
    text: str = ""
    """It goes before every text."""
    unpooled: int = Field(0, ge=0)
    """How many first tokens the embedder reads but leaves out of its pooling."""


class Embedder(Record):
    """The frozen sentence embedder whose vectors are a text model's columns."""

    name: str
    revision: str | None = None
    licence: str | None = None
    distance: Distance = "cosine"
    """The one that its vectors are meant to be compared by."""
    column: str
    """The one that held the texts in training."""
    max_tokens: int = Field(gt=0)
    closing_tokens: int = Field(ge=0)
    """How many special tokens end every text, and so outlast a cut."""
    prompt: Prompt
    query_prompt: Prompt
    files: dict[str, str]
    """SHA-256 of its graph and its tokeniser."""
    self_test: tuple[float, ...]
    """The first values of the example text's vector."""

    def prompt_for(self, is_query: bool) -> Prompt:
        return self.query_prompt if is_query else self.prompt


class Inputs(Record):
    source: Literal["table", "array"]
    """A table may have missing values; an array may not."""
    names: tuple[str, ...]
    """Every column of the training data but the targets, in order."""
    kept: tuple[Column, ...] = Field(min_length=1)
    """The columns of the encoder's input, in order."""
    shape: tuple[int, ...] | None = None
    """The shape of one row, for an array of images."""
    vector: str | None = None
    """The column that held each row as one vector, for an array that came from a table."""
    dtype: Literal["float32", "float64"] = "float32"
    """float64 where float32 would merge a training column's values, as it does timestamps."""
    embedder: Embedder | None = Field(None, exclude_if=not_)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not set(self.kept_names) <= set(self.names):
            raise ValueError("a kept column is not among the input columns")
        if self.shape is not None and math.prod(self.shape) != len(self.names):
            raise ValueError("the row shape does not match the number of columns")
        return self

    @cached_property
    def kept_names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.kept)

    @cached_property
    def kept_positions(self) -> list[int]:
        """Where each kept column stands in a full row."""
        return self._positions_in(self.names)

    @cached_property
    def keeps_all(self) -> bool:
        return self.kept_names == self.names

    @cached_property
    def is_numeric(self) -> bool:
        return all(isinstance(column, NumberColumn) for column in self.kept)

    def keeping(self, kept: Sequence[Column], **changes: Any) -> Self:
        """A copy with other kept columns. `model_copy` would carry the cached properties over."""
        fields = {name: getattr(self, name) for name in type(self).model_fields}
        return type(self)(**fields | changes | {"kept": tuple(kept)})

    def example(self) -> JsonValue:
        """A synthetic row: a list for a whole array, and otherwise an object of the kept columns."""
        if self.source == "array" and self.keeps_all:
            return [column.example for column in self.kept]
        return {column.name: column.example for column in self.kept}

    def read(self, rows: Rows, columns: Sequence[str] | None = None) -> Array:
        """The encoder's input, with NaN for missing values. Training, files, Python and HTTP all use this.

        `rows` is an array, a sequence of rows that are each a mapping or a list, or a mapping from column
        names to cells. A list holds every input column in order, or else those that `columns` names. Cells
        of dropped columns are not looked at. An array that needs no change comes back without a copy.
        """
        if isinstance(rows, np.ndarray):
            return self._from_array(rows, columns)
        if isinstance(rows, Mapping):
            return self._from_mapping(rows)
        if isinstance(rows, str | bytes) or not isinstance(rows, Sequence):
            raise RowError(f"expected a list of rows, got {type_name(rows)}")
        if not rows:
            raise RowError(EMPTY)
        positions = self.kept_positions if columns is None else self._positions_in(columns)
        picked = [self._kept_cells(row, index, columns, positions) for index, row in enumerate(rows)]
        return self._from_columns(list(zip(*picked, strict=True)))

    def is_usual(self, array: NDArray[Any]) -> bool:
        """Whether `read` would return `array` as it is, and `notices` would find nothing in it.

        This takes two passes over the array, where those two methods take four.
        """
        is_input = array.dtype == self.dtype and array.shape[1:] == (len(self.kept),) and array.size > 0
        if not (is_input and array.flags.c_contiguous and self.source == "array" and self.keeps_all):
            return False
        return _is_within(array, self._limits.safe_low, self._limits.safe_high)

    def notices(self, array: Array) -> list[Notice]:
        """At most two for each column of a table, and one for an array, however many rows there are."""
        limits = self._limits
        if self.source == "array" and _is_within(array, limits.safe_low, limits.safe_high):
            return []
        if ((array >= limits.usual_low) & (array <= limits.far_high)).all():
            return []
        far = self.far_out(array) | ((array < 0) & limits.never_negative)
        if self.source == "array":  # bad vectors are far out in hundreds of columns at once
            worst, rows = int(far.sum(axis=0).argmax()), np.asarray(far.any(axis=1))
            return self._notice("out_of_range", worst, rows)
        found: dict[Any, NDArray[np.bool_]] = {
            "unexpected_gap": np.isnan(array) & limits.never_missing,
            "unseen_category": (array == UNSEEN) & limits.categorical,
            "out_of_range": far,
        }
        return [
            notice
            for code, cells in found.items()
            for position in np.flatnonzero(cells.any(axis=0)).tolist()
            for notice in self._notice(code, position, cells[:, position])
        ]

    def with_nearest(
        self, notices: list[Notice], rows: Rows, columns: Sequence[str] | None = None
    ) -> list[Notice]:
        """Add the nearest spelling to each notice of an unseen category. `rows` are those that were read."""

        def amended(notice: Notice) -> Notice:
            at = self.kept_names.index(notice.column)
            if isinstance(rows, Mapping):
                cell = rows[notice.column][notice.row]
            else:
                positions = self.kept_positions if columns is None else self._positions_in(columns)
                cell = self._kept_cells(rows[notice.row], notice.row, columns, positions)[at]
            column = self.kept[at]
            if not isinstance(column, CategoryColumn) or (nearest := column.nearest(cell)) is None:
                return notice
            return notice.model_copy(update={"message": f"{notice.message}; the nearest is {nearest!r}"})

        unseen = [each for each in notices if each.code == "unseen_category"][:_MAX_SUGGESTIONS]
        return [amended(each) if each in unseen else each for each in notices]

    def far_out(self, array: Array) -> NDArray[np.bool_]:
        """The cells that lie beyond the training range and its margin, or between 0 and a `floor`.

        A negative value that is near the range gets a notice too, but is no sign of other units.
        """
        limits = self._limits
        return (array < limits.far_low) | (array > limits.far_high) | ((array > 0) & (array < limits.floor))

    def drift(self, array: Array) -> Drift:
        limits = self._limits
        outside = int(np.count_nonzero(array < limits.low) + np.count_nonzero(array > limits.high))
        if self.source == "array":
            return Drift(0, 0, outside)
        unseen = np.count_nonzero((array == UNSEEN) & limits.categorical)
        return Drift(int(np.count_nonzero(np.isnan(array))), int(unseen), outside)

    def _notice(self, code: Any, position: int, rows: NDArray[np.bool_]) -> list[Notice]:
        column = self.kept[position]
        if code == "out_of_range":
            message = f"far outside the training range, {range_text(column)}"
        elif code == "unexpected_gap":
            message = "missing, as it never was in training; it was filled"
        else:
            message = "not a category that the model knows"
        return Notice.about(rows, code, f"the value is {message}", column.name)

    @cached_property
    def _limits(self) -> "_Limits":
        return _Limits(self)

    def _positions_in(self, columns: Sequence[str]) -> list[int]:
        positions = {name: position for position, name in enumerate(columns)}
        if len(positions) < len(columns):
            twice = next(name for position, name in enumerate(columns) if positions[name] != position)
            raise RowError("`columns` names this column twice", column=twice)
        try:
            return [positions[name] for name in self.kept_names]
        except KeyError as error:
            raise RowError(f"{_ABSENT} from `columns`", column=error.args[0]) from None

    def _from_mapping(self, table: Mapping[str, Cells]) -> Array:
        names = self.kept_names if self.vector is None or self.vector not in table else (self.vector,)
        for name in names:
            if name not in table:
                raise RowError(_ABSENT, column=self.vector or name)
            if not isinstance(table[name], list | tuple | np.ndarray):
                raise RowError("expected a list of rows; put a single row in a list")
        if self.vector in names:
            return self.read([{self.vector: cell} for cell in table[names[0]]])
        if len({len(table[name]) for name in names}) > 1:
            raise RowError("the columns differ in length")
        return self._from_columns([table[name] for name in names])

    def _kept_cells(
        self, row: object, index: int, columns: Sequence[str] | None, positions: list[int]
    ) -> list[Any]:
        if isinstance(row, Mapping) and self.vector is not None and self.vector in row:
            vector = self._vector(row[self.vector], index)
            return [vector[position] for position in self.kept_positions]
        if isinstance(row, Mapping):
            try:
                return [row[name] for name in self.kept_names]
            except KeyError as error:
                raise RowError(_ABSENT, index, self.vector or error.args[0]) from None
        cells = row.tolist() if isinstance(row, np.ndarray) else row
        if not isinstance(cells, list | tuple):
            raise RowError(f"a row is an object or a list, not {type_name(cells)}", index)
        if self.shape and columns is None and cells and isinstance(cells[0], list | tuple):
            cells = _flatten(cells, self.shape, index)
        self._check_width(len(cells), columns, index)
        return [cells[position] for position in positions]

    def _vector(self, cell: object, index: int) -> Sequence[Any]:
        """A list, or its JSON text as a CSV file or pgvector has it."""
        width = len(self.names)
        try:
            if isinstance(cell, str) and len(cell) <= _MAX_VECTOR_TEXT * width:
                cell = json.loads(cell)
        except (ValueError, RecursionError):
            cell = None
        vector = cell.tolist() if isinstance(cell, np.ndarray) else cell
        if not isinstance(vector, list | tuple) or len(vector) != width:
            raise RowError(f"expected a list of {width} numbers", index, self.vector)
        return vector

    def _check_width(self, width: int, columns: Sequence[str] | None, index: int) -> None:
        if columns is not None and width != len(columns):
            raise RowError(f"`columns` names {len(columns)} columns, and the row has {width} values", index)
        if columns is None and width != len(self.names):
            raise RowError(
                f"expected all {len(self.names)} input columns, got {width}; "
                "to send fewer, name them in `columns`",
                index,
            )

    def _from_array(self, array: NDArray[Any], columns: Sequence[str] | None) -> Array:
        if columns is None and array.shape[1:] == self.shape:
            array = array.reshape(len(array), len(self.names))
        if array.ndim != 2:
            raise RowError(f"expected an array of rows × columns, got the shape {array.shape}")
        self._check_width(array.shape[1], columns, 0)
        if not (self.keeps_all if columns is None else tuple(columns) == self.kept_names):
            positions = self.kept_positions if columns is None else self._positions_in(columns)
            # `take` is several times as quick, but first copies the whole of an array in any other order.
            array = array.take(positions, axis=1) if array.flags.c_contiguous else array[:, positions]
        if self.is_numeric and array.dtype.kind in "fiu":
            return self._checked(array)
        return self._from_columns(list(array.T))

    def _from_columns(self, cells: Sequence[Cells]) -> Array:
        numbers = np.empty((len(cells[0]), len(cells)))
        for position, column in enumerate(self.kept):
            numbers[:, position] = column.read(cells[position])
        return self._checked(numbers)

    def _checked(self, numbers: NDArray[Any]) -> Array:
        if not len(numbers):
            raise RowError(EMPTY)
        if numbers.dtype.kind == "f" and not _is_within(numbers, -LARGEST, LARGEST):
            self._refuse_bad_cells(numbers)
        return np.ascontiguousarray(numbers, dtype=self.dtype)

    def _refuse_bad_cells(self, numbers: Array) -> None:
        bad = np.abs(numbers) > np.float64(LARGEST)
        if self.source == "array":
            bad |= np.isnan(numbers)
        if bad.any():
            row, position = divmod(int(bad.argmax()), bad.shape[1])
            is_missing = np.isnan(numbers[row, position])
            problem = "a model trained on an array takes no missing values" if is_missing else OUT_OF_RANGE
            raise RowError(problem, row, self.kept_names[position])


def range_text(column: Column) -> str:
    """The training range of a number or a date, for a message."""
    if isinstance(column, DateColumn):
        return " to ".join(str(column.written(end))[:10] for end in column.ends)
    if isinstance(column, NumberColumn):
        return " to ".join(f"{end:,.12g}" for end in column.ends)
    return ""


class _Limits:
    """The kept columns' ranges as vectors, to compare a whole array with at once."""

    def __init__(self, inputs: Inputs) -> None:
        def vector(values: Any) -> Array:
            return np.asarray(np.clip(values, -LARGEST, LARGEST), inputs.dtype)

        kept = inputs.kept
        ranges = [
            (each.low, each.high) if isinstance(each, RangedColumn) else (-np.inf, np.inf) for each in kept
        ]
        low, high = np.array(ranges).T
        shares = np.array([_DATE_MARGIN if each.kind == "date" else 1 for each in kept])
        margin = np.where([each.kind == "time" for each in kept], np.inf, shares * (high - low))
        self.never_negative = np.array([isinstance(each, NumberColumn) and each.low >= 0 for each in kept])
        if inputs.source == "array":  # a corner pixel is blank in training, and may be as bright as any other
            margin = np.maximum(margin, margin.mean())
            # A few values of an embedding keep their sign by chance, whereas all pixels and counts do.
            self.never_negative &= self.never_negative.all()
        self.low, self.high = vector(low), vector(high)
        self.far_low, self.far_high = vector(low - margin), vector(high + margin)
        self.floor = vector([each.floor if isinstance(each, NumberColumn) else 0 for each in kept])
        self.never_missing = np.array([not each.has_gaps for each in kept])
        self.categorical = np.array([isinstance(each, CategoryColumn) for each in kept])
        self.usual_low = np.where(
            self.categorical | self.never_negative | (self.floor > 0), self.floor, self.far_low
        )
        """From here to `far_high`, a value needs no notice."""
        self.safe_low, self.safe_high = float(self.usual_low.max()), float(self.far_high.min())
        """A value between these two needs no notice, whichever column it is in."""


def _is_within(array: NDArray[Any], low: float, high: float) -> bool:
    """NaN is not. It takes two passes and allocates nothing."""
    if array.size < 4096:  # a call of `min` has three times the fixed cost, but never copies
        return bool(low <= array.item(array.argmin()) and array.item(array.argmax()) <= high)
    return low <= float(array.min()) and float(array.max()) <= high


def _flatten(image: Sequence[Any], shape: tuple[int, ...], index: int) -> Sequence[Any]:
    level: Sequence[Any] = [image]
    for size in shape:
        if not all(isinstance(part, list | tuple) and len(part) == size for part in level):
            raise RowError(f"a nested row must have the shape {' × '.join(map(str, shape))}", index)
        level = [cell for part in level for cell in part]
    return level
