"""Choosing columns: by an F-test or the lasso, unless Drop-Bottleneck's gates choose clearly better."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cache, partial

from torch import Tensor

from dropneck.train_options import TrainOptions
from dropneck_training.compute import in_parallel
from dropneck_training.learners.blends import best_blend
from dropneck_training.learners.candidates import BOOSTING, LINEAR, NETWORKS, CrossValidation, candidates
from dropneck_training.learners.networks import compared
from dropneck_training.learners.validation import OutOfFold, optimism
from dropneck_training.network_sizes import ROWS_FOR_NETWORKS, between, restarts, suits_gates
from dropneck_training.progress import report_progress
from dropneck_training.select.budget import ColumnBudget
from dropneck_training.select.elimination import Eliminator
from dropneck_training.select.gates import Gates
from dropneck_training.select.rankings import MAX_RANKED_OUTPUTS, Rankings
from dropneck_training.select.size_curve import Curve, SizeCurve
from dropneck_training.select.swaps import MAX_SWAPPED_COLUMNS, MAX_SWAPPED_ROWS, Swapper
from dropneck_training.training_data import QUICK_ROWS, Columns, TrainingData

_GATES = "Drop-Bottleneck's gates"
_SHORTLIST = 4
"""With many rows, a short first run of the gates keeps this many times the budget, so the long run is
cheap."""
_FOLDS = 3
_SWAPPED_SETS = 2  # refining every restart of the gates took twice as long, and chose no better
_HARMLESS_BIAS = 0.01  # nats a row; less selection bias than this is ignored


@dataclass(frozen=True)
class Selection:
    columns: Columns
    method: str = ""
    """How the columns were chosen, in words for the user. It is empty if there was nothing to choose."""
    repeated_budget: ColumnBudget | None = None
    """The budget, if the choice must be repeated in each fold because its selection bias matters. Only the
    F-test and the lasso are quick enough for that."""
    curve: Curve = field(default_factory=dict)
    """The score at each size that was tried. It is empty unless the budget was searched for."""
    notes: tuple[str, ...] = ()

    def repeated(self, data: TrainingData, masks: Iterable[Tensor]) -> list[Columns]:
        """The columns for each mask of rows: chosen again from those rows alone if selection bias matters."""
        if (budget := self.repeated_budget) is None:
            return [self.columns for _ in masks]
        rankings = Rankings(data, budget)
        return [rankings.choose(self.method, budget, mask) for mask in masks]


def choose_columns(data: TrainingData, options: TrainOptions) -> Selection:
    if budget := ColumnBudget.of(options):
        return _best_columns(data, budget)
    if not data.optional:
        return Selection(data.required)
    if options.beta is not None:
        return Selection(Gates(data, None, beta=options.beta).learn().kept(), _GATES)
    sizes = SizeCurve(data)
    cost, note = sizes.least_within(options.tolerance)
    return replace(_best_columns(data, ColumnBudget(cost=cost)), curve=sizes.curve, notes=(note,))


def _best_columns(data: TrainingData, budget: ColumnBudget) -> Selection:
    affordable = budget.affordable(data)
    if budget.allows(data.size(affordable), data.cost(affordable)):
        return Selection(affordable)
    simple, bias = None, 0.0
    if data.labels.width <= MAX_RANKED_OUTPUTS or not suits_gates(data):
        report_progress("Ranking columns", 0)
        rankings = Rankings(data, budget)
        name = rankings.best(budget)
        bias = optimism(data, len(columns := rankings.choose(name, budget)))
        simple = Selection(columns, name, budget if bias > _HARMLESS_BIAS else None)
        if not suits_gates(data):
            return simple
    return _best_of(data, budget, simple, bias)


def _best_of(data: TrainingData, budget: ColumnBudget, simple: Selection | None, bias: float) -> Selection:
    """The best of the `simple` selection and of those that gates, swaps and elimination propose.

    The rows that compare the sets also chose them, which favours the more flexible methods. So where
    selection bias matters, another set must beat `simple` by `bias` nats a row.
    """
    finalists = [simple] if simple else []
    rivals = [Selection(columns, _GATES) for columns in _by_gates(data, budget)]
    if len(rivals[0].columns) <= MAX_SWAPPED_COLUMNS and data.rows <= MAX_SWAPPED_ROWS:
        report_progress("Swapping columns", 0)
        swapper = Swapper(data, budget)
        starts = [*finalists, *sorted(rivals, key=lambda each: swapper.loss(each.columns))][:_SWAPPED_SETS]
        swapped = in_parallel([partial(swapper.refine, each.columns) for each in starts], data.device)
        rivals += [
            Selection(new, f"{old.method} and swaps") for old, new in zip(starts, swapped, strict=True)
        ]
    data = data.sample(2 * QUICK_ROWS)
    trees = Eliminator(data, folds := data.folds(_FOLDS))
    if trees.suits:
        # Also rank without dividing by cost. Otherwise two expensive columns that are only useful together
        # are never chosen.
        for by_price in [False, True] if data.is_priced else [False]:
            finalists.append(Selection(trees.eliminate(budget, by_price), "elimination with boosted trees"))
    if len(sets := _sets(finalists + rivals)) == 1:
        return (finalists + rivals)[0]
    by_networks = compared(data, sets, folds)

    @cache
    def by_best_head(columns: Columns, others: tuple[str, ...]) -> OutOfFold:
        tried = candidates(
            CrossValidation(data, [columns] * len(folds), folds, rivals=lambda: [by_networks[columns]]),
            others,
        )
        found = {name: each.found for name, each in tried.items()} | {NETWORKS: by_networks[columns]}
        return best_blend(data, found).found

    def best_of(selections: list[Selection], others: tuple[str, ...]) -> Selection:
        return min(selections, key=lambda each: by_best_head(each.columns, others).nats(data))

    # `others` names the learners that judge beside the networks. Trees are slow, so only finalists get them.
    others: tuple[str, ...] = (LINEAR,) if simple and data.rows < ROWS_FOR_NETWORKS else ()
    finalists.append(best_of(rivals, others))
    if trees.suits and len(_sets(finalists)) > 1:
        others += (BOOSTING,)
    best = best_of(finalists, others)
    if simple and simple.repeated_budget:
        challenger, incumbent = by_best_head(best.columns, others), by_best_head(simple.columns, others)
        return best if challenger.beats(incumbent, data, margin=bias) else simple
    return best


def _sets(selections: list[Selection]) -> list[Columns]:
    return list(dict.fromkeys(each.columns for each in selections))


def _by_gates(data: TrainingData, budget: ColumnBudget) -> list[Columns]:
    """The distinct sets of columns that several restarts of the gates keep."""
    data = data.only(shortlist := budget.affordable(data))
    prices, goal = budget.prices(data)
    if (wider := between(data, len(prices), _SHORTLIST * goal)) <= len(prices) / 2:
        kept = Gates(data, (prices, round(wider)), effort=0.25).learn().kept()
        data, shortlist = data.only(kept), tuple(shortlist[at] for at in kept)
    orders = Gates(data, budget.prices(data), restarts(data)).learn().by_probability()
    return list(dict.fromkeys(tuple(shortlist[at] for at in budget.spend(data, order)) for order in orders))
