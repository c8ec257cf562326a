"""Exact nearest neighbours, and how many of them a code keeps."""

import torch
from torch import Tensor

NEIGHBOURS = 10
_PAIRS_A_CHUNK = 1 << 23


@torch.no_grad()
def nearest(queries: Tensor, collection: Tensor, count: int, hamming: bool = False) -> Tensor:
    """(queries, count) positions in `collection`, the nearest first: by L2, or by how many values differ."""
    lengths, found = collection.square().sum(dim=1), []
    for part in torch.split(queries, max(1, _PAIRS_A_CHUNK // len(collection))):
        apart = torch.cdist(part, collection, p=0) if hamming else lengths.addmm(part, collection.T, alpha=-2)
        found.append(apart.topk(count, largest=False).indices)
    return torch.cat(found)


def overlap(found: Tensor, truth: Tensor) -> float:
    """The share of the true neighbours that were found: recall@k, for two (queries, k) tensors."""
    return float((found[:, :, None] == truth[:, None, :]).any(dim=1).float().mean())
