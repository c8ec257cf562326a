"""A scalar code for search, from a linear map. A hidden layer would overfit the subject of the training rows.

The classic linear codes compete with a trained one on validation rows, so the result is never behind them
there.
"""

import math
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor, nn

from dropneck.train_options import MAX_BYTES, TrainOptions
from dropneck_training.bottlenecks.base import Budget, UniformQuantiser
from dropneck_training.bottlenecks.scalar import ScalarBottleneck
from dropneck_training.codes.base import CodeMethod, FittedCode, SizeSearch
from dropneck_training.heads import similarity
from dropneck_training.heads.similarity import Similarity, rotated_axes
from dropneck_training.network_sizes import for_code
from dropneck_training.nn.fitting import Learner, Settings, fit
from dropneck_training.nn.graph import Networks
from dropneck_training.nn.layers import UnitLength, in_chunks
from dropneck_training.progress import report_progress
from dropneck_training.smallest import doubling
from dropneck_training.training_data import TrainingData

_DEPTHS = (4, 2, 1, 3, 8)  # the bits a value to try; of two that tie, the earlier wins
_ITQ_ROUNDS = 30
_MAX_QUERIES = 1000
_STEPS, _LEARNING_RATE = 800, 1e-3
_SHARPNESS = (1.5, 4.5)
"""Training replaces a bit's sign function with tanh(sharpness · x). The sharpness rises over this range."""


class ProjectionMethod(CodeMethod):
    def __init__(self, data: TrainingData, options: TrainOptions) -> None:
        super().__init__(data.sample(similarity.MAX_ROWS), options)
        self._classic_codes: dict[tuple[int, ...], Projection] = {}

    @staticmethod
    def suits(data: TrainingData, options: TrainOptions) -> bool:
        asks_for_network = options.bottleneck != "drop" or options.beta is not None or data.module is not None
        return not data.heads and not asks_for_network

    def fit(self, widths: tuple[int, ...]) -> "Projection":
        starts = [self._classic(widths)]
        if self.data.inputs.has_one_unit and starts[0].budget.bits > 1:
            starts.append(starts[0].at_unit_length())
        return _best([*starts, starts[-1].trained()])

    def size_search(self) -> SizeSearch:
        return SizeSearch(
            doubling(1, min(MAX_BYTES, self.data.features.shape[1])),
            lambda size: self._classic((size,)).recalls[0],
            1.0,
            "the full rows",
            describe=lambda found: f"a recall of {found:.3f} in validation",
        )

    def _classic(self, widths: tuple[int, ...]) -> "Projection":
        """The untrained code of principal components, at the bits a value that give the best recall."""
        if widths not in self._classic_codes:
            report_progress(f"Trying {widths[-1]} bytes", 0)
            bits = self.options.bits
            budgets = [Budget.of(bits, widths)] if bits else [Budget(each, widths) for each in _DEPTHS]
            self._classic_codes[widths] = _best([Projection.principal(self.data, each) for each in budgets])
        return self._classic_codes[widths]


class Projection(FittedCode):
    """A linear map and its quantiser: rotated principal components, or a map trained from them."""

    def __init__(self, data: TrainingData, budget: Budget, encoder: nn.Sequential) -> None:
        assert isinstance(data.objective, Similarity)
        self.data, self.budget, self.encoder, self.objective = data, budget, encoder, data.objective
        values = encoder(data.features[:: 1 + data.rows // 2048]).detach()
        self.spread = float(values.square().mean().sqrt()) or 1.0
        # Of many ranges for the quantiser, take the one with the least squared error.
        quantisers = (UniformQuantiser(budget.bits, self.spread * 1.1**power) for power in range(-4, 26))
        self.quantiser = min(
            quantisers, key=lambda each: float((each.rounded(values) - values).square().mean())
        )

    @classmethod
    def principal(cls, data: TrainingData, budget: Budget) -> Self:
        known = data.features[~data.validates]
        centre = known.mean(dim=0)
        axes = rotated_axes(known - centre, budget.dims, _ITQ_ROUNDS if budget.bits == 1 else 0)
        linear = nn.Linear(*axes.shape)
        linear.weight.data, linear.bias.data = axes.T.contiguous(), -centre @ axes
        return cls(data, budget, nn.Sequential(linear))

    def at_unit_length(self) -> "Projection":
        """The same map with its outputs scaled to length 1.

        Dropping components shortens some rows more than others, which distorts distances more than angles.
        """
        return Projection(self.data, self.budget, nn.Sequential(*self.encoder, UnitLength("float32")))

    def trained(self) -> "Projection":
        settings = for_code(self.data, False)
        settings = replace(settings, steps=min(settings.steps, _STEPS), learning_rate=_LEARNING_RATE)
        learner = _ProjectionLearner(self, settings)
        fit(learner, settings, "Training the code")
        return Projection(self.data, self.budget, learner.encoder)

    @cached_property
    @torch.no_grad()
    def recalls(self) -> list[float]:
        """The recall at each width, with validation rows as the queries."""
        rows = self.data.validates.nonzero()[:_MAX_QUERIES, 0]
        values = in_chunks(self.encoder, self.data.features)
        codes = self.quantiser.rounded(values)
        # A search by Hamming distance has to round its queries too. Any other search leaves them as they are.
        by_hamming = self.budget.is_fixed and self.budget.bits == 1
        queries = codes[rows] if by_hamming else values[rows]
        return [self.objective.recall(rows, queries[:, :dims], codes[:, :dims]) for dims in self.budget.dims]

    def networks(self) -> Networks:
        code = self.budget.code(self.budget.dims[-1], self.quantiser.levels, "l2")
        encoder = nn.Sequential(self.data.extractor.front, self.encoder).cpu()
        return Networks(self.data.inputs, code, encoder, self.quantiser)


class _ProjectionLearner(Learner):
    """Trains a copy of a projection's map to keep neighbours, with a smooth substitute for rounding."""

    def __init__(self, start: Projection, settings: Settings) -> None:
        super().__init__()
        data, self._bits = start.data, start.budget.bits
        self.encoder = deepcopy(start.encoder)
        self.network = data.objective.network(ScalarBottleneck(start.budget), 0)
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


def _best(candidates: list[Projection]) -> Projection:
    return max(candidates, key=lambda each: sum(each.recalls))
