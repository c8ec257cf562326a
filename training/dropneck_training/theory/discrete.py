"""The whole curve of a discrete joint distribution."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from dropneck.arrays import Floats
from dropneck.errors import OptionError
from dropneck_training.theory.curve import Curve
from dropneck_training.theory.solver import (
    Solution,
    Solver,
    checked_joint,
    entropy,
    merge_rows,
    mutual_information,
)

_ROUNDING = 1e-12  # bits
_ROUND_GAIN = 0.01  # a solve ends once a round gains less than this share of the resolution


def discrete_curve(
    joint: ArrayLike, *, resolution: float = 1e-4, restarts: int = 1, rounds: int = 100, seed: int = 0
) -> Curve:
    """The curve of p(x,y), from rate 0 to H(X), by Blahut–Arimoto.

    Points are added until none is found more than `resolution` × I(X;Y) above the line between two others.
    """
    if not 0 < resolution < 1:
        raise OptionError(f"resolution must lie between 0 and 1, not {resolution}")
    table = checked_joint(joint)
    distinct = _distinct_rows(table)
    least_gain = max(resolution * mutual_information(distinct), _ROUNDING)
    solver = Solver(distinct, _ROUND_GAIN * least_gain, rounds, restarts, seed)
    nothing = solver.measure(1.0, np.ones((len(distinct), 1)), converged=True)
    everything = solver.measure(0.0, np.eye(len(distinct)), converged=True)
    points = _trace(solver, nothing, everything, least_gain)
    if (source_entropy := entropy(table.sum(axis=1))) > points[-1].rate + _ROUNDING:
        points.append(replace(everything, rate=source_entropy))
    return Curve(
        beta=np.array([point.beta for point in points]),
        rate=np.array([point.rate for point in points], dtype=np.float64),
        relevance=np.array([point.relevance for point in points], dtype=np.float64),
        information=everything.relevance,
        converged=all(point.converged for point in points),
        deterministic=bool((np.count_nonzero(distinct, axis=1) == 1).all()),
    )


def _distinct_rows(joint: Floats) -> Floats:
    """Merge the values of X that have the same p(y|x). Telling them apart costs rate and gains nothing."""
    seen = joint[joint.any(axis=1)]
    y_given_x = seen / seen.sum(axis=1, keepdims=True)
    return merge_rows(seen, np.unique(y_given_x.round(12), axis=0, return_inverse=True)[1].ravel())


def _trace(solver: Solver, first: Solution, last: Solution, least_gain: float) -> list[Solution]:
    """Refine the curve: between two neighbouring points, solve at the beta that is their chord's slope.

    That finds the point farthest above the chord, whereas a grid of betas would leave gaps where the curve is
    nearly straight. Each solve starts with the symbols of both ends of the chord.
    """
    points = _upper_hull([first, last])
    settled: set[tuple[Solution, Solution]] = set()
    while chord := next((pair for pair in pairwise(points) if pair not in settled), None):
        settled.add(chord)
        left, right = chord
        if right.relevance - left.relevance <= least_gain:
            continue
        beta = _slope(left, right)
        found = solver.solve(beta, start=np.hstack([left.encoder, right.encoder]) / 2)
        gain = left.cost(beta) - found.cost(beta)
        if gain > _ROUNDING:
            points = _upper_hull([*points, found])
        if gain <= least_gain:
            settled |= {(left, found), (found, right)}
    return points


def _upper_hull(points: list[Solution]) -> list[Solution]:
    hull: list[Solution] = []
    for point in sorted(points, key=lambda each: each.rate):
        if hull and point.rate <= hull[-1].rate + _ROUNDING:
            continue
        while len(hull) > 1 and _slope(hull[-2], hull[-1]) <= _slope(hull[-1], point):
            hull.pop()
        hull.append(point)
    return hull


def _slope(left: Solution, right: Solution) -> float:
    return (right.relevance - left.relevance) / (right.rate - left.rate)
