"""The objective of predicting labels. One network serves all heads, and each has a slice of its outputs."""

import math
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import normalize

from dropneck.arrays import Values
from dropneck.evaluation.metrics import Estimate, Influenced, mean_measure, mean_score
from dropneck.model.heads import Head
from dropneck_training.bottlenecks import Bottleneck
from dropneck_training.heads.base import Batch, HeadLoss, Objective, Validation
from dropneck_training.heads.classification import ClassificationLoss
from dropneck_training.heads.multilabel import MultilabelLoss
from dropneck_training.heads.regression import RegressionLoss
from dropneck_training.heads.threshold import with_best_threshold
from dropneck_training.nn.fitting import Settings
from dropneck_training.nn.layers import SkipLayer, Slice, noise, uniform

LOSSES: dict[str, Callable[[Any, NDArray[Any]], HeadLoss]] = {
    "classify": ClassificationLoss,
    "multilabel": MultilabelLoss,
    "regress": RegressionLoss,
}
"""Each is made from its head and its training labels."""

_EPOCHS = 35  # with noise, more epochs would still raise the score, but by less than its standard error
_MAX_STEPS = 6000
CODE_HEAD_UNITS = 128


class Supervised(Objective):
    """Its loss is the mean over the heads, each in nats."""

    takes_noise = True

    def __init__(
        self,
        heads: Sequence[Head],
        losses: Sequence[HeadLoss],
        y: NDArray[Any],
        device: torch.device,
        weights: NDArray[Any] | None = None,
    ) -> None:
        self.heads, self.losses, self.y, self._row_weights = heads, losses, y, weights
        self.targets = [
            loss.targets(own).nan_to_num(0).to(device) for loss, own in zip(losses, y.T, strict=True)
        ]
        shares = ~np.isnan(y.T) * (1.0 if weights is None else weights)
        self.weights = (
            torch.tensor(shares / shares.mean(axis=1, keepdims=True).clip(1e-300)).float().to(device)
        )
        """(heads, rows), of mean 1, and 0 where a label is missing."""
        self._is_even = weights is None and bool(shares.all())
        self.widths = [loss.width for loss in losses]
        self.width = sum(self.widths)
        self.scores = self.width - sum(head.kind == "classify" for head in heads)
        """How many numbers decide all the answers. A softmax ignores the mean of its logits."""

    def row_losses(self, outputs: Tensor, rows: Tensor, label_smoothing: float = 0.0) -> Tensor:
        """(members, rows, outputs) to (members, rows, heads), weighted."""
        parts = zip(self.losses, self.by_head(outputs), self.targets, strict=True)
        losses = torch.stack([loss.losses(own, y[rows], label_smoothing) for loss, own, y in parts], dim=-1)
        return losses if self._is_even else losses * self.weights.T[rows]

    def distillation_losses(self, outputs: Tensor, teacher: Tensor) -> Tensor:
        """(members, rows, outputs) and the teacher's (rows, outputs) to (members, rows, heads)."""
        parts = zip(self.losses, self.by_head(outputs), self.by_head(teacher), strict=True)
        return torch.stack([loss.distillation_losses(own, wanted) for loss, own, wanted in parts], dim=-1)

    def by_head(self, outputs: Tensor) -> tuple[Tensor, ...]:
        return torch.split(outputs, self.widths, dim=-1)

    def nats(self, losses: Tensor, weights: Tensor | None = None) -> Tensor:
        """(members, rows, heads) losses to each member's mean in nats. `weights` is (members, rows)."""
        if weights is None:
            means = losses.mean(dim=1)
        else:
            means = (losses * weights[..., None]).sum(dim=1) / weights.sum(dim=1, keepdim=True).clamp(min=1)
        each = [loss.nats(means[:, at]) for at, loss in enumerate(self.losses)]
        return each[0] if len(each) == 1 else torch.stack(each).mean(dim=0)

    def vote_loss(self, shares: Tensor, neighbours: Tensor, rows: slice) -> Tensor:
        """Each candidate's summed loss when `rows` are predicted by a vote of their `neighbours`.

        `shares` is each neighbour's weight in the vote, as (rows, neighbours, candidates).
        """
        each = []
        for loss, y, weights in zip(self.losses, self.targets, self.weights, strict=True):
            votes = shares if self._is_even else normalize(shares * weights[neighbours, None], p=1, dim=1)
            each.append(weights[rows] @ loss.vote_losses(votes, y[neighbours], y[rows]))
        return torch.stack(each).sum(dim=0)

    def links(self) -> list[nn.Module]:
        """For each head, from the network's outputs to what a user is told."""
        if len(self.losses) == 1:
            return [self.losses[0].link()]
        return [nn.Sequential(Slice(*self.span(at)), loss.link()) for at, loss in enumerate(self.losses)]

    def answers(self, outputs: Tensor) -> list[Values]:
        """Each head's probabilities or predicted numbers, from the network's (rows, outputs)."""
        return [link(outputs).cpu().numpy() for link in self.links()]

    def span(self, head: int) -> tuple[int, int]:
        """Where a head's outputs start and stop among the network's."""
        return sum(self.widths[:head]), sum(self.widths[: head + 1])

    def score(self, outputs: Tensor, rows: Tensor) -> Estimate:
        heads, answers, y, weights = self._scored(outputs, rows)
        return mean_score(heads, answers, y, weights=weights)

    def measure(self, outputs: Tensor, rows: Tensor) -> Influenced:
        """The main score with each row's influence on it, from which a paired standard error follows."""
        return mean_measure(*self._scored(outputs, rows))

    def _scored(
        self, outputs: Tensor, rows: Tensor
    ) -> tuple[list[Head], list[Values], Values, Values | None]:
        answers = self.answers(outputs)
        y, weights = self.y[rows.cpu().numpy()], self._row_weights
        weights = None if weights is None else weights[rows.cpu().numpy()]
        shares = self.weights[:, rows].cpu().numpy()
        return list(map(with_best_threshold, self.heads, answers, y.T, shares)), answers, y, weights

    def steps(self, rows: int, batch: int) -> int:
        return min(_MAX_STEPS, 400 + _EPOCHS * rows // batch)

    def network(self, bottleneck: Bottleneck, layers: int) -> nn.Module:
        return _CodeHeads(bottleneck, self.width, layers)

    def batches(self, features: Tensor, trains_on: Tensor, settings: Settings) -> Iterator[Batch]:
        pool = trains_on.any(dim=0).nonzero()[:, 0]
        weights = None if trains_on[:, pool].all() else trains_on.float()
        while True:
            rows = pool[torch.randint(len(pool), (settings.batch,), device=pool.device)]
            batch, mix = features.index_select(0, rows), None
            if settings.mixup:
                mix = torch.rand(len(rows), 1, device=rows.device).square_().mul_(settings.mixup)
                batch = batch.lerp(batch.roll(1, 0), mix)
            if settings.noise:
                batch += noise(uniform, settings.noise, batch.shape, batch.device)
            yield Batch(rows, batch, partial(self._loss, rows, weights, mix, settings.label_smoothing))

    def validation_batch(self, features: Tensor, rows: Tensor) -> Batch:
        return Batch(rows, features[rows], partial(self._loss, rows, None, None, 0.0))

    def validate(self, network: nn.Module, codes: Callable[[Tensor], Tensor], rows: Tensor) -> Validation:
        served = codes(rows)
        self.calibrate(network, served, rows)
        return self.validation(network(served) * cast(_CodeHeads, network).inverse_temperature, rows)

    def validation(self, outputs: Tensor, rows: Tensor) -> Validation:
        """The score and the loss of calibrated outputs, shaped (widths, rows, outputs)."""
        return Validation(self.score(outputs[-1], rows).score, self.log_of_loss(outputs, rows))

    def log_of_loss(self, outputs: Tensor, rows: Tensor) -> float:
        """The `Validation.loss` alone."""
        return float((self.row_losses(outputs, rows).mean(dim=1) + 0.01).log().mean())

    def calibrate(self, network: nn.Module, codes: Tensor, rows: Tensor) -> None:
        cast(_CodeHeads, network).inverse_temperature.copy_(self.inverse_temperatures(network(codes), rows))

    def inverse_temperatures(self, outputs: Tensor, rows: Tensor) -> Tensor:
        """For each output, the factor that calibrates (members, rows, outputs) on these held-out `rows`."""
        parts = zip(self.losses, self.by_head(outputs), self.targets, strict=True)
        factors = [
            loss.inverse_temperature(own[:, known], y[rows][known]) if known.any() else 1.0
            for (loss, own, y), known in zip(parts, self.weights[:, rows] > 0, strict=True)
        ]
        return self.for_each_output(outputs.new_tensor(factors))

    def for_each_output(self, by_head: Tensor) -> Tensor:
        """(heads,) to (outputs,), with each head's value repeated for all of its outputs."""
        return by_head.repeat_interleave(torch.tensor(self.widths, device=by_head.device))

    def outputs(self, network: nn.Module, codes: Tensor) -> Tensor:
        """All heads' calibrated (rows, outputs), before their links."""
        outputs: Tensor = cast(_CodeHeads, network).served()(codes)
        return outputs

    def served(self, network: nn.Module) -> list[nn.Module]:
        shared = cast(_CodeHeads, network).served()
        return [nn.Sequential(shared, link) for link in self.links()]

    def relevance(self, network: nn.Module, codes: Tensor, y: NDArray[Any]) -> float | None:
        """H(Y) + E log q(y | code), averaged over the heads. A numeric Y is assumed Gaussian, or gamma."""
        parts = zip(self.losses, self.by_head(self.outputs(network, codes)), y.T, strict=True)
        gains = []
        for head, (loss, outputs, labels) in zip(self.heads, parts, strict=True):
            if not (known := labels >= (0 if head.classes else -np.inf)).any():
                return None
            outputs, targets = outputs[known], loss.targets(labels[known]).to(codes.device)
            gains.append(
                loss.nats(loss.baseline_loss(targets)) - loss.nats(loss.losses(outputs, targets).mean())
            )
        return max(0.0, math.fsum(gains) / len(gains))

    def _loss(
        self,
        rows: Tensor,
        trains_on: Tensor | None,
        mix: Tensor | None,
        label_smoothing: float,
        outputs: Tensor,
    ) -> Tensor:
        losses = self.row_losses(outputs, rows, label_smoothing)
        weights = None if trains_on is None else trains_on[:, rows]
        if mix is not None:
            losses = losses.lerp(self.row_losses(outputs, rows.roll(1), label_smoothing), mix)
            if weights is not None:  # a blend of two rows counts only if the member may train on both
                weights = weights * weights.roll(1, 1)
        return self.nats(losses, weights)


class _CodeHeads(nn.Module):
    """(rows, code) to (widths, rows, outputs): each width of a nested code has its later values zeroed."""

    masks: Tensor
    inverse_temperature: Tensor

    def __init__(self, bottleneck: Bottleneck, outputs: int, layers: int) -> None:
        super().__init__()
        *widths, last = (bottleneck.outputs + CODE_HEAD_UNITS * depth for depth in range(layers + 1))
        self.hidden = nn.Sequential(*(SkipLayer(width, CODE_HEAD_UNITS) for width in widths))
        self.last = nn.Linear(last, outputs)
        masks = torch.arange(bottleneck.outputs) < torch.tensor(bottleneck.prefixes)[:, None, None]
        self.register_buffer("masks", masks.float())
        self.register_buffer("inverse_temperature", torch.ones(outputs))

    def forward(self, codes: Tensor) -> Tensor:
        outputs: Tensor = self.last(self.hidden(codes * self.masks))
        return outputs

    @torch.no_grad()
    def served(self) -> nn.Module:
        last = deepcopy(self.last)
        last.weight.mul_(self.inverse_temperature[:, None])
        last.bias.mul_(self.inverse_temperature)
        return nn.Sequential(self.hidden, last)
