"""An extractor, a channel and a goal, trained together."""

from typing import Self, cast

import torch
from torch import Tensor, nn

from dropneck.model.codes import Quantiser
from dropneck.model.inputs import Inputs
from dropneck_training.bottlenecks.channel import Channel, Narrowing, Servable
from dropneck_training.export.graphs import Networks
from dropneck_training.extractors import Extractor
from dropneck_training.fitting import Learner, Schedule, fit, seeded
from dropneck_training.networks.apply import in_chunks
from dropneck_training.networks.layers import Clip, rows_of
from dropneck_training.objectives.goal import Goal, Verdict

_WEIGHT_DECAY = 0.05
_PILOT_EFFORT = 0.25
_CODE_LIMIT = 256.0


class Compressor(Learner):
    def __init__(self, extractor: Extractor, channel: Channel, goal: Goal, device: torch.device) -> None:
        super().__init__()
        self.extractor, self.goal, self.device = extractor, goal, device
        self._is_polishing = False
        self.body = extractor.body()
        self._attach(nn.Linear(extractor.width, channel.inputs), channel)
        goal.initialise(self.body, self.head, channel)

    def forward(self, features: Tensor) -> Tensor:
        """The channel's input."""
        values: Tensor = self.head(self.body(features))
        return values

    def loss(self, progress: float) -> Tensor:
        self.channel.advance(progress)
        batch = self.goal.batch()
        values = self(batch.features)
        return batch.loss(self.channel(values)) + self.channel.penalty(values)

    def validation_loss(self) -> Tensor | None:
        if isinstance(self.channel, Narrowing) or self._is_polishing:
            return None
        batch = self.goal.validation()
        values = in_chunks(self, batch.features)
        with seeded(0, self.device):  # the same noise at every check, so that only the weights differ
            return batch.loss(self.channel(values)) + self.channel.beta * self.channel.rate(values)

    def learn(self, stage: str) -> Self:
        """A full training. Where it is safe, it ends with a short run on the validation rows too."""
        self._fit_channels(stage, 1.0)
        if self.goal.close_validation(self.deterministic):
            self._is_polishing = True
            fit(self, Schedule(self.goal.steps // 3, self.extractor.rate / 2, _WEIGHT_DECAY), stage)
        return self

    def pilot(self, stage: str) -> Verdict:
        """A quarter of a training, to compare recipes by."""
        self._fit_channels(stage, _PILOT_EFFORT)
        with torch.no_grad():
            return self.goal.judge(self.deterministic)

    def _fit_channels(self, stage: str, effort: float) -> None:
        self.fit_channel(stage, effort)
        if isinstance(self.channel, Narrowing):
            self.narrow(self.channel)
            self.fit_channel(stage, effort)

    def fit_channel(self, stage: str, effort: float = 1.0) -> None:
        """Train with the present channel, for its share of the steps."""
        steps = round(self.goal.steps * effort * self.channel.effort)
        fit(self, Schedule(steps, self.extractor.rate, _WEIGHT_DECAY, patience=8), stage)

    def narrow(self, channel: Narrowing) -> None:
        """Cut the units that `channel` dropped out of the extractor."""
        kept, successor = channel.narrowed()
        self._attach(rows_of(self.head, kept), successor)

    @torch.no_grad()
    def deterministic(self, features: Tensor) -> Tensor:
        """What the decoder will get from the served code."""
        served = self._servable().served()
        levels = served.rounder(in_chunks(self, features)[:, : served.reads])
        quantiser = cast(Quantiser, served.code.quantiser)
        read: Tensor = served.reader(quantiser.low + quantiser.step * levels)
        return read

    def networks(self, inputs: Inputs) -> Networks:
        served, decoder = self._servable().served(), self.goal.decoder()
        encoder = nn.Sequential(
            self.extractor.front, self.body, rows_of(self.head, torch.arange(served.reads))
        )
        if decoder is not None:
            decoder = nn.Sequential(Clip(_CODE_LIMIT), served.reader, decoder).cpu()
        return Networks(inputs, served.code, encoder.cpu(), served.rounder, decoder)

    def _attach(self, head: nn.Linear, channel: Channel) -> None:
        self.head, self.channel = head, channel
        self.goal.attach(channel)
        self.to(self.device)

    def _servable(self) -> Servable:
        if not isinstance(self.channel, Servable):
            raise RuntimeError("the compressor has not finished learning")
        return self.channel
