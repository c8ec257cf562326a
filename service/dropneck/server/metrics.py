"""Prometheus metrics. With several workers they are kept in shared files, and any worker reports the sum."""

import os
from functools import cache
from pathlib import Path

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    disable_created_metrics,
    generate_latest,
    multiprocess,
)

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
_SECONDS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_ROWS = (1, 2, 4, 8, 16, 32, 64, 128, 256, 1024)

disable_created_metrics()  # type: ignore[no-untyped-call]
_registry = CollectorRegistry()

_requests = Counter(
    "dropneck_requests_total", "Requests answered.", ["route", "model", "status"], registry=_registry
)
_latency = Histogram(
    "dropneck_request_duration_seconds",
    "From a request's headers to its reply.",
    ["route", "model"],
    buckets=_SECONDS,
    registry=_registry,
)
batch_rows = Histogram(
    "dropneck_batch_rows", "Rows in each run of a model.", ["model"], buckets=_ROWS, registry=_registry
)
queue_depth = Gauge(
    "dropneck_queue_depth",
    "Requests that are waiting or running.",
    multiprocess_mode="livesum",
    registry=_registry,
)
input_cells = Counter(
    "dropneck_input_cells_total", "Cells of kept columns that were encoded.", ["model"], registry=_registry
)
drift_cells = Counter(
    "dropneck_drift_cells_total",
    "Encoded cells that were a gap, an unseen category, or outside the training range.",
    ["model", "kind"],
    registry=_registry,
)
model_loads = Counter(
    "dropneck_model_loads_total", "Attempts to load a model.", ["model", "result"], registry=_registry
)
models_loaded = Gauge(
    "dropneck_models_loaded",
    "Models served by the worker that has fewest.",
    multiprocess_mode="livemin",
    registry=_registry,
)


def count_request(route: str, model: str, status: int, seconds: float) -> None:
    requests, latency = _request_series(route, model, status)
    requests.inc()
    latency.observe(seconds)


@cache  # bounded: a label is only ever one of our routes or a model that was served
def _request_series(route: str, model: str, status: int) -> tuple[Counter, Histogram]:
    return _requests.labels(route, model, status), _latency.labels(route, model)


def exposition() -> bytes:
    if SHARED_FOLDER not in os.environ:
        return generate_latest(_registry)
    _forget_dead_workers(Path(os.environ[SHARED_FOLDER]))
    summed = CollectorRegistry()
    multiprocess.MultiProcessCollector(summed)  # type: ignore[no-untyped-call]
    return generate_latest(summed)


def _forget_dead_workers(folder: Path) -> None:
    """A killed worker's counts still stand, but its queue is gone."""
    if os.name != "posix":  # elsewhere, signal 0 is no mere question
        return
    for file in folder.glob("gauge_live*.db"):
        try:
            os.kill(int(file.stem.rpartition("_")[2]), 0)
        except (ProcessLookupError, PermissionError):
            file.unlink(missing_ok=True)
