"""Ridge regression on dense vectors, with out-of-fold scores that a later model can learn from."""

import numpy as np
from numpy.typing import NDArray

from dropneck.arrays import Floats, Mask
from dropneck_training.learners.sparse import FOLDS, Scores, score_targets
from dropneck_training.training_data import TrainingData

_PENALTIES = 4.0 ** np.arange(-2, 9)  # in rows, for features of mean variance 1


def ridge_scores(features: NDArray[np.float32], data: TrainingData) -> Scores:
    """Regresses on one-hot classes, or on the number. Each head gets the penalty that validates best."""
    folds = np.unique(data.random_folds(FOLDS).validates.cpu().numpy(), axis=0)
    centred = features - features.mean(axis=0, dtype=np.float64)
    scale = 1 / (float(np.sqrt(np.square(centred).mean())) or 1.0)
    x, weights, scores = centred * scale, [], []
    for head, target, shares in zip(data.heads, data.labels.targets, data.labels.weights, strict=True):
        y = score_targets(head, target.cpu().numpy()).astype(np.float64)
        counts = shares.cpu().numpy()[:, None]
        y = y - np.average(y, axis=0, weights=counts[:, 0])
        fits = np.array([_slopes(x, y, counts, held) for held in folds])
        errors = [
            sum(
                (counts[held] * np.square(x[held] @ own - y[held])).sum()
                for held, own in zip(folds, each, strict=True)
            )
            for each in fits.swapaxes(0, 1)
        ]
        best = fits[:, np.argmin(errors)]
        weights.append(best.mean(axis=0) * scale)
        scores.append(np.empty_like(y))
        for held, own in zip(folds, best, strict=True):
            scores[-1][held] = x[held] @ own
    slopes = np.hstack(weights)
    out_of_fold = np.hstack(scores) + features.mean(axis=0, dtype=np.float64) @ slopes
    return Scores(slopes.astype(np.float32), out_of_fold.astype(np.float32))


def _slopes(x: Floats, y: Floats, counts: Floats, held: Mask) -> Floats:
    """(penalties, features, scores), from the rows that are not `held`."""
    weighted = (x * counts)[~held].T
    variances, axes = np.linalg.eigh(weighted @ x[~held])
    along = axes.T @ (weighted @ y[~held])
    return np.array([axes @ (along / (variances.clip(0) + each)[:, None]) for each in _PENALTIES])
