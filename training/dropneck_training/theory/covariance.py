"""Covariance matrices that a Gaussian source can have, and the reason when one is not."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dropneck.errors import DataError

MOST_VARIABLES = 2048

_SINGULAR = 1e-11  # an eigenvalue of the correlation matrix
_NAMES_SHOWN = 8


def sample_covariance(samples: NDArray[Any]) -> NDArray[Any]:
    """Of (rows, variables)."""
    rows, variables = samples.shape
    check_variable_count(variables)
    if rows <= variables:
        raise DataError(
            f"the covariance is singular: {variables:,} columns need at least {variables + 1:,} rows, "
            f"and there are {rows:,}"
        )
    with np.errstate(invalid="ignore", over="ignore"):  # `checked_covariance` names the column
        # Rounding in the mean would otherwise give a constant column a little variance.
        return np.cov(np.subtract(samples, samples[0], dtype=np.result_type(samples, float)), rowvar=False)


def check_variable_count(variables: int) -> None:
    if variables > MOST_VARIABLES:
        raise DataError(f"X and Y have {variables:,} columns together, and the limit is {MOST_VARIABLES:,}")


def checked_covariance(covariance: ArrayLike, names: Sequence[str] | None) -> NDArray[Any]:
    matrix = np.asarray(covariance)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or matrix.dtype.kind not in "iufc":
        raise DataError(
            f"a covariance is a square matrix of numbers, and this is {matrix.dtype} of shape {matrix.shape}"
        )
    check_variable_count(len(matrix))
    matrix = matrix.astype(np.result_type(matrix, float))
    labels = np.array([f"column {name!r}" for name in names or range(len(matrix))])
    variances = matrix.diagonal().real
    if (wrong := ~np.isfinite(variances) | (variances < 0)).any():
        raise DataError(
            f"{labels[wrong][0]} has the variance {variances[wrong][0]}; check for infinite values"
        )
    if (constant := variances == 0).any():
        raise DataError(f"the covariance is singular: {labels[constant][0]} is constant; leave it out")
    _check_correlations(matrix / np.outer(np.sqrt(variances), np.sqrt(variances)), labels)
    return matrix


def _check_correlations(correlations: NDArray[Any], labels: NDArray[np.str_]) -> None:
    if not np.isfinite(correlations).all() or not np.allclose(correlations, correlations.conj().T, atol=1e-6):
        raise DataError("a covariance must be finite and symmetric (Hermitian, if complex)")
    values, vectors = np.linalg.eigh(correlations)
    if values[0] < -_SINGULAR:
        raise DataError("the matrix is not a covariance: it gives some mix of variables a negative variance")
    if values[0] < _SINGULAR:
        involved = labels[np.abs(vectors[:, 0]) > 1e-6]
        shown = ", ".join(involved[:_NAMES_SHOWN]) + (", …" if len(involved) > _NAMES_SHOWN else "")
        raise DataError(f"the covariance is singular: {shown} are linearly dependent; leave one out")
