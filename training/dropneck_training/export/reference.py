"""The made-up rows that explanations compare a row with. It needs no torch."""

import numpy as np

from dropneck.model.columns import DAY, RangedColumn
from dropneck.model.inputs import Array, Inputs
from dropneck_training.data.ranges import rounded_values
from dropneck_training.export.assembly import with_nulls

_ROWS = 8


def made_up_rows(inputs: Inputs, rows: Array) -> list[list[float | None]]:
    """Each column gets evenly spaced quantiles of its values in the `rows`, rounded, in a random order.

    So the columns have about their real distributions, and nothing ties the cells of a row to one another.
    """
    if inputs.why_unexplained:
        return []
    ranks = (2 * np.arange(_ROWS) + 1) * len(rows) // (2 * _ROWS)
    quantiles = np.sort(rows, axis=0)[ranks].astype(np.float64)
    for column, own, cells in zip(inputs.features, quantiles.T, rows.T, strict=True):
        if isinstance(column, RangedColumn):
            own[:] = rounded_values(own, cells[~np.isnan(cells)], column, DAY if column.kind == "date" else 1)
    return with_nulls(np.random.default_rng(0).permuted(quantiles, axis=0))
