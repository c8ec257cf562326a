"""The Gaussian information bottleneck, in closed form.

The best code is U = AX + unit noise. Canonical correlations ρ split X and Y into independent pairs, each a
scalar channel with snr = ρ² / (1 − ρ²). A pair with ρ² > beta gets
R = ½·log₂(snr·(1 − beta) / beta) and D = ½·log₂((1 + snr) / (1 + snr·2^(−2R))).
A complex pair counts as two real ones.
"""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.linalg import cholesky, solve_triangular
from scipy.special import expit

from dropneck.arrays import Floats
from dropneck.errors import DataError, OptionError
from dropneck_training.theory.curve import Curve, Point, check_beta, checked_rates

MAX_VARIABLES = 2048

_SINGULAR = 1e-11  # an eigenvalue of the correlation matrix
_NAMES_SHOWN = 8
_UNCORRELATED = 1e-12
_POINTS = 400
_LAST_SHARE = 0.999


class GaussianSource:
    """Jointly Gaussian X and Y, from the covariance of (X, Y), whose first `x_dims` variables are X.

    A covariance of a complex type means circularly symmetric complex variables. `names` appear in errors.
    """

    def __init__(self, covariance: ArrayLike, x_dims: int, names: Sequence[str] | None = None) -> None:
        matrix = checked_covariance(covariance, names)
        if not 0 < x_dims < len(matrix):
            raise OptionError(f"X and Y each need at least one of the {len(matrix)} variables")
        x_root = cholesky(matrix[:x_dims, :x_dims], lower=True)
        y_root = cholesky(matrix[x_dims:, x_dims:], lower=True)
        whiten_x = solve_triangular(x_root, np.eye(x_dims), lower=True)
        cross = whiten_x @ solve_triangular(y_root, matrix[x_dims:, :x_dims], lower=True).conj().T
        left, correlations, _ = np.linalg.svd(cross, full_matrices=False)
        related = correlations > _UNCORRELATED
        self.critical_betas: Floats = correlations[related] ** 2
        """In falling order. As beta drops below each, the code gains a dimension."""
        self._snr = self.critical_betas / (1 - self.critical_betas)
        self._directions = left[:, related].conj().T @ whiten_x
        self._half = 1.0 if np.iscomplexobj(matrix) else 0.5

    @classmethod
    def scalar(cls, snr: float, *, is_complex: bool = False) -> Self:
        """Y = √snr·X + noise, where X and the noise have unit variance."""
        if not snr >= 0:
            raise OptionError(f"snr must be 0 or more, not {snr}")
        covariance = [[1, snr**0.5], [snr**0.5, 1 + snr]]
        return cls(np.array(covariance, dtype=complex if is_complex else float), x_dims=1)

    @classmethod
    def from_samples(cls, x: ArrayLike, y: ArrayLike, names: Sequence[str] | None = None) -> Self:
        """The source with the covariance of these rows. Each has the shape (rows,) or (rows, variables)."""
        x, y = np.atleast_1d(x), np.atleast_1d(y)
        if len(x) != len(y):
            raise DataError(f"X has {len(x):,} rows, and Y has {len(y):,}")
        return cls(sample_covariance(np.column_stack([x, y])), x[0].size, names)

    @property
    def information(self) -> float:
        """I(X;Y), in bits."""
        return float(self.relevance_at(np.inf))

    @property
    def critical_points(self) -> list[Point]:
        return [self.solve(beta) for beta in self.critical_betas.tolist()]

    def solve(self, beta: float) -> Point:
        check_beta(beta)
        gains = 1 + self._signal_powers(beta)
        return Point(beta, float(self._half * np.log2(gains).sum()), float(self._relevance(np.log2(gains))))

    def projection(self, beta: float) -> NDArray[Any]:
        """A, of shape (dimensions in use, x_dims), in U = A·(X − mean) + unit noise."""
        check_beta(beta)
        powers = self._signal_powers(beta)
        return np.asarray((np.sqrt(powers)[:, None] * self._directions)[powers > 0])

    def relevance_at(self, rate: ArrayLike) -> Floats:
        level = self._level(checked_rates(rate))
        return self._relevance(np.maximum(level[..., None] + np.log2(self._snr), 0))

    def curve(self) -> Curve:
        """Evenly spaced rates and the critical points, until 99.9% of I(X;Y) is kept."""
        if not self._snr.size:
            return Curve(beta=np.ones(1), rate=np.zeros(1), relevance=np.zeros(1), information=0.0)
        # No pair falls short of its own information by more than ½·log₂(1 / (1 − beta)).
        shortfall = (1 - _LAST_SHARE) * self.information / len(self._snr)
        last = self.solve(-np.expm1(-np.log(2) * shortfall / self._half)).rate
        critical = [point.rate for point in self.critical_points if point.rate < last]
        rates = np.unique(np.concatenate([np.linspace(0, last, _POINTS), critical]).round(12))
        betas = expit(-np.log(2) * self._level(rates))
        return Curve(betas, rates, self.relevance_at(rates), self.information)

    def _signal_powers(self, beta: float) -> Floats:
        """The variance of each dimension of AX."""
        return np.maximum(self.critical_betas - beta, 0) / (beta * (1 - self.critical_betas))

    def _level(self, rates: Floats) -> Floats:
        """log₂((1 − beta) / beta) at each total rate: reverse water-filling over the best 1, 2, … pairs."""
        counts = np.arange(1, len(self._snr) + 1)
        levels = (rates[..., None] / self._half - np.cumsum(np.log2(self._snr))) / counts
        return np.asarray(levels.min(axis=-1, initial=np.inf))

    def _relevance(self, log_gains: Floats) -> Floats:
        """`log_gains` holds log₂ var(U) for each pair, on its last axis."""
        nats = np.log1p(self._snr) - np.log1p(self._snr * np.exp2(-log_gains))
        relevance: Floats = self._half * nats.sum(axis=-1) / np.log(2)
        return relevance


def sample_covariance(samples: NDArray[Any]) -> NDArray[Any]:
    """The covariance of `samples`, which is (rows, variables)."""
    rows, variables = samples.shape
    check_variable_count(variables)
    if rows <= variables:
        raise DataError(
            f"the covariance is singular: {variables:,} columns need at least {variables + 1:,} rows, "
            f"and there are {rows:,}"
        )
    with np.errstate(invalid="ignore", over="ignore"):  # `checked_covariance` names the column
        # The first row is subtracted, because rounding in the mean would give a constant column some
        # variance.
        return np.cov(np.subtract(samples, samples[0], dtype=np.result_type(samples, float)), rowvar=False)


def check_variable_count(variables: int) -> None:
    if variables > MAX_VARIABLES:
        raise DataError(f"X and Y have {variables:,} columns together, and the limit is {MAX_VARIABLES:,}")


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
