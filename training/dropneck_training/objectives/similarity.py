"""A code that keeps each row's nearest neighbours, without labels."""

import math
from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from dropneck_training.bottlenecks.channel import Channel
from dropneck_training.fitting import OwnRate
from dropneck_training.networks.apply import in_chunks
from dropneck_training.objectives.goal import Batch, Goal, Verdict
from dropneck_training.scoring.neighbours import NEIGHBOURS, nearest, overlap

_ANCHORS, _FROM_EACH, _POOL = 64, 7, 48
"""A batch is 64 rows, each with 7 of its 48 nearest."""
_SOFTNESS = 0.3
_STRIDE = 0.3
_FAR = 1e4


class Neighbourhoods:
    """Training and validation rows, with each one's nearest training rows. It is costly, and made once."""

    def __init__(self, features: Tensor, places: Tensor, held_out: Tensor) -> None:
        """`places` are the rows in the search space; `features` are what the extractor sees of them."""
        self.features, self.places = features, places
        self.train, self.held_out = (~held_out).nonzero()[:, 0], held_out.nonzero()[:, 0]
        self.near = self.train[nearest(places, places[self.train], min(_POOL, len(self.train)))]
        some = self.train[:: 1 + len(self.train) // 1000]
        close, far = (
            (places[some] - places[self.near[some, rank]]).square().sum(dim=1)
            for rank in (self.near.shape[1] // 10, -1)
        )
        # By how fast distance grows with rank: in many dimensions the distances themselves differ little.
        self.temperature = _SOFTNESS * max(float((far - close).mean()), 1e-3)


class Similarity(Goal, OwnRate):
    """In a batch of small neighbourhoods, softmax(−distance²) of the codes is to match that of the rows."""

    learning_rate = 0.02

    def __init__(self, rows: Neighbourhoods) -> None:
        super().__init__()
        self.rows = rows
        self.steps = min(3000, 100 + len(rows.train) // 5)
        self._checked = self._around(rows.held_out[:: 1 + len(rows.held_out) // (3 * _ANCHORS)])

    def attach(self, channel: Channel) -> None:
        self.prefixes = channel.prefixes
        self.sharpness = nn.Parameter((10 / torch.tensor(self.prefixes, dtype=torch.float)).log())

    @torch.no_grad()
    def initialise(self, body: nn.Module, head: nn.Linear, channel: Channel) -> None:
        """Start from the linear map that best gives the rows' principal components."""
        some = self.rows.train[:: 1 + len(self.rows.train) // 4000]
        hidden = in_chunks(body.eval(), self.rows.features[some])
        wanted = _turned_components(self.rows.places[some], (*channel.budget.dims, head.out_features))
        centre = hidden.mean(dim=0)
        head.weight.copy_(_ridge((hidden - centre).double(), wanted.double()).T)
        head.bias.copy_(-head.weight @ centre)

    def batch(self) -> Batch:
        rows, device = self.rows, self.rows.train.device
        chosen = self._around(rows.train[torch.randint(len(rows.train), (_ANCHORS,), device=device)])
        if rows.features is not rows.places:
            return self._batch(rows.features[chosen], rows.places[chosen])
        # A step along the line between two neighbours makes a new row, which cannot be learned by heart.
        one, other = rows.near[chosen, torch.randint(rows.near.shape[1], (2, len(chosen)), device=device)]
        stride = _STRIDE * torch.rand(len(chosen), 1, device=device)
        places = rows.places[chosen].addcmul_(stride, rows.places[one] - rows.places[other])
        return self._batch(places, places)

    def validation(self) -> Batch:
        return self._batch(self.rows.features[self._checked], self.rows.places[self._checked])

    def judge(self, encode: Callable[[Tensor], Tensor]) -> Verdict:
        rows, recalls = self.rows, []
        codes, truth = encode(rows.features), rows.near[rows.held_out, :NEIGHBOURS]
        for dims in self.prefixes:
            found = nearest(codes[rows.held_out, :dims], codes[rows.train, :dims], truth.shape[1])
            recalls.append(overlap(rows.train[found], truth))
        return Verdict(recalls[-1], -sum(math.log(recall + 0.01) for recall in recalls) / len(recalls))

    def _around(self, anchors: Tensor) -> Tensor:
        near = self.rows.near[anchors]
        picks = torch.rand(near.shape, device=near.device).argsort(dim=1)[:, :_FROM_EACH]
        chosen: Tensor = torch.unique(torch.cat([anchors, near.gather(1, picks).flatten()]))
        return chosen

    def _batch(self, features: Tensor, places: Tensor) -> Batch:
        itself = torch.eye(len(places), device=places.device) * _FAR
        wanted = (_closeness(places) / self.rows.temperature - itself).softmax(dim=1)

        def loss(codes: Tensor) -> Tensor:
            widths = zip(self.prefixes, (self.sharpness / 2).exp(), strict=True)
            found = (_closeness(codes[:, :dims] * gain) - itself for dims, gain in widths)
            return torch.stack([functional.cross_entropy(each, wanted) for each in found]).mean()

        return Batch(features, loss)


def _closeness(x: Tensor) -> Tensor:
    """−distance² between all rows, less a constant in each row that a softmax ignores."""
    return torch.addmm(-x.square().sum(dim=1), 2 * x, x.T)


def _turned_components(places: Tensor, ends: tuple[int, ...]) -> Tensor:
    """Principal components, turned at random within each width's block to suit one quantiser step."""
    places = places - places.mean(dim=0)
    components = places @ torch.svd_lowrank(places, min(ends[-1] + 16, *places.shape), niter=4)[2]
    blocks = []
    for start, end in pairwise(sorted({0, *ends})):
        block = components[:, start:end] if end <= components.shape[1] else components
        blocks.append(block @ nn.init.orthogonal_(block.new_empty(block.shape[1], end - start)))
    return torch.cat(blocks, dim=1) / blocks[0].std().clamp(min=1e-6)


def _ridge(x: Tensor, y: Tensor) -> Tensor:
    """Weights for x · w ≈ y, from whichever of the two equal forms has the smaller matrix."""
    is_wide = x.shape[1] > x.shape[0]
    gram = x @ x.T if is_wide else x.T @ x
    gram.diagonal().add_(1e-2 * gram.trace() / x.shape[1] + 1e-9)
    weights: Tensor = x.T @ torch.linalg.solve(gram, y) if is_wide else torch.linalg.solve(gram, x.T @ y)
    return weights
