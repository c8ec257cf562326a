"""The classic codes that a report sets beside a compress model with labels."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.extmath import randomized_svd

from dropneck_training.baselines.full import FullModel, full_model, peer_score
from dropneck_training.baselines.windows import forest_on_statistics, scaled_statistics
from dropneck_training.data import Split
from dropneck_training.learners.networks import quick_outputs
from dropneck_training.training_data import QUICK_ROWS, TrainingData

_MAX_PEER_BYTES = 256
_REACH = {4: 2.5, 8: 3.9}
"""The outermost level of the best uniform quantiser for normal data, in standard deviations (Max, 1960)."""


class CodeScores(NamedTuple):
    bytes: int
    recall: float
    score: float
    """The main score; without labels, the recall after rescoring."""


class CodePeers(NamedTuple):
    curves: dict[str, list[CodeScores]]
    searched: int
    """How many rows recall is measured among."""
    full: FullModel | None = None


def quantised(values: NDArray[Any], spread: NDArray[Any], bits: int) -> NDArray[np.float32]:
    """Round centred values to 2^bits evenly spaced levels, scaled to each column's `spread`."""
    reach, top = _REACH[bits] * spread.clip(1e-12), 2**bits - 1
    levels = np.round((values / reach + 1) / 2 * top).clip(0, top)
    return np.asarray((2 * levels / top - 1) * reach, np.float32)


class PrincipalCodes:
    """Codes from the leading principal components of `rows`."""

    def __init__(self, rows: NDArray[Any], most_bytes: int) -> None:
        sample = rows[:: 1 + len(rows) // 10_000]
        self._centre = sample.mean(axis=0)
        _, values, self._axes = randomized_svd(
            sample - self._centre, min(8 * most_bytes, *sample.shape), random_state=0
        )
        self._spread = values / np.sqrt(len(sample))

    def scalar(self, rows: NDArray[Any], bytes: int) -> NDArray[np.float32]:
        dims = 2 * bytes
        return quantised((rows - self._centre) @ self._axes[:dims].T, self._spread[:dims], bits=4)

    def signs(self, rows: NDArray[Any], bytes: int) -> NDArray[np.float32]:
        """The components' signs as ±1, so that Euclidean distance ranks them as Hamming distance does."""
        return np.where((rows - self._centre) @ self._axes[: 8 * bytes].T > 0, 1, -1).astype(np.float32)


def code_peers(data: TrainingData, test: Split, widths: tuple[int, ...]) -> CodePeers:
    """Score the classic codes at the model's widths, at half the smallest, and at twice the largest.

    They need no model, so they can run while it trains. PCA is fitted twice, to be at its best for each job:
    in the search's space for recall, and on the scaled features for the labels.
    """
    sizes = sorted({*widths, max(1, widths[0] // 2), max(widths[-1], min(2 * widths[-1], _MAX_PEER_BYTES))})
    recall = data.recall(test)
    for_search, some = PrincipalCodes(recall.points[1], sizes[-1]), data.sample(QUICK_ROWS)
    features = [_features(data, rows) for rows in (some.split, test)]
    for_labels = PrincipalCodes(features[0], sizes[-1])

    def point(encode: Callable[[PrincipalCodes, NDArray[Any], int], NDArray[Any]], size: int) -> CodeScores:
        found = recall.of_codes(
            encode(for_search, recall.points[0], size), encode(for_search, recall.points[1], size)
        )
        train, queries = (encode(for_labels, rows, size) for rows in features)
        outputs = quick_outputs(
            TrainingData.of_numbers(train, some.split, data.heads, data.seed, data.device), queries
        )
        return CodeScores(size, found.recall.score, peer_score(data.heads, outputs, test).score)

    codes = {"PCA, 4 bits a value": PrincipalCodes.scalar, "sign bits after PCA": PrincipalCodes.signs}
    return CodePeers(
        {name: [point(encode, size) for size in sizes] for name, encode in codes.items()},
        len(recall.collection),
        forest_on_statistics(data, test) if data.inputs.window else full_model(data, test),
    )


def _features(data: TrainingData, rows: Split) -> NDArray[Any]:
    """What PCA reads to predict labels. For windows it is statistics, since their samples are not aligned."""
    if data.inputs.window:
        return scaled_statistics(data, rows)
    return data.through(data.extractor.front, rows).cpu().numpy()
