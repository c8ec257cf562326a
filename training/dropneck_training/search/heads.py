"""The heads of a model whose code is its columns: linear, unless networks or trees are clearly better."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from dropneck.model.codes import FloatCode
from dropneck.model.heads import AnyHead
from dropneck_training.nn.graph import Graph, HeldOut, Networks
from dropneck_training.nn.layers import Slice
from dropneck_training.progress import report_progress
from dropneck_training.search.columns import Selection
from dropneck_training.search.ensemble import Ensemble
from dropneck_training.search.linear import LinearModels
from dropneck_training.search.settings import ROWS_FOR_NETWORKS, between, for_heads
from dropneck_training.search.training_data import MAX_VALIDATION_ROWS, TrainingData
from dropneck_training.search.trees import Trees, suits_trees
from dropneck_training.search.validation import OutOfFold, optimism, validation_rows

_MAX_OUTPUTS = 5000  # members × outputs; with thousands of classes, one long training beats five short ones
_MAX_LINEAR_OUTPUTS = 500_000  # rows × outputs; among more, it would take long and seldom win
_NETWORK_OPTIMISM = 3.0
"""In nats over all rows. Each member keeps its best step by the rows that then judge it."""
_TREES_MARGIN = 0.005
"""In nats a row. One network answers a held-out row, and their served mean does a little better."""


class _Candidate(NamedTuple):
    name: str
    found: OutOfFold
    served: Callable[[], nn.Module]
    """From the scaled columns to outputs. Only the winner's is fitted."""

    def of_head(self, start: int, stop: int) -> "_Candidate":
        if stop - start == self.found.outputs.shape[1]:
            return self
        found = self.found._replace(outputs=self.found.outputs[:, start:stop])
        return _Candidate(self.name, found, lambda: nn.Sequential(self.served(), Slice(start, stop)))

    def lead(self, other: "_Candidate", data: TrainingData) -> float:
        """In the score that is aimed at, in its own standard errors."""
        score, error = data.labels.score(*self.found)
        return (score - data.labels.score(*other.found).score) / error

    def replaces(self, simpler: "_Candidate", data: TrainingData, errors: float, margin: float) -> bool:
        """By the loss, which is steadier than a score; but not if the score falls."""
        return self.found.beats(simpler.found, data, errors, margin) and self.lead(simpler, data) > -0.5


def fit_heads(data: TrainingData, selection: Selection) -> tuple[Networks, list[str]]:
    """The model on the selected columns, and what kind of head each target got."""
    kept = data.only(selection.columns)
    members = max(1, min(round(between(data, 5, 6)), _MAX_OUTPUTS // data.labels.width))
    folds = data.held_out(members, min(0.2, MAX_VALIDATION_ROWS / data.rows))
    joint = _joint_candidates(data, kept, selection, folds)
    luck = optimism(data, kept.columns) if selection.repeat else 0.0
    heads, held_out, names = dict[AnyHead, nn.Module](), dict[str, HeldOut](), []
    ranges, stop = kept.encoded(range(kept.columns), 0)[0].cpu(), 0
    for at, (head, loss) in enumerate(zip(kept.heads, kept.losses, strict=True)):
        own, stop = kept.for_head(at), stop + loss.width
        simplest, networks = (each.of_head(stop - loss.width, stop) for each in (joint[0], joint[-1]))
        # A line's few gross errors widen the error of its loss, and so could hide that it is worse.
        is_better = networks.lead(simplest, own) > 2 or networks.replaces(
            simplest, own, float(data.rows < ROWS_FOR_NETWORKS), _NETWORK_OPTIMISM / data.rows
        )
        best = networks if is_better else simplest
        if suits_trees(own, folds) and (trees := _with_trees(own, folds, networks, best)):
            best = trees if trees.replaces(best, own, 2.0, luck + _TREES_MARGIN) else best
        served = nn.Sequential(best.served(), loss.link())
        heads[head] = loss.extrapolating(served, kept.scaler, ranges, kept.scaled)
        held_out |= own.answers(best.found.rows, kept.scaled[best.found.rows], best.found.outputs)
        names.append(best.name)
    code = FloatCode.of(kept.columns)
    return Networks(kept.inputs, code, kept.scaler, heads=heads, held_out=held_out), names


def _joint_candidates(
    data: TrainingData, kept: TrainingData, selection: Selection, folds: Tensor
) -> list[_Candidate]:
    """A linear head and networks, each for all targets at once.

    Where luck could flatter the columns, each fold chooses its own, or noise would calibrate as signal.
    """
    every, settings = [tuple(range(kept.columns))] * len(folds), for_heads(kept, len(folds))
    judged, sets = (data, [selection.repeat(~mask) for mask in folds]) if selection.repeat else (kept, every)
    ensemble = Ensemble(judged, sets, folds, settings).learn("Fitting the heads")

    @cache
    def networks() -> nn.Module:
        final = (
            Ensemble(kept, every, folds, settings).learn("Fitting the heads")
            if selection.repeat
            else ensemble
        )
        return final.served()

    @cache
    def line() -> nn.Module:
        return LinearModels(kept, every[:1], torch.zeros_like(folds[:1]), linear.penalty).served()

    candidates = [_Candidate("small networks", ensemble.out_of_fold(), networks)]
    if data.rows * data.labels.width > _MAX_LINEAR_OUTPUTS:
        return candidates
    linear = LinearModels(judged, sets, folds)
    return [_Candidate("a linear model", linear.out_of_fold(), line), *candidates]


def _with_trees(
    data: TrainingData, folds: Tensor, networks: _Candidate, rival: _Candidate
) -> _Candidate | None:
    """Trees, alone or averaged with the networks; or nothing, as soon as they trail on the folds so far."""
    encoder, features = data.encoded(range(data.columns), None)
    outputs, rounds = features.new_empty(0, data.labels.width), list[int]()
    for mask, rows in zip(folds, validation_rows(data, folds), strict=True):
        report_progress("Trying boosted trees", len(rounds) / len(folds))
        trees = Trees(data, features, ~mask, stops_by=mask)
        outputs, rounds = torch.cat([outputs, trees(features[rows])]), [*rounds, trees.rounds]
        theirs, so_far = (
            OutOfFold(*(part[: len(outputs)] for part in each.found)) for each in (networks, rival)
        )
        alone = OutOfFold(outputs, theirs.rows)
        found = min(alone, alone.blend(theirs), key=lambda each: each.nats(data))
        if not found.beats(so_far, data, errors=len(rounds) / len(folds)):
            return None

    def served() -> nn.Module:
        every_row = torch.ones_like(folds[0])
        final = nn.Sequential(encoder.cpu(), Trees(data, features, every_row, rounds=round(np.mean(rounds))))
        return final if found is alone else _Average(networks.served(), final)

    return _Candidate(
        "boosted trees" if found is alone else "boosted trees with small networks", found, served
    )


class _Average(nn.Module):
    def __init__(self, first: nn.Module, second: nn.Module) -> None:
        super().__init__()
        self.first, self.second = first, second

    def forward(self, x: Tensor) -> Tensor:
        mean: Tensor = (self.first(x) + self.second(x)) / 2
        return mean

    def emit(self, graph: Graph, x: str) -> str:
        return graph.op("Mean", graph.module(self.first, x), graph.module(self.second, x))
