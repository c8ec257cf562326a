"""The forms in which rows arrive, and where a column stands in a row that is a list."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dropneck.errors import RowError
from dropneck.model.columns import Cells

Rows = NDArray[Any] | Sequence[Any] | Mapping[str, Cells]
"""An array, a sequence of rows that are each a mapping or a list, or a mapping from column names to cells."""
Array = NDArray[np.floating[Any]]
"""(rows, features): what the encoder takes."""

EMPTY = "there are no rows; send at least one"
ABSENT = "this column is needed and absent"


class Layout:
    """The columns that a list row holds: those that the caller named, or else all of the model's."""

    def __init__(self, names: Sequence[str], is_named_by_caller: bool) -> None:
        self.names = tuple(names)
        self.is_named_by_caller = is_named_by_caller
        self._positions: dict[tuple[str, ...], list[int]] = {}

    def positions(self, wanted: tuple[str, ...]) -> list[int]:
        if (positions := self._positions.get(wanted)) is None:
            try:
                positions = self._positions[wanted] = [self._position_of[name] for name in wanted]
            except KeyError as error:
                raise RowError(f"{ABSENT} from `columns`", column=error.args[0]) from None
        return positions

    def check_width(self, width: int, row: int) -> None:
        if width == len(self.names):
            return
        if self.is_named_by_caller:
            raise RowError(f"`columns` names {len(self.names)} columns, and the row has {width} values", row)
        raise RowError(
            f"expected all {len(self.names)} input columns, got {width}; "
            "to send fewer, name them in `columns`",
            row,
        )

    def take(self, array: NDArray[Any], wanted: tuple[str, ...]) -> NDArray[Any]:
        """The wanted columns of a (rows, columns) array. If that is all of them, nothing is copied."""
        if array.ndim != 2:
            raise RowError(f"expected an array of rows × columns, got the shape {array.shape}")
        self.check_width(array.shape[1], 0)
        if wanted is self.names or wanted == self.names:
            return array
        positions = self.positions(wanted)
        # `take` is several times as quick, but first copies the whole of an array that is in another order.
        return array.take(positions, axis=1) if array.flags.c_contiguous else array[:, positions]

    @cached_property
    def _position_of(self) -> dict[str, int]:
        positions = {name: position for position, name in enumerate(self.names)}
        if len(positions) < len(self.names):
            twice = next(name for position, name in enumerate(self.names) if positions[name] != position)
            raise RowError("`columns` names this column twice", column=twice)
        return positions
