"""Scores from a head's outputs.

`y` holds numbers, or class positions. A position of −1 is a class that the model does not know, and is wrong.
"""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata
from sklearn import metrics

from dropneck.model.heads import ClassificationHead, Head, RegressionHead

Values = NDArray[Any]

_MAX_RANKED_CLASSES = 200


class Estimate(NamedTuple):
    score: float
    error: float
    """One standard error."""


def main_score(head: Head, outputs: Values, y: Values, groups: Values | None = None) -> Estimate:
    """R² for a number, ROC AUC for two classes (which imbalance does not flatter), and else accuracy.

    The error comes from each row's influence on the score, summed within `groups`, whose rows are not
    independent. For ROC AUC that is DeLong's method.
    """
    if isinstance(head, RegressionHead):
        score, influence = _r2(outputs[:, 0], y)
    elif _is_binary(head, y):
        score, influence = _roc_auc(outputs[:, 1], y == 1)
    else:
        right = outputs.argmax(axis=1) == y
        score, influence = right.mean(), right - right.mean()
    if groups is not None:
        influence = np.bincount(np.unique(groups, return_inverse=True)[1], influence)
    least = 1 / (len(influence) + 2)  # no mistake on a few rows is no proof of none
    return Estimate(float(score), max(float(np.linalg.norm(influence)) / len(y), least))


def mean_score(heads: Sequence[Head], outputs: Sequence[Values], y: Values) -> Estimate:
    """Of several heads, with `y` as (rows, heads)."""
    return Estimate(*np.mean(list(map(main_score, heads, outputs, y.T)), axis=0).tolist())


def chance_score(head: Head, y: Values) -> float:
    """The main score of the best answer that ignores the row."""
    if isinstance(head, RegressionHead):
        return 0.0
    return 0.5 if _is_binary(head, y) else float(np.bincount(y.astype(int) + 1).max() / len(y))


def all_scores(head: Head, outputs: Values, y: Values) -> dict[str, float]:
    """The main score first."""
    main = main_score(head, outputs, y).score
    if isinstance(head, RegressionHead):
        rmse, mae = metrics.root_mean_squared_error(y, outputs), metrics.mean_absolute_error(y, outputs)
        return {"r2": main, "rmse": float(rmse), "mae": float(mae)}
    y, guesses = y.astype(int), outputs.argmax(axis=1)
    with warnings.catch_warnings(action="ignore"):  # about classes that are few, or rare
        scores = {
            "accuracy": metrics.accuracy_score(y, guesses),
            "balanced_accuracy": metrics.recall_score(y, guesses, labels=np.unique(y), average="macro"),
            **_ranking_scores(head, outputs, y),
            # scikit-learn's has no place for an unknown class.
            "log_loss": -np.log(np.where(y >= 0, outputs[np.arange(len(y)), y], 0).clip(1e-12)).mean(),
        }
    first = {"roc_auc": main} if _is_binary(head, y) else {}
    return {name: float(value) for name, value in (first | scores | first).items()}


def _is_binary(head: ClassificationHead, y: Values) -> bool:
    return head.width == 2 and bool((y == 0).any() and (y == 1).any())


def _r2(predictions: Values, y: Values) -> tuple[float, Values]:
    errors, spread = np.square(y - predictions), np.square(y - y.mean())
    if not spread.any():
        return 0.0, np.zeros(len(y))
    unexplained = errors.mean() / spread.mean()
    return 1 - unexplained, (errors - unexplained * spread) / spread.mean()


def _roc_auc(values: Values, positive: Values) -> tuple[float, Values]:
    """A row's placement is the share of the other class that it is ranked rightly against."""
    ranks, influence = rankdata(values), np.empty(len(values))
    above = (ranks[positive] - rankdata(values[positive])) / np.count_nonzero(~positive)
    below = 1 - (ranks[~positive] - rankdata(values[~positive])) / np.count_nonzero(positive)
    score = float(above.mean())
    influence[positive] = (above - score) / positive.mean()
    influence[~positive] = (below - score) / (1 - positive.mean())
    for rows in (positive, ~positive):
        if np.count_nonzero(rows) == 1:  # one row shows no spread, so it gets the most that a share can have
            influence[rows] = len(values) * np.sqrt(score * (1 - score))
    return score, influence


def _ranking_scores(head: ClassificationHead, outputs: Values, y: Values) -> dict[str, float]:
    """Each class against the rest, averaged over at most 200 of them; of two classes, the positive alone."""
    present = np.unique(y[y >= 0])
    if len(present) < 2:
        return {}
    chosen = (
        present[:: 1 + (len(present) - 1) // _MAX_RANKED_CLASSES]
        if head.positive is None
        else [head.positive]
    )
    pairs = [(y == each, outputs[:, each]) for each in chosen]
    return {
        "roc_auc": float(np.mean([metrics.roc_auc_score(*pair) for pair in pairs])),
        "pr_auc": float(np.mean([metrics.average_precision_score(*pair) for pair in pairs])),
    }
