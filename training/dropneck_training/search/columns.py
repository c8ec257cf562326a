"""Choosing columns: one Drop-Bottleneck gate a column, trained with a small network behind it."""

from dataclasses import replace
from functools import partial
from typing import Self

import torch
from torch import Tensor

from dropneck.errors import OptionError
from dropneck.evaluation.metrics import Estimate
from dropneck.model.columns import SOFT_LIMIT
from dropneck.train_options import TrainOptions
from dropneck_training.bottlenecks.drop import BUDGET_TEMPERATURE, DropBottleneck, falling_budget
from dropneck_training.compute import in_parallel
from dropneck_training.nn.fitting import Learner, fit
from dropneck_training.nn.layers import BatchedMLP
from dropneck_training.progress import report_progress
from dropneck_training.search.ensemble import Ensemble, best_of
from dropneck_training.search.settings import between, for_comparing, for_gates, restarts
from dropneck_training.search.sizes import doubling, smallest_enough
from dropneck_training.search.swaps import MAX_SWAPPED_COLUMNS, MAX_SWAPPED_ROWS, Swapper
from dropneck_training.search.training_data import QUICK_ROWS, Columns, TrainingData

Curve = dict[int, Estimate]
"""The cross-validated score at some numbers of columns."""

_GATE_TRAVEL = 130
"""The gates' learning rate times the steps, at most. Faster ones settle before the network has learned."""
_SHORTLIST = 4
"""With many rows, a short first round keeps this many times the budget, so that the long one is cheap."""
_CURVE_FOLDS = 3


def choose_columns(data: TrainingData, options: TrainOptions) -> tuple[Columns, Curve, list[str]]:
    """The columns; and if their number was searched for, the curve and a note."""
    if options.keep is not None:
        return _best_columns(data, options.keep), {}, []
    if not data.optional:
        return data.required, {}, []
    if options.beta is not None:
        return _Gates(data, None, beta=options.beta).learn().kept()[0], {}, []
    sizes = SizeCurve(data)
    size, reference = sizes.fewest_within(options.tolerance)
    note = (
        f"Chose {size} as the fewest columns within {options.tolerance:g} of the model on "
        f"{'all' if reference == data.columns else 'the best'} {reference}: "
        f"{sizes.at(size).score:.3f} against {sizes.at(reference).score:.3f} on validation rows."
    )
    return _best_columns(data, size), sizes.curve, [note]


def _best_columns(data: TrainingData, keep: int) -> Columns:
    if keep > data.columns:
        raise OptionError(f"--keep is {keep}, and the number of usable columns is {data.columns}")
    if keep == data.columns:
        return tuple(range(keep))
    if keep == len(data.required):
        return data.required
    shortlist = tuple(range(data.columns))
    if (size := round(between(data, data.columns, _SHORTLIST * keep))) <= data.columns / 2:
        shortlist = _Gates(data, size, effort=0.25).learn().kept()[0]
        data = data.only(shortlist)
    candidates = list(dict.fromkeys(_Gates(data, keep, restarts(data)).learn().kept()))
    if keep <= MAX_SWAPPED_COLUMNS and data.rows <= MAX_SWAPPED_ROWS:
        report_progress("Swapping columns", 0)
        swapper = Swapper(data)
        candidates += in_parallel([partial(swapper.refine, start) for start in candidates], data.device)
    return tuple(shortlist[at] for at in best_of(data, candidates))


class _Gates(Learner):
    """Several copies at once. `keep` counts the required columns; without it, `beta` decides."""

    def __init__(
        self,
        data: TrainingData,
        keep: int | None,
        copies: int = 1,
        trains_on: Tensor | None = None,
        beta: float = 0.0,
        effort: float = 1.0,
    ) -> None:
        super().__init__()
        settings = for_gates(data, copies)
        self.data, self.beta = data, beta
        self.settings = settings = replace(settings, steps=round(settings.steps * effort))
        self.goal = None if keep is None else keep - len(data.required)
        self.free = torch.tensor(data.optional)
        encoder, features = data.encoded(range(data.columns), settings.bins)
        self.gate_of_feature = self._gates_of(encoder.owner)
        self.gate = DropBottleneck(len(self.free), 0.1 if keep is None else BUDGET_TEMPERATURE, copies)
        self.gate.learning_rate = min(self.gate.learning_rate, _GATE_TRAVEL / settings.steps)
        self.fall = between(data, 0.7, 0.9)
        """The share of the steps over which the budget falls. The rest let the last gates settle."""
        self.network = BatchedMLP(
            copies, [encoder.width, *settings.hidden, data.labels.width], settings.dropout
        )
        if trains_on is None:
            trains_on = torch.ones(copies, data.rows, dtype=torch.bool, device=data.device)
        self._batches = data.labels.batches(features, trains_on, settings)
        self.to(data.device)

    def loss(self, progress: float) -> Tensor:
        if self.goal is not None:
            self.gate.set_budget(falling_budget(len(self.free), self.goal, progress / self.fall))
        batch = next(self._batches)
        loss = batch.loss(self.network(self._masked(batch.features))).sum()
        if self.beta:
            # Clipped, or a missing date's far value would squeeze all real dates into one bin.
            scaled = self.data.scaled[batch.rows][:, self.free].clamp(min=-SOFT_LIMIT - 1)
            loss = loss + self.beta * self.gate.rate(scaled).sum()
        return loss

    def learn(self, stage: str = "Choosing columns") -> Self:
        fit(self, self.settings, stage)
        return self

    def kept(self) -> list[Columns]:
        masks = self.gate.kept.squeeze(1).cpu()
        return [tuple(sorted([*self.data.required, *self.free[mask].tolist()])) for mask in masks]

    def orders(self) -> list[list[int]]:
        """All columns, best first: the longer one survived the falling budget, the better."""
        return [
            [*self.data.required, *self.free[order].tolist()] for order in self.gate.order.squeeze(1).cpu()
        ]

    def _gates_of(self, owner: Tensor) -> Tensor | None:
        """Each feature's gate, or `None` if they match one to one. Required columns get one past the last."""
        gate_of_column = torch.full((self.data.columns,), len(self.free))
        gate_of_column[self.free] = torch.arange(len(self.free))
        gates = gate_of_column[owner.cpu()]
        return None if torch.equal(gates, torch.arange(len(self.free))) else gates.to(owner.device)

    def _masked(self, features: Tensor) -> Tensor:
        mask = self.gate.relaxed_mask((len(features),))
        if self.gate_of_feature is None:
            return features * mask
        if self.data.required:
            mask = torch.cat([mask, self.gate.scale.expand(-1, len(features), 1)], dim=-1)
        # With rows last, indexing copies whole runs, which is several times quicker, and so is its gradient.
        return (mask.mT.contiguous().index_select(1, self.gate_of_feature) * features.T.contiguous()).mT


class SizeCurve:
    """Each fold ranks the columns without the rows that then score it, so noise cannot pass for signal."""

    def __init__(self, data: TrainingData, effort: float = 1.0) -> None:
        self.data = data = data.sample(QUICK_ROWS)
        self._effort = effort
        self._held_out = data.held_out(_CURVE_FOLDS)
        self._orders = [[*data.required, *data.optional]] * _CURVE_FOLDS
        if len(data.optional) > 1:
            gates = _Gates(data, len(data.required) + 1, _CURVE_FOLDS, ~self._held_out, effort=effort)
            self._orders = gates.learn("Ranking columns").orders()
        smallest = max(1, len(data.required))
        self._sizes = sorted({*doubling(smallest, min(data.columns, 128 * smallest)), data.columns})
        scores = in_parallel([partial(self._score, size) for size in self._sizes], data.device)
        self.curve: Curve = dict(zip(self._sizes, scores, strict=True))

    def at(self, size: int) -> Estimate:
        if size not in self.curve:
            self.curve[size] = self._score(size)
        return self.curve[size]

    def fewest_within(self, tolerance: float) -> tuple[int, int]:
        """The smallest size that is within `tolerance` of the reference, and the reference's size.

        That is all the columns, unless noisy ones hurt so much that fewer clearly win.
        """
        peak = max(self._sizes, key=lambda size: self.at(size).score - self.at(size).error)
        fewer_win = self.at(peak).score - 2 * self.at(peak).error > self.at(self.data.columns).score
        reference = peak if fewer_win else self.data.columns
        goal = self.at(reference).score - tolerance
        return smallest_enough(self._sizes, lambda size: self.at(size).score >= goal, 1 / 16), reference

    def _score(self, size: int) -> Estimate:
        sets = [tuple(sorted(order[:size])) for order in self._orders]
        ensemble = Ensemble(
            self.data, sets, self._held_out, for_comparing(self.data, size, len(sets), self._effort)
        )
        return ensemble.learn(f"Trying {size} of the columns").cross_validated()
