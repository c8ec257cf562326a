"""What is decided once for a dataset, whatever the budget: the log links, time, and the embedders."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch

from dropneck.errors import OptionError
from dropneck.model.findings import Finding
from dropneck_training.compute import in_parallel, seeded
from dropneck_training.data import Dataset
from dropneck_training.features.choice import choose_features
from dropneck_training.features.summaries import summarised
from dropneck_training.features.trials import Choice
from dropneck_training.learners.calendar import with_what_holds
from dropneck_training.learners.links import log_links, with_best_links, with_log_links
from dropneck_training.plan import Plan
from dropneck_training.select.budget import ColumnBudget
from dropneck_training.training_data import TrainingData


@dataclass(frozen=True, eq=False)
class Prepared:
    """A dataset with its training rows in memory. The model, a sweep's models and the report all share it."""

    dataset: Dataset
    data: TrainingData
    choice: Choice
    holdouts: tuple["Prepared", ...] = ()
    """One for each of the dataset's holdouts."""

    @property
    def findings(self) -> list[Finding]:
        return [*(Finding.note("time_columns", note) for note in self.data.notes), *self.choice.findings]

    @property
    def scored(self) -> "Prepared":
        """The first holdout, which gives the scores. Without holdouts, it is this dataset itself."""
        return self.holdouts[0] if self.holdouts else self


def prepare(dataset: Dataset, device: torch.device, plans: Sequence[Plan]) -> Prepared:
    """Prepare the dataset for all the `plans`, which differ at most in size and bottleneck."""
    data = _in_memory(dataset, device)
    for plan in plans:
        _check_budget(data, plan)
    least_columns = max(plan.keep or 1 for plan in plans)
    holdouts = list[Prepared]()
    for each in dataset.holdouts:
        holdouts.append(_summarised(each, _in_memory(each, device), plans[0], holdouts))
    whole = _summarised(dataset, data, plans[0], holdouts)
    data, held = whole.data, [each.data for each in holdouts]
    if len(holdouts) != 1:  # a refit takes the links of the model that was scored
        data = with_best_links(data)
    data = with_what_holds(data, least_columns)
    held = _with_links_by_fold(held) if dataset.folds else list(map(with_best_links, held))
    finished = (
        _with_embedded_features(each, with_what_holds(rows, least_columns))
        for each, rows in zip(holdouts, held, strict=True)
    )
    return replace(_with_embedded_features(whole, data), holdouts=tuple(finished))


def _summarised(dataset: Dataset, data: TrainingData, plan: Plan, earlier: Sequence[Prepared]) -> Prepared:
    """Summarise any joined inputs at the plan's --speedup, which a sweep may have changed since loading."""
    dataset = replace(dataset, plan=dataset.plan.model_copy(update={"speedup": plan.speedup}))
    if not dataset.plan.joins_inputs:
        return Prepared(dataset, data, Choice())
    return Prepared(*summarised(dataset, data, earlier[0].choice if earlier else None))


def _with_embedded_features(prepared: Prepared, data: TrainingData) -> Prepared:
    is_lone = prepared.dataset.embedders and not prepared.dataset.plan.joins_inputs
    return Prepared(*choose_features(prepared.dataset, data)) if is_lone else replace(prepared, data=data)


def _in_memory(dataset: Dataset, device: torch.device) -> TrainingData:
    plan = dataset.plan
    return replace(TrainingData.of(dataset, plan.seed, device), module=plan.extractor, freeze=plan.freeze)


def _check_budget(data: TrainingData, plan: Plan) -> None:
    """Refuse a budget that no choice of columns can meet, before anything is fitted."""
    if plan.keep and plan.keep > (usable := data.size(range(data.columns))):
        raise OptionError(f"--keep is {plan.keep}, and the number of usable columns is {usable}")
    if budget := ColumnBudget.of(plan):
        budget.affordable(data)


def _with_links_by_fold(folds: list[TrainingData]) -> list[TrainingData]:
    """The folds choose their links in parallel. A forked process can hand back only plain data."""

    def best_links(data: TrainingData) -> list[int]:
        return log_links(with_best_links(data))

    seed, device = folds[0].seed, folds[0].device
    with seeded(seed, device):
        links = in_parallel([partial(best_links, data) for data in folds], device)
    return list(map(with_log_links, folds, links))
