"""Prometheus metrics. With several workers they are kept in shared files, and any worker reports the sum.

Each version of a model has series of its own, which are deleted some time after it goes out of service.
"""

import hashlib
import os
import weakref
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    Metric,
    disable_created_metrics,
    generate_latest,
    multiprocess,
    values,
)

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
RETIRED_VERSIONS = 8
"""How many versions that are no longer served keep their series."""

_VERSION_LABELS = "model", "model_id"
_SECONDS = 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10
_ROWS = 1, 2, 4, 8, 16, 32, 64, 128, 256, 1024
_Version = tuple[str, str]

disable_created_metrics()  # type: ignore[no-untyped-call]
registry = CollectorRegistry()
"""For the metrics of the whole server. The global registry is left to an application that mounts ours."""

queue_depth = Gauge(
    "dropneck_queue_depth",
    "Requests that are waiting or running.",
    multiprocess_mode="livesum",
    registry=registry,
)
model_loads = Counter(
    "dropneck_model_loads_total", "Attempts to load a model.", ["model", "result"], registry=registry
)
models_loaded = Gauge(
    "dropneck_models_loaded",
    "Models served by the worker that has fewest.",
    multiprocess_mode="livemin",
    registry=registry,
)
dropped_log_lines = Counter(
    "dropneck_log_lines_dropped_total", "Log lines that stderr did not take in time.", registry=registry
)


class ModelMetrics:
    """The metrics of one version of a model. The first labels of each are `model` and `model_id`."""

    def __init__(self, model: str, model_id: str) -> None:
        self.labels: _Version = model, model_id
        self.registry = CollectorRegistry()
        self._request_series: dict[tuple[str, int], tuple[Counter, Histogram]] = {}
        self._requests = self._counter("dropneck_requests_total", "Requests answered.", "route", "status")
        self._latency = self._histogram(
            "dropneck_request_duration_seconds", "From a request's headers to its reply.", _SECONDS, "route"
        )
        self.batch_rows = self._histogram("dropneck_batch_rows", "Rows in each run of a model.", _ROWS)
        self.input_cells = self._counter(
            "dropneck_input_cells_total", "Cells of kept columns that were encoded."
        )
        self.drift_cells = self._counter(
            "dropneck_drift_cells_total",
            "Cells that were missing, an unseen category, out of range, or in an unfamiliar row.",
            "kind",
        )
        self.predictions = self._counter(
            "dropneck_predictions_total",
            "Predictions from rows or codes, by their class or their part of the training range.",
            "target",
            "prediction",
        )
        self.confidence = self._counter(
            "dropneck_confidence_total", "The sum of the predicted classes' confidence.", "target"
        )
        self.unsure = self._counter("dropneck_unsure_total", "Predictions that were marked unsure.", "target")
        _versions[self.labels] = self
        if SHARED_FOLDER in os.environ:
            _open_files(self)

    @classmethod
    def for_version(cls, model: str, model_id: str, user: object) -> "ModelMetrics":
        """The metrics last as long as `user`, and then until `RETIRED_VERSIONS` more have been retired."""
        metrics = _versions.get((model, model_id)) or cls(model, model_id)
        weakref.finalize(user, _retired.append, metrics).atexit = False
        return metrics

    def count_request(self, route: str, status: int, seconds: float) -> None:
        if (series := self._request_series.get((route, status))) is None:  # `labels` is slow
            series = self._request_series[route, status] = (
                self._requests.labels(*self.labels, route, status),
                self._latency.labels(*self.labels, route),
            )
        series[0].inc()
        series[1].observe(seconds)

    def _counter(self, name: str, description: str, *labels: str) -> Counter:
        return Counter(name, description, [*_VERSION_LABELS, *labels], registry=self.registry)

    def _histogram(self, name: str, description: str, buckets: Sequence[float], *labels: str) -> Histogram:
        labels = (*_VERSION_LABELS, *labels)
        return Histogram(name, description, labels, buckets=buckets, registry=self.registry)


_versions: weakref.WeakValueDictionary[_Version, ModelMetrics] = weakref.WeakValueDictionary()
_retired: deque[ModelMetrics] = deque(maxlen=RETIRED_VERSIONS)


def exposition() -> bytes:
    if SHARED_FOLDER not in os.environ:
        return generate_latest(_ThisProcess())
    while True:
        with suppress(FileNotFoundError):  # a version's files were deleted while they were being read
            return generate_latest(multiprocess.MultiProcessCollector(None))  # type: ignore[no-untyped-call]


class _ThisProcess:
    def collect(self) -> Iterable[Metric]:
        """Every version's samples, under one heading for each metric."""
        merged = {family.name: family for family in registry.collect()}
        versions = [reference() for reference in _versions.valuerefs()]  # a reload may add one meanwhile
        for version in filter(None, versions):
            for family in version.registry.collect():
                if family.name in merged:
                    merged[family.name].samples += family.samples
                else:
                    merged[family.name] = family
        return merged.values()


# prometheus_client cannot remove a series from a shared file. So each version gets files of its own, which
# are deleted whole. The library makes every value with `values.ValueClass`, which decides its file.

_value_classes: dict[tuple[str, ...], Any] = {}
_usual_value_class = values.ValueClass


def _new_value(
    kind: str, metric: str, name: str, label_names: Any, labels: Any, *more: Any, **options: Any
) -> Any:
    is_a_version = metric.startswith("dropneck_") and tuple(label_names[:2]) == _VERSION_LABELS
    value_class = _value_classes[tuple(labels[:2])] if is_a_version else _usual_value_class
    return value_class(kind, metric, name, label_names, labels, *more, **options)


def _open_files(metrics: ModelMetrics) -> None:
    tag = hashlib.sha256(repr(metrics.labels).encode()).hexdigest()[:16]
    _value_classes[metrics.labels] = values.MultiProcessValue(lambda: f"{os.getpid()}-{tag}")  # type: ignore[no-untyped-call]
    values.ValueClass = _new_value
    weakref.finalize(metrics, _delete_files, metrics.labels, tag).atexit = False


def _delete_files(version: _Version, tag: str) -> None:
    """Delete all workers' files at once. If the sum fell instead, Prometheus would assume a restart."""
    _value_classes.pop(version).close_all_files()
    for file in Path(os.environ[SHARED_FOLDER]).glob(f"*-{tag}.db"):
        file.unlink(missing_ok=True)


no_model = ModelMetrics("", "")
"""Counts the requests that name no served model."""
