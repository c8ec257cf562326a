"""The columns that say how to split the rows: those of --group-by and --order-by."""

import re
from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from dropneck.arrays import Positions
from dropneck.errors import DataError
from dropneck.io import Chunk
from dropneck.io.field import Field, infer_kind
from dropneck.model.columns import positions_among
from dropneck_training.data.categories import count_categories


def key_field(chunk: Chunk, array: NDArray[Any] | None, name: str) -> Field:
    """The named column, or else the array's column of that name, such as `x3`."""
    if name in chunk.fields or array is None or not re.fullmatch(r"x\d+", name):
        return chunk.field(name)
    return Field.of(name, array.reshape(len(array), -1)[:, int(name[1:])], chunk.origin)


def group_numbers(*fields: Field) -> Positions:
    """A group number for each row of each field in turn. A row with no group is a group of its own."""
    cells = [cell for field in fields for cell in field.cells("category").tolist()]
    groups = positions_among(cells, count_categories(cells))
    alone = groups < 0
    groups[alone] = len(groups) + np.arange(alone.sum())
    return groups


def order_ranks(field: Field, rows: Positions) -> Positions:
    """The rank of each of `rows` by the column of --order-by. Equal values get equal ranks."""
    kind = infer_kind(field).kind
    text = field.filled.take(rows)
    if text.null_count:
        row = int(rows[np.asarray(text.is_null()).argmax()])
        raise field.origin.error("--order-by needs a value in every row; fill the cell", row, field.name)
    if kind in ("number", "date", "time"):
        values = field.cells(kind)[rows]
    elif _sorts_as_text(field):
        values = np.asarray(text)
    else:
        raise DataError(f"--order-by needs numbers or dates, and the column {field.name!r} holds text")
    distinct, ranks = np.unique(values, return_inverse=True)
    if len(distinct) < 2:
        raise DataError(f"--order-by needs a column that varies, and {field.name!r} is constant")
    return ranks


def _sorts_as_text(field: Field) -> bool:
    """Whether all cells have their digits in the same places, year first, as 2024-Q1 and 0042 do."""
    shapes = pc.unique(pc.replace_substring_regex(field.filled.drop_null(), r"\d", "0")).to_pylist()
    return len(shapes) == 1 and (shapes[0].startswith("0000") or shapes[0].isdigit())
