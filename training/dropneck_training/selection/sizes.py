"""The score against the number of columns, by cross-validation within the training rows."""

from typing import NamedTuple

import torch

from dropneck_training.scoring.metrics import main_score, standard_error
from dropneck_training.selection.committee import Committee
from dropneck_training.selection.gates import column_orders
from dropneck_training.selection.problem import QUICK_ROWS, Problem
from dropneck_training.selection.recipes import quick_recipe

_FOLDS = 3


class Point(NamedTuple):
    size: int
    score: float
    error: float
    """One standard error."""


class SizeCurve:
    """Each fold ranks the columns without the rows that then score it, so noise cannot pass for signal."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem = problem.sample(QUICK_ROWS)
        self._held_out = problem.held_out(_FOLDS)
        self._orders = column_orders(problem, ~self._held_out)
        self._points: dict[int, Point] = {}
        self._smallest = max(1, len(problem.required))

    def at(self, size: int) -> Point:
        if size not in self._points:
            problem, sets = self.problem, [tuple(sorted(order[:size])) for order in self._orders]
            committee = Committee(problem, sets, self._held_out, quick_recipe(problem, size))
            outputs = torch.cat(committee.learn(f"Trying {size} of the columns").held_out_outputs())
            answers = problem.objective.answers(outputs)
            y = problem.targets[torch.cat(committee.checked)].cpu().numpy()
            self._points[size] = Point(size, main_score(answers, y), standard_error(answers, y))
        return self._points[size]

    def points(self) -> list[Point]:
        """At doubling sizes up to 128, at all the columns, and wherever else it has been asked."""
        for size in (*(self._smallest * 2**power for power in range(8)), self.problem.columns):
            self.at(min(size, self.problem.columns))
        return sorted(self._points.values())

    def fewest_within(self, tolerance: float) -> tuple[Point, Point]:
        """The smallest size that is within `tolerance` of the reference, and that reference.

        The reference is the all-columns model, unless noisy columns hurt it so much that fewer clearly win.
        """
        points = self.points()
        peak = max(points, key=lambda point: point.score - point.error)
        reference = peak if peak.score - 2 * peak.error > points[-1].score else points[-1]
        goal = reference.score - tolerance
        enough = next(point.size for point in points if point.score >= goal)
        too_few = max([self._smallest - 1, *(point.size for point in points if point.size < enough)])
        while enough - too_few > max(1, enough // 16):
            middle = (enough + too_few) // 2
            too_few, enough = (too_few, middle) if self.at(middle).score >= goal else (middle, enough)
        return self.at(enough), reference
