"""Cross-entropy, which leaves the probabilities calibrated however unequal the classes are."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.linalg import helmert
from torch import Tensor, nn

from dropneck.model.heads import ClassificationHead
from dropneck_training.heads.base import HeadLoss

_MIN_VOTE = 0.02  # added to each vote, so that a row with no neighbour of its class has a finite loss
_MAX_LOG_TEMPERATURE = math.log(5)
_SHARPNESS, _SHARP_SHARE = 10.0, 0.3


class ClassificationLoss(HeadLoss):
    takes_mixup = True

    def __init__(self, head: ClassificationHead, y: NDArray[Any]) -> None:
        self.width = head.width

    def targets(self, y: NDArray[Any]) -> Tensor:
        return torch.tensor(y, dtype=torch.float)

    def losses(self, outputs: Tensor, targets: Tensor, label_smoothing: float = 0.0) -> Tensor:
        logs = outputs.log_softmax(dim=-1)
        own = logs.gather(-1, targets.long().expand(outputs.shape[:-1]).unsqueeze(-1)).squeeze(-1)
        return -(own + label_smoothing * logs.mean(dim=-1) if label_smoothing else own)

    def distillation_losses(self, outputs: Tensor, teacher: Tensor) -> Tensor:
        """The KL divergence, plus a share of the one between sharpened logits, which settles close calls."""
        sharp = _divergences(outputs * _SHARPNESS, teacher * _SHARPNESS)
        return _divergences(outputs, teacher) + _SHARP_SHARE * sharp

    def nats(self, mean_loss: Tensor) -> Tensor:
        return mean_loss

    def baseline_loss(self, targets: Tensor) -> Tensor:
        entropy: Tensor = torch.special.entr(targets.long().bincount() / len(targets)).sum()
        return entropy

    def vote_losses(self, shares: Tensor, votes: Tensor, targets: Tensor) -> Tensor:
        right = (votes == targets[:, None]).float()
        return -((right[:, None] @ shares).squeeze(1) + _MIN_VOTE).log()

    def link(self) -> nn.Module:
        return nn.Softmax(dim=-1)

    def contrasts(self) -> NDArray[Any]:
        return np.asarray(helmert(self.width))

    def inverse_temperature(self, outputs: Tensor, targets: Tensor) -> float:
        """Temperature scaling, by bisection on the loss's slope.

        The labels are smoothed by one row's worth, so that making no mistakes does not lead to certainty.
        """
        smoothing = 1 / (len(targets) + 1)
        own = outputs.gather(-1, targets.long().expand(outputs.shape[:-1]).unsqueeze(-1))
        wanted = (own.mean() + smoothing * outputs.mean()) / (1 + smoothing)
        low, high = -_MAX_LOG_TEMPERATURE, _MAX_LOG_TEMPERATURE
        for _ in range(7):
            middle = (low + high) / 2
            expected = ((outputs * math.exp(middle)).softmax(dim=-1) * outputs).sum(dim=-1).mean()
            low, high = (low, middle) if expected > wanted else (middle, high)
        return math.exp((low + high) / 2)


def _divergences(logits: Tensor, teacher: Tensor) -> Tensor:
    logs = teacher.log_softmax(dim=-1)
    return (teacher.softmax(dim=-1) * (logs - logits.log_softmax(dim=-1))).sum(dim=-1)
