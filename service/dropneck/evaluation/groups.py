"""The groups of `evaluate --by`: rows that share a value, or a range of a number, in some columns."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from dropneck.arrays import Positions
from dropneck.errors import OptionError
from dropneck.io import Source
from dropneck.model.columns import category_key

if TYPE_CHECKING:
    from dropneck.io.field import Field

MISSING = "(missing)"

_MAX_GROUPS = 200
_MAX_NUMBERS, _RANGES = 20, 5


def rows_by_group(source: Source, columns: Sequence[str]) -> list[tuple[dict[str, str], Positions]]:
    """Each combination of values that occurs, in sorted order, with the positions of its rows."""
    names = list(dict.fromkeys(map(source.find, columns)))
    labels, numbers = zip(*map(_numbered, source.whole(names).fields.values()), strict=True)
    combinations, groups = np.unique(np.column_stack(numbers), axis=0, return_inverse=True)
    if len(combinations) > _MAX_GROUPS:
        raise OptionError(
            f"--by gives {len(combinations):,} groups, and at most {_MAX_GROUPS} are scored; name a "
            "column with fewer values"
        )
    return [
        (
            {name: own[at] for name, own, at in zip(names, labels, each, strict=True)},
            np.flatnonzero(groups == number),
        )
        for number, each in enumerate(combinations)
    ]


def _numbered(field: "Field") -> tuple[list[str], NDArray[np.intp]]:
    """The names of a column's groups, and each row's position among them. Missing values come last."""
    from dropneck.io.field import infer_kind  # it needs pyarrow, as any `Field` does

    kind = infer_kind(field).kind
    if kind == "number" or kind == "date":
        cells = field.cells(kind)
        return _in_ranges(cells.astype("datetime64[D]") if kind == "date" else cells)
    cells = field.cells("category")
    keys = {cell: category_key(cell) for cell in dict.fromkeys(cells) if cell is not None}
    spellings = {key: str(cell) for cell, key in reversed(keys.items())}
    positions = {key: at for at, key in enumerate(sorted(spellings))}
    numbers = [len(positions) if cell is None else positions[keys[cell]] for cell in cells]
    return [*map(spellings.__getitem__, positions), MISSING], np.array(numbers)


def _in_ranges(cells: NDArray[np.float64 | np.datetime64]) -> tuple[list[str], NDArray[np.intp]]:
    """Each value is a group if they are few. Otherwise the groups are ranges with about equally many rows."""
    known = np.sort(cells[cells == cells])
    if not len(known):
        return [MISSING], np.zeros(len(cells), np.intp)
    values = tops = np.unique(known)
    if len(values) > _MAX_NUMBERS:
        tops = np.unique(known[np.arange(1, _RANGES + 1) * len(known) // _RANGES - 1])
    bottoms = values[np.append(0, values.searchsorted(tops[:-1], "right"))]
    names = [
        " to ".join(dict.fromkeys(f"{end:.12g}" if cells.dtype.kind == "f" else str(end) for end in ends))
        for ends in zip(bottoms, tops, strict=True)
    ]
    return [*names, MISSING], tops.searchsorted(cells)
