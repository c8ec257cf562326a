"""Exact nearest neighbours, and how many of them a code keeps."""

import torch
from torch import Tensor

NEIGHBOURS = 10
_PAIRS_A_CHUNK = 1 << 23


@torch.no_grad()
def nearest(queries: Tensor, collection: Tensor, count: int) -> Tensor:
    """(queries, count) positions in `collection` by Euclidean distance, the nearest first."""
    lengths = collection.square().sum(dim=1)
    parts = torch.split(queries, max(1, _PAIRS_A_CHUNK // len(collection)))
    return torch.cat(
        [
            torch.addmm(lengths, part, collection.T, alpha=-2).topk(count, largest=False).indices
            for part in parts
        ]
    )


def overlap(found: Tensor, truth: Tensor) -> float:
    """The share of the true neighbours that were found: recall@k, for two (queries, k) tensors."""
    return float((found[:, :, None] == truth[:, None, :]).any(dim=1).float().mean())
