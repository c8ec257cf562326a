"""Points and curves on the information plane: rate R = I(U;X) and relevance D = I(U;Y), both in bits."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from dropneck.arrays import Floats
from dropneck.errors import OptionError


@dataclass(frozen=True, eq=False)
class Point:
    """A code that minimises beta·R − D. The classical multiplier is B = 1/beta."""

    beta: float
    rate: float
    relevance: float

    def cost(self, beta: float) -> float:
        return beta * self.rate - self.relevance


@dataclass(frozen=True, eq=False)
class Curve:
    """The highest relevance at each rate, as points in order of rising rate, starting from (0, 0)."""

    beta: Floats
    rate: Floats
    relevance: Floats
    information: float
    """I(X;Y), which no code exceeds."""
    converged: bool = True
    """If False, some point was still improving. Every point is that of a real code either way."""
    deterministic: bool = False
    """Y is a function of X, so the curve is D = min(R, H(Y)), which no sweep of beta can trace."""

    def relevance_at(self, rate: ArrayLike) -> Floats:
        """Interpolates linearly, which switching between two codes achieves. It is flat past the end."""
        return np.interp(checked_rates(rate), self.rate, self.relevance)


def checked_rates(rate: ArrayLike) -> Floats:
    rates = np.asarray(rate, dtype=np.float64)
    if not (rates >= 0).all():
        raise OptionError(f"a rate must be 0 bits or more, not {rates.min()}")
    return rates


def check_beta(beta: float) -> None:
    if not 0 < beta < np.inf:
        raise OptionError(f"beta must be a number above 0, not {beta}")
