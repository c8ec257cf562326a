"""Linear models on TF-IDF features, with out-of-fold scores that a later model can learn from."""

import warnings
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.svm import LinearSVC

from dropneck.arrays import Floats, Mask
from dropneck.model.heads import Head
from dropneck_training.compute import in_parallel
from dropneck_training.training_data import TrainingData

FOLDS = 5
_STRENGTHS = 0.3, 1.0  # scikit-learn's C, for rows of length 1


class Scores(NamedTuple):
    """A linear model's scores, without intercepts: one for a number or for two classes, else one a class."""

    weights: NDArray[np.float32]
    """(features, scores): the mean of the folds' models."""
    out_of_fold: NDArray[np.float32]
    """(rows, scores), each row's from the model that left it out."""


def score_count(data: TrainingData) -> int:
    return sum(score_targets(head, np.empty(0)).shape[1] for head in data.heads)


def score_targets(head: Head, y: Floats) -> NDArray[Any]:
    """(rows, scores): the number itself, or whether the row has each class that gets a score."""
    if head.kind == "multilabel":
        return head.indicators(y)
    return y[:, None] == (np.arange(head.width) if head.width > 2 else 1) if head.classes else y[:, None]


def sparse_scores(features: Any, data: TrainingData) -> Scores:
    """`features` is a CSR array of the training rows."""
    folds = np.unique(data.random_folds(FOLDS).validates.cpu().numpy(), axis=0)
    weights, scores = [], []
    for at in range(len(data.heads)):
        fit = partial(_fit, features, data, at)
        tried = in_parallel([partial(fit, folds[0], each) for each in _STRENGTHS], data.device)
        best = int(np.argmin([each.loss for each in tried]))
        others = in_parallel([partial(fit, held, _STRENGTHS[best]) for held in folds[1:]], data.device)
        fits = [tried[best], *others]
        weights.append(np.mean([each.weights for each in fits], axis=0))
        # Subtract only the mean intercept. A fold's difference from that compensates for its own weights.
        usual = np.mean([each.intercepts for each in fits], axis=0)
        scores.append(np.empty((data.rows, len(usual))))
        for held, each in zip(folds, fits, strict=True):
            scores[-1][held] = features[held] @ each.weights + each.intercepts - usual
    return Scores(np.hstack(weights, dtype=np.float32), np.hstack(scores, dtype=np.float32))


class _Fit(NamedTuple):
    weights: Floats
    intercepts: Floats
    loss: float
    """The loss on the rows that it left out."""


def _fit(features: Any, data: TrainingData, at: int, held: Mask, strength: float) -> _Fit:
    """Ridge regression for a number, and for classes a support-vector machine of each against the rest."""
    head = data.heads[at]
    y, shares = data.labels.targets[at].cpu().numpy(), data.labels.weights[at].cpu().numpy()
    wanted, trains = score_targets(head, y), ~held & (shares > 0)
    weights, intercepts = np.zeros((features.shape[1], wanted.shape[1])), np.full(wanted.shape[1], -1.0)
    # A set's labels are each a problem of two classes.
    problems = enumerate(wanted.T) if head.kind == "multilabel" else [(0, y)]
    for first, own in ((first, own[trains]) for first, own in problems):
        if len(seen := np.unique(own)) < 2:
            continue
        is_binary = head.kind == "multilabel" or head.width == 2
        scales = _log_ratios(features[trains], own) if is_binary else np.ones(features.shape[1])
        model = (
            LinearSVC(C=strength, tol=0.1, dual=True, random_state=0) if head.classes else Ridge(1 / strength)
        )
        with warnings.catch_warnings(action="ignore"):  # of classes with few rows, and of stopping early
            model.fit(features[trains] @ sparse.diags_array(scales), own, sample_weight=shares[trains])
        # Of two classes, scikit-learn scores the later one only.
        columns = [first] if is_binary or not head.classes else seen[-len(model.coef_) :].astype(int)
        weights[:, columns], intercepts[columns] = (np.atleast_2d(model.coef_) * scales).T, model.intercept_
    scores = features[held] @ weights + intercepts
    errors = (
        (1 - np.where(wanted[held], scores, -scores)).clip(min=0) if head.classes else scores - wanted[held]
    )
    return _Fit(weights, intercepts, float(shares[held] @ np.square(errors).sum(axis=1)))


def _log_ratios(features: Any, y: Floats) -> Floats:
    """How much likelier each feature is in one of two classes, as in NBSVM (Wang and Manning, 2012)."""
    first, second = (1 + (features[y == label] > 0).sum(axis=0) for label in (0, 1))
    return np.asarray(np.log(second / second.sum() * first.sum() / first))
