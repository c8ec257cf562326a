"""Detecting rows that are unlike the training rows, at a small share of an encoder's cost.

Real rows hardly vary along their last principal axes, which this file calls quiet. Noise, and the vectors of
another embedder, vary as much there as anywhere. So the Mahalanobis distance along a few quiet axes is enough
to tell them apart. Finding those axes takes more rows than columns. With fewer, the detector measures how far
a row lies from the span of the first principal axes.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.extmath import randomized_svd

from dropneck.model.columns import NumberColumn
from dropneck.model.inputs import Array, Inputs
from dropneck_training.data import Split, folds
from dropneck_training.data.usual import usual_rows
from dropneck_training.graphs.builder import Builder, applied
from dropneck_training.graphs.scaling import Scales, Scaling, column_scalings

_QUIET_AXES, _MAIN_AXES = 15, 32  # 15 axes and one for the length fill a vector register
_QUIET_AXES_OF_TEXT = 63  # more tell subjects apart better, and cost nothing beside an embedder
_MIN_ROWS, _MAX_ROWS, _CALIBRATION_ROWS = 50, 10_000, 1000
_FOLDS = 5
_ROWS_A_COLUMN, _MAX_COLUMNS = 1.1, 4096
"""What it takes to find the quiet axes. The time for that grows with the cube of the columns."""
_HARMLESS_NOISE = 0.03  # of the mean variance. Rounding and the like stay below it, in any direction.
_SHORTEST = 0.01
"""A vector is unfamiliar if its squared length is below this share of that of the shortest usual ones."""


@dataclass(frozen=True)
class Measures:
    """(rows, 2): a squared distance from the usual rows, and minus the row's squared length.

    Both are high for an unfamiliar row; the second catches rows of zeros.
    They are (x·axes + shift)² · weights, plus |x|² · `whole`.
    """

    axes: NDArray[Any]
    shift: NDArray[Any]
    weights: NDArray[Any]
    whole: NDArray[Any] | None = None

    def emit(self, graph: Builder, x: str) -> str:
        axes, shift, weights = (each.astype(np.float32) for each in (self.axes, self.shift, self.weights))
        along = graph.op("Gemm", x, axes, shift)
        found = graph.op("MatMul", graph.op("Mul", along, along), weights)
        if self.whole is None:
            return found
        lengths = graph.op("ReduceSumSquare", x, [1])
        return graph.op("Add", found, graph.op("Mul", lengths, self.whole.astype(np.float32)))


@dataclass(frozen=True)
class Detector:
    """Maps raw rows to two checks, which a familiar row passes. A measure that overflows to NaN fails."""

    scales: Scales | None
    measures: Measures
    limits: NDArray[Any]

    def emit(self, graph: Builder, x: str) -> str:
        x = self.scales.emit(graph, x) if self.scales else graph.cast(x, np.float32)
        return graph.op("LessOrEqual", self.measures.emit(graph, x), self.limits.astype(np.float32))


def fit_detector(inputs: Inputs, split: Split, columns: tuple[int, ...] | None, seed: int) -> Detector | None:
    """Fit on these `columns` of the split. Returns `None` for few rows, or for a table without numbers."""
    split, random = split.sample(_MAX_ROWS, seed), np.random.default_rng(seed)
    if len(split) < _MIN_ROWS or not any(isinstance(column, NumberColumn) for column in inputs.features):
        return None
    raw = split.array(columns)
    scales = None if inputs.has_one_unit else _numbers_scaled(inputs, raw)
    rows = applied(scales, raw, np.float32) if scales else raw.astype(np.float32, copy=False)
    fold = folds(split.with_groups_for(_FOLDS), _FOLDS, seed)
    fits, held_out = [], np.empty((0, 2))
    # An embedder's vectors are made inside the model, so no caller can have rounded them.
    is_embedded = bool(inputs.embedders)
    axes = max(_QUIET_AXES, min(_QUIET_AXES_OF_TEXT, rows.shape[1] // 3)) if is_embedded else _QUIET_AXES
    for held in (fold == each for each in range(fold.max() + 1)):
        fits.append(_fit(usual_rows(rows[~held]), axes, random))
        measured = applied(fits[-1], rows[held], np.float32)
        held_out = np.vstack([held_out, np.nan_to_num(measured, nan=1e38, posinf=1e38, neginf=-1e38)])
        if len(held_out) >= _CALIBRATION_ROWS or rows.shape[1] > _MAX_COLUMNS // 4:
            break
    short = float(np.quantile(held_out[:, 1], 0.998)) if inputs.has_one_unit else 0.0
    farthest = _farthest(fits[0], held_out[:, 0], rows[:256], random)
    if fits[0].whole is None and not is_embedded:
        farthest = max(farthest, len(fits[0].shift) - 1)  # harmless noise adds up to 1 for each quiet axis
    limits = np.array([farthest, _SHORTEST * short])
    return Detector(scales, fits[0], limits) if np.abs(limits).max() < 1e35 else None


def _farthest(measures: Measures, usual: NDArray[Any], rows: Array, random: np.random.Generator) -> float:
    """The largest distance that is familiar. It is above 99% of the `usual` ones, and below noise's."""
    middle, high = np.quantile(usual, [0.5, 0.99], method="higher").tolist()
    noise = random.normal(size=rows.shape)
    noise *= (np.linalg.norm(rows.astype(np.float64), axis=1) / np.linalg.norm(noise, axis=1))[:, None]
    distances = applied(measures, noise.clip(-1e38, 1e38).astype(np.float32), np.float32)[:, 0]
    gap = float(np.quantile(np.nan_to_num(distances).astype(np.float64), 0.05)) - high
    margin = min(high - middle, gap) if gap > 0 else high - middle
    return float(high + margin / 2)


def _numbers_scaled(inputs: Inputs, rows: Array) -> Scales:
    """What the detector reads of a table.

    An unseen category has a warning of its own, and later dates are to be expected, so both are left out.
    """
    scalings = [
        own._replace(missing=0.0) if isinstance(column, NumberColumn) else Scaling(0, np.inf)
        for column, own in zip(inputs.features, column_scalings(inputs, rows), strict=True)
    ]
    return Scales(inputs, scalings)


def _fit(rows: Array, quiet_axes: int, random: np.random.Generator) -> Measures:
    (count, columns), size = rows.shape, float(np.abs(rows).max()) or 1.0
    if count >= _ROWS_A_COLUMN * columns and columns <= _MAX_COLUMNS:
        return _along_quiet_axes(rows, size, quiet_axes, random)
    wanted = max(1, min(_MAIN_AXES, count // 4, columns // 2))
    axes = randomized_svd(rows / size, wanted, n_iter=4, random_state=int(random.integers(2**31)))[2].T
    weights = np.tile([-1.0, 0.0], (axes.shape[1], 1))
    return Measures(axes, np.zeros(len(weights)), weights, np.array([1.0, -1.0]))


def _along_quiet_axes(rows: Array, size: float, count: int, random: np.random.Generator) -> Measures:
    """Measures on `count` quiet axes. One more axis estimates the length, which saves a second pass."""
    centre = rows.mean(axis=0, dtype=np.float64)
    centred = rows / size - (centre / size).astype(np.float32)
    variances, every = np.linalg.eigh((centred.T @ centred).astype(np.float64) / len(rows))
    floor = _HARMLESS_NOISE * float(variances.mean()) or 1.0
    # Many axes may be equally quiet, as a picture's corners are. Random mixtures of them cover them all.
    quiet = min(len(every), max(count, int((variances < floor / 100).sum())))
    blend = np.linalg.qr(random.normal(size=(quiet, min(quiet, count))))[0]
    axes = every[:, :quiet] / (size * np.sqrt(variances[:quiet].clip(min=0) + floor)) @ blend
    longest = centre / size if np.square(centre / size).sum() > variances[-1] else every[:, -1]
    return Measures(
        np.column_stack([axes, longest / size]),
        np.append(-centre @ axes, 0),
        np.array([[1.0, 0.0]] * axes.shape[1] + [[0.0, -1.0]]),
    )
