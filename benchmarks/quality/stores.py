"""Scalar search codes beside the best linear ones, searched as a vector store would search them.

Bit vectors are compared by Hamming distance, and int8 vectors by L2 or cosine, with the queries encoded too.
A code of any depth is searched by `Index`, and so its peers get float queries as well.
"""

from collections.abc import Callable
from functools import partial
from itertools import product
from statistics import fmean

import faiss
import numpy as np
from sklearn.preprocessing import normalize

from benchmarks.quality.frame import OURS, Figures, Ledger, arguments, show_table
from benchmarks.quality.peer_codes import Array
from benchmarks.quality.search import SEEDS, SETS, Rows, fitted_index, loaded, scored
from dropneck import Index
from dropneck.evaluation.recall import NEIGHBOURS, nearest
from dropneck_training import train

Encode = Callable[[Array], Array]
Search = Callable[[Rows, int, int], Array]


def trained(rows: Rows, size: int, seed: int, **options: object) -> Index:
    test = -rows.fitted[:10]
    return Index(
        train(rows.fitted, task="similarity", bytes=size, seed=seed, test=test, device="cpu", **options)
    )


def by_hamming(encode: Encode, rows: Rows) -> Array:
    return faiss.knn_hamming(encode(rows.queries), encode(rows.collection), NEIGHBOURS)[1]


def our_bits(rows: Rows, size: int, seed: int) -> Array:
    return by_hamming(partial(trained(rows, size, seed, bits=1).model.encode, format="packed"), rows)


def faiss_bits(rotation: str, rows: Rows, size: int, seed: int) -> Array:
    bits = min(8 * size, rows.fitted.shape[1])
    return by_hamming(fitted_index(f"{rotation}{bits},LSH", rows.fitted, seed).sa_encode, rows)


def our_int8(rows: Rows, size: int, seed: int) -> Array:
    model = trained(rows, size, seed, bits=8).model
    small = (model.encode(part, format="packed").view(np.int8) for part in (rows.queries, rows.collection))
    return nearest(*(part.astype(np.float32) for part in small), NEIGHBOURS)


def pca_int8(after: Encode, rows: Rows, size: int, seed: int) -> Array:
    pca = faiss.PCAMatrix(rows.fitted.shape[1], size)
    pca.train(rows.fitted)
    scale = 127 / np.abs(pca.apply(rows.fitted)).max()
    small = ((pca.apply(part) * scale).round().clip(-128, 127) for part in (rows.queries, rows.collection))
    return nearest(*map(after, small), NEIGHBOURS)


def our_scalar(rows: Rows, size: int, seed: int) -> Array:
    index = trained(rows, size, seed, bottleneck="drop")
    index.add(index.model.encode(rows.collection, format="packed"))
    return index.search(rows.queries, NEIGHBOURS).ids


def decoded_bits(rows: Rows, size: int, seed: int) -> Array:
    """ITQ's bits, turned back into rows by least squares."""
    index = fitted_index(f"ITQ{min(8 * size, rows.fitted.shape[1])},LSH", rows.fitted, seed)
    known, new = (
        np.c_[np.unpackbits(index.sa_encode(part), axis=1), np.ones(len(part))]
        for part in (rows.fitted, rows.collection)
    )
    decoder = np.linalg.lstsq(known.T @ known, known.T @ rows.fitted)[0]
    return nearest(rows.queries, normalize(new @ decoder).astype(np.float32), NEIGHBOURS)


def pca_4_bits(rows: Rows, size: int, seed: int) -> Array:
    index = fitted_index(f"PCAR{2 * size},SQ4", rows.fitted, seed)
    return nearest(rows.queries, normalize(index.sa_decode(index.sa_encode(rows.collection))), NEIGHBOURS)


METHODS: dict[str, Search] = {
    f"bits: {OURS}": our_bits,
    "bits: ITQ": partial(faiss_bits, "ITQ"),
    "bits: signs of rotated principal components": partial(faiss_bits, "PCAR"),
    f"int8: {OURS}": our_int8,
    "int8: PCA, by L2": partial(pca_int8, np.asarray),
    "int8: PCA, by cosine": partial(pca_int8, normalize),
    f"any depth: {OURS}": our_scalar,
    "any depth: ITQ, decoded": decoded_bits,
    "any depth: PCA at 4 bits, decoded": pca_4_bits,
}


def measure(method: str, rows: Rows, truth: Array, size: int, seed: int) -> Figures:
    return scored(METHODS[method](rows, size, seed), truth)


def main() -> None:
    where = arguments(
        __doc__,
        list(SETS),
        sizes={"nargs": "+", "type": int, "default": (16, 48)},
        seeds={"nargs": "+", "type": int, "default": SEEDS},
    )
    faiss.omp_set_num_threads(1)
    ledger, recalls = Ledger(where.out / "stores.jsonl", where.resume), {method: [] for method in METHODS}
    for name in where.only:
        rows, truth = loaded(name, where)
        for size, method in product(where.sizes, METHODS):
            jobs = {seed: partial(measure, method, rows, truth, size, seed) for seed in where.seeds}
            runs = [ledger.run((name, method, size, seed), job) for seed, job in jobs.items()]
            recalls[method].append(fmean(run["recall"] for run in runs))
    headings = (f"{name}, {size} bytes" for name, size in product(where.only, where.sizes))
    show_table(("Recall@10", *headings), ((method, *found) for method, found in recalls.items()))


if __name__ == "__main__":
    main()
