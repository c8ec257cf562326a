"""Ridge and logistic regression. They are the simplest heads, and they compare the F-test with the lasso."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize
from torch import Tensor, nn

from dropneck_training.learners.validation import OutOfFold, validation_rows
from dropneck_training.training_data import Columns, Folds, TrainingData

_PENALTIES = 0.1, 0.5, 2.5, 12.0, 60.0, 300.0
"""Each is 1 / C in scikit-learn's logistic regression, on standardised columns."""
_USUAL_PENALTY = 2.5
_ROWS_FOR_ONE_PENALTY = 100  # with this many rows for each feature, the penalty hardly matters
_MIN_STRAIGHT_ROWS = 200  # with fewer rows one outlier could set a slope, so numbers stay softly clipped
_ITERATIONS = 60
_MAX_PRODUCTS = 1e10  # multiplications in the forward passes of one fit; past it, iterations are cut


class LinearModels:
    """Member m reads the columns `sets[m]`, and trains on its own fold's rows.

    All members and all penalties are fitted as one optimisation problem, and the best penalty is kept.
    scikit-learn's models are not used, because they cannot minimise a head's own loss.
    """

    def __init__(
        self, data: TrainingData, sets: Sequence[Columns], folds: Folds, penalty: float | None = None
    ) -> None:
        self.data, self._folds = data, folds
        self.encoder, features, reads = data.encoded_sets(
            sets, 0, "linear" if data.rows >= _MIN_STRAIGHT_ROWS else "network"
        )
        self._centre = features.mean(dim=0)
        # The limit keeps a rare category's feature small.
        self._scale = 1 / features.std(dim=0).clamp(min=0.5)
        self._features = (features - self._centre) * self._scale
        choices = [penalty] if penalty else self._penalties_to_try(reads)
        weights = self._fit(torch.tensor(choices, device=data.device), reads)
        best = 0
        if len(choices) > 1:
            best = int(np.argmin([self._out_of_fold(each).nats(data) for each in weights]))
        self.penalty, self._weights = choices[best], weights[best]

    @classmethod
    def on_all_rows(cls, data: TrainingData, penalty: float) -> nn.Module:
        """Fit one model on every row, and return a module from all the scaled columns to its outputs."""
        every_row = torch.ones(1, data.rows, dtype=torch.bool, device=data.device)
        return cls(data, [tuple(range(data.columns))], Folds(every_row, ~every_row), penalty)._served()

    def out_of_fold(self) -> OutOfFold:
        return self._out_of_fold(self._weights)

    @torch.no_grad()
    def _served(self) -> nn.Module:
        weights = self._weights[0, :, 1:] * self._scale
        layer = nn.Linear(self.encoder.width, self.data.labels.width)
        layer.weight.copy_(weights)
        layer.bias.copy_(self._weights[0, :, 0] - weights @ self._centre)
        return nn.Sequential(self.encoder, layer).cpu()

    def _penalties_to_try(self, reads: Tensor) -> Sequence[float]:
        """All of them, if the penalty matters and trying them is affordable."""
        matters = self.data.rows < _ROWS_FOR_ONE_PENALTY * reads.sum(dim=-1).max()
        products = len(_PENALTIES) * len(reads) * self._features.numel() * self.data.labels.width
        return _PENALTIES if matters and products < _MAX_PRODUCTS / _ITERATIONS else [_USUAL_PENALTY]

    def _out_of_fold(self, weights: Tensor) -> OutOfFold:
        rows = validation_rows(self.data, self._folds)
        outputs = [_outputs(own, self._features[at]) for own, at in zip(weights, rows, strict=True)]
        return OutOfFold(torch.cat(outputs), torch.cat(rows))

    def _fit(self, penalties: Tensor, reads: Tensor) -> Tensor:
        """The weights, as (penalties, members, outputs, 1 + features), with each output's intercept first."""
        data, trains_on = self.data, self._folds.trains[..., None]
        shape = len(penalties), len(reads), data.labels.width, 1 + self.encoder.width
        penalty = nn.functional.pad(penalties[:, None, None, None].expand(-1, 1, 1, shape[-1] - 1), (1, 0))
        # Each weight is rescaled by the loss's curvature along it, so that all converge at the same speed.
        # The factor is 0 for a feature that the member does not read.
        unit = nn.functional.pad(reads, (1, 0), value=1) / (data.rows / 4 + penalty).sqrt()
        rows = torch.arange(data.rows, device=data.device)

        def loss(values: Tensor) -> Tensor:
            weights = values * unit
            losses = data.labels.row_losses(_outputs(weights, self._features), rows) * trains_on
            return losses.sum(dtype=torch.float64) + (penalty * weights.square()).sum() / 2

        start = torch.zeros(shape, device=data.device)
        iterations = max(15, min(_ITERATIONS, int(_MAX_PRODUCTS / (start.numel() * data.rows))))
        return minimised(loss, start, iterations) * unit


@torch.enable_grad()
def minimised(loss: Callable[[Tensor], Tensor], start: Tensor, iterations: int, tol: float = 1e-5) -> Tensor:
    """Run L-BFGS. It stops early once a step lowers `loss` by less than the share `tol`."""

    def as_tensor(values: NDArray[np.float64]) -> Tensor:
        return torch.tensor(values, dtype=torch.float, device=start.device).view(start.shape)

    def loss_and_slopes(values: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        leaf = as_tensor(values).requires_grad_()
        found = loss(leaf)
        return found.item(), torch.autograd.grad(found, leaf)[0].double().cpu().numpy().ravel()

    first = start.double().cpu().numpy().ravel()
    found = minimize(
        loss_and_slopes, first, jac=True, method="L-BFGS-B", tol=tol, options={"maxiter": iterations}
    )
    return as_tensor(found.x)


def _outputs(weights: Tensor, features: Tensor) -> Tensor:
    """(…, rows, outputs). Rows lie last in memory, where a softmax over few classes is much quicker."""
    return (weights[..., 1:] @ features.T + weights[..., :1]).mT
