"""From a dataset to an exported model, with its scores and notes."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.metadata import version

import numpy as np
import torch
from torch import nn

from dropneck import Model
from dropneck.arrays import Values
from dropneck.evaluation.comparison import changes_for_clients
from dropneck.evaluation.metrics import Estimate, few_groups_warning
from dropneck.evaluation.scores import head_scores, narrower_scores, recall_scores
from dropneck.io import listed
from dropneck.model.manifest import Training
from dropneck.train_options import PATH_OPTIONS, TrainOptions
from dropneck_training.baselines.columns import pooled
from dropneck_training.codes import FittedCode, fit_code
from dropneck_training.compute import in_parallel
from dropneck_training.data import Dataset
from dropneck_training.data.text import with_embedder_distance
from dropneck_training.decisions import decide
from dropneck_training.detector import fit_detector
from dropneck_training.export.model import BATCH_SIZES, annotated, export
from dropneck_training.export.scores import (
    answers,
    lack_of_signal,
    later_scores,
    missed_share,
    no_better_than_base_rate,
    poor_coverage,
    worse_later,
)
from dropneck_training.learners.calendar import with_what_holds
from dropneck_training.learners.links import log_links, with_best_links, with_log_links
from dropneck_training.progress import report_progress, watching
from dropneck_training.select.columns import Selection, choose_columns
from dropneck_training.select.heads import fit_heads
from dropneck_training.select.size_curve import Curve
from dropneck_training.training_data import TrainingData, rows_that_fit

_MAX_COMPARED_ROWS = 20_000


@dataclass(frozen=True)
class _Fitted:
    """An exported model that has no scores yet."""

    model: Model
    kept: TrainingData
    selection: Selection
    method: str
    bounds: dict[str, float]
    code: FittedCode | None
    notes: list[str]
    warnings: list[str]
    size_notes: list[str]
    """On a search for the fewest bytes."""


@dataclass(frozen=True)
class _Tested:
    """What the test rows showed, of the model itself or of those that the dataset's trials gave."""

    outputs: list[Values]
    chosen: list[tuple[str, ...]]
    code_scores: dict[str, Estimate] = field(default_factory=dict)
    searched: int | None = None
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Trained:
    model: Model
    curve: Curve
    """Empty, unless the budget for columns was searched for."""
    estimate: Estimate
    """The main score."""
    outputs: list[Values]
    """Each head's, for the dataset's test rows."""
    chosen: list[tuple[str, ...]]
    """The columns of each trial, or else of the model alone."""
    warnings: list[str]
    """The notes that put the model in doubt."""
    code: FittedCode | None
    """Of the model that was scored."""


def training_data(
    dataset: Dataset,
    options: TrainOptions,
    device: torch.device,
    module: nn.Module | None = None,
    freeze: bool = False,
) -> TrainingData:
    """The dataset's training rows, with the choices that do not depend on a budget."""
    data = replace(TrainingData.of(dataset, options.seed, device), module=module, freeze=freeze)
    is_refit = len(dataset.trials) == 1  # it will take the links of the model that is scored
    return with_what_holds(data if is_refit else with_best_links(data), options.keep or 1)


def fit_model(dataset: Dataset, data: TrainingData, options: TrainOptions) -> Trained:
    """Fit and export a model. Its scores are its own on the test rows, or else those of the trials."""
    flat = list[str]()
    if dataset.folds:
        tested = _cross_validate(dataset, data, options)
        flat = no_better_than_base_rate(dataset.heads, tested.outputs, dataset.test)
        scored = fitted = _fit(dataset, data, options, flat)
    elif dataset.trials:
        scored = _fit_trial(dataset.trials[0], data, options)
        tested = _test(scored, dataset.trials[0], options)
        fitted = _refit(scored, dataset, data, options)
    else:
        scored = fitted = _fit(dataset, data, options)
        tested = _test(scored, dataset, options)
    model, kept = fitted.model, fitted.kept
    estimates, findings = _scores(model, dataset, tested)
    doubts = [*dataset.warnings, *fitted.warnings, *findings, *missed_share(estimates, options.abstain)]
    doubts += [
        f"The probabilities for {name!r} did no better than the base rate, so the model's stay close to that."
        for name in flat
    ]
    if options.like:
        changes = changes_for_clients(model.manifest, Model.load(options.like).manifest)
        doubts += [f"Clients of the --like model will find a change. {change}" for change in changes]
    notes = [*dataset.notes, *data.notes, *fitted.notes, *scored.size_notes, *tested.notes]
    notes += filter(None, [few_groups_warning(dataset.test.groups)])
    if kept.rows < len(dataset.train):
        notes.append(
            f"To bound time and memory, it learned from a random {kept.rows:,} of the training rows."
        )
    counts = Counter(name for names in tested.chosen for name in names)
    training = Training(
        dropneck=version("dropneck"),
        # A model folder travels, so it holds no path of the machine that trained it.
        options=options.model_dump(mode="json", exclude={*PATH_OPTIONS, "embedder"}, exclude_none=True),
        groups=None if options.group_by else dataset.group_by,
        split=dataset.split,
        folds=dataset.folds,
        method=fitted.method,
        cost=data.cost(data.named(kept.inputs.kept_names)) if data.is_priced or options.max_cost else None,
        chosen=dict(counts.most_common()) if dataset.folds and fitted.selection.method else {},
        intervals={name: each.interval(name) for name, each in estimates.items()},
        searched=tested.searched,
        notes=(*doubts, *notes),
        bounds=scored.bounds,
    )
    return Trained(
        annotated(model, {name: each.score for name, each in estimates.items()}, training),
        fitted.selection.curve,
        next(iter(estimates.values())),
        tested.outputs,
        tested.chosen,
        doubts,
        scored.code,
    )


def compared_rows(dataset: Dataset) -> slice:
    """As many of the test rows as fit in memory, for work that needs them all at once."""
    return slice(
        None, None, 1 + (len(dataset.test) - 1) // min(_MAX_COMPARED_ROWS, rows_that_fit(dataset.inputs))
    )


def _fit(
    dataset: Dataset,
    data: TrainingData,
    options: TrainOptions,
    flat: Collection[str] = (),
    chosen: Selection | None = None,
) -> _Fitted:
    """Choose the columns, fit a code and heads on those, calibrate them, and export them.

    The test rows give only the bounds of a code.
    """
    source, selection = data.inputs.source, Selection(tuple(range(data.columns)))
    if options.selects(source):
        selection = chosen or choose_columns(data, options)
    method = [f"columns chosen by {selection.method}"] if selection.method else []
    bounds, code, size_notes = {}, None, list[str]()
    if options.compresses(source):
        # The rows that calibrate a code's heads must have had no say in columns picked by chance.
        (columns,) = selection.repeated(data, [~data.validates])
        code, size_notes = fit_code(data.only(columns), with_embedder_distance(options, dataset.embedder))
        bounds = code.bounds(dataset.test.take(compared_rows(dataset)))
        networks, kept = code.networks(), code.data
        networks = replace(networks, detector=fit_detector(kept))
    else:
        (networks, learners), kept = fit_heads(data, selection), data.only(selection.columns)
        method += [
            f"{head.name} predicted by {name}" for head, name in zip(data.heads, learners, strict=True)
        ]
    networks, advice, doubts = decide(kept.calibrated(networks, flat), kept, options)
    report_progress("Exporting and scoring", 0)
    model = export(networks, kept.sample(max(BATCH_SIZES)).raw(), options.bottleneck, dataset.embedder)
    notes = [*advice, *selection.notes]
    return _Fitted(model, kept, selection, "; ".join(method), bounds, code, notes, doubts, size_notes)


def _refit(scored: _Fitted, dataset: Dataset, data: TrainingData, options: TrainOptions) -> _Fitted:
    """On all the rows, with the same links and size of code, and as a rule the same columns.

    After a split by time, the newest rows may change which columns matter, so a budget is spent again. With
    no budget, columns are only added.
    """
    report_progress("Refitting on all rows", 0)
    data, names = with_log_links(data, log_links(scored.kept)), scored.kept.inputs.kept_names
    columns, is_timed = data.named(names), data.split.times is not None
    chosen: Selection | None = replace(scored.selection, columns=columns)
    if is_timed and scored.selection.curve:
        units = (unit for unit in data.optional if unit.columns[0] in columns)
        more = choose_columns(replace(data, required=data.with_required(units)), options)
        chosen = chosen if more.columns == columns else more
    elif is_timed or len(columns) < len(names):
        chosen = None
    size = {"bytes": (scored.model.code.bytes,)} if scored.size_notes else {}
    fitted = _fit(dataset, data, options.model_copy(update=size), chosen=chosen)
    if options.selects(data.inputs.source) and fitted.kept.inputs.kept_names != names:
        fitted.notes.append(f"The refit changed the columns. The scores are of a model on {listed(names)}.")
    return fitted


def _fit_trial(trial: Dataset, like: TrainingData, options: TrainOptions) -> _Fitted:
    """A trial has fewer rows, and so may find fewer columns usable than --keep asks for."""
    data = training_data(trial, options, like.device, like.module, like.freeze)
    keep = options.keep and options.keep - max(0, min(options.keep, like.columns) - data.columns)
    return _fit(trial, data, options.model_copy(update={"keep": keep}))


def _test(fitted: _Fitted, dataset: Dataset, options: TrainOptions) -> _Tested:
    model, kept, test = fitted.model, fitted.kept, dataset.test
    codes, *outputs = answers(model, kept, test) if kept.heads else [np.empty(0)]
    if not model.code.widths:
        return _Tested(outputs, [kept.inputs.kept_names])
    scores, notes = {}, []
    if kept.heads:
        main = next(iter(head_scores(model.manifest.targets, outputs, test.y)))
        scores = narrower_scores(model, codes, main, test.y, test.groups, test.weights)
    elif not kept.searches_test_rows(test):
        notes.append(
            "With so few test rows, recall was measured among training rows, which overestimates it."
        )
    recall = kept.recall(test, model.code.distance)
    scores |= recall_scores(model, recall, options.widths or [model.code.bytes])
    return _Tested(outputs, [kept.inputs.kept_names], scores, len(recall.collection), notes)


def _cross_validate(dataset: Dataset, data: TrainingData, options: TrainOptions) -> _Tested:
    def run(trial: Dataset, number: int) -> _Tested:
        report_progress("Cross-validating", number / dataset.folds)
        with watching(lambda stage, done: None):
            return _test(_fit_trial(trial, data, options), trial, options)

    found = in_parallel([partial(run, trial, at) for at, trial in enumerate(dataset.trials)], data.device)
    return _Tested(pooled(each.outputs for each in found), [each.chosen[0] for each in found])


def _scores(model: Model, dataset: Dataset, tested: _Tested) -> tuple[dict[str, Estimate], list[str]]:
    """Every score, and what they say against the model."""
    heads, outputs, test = model.manifest.targets, tested.outputs, dataset.test
    scores = head_scores(heads, outputs, test.y, test.groups, test.weights)
    scores = {name: each.over_folds(dataset.folds) for name, each in scores.items()}
    findings, usual = [], test.y.copy()
    for head, own, y, outliers in zip(heads, outputs, usual.T, dataset.outliers, strict=True):
        findings += outliers.score_warnings(head, own, y, test.weights)
        if not outliers.marked[~np.isnan(y)].all():
            y[outliers.marked] = np.nan  # one outlier can sink a score, but that is no lack of signal
    findings += lack_of_signal(heads, outputs, replace(test, y=usual), dataset.folds)
    if dataset.later is not None:
        scores |= later_scores(heads, outputs, test, dataset.later)
        findings += worse_later(heads, outputs, test, dataset.later)
    return scores | tested.code_scores, findings + poor_coverage(scores)
