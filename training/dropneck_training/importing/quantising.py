"""Rounding the values of an encoder that was not trained to be rounded."""

import numpy as np
from numpy.typing import NDArray

from dropneck.model.codes import Quantiser, ScalarCode
from dropneck_training.data.ranges import thinned
from dropneck_training.graphs.builder import Builder

_TAILS = (0, 0.001, 0.003, 0.01, 0.02, 0.04, 0.07, 0.1, 0.15, 0.2, 0.25)
"""The shares of the values that may lie beyond each end of the levels."""
_MARGINS = (0.01, 0.1)  # of the sample's range; new rows reach past it


def scalar_code(values: NDArray[np.float32], bits: int) -> ScalarCode:
    """Each value gets evenly spaced levels over the range that gives it the least squared error.

    The ranges are taken from half of the rows and judged on the other half, so that they suit new rows.
    """
    sample, top = thinned(values).astype(np.float64), 2**bits - 1
    errors = sum(_errors(sample[half::2], sample[1 - half :: 2], top) for half in (0, 1))
    lows, highs = _ranges(sample)
    best = np.argmin(errors, axis=0), np.arange(values.shape[1])
    low, step = lows[best], _steps(lows[best], highs[best], top)
    # The lowest level is rounded, so that the manifest holds no exact value of a row.
    grain = 10.0 ** np.floor(np.log10(step / 10))
    quantiser = Quantiser(low=_stored(np.round(low / grain) * grain), step=_stored(step))
    size = -(-values.shape[1] * bits // 8)
    return ScalarCode(
        dims=values.shape[1], bits=bits, bytes=size, widths=(size,), quantiser=quantiser, metric="l2"
    )


def emit_levels(graph: Builder, values: str, code: ScalarCode) -> str:
    low, step = code.quantiser.arrays
    nearest = graph.op("Round", graph.op("Div", graph.op("Sub", values, low), step))
    return graph.op("Clip", nearest, 0.0, 2.0**code.bits - 1)


def _ranges(values: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """(candidates, dims) of each: the lowest level and the highest."""
    lows, highs = (np.quantile(values, shares, axis=0) for shares in (_TAILS, 1 - np.array(_TAILS)))
    margins = np.multiply.outer(_MARGINS, highs[0] - lows[0])
    return np.vstack([lows, lows[0] - margins]), np.vstack([highs, highs[0] + margins])


def _steps(low: NDArray[np.float64], high: NDArray[np.float64], top: int) -> NDArray[np.float64]:
    return np.asarray(np.maximum((high - low) / top, 1e-6 * np.abs(low) + 1e-20))


def _errors(fitted: NDArray[np.float64], judged: NDArray[np.float64], top: int) -> NDArray[np.float64]:
    found = []
    for low, high in zip(*_ranges(fitted), strict=True):
        step = _steps(low, high, top)
        found.append(
            np.square(low + step * np.round((judged - low) / step).clip(0, top) - judged).sum(axis=0)
        )
    return np.array(found)


def _stored(numbers: NDArray[np.float64]) -> tuple[float, ...]:
    return tuple(float(f"{each:.7g}") for each in numbers)
