"""Table models inside scikit-learn: the time of `fit`, of the whole command, and of an explanation.

`fit` times `train` and the estimators on the same rows, and with --against also another checkout's `train`.
`command` sets the command beside boosting with permutation importance, and `explain` sets `explain=True`
beside shap's exact explainer. Run it on an otherwise idle machine. It needs `pip install shap`.
"""

import json
import os
import subprocess
import sys
import time
import warnings
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from statistics import fmean, median

import numpy as np
import pandas as pd
from sklearn.metrics import accuracy_score, r2_score, roc_auc_score
from sklearn.model_selection import train_test_split

from benchmarks.quality.frame import arguments, show_table
from benchmarks.quality.training_time import ROOT, timed_training

JOBS = {
    "wine": (ROOT / "training/examples/wine.csv", "cultivar", None),
    "bikes": ("bikes.csv", "registered", 5),
    "ames": ("ames-housing.csv", "SalePrice", 10),
    "bank marketing": ("bank-marketing.csv", "y", 6),
    "telco": ("telco-churn.csv", "Churn", 5),
    "california": ("california-housing.csv", "median_house_value", 5),
}
"""Each table's file, its target, and how many columns to keep."""
LEAKS = ["casual", "cnt", "Order", "PID"]

PEER = """
import sys
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.inspection import permutation_importance
from sklearn.model_selection import train_test_split

X = pd.read_csv(sys.argv[1]).drop(columns=["Order", "PID"])
y = X.pop("SalePrice")
X = X.astype(dict.fromkeys(X.select_dtypes("str"), "category"))
X, X_test, y, y_test = train_test_split(X, y, test_size=0.2, random_state=int(sys.argv[2]))
X_fit, X_check, y_fit, y_check = train_test_split(X, y, random_state=0)
model = HistGradientBoostingRegressor().fit(X_fit, y_fit)
found = permutation_importance(model, X_check, y_check, random_state=0)
kept = X.columns[found.importances_mean.argsort()[-10:]]
print(HistGradientBoostingRegressor().fit(X[kept], y).score(X_test[kept], y_test))
"""


def one_fit(path: str, target: str, keep: int | None, seed: int, way: str) -> None:
    """In a process of its own. It prints the seconds, and the score on a fifth of the rows."""
    import dropneck_training
    from dropneck_training import train

    X = pd.read_csv(path, sep=None, engine="python", encoding="utf-8-sig").drop(
        columns=LEAKS, errors="ignore"
    )
    X, X_test, y, y_test = train_test_split(
        X.drop(columns=target), X[target], test_size=0.2, random_state=seed
    )
    is_amount = y.dtype.kind in "if"
    if way == "estimator":
        estimator = dropneck_training.DropneckRegressor if is_amount else dropneck_training.DropneckClassifier
    start = time.perf_counter()
    model = estimator(keep).fit(X, y).model_ if way == "estimator" else train(X, y, keep=keep, seed=seed)
    seconds, found = time.perf_counter() - start, model.predict(X_test)
    if is_amount or len(found.classes) > 2:
        score = (r2_score if is_amount else accuracy_score)(y_test, found.predictions)
    else:
        score = roc_auc_score(y_test == found.classes[1], found.probabilities[:, 1])
    print(json.dumps([seconds, score]))


def fit(where: Namespace) -> None:
    def run(checkout: Path, *job: object) -> list[float]:
        paths = os.pathsep.join(str(checkout.resolve() / name) for name in ("service", "training"))
        program = f"from benchmarks.quality.tables import one_fit; one_fit{job}"
        command = [sys.executable, "-W", "ignore", "-c", program]
        return json.loads(subprocess.check_output(command, cwd=ROOT, env=os.environ | {"PYTHONPATH": paths}))

    ways = {"`train`": (ROOT, "train"), "The estimator": (ROOT, "estimator")}
    ways = ({"The other's `train`": (where.against, "train")} if where.against else {}) | ways
    rows = []
    for name, (file, target, keep) in JOBS.items():
        turns = [
            [
                run(checkout, str(where.data / file), target, keep, seed, way)
                for checkout, way in ways.values()
            ]
            for seed in range(where.rounds)
        ]
        seconds, scores = np.median(turns, axis=0)[:, 0], np.mean(turns, axis=0)[:, 1]
        cells = (
            f"{own:.1f} s ({own / seconds[0]:.2f}), {score:.3f}"
            for own, score in zip(seconds, scores, strict=True)
        )
        rows.append((name, *cells))
    show_table(("Table", *ways), rows)


def command(where: Namespace) -> None:
    path, ours, theirs = where.data / "ames-housing.csv", [], []
    for seed in range(where.rounds):
        found = timed_training(path, "--target", "SalePrice", "--keep", 10, "--seed", seed)
        ours.append((found.seconds, found.score))
        start = time.perf_counter()
        score = float(subprocess.check_output([sys.executable, "-c", PEER, path, str(seed)]))
        theirs.append((time.perf_counter() - start, score))
    sides = {"dropneck train --keep 10": ours, "boosting with permutation importance": theirs}
    show_table(
        ("ames", "Seconds", "R²"),
        (
            (name, median(each for each, _ in runs), fmean(each for _, each in runs))
            for name, runs in sides.items()
        ),
    )


def milliseconds(work: Callable[[int], object]) -> float:
    """The median over 30 rows, after one that lets numba compile."""
    work(30)
    times = []
    for row in range(30):
        start = time.perf_counter()
        work(row)
        times.append(1000 * (time.perf_counter() - start))
    return median(times)


def explained(path: Path, target: str) -> tuple[object, ...]:
    """shap gets the model's `predict` and its reference, with categories as the numbers that it needs."""
    import shap

    from dropneck_training import train

    table = pd.read_csv(path, sep=None, engine="python", encoding="utf-8-sig", na_values=" ")
    model = train(table, target=target, keep=10)
    rows, reference = table[model.kept_columns].dropna()[:31], pd.DataFrame(model.reference)
    both = pd.concat([rows, reference], ignore_index=True)
    spellings = {
        name: pd.factorize(both[name], use_na_sentinel=False) for name in both.select_dtypes(exclude="number")
    }
    numbers = both.assign(**{name: codes for name, (codes, _) in spellings.items()}).to_numpy(float)

    def predict(x: np.ndarray) -> np.ndarray:
        cells = dict(zip(both, x.T, strict=True))
        cells |= {
            name: np.asarray(values, object)[cells[name].astype(int)]
            for name, (_, values) in spellings.items()
        }
        found = model.predict(cells)
        return (
            found.predictions
            if found.classes is None
            else found.probabilities[:, found.classes.index(positive)]
        )

    positive, records = model.info.targets[0].positive, rows.to_dict("records")
    explainer = shap.explainers.Exact(predict, shap.maskers.Independent(numbers[len(rows) :]))
    found = pd.DataFrame(model.predict(records[:5], explain=True).contributions).to_numpy()
    gap = np.abs(explainer(numbers[:5], silent=True).values - found).max() / np.abs(found).max()
    ours = milliseconds(lambda row: model.predict(records[row : row + 1], explain=True))
    theirs = milliseconds(lambda row: explainer(numbers[row : row + 1], silent=True))
    return (
        path.stem,
        model.manifest.training.method.rpartition(" by ")[2],
        ours,
        theirs,
        theirs / ours,
        f"{gap:.0e}",
    )


def explain(where: Namespace) -> None:
    show_table(
        ("Table", "Head", "dropneck, ms", "shap, ms", "Ratio", "Largest difference"),
        [
            explained(where.data / JOBS[name][0], JOBS[name][1])
            for name in ("ames", "bank marketing", "telco")
        ],
    )


if __name__ == "__main__":
    parts = {"fit": fit, "command": command, "explain": explain}
    options = arguments(__doc__, list(parts), against={"type": Path}, rounds={"type": int, "default": 3})
    with warnings.catch_warnings(action="ignore"):
        for part in options.only:
            parts[part](options)
