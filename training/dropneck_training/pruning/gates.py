"""Drop-Bottleneck gates on a transformer's heads, units, sublayers and hidden dimensions.

One budget, in the units of `token_cost`, covers them all, and falls geometrically to its goal. After each
stage the closed gates are cut out, so the later stages are cheap.
"""

from bisect import bisect_right
from itertools import pairwise
from typing import Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from dropneck.heap import trim
from dropneck_training.bottlenecks.drop import BUDGET_TEMPERATURE, DropBottleneck
from dropneck_training.embedders.transformer import Masks, Transformer
from dropneck_training.embedders.vision_transformer import VisionTransformer
from dropneck_training.nn.fitting import Learner, Settings, fit
from dropneck_training.progress import part_of
from dropneck_training.pruning.cost import token_cost
from dropneck_training.pruning.distillation import Distillation

_STAGES = 25, 35, 60, 100  # the steps of each
_FIRST_SHARE = 0.8  # of the whole network's cost
_FALLING = 0.8  # of a stage's steps; in the rest, the gates settle
_GATE_RATE = 0.3
# Every cut but the last may exceed its budget by this factor, to leave the next stage a choice.
_SLACK = 1.15
_TOKENS_A_BATCH, _BATCHES = 512, (8, 32)
_PART_LOGIT, _SUBLAYER_LOGIT, _DIMENSION_LOGIT = -2.0, -5.0, -4.0


Network = TypeVar("Network", Transformer, VisionTransformer)


class _Size(NamedTuple):
    cost: float
    dims: float

    def towards(self, goal: "_Size", share: float) -> "_Size":
        return _Size(*(own * (other / own) ** share for own, other in zip(self, goal, strict=True)))


def cut_by_gates(whole: Network, examples: Distillation, cost: float, dims: int) -> Network:
    start = _Size(max(cost, _FIRST_SHARE * float(token_cost(whole, examples.length))), whole.dims)
    sizes: list[_Size] = [
        start.towards(_Size(cost, dims), stage / len(_STAGES)) for stage in range(len(_STAGES))
    ]
    counts = torch.tensor([sum(layer.parts for layer in whole.layers), len(whole.layers), whole.dims])
    logits = torch.tensor([_PART_LOGIT, _SUBLAYER_LOGIT, _DIMENSION_LOGIT]).repeat_interleave(counts)
    network = whole.copy()
    for stage, (before, after) in enumerate(pairwise([*sizes, _Size(cost, dims)])):
        gated = _Gated(network, examples, logits, before, after)
        with part_of("Cutting the embedder", stage, len(_STAGES)):
            fit(gated, Settings(_STAGES[stage], examples.gated_rate, is_heavy=True, in_bfloat16=True), "")
        is_last = stage == len(_STAGES) - 1
        network, logits = gated.cut(cost if is_last else _SLACK * after.cost, round(after.dims))
        trim()  # batches of many shapes leave the heap in fragments
    return network


class _Gated(Learner, Generic[Network]):
    """`logits` are those of each sublayer's parts, then one for each sublayer, then the dimensions'."""

    def __init__(
        self, network: Network, examples: Distillation, logits: Tensor, before: _Size, after: _Size
    ) -> None:
        super().__init__()
        self.network: Network = network
        self._examples, self._before, self._after = examples, before, after
        self._counts = [*(layer.parts for layer in network.layers), len(network.layers)]
        self.parts, self.dims = _gates(logits[: -network.dims]), _gates(logits[-network.dims :])
        self.to(examples.vectors.device)
        fewest, most = _BATCHES
        self._batches = examples.batches(min(most, max(fewest, int(_TOKENS_A_BATCH / examples.length))))

    def loss(self, progress: float) -> Tensor:
        self._hold(self._before.towards(self._after, min(1, progress / _FALLING)))
        rows = next(self._batches)
        *parts, present = torch.split(self.parts.relaxed_gates((len(rows),)), self._counts, dim=1)
        masks = Masks(
            [own * present[:, at, None] for at, own in enumerate(parts)],
            self.dims.relaxed_gates((len(rows),)),
        )
        return self._examples.loss(self.network(*self._examples.inputs(rows), masks), rows)

    @torch.no_grad()
    def cut(self, cost: float, dims: int) -> tuple[Network, Tensor]:
        """Keep the likeliest gates that fit. It also returns the logits of those that are left."""
        rank = self.parts.logits.argsort(stable=True).argsort()
        too_many = bisect_right(
            range(len(rank) + 1), cost, key=lambda count: float(self._cost(self._usable(rank < count), dims))
        )
        kept = self._usable(rank < too_many - 1)
        kept_dims = self.dims.logits.argsort(stable=True).argsort() < dims
        smaller = self.network.cut(Masks(torch.split(kept, self._counts)[:-1], kept_dims))
        return smaller, torch.cat([self.parts.logits[kept], self.dims.logits[kept_dims]])

    def _usable(self, is_open: Tensor) -> Tensor:
        """Close the parts of closed sublayers, and the sublayers that have no open part."""
        *parts, sublayers = torch.split(is_open, self._counts)
        present: Tensor = sublayers & torch.stack([own.any() for own in parts])
        return torch.cat([*(own & present[at] for at, own in enumerate(parts)), present])

    def _hold(self, size: _Size) -> None:
        """Set the gates' budgets. The cost is not linear in the gates, so a gate's price is its gradient."""
        self.dims.set_budget(min(size.dims, self.dims.features))
        keep = (1 - self.parts.drop_probabilities).detach().requires_grad_()
        cost = self._cost(keep, size.dims)
        (prices,) = torch.autograd.grad(cost, keep)
        self.parts.prices, spent = prices, float(prices @ keep.detach())
        wanted = spent + size.cost - float(cost.detach())
        self.parts.set_budget(min(max(wanted, spent / 2), float(prices.sum())))

    def _cost(self, keep: Tensor, dims: float) -> Tensor:
        *parts, present = torch.split(keep, self._counts)
        sums = [own.sum() for own in parts]
        return torch.as_tensor(token_cost(self.network, self._examples.length, sums, present, dims))


def _gates(logits: Tensor) -> DropBottleneck:
    gates = DropBottleneck(len(logits), BUDGET_TEMPERATURE)
    gates.logits.data.copy_(logits)
    gates.learning_rate = _GATE_RATE
    return gates
