"""How many neighbours does a search code find among rows that it never saw? dropneck beside Faiss.

Each method is fitted on one set of rows and encodes a second, which a third queries as floats. Every method's
decoded vectors are brought back to unit length.
"""

import time
from argparse import Namespace
from collections.abc import Callable
from functools import cache, partial
from itertools import product
from statistics import fmean
from typing import Any, NamedTuple

import faiss
import numpy as np
from sklearn.preprocessing import normalize

from benchmarks.quality.frame import OURS, Figures, Ledger, arguments, show_table
from benchmarks.quality.peer_codes import Array
from benchmarks.quality.sets import banking77, fashion_mnist, withheld_intents
from dropneck.evaluation.recall import NEIGHBOURS, nearest
from dropneck_training import train

SIZES, SEEDS = (8, 16, 32, 64), (0, 1, 2)
FITTED, SEARCHED, QUERIES = 30_000, 30_000, 1000


class Rows(NamedTuple):
    fitted: Array
    collection: Array
    queries: Array


class Codec(NamedTuple):
    encode: Callable[[Array], Array]
    decode: Callable[[Array], Array]


def wordnet(name: str, where: Namespace) -> Rows:
    return Rows(*(np.load(where.data / f"{name}-{part}.npy") for part in ("train", "collection", "queries")))


def banking(where: Namespace) -> Rows:
    split = banking77(where.data)
    return Rows(split.X, split.X_test[1::2], split.X_test[::2])


def new_intents(where: Namespace) -> Rows:
    known, new = withheld_intents(banking77(where.data))
    return Rows(known.X, new.X, new.X_test)


def fashion(where: Namespace) -> Rows:
    split = fashion_mnist(where.fashion)
    return Rows(split.X[:FITTED], split.X[-SEARCHED:], split.X_test[:QUERIES])


SETS = {
    "wordnet": partial(wordnet, "wordnet"),
    "wordnet-768": partial(wordnet, "wordnet-768"),
    "banking77": banking,
    "new-intents": new_intents,
    "fashion-mnist": fashion,
}


def ours(rows: Array, size: int, seed: int) -> Codec:
    """Ten rows stand in for a test set, so that every method trains on all of `rows`."""
    model = train(rows, task="similarity", bytes=size, seed=seed, test=-rows[:10], device="cpu")
    return Codec(
        lambda rows: model.run_all(model.plan("packed"), rows)[0],
        lambda packed: model.decode(packed).predictions,
    )


def fitted_index(recipe: str, rows: Array, seed: int) -> Any:
    """With Faiss's default settings. The seed orders the rows, and so decides its starting centroids."""
    index = faiss.index_factory(rows.shape[1], recipe)
    index.train(np.random.default_rng(seed).permutation(rows))
    return index


def of_faiss(recipe: Callable[[int, int], str], rows: Array, size: int, seed: int) -> Codec:
    index = fitted_index(recipe(size, rows.shape[1]), rows, seed)
    return Codec(index.sa_encode, index.sa_decode)


def residual(rows: Array, size: int, seed: int, widest: dict[tuple[int, int], Any] = {}) -> Codec:
    key = rows[0].tobytes(), seed
    if key not in widest or widest[key].rq.M < size:
        widest[key] = fitted_index(f"RQ{size}x8", rows, seed)
    index = faiss.IndexResidualQuantizer(rows.shape[1], size, 8)
    index.rq.initialize_from(widest[key].rq)
    index.is_trained = True
    return Codec(index.sa_encode, index.sa_decode)


METHODS = {
    OURS: ours,
    "OPQ": partial(of_faiss, lambda size, dims: f"OPQ{size}_{-(-dims // size) * size},PQ{size}np"),
    "RQ": residual,
    "LSQ": partial(of_faiss, lambda size, dims: f"LSQ{size}x8"),
    # One bit a principal component. Its factors for each row come on top, and the table shows them.
    "RaBitQ": partial(of_faiss, lambda size, dims: f"PCAR{min(8 * size, dims)},RaBitQ"),
}


def measure(method: str, rows: Rows, truth: Array, size: int, seed: int) -> Figures:
    start = time.process_time()
    codec = METHODS[method](rows.fitted, size, seed)
    fitted = time.process_time()
    packed = codec.encode(rows.collection)
    encoded = time.process_time()
    found = nearest(rows.queries, normalize(codec.decode(packed)), NEIGHBOURS)
    recalls = (found[:, :, None] == truth[:, None, :]).any(axis=1).mean(axis=1)
    return {
        "recall": float(recalls.mean()),
        "error": float(recalls.std() / np.sqrt(len(recalls))),
        "stored": packed.shape[1],
        "seconds": fitted - start,
        "rows_a_second": len(packed) / (encoded - fitted),
    }


def compare(name: str, where: Namespace, ledger: Ledger) -> None:
    @cache
    def trial() -> tuple[Rows, Array]:
        rows = Rows(*(normalize(part.astype(np.float32)) for part in SETS[name](where)))
        return rows, nearest(rows.queries, rows.collection, NEIGHBOURS)

    def run(method: str, size: int, seed: int) -> Figures:
        return ledger.run((name, method, size, seed), lambda: measure(method, *trial(), size, seed))

    lines = []
    for size, method in product(where.sizes, where.methods):
        runs = [run(method, size, seed) for seed in where.seeds]
        mean = {key: fmean(each[key] for each in runs) for key in runs[0]}
        spread = float(np.ptp([each["recall"] for each in runs]))
        costs = f"{mean['seconds']:.1f}", f"{mean['rows_a_second']:,.0f}"
        lines.append((size, method, round(mean["stored"]), mean["recall"], mean["error"], spread, *costs))
    print(name)
    headings = "Bytes", "Code", "Stored", "Recall@10", "Standard error", "Range over seeds"
    show_table((*headings, "Training, CPU s", "Rows encoded a second"), lines)


def main() -> None:
    where = arguments(
        __doc__,
        list(SETS),
        sizes={"nargs": "+", "type": int, "default": SIZES},
        seeds={"nargs": "+", "type": int, "default": SEEDS},
        methods={"nargs": "+", "choices": list(METHODS), "default": list(METHODS)},
    )
    faiss.omp_set_num_threads(1)
    ledger = Ledger(where.out / "search.jsonl", where.resume)
    for name in where.only:
        compare(name, where, ledger)


if __name__ == "__main__":
    main()
