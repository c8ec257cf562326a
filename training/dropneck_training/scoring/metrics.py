"""Scores from a decoder's outputs.

`outputs` is (rows, classes) probabilities with `y` the class positions, or (rows, 1) amounts as `y` is.
A position of −1 is a class that the model does not know, and counts as wrong.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata
from sklearn import metrics

Array = NDArray[Any]

_RESAMPLES = 100
_MOST_RESAMPLED_ROWS = 2000


def main_score(outputs: Array, y: Array) -> float:
    """R² for amounts, ROC AUC for two classes (which imbalance does not flatter), and else accuracy."""
    if outputs.shape[1] == 1:
        spread = np.square(y - y.mean()).sum()
        return float(1 - np.square(y - outputs[:, 0]).sum() / spread) if spread else 0.0
    if _is_binary(outputs, y):
        return _roc_auc(outputs[:, 1], y == 1)
    return float(np.mean(outputs.argmax(axis=1) == y))


def all_scores(outputs: Array, y: Array) -> dict[str, float]:
    """The main score first."""
    if outputs.shape[1] == 1:
        errors = y - outputs[:, 0]
        return {
            "r2": main_score(outputs, y),
            "rmse": float(np.sqrt(np.mean(errors**2))),
            "mae": float(np.abs(errors).mean()),
        }
    right, present = outputs.argmax(axis=1) == y, np.unique(y)
    chances = np.where(y >= 0, outputs[np.arange(len(y)), y], 0).clip(1e-12)
    scores = {
        "accuracy": float(right.mean()),
        "balanced_accuracy": float(np.mean([right[y == each].mean() for each in present])),
        **_ranking_scores(outputs, y),
        "log_loss": float(-np.log(chances).mean()),
    }
    if _is_binary(outputs, y):
        del scores["roc_auc"]
        return {"roc_auc": main_score(outputs, y), **scores}
    return scores


def chance_score(outputs: Array, y: Array) -> float:
    """The main score of the best answer that ignores the row."""
    if outputs.shape[1] == 1:
        return 0.0
    return 0.5 if _is_binary(outputs, y) else float(np.bincount(y + 1).max() / len(y))


def standard_error(outputs: Array, y: Array) -> float:
    """Of the main score, by the bootstrap; on many rows, from smaller resamples and the square-root law."""
    size = min(len(y), _MOST_RESAMPLED_ROWS)
    draws = np.random.default_rng(0).integers(len(y), size=(_RESAMPLES, size))
    error = np.std([main_score(outputs[rows], y[rows]) for rows in draws]) * np.sqrt(size / len(y))
    return max(float(error), 1 / (len(y) + 2))  # no mistake on a few rows is no proof of none


def _is_binary(outputs: Array, y: Array) -> bool:
    return outputs.shape[1] == 2 and bool((y == 0).any() and (y == 1).any())


def _roc_auc(values: Array, positive: Array) -> float:
    """By ranks (Mann–Whitney): much quicker than scikit-learn's, which matters inside a bootstrap."""
    count = int(positive.sum())
    return float(
        (rankdata(values)[positive].sum() - count * (count + 1) / 2) / (count * (len(values) - count))
    )


def _ranking_scores(outputs: Array, y: Array) -> dict[str, float]:
    """Each class against the rest, averaged; of two classes, the rarer alone."""
    present, counts = np.unique(y[y >= 0], return_counts=True)
    if len(present) < 2:
        return {}
    chosen = present[[counts.argmin()]] if outputs.shape[1] == 2 else present
    return {
        "roc_auc": float(np.mean([_roc_auc(outputs[:, each], y == each) for each in chosen])),
        "pr_auc": float(
            np.mean([metrics.average_precision_score(y == each, outputs[:, each]) for each in chosen])
        ),
    }
