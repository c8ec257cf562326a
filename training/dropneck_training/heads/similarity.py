"""A code that keeps each row's nearest neighbours, without labels."""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from dropneck.evaluation.recall import NEIGHBOURS, nearest, overlap
from dropneck_training.bottlenecks import Bottleneck
from dropneck_training.heads.base import Batch, Objective, Validation
from dropneck_training.nn.fitting import OwnLearningRate, Settings
from dropneck_training.nn.layers import in_chunks, principal_axes

MAX_ROWS = 20_000
"""The most rows to train on, because the time to find every row's neighbours grows with their square."""

_ANCHORS, _FROM_EACH, _POOL = 64, 7, 48
"""A batch is 64 rows, each with 7 of its 48 nearest. Its cost grows with the square of its size."""
_SOFTNESS = 0.3  # scales the softmax's temperature; lower weighs the very nearest rows more, and is noisier
_STRIDE = 0.3  # the largest random move of a row; a longer one would take it out of its neighbourhood
_FAR = 1e4


class Similarity(Objective):
    """Within batches of small neighbourhoods, the codes' softmax(−distance²) learns to match the rows'."""

    takes_noise = False

    def __init__(self, points: Tensor, held_out: Tensor) -> None:
        """`points` are the rows in the search space. Rows in the mask `held_out` are never neighbours."""
        self.points, self.train = points, (~held_out).nonzero()[:, 0]
        self.near = self._nearest(points, points, min(_POOL, len(self.train)))
        some = self.train[:: 1 + len(self.train) // 1000]
        close, far = (
            (points[some] - points[self.near[some, rank]]).square().sum(dim=1)
            for rank in (self.near.shape[1] // 10, -1)
        )
        # The temperature follows how fast distance grows with rank, and not the distances themselves, which
        # in many dimensions are all nearly equal.
        self.temperature = _SOFTNESS * max(float((far - close).mean()), 1e-3)

    def steps(self, rows: int, batch: int) -> int:
        return min(3000, 100 + rows // 5)

    def network(self, bottleneck: Bottleneck, layers: int) -> nn.Module:
        return _InverseTemperature(bottleneck.prefixes, bottleneck.outputs)

    @torch.no_grad()
    def initialise(
        self, body: nn.Module, projection: nn.Linear, features: Tensor, ends: tuple[int, ...]
    ) -> None:
        """Start from the linear map that best gives the rows' principal components."""
        some = self.train[:: 1 + len(self.train) // 4000]
        hidden = in_chunks(body.eval(), features[some])
        centred = self.points[some] - self.points[some].mean(dim=0)
        wanted = centred @ rotated_axes(centred, ends)
        centre = hidden.mean(dim=0)
        projection.weight.copy_(_ridge((hidden - centre).double(), wanted.double()).T)
        projection.bias.copy_(-projection.weight @ centre)

    def batches(self, features: Tensor, trains_on: Tensor, settings: Settings) -> Iterator[Batch]:
        device = features.device
        while True:
            rows = self._around(self.train[torch.randint(len(self.train), (_ANCHORS,), device=device)])
            if features is not self.points:
                yield self._batch(rows, features[rows], self.points[rows])
                continue
            # Each row moves a little along the difference of two of its neighbours, so it cannot be
            # memorised.
            one, other = self.near[rows, torch.randint(self.near.shape[1], (2, len(rows)), device=device)]
            stride = _STRIDE * torch.rand(len(rows), 1, device=device)
            moved = features[rows].addcmul_(stride, features[one] - features[other])
            yield self._batch(rows, moved, moved)

    def validation_batch(self, features: Tensor, rows: Tensor) -> Batch:
        rows = self._around(rows[:: 1 + len(rows) // (3 * _ANCHORS)])
        return self._batch(rows, features[rows], self.points[rows])

    def validate(self, network: nn.Module, codes: Callable[[Tensor], Tensor], rows: Tensor) -> Validation:
        every = network(codes(torch.arange(len(self.points), device=rows.device)))
        recalls = [self.recall(rows, each[rows], each) for each in every]
        return Validation(recalls[-1], -sum(math.log(recall + 0.01) for recall in recalls) / len(recalls))

    def recall(self, rows: Tensor, queries: Tensor, codes: Tensor) -> float:
        """The recall when the held-out `rows` search the `codes` of all rows, with the vectors `queries`."""
        truth = self.near[rows, :NEIGHBOURS]
        return overlap(self._nearest(queries, codes, truth.shape[1]).cpu().numpy(), truth.cpu().numpy())

    def _nearest(self, queries: Tensor, rows: Tensor, count: int) -> Tensor:
        found = nearest(queries.cpu().numpy(), rows[self.train].cpu().numpy(), count)
        return self.train[torch.from_numpy(found).to(rows.device)]

    def _around(self, anchors: Tensor) -> Tensor:
        """The rows of a batch: the anchors, and a few random neighbours of each."""
        near = self.near[anchors]
        picks = torch.rand(near.shape, device=near.device).argsort(dim=1)[:, :_FROM_EACH]
        chosen: Tensor = torch.unique(torch.cat([anchors, near.gather(1, picks).flatten()]))
        return chosen

    def _batch(self, rows: Tensor, features: Tensor, points: Tensor) -> Batch:
        itself = torch.eye(len(points), device=points.device) * _FAR
        wanted = (_closeness(points) / self.temperature - itself).softmax(dim=1)

        def loss(codes: Tensor) -> Tensor:
            return torch.stack(
                [functional.cross_entropy(_closeness(each) - itself, wanted) for each in codes]
            )

        return Batch(rows, features, loss)


class _InverseTemperature(OwnLearningRate):
    """(rows, code) to (widths, rows, code), each width at a learned scale, its later values zeroed."""

    learning_rate = 0.02
    masks: Tensor

    def __init__(self, prefixes: tuple[int, ...], dims: int) -> None:
        super().__init__()
        sizes = torch.tensor(prefixes)[:, None, None]
        self.log_square = nn.Parameter((10 / sizes).log())
        self.register_buffer("masks", (torch.arange(dims) < sizes).float())

    def forward(self, codes: Tensor) -> Tensor:
        return codes * self.masks * (self.log_square / 2).exp()


def _closeness(x: Tensor) -> Tensor:
    """−distance² between all rows, less a constant in each row that a softmax ignores."""
    return torch.addmm(-x.square().sum(dim=1), 2 * x, x.T)


def rotated_axes(points: Tensor, ends: tuple[int, ...], rounds: int = 0) -> Tensor:
    """A (dims, max(ends)) map from centred points to their principal components, at about unit variance.

    `ends` are the numbers of values at each width of a nested code. The components between two ends are
    rotated together, so that one quantiser step suits them all. The rotation starts at random, and then turns
    towards the corners of a cube for `rounds` (iterative quantisation: Gong and Lazebnik, 2011).
    """
    axes, sample, blocks = principal_axes(points, max(ends)), points[:: 1 + len(points) // 8192], []
    for start, end in pairwise(sorted({0, *ends})):
        own = axes[:, start:end] if end <= axes.shape[1] else axes
        components, rotation = sample @ own, nn.init.orthogonal_(own.new_empty(own.shape[1], end - start))
        for _ in range(rounds):
            left, _, right = torch.linalg.svd(components.T @ (components @ rotation).sign(), False)
            rotation = left @ right
        blocks.append(own @ rotation)
    return torch.cat(blocks, dim=1) / (sample @ blocks[0]).std().clamp(min=1e-6)


def _ridge(x: Tensor, y: Tensor) -> Tensor:
    """Weights for x · w ≈ y, from whichever of the two equal forms has the smaller matrix."""
    is_wide = x.shape[1] > x.shape[0]
    gram = x @ x.T if is_wide else x.T @ x
    gram.diagonal().add_(1e-2 * gram.trace() / x.shape[1] + 1e-9)
    weights: Tensor = x.T @ torch.linalg.solve(gram, y) if is_wide else torch.linalg.solve(gram, x.T @ y)
    return weights
