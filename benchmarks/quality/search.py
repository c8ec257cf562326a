"""How many neighbours does a search code find among rows that it never saw? dropneck beside Faiss.

Each method is fitted on one set of rows and encodes a second, which a third queries as floats. Every method's
decoded vectors are brought back to unit length.
"""

import time
from argparse import Namespace
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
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
from dropneck.evaluation.recall import NEIGHBOURS, estimated_overlap, nearest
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


def ours(rows: Array, sizes: Sequence[int], seed: int) -> Iterator[Codec]:
    """One model serves every size. Ten rows stand in for a test set, so that it trains on all of `rows`."""
    model = train(rows, task="similarity", bytes=max(sizes), seed=seed, test=-rows[:10], device="cpu")
    packed = {}

    def encode(size: int, rows: Array) -> Array:
        if not packed:
            packed["whole"] = model.encode(rows, format="packed")
        return packed["whole"][:, :size]

    return (Codec(partial(encode, size), lambda codes: model.decode(codes).predictions) for size in sizes)


def fitted_index(recipe: str, rows: Array, seed: int) -> Any:
    """With Faiss's default settings. The seed orders the rows, and so decides its starting centroids."""
    index = faiss.index_factory(rows.shape[1], recipe)
    index.train(np.random.default_rng(seed).permutation(rows))
    return index


def of_faiss(
    recipe: Callable[[int, int], str], rows: Array, sizes: Sequence[int], seed: int
) -> Iterator[Codec]:
    for size in sizes:
        index = fitted_index(recipe(size, rows.shape[1]), rows, seed)
        yield Codec(index.sa_encode, index.sa_decode)


def residual(rows: Array, sizes: Sequence[int], seed: int) -> Iterator[Codec]:
    """It fits one codebook after another, so the widest one's first few are those of a narrower fit."""
    widest = fitted_index(f"RQ{max(sizes)}x8", rows, seed)
    for size in sizes:
        index = faiss.IndexResidualQuantizer(rows.shape[1], size, 8)
        index.rq.initialize_from(widest.rq)
        index.is_trained = True
        yield Codec(index.sa_encode, index.sa_decode)


METHODS = {
    OURS: ours,
    "LSQ": partial(of_faiss, lambda size, dims: f"LSQ{size}x8"),
    "RQ": residual,
    "OPQ": partial(of_faiss, lambda size, dims: f"OPQ{size}_{-(-dims // size) * size},PQ{size}np"),
    # One bit a principal component, and 8 bytes of factors on top.
    "RaBitQ": partial(of_faiss, lambda size, dims: f"PCAR{min(8 * size, dims)},RaBitQ"),
}


def scored(found: Array, truth: Array) -> Figures:
    recall, error = estimated_overlap(found, truth)
    return {"recall": recall, "error": error}


def loaded(name: str, where: Namespace) -> tuple[Rows, Array]:
    """A set at unit length, and each query's true neighbours."""
    rows = Rows(*(normalize(part.astype(np.float32)) for part in SETS[name](where)))
    return rows, nearest(rows.queries, rows.collection, NEIGHBOURS)


def measure(codecs: Callable[[], Iterator[Codec]], rows: Rows, truth: Array) -> Figures:
    start = time.process_time()
    codec = next(codecs())
    fitted = time.process_time()
    packed = codec.encode(rows.collection)
    speed = len(packed) / (time.process_time() - fitted)
    found = nearest(rows.queries, normalize(codec.decode(packed)), NEIGHBOURS)
    return scored(found, truth) | {"seconds": fitted - start, "rows_a_second": speed}


def compare(name: str, where: Namespace, ledger: Ledger) -> None:
    """Sizes share their fits, so costs are shown only for a run at one size."""
    rows, truth = loaded(name, where)
    runs = defaultdict(list)
    for method, seed in product(where.methods, where.seeds):
        missing = [size for size in where.sizes if not ledger.has((name, method, size, seed))]
        codecs = cache(partial(METHODS[method], rows.fitted, missing, seed))
        for size in where.sizes:
            job = partial(measure, codecs, rows, truth)
            runs[method, size].append(ledger.run((name, method, size, seed), job))

    def mean(key: str, method: str, size: int = where.sizes[0]) -> float:
        return fmean(run[key] for run in runs[method, size])

    def recall(method: str, size: int) -> str:
        spread = np.ptp([run["recall"] for run in runs[method, size]])
        return f"{mean('recall', method, size):.3f} ({mean('error', method, size):.3f}, {spread:.3f})"

    print(f"{name}: recall@10 (standard error over the queries, range over the seeds)")
    show_table(
        ("Code", *where.sizes),
        ((each, *(recall(each, size) for size in where.sizes)) for each in where.methods),
    )
    if len(where.sizes) == 1:
        show_table(
            ("Code", "Training, CPU s", "Rows encoded a second"),
            (
                (each, f"{mean('seconds', each):.1f}", f"{mean('rows_a_second', each):,.0f}")
                for each in where.methods
            ),
        )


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
