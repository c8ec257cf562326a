"""The speed of bulk jobs. Linux only, for the reading of heap memory.

python -m benchmarks.bulk encode MODEL [--rows 2000000]
    A large .npy file, beside onnxruntime alone. MODEL is a compress model that was trained on an array.
python -m benchmarks.bulk predict MODEL TABLE --against CHECKOUT [--rows 1000000] [--id COLUMN]
    A large CSV file drawn from TABLE's rows, beside another checkout of dropneck that can load MODEL.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dropneck import Model
from dropneck.bulk import Encode, run

CORES = len(os.sched_getaffinity(0))
BATCHES = (256, 1024, 4096, 16384)
REPEATS = 3
HERE = Path(__file__).parents[1]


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


def command(checkout: Path, *arguments: object) -> tuple[float, float]:
    """Seconds from start to exit, and the most anonymous memory in MB. The mapped file is not heap."""
    line = [sys.executable, "-c", "from dropneck.cli import main; main()", *map(str, arguments), "--force"]
    environment = os.environ | {"PYTHONPATH": str(checkout / "service")}
    begin, heap = time.perf_counter(), 0
    with subprocess.Popen(line, env=environment, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text().split()
            heap = max(heap, int(status[status.index("RssAnon:") + 1]) if "RssAnon:" in status else 0)
            time.sleep(0.01)
    if process.returncode:
        raise SystemExit(f"dropneck {arguments[0]} failed in {checkout}")
    return time.perf_counter() - begin, heap / 1e3


def encode_line(folder: Path, data: Path, out: Path) -> None:
    model, rows = Model.load(folder), np.load(data)
    settings = [(batch, callers) for batch in BATCHES for callers in {1, CORES}]
    best = min(settings, key=lambda setting: onnxruntime_seconds(model, rows[:200_000], *setting))
    runs = [
        (
            onnxruntime_seconds(model, rows, *best),
            job_seconds(model, data, out),
            *command(HERE, "encode", folder, data, "--out", out),
        )
        for _ in range(REPEATS)
    ]
    alone, job, whole, heap = map(statistics.median, zip(*runs, strict=True))
    print(
        f"| {len(rows):,} | {len(rows) / alone:,.0f} (batches of {best[0]}, {best[1]} callers) "
        f"| {len(rows) / job:,.0f} ({alone / job:.0%}) | {len(rows) / whole:,.0f} ({alone / whole:.0%}) "
        f"| {heap:.0f} MB |"
    )


def measure_encode(model: Path, rows: int, scratch: Path) -> None:
    width = len(Model.load(model).inputs.names)
    print("| Rows | onnxruntime alone, rows/s | The job, rows/s | The command, start to exit | Peak heap |")
    print("|---|---|---|---|---|")
    for count in (rows // 4, rows):
        write_rows(scratch / "rows.npy", count, width)
        encode_line(model, scratch / "rows.npy", scratch / "codes.npy")


def measure_predict(
    model: Path, table: Path, against: Path, ids: Sequence[str], rows: int, scratch: Path
) -> None:
    """The two checkouts take turns, and must give the same answers."""
    header, *lines = table.read_text(encoding="utf-8-sig").splitlines()
    drawn = np.random.default_rng(0).choice(np.array(lines, object), rows)
    data = scratch / "rows.csv"
    data.write_text("\n".join([header, *drawn, ""]), encoding="utf-8")
    outs = {against: scratch / "other.csv", HERE: scratch / "this.csv"}
    options = [f"--id={name}" for name in ids]
    runs = [
        [command(checkout, "predict", model, data, "--out", out, *options) for checkout, out in outs.items()]
        for _ in range(REPEATS)
    ]
    (other, other_heap), (this, heap) = np.median(runs, axis=0)
    pd.testing.assert_frame_equal(*map(pd.read_csv, outs.values()), rtol=1e-4, atol=1e-6)
    print("| Table | Size | The other checkout | This one | Faster by |\n|---|---|---|---|---|")
    print(
        f"| {table.stem} | {data.stat().st_size / 1e6:.0f} MB | {other:.1f} s, {other_heap:.0f} MB "
        f"| {this:.1f} s, {heap:.0f} MB | {other / this:.1f}× |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    jobs = parser.add_subparsers(dest="job", required=True)
    encode, predict = jobs.add_parser("encode"), jobs.add_parser("predict")
    for job, rows in ((encode, 2_000_000), (predict, 1_000_000)):
        job.add_argument("model", type=Path)
        job.add_argument("--rows", type=int, default=rows)
        job.add_argument("--folder", type=Path, help="Where to put the temporary files.")
    predict.add_argument("table", type=Path)
    predict.add_argument("--against", type=Path, required=True, help="The root of another checkout.")
    predict.add_argument("--id", action="append", default=[], help="A column to copy to the output.")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=given.folder) as scratch:
        if given.job == "encode":
            measure_encode(given.model, given.rows, Path(scratch))
        else:
            measure_predict(given.model, given.table, given.against, given.id, given.rows, Path(scratch))


if __name__ == "__main__":
    main()
