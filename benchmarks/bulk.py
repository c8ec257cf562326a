"""`dropneck encode` on a large `.npy` file, beside onnxruntime alone on the same rows and cores.

python -m benchmarks.bulk MODEL [--rows 2000000] [--folder DIR]

MODEL is a compress model that was trained on an array. Linux only, for the reading of heap memory.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dropneck import Model
from dropneck.bulk import Encode, run

CORES = len(os.sched_getaffinity(0))
BATCHES = (256, 1024, 4096, 16384)
REPEATS = 3


def write_rows(path: Path, rows: int, width: int) -> None:
    """Random unit vectors. An encoder's speed does not depend on their values, so one block is repeated."""
    block = np.random.default_rng(0).standard_normal((50_000, width), np.float32)
    block /= np.linalg.norm(block, axis=1, keepdims=True)
    array = np.lib.format.open_memmap(path, "w+", np.float32, (rows, width))
    for start in range(0, rows, len(block)):
        array[start : start + len(block)] = block[: rows - start]
    array.flush()


def onnxruntime_seconds(model: Model, rows: NDArray[Any], batch: int, callers: int) -> float:
    """Nothing but `run`, on rows in memory: one caller and all cores inside, or one caller on each core."""
    import onnxruntime as ort  # after dropneck, which turns its telemetry off

    options = ort.SessionOptions()
    options.intra_op_num_threads = CORES // callers
    session = ort.InferenceSession(model.files["encoder.onnx"], options, ["CPUExecutionProvider"])
    name = session.get_inputs()[0].name

    def encode(share: NDArray[Any]) -> None:
        for start in range(0, len(share), batch):
            session.run(["packed"], {name: share[start : start + batch]})

    encode(rows[:batch])
    begin = time.perf_counter()
    with ThreadPoolExecutor(callers) as pool:
        list(pool.map(encode, np.array_split(rows, callers)))
    return time.perf_counter() - begin


def job_seconds(model: Model, data: Path, out: Path) -> float:
    begin = time.perf_counter()
    run(Encode(), model, data, out, force=True)
    return time.perf_counter() - begin


def command(model: Path, data: Path, out: Path) -> tuple[float, float]:
    """Seconds from start to exit, and the most anonymous memory in MB. The mapped file is not heap."""
    arguments = [Path(sys.executable).with_name("dropneck"), "encode", model, data, "--out", out, "--force"]
    begin, heap = time.perf_counter(), 0
    with subprocess.Popen(arguments, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text().split()
            heap = max(heap, int(status[status.index("RssAnon:") + 1]) if "RssAnon:" in status else 0)
            time.sleep(0.01)
    if process.returncode:
        raise SystemExit("dropneck encode failed")
    return time.perf_counter() - begin, heap / 1e3


def measure(folder: Path, data: Path, out: Path) -> None:
    model, rows = Model.load(folder), np.load(data)
    settings = [(batch, callers) for batch in BATCHES for callers in {1, CORES}]
    best = min(settings, key=lambda setting: onnxruntime_seconds(model, rows[:200_000], *setting))
    runs = [
        (onnxruntime_seconds(model, rows, *best), job_seconds(model, data, out), *command(folder, data, out))
        for _ in range(REPEATS)
    ]
    alone, job, whole, heap = map(statistics.median, zip(*runs, strict=True))
    print(
        f"| {len(rows):,} | {len(rows) / alone:,.0f} (batches of {best[0]}, {best[1]} callers) "
        f"| {len(rows) / job:,.0f} ({alone / job:.0%}) | {len(rows) / whole:,.0f} ({alone / whole:.0%}) "
        f"| {heap:.0f} MB |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--folder", type=Path, help="Where to put the temporary files.")
    given = parser.parse_args()
    width = len(Model.load(given.model).manifest.inputs.names)
    print("| Rows | onnxruntime alone, rows/s | The job, rows/s | The command, start to exit | Peak heap |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory(dir=given.folder) as scratch:
        for rows in (given.rows // 4, given.rows):
            write_rows(Path(scratch, "rows.npy"), rows, width)
            measure(given.model, Path(scratch, "rows.npy"), Path(scratch, "codes.npy"))


if __name__ == "__main__":
    main()
