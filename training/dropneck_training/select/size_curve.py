"""The score against the number of columns, and the fewest that are shown to be enough."""

import math
from collections.abc import Mapping
from functools import partial

from dropneck.evaluation.metrics import Estimate
from dropneck_training.compute import in_parallel
from dropneck_training.data import Unit
from dropneck_training.learners.blends import LEARNERS, LINEAR, NETWORKS, Blend, Trial, best_head
from dropneck_training.learners.validation import validation_rows
from dropneck_training.network_sizes import suits_gates
from dropneck_training.select.budget import ColumnBudget
from dropneck_training.select.gates import Gates
from dropneck_training.select.rankings import MAX_RANKED_OUTPUTS, Rankings
from dropneck_training.smallest import doubling, smallest_enough
from dropneck_training.training_data import QUICK_ROWS, TrainingData

Curve = Mapping[float, Estimate]
"""The cross-validated score at some costs. By default, a cost is a number of columns."""

_FEW_ROWS = 2000  # with fewer, it takes more folds to tell two sizes apart
_MAX_DOUBLED = 128  # times the smallest size; past it, only all the columns are tried before the bisection
_ERRORS = 1.28
"""Standard errors that are added to the loss from dropping columns: a one-sided bound at 90%."""


class SizeCurve:
    """Each fold ranks the columns without the rows that then score it, so noise cannot pass for signal.

    Gates rank them, and so does the lasso. Each size is scored by its best head.
    """

    def __init__(self, data: TrainingData, effort: float = 1.0) -> None:
        self.data = data = data.sample(QUICK_ROWS)
        self._folds = folds = data.folds(3 if effort < 1 or data.rows > _FEW_ROWS else 5)
        costs, required = [unit.cost for unit in data.optional], data.cost(data.required)
        self._total, usual = required + sum(costs), sum(costs) / max(1, len(costs)) or 1.0
        self._step = max(min(costs, default=1.0), usual / 8)
        """Sizes are whole numbers of steps."""
        self._by_gates: list[list[Unit]] = []
        """Each fold's order."""
        if len(costs) < 2:
            self._by_gates = [list(data.optional)] * len(folds)
        elif suits_gates(data):
            budget = ColumnBudget(cost=required + usual).prices(data)
            gates = Gates(data, budget, len(folds), folds.trains, effort=effort)
            self._by_gates = gates.learn("Ranking columns").by_survival()
        self._by_lasso: list[list[Unit]] = []
        if len(costs) > 1 and (data.labels.width <= MAX_RANKED_OUTPUTS or not self._by_gates):
            simple = Rankings(data, ColumnBudget(cost=required + usual * min(_MAX_DOUBLED, data.rows / 2)))
            self._by_lasso = [simple.order("the lasso", rows) for rows in folds.trains]
        smallest, largest = (max(1, math.ceil(each / self._step - 1e-9)) for each in (required, self._total))
        self._sizes = sorted({*doubling(smallest, min(largest, _MAX_DOUBLED * smallest)), largest})
        whole = best_head(Trial.on_all_columns(data, folds))
        # Trees are slow, so they are tried on fewer columns only if they help on all of them.
        self._learners = [name for name in LEARNERS if name in (LINEAR, NETWORKS, *whole.names)]
        fewer = list(map(self._cost, self._sizes[:-1]))
        heads = in_parallel([partial(self._best_head, cost) for cost in fewer], data.device)
        self._found = {cost: each.found for cost, each in zip(fewer, heads, strict=True)}
        self._found[self._total] = whole.found

    @property
    def curve(self) -> Curve:
        return {cost: found.score(self.data) for cost, found in self._found.items()}

    def include(self, cost: float) -> None:
        if cost not in self._found:
            self._found[cost] = self._best_head(cost).found

    def least_within(self, tolerance: float) -> tuple[float, str]:
        """The lowest cost that is shown to lose at most `tolerance`, and a note that says so.

        The loss is against all the columns, unless noisy ones hurt so much that fewer clearly win.
        """
        data, found = self.data, self._found
        # Fewer columns must do on random rows and on the latest, since either can hide a loss on the other.
        late = list(map(len, validation_rows(data, data.late_folds())))
        judged = [slice(-sum(late)), slice(-late[-1], None)] if late else [slice(None)]

        def sure_lead(cost: float, other: float, errors: float) -> float:
            self.include(cost)
            leads = (found[cost].take(rows).lead(found[other].take(rows), data) for rows in judged)
            return min(gain - errors * error for gain, error in leads)

        reference = max(reversed(found), key=lambda cost: sure_lead(cost, self._total, 3))
        cost = self._cost(
            smallest_enough(
                self._sizes,
                lambda size: sure_lead(self._cost(size), reference, _ERRORS) >= -tolerance,
                1 / 16,
            )
        )
        least = "lowest cost" if data.is_priced else "fewest columns"
        if cost == self._total:
            return cost, (
                f"Kept every usable column, since validation could not show that fewer come within "
                f"{tolerance:g} of them. --tolerance or --keep gives a smaller model."
            )
        best = "those that cost" if data.is_priced else "the best"
        reference = self._total if reference == cost else reference
        columns = f"all {data.columns}" if reference == self._total else f"{best} {reference:g}"
        own, theirs = (found[each].score(data).score for each in (cost, reference))
        return cost, (
            f"Chose {cost:g} as the {least} shown to be within {tolerance:g} of the best model on {columns}: "
            f"{own:.3f} against {theirs:.3f} on validation rows."
        )

    def _cost(self, size: int) -> float:
        return min(size * self._step, self._total)

    def _best_head(self, cost: float) -> Blend:
        data, budget = self.data, ColumnBudget(cost=cost)
        rankings = [self._by_gates]
        # Gates start with half of the columns closed, so they say little about the order of those.
        if cost > self._total / 2 or data.columns > data.rows or not self._by_gates:
            rankings.append(self._by_lasso)
        choices = dict.fromkeys(
            tuple(budget.spend(data, order) for order in each) for each in rankings if each
        )
        trials = (Trial(data, sets, self._folds) for sets in choices)
        return max((best_head(trial, self._learners) for trial in trials), key=lambda each: each.merit)
