"""The classic quantisers that a report sets beside a similarity model.

Each is fitted on training rows, and then encodes and rebuilds the collection. The queries are not quantised.
"""

import numpy as np
from sklearn.utils.extmath import randomized_svd

from dropneck.arrays import Values
from dropneck.evaluation.recall import unit
from dropneck.model.codes import Distance
from dropneck_training.baselines.codes import CodePeers, CodeScores, quantised
from dropneck_training.data import Split
from dropneck_training.training_data import TrainingData

_MAX_ROWS, _MAX_DIMS, _ROUNDS = 20_000, 512, 12
"""Limits on OPQ's fit, which would otherwise take longer than the model's. More of each helps it a little."""
_CENTROIDS = 256


def search_peers(
    data: TrainingData, test: Split, widths: tuple[int, ...], distance: Distance | None
) -> CodePeers:
    recall, random = data.recall(test, distance), np.random.default_rng(data.seed)
    fitted, (queries, collection) = recall.vectors(data.sample(_MAX_ROWS).raw()), recall.points
    scale = np.abs(fitted).max() or 1  # so that no square overflows
    centre = (fitted / scale).mean(axis=0)
    dims = min(max(_MAX_DIMS, 2 * widths[-1]), *fitted.shape)
    axes = randomized_svd(fitted / scale - centre, dims, n_iter=2, random_state=0)[2]
    known, new = ((rows / scale - centre) @ axes.T for rows in (fitted, collection))

    def point(size: int, components: Values) -> CodeScores:
        rebuilt = components @ axes[: components.shape[1]] + centre
        rebuilt = unit(rebuilt) if recall.distance == "cosine" else rebuilt * scale
        found = recall.of_codes(queries, rebuilt, recall.distance)
        return CodeScores(size, found.recall.score, found.rescored.score)

    curves = {
        "OPQ": [point(size, _opq(known, new, size, random)) for size in widths],
        "PCA, 4 bits a value": [
            point(size, quantised(new[:, : 2 * size], known[:, : 2 * size].std(axis=0), 4)) for size in widths
        ],
    }
    return CodePeers(curves, len(collection))


def _opq(known: Values, new: Values, size: int, random: np.random.Generator) -> Values:
    """The rows `new`, rebuilt by optimised product quantisation (Ge et al., 2013) that is fitted to `known`.

    Both hold principal components, which are dealt out in turn to `size` groups. The fit alternates between a
    round of k-means and the best rotation.
    """
    dims = known.shape[1]
    groups = [np.arange(at, dims, size) for at in range(min(size, dims))]
    rotation = np.eye(dims, dtype=np.float32)
    centroids = random.permutation(known)[:_CENTROIDS]

    def rebuilt(rows: Values, refit: bool) -> Values:
        result = np.empty_like(rows)
        for group in groups:
            part, own = rows[:, group], centroids[:, group]
            members = (part @ own.T - np.square(own).sum(axis=1) / 2).argmax(axis=1)
            if refit:
                counts = np.bincount(members, minlength=len(own))[:, None]
                sums = np.column_stack([np.bincount(members, values, len(own)) for values in part.T])
                centroids[:, group] = own = np.where(counts, sums / counts.clip(1), own)
            result[:, group] = own[members]
        return result

    for _ in range(_ROUNDS):
        left, _, right = np.linalg.svd(known.T @ rebuilt(known @ rotation, refit=True))
        rotation = left @ right
    result: Values = rebuilt(new @ rotation, refit=False) @ rotation.T
    return result
