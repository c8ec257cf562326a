"""A scalar code for similarity. It is linear, since a hidden layer learns its training subject by heart.

The classic linear codes compete with a trained one on validation rows, so it does no worse than they do.
"""

import math
from copy import deepcopy
from dataclasses import replace
from functools import cache, cached_property
from typing import Self

import torch
from torch import Tensor, nn

from dropneck.train_options import MAX_BYTES, TrainOptions
from dropneck_training.bottlenecks.base import Budget, UniformQuantiser
from dropneck_training.bottlenecks.scalar import ScalarBottleneck
from dropneck_training.data import Split
from dropneck_training.heads.similarity import Similarity, rotated_axes
from dropneck_training.network_sizes import for_code
from dropneck_training.nn.fitting import Learner, Settings, fit
from dropneck_training.nn.graph import Networks
from dropneck_training.nn.layers import UnitLength, in_chunks
from dropneck_training.progress import report_progress
from dropneck_training.smallest import bytes_note, doubling, smallest_enough
from dropneck_training.training_data import TrainingData

_DEPTHS = (4, 2, 1, 3, 8)
_ITQ_ROUNDS = 30
_MAX_QUERIES = 1000
_STEPS, _LEARNING_RATE = 800, 1e-3
_SHARPNESS = (1.5, 4.5)  # of the tanh that stands in for a sign, at the start and the end of training


class Projection:
    """Rotated principal components, or a map that training has moved from those to keep more neighbours."""

    def __init__(self, data: TrainingData, budget: Budget, encoder: nn.Sequential) -> None:
        assert isinstance(data.objective, Similarity)
        self.data, self.budget, self.encoder, self.objective = data, budget, encoder, data.objective
        values = encoder(data.features[:: 1 + data.rows // 2048]).detach()
        self.spread = float(values.square().mean().sqrt()) or 1.0
        ranges = (UniformQuantiser(budget.bits, self.spread * 1.1**power) for power in range(-4, 26))
        self.quantiser = min(ranges, key=lambda each: float((each.rounded(values) - values).square().mean()))

    @classmethod
    def principal(cls, data: TrainingData, budget: Budget) -> Self:
        known = data.features[~data.validates]
        centre = known.mean(dim=0)
        axes = rotated_axes(known - centre, budget.dims, _ITQ_ROUNDS if budget.bits == 1 else 0)
        linear = nn.Linear(*axes.shape)
        linear.weight.data, linear.bias.data = axes.T.contiguous(), -centre @ axes
        return cls(data, budget, nn.Sequential(linear))

    def at_unit_length(self) -> "Projection":
        """Rows lose more or less of their length with the other components, so keep only their angles."""
        return Projection(self.data, self.budget, nn.Sequential(*self.encoder, UnitLength("float32")))

    def trained(self) -> "Projection":
        settings = for_code(self.data, False)
        settings = replace(settings, steps=min(settings.steps, _STEPS), learning_rate=_LEARNING_RATE)
        learner = _Trainee(self, settings)
        fit(learner, settings, "Training the code")
        return Projection(self.data, self.budget, learner.encoder)

    @cached_property
    @torch.no_grad()
    def recalls(self) -> list[float]:
        """On validation rows, at each width, with the queries that a search would use."""
        rows = self.data.validates.nonzero()[:_MAX_QUERIES, 0]
        values = in_chunks(self.encoder, self.data.features)
        codes = self.quantiser.rounded(values)
        queries = (codes if self.budget.is_fixed and self.budget.bits == 1 else values)[rows]
        return [self.objective.recall(rows, queries[:, :dims], codes[:, :dims]) for dims in self.budget.dims]

    def networks(self) -> Networks:
        code = self.budget.code(self.budget.dims[-1], self.quantiser.levels, "l2")
        encoder = nn.Sequential(self.data.extractor.front, self.encoder).cpu()
        return Networks(self.data.inputs, code, encoder, self.quantiser)

    def bounds(self, test: Split) -> dict[str, float]:
        """None: its rate is its size, and there is no label to be relevant to."""
        return {}


class _Trainee(Learner):
    def __init__(self, start: Projection, settings: Settings) -> None:
        super().__init__()
        data, self._bits = start.data, start.budget.bits
        self.encoder, self.network = (
            deepcopy(start.encoder),
            data.objective.network(ScalarBottleneck(start.budget), 0),
        )
        self._batches = data.objective.batches(data.features, ~data.validates[None], settings)
        self._step, self._spread = start.quantiser.step, start.spread
        self.to(data.device)

    def loss(self, progress: float) -> Tensor:
        batch = next(self._batches)
        values = self.encoder(batch.features) / self._spread
        if self._bits == 1:
            values = torch.tanh(values * (_SHARPNESS[0] + (_SHARPNESS[1] - _SHARPNESS[0]) * progress))
        else:  # only the stored side of a search is rounded, so each side here gets half of that variance
            values = values + (torch.rand_like(values) - 0.5) * self._step / self._spread / math.sqrt(2)
        return batch.loss(self.network(values)).mean()


def fit_projection(data: TrainingData, options: TrainOptions) -> tuple[Projection, list[str]]:
    """The trained code, and a note if its size was searched for."""

    @cache
    def classic(widths: tuple[int, ...]) -> Projection:
        report_progress(f"Trying {widths[-1]} bytes", 0)
        depths = [options.bits] if options.bits else _DEPTHS
        return _best(
            [Projection.principal(data, Budget(bits, widths, is_fixed=bool(options.bits))) for bits in depths]
        )

    widths, notes = options.widths, list[str]()
    if not widths:
        most, wanted = min(MAX_BYTES, data.features.shape[1]), 1 - options.tolerance
        size = smallest_enough(doubling(1, most), lambda size: classic((size,)).recalls[0] >= wanted, 1 / 4)
        widths, (recall,) = (size,), classic((size,)).recalls
        evidence = f"a recall of {recall:.3f} in validation"
        notes = [bytes_note(size, recall >= wanted, options.tolerance, "the full rows", evidence)]
    starts = [classic(widths)]
    if data.inputs.source == "array" and starts[0].budget.bits > 1:
        starts.append(starts[0].at_unit_length())
    return _best([*starts, starts[-1].trained()]), notes


def _best(candidates: list[Projection]) -> Projection:
    return max(candidates, key=lambda each: sum(each.recalls))
