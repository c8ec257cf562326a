"""The probability from which a head of two classes predicts its positive one."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dropneck.arrays import Values
from dropneck.model.heads import ClassificationHead, Head
from dropneck_training.data import Split
from dropneck_training.heads.multilabel import with_thresholds


class Thresholds:
    """Every threshold that gives different predictions on these rows, from the highest down.

    A threshold must hold on new rows, so recall and precision are computed with one more mistake than was
    seen. As in conformal prediction, that makes them right on average.
    """

    def __init__(
        self, head: ClassificationHead, outputs: NDArray[Any], y: NDArray[Any], weights: NDArray[Any]
    ) -> None:
        """`weights` is 0 for a row without a label."""
        negated, levels = np.unique(-outputs[:, head.positive], return_inverse=True)
        self._values, classes = -negated, (y == head.positive, y != head.positive)
        self._hits, self._alarms = (np.bincount(levels, weights * each).cumsum() for each in classes)
        self._one_hit, self._one_alarm = (
            weights @ each / max(1, np.count_nonzero(weights * each)) for each in classes
        )
        self.sees_both_classes = bool(self._hits[-1] and self._alarms[-1])

    def for_recall(self, least: float) -> tuple[float, bool]:
        """The highest threshold with a recall of `least`, and whether there is one.

        If there is none, the highest that finds every positive row is returned.
        """
        return self._best(self._hits / (self._hits[-1] + self._one_hit), least, -np.arange(len(self._hits)))

    def for_precision(self, least: float) -> tuple[float, bool]:
        """The threshold of best recall with a precision of `least`, and whether there is one.

        If there is none, the most precise threshold is returned.
        """
        return self._best(self._hits / (self._hits + self._alarms + self._one_alarm), least, self._hits)

    def for_metric(self, metric: str) -> float:
        hits, alarms = self._hits, self._alarms
        gains = {
            "accuracy": hits - alarms,
            "balanced_accuracy": hits / hits[-1] - alarms / alarms[-1],
            "f1": hits / (hits + alarms + hits[-1]),
        }
        return self._below(int(gains[metric].argmax()))

    def _best(self, scores: NDArray[Any], least: float, merits: NDArray[Any]) -> tuple[float, bool]:
        reaches = scores >= least - 1e-9
        at = np.where(reaches, merits, -np.inf).argmax() if reaches.any() else scores.argmax()
        return self._below(int(at)), bool(reaches.any())

    def _below(self, at: int) -> float:
        """A threshold between the probability at this position and the next, in the fewest digits."""
        high, low = self._values[at], self._values[at + 1] if at + 1 < len(self._values) else 0
        rounded = (float(f"{(high + low) / 2:.{digits}g}") for digits in range(2, 9))
        return next((each for each in rounded if low < each <= high), float(high))


def depends_on_threshold(head: Head) -> bool:
    """Whether the head's main score depends on its threshold."""
    return (
        head.kind == "classify"
        and head.positive is not None
        and head.metric in ("accuracy", "balanced_accuracy", "f1")
    )


def with_best_threshold(head: Head, outputs: NDArray[Any], y: NDArray[Any], weights: NDArray[Any]) -> Head:
    """The head with the threshold that scores best on these rows, if its main score depends on one."""
    if head.kind == "multilabel":
        return with_thresholds(head, outputs, y, weights)
    if head.kind != "classify" or not depends_on_threshold(head):
        return head
    thresholds = Thresholds(head, outputs, y, weights)
    if not thresholds.sees_both_classes:
        return head
    return head.model_copy(update={"threshold": thresholds.for_metric(str(head.metric))})


def as_peer(heads: Sequence[Head], outputs: Sequence[Values], test: Split) -> list[Head]:
    """The heads with the thresholds that suit these test rows best, since a peer has none of its own."""
    weights = ~np.isnan(test.y.T) * (1.0 if test.weights is None else test.weights)
    return list(map(with_best_threshold, heads, outputs, test.y.T, weights))
