"""`train` as a scikit-learn classifier and regressor."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    _check_feature_names_in,
    _check_sample_weight,
    check_is_fitted,
    validate_data,
)

from dropneck import Model, Predictions
from dropneck.errors import DataError, OptionError
from dropneck.io import is_frame
from dropneck.io.field import to_arrow
from dropneck.io.frames import FrameTable
from dropneck.model.columns import positions_among
from dropneck_training.data.holdout import MIN_ROWS
from dropneck_training.plan import make_plan
from dropneck_training.plan.rules import NO_REPORT, UNSCORED
from dropneck_training.training import train_by

Column = str | int
_COLUMN_OPTIONS = "require", "ignore", "together", "cost", "text", "columns"


def column_names(estimator: Any) -> list[str]:
    """The names of the columns that `fit` was given. An array's are x0, x1 and so on."""
    return [*getattr(estimator, "feature_names_in_", (f"x{at}" for at in range(estimator.n_features_in_)))]


def training_options(estimator: Any, names: Sequence[str]) -> dict[str, Any]:
    """An estimator's parameters as options of `train`, for data whose columns have these `names`."""
    if estimator.keep is not None and estimator.keep > len(names):
        raise OptionError(f"keep is {estimator.keep}, and X has {len(names)} feature(s)")
    options = {
        name: _with_names(value, names) if name in _COLUMN_OPTIONS else value
        for name, value in estimator.get_params(deep=False).items()
        if value is not None and name not in ("options", "random_state")
    }
    return options | {"seed": check_random_state(estimator.random_state).randint(2**31)}


def _with_names(given: Any, names: Sequence[str]) -> Any:
    """An option's value, with each position of a column replaced by its name."""
    if isinstance(given, int | np.integer):
        return names[int(given)] if 0 <= given < len(names) else f"x{given}"
    if isinstance(given, Mapping):
        return {_with_names(column, names): cost for column, cost in given.items()}
    return given if isinstance(given, str) else [_with_names(each, names) for each in given]


class _Estimator(BaseEstimator):  # type: ignore[misc]
    """What the classifier and the regressor share: their parameters, and reading `X`."""

    model_: Model

    def __init__(
        self,
        keep: int | None = None,
        *,
        max_cost: float | None = None,
        bytes: int | None = None,
        tolerance: float | None = None,
        require: Sequence[Column] | None = None,
        ignore: Sequence[Column] | None = None,
        together: Sequence[Sequence[Column]] | None = None,
        cost: Mapping[Column, float] | None = None,
        text: Column | Sequence[Column] | None = None,
        columns: str | Sequence[Column] | None = None,
        metric: str | None = None,
        options: Mapping[str, Any] | None = None,
        device: str = "auto",
        random_state: Any = 0,
    ) -> None:
        self.keep, self.max_cost, self.bytes, self.tolerance = keep, max_cost, bytes, tolerance
        self.require, self.ignore, self.together, self.cost = require, ignore, together, cost
        self.text, self.columns, self.metric, self.options = text, columns, metric, options
        self.device, self.random_state = device, random_state

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray[np.object_]:
        """The columns that the model kept, in the order of `X`."""
        check_is_fitted(self)
        names = _check_feature_names_in(self, input_features)
        return np.asarray(names[np.isin(self._names, self.model_.kept_columns)], object)

    def _fit(self, X: Any, y: Any, target: Any, task: str, sample_weight: Any, groups: Any) -> Model:
        """`target` is `y` as the caller gave it, which may have a name."""
        check_consistent_length(X := self._checked(X, reset=True), y, groups)
        self._names = column_names(self)
        if len(y) < MIN_ROWS:
            raise OptionError(f"training takes at least {MIN_ROWS} rows, and there are {len(y)} sample(s)")
        options = training_options(self, self._names)
        if self.text is not None:
            options.setdefault("columns", "all")
        options |= self.options or {}
        weights = None
        if sample_weight is not None:
            weights = _check_sample_weight(sample_weight, y, ensure_non_negative=True)
        # Training reads the target, the weights and the groups as columns, under names that `X` does not use.
        beside = dict[str, Any]()
        name = getattr(target, "name", None)
        given = {
            "target": (name if isinstance(name, str) and name else "y", y),
            "weight": ("sample_weight", weights),
            "group_by": ("groups", groups),
        }
        for option, (name, values) in given.items():
            if values is not None:
                while name.casefold() in map(str.casefold, [*self._names, *beside]):
                    name += "_"
                options[option], beside[name] = name, to_arrow(np.asarray(values))
        # An embedder's candidates are compared on test rows for the summary, so text needs some held out.
        facts = [] if {"text", "picture"} & options.keys() else [UNSCORED]
        return train_by(
            make_plan(NO_REPORT, *facts, task=task, **options), FrameTable.of(X).renamed(self._names, beside)
        )

    def _predicted(self, X: Any) -> Predictions:
        check_is_fitted(self)
        table: Any = FrameTable.of(self._checked(X, reset=False)).renamed(self._names)
        return self.model_.predict(table)

    def _checked(self, X: Any, reset: bool) -> Any:
        """Validate `X`, and return it as a data frame."""
        if not is_frame(X):
            return pd.DataFrame(
                validate_data(self, X, reset=reset, dtype=None, ensure_all_finite="allow-nan")
            )
        return validate_data(self, X, reset=reset, skip_check_array=True)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


class DropneckClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """Predicts a class from as few columns as its budget allows, with calibrated probabilities.

    Parameters
    ----------
    keep, max_cost, bytes, tolerance : optional
        The budget. With none, it keeps the fewest columns that score as well as all of them.
    require, ignore, together, cost, text, columns : optional
        As in `train`, with each column's name or its position.
    metric : str, optional
        The score that training aims at.
    options : dict, optional
        Any other options of `train`, such as ``{"min_recall": 0.9}``.
    device : {"auto", "cpu", "cuda"}
    random_state : int, RandomState or None

    Attributes
    ----------
    model_ : dropneck.Model
        It can be saved and served. It has learned from every row, and so has no scores of its own.
    classes_ : ndarray
    """

    def fit(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Self:
        """Rows that share a value of `groups` stay on one side of every split inside training."""
        labels = _column(y, None)
        check_classification_targets(labels)
        weights = _check_sample_weight(sample_weight, labels, ensure_non_negative=True)
        if len(np.unique(labels[weights > 0])) < 2:
            raise DataError("y has only one class, or only one with any weight; a classifier needs two")
        self.classes_ = np.unique(labels)
        self.model_ = self._fit(X, labels, y, "classify", sample_weight, groups)
        self._positions = positions_among(self.classes_.tolist(), self.model_.classes or ())
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """The likeliest class, or the one that a threshold from `min_recall` or the like picks."""
        found = self._predicted(X)
        own = positions_among(found.predictions.tolist(), found.classes or ())
        return np.asarray(self.classes_[(own[:, None] == self._positions).argmax(axis=1)])

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """In the order of `classes_`. A class whose rows all had a weight of 0 gets 0."""
        # A class that the model lacks has the position −1, which is the added column of zeros.
        padded = np.pad(np.asarray(self._predicted(X).probabilities, float), ((0, 0), (0, 1)))
        found = padded[:, self._positions]
        return np.asarray(found / found.sum(axis=1, keepdims=True))


class DropneckRegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """Predicts a number from as few columns as its budget allows.

    Its parameters, and its attribute `model_`, are those of `DropneckClassifier`.
    """

    def fit(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Self:
        """Rows that share a value of `groups` stay on one side of every split inside training."""
        self.model_ = self._fit(X, _column(y, "numeric"), y, "regress", sample_weight, groups)
        return self

    def predict(self, X: Any) -> NDArray[np.float64]:
        return self._predicted(X).predictions


def _column(y: Any, dtype: str | None) -> NDArray[Any]:
    if y is None:
        raise OptionError("it requires y to be passed, but the target y is None")
    return np.asarray(check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=dtype, input_name="y"))
