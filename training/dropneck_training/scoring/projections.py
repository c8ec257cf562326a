"""The classic codes that a report sets beside a compress model."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.extmath import randomized_svd

_REACH = {1: 0.8, 2: 1.5, 4: 2.5, 8: 3.9}
"""The outermost level of the best uniform quantiser for normal data, in standard deviations (Max, 1960)."""


def quantised(values: NDArray[Any], spread: NDArray[Any], bits: int) -> NDArray[np.float32]:
    """Centred values on 2^bits even levels, scaled to each column's `spread`."""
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

    def scalar(self, rows: NDArray[Any], bytes: int, bits: int = 4) -> NDArray[np.float32]:
        dims = bytes * 8 // bits
        return quantised((rows - self._centre) @ self._axes[:dims].T, self._spread[:dims], bits)

    def signs(self, rows: NDArray[Any], bytes: int) -> NDArray[np.float32]:
        """±1, so that Euclidean distance orders them as Hamming distance does."""
        return np.where((rows - self._centre) @ self._axes[: 8 * bytes].T > 0, 1, -1).astype(np.float32)
