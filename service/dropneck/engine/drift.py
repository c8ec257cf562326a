"""Counting what goes into a model and what comes out, so that a change in either can raise an alert."""

from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from prometheus_client import Counter

from dropneck.engine import metrics
from dropneck.model import Runtime
from dropneck.model.heads import ClassificationHead, RegressionHead
from dropneck.model.preprocessing import Familiar

_SAMPLE_CELLS = 16_384
_MAX_CLASSES = 200  # each is a series in Prometheus, so any further ones share the last
_MAX_LABEL_LENGTH = 100
_RANGE_PARTS = 5


class InputCounts:
    def __init__(self, runtime: Runtime) -> None:
        self._inputs, self._cells = runtime.inputs, metrics.input_cells.labels(runtime.name)
        kinds = "gap", "unseen", "outside", "unfamiliar"
        *self._drift, self._unfamiliar = (metrics.drift_cells.labels(runtime.name, kind) for kind in kinds)

    def add(self, array: NDArray[Any], familiar: Familiar) -> None:
        self._cells.inc(array.size)
        if familiar is not None:
            self._unfamiliar.inc(np.count_nonzero(~familiar) * array.shape[1])
        # Tables are counted exactly. Arrays can be very wide, so a sample of their rows stands for all.
        sample = array[:: 1 + array.size // _SAMPLE_CELLS] if self._inputs.source == "array" else array
        drift = self._inputs.drift(sample)
        for counter, cells in zip(self._drift, (drift.missing, drift.unseen, drift.outside), strict=True):
            if cells:
                counter.inc(cells * len(array) / len(sample))


class _PredictionCounts:
    """A series appears with its first prediction."""

    def __init__(self, model: str, target: str, names: list[str]) -> None:
        @cache
        def series(at: int) -> Counter:
            return metrics.predictions.labels(model, target, names[min(at, len(names) - 1)])

        self._series = series

    def _count(self, positions: NDArray[np.intp]) -> None:
        if len(positions) == 1:
            self._series(positions.item()).inc()
            return
        counts = np.bincount(positions)
        for at in np.flatnonzero(counts).tolist():
            self._series(at).inc(counts.item(at))


class ClassCounts(_PredictionCounts):
    def __init__(self, model: str, head: ClassificationHead) -> None:
        names = [str(each)[:_MAX_LABEL_LENGTH] for each in head.classes[:_MAX_CLASSES]]
        super().__init__(model, head.name, [*names, "(other)"])
        self._head, self._confidence = head, metrics.confidence.labels(model, head.name)
        self._unsure = None if head.unsure_below is None else metrics.unsure.labels(model, head.name)

    def add(self, outputs: NDArray[Any]) -> None:
        self._count(self._head.choices(outputs))
        self._confidence.inc(float(self._head.confidence(outputs).sum()))
        if self._unsure:
            self._unsure.inc(int(np.count_nonzero(self._head.is_unsure(outputs))))


class RegressionCounts(_PredictionCounts):
    """By equal parts of the training labels' range. Format 1 does not record that, and has one part."""

    def __init__(self, model: str, head: RegressionHead) -> None:
        self._edges = np.linspace(*head.range, _RANGE_PARTS + 1) if head.range else np.empty(0)
        ends = ["-inf", *(f"{edge:.10g}" for edge in self._edges), "inf"]
        super().__init__(model, head.name, [f"{low} to {high}" for low, high in pairwise(ends)])

    def add(self, outputs: NDArray[Any]) -> None:
        self._count(self._edges.searchsorted(outputs[:, 0]))


def prediction_counts(runtime: Runtime) -> list[ClassCounts | RegressionCounts]:
    """One for each head that has a target."""
    return [
        ClassCounts(runtime.name, head) if head.kind == "classify" else RegressionCounts(runtime.name, head)
        for head in runtime.manifest.targets
    ]
