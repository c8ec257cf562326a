"""Candidates' out-of-fold outputs, and when one is clearly better than a simpler one."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dropneck.arrays import Positions
from dropneck.evaluation.metrics import Estimate
from dropneck_training.training_data import MAX_VALIDATION_ROWS, Folds, TrainingData

_MAX_VALIDATION_OUTPUTS = 3_000_000  # rows × outputs; more would take longer than the training


class OutOfFold(NamedTuple):
    outputs: Tensor
    """(rows, outputs), as a network gives them. Each is from the member that left its row out."""
    rows: Tensor

    def losses(self, data: TrainingData) -> Tensor:
        """(rows, heads)."""
        return data.labels.row_losses(self.outputs[None], self.rows)[0]

    def nats(self, data: TrainingData) -> float:
        return float(data.labels.nats(self.losses(data)[None]))

    def blend(self, other: "OutOfFold") -> "OutOfFold":
        return OutOfFold((self.outputs + other.outputs) / 2, self.rows)

    def take(self, rows: slice) -> "OutOfFold":
        return OutOfFold(self.outputs[rows], self.rows[rows])

    def repeated(self, times: int) -> "OutOfFold":
        return OutOfFold(self.outputs.repeat(times, 1), self.rows.repeat(times))

    def parts(self, count: int) -> list["OutOfFold"]:
        return list(map(OutOfFold, self.outputs.chunk(count), self.rows.chunk(count)))

    def score(self, data: TrainingData) -> Estimate:
        return data.labels.score(*self)

    def lead(self, other: "OutOfFold", data: TrainingData) -> Estimate:
        """Its main score less the other's, with the standard error of that difference."""
        gain = data.labels.measure(*self).minus(data.labels.measure(*other))
        return Estimate(gain.score, gain.error(self.units(data), counted=np.ones(len(self.rows), bool)))

    def beats(self, other: "OutOfFold", data: TrainingData, errors: float = 1.0, margin: float = 0.0) -> bool:
        """Whether its loss is lower by `errors` standard errors of the difference, plus `margin` nats."""
        gains = (other.losses(data) - self.losses(data)).sum(dim=1).double().cpu().numpy()
        sure = gains.sum() - errors * np.linalg.norm(np.bincount(self.units(data), gains - gains.mean()))
        return bool(sure > 0 and (other.nats(data) - self.nats(data)) * sure / gains.sum() > margin)

    def units(self, data: TrainingData) -> Positions:
        """Each row's cluster for standard errors: its group, or else the row itself with its repeats."""
        rows, groups = self.rows.cpu().numpy(), data.split.groups
        return np.unique(rows if groups is None else groups[rows], return_inverse=True)[1]


def validation_rows(data: TrainingData, folds: Folds) -> list[Tensor]:
    """For each member, the rows that it is validated on."""
    most = min(MAX_VALIDATION_ROWS, _MAX_VALIDATION_OUTPUTS // data.labels.width)
    rows = [torch.nonzero(mask)[:, 0] for mask in folds.validates]
    return [each[:: 1 + (len(each) - 1) // most] for each in rows]


def optimism(data: TrainingData, kept: int) -> float:
    """The selection bias: the nats a row that `kept` columns seem to gain if all columns are noise.

    The best of m noise columns raises the log-likelihood by about log m (Foster and George, 1994).
    """
    free, chosen = data.columns - len(data.required), kept - len(data.required)
    return math.log(math.comb(free, chosen)) / data.rows
