"""A code that keeps each row's nearest neighbours, without labels."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from dropneck_training.bottlenecks.channel import Channel
from dropneck_training.fitting import OwnRate
from dropneck_training.networks.apply import in_chunks
from dropneck_training.objectives.goal import Batch, Goal, Verdict
from dropneck_training.scoring.neighbours import nearest, overlap

P = dict(A=64, K=8, pool=48, tau=0.4, mix=1.0, local=0.0, init=1.2, rot=1)
_FAR = 1e4


class Neighbourhoods:
    """Training and validation rows, with each one's nearest training rows. It is costly, and made once."""

    def __init__(self, features: Tensor, places: Tensor, held_out: Tensor) -> None:
        """`places` are the rows in the search space; `features` are what the extractor sees of them."""
        self.features, self.places = features, places
        self.train, self.held_out = (~held_out).nonzero()[:, 0], held_out.nonzero()[:, 0]
        self.near = self.train[nearest(places, places[self.train], min(P["pool"], len(self.train)))]
        some = self.train[:: 1 + len(self.train) // 1000]
        close, far = (self.near[some, at] for at in (self.near.shape[1] // 10, -1))
        gaps = (places[some] - places[far]).square().sum(dim=1) - (places[some] - places[close]).square().sum(
            dim=1
        )
        # From how fast distance grows with rank, since the distances themselves differ little in high dimensions.
        self.temperature = P["tau"] * max(float(gaps.mean()), 1e-6)


class Similarity(Goal, OwnRate):
    """In a batch of small neighbourhoods, softmax(−distance²) of the codes is to match that of the rows."""

    learning_rate = 0.02

    def __init__(self, rows: Neighbourhoods) -> None:
        super().__init__()
        self.rows = rows
        self.steps = min(4000, 100 + len(rows.train) // 4)
        self._validation = self._around(rows.held_out[: 2 * P["A"]])

    def attach(self, channel: Channel) -> None:
        self.prefixes = channel.prefixes
        self.sharpness = nn.Parameter((3 / torch.tensor(self.prefixes, dtype=torch.float)).log())

    @torch.no_grad()
    def initialise(self, body: nn.Module, head: nn.Linear) -> None:
        """The linear map that best gives the rows' principal components."""
        some = self.rows.train[:: 1 + len(self.rows.train) // 4000]
        hidden, places = in_chunks(body.eval(), self.rows.features[some]), self.rows.places[some]
        centre, places = hidden.mean(dim=0), places - places.mean(dim=0)
        axes = torch.linalg.svd(places, full_matrices=False).Vh[: self.prefixes[-1] // P["rot"]]
        turn = torch.nn.init.orthogonal_(places.new_empty(len(axes), head.out_features))
        if self.rows.features is self.rows.places:
            weight = torch.zeros_like(head.weight)
            weight[:, : places.shape[1]] = (axes.T @ turn).T
            weight *= P["init"] / (places @ axes.T @ turn).std()
        head.weight.copy_(weight)
        head.bias.copy_(-weight @ centre)

    def batch(self) -> Batch:
        rows = self.rows
        anchors = rows.train[torch.randint(len(rows.train), (P["A"],), device=rows.train.device)]
        chosen = self._around(anchors)
        features, places = rows.features[chosen], rows.places[chosen]
        if rows.features is rows.places and P["mix"]:
            # Steps along the differences between neighbours make new rows, so the code cannot learn these by heart.
            a, b = rows.near[
                chosen, torch.randint(rows.near.shape[1], (2, len(chosen)), device=chosen.device)
            ]
            features = places = places + (places_all := rows.places)[a].sub_(places_all[b]).mul_(
                P["mix"] * torch.rand(len(chosen), 1, device=chosen.device)
            )
        return self._batch(chosen, features, places)

    def validation(self) -> Batch:
        chosen = self._validation
        return self._batch(chosen, self.rows.features[chosen], self.rows.places[chosen])

    def judge(self, encode: Callable[[Tensor], Tensor]) -> Verdict:
        rows = self.rows
        codes = in_chunks(encode, rows.features)
        truth = rows.near[rows.held_out, :10]
        found = (
            nearest(codes[rows.held_out, :dims], codes[rows.train, :dims], truth.shape[1])
            for dims in self.prefixes
        )
        recalls = [overlap(rows.train[each], truth) for each in found]
        return Verdict(recalls[-1], -sum(math.log(recall + 0.01) for recall in recalls) / len(recalls))

    def _around(self, anchors: Tensor) -> Tensor:
        near = self.rows.near[anchors]
        picks = torch.rand(near.shape, device=near.device).argsort(dim=1)[:, : P["K"] - 1]
        return torch.cat([anchors, near.gather(1, picks).flatten()]).unique()

    def _batch(self, chosen: Tensor, features: Tensor, places: Tensor) -> Batch:
        itself = torch.eye(len(chosen), device=chosen.device) * _FAR
        wanted = (_closeness(places, 1 / self.rows.temperature) - itself).softmax(dim=1)

        def loss(codes: Tensor) -> Tensor:
            widths = zip(self.prefixes, self.sharpness.exp(), strict=True)
            found = (_closeness(codes[:, :dims], sharpness) - itself for dims, sharpness in widths)
            return torch.stack([functional.cross_entropy(each, wanted) for each in found]).mean()

        return Batch(features, loss)


def _closeness(x: Tensor, sharpness: Tensor | float) -> Tensor:
    """−sharpness · distance² between all rows, less a constant in each row that a softmax ignores."""
    return torch.addmm(-sharpness * x.square().sum(dim=1), 2 * sharpness * x, x.T)
