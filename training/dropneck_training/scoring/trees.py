"""The tree models that a report sets beside a select model."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import ensemble, tree

from dropneck.model.inputs import Tensor as Raw
from dropneck_training.networks.scaler import level_count
from dropneck_training.selection.problem import Columns, Problem

_TREES = 60
# Boosting's cost follows its "width": the columns times the trees of one round, which is one a class.
_WIDEST_IN_FULL, _WIDEST = 1000, 100_000
_MOST_ROWS_TIMES_WIDTH = 30_000_000
_LIGHT = {"max_iter": 40, "learning_rate": 0.2, "max_leaf_nodes": 8, "max_bins": 31}


def by_tree_importance(problem: Problem, count: int) -> Columns:
    """By extra trees, grown one at a time: with many classes a whole forest takes gigabytes."""
    kind = tree.ExtraTreeRegressor if problem.objective.outputs == 1 else tree.ExtraTreeClassifier
    rows, worth = np.asfortranarray(problem.codes.cpu().numpy()), np.zeros(problem.columns)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The number of unique classes")
        for seed in range(_TREES):
            grown = kind(max_features="sqrt", min_samples_leaf=3, random_state=seed).fit(rows, problem.part.y)
            worth += grown.feature_importances_
    return tuple(sorted(np.argsort(-worth)[:count].tolist()))


def boosting(problem: Problem, test: Raw) -> tuple[str, NDArray[Any]] | None:
    """How it was run, and its answers for the `test` rows; `None` if it would outlast the training."""
    outputs = problem.objective.outputs
    width = problem.columns * (outputs if outputs > 2 else 1)
    if width > _WIDEST:
        return None
    part = problem.part.sample(max(2000, _MOST_ROWS_TIMES_WIDTH // width), problem.seed)
    rows = part.tensor()
    varies = ~np.isnan(rows).all(axis=0)
    settings: dict[str, Any] = {
        "min_samples_leaf": min(20, 1 + len(part) // 20),
        "l2_regularization": 1.0,
        "early_stopping": False,
    }
    if width > _WIDEST_IN_FULL:
        settings |= _LIGHT
    counts = np.array([level_count(column) for column in problem.scaler.inputs.kept])
    settings["categorical_features"] = ((counts > 0) & (counts < settings.get("max_bins", 255)))[varies]
    name = "light gradient boosting" if width > _WIDEST_IN_FULL else "gradient boosting"
    name += f" on {len(part):,} rows" if len(part) < problem.rows else ""
    kind = ensemble.HistGradientBoostingRegressor if outputs == 1 else ensemble.HistGradientBoostingClassifier
    model = kind(random_state=problem.seed, **settings).fit(rows[:, varies], part.y)
    if outputs == 1:
        return name, model.predict(test[:, varies])[:, None]
    probabilities = np.zeros((len(test), outputs))
    probabilities[:, model.classes_] = model.predict_proba(test[:, varies])[:, : len(model.classes_)]
    return name, probabilities
