"""The columns of --group-by and --order-by, as one number a row."""

import numpy as np
import pyarrow.compute as pc

from dropneck.errors import DataError
from dropneck.io.field import Field, infer_kind
from dropneck_training.data.categories import commonest_spellings, positions_among
from dropneck_training.data.dataset import Index


def group_numbers(field: Field, rows: Index) -> Index:
    """A row with no group is a group of its own."""
    cells = field.cells("category")[rows].tolist()
    groups = positions_among(cells, commonest_spellings(cells))
    alone = groups < 0
    groups[alone] = len(groups) + np.arange(alone.sum())
    return groups


def order_ranks(field: Field, rows: Index) -> Index:
    """Equal values get equal ranks."""
    kind = infer_kind(field).kind
    text = field.filled.take(rows)
    if text.null_count:
        row = int(rows[np.asarray(text.is_null()).argmax()])
        raise field.origin.error("--order-by needs a value in every row; fill the cell", row, field.name)
    if kind in ("number", "date"):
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
