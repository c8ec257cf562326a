"""From a dataset to an exported model, with its scores and findings."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain

import numpy as np
import torch

from dropneck import Model
from dropneck.arrays import Values
from dropneck.evaluation.comparison import changes_for_clients
from dropneck.evaluation.metrics import Estimate
from dropneck.evaluation.scores import head_scores, knowing_sets, narrower_scores, recall_scores
from dropneck.io import listed
from dropneck.model.findings import Finding
from dropneck_training.baselines.columns import pooled
from dropneck_training.codes import FittedCode, fit_code
from dropneck_training.compute import in_parallel
from dropneck_training.data import Dataset
from dropneck_training.decisions import decide
from dropneck_training.detector import fit_detector
from dropneck_training.export.assembly import annotated
from dropneck_training.export.model import checked_rows, export
from dropneck_training.export.scores import answers, no_better_than_base_rate, score_findings, target_scores
from dropneck_training.learners.candidates import LEARNERS, learners_for_codes
from dropneck_training.learners.links import log_links, with_log_links
from dropneck_training.plan import Plan
from dropneck_training.preparation import Prepared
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
    findings: list[Finding]
    size_notes: list[str]
    """What a search for the fewest bytes found, if there was one."""
    learners: Collection[str]
    """The names of the learners that a select model's heads are made of."""


@dataclass(frozen=True)
class _Tested:
    """The results on the test rows, of the model itself or of the models that were fitted to the holdouts."""

    outputs: list[Values]
    chosen: list[tuple[str, ...]]
    code_scores: dict[str, Estimate] = field(default_factory=dict)
    searched: int | None = None
    findings: list[Finding] = field(default_factory=list)


@dataclass(frozen=True)
class Trained:
    model: Model
    curve: Curve
    """Empty, unless the budget for columns was searched for."""
    estimate: Estimate
    """The main score."""
    outputs: list[Values]
    """Each head's outputs for the dataset's test rows."""
    chosen: list[tuple[str, ...]]
    """The columns of each model that was scored."""
    code: FittedCode | None
    """The code of the model that was scored, if it has one."""


def fit_model(prepared: Prepared, plan: Plan) -> Trained:
    """Fit and export a model.

    Its scores are its own on the test rows. If it trains on all rows, they are those of the models that were
    fitted to the dataset's holdouts.
    """
    dataset, data = prepared.dataset, prepared.data
    flat = list[str]()
    if dataset.folds:
        tested = _cross_validate(prepared, plan)
        flat = no_better_than_base_rate(dataset.heads, tested.outputs, dataset.test)
        scored = fitted = _fit(dataset, data, plan, flat)
    elif prepared.holdouts:
        (holdout,) = prepared.holdouts
        scored = _fit_holdout(holdout, plan)
        tested = _test(scored, holdout.dataset, plan)
        fitted = _refit(scored, dataset, data, plan)
    else:
        scored = fitted = _fit(dataset, data, plan)
        tested = _test(scored, dataset, plan) if len(dataset.test) else _Tested([], [])
    heads, kept = knowing_sets(fitted.model.manifest.targets, dataset.heads), fitted.kept
    estimates, about_scores = {}, []
    if len(dataset.test):
        estimates = target_scores(heads, tested.outputs, dataset) | tested.code_scores
        about_scores = score_findings(heads, tested.outputs, dataset, estimates, flat)
    findings = [
        *dataset.findings,
        *prepared.findings,
        *fitted.findings,
        *_size_findings(scored.size_notes),
        *tested.findings,
        *about_scores,
        *_changes_for_clients(fitted.model, plan),
    ]
    if kept.rows < len(dataset.train):
        message = f"To bound time and memory, it learned from a random {kept.rows:,} of the training rows."
        findings.append(Finding.note("rows_sampled", message))
    counts = Counter(name for names in tested.chosen for name in names)
    training = dataset.record.changed(
        options=plan.stored(),
        groups=None if plan.group_by else dataset.group_by,
        split=dataset.split,
        folds=dataset.folds,
        method=fitted.method,
        embedders=prepared.scored.choice.trials,
        cost=data.cost(data.named(kept.inputs.kept_names)) if data.is_priced or plan.max_cost else None,
        chosen=dict(counts.most_common()) if dataset.folds and fitted.selection.method else {},
        intervals={name: each.interval(name) for name, each in estimates.items()},
        searched=tested.searched,
        findings=tuple(sorted(findings, key=lambda finding: not finding.is_warning)),
        bounds=scored.bounds,
    )
    return Trained(
        annotated(fitted.model, {name: each.score for name, each in estimates.items()}, training),
        fitted.selection.curve,
        next(iter(estimates.values()), Estimate(np.nan, np.nan)),
        tested.outputs,
        tested.chosen,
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
    plan: Plan,
    flat: Collection[str] = (),
    chosen: Selection | None = None,
    allowed: Collection[str] = (),
) -> _Fitted:
    """Choose the columns, fit a code and heads on those, calibrate them, and export them.

    The heads named in `flat` will give the base rate. The test rows are used only for the bounds of a code.
    If any learners are `allowed`, only those compete.
    """
    selection = Selection(tuple(range(data.columns)))
    if plan.chooses_columns:
        selection = chosen or choose_columns(data, plan)
    method = [f"columns chosen by {selection.method}"] if selection.method else []
    bounds, code, size_notes, learners = {}, None, list[str](), list[tuple[str, ...]]()
    if plan.makes_code:
        # If the columns may have been chosen by chance, choose them again without the rows that calibrate
        # the heads. Otherwise noise would be calibrated as signal.
        (columns,) = selection.repeated(data, [~data.validates])
        code, size_notes = fit_code(data.only(columns), plan)
        if code.name:
            method.append(f"encoded by {code.name}")
        if not dataset.holdouts:  # a refit has trained on the test rows
            bounds = code.bounds(dataset.test.take(compared_rows(dataset)))
        with torch.no_grad():
            networks, kept = code.networks(), code.data
        networks = replace(networks, detector=fit_detector(kept.inputs, kept.split, kept.stored, kept.seed))
    else:
        every = learners_for_codes(data) if plan.extend else LEARNERS
        networks, learners = fit_heads(
            data, selection, [each for each in every if each in (allowed or every)]
        )
        kept = data.only(selection.columns)
        for head, (*others, last) in zip(data.heads, learners, strict=True):
            blend = f"the mean of {', '.join(others)} and {last}" if others else last
            method.append(f"{head.name} predicted by {blend}")
    networks, findings = decide(kept.calibrated(networks, flat), kept, plan)
    report_progress("Exporting and scoring", 0)
    model = export(networks, kept.sample(checked_rows(kept.columns)).raw(), plan.bottleneck, dataset.files)
    findings += _size_findings(selection.notes)
    return _Fitted(
        model, kept, selection, "; ".join(method), bounds, code, findings, size_notes, set(chain(*learners))
    )


def _refit(scored: _Fitted, dataset: Dataset, data: TrainingData, plan: Plan) -> _Fitted:
    """Fit on all the rows, with the scored model's log links, learners, size and, if usable, columns.

    A split by time is the exception, because the newest rows may change what matters. Then every learner
    competes, and the columns are chosen again. If the user named no budget, that choice can only add columns.
    """
    report_progress("Refitting on all rows", 0)
    data, names = with_log_links(data, log_links(scored.kept)), scored.kept.inputs.kept_names
    columns, is_timed = data.named(names), data.split.times is not None
    chosen: Selection | None = replace(scored.selection, columns=columns)
    if is_timed and scored.selection.curve:
        units = (unit for unit in data.optional if unit.columns[0] in columns)
        more = choose_columns(replace(data, required=data.with_required(units)), plan)
        chosen = chosen if more.columns == columns else more
    elif is_timed or data.size(columns) < len(names):
        chosen = None
    size = {"bytes": (scored.model.code.bytes,)} if scored.size_notes else {}
    fitted = _fit(
        dataset,
        data,
        plan.model_copy(update=size),
        chosen=chosen,
        allowed=() if is_timed else scored.learners,
    )
    if plan.chooses_columns and fitted.kept.inputs.kept_names != names:
        message = f"The refit changed the columns. The scores are of a model on {listed(names)}."
        fitted.findings.append(Finding.note("refit_changed_columns", message, columns=names))
    return fitted


def _fit_holdout(holdout: Prepared, plan: Plan) -> _Fitted:
    """With fewer rows, a holdout may have fewer usable columns than --keep. It then keeps what it has."""
    data = replace(holdout.data)  # a copy, so that the tensors which it caches are freed after the fit
    if plan.keep and (usable := len(data.inputs.kept_names)) < plan.keep:
        plan = plan.model_copy(update={"keep": usable})
    return _fit(holdout.dataset, data, plan)


def _test(fitted: _Fitted, dataset: Dataset, plan: Plan) -> _Tested:
    model, kept, test = fitted.model, fitted.kept, dataset.test
    codes, *outputs = answers(model, kept, test) if kept.heads else [np.empty(0)]
    if not plan.makes_code:
        return _Tested(outputs, [kept.inputs.kept_names])
    scores, findings = {}, []
    if kept.heads:
        heads = knowing_sets(model.manifest.targets, dataset.heads)
        main = next(iter(head_scores(heads, outputs, test.y)))
        scores = narrower_scores(model, heads, codes, main, test.y, test.groups, test.weights)
    elif not kept.searches_test_rows(test):
        message = "With so few test rows, recall was measured among training rows, which overestimates it."
        findings.append(Finding.note("recall_overestimated", message))
    recall = kept.recall(test, model.code.distance)
    scores |= recall_scores(model, recall, plan.widths or [model.code.bytes])
    return _Tested(outputs, [kept.inputs.kept_names], scores, len(recall.collection), findings)


def _cross_validate(prepared: Prepared, plan: Plan) -> _Tested:
    def run(holdout: Prepared, number: int) -> _Tested:
        report_progress("Cross-validating", number / len(prepared.holdouts))
        with watching(lambda stage, done: None):
            return _test(_fit_holdout(holdout, plan), holdout.dataset, plan)

    jobs = [partial(run, holdout, at) for at, holdout in enumerate(prepared.holdouts)]
    found = in_parallel(jobs, prepared.data.device)
    return _Tested(pooled(each.outputs for each in found), [each.chosen[0] for each in found])


def _size_findings(messages: Sequence[str]) -> list[Finding]:
    return [Finding.note("size_chosen", message) for message in messages]


def _changes_for_clients(model: Model, plan: Plan) -> list[Finding]:
    changes = changes_for_clients(model.manifest, plan.old.manifest) if plan.old else []
    return [
        Finding.warning("clients_affected", f"Clients of the --like model will find a change. {change}")
        for change in changes
    ]
