"""A linear probe: ridge or logistic regression on the features that a code's encoder reads.

Only the rows `data.validates` choose its penalty and calibrate it. Nothing is cross-validated over the other
rows, because the features may have been fitted to their labels.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from dropneck_training.compute import seeded
from dropneck_training.learners.linear import minimised
from dropneck_training.learners.validation import OutOfFold
from dropneck_training.nn.layers import principal_axes
from dropneck_training.nn.scaler import Scaler
from dropneck_training.training_data import TrainingData

_PENALTY_STEP, _MAX_PENALTIES = 4.0, 12
_PATIENCE = 2  # the search ends after this many penalties in a row that are the best for no head
_CLEARLY_WORSE = 1.03  # or after one that raises every head's loss by this factor
_MIN_ITERATIONS, _MAX_ITERATIONS = 10, 40
_PRODUCTS_A_FIT = 2e9  # multiplications in the forward passes for one penalty; past it, iterations are cut
_PRODUCTS_A_PASS = 4e9  # past this many multiplications in one pass, only a sample of the rows is fitted
_UNEVEN = 0.2  # a range below this share of the largest one may be in another unit
_MAX_AXES, _CELLS_FOR_AXES = 256, 4_000_000
_MAX_OUTPUTS = 50_000_000  # rows × outputs; a fit holds several arrays of this size at once


def suits_probe(data: TrainingData) -> bool:
    """Whether a probe is affordable. With thousands of classes and many rows it takes gigabytes."""
    return data.rows * data.labels.width <= _MAX_OUTPUTS


class LinearProbe:
    """Minimises the heads' own losses, summed over the rows, plus penalty · |weights|² / 2.

    Each head gets its own penalty. They are tried from strong to weak, and each fit starts from the last.
    """

    layer: nn.Linear
    """From the features to all heads' calibrated outputs. It has not learned from the validation rows."""
    penalties: Tensor
    """(heads,). Each is 1 / C in scikit-learn's logistic regression, on features of mean variance 1."""
    validation: OutOfFold
    """The layer's outputs for the validation rows. `validation.losses(data)` gives each row's loss."""

    @torch.no_grad()
    def __init__(self, data: TrainingData, features: Tensor | None = None) -> None:
        """It reads `data.features`, unless other `features` of the same rows are given."""
        self.data, self.features = data, data.features if features is None else features
        self.space = FeatureSpace(self.features, _units(data) if features is None else None, data.seed)
        labels, rows = data.labels, data.validates.nonzero()[:, 0]
        held_out = self.features[rows]

        self._weights = weights = self.features.new_zeros(labels.width, 1 + self.features.shape[1])
        self.penalties = penalties = self.features.new_full((len(data.heads),), max(self.features.shape))
        least, stale = torch.full_like(penalties, torch.inf), 0
        for _ in range(_MAX_PENALTIES):
            weights = self._fit(weights, penalties, ~data.validates)
            outputs = self._outputs(weights, held_out)[None]
            losses = labels.row_losses(outputs * labels.inverse_temperatures(outputs, rows), rows)[0].mean(0)
            is_best = losses * (1 + 1 / len(rows)) < least  # a weaker penalty must gain one row's loss
            self._weights = torch.where(labels.for_each_output(is_best)[:, None], weights, self._weights)
            self.penalties = torch.where(is_best, penalties, self.penalties)
            least = torch.where(is_best, losses, least)
            stale = 0 if is_best.any() else stale + 1
            if stale == _PATIENCE or (losses > least * _CLEARLY_WORSE).all():
                break
            penalties = penalties / _PENALTY_STEP

        self._calibration = labels.inverse_temperatures(self._outputs(self._weights, held_out)[None], rows)
        self.layer = self._layer(self._weights)
        self.validation = OutOfFold(self.layer(held_out), rows)

    @torch.no_grad()
    def on_all_rows(self) -> nn.Linear:
        """A layer with the same penalties and calibration that has learned from the validation rows too."""
        return self._layer(self._fit(self._weights, self.penalties, torch.ones_like(self.data.validates)))

    def _layer(self, weights: Tensor) -> nn.Linear:
        weights = weights * self._calibration[:, None]
        return self.space.layer(weights[:, 1:], weights[:, 0])

    def _outputs(self, weights: Tensor, features: Tensor) -> Tensor:
        """(rows, outputs). Rows lie last in memory, where a softmax over few classes is much quicker."""
        slopes = weights[:, 1:] * self.space.scale
        return torch.addmm((weights[:, 0] - slopes @ self.space.centre)[:, None], slopes, features.T).T

    def _fit(self, start: Tensor, penalties: Tensor, trains_on: Tensor) -> Tensor:
        """The best weights, as (outputs, 1 + features), with each output's intercept first."""
        labels, space = self.data.labels, self.space
        products = self.features.numel() * labels.width
        some = slice(None, None, 1 + int(products / _PRODUCTS_A_PASS))
        features, trains_on = self.features[some], trains_on[some, None]
        rows = torch.arange(self.data.rows, device=features.device)[some]
        penalty = labels.for_each_output(penalties)[:, None]

        def summed_loss(outputs: Tensor) -> Tensor:
            return (labels.row_losses(outputs[None], rows)[0] * trains_on).sum(dtype=torch.float64)

        # L-BFGS moves in units in which the loss is about equally curved in every direction. It then needs
        # about ten iterations, where correlated features would take hundreds.
        curvature = _curvature(summed_loss, self._outputs(start, features))[:, None]
        along_axes = (curvature * space.variances + penalty).rsqrt()
        elsewhere = along_axes[:, -1:]

        def moved(step: Tensor) -> Tensor:
            intercepts, slopes = step[:, :1], step[:, 1:]
            slopes = slopes * elsewhere + (slopes @ space.axes * (along_axes - elsewhere)) @ space.axes.T
            return start + torch.cat([intercepts * (curvature + 1).rsqrt(), slopes], dim=1)

        def loss(step: Tensor) -> Tensor:
            weights = moved(step)
            return summed_loss(self._outputs(weights, features)) + (penalty * weights[:, 1:] ** 2).sum() / 2

        iterations = max(_MIN_ITERATIONS, min(_MAX_ITERATIONS, int(_PRODUCTS_A_FIT / products)))
        return moved(minimised(loss, torch.zeros_like(start), iterations, tol=1e-4))


def best_probe(data: TrainingData) -> LinearProbe:
    """A probe in the features' own units, unless one on standardised features is clearly better.

    That is tried only for an array whose values differ much in scale, as measurements in several units do.
    """
    probe = LinearProbe(data)
    spreads = np.ptp(probe.space.sample.cpu().numpy(), axis=0)
    spreads = spreads[spreads > 0] if spreads.any() else spreads
    if _units(data) is None or data.inputs.embedders or np.quantile(spreads, 0.05) >= _UNEVEN * spreads.max():
        return probe
    standardised = LinearProbe(data, data.features)
    return standardised if standardised.validation.beats(probe.validation, data) else probe


class FeatureSpace:
    """Features as (x − `centre`) · `scale`, of mean variance 1, with their leading principal axes."""

    def __init__(self, features: Tensor, units: Tensor | None, seed: int) -> None:
        """`units` are the features' relative scales. With `None`, they keep those that they have."""
        self.centre = features.mean(dim=0)
        sample = features[:: 1 + features.numel() // _CELLS_FOR_AXES] - self.centre
        units = torch.ones_like(self.centre) if units is None else units.to(features.device)
        self.scale = units / (float((sample * units).square().mean().sqrt()) or 1.0)
        self.sample = sample.mul_(self.scale)
        """Some of the rows, in this space."""
        with seeded(seed, features.device):
            self.axes = principal_axes(sample, _MAX_AXES)
        """(features, axes), the longest first."""
        self.variances = (sample @ self.axes).square().mean(dim=0)

    def layer(self, weights: Tensor, intercepts: Tensor | float = 0.0) -> nn.Linear:
        """A layer on the features as they are given, from (outputs, features) weights in this space."""
        slopes = weights * self.scale
        return linear_layer(slopes, intercepts - slopes @ self.centre)


def linear_layer(weight: Tensor, bias: Tensor) -> nn.Linear:
    """A layer with these values. Making it draws no random numbers."""
    layer = nn.Linear(weight.shape[1], len(weight), device="meta")
    layer.weight = nn.Parameter(weight.contiguous(), requires_grad=False)
    layer.bias = nn.Parameter(bias, requires_grad=False)
    return layer


def _units(data: TrainingData) -> Tensor | None:
    """The factors that give a vector's coordinates their relative sizes back, if they were standardised.

    The penalty then holds a coordinate of large variance back less than one of small variance.
    """
    front = data.extractor.front
    if not (data.inputs.has_one_unit and isinstance(front, Scaler)):
        return None
    spreads = 1 / front.inverse_spread.double()
    return (spreads / spreads.max()).float()


@torch.enable_grad()
def _curvature(loss: Callable[[Tensor], Tensor], outputs: Tensor) -> Tensor:
    """For each output, the second derivative of `loss` summed over the rows, by Hutchinson's estimator."""
    signs = torch.randint(2, outputs.shape, generator=torch.Generator().manual_seed(0)).to(outputs) * 2 - 1
    (slopes,) = torch.autograd.grad(loss(outputs.requires_grad_()), outputs, create_graph=True)
    return (torch.autograd.grad((slopes * signs).sum(), outputs)[0] * signs).sum(dim=0).clamp(min=0)
