"""Finding a column by its name, and naming columns, counts and rows in a message."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dropneck.errors import DataError, RowError

_MAX_LISTED = 8


class Names(tuple[str, ...]):
    """Column names, in order. An exact match comes first, then one in another case or spacing."""

    def match(self, name: str) -> str | None:
        alike = self._by_key.get(_key(name), [])
        if name in alike:
            return name
        return alike[0] if len(set(alike)) == 1 else None

    def find(self, name: str, owner: str) -> str:
        if (found := self.match(name)) is not None:
            return found
        close = difflib.get_close_matches(_key(name), self._by_key, n=1)
        hint = f"did you mean {self._by_key[close[0]][0]!r}?" if close else f"it has {listed(self) or 'none'}"
        if re.fullmatch(r"x\d+", name) and not close:
            hint += "; for a file without a header, add --no-header"
        raise DataError(f"{owner} has no column {name!r}; {hint}")

    @property
    def unique(self) -> list[str]:
        """The names that only one column has."""
        return [name for name, count in Counter(self).items() if count == 1]

    @cached_property
    def _by_key(self) -> dict[str, list[str]]:
        alike: dict[str, list[str]] = {}
        for name in self:
            alike.setdefault(_key(name), []).append(name)
        return alike


def listed(names: Iterable[str]) -> str:
    """The first few names, for a message."""
    names = list(names)
    more = f" and {len(names) - _MAX_LISTED:,} more" if len(names) > _MAX_LISTED else ""
    return ", ".join(map(repr, names[:_MAX_LISTED])) + more


def counted(number: float | np.integer[Any], noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,.10g} {noun}s"


def _key(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


@dataclass(frozen=True, eq=False)
class Origin:
    file: str | None
    """`None` for rows that were never in a file."""
    unit: str
    numbers: range | NDArray[Any]
    """Each row's number as its file's own tools count: lines and sheet rows from 1, other rows from 0.
    In a folder of pictures, it is the name of the row's file."""
    folder: Path | None = None
    """Where relative paths in the cells start, if that is not beside `file`."""

    def __getitem__(self, rows: slice) -> "Origin":
        return replace(self, numbers=self.numbers[rows])

    def place(self, row: int) -> str:
        return f"{self.unit} {self.numbers[row]}"

    def error(self, problem: str, row: int | None = None, column: str | None = None) -> DataError:
        if self.file is None:
            return RowError(problem, None if row is None else int(self.numbers[row]), column)
        if self.folder and row is not None and problem.startswith(str(self.folder)):
            return DataError(problem)  # it names the picture's file already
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
