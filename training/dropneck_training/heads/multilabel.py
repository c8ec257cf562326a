"""A set of labels: the sum of each label's cross-entropy, its calibration, and its thresholds."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import expit
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, softplus

from dropneck.evaluation.metrics import measure
from dropneck.model.label_sets import MultilabelHead
from dropneck_training.heads.base import HeadLoss
from dropneck_training.nn.graph import Graph

_TEMPERATURES = 5.0 ** np.linspace(-1, 1, 21)
_SHARPNESS = 3.0
_NEWTON_STEPS = 25
_PULL = 2.0  # how strongly a label's calibration is held to that of all labels, in nats
_LEAST = 1e-7  # float32 cannot tell a probability that is closer to 1 than this from 1
_MAX_LOGIT = -math.log(_LEAST)
_PRIOR_ROWS = 20  # a label with fewer rows than this mostly takes the threshold of all labels


class MultilabelLoss(HeadLoss):
    """Binary cross-entropy. Each of its `targets` is the number of a set of labels in the head's list."""

    takes_mixup = True

    def __init__(self, head: MultilabelHead, y: NDArray[Any]) -> None:
        self.width = head.width
        self._table = torch.tensor(head.indicators(np.arange(len(head.sets.numbers))), dtype=torch.float)

    def targets(self, y: NDArray[Any]) -> Tensor:
        return torch.tensor(y, dtype=torch.float)

    def losses(self, outputs: Tensor, targets: Tensor, label_smoothing: float = 0.0) -> Tensor:
        return (softplus(outputs) - outputs * self._indicators(targets)).sum(dim=-1)

    def distillation_losses(self, outputs: Tensor, teacher: Tensor) -> Tensor:
        """The KL divergence, plus the one between sharpened logits, which settles the close calls."""
        return _divergences(outputs, teacher) + _divergences(outputs * _SHARPNESS, teacher * _SHARPNESS)

    def nats(self, mean_loss: Tensor) -> Tensor:
        return mean_loss

    def baseline_loss(self, targets: Tensor) -> Tensor:
        rates = self._indicators(targets).mean(dim=0)
        return binary_cross_entropy_with_logits(rates.logit(_LEAST), rates, reduction="sum")

    def vote_losses(self, shares: Tensor, votes: Tensor, targets: Tensor) -> Tensor:
        """The vote's squared error, computed from the products between the neighbours' errors."""
        errors = self._indicators(votes) - self._indicators(targets)[:, None]
        return (errors @ errors.mT @ shares * shares).sum(dim=1)

    def link(self) -> nn.Module:
        return nn.Sigmoid()

    def inverse_temperature(self, outputs: Tensor, targets: Tensor) -> float:
        return float(min(_TEMPERATURES, key=lambda each: float(self.losses(outputs * each, targets).mean())))

    def _indicators(self, targets: Tensor) -> Tensor:
        self._table = self._table.to(targets.device)
        return self._table[targets.long()]


def _divergences(logits: Tensor, teacher: Tensor) -> Tensor:
    return (softplus(logits) - softplus(teacher) - (logits - teacher) * teacher.sigmoid()).sum(dim=-1)


class LabelCalibration(nn.Module):
    """Platt scaling of each label. A label with few rows stays near the scaling that suits all together."""

    def __init__(self, answers: NDArray[Any], is_given: NDArray[np.bool_], weights: NDArray[Any]) -> None:
        """Fit to held-out (rows, labels) `answers`, and which labels those rows have."""
        super().__init__()
        logits = torch.tensor(answers).logit(_LEAST).double().numpy()
        y = (is_given * len(logits) + is_given.mean(axis=0)) / (len(logits) + 1)  # so that none is certain
        shares = np.broadcast_to(weights[:, None], logits.shape)
        shared = _platt(
            logits.reshape(-1, 1), y.reshape(-1, 1), shares.reshape(-1, 1), np.array([[1.0, 0.0]])
        )
        slopes, self.shifts = torch.tensor(_platt(logits, y, shares, shared.repeat(y.shape[1], 0)).T).float()
        self.slopes = slopes.clamp(min=1e-3)  # so that rows keep their order
        self.answers = self(torch.tensor(logits).float()).numpy()
        """The held-out answers, calibrated."""

    def forward(self, logits: Tensor) -> Tensor:
        return torch.sigmoid(logits.clamp(-_MAX_LOGIT, _MAX_LOGIT) * self.slopes + self.shifts)

    def emit(self, graph: Graph, x: str) -> str:
        logits = graph.op("Clip", x, -_MAX_LOGIT, _MAX_LOGIT)
        return graph.op("Sigmoid", graph.op("Add", graph.op("Mul", logits, self.slopes), self.shifts))

    def in_place_of_link(self, head: nn.Module) -> nn.Module:
        """`head` with this module in place of its final sigmoid.

        Calibration reads the logits, because float32 cannot recover those from probabilities near 0 or 1.
        """
        if isinstance(head, nn.Sigmoid):
            return self
        assert isinstance(head, nn.Sequential)
        *layers, last = head
        return nn.Sequential(*layers, self.in_place_of_link(last))


def _platt(logits: NDArray[Any], y: NDArray[Any], shares: NDArray[Any], prior: NDArray[Any]) -> NDArray[Any]:
    """(labels, 2) slopes and shifts, by damped Newton steps from the `prior`."""
    inputs, found = np.stack([logits, np.ones_like(logits)], axis=-1), prior.copy()
    for _ in range(_NEWTON_STEPS):
        chances = expit(np.einsum("rlk,lk->rl", inputs, found))
        slope = np.einsum("rl,rlk->lk", shares * (chances - y), inputs) + _PULL * (found - prior)
        curvature = np.einsum("rl,rlj,rlk->ljk", shares * chances * (1 - chances), inputs, inputs)
        step = np.linalg.solve(curvature + _PULL * np.eye(2), slope[..., None])[..., 0]
        found -= step / np.maximum(1, np.abs(step * [4, 1]).max(axis=1, keepdims=True))
    return found


def with_thresholds(
    head: MultilabelHead, outputs: NDArray[Any], y: NDArray[Any], weights: NDArray[Any]
) -> MultilabelHead:
    """The head with the thresholds that score best on these rows, by its metric or micro plus macro F1.

    For calibrated probabilities, F1 is highest at a threshold of half that F1 (Lipton and others, 2014).
    That estimate is far steadier than the best cut between a rare label's few rows.
    """
    outputs, hits = outputs[:, : head.width], head.indicators(y) * weights[:, None]
    shares = np.broadcast_to(weights[:, None], outputs.shape)
    shared = _best_f1(*(each.reshape(-1, 1) for each in (outputs, hits, shares))) / 2
    counts = np.count_nonzero(hits, axis=0)
    own = (counts * _best_f1(outputs, hits, shares) / 2 + _PRIOR_ROWS * shared) / (counts + _PRIOR_ROWS)
    tried = (
        np.broadcast_to(each, head.width).clip(0.01).round(3)
        for each in (shared, (shared + own) / 2, own, 0.5)
    )
    names = [head.metric] if head.metric else ["micro_f1", "macro_f1"]
    return max(
        (head.model_copy(update={"thresholds": tuple(each.tolist())}) for each in tried),
        key=lambda each: sum(measure(name, each, outputs, y, weights).score for name in names),
    )


def _best_f1(outputs: NDArray[Any], hits: NDArray[Any], shares: NDArray[Any]) -> NDArray[Any]:
    """Each column's highest F1 over all thresholds."""
    order = np.argsort(-outputs, axis=0)
    found, flagged = (np.take_along_axis(each, order, axis=0).cumsum(axis=0) for each in (hits, shares))
    return np.asarray((2 * found / (flagged + found[-1]).clip(1e-12)).max(axis=0))
