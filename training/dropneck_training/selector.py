"""Drop-Bottleneck's choice of columns as a scikit-learn transformer."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, Self

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import issparse
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.preprocessing import OrdinalEncoder
from sklearn.utils import Tags
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from dropneck.errors import OptionError
from dropneck.io import is_frame
from dropneck.model.heads import ClassificationHead, Head, RegressionHead
from dropneck.train_options import TOLERANCE
from dropneck_training.compute import computing, training_device
from dropneck_training.data import Split
from dropneck_training.data.copies import find_copies, with_copies_together
from dropneck_training.data.targets import FEW_CLASSES, are_class_numbers
from dropneck_training.data.units import units_of
from dropneck_training.estimators import column_names, training_options
from dropneck_training.learners.links import with_best_links
from dropneck_training.plan import make_plan
from dropneck_training.select.columns import choose_columns
from dropneck_training.training_data import TrainingData

_MAX_CATEGORIES = 100  # the rarest share the last one


class DropBottleneckSelector(SelectorMixin, BaseEstimator):  # type: ignore[misc]
    """Selects columns as `dropneck train` does, from all the rows given.

    A column that is not of numbers or dates holds categories, and NaN is a missing value.

    Parameters
    ----------
    keep : int, optional
        How many columns to keep. With no budget: the cheapest within `tolerance` of all of them.
    max_cost : float, optional
        The most that the kept columns may cost, with or without `keep`.
    cost : dict, optional
        Costs by column name or position. Other columns cost 1.
    together : list of lists, optional
        Groups of column names or positions. Each is kept or dropped as one, and paid for once.
    beta : float, optional
        Keep the columns that pay for their entropy at this price.
    tolerance : float
        The validation score to give up when there is no budget.
    task : {"classify", "regress"}, optional
        By default, whole numbers are classes if they are few, or run on from 0 or 1 as labels do.
    device : {"auto", "cpu", "cuda"}
    random_state : int, RandomState or None

    Attributes
    ----------
    support_ : ndarray of bool, shape (n_features_in_,)
    """

    def __init__(
        self,
        keep: int | None = None,
        *,
        max_cost: float | None = None,
        cost: Mapping[str | int, float] | None = None,
        together: Sequence[Sequence[str | int]] | None = None,
        beta: float | None = None,
        tolerance: float = TOLERANCE,
        task: Literal["classify", "regress"] | None = None,
        device: str = "auto",
        random_state: Any = 0,
    ) -> None:
        self.keep = keep
        self.max_cost = max_cost
        self.cost = cost
        self.together = together
        self.beta = beta
        self.tolerance = tolerance
        self.task = task
        self.device = device
        self.random_state = random_state

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Copies of a row, and rows that share a value of `groups`, stay on one side of every split."""
        numbers, categories = _as_numbers(X)
        rows, labels = validate_data(
            self,
            numbers,
            y,
            dtype=[np.float64, np.float32],
            ensure_all_finite="allow-nan",
            ensure_min_samples=2,
        )
        names = column_names(self)
        plan = make_plan(**training_options(self, names), mode="select")
        head: Head = RegressionHead(name="y")
        strata = None
        if self._classifies(rows, labels):
            labels = strata = np.unique(labels, return_inverse=True)[1]
            head = ClassificationHead(name="y", classes=tuple(range(max(2, strata.max() + 1))))
        group_ids = None if groups is None else np.unique(np.asarray(groups), return_inverse=True)[1]
        if group_ids is not None and group_ids.shape != labels.shape:
            raise OptionError(f"there are {len(rows)} rows, and groups has the shape {group_ids.shape}")
        split = Split(
            rows, np.arange(len(rows)), rows.dtype.name, labels.astype(np.float64)[:, None], strata, group_ids
        )
        if sample_weight is not None:
            weights = _check_sample_weight(sample_weight, rows, ensure_non_negative=True)
            split = replace(split, weights=weights / weights.mean()).take(weights > 0)
        split = with_copies_together(split, find_copies([split]))
        device = training_device(plan.device)
        with computing(plan.seed, device):
            data = TrainingData.of_numbers(
                split.array(), split, (head,), plan.seed, device, names, categories
            )
            data = with_best_links(replace(data, units=units_of(data.inputs, plan)))
            columns = choose_columns(data, plan).columns
        self.support_ = np.isin(np.arange(rows.shape[1]), columns)
        return self

    def _classifies(self, rows: NDArray[Any], y: NDArray[Any]) -> bool:
        if self.task is not None:
            return self.task == "classify"
        if y.dtype.kind not in "fiu":
            return bool(type_of_target(y, raise_unknown=True) != "continuous")
        values = np.unique(y.astype(np.float64))
        are_whole = bool((values == values.round()).all())
        return are_whole and (len(values) <= FEW_CLASSES or are_class_numbers(y.astype(np.float64), rows))

    def _get_support_mask(self) -> NDArray[np.bool_]:
        check_is_fitted(self)
        return self.support_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


def _as_numbers(X: Any) -> tuple[Any, dict[int, int]]:
    """With each category and date as a number, and how many categories the column at each position has."""
    if is_frame(X):
        table = X if isinstance(X, pd.DataFrame) else nw.from_native(X).to_pandas()
    elif not issparse(X) and (array := np.asarray(X)).dtype.kind in "OU" and array.ndim == 2:
        table = pd.DataFrame(array)
    else:
        return X, {}
    table, categories = table.infer_objects(), {}
    for at in range(table.shape[1]):
        if (cells := table.iloc[:, at]).dtype.kind == "M":
            table.isetitem(at, (cells - cells.min()).dt.total_seconds())
        elif cells.dtype.kind not in "biuf":
            encoder = OrdinalEncoder(min_frequency=2, max_categories=_MAX_CATEGORIES)
            codes = encoder.fit_transform(cells.astype("str").to_frame().set_axis([0], axis=1))[:, 0]
            table.isetitem(at, codes)
            categories[at] = 1 + int(np.nanmax(codes, initial=0))
    return table, categories
