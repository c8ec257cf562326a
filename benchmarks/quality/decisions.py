"""Do an asked recall and a 90% interval hold on new rows? dropneck beside LightGBM, and MAPIE on that."""

import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor
from mapie.regression import (
    ConformalizedQuantileRegressor,
    CrossConformalizedQuantileRegressor,
    CrossConformalRegressor,
)
from sklearn.metrics import precision_recall_curve
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_predict, train_test_split

from benchmarks.quality.frame import OURS, Figures, Ledger, arguments, show_table
from benchmarks.quality.peer_selectors import Array
from dropneck import Model
from dropneck_training import train

SPLITS, RECALL, LEVEL = 5, 0.8, 0.9
MANY_COLUMNS = 10  # from which dropneck is also left to choose among them
BOOSTERS: dict[str, dict[str, Any]] = {
    "default": {},
    "shallow": {
        "n_estimators": 400,
        "learning_rate": 0.03,
        "num_leaves": 8,
        "colsample_bytree": 0.4,
        "reg_lambda": 1,
    },
    "long": {"n_estimators": 500, "learning_rate": 0.05, "colsample_bytree": 0.6, "reg_lambda": 10},
}
"""Each peer is shown with whichever of these did best on the test rows."""


class Source(NamedTuple):
    target: str
    positive: object = None
    ids: tuple[str, ...] = ()
    separator: str = ","


SETS = {
    "mammography": Source("cancer", True),
    "bank-marketing": Source("y", "yes", separator=";"),
    "telco-churn": Source("Churn", "Yes", ("customerID",)),
    "ames-housing": Source("SalePrice", ids=("Order", "PID")),
    "california-housing": Source("median_house_value"),
}


class Case(NamedTuple):
    table: pd.DataFrame
    y: Array
    train: Array
    test: Array

    def trained(self, **options: Any) -> Model:
        rows, test = self.table.iloc[self.train], (self.table.iloc[self.test], self.y[self.test])
        return train(rows, self.y[self.train], test=test, **options)

    def one_hot(self) -> tuple[Array, Array, Array]:
        X = pd.get_dummies(self.table).to_numpy(float)
        return X[self.train], self.y[self.train], X[self.test]


def cases(path: Path, source: Source) -> list[Case]:
    table = pd.read_csv(path, sep=source.separator, keep_default_na=False, na_values=["", " "])
    labels, is_amount = table.pop(source.target), source.positive is None
    y = (labels.astype(float) if is_amount else labels == source.positive).to_numpy()
    splits = (KFold if is_amount else StratifiedKFold)(SPLITS, shuffle=True, random_state=0).split(y, y)
    return [Case(table.drop(columns=list(source.ids)), y, *each) for each in splits]


def of_flags(case: Case, flagged: Array, chances: Array) -> Figures:
    y = case.y[case.test]
    precisions, recalls, _ = precision_recall_curve(y, chances)
    exact = precisions[np.flatnonzero(recalls >= RECALL)[-1]]
    return {"recall": flagged[y].mean(), "precision": y[flagged].mean(), "precision at exactly 0.8": exact}


def of_intervals(case: Case, lower: Array, upper: Array) -> Figures:
    """Winkler's interval score is the width plus a penalty for a miss, and rewards adapting to the row."""
    y = case.y[case.test]
    missed = np.maximum(lower - y, y - upper).clip(0)
    score = upper - lower + 2 / (1 - LEVEL) * missed
    return {"coverage": np.mean(missed == 0), "width": np.mean(upper - lower), "interval score": score.mean()}


def our_flags(case: Case, **options: Any) -> Figures:
    model = case.trained(min_recall=RECALL, positive=True, **options)
    found = model.predict(case.table.iloc[case.test])
    return of_flags(case, found.predictions, found.probabilities[:, 1]) | {"columns": len(model.kept_columns)}


def our_intervals(case: Case, **options: Any) -> Figures:
    model = case.trained(**options)
    found = model.predict(case.table.iloc[case.test], interval=LEVEL)
    return of_intervals(case, found.lower, found.upper) | {"columns": len(model.kept_columns)}


def boosted_flags(case: Case, **settings: Any) -> Figures:
    """The threshold comes from five-fold predictions, by the same rule as dropneck's."""
    (X, y, X_test), model = case.one_hot(), LGBMClassifier(**settings)
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    positives = np.sort(cross_val_predict(model, X, y, cv=folds, method="predict_proba")[y, 1])
    chances = model.fit(X, y).predict_proba(X_test)[:, 1]
    return of_flags(case, chances >= positives[int((1 - RECALL) * (len(positives) + 1)) - 1], chances)


def cross_conformal(case: Case, score: str, **settings: Any) -> Figures:
    X, y, X_test = case.one_hot()
    peer = CrossConformalRegressor(LGBMRegressor(**settings), LEVEL, score, random_state=0)
    return _clipped(case, peer.fit_conformalize(X, y).predict_interval(X_test)[1])


def quantile_regression(case: Case, is_crossed: bool, **settings: Any) -> Figures:
    (X, y, X_test), model = case.one_hot(), LGBMRegressor(objective="quantile", alpha=0.5, **settings)
    if is_crossed:
        peer = CrossConformalizedQuantileRegressor(model, LEVEL, random_state=0).fit_conformalize(X, y)
    else:
        X_fit, X_held, y_fit, y_held = train_test_split(X, y, test_size=0.2, random_state=0)
        peer = ConformalizedQuantileRegressor(model, LEVEL).fit(X_fit, y_fit).conformalize(X_held, y_held)
    return _clipped(case, peer.predict_interval(X_test)[1])


def _clipped(case: Case, ends: Array) -> Figures:
    """A peer gets the limits that dropneck finds: 0, and a cap that many rows share."""
    y = case.y[case.train]
    return of_intervals(case, *ends[..., 0].clip(0, y.max() if np.mean(y == y.max()) > 0.01 else None).T)


INTERVAL_PEERS: dict[str, Callable[..., Figures]] = {
    "MAPIE cross-conformal": partial(cross_conformal, score="absolute"),
    "MAPIE cross-conformal, relative": partial(cross_conformal, score="gamma"),
    "MAPIE CQR": partial(quantile_regression, is_crossed=False),
    "MAPIE cross-conformal CQR": partial(quantile_regression, is_crossed=True),
}


def measure(name: str, splits: list[Case], ledger: Ledger) -> None:
    is_amount = SETS[name].positive is None
    ours, aim = (our_intervals, "width") if is_amount else (our_flags, "precision")

    def runs(method: str, job: Callable[[Case], Figures]) -> pd.DataFrame:
        return pd.DataFrame(
            ledger.run((name, at, method), partial(job, case)) for at, case in enumerate(splits)
        )

    found = {}
    for peer, job in (INTERVAL_PEERS if is_amount else {"LightGBM": boosted_flags}).items():
        tried = {
            f"{peer} ({label})": runs(f"{peer} ({label})", partial(job, n_jobs=1, verbose=-1, **settings))
            for label, settings in BOOSTERS.items()
            if label == "long" or "CQR" not in peer  # quantiles are slow to learn, and to run
        }
        best = (min if is_amount else max)(tried, key=lambda each: tried[each][aim].mean())
        found[best] = tried[best]
    rival = (min if is_amount else max)(found.values(), key=lambda each: each[aim].mean())
    found[f"{OURS}, all columns"] = runs(f"{OURS}, all", partial(ours, require=list(splits[0].table)))
    if splits[0].table.shape[1] >= MANY_COLUMNS:
        found[f"{OURS}, no budget"] = runs(OURS, ours)
    for each in found.values():
        each[f"{aim} less the best peer's"] = each[aim] - rival[aim]
    headings = [*found[f"{OURS}, all columns"]]
    print(name)
    show_table(
        ("Method", *headings),
        [(method, *map(_text, map(each.get, headings))) for method, each in found.items()],
    )


def _text(values: pd.Series | None) -> str:
    """The mean over the splits, and its standard error."""
    if values is None:
        return ""
    digits = 0 if values.abs().max() > 100 else 3
    return f"{values.mean():,.{digits}f} ± {values.sem():,.{digits}f}"


def main() -> None:
    where = arguments(__doc__, list(SETS))
    ledger = Ledger(where.out / "decisions.jsonl", where.resume)
    warnings.simplefilter("ignore")
    for name in where.only:
        measure(name, cases(where.data / f"{name}.csv", SETS[name]), ledger)


if __name__ == "__main__":
    main()
