"""Telling rows that are unlike the training rows, at a small share of an encoder's cost.

Real rows hardly vary along their last principal axes, which this file calls quiet. Noise, and the vectors of
another embedder, vary as much there as anywhere. So the Mahalanobis distance along a few quiet axes is enough
to tell them apart. Finding those axes takes more rows than columns. With fewer, the detector measures how far
a row lies from the span of the first principal axes.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from dropneck.model.columns import NumberColumn
from dropneck_training.bottlenecks.codebook_fitting import usual_rows
from dropneck_training.data import folds
from dropneck_training.nn.graph import Graph
from dropneck_training.nn.layers import Cast, in_chunks, principal_axes
from dropneck_training.nn.scaler import Scaler, Scaling
from dropneck_training.training_data import TrainingData

_QUIET_AXES, _MAIN_AXES = 15, 32  # 15 axes and one for the length fill a vector register
_QUIET_AXES_OF_TEXT = 63  # more tell subjects apart better, and cost nothing beside an embedder
_MIN_ROWS, _MAX_ROWS, _CALIBRATION_ROWS = 50, 10_000, 1000
_FOLDS = 5
_ROWS_A_COLUMN, _MAX_COLUMNS = 1.1, 4096  # for the quiet directions; their cost grows with the columns cubed
_HARMLESS_NOISE = 0.03  # of the mean variance. Rounding and the like stay below it, in any direction.
_SHORTEST = 0.01  # of a short row's squared length


class Measures(nn.Module):
    """(rows, 2): a squared distance from the usual rows, and minus the row's squared length.

    Both are high for an unfamiliar row; the second catches rows of zeros.
    They are (x·axes + shift)² · weights, plus |x|² · `whole`.
    """

    def __init__(self, axes: Tensor, shift: Tensor, weights: Tensor, whole: Tensor | None = None) -> None:
        super().__init__()
        self.axes, self.shift, self.weights, self.whole = axes.float(), shift.float(), weights, whole

    def forward(self, x: Tensor) -> Tensor:
        found = (x @ self.axes + self.shift).square() @ self.weights
        return found if self.whole is None else found + x.square().sum(dim=1, keepdim=True) * self.whole

    def emit(self, graph: Graph, x: str) -> str:
        along = graph.op("Gemm", x, self.axes, self.shift)
        found = graph.op("MatMul", graph.op("Mul", along, along), self.weights)
        if self.whole is None:
            return found
        return graph.op("Add", found, graph.op("Mul", graph.op("ReduceSumSquare", x, [1]), self.whole))


class AtMost(nn.Module):
    """A measure that overflows to NaN fails the comparison too."""

    def __init__(self, limits: Tensor) -> None:
        super().__init__()
        self.limits = limits

    def emit(self, graph: Graph, x: str) -> str:
        return graph.op("LessOrEqual", x, self.limits)


def fit_detector(data: TrainingData) -> nn.Module | None:
    """Raw rows to the checks that a familiar one passes. `None` for few rows, or a table without numbers."""
    data, front = data.sample(_MAX_ROWS), _front(data)
    if data.rows < _MIN_ROWS or front is None:
        return None
    rows = in_chunks(front, torch.from_numpy(data.raw()))
    fold = torch.tensor(folds(data.split.with_groups_for(_FOLDS), _FOLDS, data.seed))
    fits, held_out = [], rows.new_empty(0, 2)
    # An embedder's vectors are made inside the model, so no caller can have rounded them.
    is_embedded = data.inputs.embedder is not None
    axes = max(_QUIET_AXES, min(_QUIET_AXES_OF_TEXT, rows.shape[1] // 3)) if is_embedded else _QUIET_AXES
    for held in (fold == each for each in range(int(fold.max()) + 1)):
        fits.append(_fit(usual_rows(rows[~held]), axes))
        held_out = torch.cat([held_out, in_chunks(fits[-1], rows[held]).nan_to_num(1e38, 1e38, -1e38)])
        if len(held_out) >= _CALIBRATION_ROWS or rows.shape[1] > _MAX_COLUMNS // 4:
            break
    short = float(np.quantile(held_out[:, 1], 0.998)) if data.inputs.has_one_unit else 0.0
    farthest = _farthest(fits[0], held_out[:, 0], rows[:256])
    if fits[0].whole is None and not is_embedded:
        farthest = max(farthest, len(fits[0].shift) - 1)  # harmless noise adds up to 1 for each quiet axis
    limits = torch.tensor([farthest, _SHORTEST * short])
    return nn.Sequential(front, fits[0], AtMost(limits)) if limits.abs().max() < 1e35 else None


def _farthest(measures: Measures, usual: Tensor, rows: Tensor) -> float:
    """The largest familiar distance: past 99% of the `usual` ones, but nearer than random noise."""
    middle, high = np.quantile(usual, [0.5, 0.99], method="higher").tolist()
    noise = functional.normalize(torch.randn_like(rows)) * rows.norm(dim=1, keepdim=True)
    gap = float(np.quantile(measures(noise)[:, 0].nan_to_num(), 0.05)) - high
    margin = min(high - middle, gap) if gap > 0 else high - middle
    return float(high + margin / 2)


def _front(data: TrainingData) -> nn.Module | None:
    """What the detector reads: a vector as it is, or else the scaled columns of numbers.

    An unseen category has a warning of its own, and later dates are to be expected, so both are left out.
    """
    if data.inputs.has_one_unit:
        return Cast("float32")
    are_numbers = [isinstance(column, NumberColumn) for column in data.inputs.features]
    scalings = [
        own._replace(missing=0.0) if is_number else Scaling(0, np.inf)
        for own, is_number in zip(data.scaler.scalings, are_numbers, strict=True)
    ]
    return Scaler(data.inputs, scalings) if any(are_numbers) else None


def _fit(rows: Tensor, quiet_axes: int) -> Measures:
    (count, columns), size = rows.shape, float(rows.abs().max()) or 1.0
    if count >= _ROWS_A_COLUMN * columns and columns <= _MAX_COLUMNS:
        return _along_quiet_axes(rows, size, quiet_axes)
    axes = principal_axes(rows / size, max(1, min(_MAIN_AXES, count // 4, columns // 2)))
    weights = torch.tensor([-1.0, 0.0]).repeat(axes.shape[1], 1)
    return Measures(axes, torch.zeros(len(weights)), weights, torch.tensor([1.0, -1.0]))


def _along_quiet_axes(rows: Tensor, size: float, count: int) -> Measures:
    """The length is taken along one more axis, which spares a second pass over the row."""
    centre = rows.double().mean(dim=0)
    centred = ((rows - centre) / size).float()
    variances, every = torch.linalg.eigh((centred.T @ centred).double() / len(rows))
    floor = _HARMLESS_NOISE * float(variances.mean()) or 1.0
    # Many axes may be equally quiet, as a picture's corners are. Random mixtures of them cover them all.
    quiet = min(len(every), max(count, int((variances < floor / 100).sum())))
    blend = torch.linalg.qr(torch.randn(quiet, min(quiet, count), dtype=torch.float64))[0]
    axes = every[:, :quiet] / (size * (variances[:quiet].clamp(min=0) + floor).sqrt()) @ blend
    longest = centre / size if (centre / size).square().sum() > variances[-1] else every[:, -1]
    return Measures(
        torch.column_stack([axes, longest / size]),
        torch.cat([-centre @ axes, torch.zeros(1)]),
        torch.tensor([[1.0, 0.0]] * axes.shape[1] + [[0.0, -1.0]]),
    )
