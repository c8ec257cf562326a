"""Prometheus metrics. With several workers they are kept in shared files, and any worker reports the sum."""

import os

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

disable_created_metrics()  # type: ignore[no-untyped-call]
registry = CollectorRegistry()
"""Not the global one, which belongs to any application that ours is mounted in."""

batch_rows = Histogram(
    "dropneck_batch_rows",
    "Rows in each run of a model.",
    ["model"],
    buckets=(1, 2, 4, 8, 16, 32, 64, 128, 256, 1024),
    registry=registry,
)
queue_depth = Gauge(
    "dropneck_queue_depth",
    "Requests that are waiting or running.",
    multiprocess_mode="livesum",
    registry=registry,
)
input_cells = Counter(
    "dropneck_input_cells_total", "Cells of kept columns that were encoded.", ["model"], registry=registry
)
drift_cells = Counter(
    "dropneck_drift_cells_total",
    "Cells that were missing, an unseen category, out of the training range, or in an unfamiliar row.",
    ["model", "kind"],
    registry=registry,
)
predictions = Counter(
    "dropneck_predictions_total",
    "Predictions from rows or codes, by their class or their part of the training range.",
    ["model", "target", "prediction"],
    registry=registry,
)
confidence = Counter(
    "dropneck_confidence_total",
    "The sum of those classes' confidence.",
    ["model", "target"],
    registry=registry,
)
unsure = Counter(
    "dropneck_unsure_total", "Those that were marked unsure.", ["model", "target"], registry=registry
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


def exposition() -> bytes:
    if SHARED_FOLDER not in os.environ:
        return generate_latest(registry)
    summed = CollectorRegistry()
    multiprocess.MultiProcessCollector(summed)  # type: ignore[no-untyped-call]
    return generate_latest(summed)
