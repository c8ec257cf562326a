"""A forest on window statistics: the plain way to predict from a window, which a report compares with."""

from itertools import combinations
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from dropneck.io import counted
from dropneck_training.baselines.full import FullModel
from dropneck_training.data import Split
from dropneck_training.learners.candidates import suits_forest
from dropneck_training.learners.trees import forest_answers
from dropneck_training.training_data import QUICK_ROWS, TrainingData

_ROWS_FOR_SCALES = 500
_MAX_PAIRED_CHANNELS = 16
_CELLS_A_PIECE = 1_000_000


def forest_on_statistics(data: TrainingData, test: Split) -> FullModel | None:
    """Returns `None` if a forest does not suit the targets."""
    data = data.sample(2 * QUICK_ROWS)
    if not suits_forest(data, 1):
        return None
    features, queries = (
        torch.from_numpy(scaled_statistics(data, each)).to(data.device) for each in (data.split, test)
    )
    name = f"a forest on statistics of {counted(len(data.inputs.kept), 'channel')}"
    return FullModel.of(name, data.heads, forest_answers(data, features, queries), test)


def scaled_statistics(data: TrainingData, rows: Split) -> NDArray[np.float32]:
    """The statistics of the windows in `rows`, standardised by those of some training windows."""
    some, own = (
        window_statistics(data.raw(each).reshape(len(each), -1, len(data.inputs.kept)))
        for each in (data.sample(_ROWS_FOR_SCALES).split, rows)
    )
    return np.asarray(((own - some.mean(axis=0)) / some.std(axis=0).clip(1e-30)).clip(-1e3, 1e3), np.float32)


def window_statistics(windows: NDArray[Any]) -> NDArray[np.float64]:
    """(windows, samples, channels) to 13 statistics of each channel, and the correlation of each pair."""
    pieces = np.array_split(windows, min(len(windows), 1 + windows.size // _CELLS_A_PIECE))
    return np.concatenate(
        [_statistics(each.transpose(0, 2, 1).astype(np.float64, order="C")) for each in pieces]
    )


def _statistics(x: NDArray[np.float64]) -> NDArray[np.float64]:
    """`x` is (windows, channels, samples)."""
    mean, spread = x.mean(axis=2), x.std(axis=2)
    scaled = (x - mean[..., None]) / spread[..., None].clip(1e-30)
    squares, spectrum = scaled * scaled, np.abs(np.fft.rfft(x))[..., 1:]
    pairs = combinations(range(min(x.shape[1], _MAX_PAIRED_CHANNELS)), 2)
    return np.column_stack(
        [
            *(mean, spread, *np.quantile(x, [0, 0.25, 0.5, 0.75, 1], axis=2)),
            *((squares * scaled).mean(axis=2), (squares * squares).mean(axis=2)),
            *(np.abs(np.diff(x)).mean(axis=2), np.diff(scaled > 0).mean(axis=2)),
            *(spectrum.argmax(axis=2), spectrum.max(axis=2)),
            *((scaled[:, first] * scaled[:, second]).mean(axis=1) for first, second in pairs),
        ]
    )
