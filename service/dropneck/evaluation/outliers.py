"""Values of a regression target that look like mistakes. Training leaves them out, and no score does."""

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

# An outlier lies this many times as far from the median as any other. Several need a wider gap, and may
# be only a few: more of them, or nearer ones, are a rare outcome that belongs in the mean. So is one value
# that recurs, such as a prize, unless it is absurd.
_GAP_FOR_ONE, _GAP_FOR_SEVERAL, _GAP_FOR_EQUALS, _MAX_OUTLIERS = 10, 50, 5_000, 5
_MIN_TAIL_ROWS, _ROWS_FOR_RANGES = 10, 2_000
_SURPRISE = 12  # a Pareto tail has so wide a gap with probability e⁻¹²
_SENTINEL = re.compile(r"-?(9{3,}(\.9+)?|32767|32768|65535|2147483647|2147483648|4294967295)")
_MAX_CHANCE = 0.01  # of rows that far out being alike in an input by accident
_MAX_PLACES = 10  # named in one warning


def target_outliers(
    y: Floats, inputs: Callable[[Positions], NDArray[Any]], beside: Floats | None = None
) -> Mask:
    """Codes for a missing value, such as −9999, and a few numbers far beyond any tail of the rest.

    Numbers that the `inputs` of their rows account for are real, however large. `beside` has more numbers to
    judge by.
    """
    every = np.r_[y, () if beside is None else beside]
    outliers = _sentinels(every)
    rows = np.flatnonzero(~outliers & ~np.isnan(every))
    far = rows[_beyond_the_tail(np.abs(every[rows] - np.median(every[rows])))]
    if len(own := far[far < len(y)]):
        sample = np.arange(0, len(y), 1 + len(y) // _ROWS_FOR_RANGES)
        outliers[own] = len(own) < 2 or not _share_an_input(inputs(own), inputs(sample))
    return outliers[: len(y)]


class Outliers(NamedTuple):
    """Of one target, among some `rows` of a file."""

    target: str
    marked: Mask
    rows: Positions
    origin: Origin

    def training_warning(self) -> str:
        return f"Left out of training for {self._finding()}."

    def score_warnings(self, head: Head, outputs: Values, y: Values, weights: Values | None) -> list[str]:
        """With the main score of the other rows, if there are any outliers and any others."""
        rest = np.where(self.marked, np.nan, y)
        if not self.marked.any() or np.isnan(rest).all():
            return []
        name = main_metric(head, rest)
        score = measure(name, head, outputs, rest, weights).score
        return [f"The scores count {self._finding()}. On the other rows, {score_name(name)} is {score:.3f}."]

    def _finding(self) -> str:
        rows = np.sort(self.rows[self.marked]).tolist()
        places = [*map(self.origin.place, rows[:_MAX_PLACES]), *(["…"] if len(rows) > _MAX_PLACES else [])]
        return (
            f"a value of {self.target!r} so far from all others that it may be a mistake, or a code for a "
            f"missing value: {counted(len(rows), 'row')} ({', '.join(places)})"
        )


def _sentinels(y: Floats) -> Mask:
    """A run of nines or an integer limit at either end, far from the rest or alone in being negative."""
    values, found = np.unique(y[~np.isnan(y)]), []
    for end in (0, -1, 0, -1):
        rest = np.delete(values, end)
        if len(rest) >= _MIN_TAIL_ROWS and _SENTINEL.fullmatch(f"{values[end]:.12g}"):
            middle = np.median(rest)
            if abs(values[end] - middle) > _GAP_FOR_ONE * np.abs(rest - middle).max() or (
                values[end] < 0 <= rest[0]
            ):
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
