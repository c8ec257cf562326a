"""The score against the number of columns, and the fewest columns that validation shows to be enough."""

import math
from collections.abc import Mapping
from functools import partial

from dropneck.evaluation.metrics import Estimate
from dropneck_training.compute import in_parallel
from dropneck_training.data import Unit
from dropneck_training.learners.blends import Blend, best_head
from dropneck_training.learners.candidates import LEARNERS, LINEAR, NETWORKS, CrossValidation
from dropneck_training.learners.validation import validation_rows
from dropneck_training.network_sizes import ROWS_FOR_NETWORKS, suits_gates
from dropneck_training.select.budget import ColumnBudget
from dropneck_training.select.gates import Gates
from dropneck_training.select.rankings import MAX_RANKED_OUTPUTS, Rankings
from dropneck_training.smallest import doubling, smallest_enough
from dropneck_training.training_data import QUICK_ROWS, TrainingData

Curve = Mapping[float, Estimate]
"""The cross-validated score at some costs. By default, a cost is a number of columns."""

_FEW_ROWS = 2000  # with fewer, it takes more folds to tell two sizes apart
_MAX_DOUBLED = 128  # sizes double up to this many times the smallest, and then jump to all the columns
_ERRORS = 1.28
"""Standard errors that are added to the loss from dropping columns: a one-sided bound at 90%."""


class SizeCurve:
    """The best head's cross-validated score at several sizes. Gates and the lasso rank the columns.

    Each fold ranks the columns without its validation rows, so columns that fit by chance do not raise the
    score.
    """

    def __init__(self, data: TrainingData, effort: float = 1.0) -> None:
        self.data = data = data.sample(QUICK_ROWS)
        self._folds = folds = data.folds(3 if effort < 1 or data.rows > _FEW_ROWS else 5)
        costs, required = [unit.cost for unit in data.optional], data.cost(data.required)
        self._total, usual = required + sum(costs), sum(costs) / max(1, len(costs)) or 1.0
        self._step = max(min(costs, default=1.0), usual / 8)
        """The unit of cost in which sizes are counted."""
        self._by_gates = self._gate_orders(required + usual, effort)
        self._by_lasso = self._lasso_orders(required + usual * min(_MAX_DOUBLED, data.rows / 2))
        smallest, largest = (max(1, math.ceil(each / self._step - 1e-9)) for each in (required, self._total))
        self._sizes = sorted({*doubling(smallest, min(largest, _MAX_DOUBLED * smallest)), largest})
        # A report's curve chooses nothing, so it does without the slower learners.
        quick = [LINEAR, NETWORKS] if effort == 1 or data.rows < ROWS_FOR_NETWORKS else [NETWORKS]
        whole = best_head(CrossValidation.on_all_columns(data, folds), LEARNERS if effort == 1 else quick)
        # Trees are slow, so they are tried on fewer columns only if they help on all of them.
        self._learners = [name for name in LEARNERS if name in (*quick, *whole.names)]
        fewer = list(map(self._cost, self._sizes[:-1]))
        heads = in_parallel([partial(self._best_head, cost) for cost in fewer], data.device)
        self._found = {cost: each.found for cost, each in zip(fewer, heads, strict=True)}
        self._found[self._total] = whole.found

    @property
    def curve(self) -> Curve:
        return {cost: found.score(self.data) for cost, found in self._found.items()}

    def include(self, cost: float) -> None:
        """Add this cost to the curve."""
        if cost not in self._found:
            self._found[cost] = self._best_head(cost).found

    def least_within(self, tolerance: float) -> tuple[float, str]:
        """The lowest cost that is shown to lose at most `tolerance`, and a note that says so.

        The reference is the model on all columns, unless noisy columns hurt so much that a smaller set
        clearly wins.
        """
        data, found = self.data, self._found
        # A size must be enough both on the random folds and on the latest fold. Judged together, a gain on
        # one could hide a loss on the other.
        late = list(map(len, validation_rows(data, self._folds.late)))
        judged = [slice(-sum(late)), slice(-late[-1], None)] if late else [slice(None)]

        def sure_lead(cost: float, other: float, errors: float) -> float:
            """A lower bound, `errors` standard errors down, on how much better `cost` scores than `other`."""
            self.include(cost)
            leads = (found[cost].take(rows).lead(found[other].take(rows), data) for rows in judged)
            return min(gain - errors * error for gain, error in leads)

        reference = max(reversed(found), key=lambda cost: sure_lead(cost, self._total, 3))
        size = smallest_enough(
            self._sizes, lambda size: sure_lead(self._cost(size), reference, _ERRORS) >= -tolerance, 1 / 16
        )
        cost = self._cost(size)
        return cost, self._note(cost, reference, tolerance)

    def _note(self, cost: float, reference: float, tolerance: float) -> str:
        data, found = self.data, self._found
        least = "lowest cost" if data.is_priced else "fewest columns"
        if cost == self._total:
            return (
                f"Kept every usable column, since validation could not show that fewer come within "
                f"{tolerance:g} of them. --tolerance or --keep gives a smaller model."
            )
        best = "those that cost" if data.is_priced else "the best"
        reference = self._total if reference == cost else reference
        columns = (
            f"all {len(data.inputs.kept_names)}" if reference == self._total else f"{best} {reference:g}"
        )
        own, theirs = (found[each].score(data).score for each in (cost, reference))
        return (
            f"Chose {cost:g} as the {least} shown to be within {tolerance:g} of the best model on {columns}: "
            f"{own:.3f} against {theirs:.3f} on validation rows."
        )

    def _gate_orders(self, least_cost: float, effort: float) -> list[list[Unit]]:
        """Each fold's ranking by gates whose budget falls to `least_cost`, or none with too few rows."""
        data, folds = self.data, self._folds
        if len(data.optional) < 2:
            return [list(data.optional)] * len(folds)
        if not suits_gates(data):
            return []
        gates = Gates(
            data, ColumnBudget(cost=least_cost).prices(data), len(folds), folds.trains, effort=effort
        )
        return gates.learn("Ranking columns").by_survival()

    def _lasso_orders(self, most_cost: float) -> list[list[Unit]]:
        """Each fold's ranking by the lasso, or none if it would be slow and the gates have ranked."""
        data = self.data
        if len(data.optional) < 2 or (data.labels.width > MAX_RANKED_OUTPUTS and self._by_gates):
            return []
        rankings = Rankings(data, ColumnBudget(cost=most_cost))
        return [rankings.order("the lasso", rows) for rows in self._folds.trains]

    def _cost(self, size: int) -> float:
        return min(size * self._step, self._total)

    def _best_head(self, cost: float) -> Blend:
        data, budget = self.data, ColumnBudget(cost=cost)
        rankings = [self._by_gates]
        # Gates start with half of the columns closed, so they rank that half poorly. The lasso helps there.
        if cost > self._total / 2 or data.columns > data.rows or not self._by_gates:
            rankings.append(self._by_lasso)
        choices = dict.fromkeys(
            tuple(budget.spend(data, order) for order in each) for each in rankings if each
        )
        setups = (CrossValidation(data, sets, self._folds) for sets in choices)
        return max((best_head(setup, self._learners) for setup in setups), key=lambda each: each.merit)
