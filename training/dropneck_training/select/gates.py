"""One Drop-Bottleneck gate for each column, or group of columns, trained with a small network behind it."""

from dataclasses import replace
from typing import Any, Self

import torch
from numpy.typing import NDArray
from torch import Tensor

from dropneck.model.columns import SOFT_LIMIT
from dropneck_training.bottlenecks.drop import BUDGET_TEMPERATURE, DropBottleneck, falling_budget
from dropneck_training.data import Unit
from dropneck_training.network_sizes import between, for_gates
from dropneck_training.nn.fitting import Learner, fit
from dropneck_training.nn.layers import BatchedMLP
from dropneck_training.training_data import Columns, TrainingData


class Gates(Learner):
    """Trains several independent copies of the gates at once, under a `budget` or else under `beta`.

    `budget` is each optional unit's price and the total to spend, as `ColumnBudget.prices` gives them.
    """

    def __init__(
        self,
        data: TrainingData,
        budget: tuple[NDArray[Any], float] | None,
        copies: int = 1,
        trains_on: Tensor | None = None,
        beta: float = 0.0,
        effort: float = 1.0,
    ) -> None:
        super().__init__()
        settings, count = for_gates(data, copies), len(data.optional)
        self.data, self.beta, self.goal = data, beta, None
        self.settings = settings = replace(settings, steps=round(settings.steps * effort))
        encoder, features = data.encoded(range(data.columns), settings.bins)
        gates = torch.from_numpy(data.unit_of_column).to(data.device)[encoder.owner]
        self.gate_of_feature = None if gates.tolist() == list(range(count)) else gates
        """Which gate masks each feature, or `None` if feature i has gate i."""
        self.gate = DropBottleneck(count, 0.1 if budget is None else BUDGET_TEMPERATURE, copies)
        self.gate.slow_down_for(settings.steps)
        if budget is not None:
            self.total = int(self.gate.prices.copy_(torch.from_numpy(budget[0])).sum()) or 1
            self.goal = min(budget[1], self.total)
        self.fall = between(data, 0.7, 0.9)
        """The share of the steps over which the budget falls. The rest let the last gates settle."""
        self.network = BatchedMLP(
            copies, [encoder.width, *settings.hidden, data.labels.width], settings.dropout
        )
        if trains_on is None:
            trains_on = torch.ones(copies, data.rows, dtype=torch.bool, device=data.device)
        self._batches = data.labels.batches(features, trains_on, settings)
        self._paying = [unit.columns[0] for unit in data.optional]  # a group pays for its entropy once
        self.to(data.device)

    def loss(self, progress: float) -> Tensor:
        if self.goal is not None:
            self.gate.set_budget(falling_budget(self.total, self.goal, progress / self.fall))
        batch = next(self._batches)
        loss = batch.loss(self.network(self._masked(batch.features))).sum()
        if self.beta:
            # Without the clip, a missing date's extreme value would squeeze all real dates into one bin.
            scaled = self.data.scaled[batch.rows][:, self._paying].clamp(min=-SOFT_LIMIT - 1)
            loss = loss + self.beta * self.gate.rate(scaled).sum()
        return loss

    def learn(self, stage: str = "Choosing columns") -> Self:
        fit(self, self.settings, stage)
        return self

    def kept(self) -> Columns:
        """The columns that the first copy keeps, together with the required ones."""
        return self.data.with_required(self._units(self.gate.kept[0, 0].nonzero()[:, 0]))

    def by_probability(self) -> list[list[Unit]]:
        """For each copy, the optional units, with the most open gate first."""
        return list(map(self._units, self.gate.logits[:, 0].argsort(dim=-1, stable=True)))

    def by_survival(self) -> list[list[Unit]]:
        """For each copy, the optional units, starting with the one whose gate closed last."""
        return list(map(self._units, self.gate.order[:, 0]))

    def _units(self, gates: Tensor) -> list[Unit]:
        return [self.data.optional[at] for at in gates.tolist()]

    def _masked(self, features: Tensor) -> Tensor:
        mask = self.gate.relaxed_mask((len(features),))
        if self.gate_of_feature is None:
            return features * mask
        if self.data.required:  # required columns share one more gate, which is always open
            mask = torch.cat([mask, self.gate.scale.expand(-1, len(features), 1)], dim=-1)
        # With rows on the last axis, indexing copies contiguous memory, which is several times quicker.
        return (mask.mT.contiguous().index_select(1, self.gate_of_feature) * features.T.contiguous()).mT
