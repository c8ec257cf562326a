"""What fitted heads need before a user can act on them: decision thresholds and prediction intervals."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from dropneck.evaluation.metrics import measure
from dropneck.model.findings import Finding
from dropneck.model.heads import AnyHead, ClassificationHead, Head, RegressionHead
from dropneck_training.data import folds
from dropneck_training.heads.intervals import FOLDS, PaddedCode, Spread, SpreadFit, conformal
from dropneck_training.heads.multilabel import with_thresholds
from dropneck_training.heads.threshold import Thresholds, with_best_threshold
from dropneck_training.nn.features import FeatureEncoder
from dropneck_training.nn.graph import HeldOut, Networks
from dropneck_training.plan import Plan
from dropneck_training.training_data import TrainingData

_RARE = 0.2  # a positive class with less than this share of the rows is rare
_POOR_RECALL = 0.5


def decide(networks: Networks, data: TrainingData, plan: Plan) -> tuple[Networks, list[Finding]]:
    """Set thresholds and intervals from the heads' calibrated answers for rows that they did not train on."""
    heads, spreads, findings = dict[AnyHead, nn.Module](), dict[str, nn.Module](), list[Finding]()
    for at, (head, module) in enumerate(networks.heads.items()):
        if isinstance(head, RegressionHead):
            head = _with_intervals(head, at, networks, data, spreads)
        elif head.kind == "multilabel":
            held, weights = networks.held_out[head.name], data.labels.weights[at].cpu().double().numpy()
            head = with_thresholds(head, held.answers, data.split.y[held.rows, at], weights[held.rows])
        elif isinstance(head, ClassificationHead) and head.width == 2:
            head = _with_threshold(head, at, networks.held_out[head.name], data, plan, findings)
        if isinstance(head, ClassificationHead) and plan.abstain:
            head = _abstaining(head, networks.held_out[head.name], plan.abstain)
        heads[head] = module
    return replace(networks, heads=heads, spreads=spreads), findings


def _with_threshold(
    head: ClassificationHead, at: int, held: HeldOut, data: TrainingData, plan: Plan, findings: list[Finding]
) -> Head:
    """The head with the threshold that --min-recall, --min-precision or its metric asks for, if any does."""
    weights = data.labels.weights[at].cpu().double().numpy()
    rows = held.answers, data.split.y[held.rows, at], weights[held.rows]
    thresholds, label = Thresholds(head, *rows), f"{head.classes[head.positive_position]!r} in {head.name!r}"
    name, least = ("recall", plan.min_recall) if plan.min_recall else ("precision", plan.min_precision)
    if not thresholds.sees_both_classes:
        if least:
            message = f"There are too few rows of {label} to set a threshold by."
            findings.append(Finding.warning("threshold_not_set", message, target=head.name))
        return head

    def score(metric: str, threshold: float) -> float:
        return measure(metric, head.model_copy(update={"threshold": threshold}), *rows).score

    def outcome(threshold: float) -> str:
        return (
            f"a recall of {score('recall', threshold):.2f} at a precision of "
            f"{score('precision', threshold):.2f}"
        )

    if least:
        threshold, holds = (thresholds.for_recall if name == "recall" else thresholds.for_precision)(least)
        if not holds:
            message = (
                f"No threshold can promise a {name} of {least:g} for {label}. The nearest was taken, which "
                f"gave {outcome(threshold)} on validation rows."
            )
            findings.append(Finding.warning("threshold_missed", message, target=head.name))
        return head.model_copy(update={"threshold": threshold})
    if (tuned := with_best_threshold(head, *rows)) is not head:
        return tuned
    rate, best = measure("base_rate", head, *rows).score, thresholds.for_metric("f1")
    if rate < _RARE and (recall := score("recall", 0.5)) < min(_POOR_RECALL, score("recall", best)):
        message = (
            f"Only {rate:.1%} of the rows are {label}, so it is seldom the likelier class: the predictions "
            f"find {recall:.0%} of them. Rank rows by their probability, or store a threshold with "
            f"--min-recall, --min-precision or --metric f1; the last gave {outcome(best)} on validation rows."
        )
        findings.append(Finding.note("rare_class", message, target=head.name))
    return head


def _abstaining(head: ClassificationHead, held: HeldOut, share: float) -> ClassificationHead:
    """The head with `unsure_below` set, so that it marks `share` of the held-out rows as unsure.

    The confidences are those of the widest code. Row weights are ignored, because the share is one of
    requests that a person will have to look at.
    """
    least = float(np.quantile(head.confidence(held.answers), share))
    # Round down, to four significant digits of the distance from 0 or 1.
    scale = 10 ** (3 - math.floor(math.log10(max(min(least, 1 - least), 1e-9))))
    return head.model_copy(update={"unsure_below": math.floor(least * scale) / scale})


def _with_intervals(
    head: RegressionHead, at: int, networks: Networks, data: TrainingData, spreads: dict[str, nn.Module]
) -> Head:
    """The head with conformal intervals. The network that scales them is added to `spreads`.

    It trains on every width of a nested code, because a shorter code has larger errors.
    """
    held, dims = networks.held_out[head.name], networks.code.dims
    known = np.flatnonzero(~np.isnan(data.split.y[held.rows, at]))
    if len(known) < 2:
        return head
    split, widths = data.split.take(held.rows[known]), [held, *held.shorter]
    fold = folds(replace(split.with_groups_for(FOLDS), strata=None), FOLDS, data.seed + 1)
    # The graph's input is the code and then each regression's output. This network reads only its own
    # output, which comes last here, so copies of it fill the places of the earlier ones.
    regressions = sum(each.kind == "regress" for each in data.heads[: at + 1])
    values = torch.tensor(
        np.vstack(
            [np.hstack([each.codes[known], each.answers[known].repeat(regressions, 1)]) for each in widths]
        )
    )
    y, weights, fold = (
        np.tile(each, len(widths))
        for each in (split.y[:, at], data.labels.weights[at].cpu().numpy()[held.rows[known]], fold)
    )
    encoder: nn.Module = PaddedCode()
    if not networks.code.widths:
        encoder = FeatureEncoder(data.scaler, torch.tensor(held.codes), min(8, 80 // dims, len(known) // 200))
    residuals = torch.tensor(y) - values[:, -1]
    spread = spreads[head.output] = Spread(encoder, dims, dims + regressions - 1, values, residuals)
    scores = SpreadFit(spread, values, residuals, torch.tensor(fold), torch.tensor(weights)).scores()
    intervals = conformal(scores, weights, len(known), data.split.labelled(at).y[:, at])
    return head.model_copy(update={"intervals": intervals})
