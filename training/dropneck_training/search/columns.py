"""Choosing columns: by an F-test or the lasso, unless Drop-Bottleneck's gates choose clearly better."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from torch import Tensor

from dropneck.errors import OptionError
from dropneck.evaluation.metrics import Estimate
from dropneck.train_options import TrainOptions
from dropneck_training.compute import in_parallel
from dropneck_training.progress import report_progress
from dropneck_training.search.budget import ColumnBudget
from dropneck_training.search.elimination import TreeJudge
from dropneck_training.search.ensemble import Ensemble, compared
from dropneck_training.search.gates import Gates
from dropneck_training.search.linear import LinearModels
from dropneck_training.search.rankings import Rankings
from dropneck_training.search.settings import ROWS_FOR_NETWORKS, between, for_comparing, restarts, suits_gates
from dropneck_training.search.sizes import doubling, smallest_enough
from dropneck_training.search.swaps import MAX_SWAPPED_COLUMNS, MAX_SWAPPED_ROWS, Swapper
from dropneck_training.search.training_data import QUICK_ROWS, Columns, TrainingData
from dropneck_training.search.validation import OutOfFold, optimism

Curve = Mapping[float, Estimate]
"""The cross-validated score at some costs. By default, a cost is a number of columns."""

_GATES = "Drop-Bottleneck's gates"
_SHORTLIST = 4
"""With many rows, a short first round keeps this many times the budget, so that the long one is cheap."""
_FOLDS = 3
_MAX_RANKED_OUTPUTS = 32  # no few columns part more classes linearly, and the lasso would be slow
_HARMLESS_OPTIMISM = 0.01


@dataclass(frozen=True)
class Selection:
    columns: Columns
    method: str = ""
    """Empty, if there was nothing to choose."""
    repeat: Callable[[Tensor], Columns] | None = None
    """Chooses in the same way from the rows of a mask. It is given where that is quick, and matters."""
    curve: Curve = field(default_factory=dict)
    """Empty, unless the budget was searched for."""
    notes: tuple[str, ...] = ()


def choose_columns(data: TrainingData, options: TrainOptions) -> Selection:
    if options.keep and options.keep > data.columns:
        raise OptionError(f"--keep is {options.keep}, and the number of usable columns is {data.columns}")
    if budget := ColumnBudget.of(options):
        return _best_columns(data, budget)
    if not data.optional:
        return Selection(data.required)
    if options.beta is not None:
        return Selection(Gates(data, None, beta=options.beta).learn().kept(), _GATES)
    sizes = SizeCurve(data)
    cost, reference = sizes.least_within(options.tolerance)
    least, best = ("lowest cost", "those that cost") if data.is_priced else ("fewest columns", "the best")
    note = (
        f"Chose {cost:g} as the {least} within {options.tolerance:g} of the model on "
        f"{f'all {data.columns}' if reference == max(sizes.curve) else f'{best} {reference:g}'}: "
        f"{sizes.at(cost).score:.3f} against {sizes.at(reference).score:.3f} on validation rows."
    )
    return replace(_best_columns(data, ColumnBudget(cost=cost)), curve=sizes.curve, notes=(note,))


def _best_columns(data: TrainingData, budget: ColumnBudget) -> Selection:
    affordable = budget.affordable(data)
    if budget.allows(len(affordable), data.cost(affordable)):
        return Selection(affordable)
    simple, luck = None, 0.0
    if data.labels.width <= _MAX_RANKED_OUTPUTS or not suits_gates(data):
        report_progress("Ranking columns", 0)
        rankings = Rankings(data, budget)
        name = rankings.best(budget)[0]
        choose = partial(rankings.choose, name, budget)
        luck = optimism(data, len(columns := choose()))
        simple = Selection(columns, name, choose if luck > _HARMLESS_OPTIMISM else None)
        if not suits_gates(data):
            return simple
    return _best_of(data, budget, simple, luck)


def _best_of(data: TrainingData, budget: ColumnBudget, simple: Selection | None, luck: float) -> Selection:
    """The rows that compare the sets also chose them, so where luck matters, `simple` must lose by more."""
    finalists = [simple] if simple else []
    rivals = [Selection(columns, _GATES) for columns in _by_gates(data, budget)]
    if len(rivals[0].columns) <= MAX_SWAPPED_COLUMNS and data.rows <= MAX_SWAPPED_ROWS:
        report_progress("Swapping columns", 0)
        starts, refine = finalists + rivals, Swapper(data, budget).refine
        swapped = in_parallel([partial(refine, each.columns) for each in starts], data.device)
        rivals += [
            Selection(new, f"{old.method} and swaps") for old, new in zip(starts, swapped, strict=True)
        ]
    data = data.sample(2 * QUICK_ROWS)
    trees = TreeJudge(data, held_out := data.held_out(_FOLDS))
    # Worth for the price alone would never buy two dear columns that only work as a pair.
    for by_price in [False, *[True] * data.is_priced] if trees.suits else []:
        finalists.append(Selection(trees.eliminate(budget, by_price), "elimination with boosted trees"))
    if len(sets := _sets(finalists + rivals)) == 1:
        return (finalists + rivals)[0]
    found = compared(data, sets, held_out)

    def judge_also(sets: list[Columns], judge: Callable[[Columns], OutOfFold]) -> None:
        """A set is worth what the best head makes of it: the networks, another, or their mean."""
        for columns in sets:
            first, second = found[columns], judge(columns)
            found[columns] = min(first, second, first.blend(second), key=lambda each: each.nats(data))

    def best_of(selections: list[Selection]) -> Selection:
        return min(selections, key=lambda each: found[each.columns].nats(data))

    if simple and data.rows < ROWS_FOR_NETWORKS:
        judge_also(sets, lambda own: LinearModels(data, [own] * _FOLDS, held_out).out_of_fold())
    finalists.append(best_of(rivals))
    if trees.suits and len(sets := _sets(finalists)) > 1:
        judge_also(sets, trees.out_of_fold)
    best = best_of(finalists)
    if simple and simple.repeat and not found[best.columns].beats(found[simple.columns], data, 1.0, luck):
        return simple
    return best


def _sets(selections: list[Selection]) -> list[Columns]:
    return list(dict.fromkeys(each.columns for each in selections))


def _by_gates(data: TrainingData, budget: ColumnBudget) -> list[Columns]:
    """What the restarts keep."""
    data = data.only(shortlist := budget.affordable(data))
    prices, goal = budget.prices(data)
    if (wider := between(data, len(prices), _SHORTLIST * goal)) <= len(prices) / 2:
        kept = Gates(data, (prices, round(wider)), effort=0.25).learn().kept()
        data, shortlist = data.only(kept), tuple(shortlist[at] for at in kept)
    orders = Gates(data, budget.prices(data), restarts(data)).learn().by_probability()
    return list(dict.fromkeys(tuple(shortlist[at] for at in budget.spend(data, order)) for order in orders))


class SizeCurve:
    """Each fold ranks the columns without the rows that then score it, so noise cannot pass for signal.

    Gates rank them for quick networks. On wide data the simple rankings do too, and the better score counts.
    """

    def __init__(self, data: TrainingData, effort: float = 1.0) -> None:
        self.data = data = data.sample(QUICK_ROWS)
        self._effort, self._held_out, self._orders, self._rankings = (
            effort,
            data.held_out(_FOLDS),
            [],
            None,
        )
        costs, required = [unit.cost for unit in data.optional], data.cost(data.required)
        total, usual = required + sum(costs), sum(costs) / max(1, len(costs)) or 1.0
        self._step, self._total = max(min(costs, default=1.0), usual / 8), total
        """Sizes are whole numbers of steps."""
        if len(costs) < 2:
            self._orders = [list(data.optional)] * _FOLDS
        elif suits_gates(data):
            budget = ColumnBudget(cost=required + usual).prices(data)
            gates = Gates(data, budget, _FOLDS, ~self._held_out, effort=effort)
            self._orders = gates.learn("Ranking columns").by_survival()
        if not self._orders or (data.columns > data.rows and data.labels.width <= _MAX_RANKED_OUTPUTS):
            self._rankings = Rankings(data, ColumnBudget(cost=required + usual * min(128, data.rows / 2)))
        smallest, largest = (max(1, math.ceil(each / self._step - 1e-9)) for each in (required, total))
        self._sizes = sorted({*doubling(smallest, min(largest, 128 * smallest)), largest})
        scores = in_parallel([partial(self._score, self._cost(size)) for size in self._sizes], data.device)
        self.curve = dict(zip(map(self._cost, self._sizes), scores, strict=True))

    def at(self, cost: float) -> Estimate:
        if cost not in self.curve:
            self.curve[cost] = self._score(cost)
        return self.curve[cost]

    def least_within(self, tolerance: float) -> tuple[float, float]:
        """The lowest cost that is within `tolerance` of the reference, and the reference's cost.

        That is all the columns, unless noisy ones hurt so much that fewer clearly win.
        """
        peak = max(self.curve, key=lambda cost: self.at(cost).score - self.at(cost).error)
        fewer_win = self.at(peak).score - 2 * self.at(peak).error > self.at(self._total).score
        reference = peak if fewer_win else self._total
        goal = self.at(reference).score - tolerance
        size = smallest_enough(self._sizes, lambda size: self.at(self._cost(size)).score >= goal, 1 / 16)
        return self._cost(size), reference

    def _cost(self, size: int) -> float:
        return min(size * self._step, self._total)

    def _score(self, cost: float) -> Estimate:
        data, budget = self.data, ColumnBudget(cost=cost)
        scores = [self._rankings.data.labels.score(*self._rankings.best(budget)[1])] if self._rankings else []
        if sets := [budget.spend(data, order) for order in self._orders]:
            settings = for_comparing(data, len(sets[0]), len(sets), self._effort)
            ensemble = Ensemble(data, sets, self._held_out, settings).learn(
                f"Trying {len(sets[0])} of the columns"
            )
            scores.append(data.labels.score(*ensemble.out_of_fold()))
        return max(scores)
