"""Which columns does a task need? dropneck beside other selectors, with default settings."""

import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import TargetEncoder

from benchmarks.quality import peer_selectors as selectors
from benchmarks.quality.frame import ACCENT, OURS, Figures, Ledger, arguments, save_chart, show_table
from benchmarks.quality.peer_selectors import Array
from benchmarks.quality.sets import fashion_mnist
from dropneck_training import train

SPLITS = 5
PEER_ROWS = 10_000  # several peers would take hours on Fashion-MNIST's 60,000
BY_BOOSTING = {
    "boosting importance": selectors.boosting_importance,
    "forward selection": selectors.forward_selection,
}


@dataclass
class Case:
    """One split. `judge` fits a fixed learner on some of the columns, and gives its test score."""

    table: pd.DataFrame
    y: Array
    is_test: Array
    keep: int
    judge: Callable[["Case", Array], float]
    groups: Array | None = None

    @cached_property
    def categorical(self) -> Array:
        return np.array([not pd.api.types.is_numeric_dtype(kind) for kind in self.table.dtypes])

    @cached_property
    def coded(self) -> Array:
        """Categories as their numbers, and gaps as NaN."""
        cells = zip(self.table.items(), self.categorical, strict=True)
        return np.column_stack(
            [pd.factorize(each)[0] if named else each for (_, each), named in cells]
        ).astype(np.float32)

    @cached_property
    def numbers(self) -> Array:
        """For the other peers: categories as their mean target, gaps as the median, all standardised."""
        X, fit = self.coded.copy(), ~self.is_test
        if self.categorical.any():
            encoder = TargetEncoder(target_type="continuous").fit(X[fit][:, self.categorical], self.y[fit])
            X[:, self.categorical] = encoder.transform(X[:, self.categorical])
        X = np.where(np.isnan(X), np.nanmedian(X[fit], axis=0), X)
        return (X - X[fit].mean(axis=0)) / X[fit].std(axis=0).clip(1e-6)


def by_trees(case: Case, columns: Array) -> float:
    X, y, test = case.numbers[:, columns], case.y, case.is_test
    return selectors.extra_trees(y, 200).fit(X[~test], y[~test]).score(X[test], y[test])


def by_network(case: Case, columns: Array) -> float:
    X, y, test = case.coded[:, columns] / 255, case.y, case.is_test
    network = MLPClassifier(
        (256,), learning_rate_init=3e-3, early_stopping=True, n_iter_no_change=5, random_state=0
    )
    return network.fit(X[~test], y[~test]).score(X[test], y[test])


def by_boosting(case: Case, columns: Array, is_tuned: bool = False) -> float:
    X, y, test = case.coded[:, columns], case.y, case.is_test
    model = (selectors.tuned_boosting if is_tuned else selectors.boosting)(y, case.categorical[columns])
    model.fit(X[~test], y[~test])
    if selectors.is_amount(y):
        return r2_score(y[test], model.predict(X[test]))
    return roc_auc_score(y[test], model.predict_proba(X[test])[:, 1])


def _test_share(units: Array, y: Array, seed: int) -> Array:
    """Three tenths of the units of each class."""
    names, first = np.unique(units, return_index=True)
    return np.isin(units, train_test_split(names, test_size=0.3, stratify=y[first], random_state=seed)[1])


def arrays(path: Path, keep: int) -> Iterator[Case]:
    stored = np.load(path)
    table, y = pd.DataFrame(stored["X"]).add_prefix("x"), stored["y"].astype(int)
    for seed in range(SPLITS):
        yield Case(table, y, _test_share(np.arange(len(y)), y, seed), keep, by_trees)


def mice(path: Path) -> Iterator[Case]:
    table = pd.read_csv(path)
    y, mouse = pd.factorize(table["class"])[0], pd.factorize(table["MouseID"].str.split("_").str[0])[0]
    for seed in range(SPLITS):
        yield Case(table.select_dtypes("number"), y, _test_share(mouse, y, seed), 5, by_trees, mouse)


def fashion(folder: Path) -> Iterator[Case]:
    X, y, X_test, y_test = fashion_mnist(folder)
    table, labels = (
        pd.DataFrame(np.vstack([X, X_test])).add_prefix("x"),
        np.concatenate([y, y_test]).astype(int),
    )
    yield Case(table, labels, np.arange(len(labels)) >= len(y), 50, by_network)


def business(path: Path, target: str, keep: int, ids: list[str], separator: str = ",") -> Iterator[Case]:
    table = pd.read_csv(path, sep=separator, keep_default_na=False, na_values=["", " "]).drop(columns=ids)
    labels = table.pop(target)
    y = labels.to_numpy(float) if labels.nunique() > 2 else pd.factorize(labels, sort=True)[0]
    for split in range(SPLITS):
        yield Case(table, y, np.arange(len(y)) % SPLITS == split, keep, by_boosting)


SETS: dict[str, Callable[[Namespace], Iterator[Case]]] = {
    "isolet": lambda where: arrays(where.data / "isolet.npz", 20),
    "madelon": lambda where: arrays(where.data / "madelon.npz", 5),
    "mice-protein": lambda where: mice(where.data / "mice-protein.csv"),
    "fashion-mnist": lambda where: fashion(where.fashion),
    "telco-churn": lambda where: business(where.data / "telco-churn.csv", "Churn", 5, ["customerID"]),
    "bank-marketing": lambda where: business(where.data / "bank-marketing.csv", "y", 5, [], ";"),
    "ames-housing": lambda where: business(
        where.data / "ames-housing.csv", "SalePrice", 10, ["Order", "PID"]
    ),
    "california-housing": lambda where: business(
        where.data / "california-housing.csv", "median_house_value", 5, []
    ),
    "mammography": lambda where: business(where.data / "mammography.csv", "cancer", 4, []),
}


def ours(case: Case, **budget: object) -> Figures:
    grouping = {} if case.groups is None else {"group_by": "group"}
    table, test = case.table.assign(group=case.groups) if grouping else case.table, case.is_test
    task = "regress" if selectors.is_amount(case.y) else "classify"
    start = time.process_time()
    options = (budget or {"keep": case.keep}) | grouping
    model = train(table[~test], case.y[~test], test=(table[test], case.y[test]), task=task, **options)
    seconds, columns = time.process_time() - start, case.table.columns.get_indexer(model.kept_columns)
    figures = {"score": case.judge(case, columns), "seconds": seconds}
    if case.judge is by_boosting and not budget:
        figures["tuned"] = by_boosting(case, columns, is_tuned=True)
    # Scored here, since training leaves out the test rows that copy a training row, and the peers do not.
    answers = model.predict(table[test])
    if task == "regress":
        return figures | {"exported": r2_score(case.y[test], answers.predictions)}
    if len(model.classes) == 2:
        return figures | {"exported": roc_auc_score(case.y[test], answers.probabilities[:, 1])}
    return figures | {"exported": np.mean(answers.predictions == case.y[test])}


def peer(case: Case, name: str) -> Figures:
    rows = np.flatnonzero(~case.is_test)[: PEER_ROWS if case.judge is by_network else None]
    if name in BY_BOOSTING:
        X, choose = case.coded[rows], partial(BY_BOOSTING[name], categorical=case.categorical)
    else:
        X, choose = case.numbers[rows], selectors.PEERS[name]
    start = time.process_time()
    columns = choose(X, case.y[rows], case.keep)
    return {"seconds": time.process_time() - start, "score": case.judge(case, np.sort(columns))}


def measure(name: str, cases: list[Case], ledger: Ledger, without: list[str]) -> pd.DataFrame:
    """A row for each method and split."""
    peers = [*selectors.PEERS]
    if cases[0].judge is by_boosting:  # it is the peer to beat on mixed tables
        peers, without = [*peers, *BY_BOOSTING], [*without, "LassoNet"]
    jobs = {each: partial(peer, name=each) for each in peers if each not in without}
    return pd.DataFrame(
        {"method": method, **ledger.run((name, split, method), partial(job, case))}
        for method, job in (jobs | {OURS: ours}).items()
        for split, case in enumerate(cases)
    )


def lead(first: pd.Series, second: pd.Series) -> str:
    """The mean difference over the splits, with its standard error."""
    each = first.to_numpy() - second.to_numpy()
    return f"{each.mean():+.4f}" + (f" ± {each.std(ddof=1) / len(each) ** 0.5:.4f}" if len(each) > 1 else "")


def summarise(name: str, runs: pd.DataFrame) -> pd.Series:
    means = runs.groupby("method", sort=False).mean()
    best = means.score.drop(OURS).idxmax()
    own = runs[runs.method == OURS]
    print(f"{name}: lead over {best}: {lead(own.score, runs.score[runs.method == best])}")
    print(f"exported: {means.exported[OURS]:.4f}; its lead over the learner: {lead(own.exported, own.score)}")
    if "tuned" in own:
        print(f"tuned boosting: {means.tuned[OURS]:.4f}; the lead over that: {lead(own.exported, own.tuned)}")
    show_table(
        ("Method", "Score", "Ratio to the best peer", "CPU seconds"),
        [
            (
                each.Index,
                f"{each.score:.4f}",
                each.score / means.score[best],
                f"{each.seconds:.2g}" if each.seconds < 10 else round(each.seconds),
            )
            for each in means.itertuples()
        ],
    )
    return means.score


def draw(scores: dict[str, pd.Series], path: Path) -> None:
    figure = Figure(figsize=(2.3 * len(scores) + 1.4, 2.9), layout="constrained")
    for axes, (title, each) in zip(
        figure.subplots(1, len(scores), sharey=True, squeeze=False)[0], scores.items(), strict=True
    ):
        bars = axes.barh(
            each.index, each, color=[ACCENT if name == OURS else "#b6c1be" for name in each.index]
        )
        axes.bar_label(bars, fmt="%.3f", padding=2, fontsize=8)
        axes.set(xlim=(0, 1.1), xticks=[])
        axes.set_title(title, fontsize=10, loc="left")
    figure.supxlabel("Test accuracy of one learner refitted on each method's columns", fontsize=10)
    save_chart(figure, path)


def main() -> None:
    where = arguments(__doc__, list(SETS), without={"nargs": "+", "default": [], "help": "peers to skip"})
    ledger, charted = Ledger(where.out / "columns.jsonl", where.resume), {}
    for name in where.only:
        cases = list(SETS[name](where))
        scores = summarise(name, measure(name, cases, ledger, where.without))
        if cases[0].judge is not by_boosting:
            charted[f"{name}, {cases[0].keep} of {cases[0].table.shape[1]}"] = scores
    if charted:
        draw(charted, where.out / "columns.png")


if __name__ == "__main__":
    main()
