"""The cuts that need no gates, and that the gates must beat."""

from bisect import bisect_right

import torch
from torch import Tensor

from dropneck_training.embedders.transformer import Masks, Transformer
from dropneck_training.pruning.cost import token_cost

_SUBLAYERS = 4  # two layers, each of attention and a feed-forward network
_STEPS = 1000


@torch.no_grad()
def first_layers(whole: Transformer, length: float, cost: float, dims: int) -> Transformer:
    """Keep the first two layers, and prune the same share of each one's heads and units by magnitude."""
    first = whole.first_sublayers(_SUBLAYERS)
    sizes, kept_dims = [layer.part_sizes() for layer in first.layers], _widest(first, dims)

    def cut(step: int) -> Transformer:
        return first.cut(Masks([_largest(own, len(own) * step // _STEPS) for own in sizes], kept_dims))

    too_large = bisect_right(range(_STEPS + 1), cost, key=lambda step: float(token_cost(cut(step), length)))
    return cut(max(0, too_large - 1))


def no_transformer(whole: Transformer, dims: int) -> Transformer:
    """Keep no layer, so that a text's vector is the mean of its token embeddings."""
    return whole.first_sublayers(0).cut(Masks([], _widest(whole, dims)))


def _widest(network: Transformer, count: int) -> Tensor:
    """The hidden dimensions in which the tokens differ most."""
    return _largest(network.table.std(dim=0) * network.norm.gain.detach().abs(), count)


def _largest(sizes: Tensor, count: int) -> Tensor:
    return sizes.argsort(descending=True, stable=True).argsort() < count
