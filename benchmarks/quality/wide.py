"""Few rows and many columns: dropneck's six columns and probabilities, beside linear models' own."""

import warnings
from collections.abc import Callable
from functools import partial
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import StandardScaler

from benchmarks.quality import peer_selectors as selectors
from benchmarks.quality.frame import OURS, Figures, Ledger, arguments, show_table
from benchmarks.quality.peer_selectors import Array
from dropneck_training import train

KEEP, FOLDS = 6, 5

Method = Callable[[Array, Array, Array, Array], tuple[Array, Array]]
"""From training and test rows with their labels, to the columns and the test rows' probabilities."""


def colon(folder: Path, random: np.random.Generator) -> tuple[Array, Array]:
    table = pd.read_csv(folder / "colon.csv")
    y = table.pop("y").to_numpy() > 0
    return table.to_numpy(float), y


def pathways(folder: Path, random: np.random.Generator) -> tuple[Array, Array]:
    """100 rows of 2,000 skewed columns in correlated blocks of 20. Three blocks' factors set the class."""
    factors = random.normal(size=(100, 100))
    logs = factors.repeat(20, axis=1) * random.uniform(0, 1.5, 2000) + random.normal(size=(100, 2000))
    return np.exp(logs / 2), factors[:, :3] @ [3, 2, 2] + random.logistic(size=100) > 1


def noise(folder: Path, random: np.random.Generator) -> tuple[Array, Array]:
    return random.normal(size=(80, 2000)), np.arange(80) % 3 == 0


def two_classes(
    file: str, classes: tuple[int, int], rows: int, folder: Path, random: np.random.Generator
) -> tuple[Array, Array]:
    stored = np.load(folder / file)
    X, y = (stored[name] for name in (("X", "y") if "X" in stored else ("x_test", "y_test")))
    drawn = random.choice(np.flatnonzero(np.isin(y, classes)), rows, replace=False)
    return X[drawn].reshape(rows, -1).astype(float), y[drawn] == classes[0]


SETS = {
    "colon": colon,
    "pathways": pathways,
    "isolet-m-n": partial(two_classes, "isolet.npz", (13, 14), 80),
    "mnist-4-9": partial(two_classes, "mnist.npz", (4, 9), 120),
    "noise": noise,
}


def ours(X: Array, y: Array, X_test: Array, y_test: Array) -> tuple[Array, Array]:
    with warnings.catch_warnings(action="ignore"):
        model = train(X, y, keep=KEEP, test=(X_test, y_test))
        return np.array(model.inputs.kept_positions), model.predict(X_test).probabilities[:, 1]


def logistic(name: str, X: Array, y: Array, X_test: Array, y_test: Array) -> tuple[Array, Array]:
    scaler = StandardScaler().fit(X)
    columns = selectors.PEERS[name](X := scaler.transform(X), y.astype(int), KEEP)
    model = LogisticRegression().fit(X[:, columns], y)
    return columns, model.predict_proba(scaler.transform(X_test)[:, columns])[:, 1]


METHODS: dict[str, Method] = {name: partial(logistic, name) for name in ("F-test", "L1", "abess")} | {
    OURS: ours
}


def pooled(method: Method, X: Array, y: Array, seed: int) -> Figures:
    """Every row is answered by the fold that left it out."""
    answers, panels = np.empty(len(y)), []
    for rows, test in StratifiedKFold(FOLDS, shuffle=True, random_state=seed).split(X, y):
        columns, answers[test] = method(X[rows], y[rows], X[test], y[test])
        panels.append(set(columns.tolist()))
    sure = np.abs(answers - 0.5) > 0.49
    return {
        "ROC AUC": roc_auc_score(y, answers),
        "Log loss": log_loss(y, answers),
        "Sure and wrong": int((sure & ((answers > 0.5) != y)).sum()),
        "Columns that two folds share": np.mean([len(a & b) for a, b in combinations(panels, 2)]),
    }


def main() -> None:
    where = arguments(__doc__, list(SETS), seeds={"type": int, "nargs": "+", "default": range(5)})
    ledger = Ledger(where.out / "wide.jsonl", where.resume)
    for name in where.only:
        draws = {seed: SETS[name](where.data, np.random.default_rng(seed)) for seed in where.seeds}
        X = next(iter(draws.values()))[0]
        base = np.mean([log_loss(y, np.full(len(y), y.mean())) for _, y in draws.values()])
        print(f"{name}, {X.shape[0]} × {X.shape[1]}; the base rate's log loss is {base:.3f}")
        runs = pd.DataFrame(
            {"Method": title, **ledger.run((name, seed, title), partial(pooled, method, *draw, seed))}
            for title, method in METHODS.items()
            for seed, draw in draws.items()
        )
        means = runs.groupby("Method", sort=False).mean().reset_index()
        show_table(means.columns, means.itertuples(index=False))


if __name__ == "__main__":
    main()
