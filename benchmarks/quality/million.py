"""A million codes in `dropneck.Index`, beside Faiss's IVF-PQ: memory, latency and recall.

The rows are made up, each as a random blend of three of WordNet's. Those that the methods are fitted on, the
collection and the queries are blends of separate definitions.
"""

import time
from collections.abc import Callable
from functools import partial

import faiss
import numpy as np
from sklearn.preprocessing import normalize

from benchmarks.quality.frame import arguments, show_table
from benchmarks.quality.peer_codes import Array
from benchmarks.quality.search import fitted_index, scored, wordnet
from dropneck import Index
from dropneck.evaluation.recall import NEIGHBOURS
from dropneck_training import train

BYTES, FITTED, QUERIES, PIECE = 16, 40_000, 300, 50_000


def blends(rows: Array, count: int, seed: int) -> Array:
    picks = np.random.default_rng(seed).integers(len(rows), size=(3, count))
    return normalize(rows[picks[0]] + 0.7 * rows[picks[1]] + 0.5 * rows[picks[2]])


def line(
    name: str, index: faiss.Index, search: Callable[[Array], Array], queries: Array, truth: Array
) -> tuple:
    """One query at a time, on one thread. Memory is the size of the saved index."""
    start = time.process_time()
    found = np.concatenate([search(query[None]) for query in queries])
    milliseconds = 1000 * (time.process_time() - start) / len(queries)
    return (
        name,
        f"{len(faiss.serialize_index(index)) / 1e6:.0f}",
        f"{milliseconds:.1f}",
        scored(found, truth)["recall"],
    )


def main() -> None:
    where = arguments(__doc__, ["wordnet"], rows={"type": int, "default": 1_000_000})
    faiss.omp_set_num_threads(1)
    source, lists = wordnet("wordnet", where), round(where.rows**0.5)
    fitted, queries = blends(source.fitted, FITTED, 0), blends(source.queries, QUERIES, 0)
    model = train(fitted, task="similarity", bytes=BYTES, test=-fitted[:10], device="cpu")
    peer = fitted_index(f"OPQ{BYTES},IVF{lists},PQ{BYTES}np", fitted, 0)
    exact, packed = faiss.ResultHeap(QUERIES, NEIGHBOURS), []
    for start in range(0, where.rows, PIECE):
        piece = blends(source.collection, min(PIECE, where.rows - start), start)
        distances, ids = faiss.knn(queries, piece, NEIGHBOURS)
        exact.add_result(distances, ids + start)
        packed.append(model.encode(piece, format="packed"))
        peer.add(piece)
    exact.finalize()

    def of_ours(index: Index, probes: int | None, query: Array) -> Array:
        return index.search(query, NEIGHBOURS, probes=probes).ids

    def of_peer(probes: int, query: Array) -> Array:
        return peer.search(query, NEIGHBOURS, params=faiss.SearchParametersIVF(nprobe=probes))[1]

    lines = []
    for count, tried in {None: [None], lists: [4, 16, 64, 256]}.items():
        index = Index(model, lists=count)
        index.add(np.concatenate(packed))
        for probes in tried:
            name = f"dropneck, {probes} of {count} lists" if count else "dropneck, scanning all"
            lines.append(line(name, index.faiss, partial(of_ours, index, probes), queries, exact.I))
    for probes in (16, 64, lists):
        lines.append(
            line(f"IVF-PQ, {probes} of {lists} lists", peer, partial(of_peer, probes), queries, exact.I)
        )
    show_table(("Index", "MB", "ms a query", "Recall@10"), lines)


if __name__ == "__main__":
    main()
