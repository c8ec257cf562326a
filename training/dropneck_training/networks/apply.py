"""Running a network over many rows."""

from collections.abc import Callable

import torch
from torch import Tensor

_CELLS_A_CHUNK = 1 << 19


@torch.no_grad()
def in_chunks(network: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
    """`network(rows)` with no gradient, and with temporaries that do not grow with the rows."""
    size = min(4096, max(1, _CELLS_A_CHUNK // rows[0].numel()))
    first = network(rows[:size])
    result = first.new_empty(len(rows), *first.shape[1:])
    result[:size] = first
    for start in range(size, len(rows), size):
        result[start : start + size] = network(rows[start : start + size])
    return result
