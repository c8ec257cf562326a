"""The heads of a model whose code is its columns: for each target, the blend that validates best."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from dropneck.model.codes import FloatCode
from dropneck.model.heads import AnyHead
from dropneck_training.learners.blends import best_blend
from dropneck_training.learners.candidates import NETWORKS, CrossValidation, candidates
from dropneck_training.learners.validation import OutOfFold, validation_rows
from dropneck_training.network_sizes import between
from dropneck_training.nn.graph import Graph, HeldOut, Networks
from dropneck_training.select.columns import Selection
from dropneck_training.training_data import MAX_VALIDATION_ROWS, TrainingData

_MAX_OUTPUTS = 5000  # members × outputs; with thousands of classes, one long training beats five short ones


def fit_heads(
    data: TrainingData, selection: Selection, learners: Iterable[str]
) -> tuple[Networks, list[tuple[str, ...]]]:
    """The model on the selected columns, and for each target the learners whose mean its head is.

    Where selection bias matters, each fold chooses its own columns. Otherwise columns that fit the labels by
    chance would make the calibration overconfident.
    """
    kept = data.only(selection.columns)
    members = max(1, min(round(between(data, 5, 6)), _MAX_OUTPUTS // data.labels.width))
    folds = data.folds(members, min(0.2, MAX_VALIDATION_ROWS / data.rows))
    if selection.repeated_budget:
        columns = selection.columns
        setup = CrossValidation(data, selection.repeated(data, folds.trains), folds)
    else:
        columns, setup = tuple(range(kept.columns)), CrossValidation.on_all_columns(kept, folds)
    setup = setup._replace(is_quick=False)
    tried = candidates(setup, learners) or candidates(setup, [NETWORKS])
    late_rows = sum(map(len, validation_rows(data, folds.late)))
    heads, held_out, names = dict[AnyHead, nn.Module](), dict[str, HeldOut](), []
    for at, (head, loss) in enumerate(zip(kept.heads, kept.losses, strict=True)):
        own, outputs = kept.for_head(at), slice(*kept.labels.span(at))
        blend = best_blend(
            own,
            {name: OutOfFold(found.outputs[:, outputs], found.rows) for name, (found, _) in tried.items()},
        )
        served = nn.Sequential(
            _Average([tried[name].served(columns, at) for name in blend.names]), loss.link()
        )
        heads[head] = kept.extrapolating(served, loss)
        validated = blend.found
        if late_rows and head.kind == "regress":
            # Intervals must hold on later rows, which are harder to predict. The late folds' rows come last.
            validated = validated.take(slice(-late_rows, None))
        answers, rows = validated
        held_out |= own.answers(rows, kept.scaled[rows], answers)
        names.append(blend.names)
    code = FloatCode.of(kept.columns)
    return Networks(kept.inputs, code, kept.scaler, heads=heads, held_out=held_out), names


class _Average(nn.Module):
    def __init__(self, members: list[nn.Module]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(self, x: Tensor) -> Tensor:
        return torch.stack([member(x) for member in self.members]).mean(dim=0)

    def emit(self, graph: Graph, x: str) -> str:
        outputs = [graph.module(member, x) for member in self.members]
        return outputs[0] if len(outputs) == 1 else graph.op("Mean", *outputs)
