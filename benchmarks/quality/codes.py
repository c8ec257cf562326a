"""How much do a few bytes keep? dropneck beside PCA, LDA, sign bits, PQ, OPQ and a plain narrow layer."""

import time
from argparse import Namespace
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.preprocessing import normalize

from benchmarks.quality import peer_codes
from benchmarks.quality.frame import ACCENT, Figures, Ledger, arguments, save_chart, show_table
from benchmarks.quality.peer_codes import Array, Coder
from benchmarks.quality.sets import Split, banking77, fashion_mnist
from dropneck import Model
from dropneck.evaluation.recall import nearest, overlap
from dropneck_training import train

WIDTHS = (4, 8, 16, 32)
WITHHELD_INTENTS = 20
FASHION_QUERIES = 2000
WITH_LABELS, WITHOUT_LABELS = "dropneck, labels", "dropneck, similarity"
COLUMNS = {
    "nearest": "1-NN",
    "recall": "Recall@10",
    "nearest_l2": "1-NN, L2",
    "recall_l2": "Recall@10, L2",
    "float_query": "Recall@10, float queries",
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
        queries, collection = coder.encode(X_test), coder.encode(X)
        for suffix, cosine in (("", True), ("_l2", False)):
            found = neighbours(queries, collection, cosine)
            figures[f"nearest{suffix}"] = float(np.mean(y[found[:, 0]] == y_test))
            figures[f"recall{suffix}"] = overlap(found, self.truth)
        if coder.float_query:
            searches = (neighbours(coder.float_query(X_test), collection, cosine) for cosine in (True, False))
            figures["float_query"] = max(overlap(found, self.truth) for found in searches)
        return figures | {"unseen": overlap(neighbours(queries[::2], queries[1::2]), self.unseen_truth)}


def methods(X: Array, y: Array) -> dict[str, Method]:
    @cache
    def model(labelled: bool, widths: tuple[int, ...]) -> Model:
        """Ten rows stand in for a test set, so that every method trains on all of `X`."""
        if labelled:
            return train(X, y, task="classify", bytes=widths, test=(X[:10], y[:10]))
        return train(X, task="similarity", bytes=widths, test=X[:10])

    def ours(labelled: bool, nested: bool, size: int) -> Coder:
        trained = model(labelled, WIDTHS if nested else (size,))
        dims, reach = trained.manifest.code.dims_at(size), -trained.manifest.code.quantiser.low
        return Coder(
            partial(trained.encode, bytes=size),
            lambda rows: trained.unquantised(rows)[:, :dims].clip(-reach, reach),
        )

    return {
        "full vectors": lambda size: Coder(lambda rows: rows),
        "PCA": partial(peer_codes.pca, X, y),
        "LDA, labels": partial(peer_codes.lda, X, y),
        "sign bits": partial(peer_codes.sign_bits, X, y),
        "PQ": partial(peer_codes.pq, X, y),
        "OPQ": partial(peer_codes.opq, X, y),
        "narrow layer, labels": partial(peer_codes.narrow_layer, X, y),
        "narrow layer, similarity": partial(peer_codes.narrow_layer, X, None),
        WITH_LABELS: partial(ours, True, False),
        WITHOUT_LABELS: partial(ours, False, False),
        f"{WITH_LABELS}, nested": partial(ours, True, True),
        f"{WITHOUT_LABELS}, nested": partial(ours, False, True),
    }


def compare(
    name: str, fit_on: Split, trial: Trial, widths: Sequence[int], ledger: Ledger
) -> dict[tuple[str, int], Figures]:
    jobs = [
        (method, size, make)
        for method, make in methods(fit_on.X, fit_on.y).items()
        if len(widths) > 1 or not method.endswith("nested")
        for size in ([4 * fit_on.X.shape[1]] if method == "full vectors" else widths)
    ]
    found = {
        (method, size): ledger.run((name, method, size), partial(trial.measure, make, size))
        for method, size, make in jobs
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
    figure = Figure(figsize=(9.6, 3.5), layout="constrained")
    panels = (
        (
            "nearest",
            "With labels: 1-NN accuracy",
            [WITH_LABELS, "narrow layer, labels", "LDA, labels", "OPQ", "PCA"],
        ),
        (
            "recall",
            "Without labels: recall@10",
            [WITHOUT_LABELS, "narrow layer, similarity", "PQ", "OPQ", "PCA"],
        ),
    )
    for axes, (key, title, names) in zip(figure.subplots(1, 2), panels, strict=True):
        for name, colour in zip(names, (ACCENT, "#8cc9c0", "#a15c9e", "#d98324", "#8a9794"), strict=True):
            axes.plot(
                WIDTHS,
                [found[name, size][key] for size in WIDTHS],
                "o-",
                ms=4,
                color=colour,
                label=name.partition(",")[0],
                zorder=5 if colour == ACCENT else 2,
            )
        if key == "recall":
            axes.plot(
                WIDTHS,
                [found["OPQ", size]["float_query"] for size in WIDTHS],
                "--",
                color="#d98324",
                label="OPQ, float queries",
            )
        else:
            full = next(each[key] for (name, _), each in found.items() if name == "full vectors")
            axes.axhline(full, color="#17211f", linestyle=":", linewidth=1, label="all 1,536 bytes")
        axes.set_xscale("log", base=2)
        axes.set_xticks(WIDTHS, WIDTHS)
        axes.set_xlabel("bytes a row (banking77)")
        axes.set_title(title, fontsize=11, loc="left")
        axes.legend(frameon=False, fontsize=8.5)
    save_chart(figure, path)


def whole_banking(where: Namespace, ledger: Ledger) -> None:
    split = banking77(where.data)
    draw(compare("banking77", split, Trial(split), WIDTHS, ledger), where.out / "codes.png")


def withheld_intents(where: Namespace, ledger: Ledger) -> None:
    X, y, X_test, y_test = banking77(where.data)
    withheld = np.random.default_rng(0).permutation(np.unique(y))[:WITHHELD_INTENTS]
    new, new_test = np.isin(y, withheld), np.isin(y_test, withheld)
    trial = Trial(Split(X[new], y[new], X_test[new_test], y_test[new_test]))
    compare("withheld intents", Split(X[~new], y[~new], X_test, y_test), trial, [8], ledger)


def fashion(where: Namespace, ledger: Ledger) -> None:
    X, y, X_test, y_test = fashion_mnist(where.fashion)
    unit = (normalize(rows.astype(np.float32)) for rows in (X, X_test[:FASHION_QUERIES]))
    split = Split(next(unit), y, next(unit), y_test[:FASHION_QUERIES])
    compare("fashion-mnist", split, Trial(split), [8], ledger)


PARTS = {"banking77": whole_banking, "withheld": withheld_intents, "fashion-mnist": fashion}


def main() -> None:
    where = arguments(__doc__, list(PARTS))
    for name in where.only:
        PARTS[name](where, Ledger(where.out / "codes.jsonl", where.resume))


if __name__ == "__main__":
    main()
