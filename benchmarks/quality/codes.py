"""What do a few bytes keep of a label? dropneck beside PCA, LDA, sign bits, PQ, OPQ and a narrow layer."""

import time
from argparse import Namespace
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from statistics import fmean

import numpy as np
from matplotlib.figure import Figure
from sklearn.preprocessing import normalize

from benchmarks.quality import peer_codes
from benchmarks.quality.frame import ACCENT, Figures, Ledger, arguments, save_chart, show_table
from benchmarks.quality.peer_codes import Array, Coder
from benchmarks.quality.sets import Split, banking77, fashion_mnist, withheld_intents
from dropneck import Model
from dropneck.evaluation.recall import nearest, overlap
from dropneck_training import train

WIDTHS, SEEDS = (4, 8, 16, 32), (0, 1, 2)
FASHION_QUERIES = 2000
WITH_LABELS = "dropneck, labels"
COLUMNS = {
    "nearest": "1-NN",
    "recall": "Recall@10",
    "nearest_l2": "1-NN, L2",
    "recall_l2": "Recall@10, L2",
    "unseen": "Recall@10, unseen collection",
}

Method = Callable[[int], Coder]


def neighbours(queries: Array, collection: Array, cosine: bool = True) -> Array:
    sides = (normalize(rows) if cosine else rows for rows in (queries, collection))
    return nearest(*(np.asarray(rows, np.float32) for rows in sides), count=10)


class Trial:
    """`X_test` queries `X`. For an unseen collection, the even test rows query the odd ones."""

    def __init__(self, split: Split) -> None:
        self.split = split
        self.truth = neighbours(split.X_test, split.X)
        self.unseen_truth = neighbours(split.X_test[::2], split.X_test[1::2])

    def measure(self, method: Method, size: int) -> Figures:
        (X, y, X_test, y_test), start = self.split, time.process_time()
        coder = method(size)
        figures = {"seconds": time.process_time() - start}
        queries, collection = coder(X_test), coder(X)
        for suffix, cosine in (("", True), ("_l2", False)):
            found = neighbours(queries, collection, cosine)
            figures[f"nearest{suffix}"] = float(np.mean(y[found[:, 0]] == y_test))
            figures[f"recall{suffix}"] = overlap(found, self.truth)
        return figures | {"unseen": overlap(neighbours(queries[::2], queries[1::2]), self.unseen_truth)}


def methods(X: Array, y: Array) -> dict[str, list[Method]]:
    """The networks come once for each seed."""

    @cache
    def model(widths: tuple[int, ...], seed: int) -> Model:
        """Ten rows stand in for a test set, so that every method trains on all of `X`."""
        return train(X, y, task="classify", bytes=widths, test=(X[:10], y[:10]), seed=seed)

    def ours(nested: bool, seed: int, size: int) -> Coder:
        return partial(model(WIDTHS if nested else (size,), seed).encode, bytes=size)

    return {
        "full vectors": [lambda size: np.asarray],
        "PCA": [partial(peer_codes.pca, X, y)],
        "LDA, labels": [partial(peer_codes.lda, X, y)],
        "sign bits": [partial(peer_codes.sign_bits, X, y)],
        "PQ": [partial(peer_codes.pq, X, y)],
        "OPQ": [partial(peer_codes.opq, X, y)],
        "narrow layer, labels": [partial(peer_codes.narrow_layer, X, y, seed) for seed in SEEDS],
        WITH_LABELS: [partial(ours, False, seed) for seed in SEEDS],
        f"{WITH_LABELS}, nested": [partial(ours, True, seed) for seed in SEEDS],
    }


def compare(
    name: str, fit_on: Split, trial: Trial, widths: Sequence[int], ledger: Ledger
) -> dict[tuple[str, int], Figures]:
    def mean(method: str, size: int, makers: list[Method]) -> Figures:
        runs = [
            ledger.run((name, method, size, seed), partial(trial.measure, make, size))
            for seed, make in enumerate(makers)
        ]
        return {key: fmean(run[key] for run in runs) for key in runs[0]}

    found = {
        (method, size): mean(method, size, makers)
        for method, makers in methods(fit_on.X, fit_on.y).items()
        if len(widths) > 1 or not method.endswith("nested")
        for size in ([4 * fit_on.X.shape[1]] if method == "full vectors" else widths)
    }
    print(name)
    show_table(
        ("Bytes", "Code", *COLUMNS.values(), "Recall ÷ OPQ's", "CPU seconds"),
        [
            (
                size,
                method,
                *(each.get(key, "") for key in COLUMNS),
                each["recall"] / found.get(("OPQ", size), each)["recall"],
                round(each["seconds"]),
            )
            for (method, size), each in sorted(found.items(), key=lambda item: item[0][1])
        ],
    )
    return found


def draw(found: dict[tuple[str, int], Figures], path: Path) -> None:
    figure = Figure(figsize=(6.4, 3.5), layout="constrained")
    axes, names = figure.subplots(), [WITH_LABELS, "narrow layer, labels", "LDA, labels", "OPQ", "PCA"]
    for name, colour in zip(names, (ACCENT, "#8cc9c0", "#a15c9e", "#d98324", "#8a9794"), strict=True):
        scores, layer = [found[name, size]["nearest"] for size in WIDTHS], 5 if colour == ACCENT else 2
        axes.plot(WIDTHS, scores, "o-", ms=4, color=colour, label=name.partition(",")[0], zorder=layer)
    full = next(each["nearest"] for (name, _), each in found.items() if name == "full vectors")
    axes.axhline(full, color="#17211f", linestyle=":", linewidth=1, label="all 1,536 bytes")
    axes.set_xscale("log", base=2)
    axes.set_xticks(WIDTHS, WIDTHS)
    axes.set_xlabel("bytes a row (banking77)")
    axes.set_title("With labels: 1-NN accuracy", fontsize=11, loc="left")
    axes.legend(frameon=False, fontsize=8.5)
    save_chart(figure, path)


def whole_banking(where: Namespace, ledger: Ledger) -> None:
    split = banking77(where.data)
    draw(compare("banking77", split, Trial(split), WIDTHS, ledger), where.out / "codes.png")


def withheld(where: Namespace, ledger: Ledger) -> None:
    known, new = withheld_intents(banking77(where.data))
    compare("withheld intents", known, Trial(new), [8], ledger)


def fashion(where: Namespace, ledger: Ledger) -> None:
    X, y, X_test, y_test = fashion_mnist(where.fashion)
    unit = (normalize(rows.astype(np.float32)) for rows in (X, X_test[:FASHION_QUERIES]))
    split = Split(next(unit), y, next(unit), y_test[:FASHION_QUERIES])
    compare("fashion-mnist", split, Trial(split), [8], ledger)


PARTS = {"banking77": whole_banking, "withheld": withheld, "fashion-mnist": fashion}


def main() -> None:
    where = arguments(__doc__, list(PARTS))
    for name in where.only:
        PARTS[name](where, Ledger(where.out / "codes.jsonl", where.resume))


if __name__ == "__main__":
    main()
