"""Where rows came from, so that an error can point at one."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dropneck.errors import DataError, RowError


@dataclass(frozen=True, eq=False)
class Origin:
    file: str | None
    """`None` for rows that were never in a file."""
    unit: str
    numbers: range | NDArray[np.int64]
    """Each row's number as its file's own tools count: lines and sheet rows from 1, other rows from 0."""

    def place(self, row: int) -> str:
        return f"{self.unit} {self.numbers[row]}"

    def error(self, problem: str, row: int | None = None, column: str | None = None) -> DataError:
        if self.file is None:
            return RowError(problem, None if row is None else int(self.numbers[row]), column)
        place = [self.file] if row is None else [self.file, self.place(row)]
        if column is not None:
            place.append(f"column {column!r}")
        return DataError(f"{', '.join(place)}: {problem}")

    @contextmanager
    def located(self) -> Iterator[None]:
        """Turn an error about one of these rows into one that names its place in the file."""
        try:
            yield
        except RowError as error:
            raise self.error(error.problem, error.row, error.column) from None
