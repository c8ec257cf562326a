"""Telling rows that are unlike the training rows, at a small share of an encoder's cost.

Real rows hardly vary in some directions. Noise, and the vectors of another embedder, vary as much there as
anywhere, so a few of those directions are enough. This is the tail of a Mahalanobis distance. Finding them
takes more rows than columns; with fewer, the distance is the one from the rows' main directions instead.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from dropneck.model.columns import NumberColumn
from dropneck_training.bottlenecks.codebook_fitting import usual_rows
from dropneck_training.data import folds
from dropneck_training.nn.graph import Graph
from dropneck_training.nn.layers import Cast, in_chunks, principal_axes
from dropneck_training.nn.scaler import Scaler, Scaling
from dropneck_training.search.training_data import TrainingData

_AXES = 16
_MIN_ROWS, _MAX_ROWS, _CALIBRATION_ROWS = 50, 10_000, 1000
_ROWS_A_COLUMN, _MAX_COLUMNS = 1.1, 4096  # for the quiet directions; their cost grows with the columns cubed
_HARMLESS_NOISE = 0.03  # of the mean variance. Rounding and the like stay below it, in any direction.
_SHORTEST = 0.01  # of a short row's squared length


@dataclass(frozen=True)
class _Limits:
    distance: float
    squared_length: float


class Distance(nn.Module):
    """|x·axes + shift|², or with `is_beyond` what that leaves of |x|². Its graph applies the limits."""

    def __init__(self, axes: Tensor, shift: Tensor, is_beyond: bool) -> None:
        super().__init__()
        self.axes, self.shift, self.is_beyond = axes.float(), shift.float(), is_beyond
        self.limits = _Limits(np.inf, 0)

    def measure(self, x: Tensor) -> Tensor:
        along = (x @ self.axes + self.shift).square().sum(dim=1)
        return x.square().sum(dim=1) - along if self.is_beyond else along

    def emit(self, graph: Graph, x: str) -> str:
        """A row whose squares overflow fails the comparison too."""
        lengths = graph.op("ReduceSumSquare", x, [1], keepdims=0)
        along = graph.op("ReduceSumSquare", graph.op("Gemm", x, self.axes, self.shift), [1], keepdims=0)
        distance = graph.op("Sub", lengths, along) if self.is_beyond else along
        is_near = graph.op("LessOrEqual", distance, self.limits.distance)
        return graph.op("And", is_near, graph.op("GreaterOrEqual", lengths, self.limits.squared_length))


def fit_detector(data: TrainingData) -> nn.Module | None:
    """Raw rows to whether each is familiar. `None` for too few rows, or for a table without numbers."""
    data, front = data.sample(_MAX_ROWS), _front(data)
    if data.rows < _MIN_ROWS or front is None:
        return None
    rows = in_chunks(front, torch.from_numpy(data.raw()))
    has_groups = data.split.groups is not None and len(np.unique(data.split.groups)) >= _MIN_ROWS // 10
    fold = torch.tensor(folds(data.split if has_groups else replace(data.split, groups=None), 5, data.seed))
    fits, distances = [], rows.new_empty(0)
    for held in (fold == each for each in range(int(fold.max()) + 1)):
        fits.append(_fit(usual_rows(rows[~held])))
        distances = torch.cat([distances, in_chunks(fits[-1].measure, rows[held])])
        if len(distances) >= _CALIBRATION_ROWS or rows.shape[1] > _MAX_COLUMNS // 4:
            break
    middle, high = np.quantile(distances.nan_to_num(), [0.5, 0.99], method="higher").tolist()
    detector, lengths = fits[0], in_chunks(lambda part: part.square().sum(dim=1), rows)
    least = 0.0 if detector.is_beyond else float(detector.axes.shape[1])  # harmless noise adds 1 an axis
    shortest = float(np.quantile(lengths.nan_to_num(), 0.002)) if data.inputs.source == "array" else 0
    detector.limits = _Limits(max(high + (high - middle) / 2, least), _SHORTEST * shortest)
    return nn.Sequential(front, detector) if detector.limits.distance < 1e37 else None


def _front(data: TrainingData) -> nn.Module | None:
    """An array as it is, or a table's numbers scaled. Categories have a warning already; dates move on."""
    if data.inputs.source == "array":
        return Cast("float32")
    are_numbers = [isinstance(column, NumberColumn) for column in data.inputs.kept]
    scalings = [
        own._replace(missing=0.0) if is_number else Scaling(0, np.inf)
        for own, is_number in zip(data.scaler.scalings, are_numbers, strict=True)
    ]
    return Scaler(data.inputs, scalings) if any(are_numbers) else None


def _fit(rows: Tensor) -> Distance:
    (count, columns), size = rows.shape, float(rows.abs().max()) or 1.0
    if count < _ROWS_A_COLUMN * columns or columns > _MAX_COLUMNS:
        axes = principal_axes(rows / size, max(1, min(2 * _AXES, count // 4, columns // 2)))
        return Distance(axes, torch.zeros(axes.shape[1]), is_beyond=True)
    centre = rows.double().mean(dim=0)
    centred = ((rows - centre) / size).float()
    variances, axes = torch.linalg.eigh((centred.T @ centred).double() / count)
    floor = _HARMLESS_NOISE * float(variances.mean()) or 1.0
    # Among many that are as quiet, such as a picture's corners, a random blend sees them all.
    quiet = min(columns, max(_AXES, int((variances < floor / 100).sum())))
    blend = torch.linalg.qr(torch.randn(quiet, min(quiet, _AXES), dtype=torch.float64))[0]
    axes = axes[:, :quiet] / (size * (variances[:quiet].clamp(min=0) + floor).sqrt()) @ blend
    return Distance(axes, -centre @ axes, is_beyond=False)
