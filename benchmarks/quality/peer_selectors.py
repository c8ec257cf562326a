"""The peer selectors. Each takes standardised numbers and labels, and gives `keep` column positions."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import ensemble, feature_selection, linear_model
from sklearn.inspection import permutation_importance
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold, cross_val_score, train_test_split

Array = NDArray[Any]


def is_amount(y: Array) -> bool:
    return y.dtype.kind == "f"


def extra_trees(y: Array, trees: int) -> Any:
    if is_amount(y):
        return ensemble.ExtraTreesRegressor(trees, max_features=0.3, random_state=0)
    return ensemble.ExtraTreesClassifier(trees, random_state=0)


def boosting(y: Array, categorical: Array, **settings: Any) -> Any:
    kind = ensemble.HistGradientBoostingRegressor if is_amount(y) else ensemble.HistGradientBoostingClassifier
    return kind(categorical_features=categorical, random_state=0, **settings)


def tuned_boosting(y: Array, categorical: Array) -> Any:
    """Small steps until they stop helping, with the size of tree that three folds prefer."""
    settings = {"learning_rate": 0.05, "max_iter": 1000, "early_stopping": True, "l2_regularization": 1.0}
    model = boosting(y, categorical, max_features=0.6, **settings)
    scoring, folds = ("r2" if is_amount(y) else "neg_log_loss"), _three_folds(y)
    return GridSearchCV(model, {"max_leaf_nodes": [8, 40]}, scoring=scoring, cv=folds)


def _three_folds(y: Array) -> Any:
    return (KFold if is_amount(y) else StratifiedKFold)(3, shuffle=True, random_state=0)


def _top(worth: Array, keep: int) -> Array:
    return np.argsort(-np.nan_to_num(worth), kind="stable")[:keep]


def _f_values(X: Array, y: Array) -> Array:
    with warnings.catch_warnings(action="ignore"):  # constant columns
        test = feature_selection.f_regression if is_amount(y) else feature_selection.f_classif
        return np.nan_to_num(test(X, y)[0])


def f_test(X: Array, y: Array, keep: int) -> Array:
    return _top(_f_values(X, y), keep)


def mutual_information(X: Array, y: Array, keep: int) -> Array:
    estimate = (
        feature_selection.mutual_info_regression if is_amount(y) else feature_selection.mutual_info_classif
    )
    return _top(estimate(X, y, random_state=0), keep)


def l1(X: Array, y: Array, keep: int) -> Array:
    """The lasso, or the multi-task lasso on one-hot labels, relaxed until `keep` columns enter."""
    targets = y[:, None] if is_amount(y) else (y[:, None] == np.unique(y)).astype(float)
    targets = (targets - targets.mean(axis=0)) / targets.std()
    model = linear_model.MultiTaskLasso(warm_start=True, tol=1e-3)
    largest = np.linalg.norm(X.T @ targets, axis=1).max() / len(X)
    for alpha in largest * 0.9 ** np.arange(1, 80):
        worth = np.linalg.norm(model.set_params(alpha=alpha).fit(X, targets).coef_, axis=0)
        if np.count_nonzero(worth) >= keep:
            break
    return _top(worth, keep)


def tree_importance(X: Array, y: Array, keep: int) -> Array:
    return _top(extra_trees(y, 200).fit(X, y).feature_importances_, keep)


def rfe(X: Array, y: Array, keep: int) -> Array:
    """With extra trees, dropping a fifth of what is left each round; one at a time near the end."""
    left = np.arange(X.shape[1])
    while len(left) > keep:
        worth = extra_trees(y, 60).fit(X[:, left], y).feature_importances_
        left = left[_top(worth, max(keep, min(len(left) - 1, round(len(left) * 0.8))))]
    return left


def mrmr(X: Array, y: Array, keep: int) -> Array:
    """The FCQ form (Ding and Peng, 2005): the F value over the mean correlation with those already chosen."""
    relevance, redundancy, chosen = _f_values(X, y), np.zeros(X.shape[1]), []
    for _ in range(keep):
        worth = relevance / (redundancy / len(chosen) if chosen else 1)
        worth[chosen] = -1
        chosen.append(int(worth.argmax()))
        redundancy += np.abs(X.T @ X[:, chosen[-1]] / len(X)).clip(1e-3)
    return np.array(chosen)


def lassonet(X: Array, y: Array, keep: int) -> Array:
    """The authors' package, on a coarser path than its default, which takes many minutes a run."""
    from lassonet import LassoNetClassifier, LassoNetRegressor

    kind = LassoNetRegressor if is_amount(y) else LassoNetClassifier
    model = kind(path_multiplier=1.1, n_iters=(300, 30), verbose=0, random_state=0, torch_seed=0)
    targets = (y - y.mean()) / y.std() if is_amount(y) else np.unique(y, return_inverse=True)[1]
    path = model.path(X, targets, disable_lambda_warning=True)
    return _top(np.sum([step.selected.numpy() for step in path], axis=0), keep)


def best_subset(X: Array, y: Array, keep: int) -> Array:
    """The authors' package (Zhu et al., 2022), with the model that suits the labels."""
    import abess

    classes = np.unique(y, return_inverse=True)[1]
    kind = abess.LogisticRegression if classes.max() == 1 else abess.MultinomialRegression
    model = (abess.LinearRegression if is_amount(y) else kind)(support_size=[keep])
    varying = np.flatnonzero(np.ptp(X, axis=0))  # it refuses the others
    weights = model.fit(X[:, varying].astype(float), y if is_amount(y) else classes).coef_
    return varying[_top(np.abs(weights).reshape(len(varying), -1).sum(axis=1), keep)]


def forward_selection(
    X: Array, y: Array, budget: float, categorical: Array, costs: Array | None = None
) -> Array:
    """Add the column with the best three-fold gain for its cost, by quick boosting, while any fits."""
    costs = np.ones(X.shape[1]) if costs is None else costs
    scoring, reached = ("r2", 0.0) if is_amount(y) else ("roc_auc", 0.5)
    chosen: list[int] = []

    def score(columns: list[int]) -> float:
        model = boosting(y, categorical[columns], max_iter=30, learning_rate=0.25, max_leaf_nodes=16)
        return cross_val_score(model, X[:, columns], y, scoring=scoring, cv=_three_folds(y)).mean()

    while left := [
        at for at in range(len(costs)) if at not in chosen and costs[[*chosen, at]].sum() <= budget
    ]:
        scores = np.array([score([*chosen, at]) for at in left])
        gains = scores - reached
        best = np.argmax(np.where(gains > 0, gains / costs[left], gains))
        chosen, reached = [*chosen, left[best]], scores[best]
    return np.array(chosen)


def boosting_importance(X: Array, y: Array, keep: int, categorical: Array) -> Array:
    """Permutation importance of boosting on all columns, on a quarter of the training rows."""
    X_fit, X_check, y_fit, y_check = train_test_split(X, y, test_size=0.25, random_state=0)
    model, scoring = boosting(y, categorical).fit(X_fit, y_fit), "r2" if is_amount(y) else "roc_auc"
    found = permutation_importance(model, X_check, y_check, scoring=scoring, n_repeats=3, random_state=0)
    return _top(found.importances_mean, keep)


PEERS: dict[str, Callable[[Array, Array, int], Array]] = {
    "F-test": f_test,
    "mutual information": mutual_information,
    "L1": l1,
    "tree importance": tree_importance,
    "RFE": rfe,
    "mRMR": mrmr,
    "abess": best_subset,
    "LassoNet": lassonet,
}
