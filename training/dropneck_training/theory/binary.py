"""The doubly symmetric binary source, in closed form."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq
from scipy.special import entr

from dropneck.arrays import Floats
from dropneck.errors import OptionError
from dropneck_training.theory.curve import Point, check_beta, checked_rates

_PRECISION = 1e-15


@dataclass(frozen=True)
class BinarySource:
    """X is a fair bit, and Y is X flipped with probability `crossover`, p.

    The best code flips X with some probability q: R = 1 − h(q), D = 1 − h(p(1 − q) + q(1 − p)).
    """

    crossover: float

    def __post_init__(self) -> None:
        if not 0 <= self.crossover <= 1:
            raise OptionError(f"crossover is a probability, and cannot be {self.crossover}")

    @property
    def joint(self) -> Floats:
        p = self.crossover
        return np.array([[(1 - p) / 2, p / 2], [p / 2, (1 - p) / 2]])

    @property
    def critical_beta(self) -> float:
        """From this beta up, the best code keeps nothing."""
        return self._correlation**2

    def solve(self, beta: float) -> Point:
        check_beta(beta)
        code = self._best_correlation(beta)
        return Point(beta, _information(code), _information(code * self._correlation))

    def relevance_at(self, rate: ArrayLike) -> Floats:
        return np.asarray(np.vectorize(self._relevance_at, otypes=[float])(checked_rates(rate)))[()]

    @property
    def _correlation(self) -> float:
        """The correlation of X and Y, 1 − 2p. For two flips in a row, the correlations multiply."""
        return abs(1 - 2 * self.crossover)

    def _relevance_at(self, rate: float) -> float:
        code = brentq(lambda each: _information(each) - min(rate, 1), 0, 1, xtol=_PRECISION)
        return _information(code * self._correlation)

    def _best_correlation(self, beta: float) -> float:
        def excess_slope(code: float) -> float:
            return float(self._correlation * np.arctanh(code * self._correlation) / np.arctanh(code) - beta)

        if excess_slope(_PRECISION) <= 0 or beta >= self.critical_beta:
            return 0.0
        if excess_slope(1 - _PRECISION) >= 0:
            return 1.0
        return brentq(excess_slope, _PRECISION, 1 - _PRECISION, xtol=_PRECISION)


def _information(correlation: float) -> float:
    """The mutual information, in bits, of two fair bits with this correlation."""
    return float(1 - (entr((1 - correlation) / 2) + entr((1 + correlation) / 2)) / np.log(2))
