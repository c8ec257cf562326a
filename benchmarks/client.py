"""`dropneck.Client` beside JSON records that are posted with httpx, from a data frame to predictions."""

import argparse
import os
import statistics
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import httpx
import numpy as np
import pandas as pd

from benchmarks.serving.process import LOAD_CORE, dropneck_command, free_port, running
from dropneck import Client, Model
from dropneck.io import frame_cells

ROWS_A_REQUEST = 10_000  # the server's default limit
SIZES = {1: 300, 1000: 30, 100_000: 5}
"""Rows, and how many times to send them."""


def as_records(http: httpx.Client, frame: pd.DataFrame, by_pandas: bool) -> list[object]:
    """`to_json` is the quickest way to write records, and `json=` is the usual one."""
    predictions = []
    for start in range(0, len(frame), ROWS_A_REQUEST):
        part = frame[start : start + ROWS_A_REQUEST]
        if by_pandas:
            records = part.to_json(orient="records", date_format="iso")
            reply = http.post("/predict", content=f'{{"inputs": {records}}}')
        else:
            cells = part.astype(object).where(part.notna(), None) if part.isna().any(axis=None) else part
            reply = http.post("/predict", json={"inputs": cells.to_dict("records")})
        predictions += reply.raise_for_status().json()["predictions"]
    return predictions


def medians(ways: dict[str, Callable[[], object]], repeats: int) -> dict[str, float]:
    """The ways take turns, so that all meet the same disturbances."""
    seconds = {name: list[float]() for name in ways}
    for _ in range(repeats):
        for name, way in ways.items():
            start = time.perf_counter()
            way()
            seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(each) for name, each in seconds.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a model of a table without dates")
    parser.add_argument("table", type=Path, help="a CSV file, whose rows are drawn with replacement")
    where = parser.parse_args()
    model, table, port = Model.load(where.model), pd.read_csv(where.table), free_port()
    # JSON needs clean cells, so every way gets those.
    table = table.assign(**frame_cells(table, model.inputs)).infer_objects()
    warnings.simplefilter("ignore")
    os.sched_setaffinity(0, {LOAD_CORE})
    with (
        running(dropneck_command(where.model.absolute(), port), port) as server,
        Client(server.url) as client,
        httpx.Client(base_url=server.url, timeout=60) as http,
    ):
        for rows, repeats in SIZES.items():
            frame = table.sample(rows, replace=True, random_state=0).reset_index(drop=True)
            kept = frame[model.kept_columns]
            answers = client.predict(frame).predictions, np.array(as_records(http, kept, False))
            assert np.allclose(*answers) if model.info.task == "regress" else np.array_equal(*answers)
            ways = {
                "Client": partial(client.predict, frame),
                "json=, all columns": partial(as_records, http, frame, False),
                "json=, kept columns": partial(as_records, http, kept, False),
                "to_json, kept columns": partial(as_records, http, kept, True),
                "Model, with no server": partial(model.predict, frame),
            }
            found = medians(ways, repeats)
            cells = (
                f"{name} {1000 * each:,.1f} ms ({each / found['Client']:.1f}×)"
                for name, each in found.items()
            )
            print(f"{rows:,} rows: {'; '.join(cells)}", flush=True)


if __name__ == "__main__":
    main()
