"""What a block reports of rows that differ from the training rows."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from dropneck.model.columns import RangedColumn
from dropneck.model.record import Record


class Notice(Record):
    """Rows, or cells of one column, that were answered although something is odd about them."""

    code: str = Field(
        description="`unseen_category`, `unexpected_gap`, `out_of_range`, `unfamiliar_row`, `text_cut`, "
        "`empty_text`, `unknown_tokens`, `missing_picture` or `stuck_channel`."
    )
    message: str
    column: str = Field(description="Empty if it is about the whole row.")
    row: int = Field(description="The first such row, from 0.")
    count: int = Field(description="How many rows.")

    @classmethod
    def about(cls, rows: NDArray[np.bool_], code: str, message: str, column: str) -> list[Self]:
        """One notice for all the marked rows, or none if no row is marked."""
        count = int(np.count_nonzero(rows))
        if not count:
            return []
        return [cls(code=code, message=message, column=column, row=int(rows.argmax()), count=count)]

    @classmethod
    def out_of_range(cls, rows: NDArray[np.bool_], column: RangedColumn) -> list[Self]:
        message = f"the value is far outside the training range, {column.range_text}"
        return cls.about(rows, "out_of_range", message, column.name)


class Drift(NamedTuple):
    """How many cells were missing, were an unseen category, or lay outside the training range."""

    missing: int = 0
    unseen: int = 0
    outside: int = 0

    @classmethod
    def total(cls, parts: Iterable[Self]) -> Self:
        return cls(*map(sum, zip(*parts, strict=True)))


class FarColumn(NamedTuple):
    """A column of numbers, of which some are so far out that the column may be in other units."""

    column: RangedColumn
    values: NDArray[Any]
    is_far: NDArray[np.bool_]
