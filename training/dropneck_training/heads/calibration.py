"""Platt scaling for any number of classes, fitted to a head's answers for rows that it did not train on.

The logits become a · log p + b · log(base rate). With a = 1 and b = 0 nothing changes, and with a = 0 and
b = 1 every answer is the base rate, so on those rows the result is at least as good as either.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize
from torch import Tensor, nn

from dropneck_training.nn.graph import Graph

_FLOOR = 1e-20
_BOUNDS = (0.001, 5.0), (-5.0, 5.0)  # a stays above 0, so that rows keep their order
_BASE_RATE = np.array([0.001, 0.999])  # the a and b that answer with the base rate, but keep the rows' order


class Calibration(nn.Module):
    """(rows, classes) probabilities to calibrated ones."""

    def __init__(
        self,
        answers: NDArray[Any],
        y: NDArray[Any],
        base_rate: NDArray[Any],
        weights: NDArray[Any],
        is_flat: bool = False,
    ) -> None:
        """Fit to held-out `answers` and their labels `y`. With `is_flat`, answer with the base rate instead.

        The labels are smoothed as if one more row followed the base rate. Otherwise a head that made no
        mistake on these rows would claim to be certain.
        """
        super().__init__()
        logs, rates = torch.tensor(answers).clamp(min=_FLOOR).log(), torch.tensor(base_rate).float()
        log_rates, smoothing = rates.clamp(min=_FLOOR).log(), 1 / (int(np.count_nonzero(weights)) + 1)
        wanted = (smoothing * rates).repeat(len(y), 1)
        wanted[np.arange(len(y)), y.astype(int)] += 1 - smoothing
        shares = torch.tensor(weights)

        def loss_and_slopes(factors: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
            found = (float(factors[0]) * logs + float(factors[1]) * log_rates).log_softmax(dim=1)
            errors = found.exp() - wanted
            terms = -wanted * found, errors * logs, errors * log_rates
            loss, *slopes = (float((shares * term.sum(dim=1)).double().mean()) for term in terms)
            return loss, np.array(slopes)

        best = minimize(loss_and_slopes, np.array([1.0, 0.0]), jac=True, bounds=_BOUNDS, tol=1e-6)
        # Shrink the fit towards the base rate (James and Stein). With no signal at all, the likelihood-ratio
        # statistic is about 1, and then nothing of the fit is kept.
        statistic = 2 * np.count_nonzero(weights) * (loss_and_slopes(_BASE_RATE)[0] - best.fun)
        kept_share = 0 if is_flat else 1 - 1 / max(1, statistic)
        a, b = _BASE_RATE + (best.x - _BASE_RATE) * kept_share
        self.inverse_temperature, self.bias = float(a), float(b) * log_rates

    def forward(self, x: Tensor) -> Tensor:
        return (x.clamp(min=_FLOOR).log() * self.inverse_temperature + self.bias).softmax(dim=-1)

    def emit(self, graph: Graph, x: str) -> str:
        logits = graph.op("Mul", graph.op("Log", graph.op("Max", x, _FLOOR)), self.inverse_temperature)
        return graph.op("Softmax", graph.op("Add", logits, self.bias), axis=-1)
