"""What fitted heads need before a user can act on them: decision thresholds and prediction intervals."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from dropneck.evaluation.metrics import measure
from dropneck.model.heads import AnyHead, ClassificationHead, Head, RegressionHead
from dropneck.train_options import TrainOptions
from dropneck_training.data import folds
from dropneck_training.heads.intervals import FOLDS, PaddedCode, Spread, SpreadFit, conformal
from dropneck_training.heads.threshold import Thresholds, with_best_threshold
from dropneck_training.nn.features import FeatureEncoder
from dropneck_training.nn.graph import HeldOut, Networks
from dropneck_training.training_data import TrainingData

_RARE, _POOR_RECALL = 0.2, 0.5


class Decided(NamedTuple):
    networks: Networks
    notes: list[str]
    warnings: list[str]


def decide(networks: Networks, data: TrainingData, options: TrainOptions) -> Decided:
    """From the heads' calibrated answers for rows that they did not train on."""
    heads, spreads = dict[AnyHead, nn.Module](), dict[str, nn.Module]()
    notes, warnings = list[str](), list[str]()
    for at, (head, module) in enumerate(networks.heads.items()):
        if isinstance(head, RegressionHead):
            head = _with_intervals(head, at, networks, data, spreads)
        elif isinstance(head, ClassificationHead) and head.width == 2:
            head = _with_threshold(head, at, networks.held_out[head.name], data, options, notes, warnings)
        if isinstance(head, ClassificationHead) and options.abstain:
            head = _abstaining(head, networks.held_out[head.name], options.abstain)
        heads[head] = module
    return Decided(replace(networks, heads=heads, spreads=spreads), notes, warnings)


def _with_threshold(
    head: ClassificationHead,
    at: int,
    held: HeldOut,
    data: TrainingData,
    options: TrainOptions,
    notes: list[str],
    warnings: list[str],
) -> Head:
    rows = (
        held.answers,
        data.split.y[held.rows, at],
        data.labels.weights[at].cpu().double().numpy()[held.rows],
    )
    thresholds, label = Thresholds(head, *rows), f"{head.classes[head.positive or 0]!r} in {head.name!r}"
    name, least = (
        ("recall", options.min_recall) if options.min_recall else ("precision", options.min_precision)
    )
    if not thresholds.sees_both_classes:
        warnings += [f"There are too few rows of {label} to set a threshold by."] * bool(least)
        return head

    def outcome(threshold: float) -> tuple[float, float]:
        tried = head.model_copy(update={"threshold": threshold})
        return measure("recall", tried, *rows).score, measure("precision", tried, *rows).score

    def text(threshold: float) -> str:
        return "a recall of {:.2f} at a precision of {:.2f}".format(*outcome(threshold))

    if least:
        threshold, holds = (thresholds.for_recall if name == "recall" else thresholds.for_precision)(least)
        if not holds:
            warnings.append(
                f"No threshold can promise a {name} of {least:g} for {label}. The nearest was taken, which "
                f"gave {text(threshold)} on validation rows."
            )
        return head.model_copy(update={"threshold": threshold})
    if (tuned := with_best_threshold(head, *rows)) is not head:
        return tuned
    rate, best = measure("base_rate", head, *rows).score, thresholds.for_metric("f1")
    if rate < _RARE and (recall := outcome(0.5)[0]) < min(_POOR_RECALL, outcome(best)[0]):
        notes.append(
            f"Only {rate:.1%} of the rows are {label}, so it is seldom the likelier class: the predictions "
            f"find {recall:.0%} of them. Rank rows by their probability, or store a threshold with "
            f"--min-recall, --min-precision or --metric f1; the last gave {text(best)} on validation rows."
        )
    return head


def _abstaining(head: ClassificationHead, held: HeldOut, share: float) -> ClassificationHead:
    """At the widest code. Rows count alike, since a share of the requests is what someone must look at."""
    least = float(np.quantile(head.confidence(held.answers), share))
    scale = 10 ** (3 - math.floor(math.log10(max(min(least, 1 - least), 1e-9))))
    return head.model_copy(update={"unsure_below": math.floor(least * scale) / scale})


def _with_intervals(
    head: RegressionHead, at: int, networks: Networks, data: TrainingData, spreads: dict[str, nn.Module]
) -> Head:
    """A nested code's every width counts, since a shorter code is less sure."""
    held, dims = networks.held_out[head.name], networks.code.dims
    known = np.flatnonzero(~np.isnan(data.split.y[held.rows, at]))
    if len(known) < 2:
        return head
    split, widths = data.split.take(held.rows[known]), [held, *held.shorter]
    fold = folds(replace(split.with_groups_for(FOLDS), strata=None), FOLDS, data.seed + 1)
    # The graph reads every regression's output after the code. This spread uses only its own, the last.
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
