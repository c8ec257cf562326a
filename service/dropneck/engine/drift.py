"""Counting what goes into a model and what comes out, so that a change in either can raise an alert."""

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from prometheus_client import Counter

from dropneck.engine.metrics import ModelMetrics
from dropneck.model.heads import ClassificationHead, Head, RegressionHead
from dropneck.model.label_sets import MultilabelHead
from dropneck.model.preprocessing import Familiar, Preprocessor

_MAX_CLASSES = 200  # each class is a series in Prometheus, so further ones are counted as "(other)"
_MAX_LABEL_LENGTH = 100
_RANGE_PARTS = 5


class InputCounts:
    def __init__(self, metrics: ModelMetrics, preprocessor: Preprocessor) -> None:
        self._preprocessor, self._cells = preprocessor, metrics.input_cells.labels(*metrics.labels)
        self._drift = [
            metrics.drift_cells.labels(*metrics.labels, kind) for kind in ("gap", "unseen", "outside")
        ]
        self._unfamiliar = metrics.drift_cells.labels(*metrics.labels, "unfamiliar")

    def add(self, array: NDArray[Any], familiar: Familiar) -> None:
        columns = len(self._preprocessor.inputs.kept_names)
        self._cells.inc(len(array) * columns)
        if familiar is not None:
            self._unfamiliar.inc(int(np.count_nonzero(~familiar)) * columns)
        for counter, cells in zip(self._drift, self._preprocessor.drift(array), strict=True):
            if cells:
                counter.inc(cells)


class _PredictionCounts:
    """A series appears with its first prediction."""

    def __init__(self, metrics: ModelMetrics, target: str, names: list[str]) -> None:
        @cache
        def series(at: int) -> Counter:
            return metrics.predictions.labels(*metrics.labels, target, names[min(at, len(names) - 1)])

        self._series = series

    def _count(self, positions: NDArray[np.intp]) -> None:
        if len(positions) == 1:
            self._series(positions.item()).inc()
            return
        counts = np.bincount(positions)
        for at in np.flatnonzero(counts).tolist():
            self._series(at).inc(counts.item(at))


class ClassCounts(_PredictionCounts):
    def __init__(self, metrics: ModelMetrics, head: ClassificationHead) -> None:
        super().__init__(metrics, head.name, _series_names(head.classes))
        self._head, self._confidence = head, metrics.confidence.labels(*metrics.labels, head.name)
        self._unsure = (
            None if head.unsure_below is None else metrics.unsure.labels(*metrics.labels, head.name)
        )

    def add(self, outputs: NDArray[Any]) -> None:
        self._count(self._head.choices(outputs))
        self._confidence.inc(float(self._head.confidence(outputs).sum()))
        if self._unsure:
            self._unsure.inc(int(np.count_nonzero(self._head.is_unsure(outputs))))


class LabelCounts(_PredictionCounts):
    """A row counts once for each label that it gets."""

    def __init__(self, metrics: ModelMetrics, head: MultilabelHead) -> None:
        super().__init__(metrics, head.name, _series_names(head.classes))
        self._head = head

    def add(self, outputs: NDArray[Any]) -> None:
        self._count(self._head.choices(outputs).nonzero()[1])


class RegressionCounts(_PredictionCounts):
    """Counts by equal parts of the training labels' range. Format 1 stores no range, so it has one part."""

    def __init__(self, metrics: ModelMetrics, head: RegressionHead) -> None:
        self._edges = np.linspace(*head.range, _RANGE_PARTS + 1) if head.range else np.empty(0)
        ends = ["-inf", *(f"{edge:.10g}" for edge in self._edges), "inf"]
        super().__init__(metrics, head.name, [f"{low} to {high}" for low, high in pairwise(ends)])

    def add(self, outputs: NDArray[Any]) -> None:
        self._count(self._edges.searchsorted(outputs[:, 0]))


def _series_names(classes: Sequence[object]) -> list[str]:
    return [*(str(each)[:_MAX_LABEL_LENGTH] for each in classes[:_MAX_CLASSES]), "(other)"]


def prediction_counts(
    metrics: ModelMetrics, targets: Iterable[Head]
) -> list[ClassCounts | LabelCounts | RegressionCounts]:
    kinds: dict[str, Any] = {"classify": ClassCounts, "multilabel": LabelCounts, "regress": RegressionCounts}
    return [kinds[head.kind](metrics, head) for head in targets]
