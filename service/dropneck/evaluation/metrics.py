"""Scores from a head's outputs, each with its standard error.

`y` holds numbers, or class positions. A position of −1 is a class that the model does not know, and is wrong.
For sets of labels, it holds the numbers that `MultilabelHead.positions` gave.
Rows whose label is NaN, or whose weight is 0, play no part.

`outputs` may have further columns, which say what the model decided: whether it is unsure and the predicted
class's position, which labels it predicted, or the ends of a 90% interval. That lets several models'
answers be scored together.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from dropneck.arrays import Values
from dropneck.model.heads import ClassificationHead, Head, RegressionHead
from dropneck.model.info import LATER
from dropneck.model.label_sets import MultilabelHead

MEAN = "mean_score"
Z_95 = 1.96

_FEW_GROUPS = 30
_MAX_RANKED_CLASSES = 200
_AS_SHARE = {"rmse": "r2", "mae": "d2_mae", "log_loss": "d2_log_loss"}
"""Choosing a size needs a score without a unit, so each error maps to the share of it that is explained."""
_WITH_UNITS = {*_AS_SHARE, "width_90"}


class Estimate(NamedTuple):
    score: float
    error: float
    """One standard error, widened for few rows or groups so that 1.96 of them span Student's t at 95%."""

    def over_folds(self, folds: int) -> "Estimate":
        """For rows pooled from a cross-validation, where each also trains the models that score the others.

        The rows' errors are then correlated. That can double the variance, and does when there is no signal.
        """
        return self._replace(error=self.error * 2**0.5) if folds > 1 else self

    def interval(self, name: str = "r2") -> tuple[float, float]:
        """The 95% confidence interval, clipped to the values that a score of this name can take."""
        name = name.rpartition(".")[2].partition("_from_")[0].removesuffix(LATER)
        low = -np.inf if name in (*_AS_SHARE.values(), MEAN) else 0.0
        high = np.inf if name in _WITH_UNITS else 1.0
        return max(low, self.score - Z_95 * self.error), min(high, self.score + Z_95 * self.error)


class Influenced(NamedTuple):
    score: float
    influence: Values
    """For each row, the score's derivative by the log of its weight. Their norm is the standard error."""

    def minus(self, other: "Influenced") -> "Influenced":
        """A paired difference: the scores are from the same rows, so their sampling noise mostly cancels."""
        return Influenced(self.score - other.score, self.influence - other.influence)

    def error(self, groups: Values | None = None, counted: Values | None = None) -> float:
        """The standard error, as in `Estimate`, over the mask `counted` or else the rows with influence.

        The rows of one group are not independent, so their influences add up first. A group pulls the score
        towards itself by its share of the rows, and its sum is corrected for that (the CR2 estimator).
        """
        counted = self.influence != 0 if counted is None else counted
        sums = self.influence[counted]
        sizes: Values = np.ones(len(sums))
        if groups is not None:
            _, members, sizes = np.unique(groups[counted], return_inverse=True, return_counts=True)
            sums = np.bincount(members, sums)
        if len(sums) < 2:
            return float(np.linalg.norm(sums))
        error = np.linalg.norm(sums / np.sqrt(1 - sizes / sizes.sum()))
        return float(error * stdtrit(max(1, _effective_count(sizes) - 1), 0.975) / Z_95)


def few_groups_warning(groups: Values | None) -> str | None:
    """A warning if the intervals are wide because the scored rows come from few groups."""
    if groups is None or not len(groups):
        return None
    sizes = np.unique(groups, return_counts=True)[1]
    if (effective := _effective_count(sizes)) >= min(_FEW_GROUPS, len(groups) / 2):
        return None
    if len(sizes) == 1:
        return (
            f"All {len(groups):,} scored rows are of one group, so the intervals cannot show how much the "
            "scores vary between groups. Score rows from more groups."
        )
    count = f"only {len(sizes):,} groups"
    if effective < len(sizes) / 2:
        count = f"{len(sizes):,} groups of such unequal sizes that they count as about {effective:.0f}"
    return (
        f"The intervals are wide because the {len(groups):,} scored rows come from {count}. More groups "
        "would narrow them; more rows of the same groups would hardly help."
    )


def _effective_count(sizes: Values) -> float:
    """How many groups of equal size would give the same precision (Kish's formula)."""
    return float(sizes.sum() ** 2 / (sizes @ sizes))


def main_metric(head: Head, y: Values) -> str:
    """The name of the score that training aims at, which is at most 1, and for which higher is better.

    Unless the user chose one, it is R² for a regression, accuracy for many classes, and ROC AUC for two,
    since accuracy looks good whenever one of the two is rare.
    """
    if head.kind == "multilabel":
        return head.metric or "micro_f1"
    usual = "r2" if head.classes is None else "roc_auc" if head.width == 2 else "accuracy"
    name = _AS_SHARE.get(head.metric or "", head.metric or usual)
    return name if name not in ("roc_auc", "pr_auc") or _can_rank(y) else "accuracy"


def main_score(
    head: Head, outputs: Values, y: Values, groups: Values | None = None, weights: Values | None = None
) -> Estimate:
    return estimate(main_metric(head, y), head, outputs, y, groups, weights)


def labelled_heads(
    heads: Sequence[Head], outputs: Sequence[Values], y: Values
) -> list[tuple[Head, Values, Values]]:
    """Each head for which some row has a label, with its outputs and its column of `y`."""
    return [each for each in zip(heads, outputs, y.T, strict=True) if not np.isnan(each[2]).all()]


def mean_score(
    heads: Sequence[Head],
    outputs: Sequence[Values],
    y: Values,
    groups: Values | None = None,
    weights: Values | None = None,
) -> Estimate:
    """The mean of the heads' main scores. `y` is (rows, heads). Their errors are assumed to be correlated."""
    scores = [main_score(*each, groups, weights) for each in labelled_heads(heads, outputs, y)]
    return Estimate(*np.mean(scores, axis=0).tolist())


def mean_measure(
    heads: Sequence[Head], outputs: Sequence[Values], y: Values, weights: Values | None
) -> Influenced:
    """`mean_score` with each row's influence, to compare two models by."""
    scored = labelled_heads(heads, outputs, y)
    return _averaged(
        [measure(main_metric(head, own), head, found, own, weights) for head, found, own in scored]
    )


def chance_score(head: Head, y: Values, weights: Values | None = None) -> float:
    """The main score of the best answer that ignores the row."""
    if (name := main_metric(head, y)) in _AS_SHARE.values():
        return 0.0
    if head.kind == "multilabel":  # the best guess is always the same few of the commonest labels
        order = head.indicators(y).sum(axis=0).argsort()[::-1].argsort()
        counts = {0, head.width, *np.geomspace(1, head.width, 12).astype(int)}
        guesses = (
            np.broadcast_to(order < count, (len(y), head.width)).astype(np.float32) for count in counts
        )
        return max(measure(name, head, each, y, weights).score for each in guesses)
    known = y >= 0
    commonest = np.bincount(y[known].astype(int), None if weights is None else weights[known], 1).argmax()
    answers = np.arange(head.width) == np.array([[0], [1]] if head.width == 2 else [[commonest]])
    return max(
        measure(name, head, np.broadcast_to(each, (len(y), head.width)).astype(np.float32), y, weights).score
        for each in answers
    )


def all_scores(
    head: Head, outputs: Values, y: Values, groups: Values | None = None, weights: Values | None = None
) -> dict[str, Estimate]:
    """Every score that suits the head, with the main score first."""
    if head.classes is None:
        names = ["r2", "rmse", "mae"]
        if outputs.shape[1] > 1 and not np.isnan(outputs).any():
            names += ["coverage_90", "width_90"]
    elif head.kind == "multilabel":
        names = ["micro_f1", "macro_f1", "exact_match"]
    else:
        names = _class_scores(head, _can_rank(y))
    return {
        name: estimate(name, head, outputs, y, groups, weights)
        for name in dict.fromkeys([main_metric(head, y), *names])
    }


def decision_rates(
    head: ClassificationHead, outputs: Values, y: Values, groups: Values | None, weights: Values | None
) -> dict[str, Estimate]:
    """For two classes. A rate is left out if no row could count towards it."""
    is_positive, found = y == head.positive_position, {}
    among = {
        "selection_rate": y == y,
        "false_positive_rate": ~is_positive,
        "false_negative_rate": is_positive,
    }
    for name, rows in among.items():
        if not np.isnan(own := np.where(rows, y, np.nan)).all():
            found[name] = estimate(name, head, outputs, own, groups, weights)
    return found


def _class_scores(head: ClassificationHead, can_rank: bool) -> list[str]:
    names = ["accuracy", "balanced_accuracy"]
    if can_rank:
        names += ["roc_auc", "pr_auc"]
    names.append("log_loss")
    if head.width == 2:
        names += ["base_rate", "precision", "recall", "f1"] if can_rank else ["base_rate"]
    if head.unsure_below is not None:
        names += ["answered", "accuracy_answered"]
    return names


def estimate(
    name: str, head: Head, outputs: Values, y: Values, groups: Values | None, weights: Values | None
) -> Estimate:
    found = measure(name, head, outputs, y, weights)
    counted = found.influence != 0 if found.influence.any() else ~np.isnan(y)
    if name in ("precision", "recall", "f1") and head.kind == "classify" and not found.influence.any():
        # No row moves a perfect score, but it still rests only on the rows that it is a share of.
        counted &= (choices(head, outputs) if name == "precision" else y) == head.positive_position
    units = np.count_nonzero(counted) if groups is None else len(np.unique(groups[counted]))
    least = 1 / (units + 2)  # a perfect score on a few rows still has an error, by the rule of succession
    if name in _WITH_UNITS:
        least = found.score if units == 1 else 0.0  # one group shows no spread at all
    return Estimate(found.score, max(found.error(groups), least))


def measure(name: str, head: Head, outputs: Values, y: Values, weights: Values | None = None) -> Influenced:
    weights = np.ones(len(y)) if weights is None else weights
    counts, influence = ~np.isnan(y) & (weights > 0), np.zeros(len(y))
    labels = y[counts] if head.classes is None else y[counts].astype(int)
    score, influence[counts] = _METRICS[name](head, outputs[counts], labels, weights[counts])
    return Influenced(float(score), influence)


def choices(head: ClassificationHead, outputs: Values) -> Values:
    return outputs[:, -1].astype(int) if outputs.shape[1] > head.width else head.choices(outputs)


def chosen_labels(head: MultilabelHead, outputs: Values) -> Values:
    return outputs[:, head.width :] > 0 if outputs.shape[1] > head.width else head.choices(outputs)


def _can_rank(y: Values) -> bool:
    return len(np.unique(y[y >= 0])) > 1


def _mean(values: Values, weights: Values) -> Influenced:
    mean = np.average(values, weights=weights)
    return Influenced(mean, weights * (values - mean) / weights.sum())


def _averaged(several: Sequence[Influenced]) -> Influenced:
    scores, influences = zip(*several, strict=True)
    return Influenced(sum(scores) / len(several), reduce(np.add, influences) / len(several))


def _explained(errors: Values, without_model: Values, weights: Values) -> Influenced:
    if not (total := weights @ without_model):
        return Influenced(0.0, 0 * weights)
    left = weights @ errors / total
    return Influenced(1 - left, weights * (left * without_model - errors) / total)


def _r2(head: RegressionHead, outputs: Values, y: Values, weights: Values) -> Influenced:
    centred = y - y[0]  # so that equal values have no spread at all
    return _explained((y - outputs[:, 0]) ** 2, (centred - _mean(centred, weights).score) ** 2, weights)


def _rmse(head: RegressionHead, outputs: Values, y: Values, weights: Values) -> Influenced:
    square, influence = _mean((y - outputs[:, 0]) ** 2, weights)
    return Influenced(square**0.5, influence / (2 * square**0.5 or 1))


def _d2_mae(head: RegressionHead, outputs: Values, y: Values, weights: Values) -> Influenced:
    median = np.quantile(y, 0.5, weights=weights, method="inverted_cdf")
    return _explained(abs(y - outputs[:, 0]), abs(y - median), weights)


def _log_losses(outputs: Values, y: Values) -> Values:
    return np.asarray(-np.log(np.where(y >= 0, outputs[np.arange(len(y)), y], 0).clip(1e-12)), np.float64)


def _d2_log_loss(head: ClassificationHead, outputs: Values, y: Values, weights: Values) -> Influenced:
    totals = np.bincount(y + 1, weights)
    return _explained(_log_losses(outputs, y), -np.log(totals[y + 1] / totals.sum()), weights)


def _selected(head: ClassificationHead, outputs: Values, y: Values, weights: Values) -> Influenced:
    return _mean(choices(head, outputs) == head.positive_position, weights)


def _hit_rate(
    of_actual: float,
    head: ClassificationHead,
    outputs: Values,
    y: Values,
    weights: Values,
    every: bool = False,
) -> Influenced:
    """TP / (a · actual + (1 − a) · predicted), where a = `of_actual`: recall at 1, precision at 0, F1 at ½.

    With two classes it is the positive class's score. With more, or with `every`, it is the macro average
    over the classes that occur.
    """
    actual, guessed = y + 1, choices(head, outputs) + 1
    right = actual == guessed
    total = partial(np.bincount, minlength=head.width + 1)
    sizes = of_actual * total(actual, weights) + (1 - of_actual) * total(guessed, weights)
    counted = sizes > 0
    if head.width == 2 and not every:
        counted &= np.arange(3) == head.positive_position + 1
    inverse = np.divide(1, sizes, out=np.zeros(len(sizes)), where=counted)
    rates, count = total(actual, weights * right) * inverse, max(1, counted.sum())
    slopes = (right - of_actual * rates[actual]) * inverse[actual]
    slopes -= (1 - of_actual) * (rates * inverse)[guessed]
    return Influenced(rates.sum() / count, weights * slopes / count)


def _set_f1(is_micro: bool, head: MultilabelHead, outputs: Values, y: Values, weights: Values) -> Influenced:
    """Micro F1 over all labels, or macro F1 over the labels that occur or are predicted.

    In micro F1, a label that the head lacks counts as a false negative.
    """
    actual, chosen = head.indicators(y), chosen_labels(head, outputs)
    hits, sizes = 2.0 * (actual & chosen), 1.0 * actual + chosen
    if is_micro:
        hits, sizes = hits.sum(axis=1)[:, None], (sizes.sum(axis=1) + head.unknown_counts(y))[:, None]
    totals = weights @ sizes
    inverse = np.divide(1, totals, out=np.zeros(len(totals)), where=totals > 0)
    scores, count = weights @ hits * inverse, max(1, np.count_nonzero(totals))
    return Influenced(scores.sum() / count, weights * ((hits - scores * sizes) @ inverse) / count)


def _exact_match(head: MultilabelHead, outputs: Values, y: Values, weights: Values) -> Influenced:
    is_same = (head.indicators(y) == chosen_labels(head, outputs)).all(axis=1)
    return _mean(is_same & (head.unknown_counts(y) == 0), weights)


def _is_answered(head: ClassificationHead, outputs: Values) -> Values:
    if outputs.shape[1] > head.width:
        return np.asarray(outputs[:, head.width] == 0)
    return ~head.is_unsure(outputs)


def _accuracy_answered(head: ClassificationHead, outputs: Values, y: Values, weights: Values) -> Influenced:
    weights = weights * _is_answered(head, outputs)
    return _mean(choices(head, outputs) == y, weights) if weights.any() else Influenced(0.0, weights)


def _roc_auc(levels: Values, positive: Values, weights: Values) -> Influenced:
    """DeLong's method: a row's placement is the share of its positive-negative pairs ranked correctly."""
    hits, others = (np.bincount(levels, weights * each) for each in (positive, ~positive))
    below, above = (others.cumsum() - others / 2) / others.sum(), 1 - (hits.cumsum() - hits / 2) / hits.sum()
    score = hits @ below / hits.sum()
    slopes = np.where(positive, (below[levels] - score) / hits.sum(), (above[levels] - score) / others.sum())
    influence = weights * slopes
    for rows in (positive, ~positive):
        if np.count_nonzero(rows) == 1:  # one row has no sample variance, so take the largest possible
            influence[rows] = np.sqrt(max(0, score * (1 - score)))
    return Influenced(score, influence)


def _average_precision(levels: Values, positive: Values, weights: Values) -> Influenced:
    """A row's influence includes its effect on the precision at every lower threshold."""
    hits, flagged = np.bincount(levels, weights * positive), np.bincount(levels, weights)[::-1].cumsum()[::-1]
    precision = hits[::-1].cumsum()[::-1] / flagged
    score = hits @ precision / hits.sum()
    as_hit, as_flagged = precision - score + (hits / flagged).cumsum(), (hits * precision / flagged).cumsum()
    return Influenced(score, weights * (positive * as_hit[levels] - as_flagged[levels]) / hits.sum())


def _ranking(
    metric: Callable[..., Influenced], head: ClassificationHead, outputs: Values, y: Values, weights: Values
) -> Influenced:
    """The one-vs-rest macro average over at most 200 classes. With two, it is the positive one's score."""
    present = np.unique(y[y >= 0])
    chosen = (
        [head.positive_position]
        if head.width == 2
        else present[:: 1 + (len(present) - 1) // _MAX_RANKED_CLASSES]
    )
    return _averaged(
        [metric(np.unique(outputs[:, at], return_inverse=True)[1], y == at, weights) for at in chosen]
    )


_METRICS: dict[str, Callable[[Any, Values, Values, Values], Influenced]] = {
    "r2": _r2,
    "rmse": _rmse,
    "mae": lambda head, outputs, y, weights: _mean(abs(y - outputs[:, 0]), weights),
    "d2_mae": _d2_mae,
    "coverage_90": lambda head, outputs, y, weights: _mean(
        (outputs[:, 1] <= y) & (y <= outputs[:, 2]), weights
    ),
    "width_90": lambda head, outputs, y, weights: _mean(outputs[:, 2] - outputs[:, 1], weights),
    "accuracy": lambda head, outputs, y, weights: _mean(choices(head, outputs) == y, weights),
    "answered": lambda head, outputs, y, weights: _mean(_is_answered(head, outputs), weights),
    "accuracy_answered": _accuracy_answered,
    "balanced_accuracy": partial(_hit_rate, 1.0, every=True),
    "roc_auc": partial(_ranking, _roc_auc),
    "pr_auc": partial(_ranking, _average_precision),
    "log_loss": lambda head, outputs, y, weights: _mean(_log_losses(outputs, y), weights),
    "d2_log_loss": _d2_log_loss,
    "base_rate": lambda head, outputs, y, weights: _mean(y == head.positive_position, weights),
    # `decision_rates` gives each of these only the rows that it is a share of.
    "selection_rate": _selected,
    "false_positive_rate": _selected,
    "false_negative_rate": lambda head, outputs, y, weights: _mean(choices(head, outputs) != y, weights),
    "precision": partial(_hit_rate, 0.0),
    "recall": partial(_hit_rate, 1.0),
    "f1": partial(_hit_rate, 0.5),
    "micro_f1": partial(_set_f1, True),
    "macro_f1": partial(_set_f1, False),
    "exact_match": _exact_match,
}
