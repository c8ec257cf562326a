"""Cutting rows into batches that each take a bounded time."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray


def batches(costs: NDArray[np.int64], most_rows: int, most_cost: int) -> Iterator[slice]:
    """Runs of at most `most_rows` rows that cost at most `most_cost` in all, unless one row costs more."""
    start, ends = 0, costs.cumsum()
    while start < len(costs):
        spent = ends[start] - costs[start]
        stop = min(start + most_rows, max(start + 1, int(ends.searchsorted(spent + most_cost, "right"))))
        yield slice(start, stop)
        start = stop
