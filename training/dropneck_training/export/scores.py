"""An exported model's scores on rows that it never saw, and what they say about relying on it."""

from collections.abc import Mapping, Sequence

import numpy as np

from dropneck import Model
from dropneck.arrays import Mask, Values
from dropneck.evaluation.metrics import Estimate, chance_score, main_metric, main_score, measure
from dropneck.evaluation.scores import head_scores, outputs_to_score
from dropneck.model.heads import Head
from dropneck.model.info import LATER, score_name
from dropneck_training.data import Split
from dropneck_training.training_data import TrainingData

NO_SIGNAL, TOO_FEW_ROWS = "No signal was found", "Too few rows to tell"

_ROWS_A_PIECE = 1024
_LEAST_FALL = 0.02  # of the main score, on later rows
_WEAK = 0.3  # of the way from guessing to a perfect score: a ROC AUC of 0.65
_ROWS_TO_RULE_OUT = 100  # with fewer, a model that learned nothing is no sign that there is nothing to learn


def answers(model: Model, data: TrainingData, test: Split) -> list[Values]:
    """Float codes, and each head's outputs. The rows are read in pieces, since they may not fit in memory."""
    pieces = (data.raw(test.take(slice(at, at + _ROWS_A_PIECE))) for at in range(0, len(test), _ROWS_A_PIECE))
    return outputs_to_score(model, pieces, "float")


def no_better_than_base_rate(heads: Sequence[Head], outputs: Sequence[Values], test: Split) -> list[str]:
    """The classifiers whose probabilities have no lower a log loss."""
    return [
        head.name
        for head, own, y in zip(heads, outputs, test.y.T, strict=True)
        if head.classes and measure("d2_log_loss", head, own, y, test.weights).score <= 0
    ]


def later_scores(
    heads: Sequence[Head], outputs: Sequence[Values], test: Split, later: Mask
) -> dict[str, Estimate]:
    """The main score and the intervals' coverage, on the test rows that come after all training rows."""
    rows = test.take(later)
    scores = head_scores(heads, [each[later] for each in outputs], rows.y, rows.groups, rows.weights)
    names = [*list(scores)[:1], *(name for name in scores if name.endswith("coverage_90"))]
    return {name + LATER: scores[name] for name in names}


def worse_later(heads: Sequence[Head], outputs: Sequence[Values], test: Split, later: Mask) -> list[str]:
    """A finding for each head that does clearly worse on the `later` test rows than on the others."""
    findings = []
    for head, own, y in zip(heads, outputs, test.y.T, strict=True):
        parts = [np.where(rows, y, np.nan) for rows in (later, ~later)]
        if (
            any(np.isnan(part).all() for part in parts)
            or len({main_metric(head, part) for part in parts}) > 1
        ):
            continue
        new, old = (main_score(head, own, part, test.groups, test.weights) for part in parts)
        if old.score - new.score > max(_LEAST_FALL, 2 * np.hypot(new.error, old.error)):
            findings.append(
                f"{head.name!r} is harder to predict on later rows: {score_name(main_metric(head, y))} is "
                f"{new.score:.3f} there, and {old.score:.3f} on the others. Expect the lower one."
            )
    return findings


def poor_coverage(scores: Mapping[str, Estimate]) -> list[str]:
    return [
        f"The 90% intervals held only {found.score:.0%} of the test rows ({name}). They rest on too few "
        "rows, or the test rows differ; do not rely on them."
        for name, found in scores.items()
        if name.removesuffix(LATER).endswith("coverage_90") and found.interval()[1] < 0.9
    ]


def missed_share(scores: Mapping[str, Estimate], abstain: float | None) -> list[str]:
    return [
        f"--abstain asked for {abstain:.0%}, but {1 - found.score:.0%} of the test rows are unsure ({name}). "
        "Many rows have the same confidence, or there are too few to set it by, or the test rows differ."
        for name, found in scores.items()
        if abstain and name.rpartition(".")[2] == "answered"
        if abs(1 - found.score - abstain) > max(abstain / 2, 3 * found.error)
    ]


def lack_of_signal(
    heads: Sequence[Head], outputs: Sequence[Values], test: Split, folds: int = 0
) -> list[str]:
    """A finding for each head whose interval reaches down to guessing. Its top says which finding."""
    findings = []
    for head, own, y in zip(heads, outputs, test.y.T, strict=True):
        usual = head.model_copy(update={"metric": None})  # a rare class's accuracy would hide any signal
        found = main_score(usual, own, y, test.groups, test.weights)
        chance = chance_score(usual, y, test.weights)
        (low, high), rows = found.over_folds(folds).interval(), np.count_nonzero(~np.isnan(y))
        if low > chance:
            continue
        facts = f"on {rows:,} rows it scores {low:.2f} to {high:.2f}, where guessing scores {chance:.2f}"
        if rows >= _ROWS_TO_RULE_OUT and high < chance + _WEAK * (1 - chance):
            findings.append(f"{NO_SIGNAL} for {head.name!r}: {facts}. Do not rely on what was kept.")
        else:
            findings.append(
                f"{TOO_FEW_ROWS} whether {head.name!r} can be predicted: {facts}. Do not rely on what "
                "was kept until more rows bear it out."
            )
    return findings
