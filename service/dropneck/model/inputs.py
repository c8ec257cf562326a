"""What a model reads, and how far a tensor of rows strays from what it was trained on."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, JsonValue, model_validator

from dropneck.model.columns import UNSEEN, CategoryColumn, Column, DateColumn, NumberColumn
from dropneck.model.record import Record

Tensor = NDArray[np.floating[Any]]


class Notice(Record):
    """Cells of one column that were answered although training never saw their like."""

    code: Literal["unseen_category", "unexpected_gap"]
    message: str
    column: str
    row: int = Field(description="The first such row, from 0.")
    count: int = Field(description="How many rows.")


@dataclass(frozen=True, slots=True)
class Drift:
    """Counts of cells."""

    gaps: int
    unseen: int
    outside: int


class Inputs(Record):
    source: Literal["table", "array"]
    """A table may have gaps; an array may not."""
    names: tuple[str, ...]
    """Every column of the training data but the target, in order."""
    kept: tuple[Column, ...] = Field(min_length=1)
    """The columns of the encoder's input tensor, in order."""
    shape: tuple[int, ...] | None = None
    """The shape of one row, for an array of images."""
    dtype: Literal["float32", "float64"] = "float32"
    """float64 where float32 would merge a kept column's values, as it does timestamps."""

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
        positions = {name: position for position, name in enumerate(self.names)}
        return [positions[name] for name in self.kept_names]

    @cached_property
    def keeps_all(self) -> bool:
        return self.kept_names == self.names

    @cached_property
    def is_numeric(self) -> bool:
        return all(isinstance(column, NumberColumn) for column in self.kept)

    def example(self) -> JsonValue:
        """A synthetic row: a list for a whole array, and otherwise an object of the kept columns."""
        if self.source == "array" and self.keeps_all:
            return [column.example for column in self.kept]
        return {column.name: column.example for column in self.kept}

    def notices(self, tensor: Tensor) -> list[Notice]:
        """At most two for each column, however many rows there are."""
        if self.source == "array":
            return []
        gaps = np.isnan(tensor) & self._watch.never_missing
        unseen = (tensor == UNSEEN) & self._watch.categorical
        if not (gaps | unseen).any():
            return []
        return [
            *self._report(gaps, "unexpected_gap", "missing, as it never was in training; it was filled"),
            *self._report(unseen, "unseen_category", "not a category that the model knows"),
        ]

    def drift(self, tensor: Tensor) -> Drift:
        watch = self._watch
        outside = int(np.count_nonzero(tensor < watch.low) + np.count_nonzero(tensor > watch.high))
        if self.source == "array":
            return Drift(0, 0, outside)
        unseen = np.count_nonzero((tensor == UNSEEN) & watch.categorical)
        return Drift(int(np.count_nonzero(np.isnan(tensor))), int(unseen), outside)

    def _report(
        self, found: NDArray[np.bool_], code: Literal["unseen_category", "unexpected_gap"], message: str
    ) -> list[Notice]:
        return [
            Notice(
                code=code,
                message=f"the value is {message}",
                column=self.kept_names[position],
                row=int(found[:, position].argmax()),
                count=int(found[:, position].sum()),
            )
            for position in np.flatnonzero(found.any(axis=0))
        ]

    @cached_property
    def _watch(self) -> "_Watch":
        ranges = [
            (column.low, column.high) if isinstance(column, NumberColumn | DateColumn) else (-np.inf, np.inf)
            for column in self.kept
        ]
        low, high = np.array(ranges, dtype=self.dtype).T.copy()
        return _Watch(
            low=low,
            high=high,
            never_missing=np.array([not column.has_gaps for column in self.kept]),
            categorical=np.array([isinstance(column, CategoryColumn) for column in self.kept]),
        )


@dataclass(frozen=True, slots=True, eq=False)
class _Watch:
    """The kept columns' facts as vectors, to compare whole tensors at once."""

    low: Tensor
    high: Tensor
    never_missing: NDArray[np.bool_]
    categorical: NDArray[np.bool_]
