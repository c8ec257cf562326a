"""The simple ways to choose columns: an F-test and the lasso, both quick enough to repeat in every fold."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from sklearn.linear_model import lasso_path
from torch import Tensor

from dropneck.arrays import Values
from dropneck_training.data import Unit
from dropneck_training.learners.linear import LinearModels
from dropneck_training.nn.layers import in_chunks
from dropneck_training.select.budget import ColumnBudget
from dropneck_training.training_data import Columns, TrainingData

MAX_RANKED_OUTPUTS = 32  # a few columns cannot separate more classes linearly, and the lasso would be slow

_ROWS = 2000  # the rankings are compared on this many rows; on larger data the gates usually win anyway
_MAX_CELLS = 8_000_000  # one ranking reads at most this many cells, or twice `_ROWS` rows if that is more
_FOLDS = 5
_LASSO_FEATURES = 300  # the lasso reads the F-test's best features: this many, or twice as many as are wanted
# The lasso's penalties, as shares of the one at which the first feature enters.
_PATH = 0.85 ** np.arange(1, 30)
_SOLVER = {"tol": 1e-3, "max_iter": 50, "precompute": False}  # it would make a Gram matrix for each penalty


class _Problem(NamedTuple):
    """A least-squares problem. Features and targets are centred, and each feature has unit length."""

    features: Values
    targets: Values
    owner: Values
    """The position of each feature's unit among the optional units."""
    prices: Values


def _explained(problem: _Problem) -> Values:
    """How much of the targets' variance each feature explains, less what it would explain by chance."""
    features, targets, *_ = problem
    shares: Values = np.square(features.T @ targets).sum(axis=1) - np.square(targets).sum() / len(targets)
    return shares


def _f_test(problem: _Problem, depth: float) -> Values:
    return np.bincount(problem.owner, _explained(problem), len(problem.prices)) / problem.prices


def _lasso(problem: _Problem, depth: float) -> Values:
    """The penalty at which each unit enters the lasso, until those that entered cost `depth` in all.

    A feature's gain grows with the square of its scale, so dividing it by √price ranks by gain for the price.
    """
    scale = problem.prices[problem.owner] ** -0.5
    best = np.argsort(-_explained(problem) * scale**2)[: max(_LASSO_FEATURES, 2 * int(depth))]
    features, targets = np.asfortranarray(problem.features[:, best] * scale[best]), problem.targets
    entry, weights = np.zeros(len(problem.prices)), None
    for alpha in np.linalg.norm(features.T @ targets, axis=1).max() / len(targets) * _PATH:
        with warnings.catch_warnings(action="ignore"):  # only the order matters, and not convergence
            found = lasso_path(features, targets, alphas=[alpha], coef_init=weights, **_SOLVER)
        weights = found[1][..., 0]
        sizes = np.bincount(problem.owner[best], np.square(weights).sum(axis=0), len(entry))
        # Units that enter at the same penalty are ordered by the size of their weights.
        entry = np.where((entry == 0) & (sizes > 0), alpha * (1 + 0.1 * sizes / (sizes.max() or 1)), entry)
        if problem.prices[entry > 0].sum() >= depth:
            break
    return entry


_RANKINGS: dict[str, Callable[[_Problem, float], Values]] = {"an F-test": _f_test, "the lasso": _lasso}
"""The simplest comes first. Each scores the optional units, the higher the better. It may stop once the
prices of the best ones add up to `depth`."""


class Rankings:
    """Ranks the optional units by value for their price, far enough down to spend the budget `largest`."""

    def __init__(self, data: TrainingData, largest: ColumnBudget) -> None:
        self._all, self.data = data, data.sample(_ROWS)
        self._prices, self._depth = largest.prices(data)
        self._folds = self.data.folds(_FOLDS)
        self._encoder = self.data.encoded(range(data.columns), 0)[0]

    def best(self, budget: ColumnBudget) -> str:
        """The name of the F-test, or that of the lasso if it cross-validates clearly better.

        Each fold chooses its own columns, and fits a linear model to them.
        """
        found = {}
        for name in _RANKINGS:
            sets = [
                budget.spend(self.data, self._order(name, self.data, mask)) for mask in self._folds.trains
            ]
            found[name] = LinearModels(self.data, sets, self._folds).out_of_fold()
        simplest, other = found
        return other if found[other].beats(found[simplest], self.data) else simplest

    def choose(self, name: str, budget: ColumnBudget, rows: Tensor | None = None) -> Columns:
        """The columns that the named ranking chooses within the budget, from all rows or those of a mask."""
        return budget.spend(self._all, self.order(name, rows))

    def order(self, name: str, rows: Tensor | None = None) -> list[Unit]:
        return self._order(name, self._all, rows)

    def _order(self, name: str, data: TrainingData, mask: Tensor | None) -> list[Unit]:
        rows = np.arange(data.rows) if mask is None else np.flatnonzero(mask.cpu())
        problem = self._problem(data, rows[:: 1 + len(rows) // max(2 * _ROWS, _MAX_CELLS // data.columns)])
        order = np.lexsort((-_f_test(problem, 0), -_RANKINGS[name](problem, self._depth)))
        return [data.optional[at] for at in order]

    def _problem(self, data: TrainingData, rows: Values) -> _Problem:
        """One problem for all heads. What the required columns explain is removed from the targets first."""
        features = in_chunks(self._encoder, data.scaled[rows]).cpu().numpy()
        owner = data.unit_of_column[self._encoder.owner.cpu().numpy()]
        weights = data.labels.weights[:, rows].cpu().numpy()
        root = np.sqrt(weights.mean(axis=0))[:, None]
        features = (features - np.average(features, axis=0, weights=root[:, 0] ** 2 + 1e-12)) * root
        targets = np.hstack([_targets(data, at, rows, own) for at, own in enumerate(weights)])
        targets = targets / root.clip(1e-6)
        if (is_required := owner == len(data.optional)).any():
            given = features[:, is_required]
            targets -= given @ np.linalg.lstsq(given, targets)[0]
            features, owner = features[:, ~is_required], owner[~is_required]
        return _Problem(features / np.linalg.norm(features, axis=0).clip(1e-4), targets, owner, self._prices)


def _targets(data: TrainingData, head: int, rows: Values, weights: Values) -> Values:
    """One head's labels as weighted columns, scaled so that least squares on them gives the F-test."""
    values, width = data.labels.targets[head].cpu().numpy()[rows], data.heads[head].width
    if (own := data.heads[head]).kind == "multilabel":
        values = own.indicators(values).astype(np.float64)
    elif own.classes:
        classes = values.astype(int)
        values = np.diag(np.bincount(classes, weights, width).clip(1e-6) ** -0.5)[classes]
    values = values.reshape(len(rows), -1)
    values = (values - np.average(values, axis=0, weights=weights + 1e-12)) * weights[:, None]
    return np.asarray(values / (np.linalg.norm(values) or 1), np.float32)
