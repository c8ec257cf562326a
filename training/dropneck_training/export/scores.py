"""An exported model's scores on rows that it never saw, and what they say about relying on it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from dropneck import Model
from dropneck.arrays import Mask, Values
from dropneck.evaluation.metrics import (
    Estimate,
    chance_score,
    few_groups_warning,
    main_metric,
    main_score,
    measure,
)
from dropneck.evaluation.scores import head_scores, outputs_to_score
from dropneck.model.findings import Finding
from dropneck.model.heads import Head
from dropneck.model.info import LATER, score_name
from dropneck_training.data import Dataset, Split
from dropneck_training.training_data import TrainingData

_ROWS_A_PIECE = 1024
_LEAST_FALL = 0.02  # a smaller fall of the main score on later rows gets no warning
_USEFUL = 0.3  # a useful score is this share of the way from guessing to perfect, such as a ROC AUC of 0.65
_ROWS_TO_RULE_OUT = 100  # with fewer, a model that learned nothing is no sign that there is nothing to learn


def answers(model: Model, data: TrainingData, test: Split) -> list[Values]:
    """Float codes, and each head's outputs. The rows are read in pieces, since they may not fit in memory."""
    pieces = (data.raw(test.take(slice(at, at + _ROWS_A_PIECE))) for at in range(0, len(test), _ROWS_A_PIECE))
    return outputs_to_score(model, pieces, "float")


def target_scores(heads: Sequence[Head], outputs: Sequence[Values], dataset: Dataset) -> dict[str, Estimate]:
    """Every score of the heads, from their `outputs` for the dataset's test rows."""
    test = dataset.test
    scores = head_scores(heads, outputs, test.y, test.groups, test.weights)
    scores = {name: each.over_folds(dataset.folds) for name, each in scores.items()}
    if dataset.later is not None:
        scores |= _later_scores(heads, outputs, test, dataset.later)
    return scores


def no_better_than_base_rate(heads: Sequence[Head], outputs: Sequence[Values], test: Split) -> list[str]:
    """The names of the classifiers whose log loss is no lower than that of the base rate."""
    return [
        head.name
        for head, own, y in zip(heads, outputs, test.y.T, strict=True)
        if head.kind == "classify" and measure("d2_log_loss", head, own, y, test.weights).score <= 0
    ]


def score_findings(
    heads: Sequence[Head],
    outputs: Sequence[Values],
    dataset: Dataset,
    scores: Mapping[str, Estimate],
    flat: Sequence[str],
) -> list[Finding]:
    """What the scores say against the model. `flat` names the heads that were set to the base rate."""
    test, findings = dataset.test, []
    usual = test.y.copy()
    for head, own, y, outliers in zip(heads, outputs, usual.T, dataset.outliers, strict=True):
        for message in outliers.score_warnings(head, own, y, test.weights):
            findings.append(Finding.warning("outliers_scored", message, target=head.name))
        if not outliers.marked[~np.isnan(y)].all():
            y[outliers.marked] = np.nan  # one outlier can ruin a score, but that is no lack of signal
    findings += lack_of_signal(heads, outputs, replace(test, y=usual), dataset.folds)
    if dataset.later is not None:
        findings += _worse_later(heads, outputs, test, dataset.later)
    findings += _poor_coverage(heads, scores)
    if dataset.plan.abstain:
        findings += _missed_share(heads, scores, dataset.plan.abstain)
    for name in flat:
        message = (
            f"The probabilities for {name!r} did no better than the base rate, so the model's stay close to "
            "that."
        )
        findings.append(Finding.warning("base_rate_only", message, target=name))
    if few := few_groups_warning(test.groups):
        findings.append(Finding.note("few_groups", few))
    return findings


def lack_of_signal(
    heads: Sequence[Head], outputs: Sequence[Values], test: Split, folds: int = 0
) -> list[Finding]:
    """A warning for each head whose 95% interval reaches down to guessing.

    It is `no_signal` if the interval also rules out a useful score, and otherwise `too_few_rows`.
    """
    findings = []
    for head, own, y in zip(heads, outputs, test.y.T, strict=True):
        usual = head.model_copy(update={"metric": None})  # a rare class's accuracy would hide any signal
        found = main_score(usual, own, y, test.groups, test.weights)
        chance = chance_score(usual, y, test.weights)
        (low, high), rows = found.over_folds(folds).interval(), np.count_nonzero(~np.isnan(y))
        if low > chance:
            continue
        facts = f"on {rows:,} rows it scores {low:.2f} to {high:.2f}, where guessing scores {chance:.2f}"
        if rows >= _ROWS_TO_RULE_OUT and high < chance + _USEFUL * (1 - chance):
            message = f"No signal was found for {head.name!r}: {facts}. Do not rely on what was kept."
            findings.append(Finding.warning("no_signal", message, target=head.name))
        else:
            message = (
                f"Too few rows to tell whether {head.name!r} can be predicted: {facts}. Do not rely on what "
                "was kept until more rows bear it out."
            )
            findings.append(Finding.warning("too_few_rows", message, target=head.name))
    return findings


def _later_scores(
    heads: Sequence[Head], outputs: Sequence[Values], test: Split, later: Mask
) -> dict[str, Estimate]:
    """The main score and the intervals' coverage, on the test rows that come after all training rows."""
    rows = test.take(later)
    scores = head_scores(heads, [each[later] for each in outputs], rows.y, rows.groups, rows.weights)
    names = [*list(scores)[:1], *(name for name in scores if name.endswith("coverage_90"))]
    return {name + LATER: scores[name] for name in names}


def _worse_later(heads: Sequence[Head], outputs: Sequence[Values], test: Split, later: Mask) -> list[Finding]:
    """A warning for each head that does clearly worse on the `later` test rows than on the others."""
    findings = []
    for head, own, y in zip(heads, outputs, test.y.T, strict=True):
        parts = [np.where(rows, y, np.nan) for rows in (later, ~later)]
        if any(np.isnan(part).all() for part in parts):
            continue
        if len({main_metric(head, part) for part in parts}) > 1:
            continue
        new, old = (main_score(head, own, part, test.groups, test.weights) for part in parts)
        if old.score - new.score > max(_LEAST_FALL, 2 * np.hypot(new.error, old.error)):
            message = (
                f"{head.name!r} is harder to predict on later rows: {score_name(main_metric(head, y))} is "
                f"{new.score:.3f} there, and {old.score:.3f} on the others. Expect the lower one."
            )
            findings.append(Finding.warning("worse_on_later_rows", message, target=head.name))
    return findings


def _poor_coverage(heads: Sequence[Head], scores: Mapping[str, Estimate]) -> list[Finding]:
    findings = []
    for name, found in scores.items():
        if name.removesuffix(LATER).endswith("coverage_90") and found.interval()[1] < 0.9:
            message = (
                f"The 90% intervals held only {found.score:.0%} of the test rows ({name}). They rest on too "
                "few rows, or the test rows differ; do not rely on them."
            )
            findings.append(Finding.warning("poor_coverage", message, target=_target_of(name, heads)))
    return findings


def _missed_share(heads: Sequence[Head], scores: Mapping[str, Estimate], abstain: float) -> list[Finding]:
    findings = []
    for name, found in scores.items():
        unsure = 1 - found.score
        if name.rpartition(".")[2] == "answered" and abs(unsure - abstain) > max(
            abstain / 2, 3 * found.error
        ):
            message = (
                f"--abstain asked for {abstain:.0%}, but {unsure:.0%} of the test rows are unsure ({name}). "
                "Many rows have the same confidence, or there are too few to set it by, or the test rows "
                "differ."
            )
            findings.append(Finding.warning("abstain_missed", message, target=_target_of(name, heads)))
    return findings


def _target_of(score: str, heads: Sequence[Head]) -> str:
    """A score's name starts with its target's, as in `price.coverage_90`, only if there are several."""
    return score.rpartition(".")[0] or heads[0].name
