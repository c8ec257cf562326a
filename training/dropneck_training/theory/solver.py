"""The discrete information bottleneck at one beta.

Blahut–Arimoto repeats p(u|x) ∝ p(u)·exp(−KL(p(y|x) ‖ p(y|u)) / beta), then updates p(u) and p(y|u).
No step raises beta·R − D, but the steps can end in a local optimum. A joint distribution has a row for each
value of X, and a column for each value of Y.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import entr

from dropneck.arrays import Floats
from dropneck.errors import DataError
from dropneck_training.theory.curve import Point, check_beta

MAX_VALUES = 256
"""The most values that X, or Y, may have. A step of the solver costs up to |X|²·|Y| operations, and a curve
takes tens of thousands of steps."""

_SUM_TOLERANCE = 1e-6
_ROUNDING = 1e-13  # bits
_FLOOR = 1e-100  # keeps logarithms finite where p(u,y) is 0, and products clear of slow subnormal numbers
_LEAPS_A_ROUND = 8
_MAX_LEAP = 1e6
_FRESH_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class Solution(Point):
    encoder: Floats
    """p(u|x), of shape (values of X, values of U)."""
    converged: bool


def blahut_arimoto(
    joint: ArrayLike,
    beta: float,
    *,
    restarts: int = 4,
    tolerance: float = 1e-13,
    rounds: int = 500,
    seed: int = 0,
) -> Solution:
    """The best encoder found for p(x,y). It has converged once a round gains under `tolerance` bits."""
    check_beta(beta)
    table = checked_joint(joint)
    solver = Solver(table, tolerance, rounds, restarts, seed)
    return solver.solve(beta, start=np.eye(len(table)))


class Solver:
    """Blahut–Arimoto with extrapolation and restarts. Its state is p(u,y), which gives p(u) and p(y|u)."""

    def __init__(self, joint: Floats, tolerance: float, rounds: int, restarts: int, seed: int) -> None:
        self._joint = joint
        self._p_x = joint.sum(axis=1)
        self._y_given_x = joint / np.maximum(self._p_x, _FLOOR)[:, None]
        self._tolerance = tolerance
        self._rounds = rounds
        self._restarts = restarts
        self._random = np.random.default_rng(seed)

    def solve(self, beta: float, start: Floats) -> Solution:
        """Descend from the encoder `start`, and then from each restart.

        A restart adds random symbols to the best ones so far. For fixed p(y|u) the problem is convex in p(u),
        so the useful symbols of both kinds survive. A start from nothing would have to find them all again.
        """
        best = self._descend(beta, start)
        for _ in range(self._restarts):
            fresh = self._random.dirichlet(np.full(len(start) + 1, 1 / len(start)), size=len(start))
            found = self._descend(beta, np.hstack([(1 - _FRESH_SHARE) * best.encoder, _FRESH_SHARE * fresh]))
            if found.cost(beta) < best.cost(beta) - self._tolerance:
                best = found
        return best

    def measure(self, beta: float, encoder: Floats, converged: bool) -> Solution:
        rate = mutual_information(self._p_x[:, None] * encoder)
        return Solution(beta, rate, mutual_information(encoder.T @ self._joint), encoder, converged)

    def _descend(self, beta: float, start: Floats) -> Solution:
        state, cost, converged = start.T @ self._joint, np.inf, False
        for _ in range(self._rounds):
            for _ in range(_LEAPS_A_ROUND):
                state = self._leap(beta, state)
            state, before = self._tidied(state), cost
            encoder, cost = self._encoder(beta, state)
            if converged := before - cost <= self._tolerance:
                break
        return self.measure(beta, encoder, converged)

    def _leap(self, beta: float, state: Floats) -> Floats:
        """Two steps and an extrapolation (SQUAREM). Plain steps are slow where a symbol splits or dies.

        Extrapolating square roots keeps probabilities positive.
        """
        once, _ = self._step(beta, state)
        twice, cost = self._step(beta, once)
        root, root_once = np.sqrt(state), np.sqrt(once)
        change = root_once - root
        bend = np.sqrt(twice) - root_once - change
        length = min(np.linalg.norm(change) / (np.linalg.norm(bend) + _FLOOR), _MAX_LEAP)
        while length > 1:
            guess = (root + 2 * length * change + length**2 * bend) ** 2
            landed, landed_cost = self._step(beta, guess / guess.sum())
            if landed_cost <= cost:
                return landed
            length /= 4
        return twice

    def _step(self, beta: float, state: Floats) -> tuple[Floats, float]:
        encoder, cost = self._encoder(beta, state)
        return encoder.T @ self._joint, cost

    def _encoder(self, beta: float, state: Floats) -> tuple[Floats, float]:
        """p(u|x), and the cost of `state`, in bits, up to a constant."""
        state = state + _FLOOR
        log_p_u = np.log(state.sum(axis=1))
        # The cross-entropy differs from the KL by H(Y|x), which normalising over u cancels.
        logits = self._y_given_x @ ((np.log(state).T - log_p_u) / beta) + log_p_u
        peak = logits.max(axis=1, keepdims=True)
        weights = np.exp(np.maximum(logits - peak, np.log(_FLOOR)))
        total = weights.sum(axis=1, keepdims=True)
        return weights / total, float(-beta * self._p_x @ (peak + np.log(total))[:, 0] / np.log(2))

    def _tidied(self, state: Floats) -> Floats:
        """Merge each symbol that adds nothing into a similar, more common one. At most |X| + 1 are needed."""
        state = state[np.argsort(-state.sum(axis=1))] + _FLOOR
        p_u = state.sum(axis=1, keepdims=True)
        roots = np.sqrt(state / p_u)
        # The squared Hellinger distance approximates the relevance that merging two symbols loses.
        losses = np.where(np.tri(len(state), k=-1, dtype=bool), p_u * (1 - roots @ roots.T), np.inf)
        least, partners = losses.min(axis=1), losses.argmin(axis=1)
        count = max(np.count_nonzero(least < self._tolerance / len(state)), len(state) - len(self._p_x) - 1)
        labels = np.arange(len(state))
        for symbol in np.sort(np.argsort(least)[:count]):
            labels[symbol] = labels[partners[symbol]]
        return merge_rows(state, labels)


def checked_joint(joint: ArrayLike) -> Floats:
    table = np.asarray(joint)
    if table.ndim != 2 or table.dtype.kind not in "iuf":
        raise DataError(
            f"a joint distribution is a matrix of real numbers, not {table.dtype} of shape {table.shape}"
        )
    if max(table.shape) > MAX_VALUES:
        raise DataError(
            f"the joint distribution is {table.shape[0]:,} × {table.shape[1]:,}, and the limit is "
            f"{MAX_VALUES} × {MAX_VALUES}; merge some values"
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
