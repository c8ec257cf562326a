"""A code from which a small decoder predicts the label."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from dropneck_training.bottlenecks.channel import Channel
from dropneck_training.networks.layers import Widen
from dropneck_training.objectives.examples import Examples
from dropneck_training.objectives.goal import Batch, Goal, Verdict
from dropneck_training.objectives.labelled import Labelled
from dropneck_training.scoring.metrics import main_score

_EPOCHS = 35
_HIDDEN = 128
_NOISE = 1.2
"""The reach of uniform noise on features of unit variance: a standard deviation of 0.7."""
_SMOOTHING = 0.1


class Predict(Goal):
    def __init__(
        self, objective: Labelled, train: Examples, held_out: Examples, size: int, regularised: bool
    ) -> None:
        """`regularised` adds noise to the features and softens the labels."""
        super().__init__()
        self.objective, self.examples, self.held_out = objective, train, held_out
        self.size, self.regularised = size, regularised
        self.gain = 1.0
        self.steps = min(6000, 400 + _EPOCHS * len(train.targets) // size)

    def attach(self, channel: Channel) -> None:
        outputs, widen = self.objective.outputs, Widen(channel.outputs, _HIDDEN)
        self.last = nn.Linear(widen.width, outputs)
        self.network = nn.Sequential(widen, self.last)
        masks = torch.arange(channel.outputs) < torch.tensor(channel.prefixes)[:, None, None]
        self.masks = masks.to(self.examples.features.device)

    def batch(self) -> Batch:
        rows = torch.randint(len(self.examples.targets), (self.size,), device=self.masks.device)
        features, targets = self.examples.features[rows], self.examples.targets[rows]
        if self.regularised:
            features += torch.empty_like(features).uniform_(-_NOISE, _NOISE)
        return Batch(features, lambda codes: self._loss(codes, targets))

    def validation(self) -> Batch:
        rows = self.held_out
        return Batch(rows.features, lambda codes: self._loss(codes, rows.targets))

    def judge(self, encode: Callable[[Tensor], Tensor]) -> Verdict:
        outputs, targets = self.network(encode(self.held_out.features) * self.masks), self.held_out.targets
        losses = self.objective.losses(outputs * self.objective.calibration(outputs, targets), targets)
        score = main_score(self.objective.answers(outputs[-1]), targets.cpu().numpy())
        return Verdict(score, float((losses.mean(dim=1) + 0.01).log().mean()))

    def relevance(self, codes: Tensor, y: NDArray[Any]) -> float:
        """H(Y) + E log q(y | code). For an amount it takes Y to be Gaussian."""
        objective, targets = self.objective, self.objective.targets(y).to(codes.device)
        left = objective.losses(self.network(codes) * self.gain, targets).mean()
        return float(objective.nats(objective.blind_loss(targets)) - objective.nats(left))

    @torch.no_grad()
    def close_validation(self, encode: Callable[[Tensor], Tensor]) -> bool:
        train, held_out = self.examples, self.held_out
        outputs = self.network(encode(held_out.features) * self.masks)
        self.gain = self.objective.calibration(outputs, held_out.targets)
        if self.regularised:  # otherwise only the validation rows stood between the network and overfitting
            features = torch.cat([train.features, held_out.features])
            self.examples = Examples(features, torch.cat([train.targets, held_out.targets]))
        return self.regularised

    @torch.no_grad()
    def decoder(self) -> nn.Module:
        last = deepcopy(self.last)
        last.weight.mul_(self.gain)
        last.bias.mul_(self.gain)
        return nn.Sequential(self.network[0], last, self.objective.link())

    def _loss(self, codes: Tensor, targets: Tensor) -> Tensor:
        """The mean over the widths of a nested code."""
        outputs = self.network(codes * self.masks)
        losses = self.objective.losses(outputs, targets)
        if self.regularised:
            losses = losses + _SMOOTHING * self.objective.sureness(outputs, targets)
        return self.objective.nats(losses.mean(dim=1)).mean()
