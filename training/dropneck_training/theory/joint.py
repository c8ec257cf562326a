"""Joint distributions of two discrete variables: a row for each value of X, a column for each value of Y."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import entr

from dropneck.errors import DataError
from dropneck_training.theory.curve import Floats

MOST_VALUES = 256
"""Of X, and of Y. A step of the solver costs up to |X|²·|Y|, and a curve takes tens of thousands."""

_SUM_TOLERANCE = 1e-6
_ROUNDING = 1e-13  # bits


def checked_joint(joint: ArrayLike) -> Floats:
    table = np.asarray(joint)
    if table.ndim != 2 or table.dtype.kind not in "iuf":
        raise DataError(
            f"a joint distribution is a matrix of real numbers, not {table.dtype} of shape {table.shape}"
        )
    if max(table.shape) > MOST_VALUES:
        raise DataError(
            f"the joint distribution is {table.shape[0]:,} × {table.shape[1]:,}, and the limit is "
            f"{MOST_VALUES} × {MOST_VALUES}; merge some values"
        )
    if (wrong := np.argwhere(~np.isfinite(table) | (table < 0))).size:
        row, column = wrong[0]
        raise DataError(
            f"the joint distribution holds {table[row, column]} in row {row}, column {column} "
            "(counting from 0), which is not a probability"
        )
    total = table.sum(dtype=np.float64)
    if abs(total - 1) > _SUM_TOLERANCE:
        raise DataError(
            f"the joint distribution sums to {total:.7g}, not 1; divide counts by their total, "
            "and multiply each row of p(y|x) by p(x)"
        )
    return np.asarray(table / total, dtype=np.float64)


def entropy(probabilities: Floats) -> float:
    """In bits, over all cells."""
    return float(entr(probabilities).sum() / np.log(2))


def mutual_information(joint: Floats) -> float:
    """Between a joint distribution's row and column, in bits."""
    information = entropy(joint.sum(axis=1)) + entropy(joint.sum(axis=0)) - entropy(joint)
    return information if information > _ROUNDING else 0.0


def merge_rows(joint: Floats, labels: NDArray[np.intp]) -> Floats:
    """One row for each label: the sum of the rows that bear it."""
    return np.asarray((np.unique(labels)[:, None] == labels) @ joint)
