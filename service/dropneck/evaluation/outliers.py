"""Values of a regression target that look like mistakes. Training leaves them out, and scores count them."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dropneck.arrays import Floats, Mask, Positions, Values
from dropneck.evaluation.metrics import main_metric, measure
from dropneck.io import Origin, counted
from dropneck.model.heads import Head
from dropneck.model.info import score_name

# A single value is an outlier if it is at least 10 times as far from the median as any other. Several values
# need a wider gap, because they are more likely a rare but real outcome. Several equal values, such as a
# fixed prize, need a far wider gap still.
_GAP_FOR_ONE, _GAP_FOR_SEVERAL, _GAP_FOR_EQUALS = 10, 50, 5_000
_MAX_OUTLIERS = 5  # a large table may have more: one in 2,000 rows
_MIN_TAIL_ROWS, _SAMPLED_ROWS = 10, 2_000
_SURPRISE = 12  # a Pareto tail has so wide a gap with probability e⁻¹²
_SENTINEL = re.compile(r"-?(9{3,}(\.9+)?|32767|32768|65535|2147483647|2147483648|4294967295)")
_MAX_CHANCE = 0.01  # far rows share an input if it is less likely than this that they are alike by accident
_MAX_PLACES = 10  # a warning names at most this many rows


def target_outliers(
    y: Floats, inputs: Callable[[Positions], NDArray[Any]], beside: Floats | None = None
) -> Mask:
    """A mask of the codes for a missing value, such as −9999, and of a few values far beyond all others.

    Large values whose rows are alike in one of the `inputs` are real. `beside` has more values of the target
    to compare with.
    """
    every = np.r_[y, () if beside is None else beside]
    outliers = _sentinels(every)
    rows = np.flatnonzero(~outliers & ~np.isnan(every))
    far = rows[_beyond_the_tail(np.abs(every[rows] - np.median(every[rows])))]
    if len(own := far[far < len(y)]):
        sample = np.arange(0, len(y), 1 + len(y) // _SAMPLED_ROWS)
        outliers[own] = len(own) < 2 or not _share_an_input(inputs(own), inputs(sample))
    return outliers[: len(y)]


class Outliers(NamedTuple):
    """The outliers of one target. `marked` is a mask over `rows`, which are rows of the file."""

    target: str
    marked: Mask
    rows: Positions
    origin: Origin

    def training_warning(self) -> str:
        return f"Left out of training for {self._description()}."

    def score_warnings(self, head: Head, outputs: Values, y: Values, weights: Values | None) -> list[str]:
        """A warning with the main score of the other rows, if there are both outliers and other rows."""
        rest = np.where(self.marked, np.nan, y)
        if not self.marked.any() or np.isnan(rest).all():
            return []
        name = main_metric(head, rest)
        score = measure(name, head, outputs, rest, weights).score
        return [
            f"The scores count {self._description()}. On the other rows, {score_name(name)} is {score:.3f}."
        ]

    def _description(self) -> str:
        rows = np.sort(self.rows[self.marked]).tolist()
        places = list(map(self.origin.place, rows[:_MAX_PLACES]))
        if len(rows) > _MAX_PLACES:
            places.append("…")
        return (
            f"a value of {self.target!r} so far from all others that it may be a mistake, or a code for a "
            f"missing value: {counted(len(rows), 'row')} ({', '.join(places)})"
        )


def _sentinels(y: Floats) -> Mask:
    """A mask of the codes for a missing value, such as 9999 or 65535.

    Such a value counts if it is the lowest or highest, and is far from the rest or the only negative one.
    """
    values, found = np.unique(y[~np.isnan(y)]), []
    for end in (0, -1, 0, -1):  # each end may have two codes, such as −999 and −9999
        rest = np.delete(values, end)
        if len(rest) >= _MIN_TAIL_ROWS and _SENTINEL.fullmatch(f"{values[end]:.12g}"):
            middle = np.median(rest)
            is_far = abs(values[end] - middle) > _GAP_FOR_ONE * np.abs(rest - middle).max()
            if is_far or values[end] < 0 <= rest[0]:
                found.append(values[end])
                values = rest
    return np.isin(y, found)


def _beyond_the_tail(distances: Floats) -> Positions:
    """The rows above a gap that even a Pareto tail, fitted to the rows below it, would not leave.

    In such a tail, j times the gap between the logarithms of the j-th largest value and the next is
    exponential, with the same mean for every j (Rényi). Hill's estimator is that mean, further down.
    """
    order = np.argsort(-distances, kind="stable")[: np.count_nonzero(distances)]
    gaps = -np.diff(np.log(distances[order]))
    most = min(max(_MAX_OUTLIERS, len(distances) // 2000), max(1, len(distances) // 50))
    for count in range(min(most, len(gaps) - _MIN_TAIL_ROWS), 0, -1):
        below = gaps[count : count + max(2 * _MIN_TAIL_ROWS, len(gaps) // 10)]
        usual = (below * np.arange(1, len(below) + 1)).mean()
        several = _GAP_FOR_SEVERAL if gaps[: count - 1].any() else _GAP_FOR_EQUALS
        least = np.log(_GAP_FOR_ONE if count == 1 else several)
        if gaps[count - 1] > max(least, _SURPRISE * usual / count):
            return order[:count]
    return order[:0]


def _share_an_input(cells: NDArray[Any], others: NDArray[Any]) -> bool:
    """Whether several rows are nearly alone in some range of an input, as the winners of a prize are."""
    sample = np.vstack([cells, others])
    alike = ((cells.min(axis=0) <= sample) & (sample <= cells.max(axis=0))).mean(axis=0)
    chance = len(cells) * alike[alike > 0] ** (len(cells) - 1) * len(alike)
    return bool((chance < _MAX_CHANCE).any())
