"""The time of the whole `dropneck train` command, report included. Run it on an otherwise idle machine."""

import json
import os
import subprocess
import sys
import time
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.datasets import make_classification

from benchmarks.quality.frame import parser_for, show_table

ROOT = Path(__file__).parents[2]


class Timing(NamedTuple):
    seconds: float
    gigabytes: float
    """The peak of the largest process."""
    score: float


def timed_training(
    *options: object, out: Path | None = None, checkout: Path = ROOT, **variables: str
) -> Timing:
    own = (str(checkout.resolve() / name) for name in ("service", "training"))
    paths = os.pathsep.join([*own, *filter(None, [os.environ.get("PYTHONPATH")])])
    with TemporaryDirectory() as scratch:
        out = out or Path(scratch, "model")
        command = [sys.executable, "-c", "from dropneck.cli import main; main()", "train", *map(str, options)]
        start = time.perf_counter()
        with subprocess.Popen(
            [*command, "--out", out],
            env=os.environ | {"PYTHONPATH": paths, **variables},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        ) as training:
            log = training.stderr.read().decode()
            _, status, usage = os.wait4(training.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            raise SystemExit(log)
        scores = json.loads((out / "manifest.json").read_text())["scores"]
    return Timing(seconds, usage.ru_maxrss * 1024 / 1e9, next(iter(scores.values())))


def _first_jobs(where: Namespace) -> dict[str, tuple[object, ...]]:
    return {
        "wine": (ROOT / "training/examples/wine.csv", "--target", "cultivar"),
        "ames, --keep 10": (where.data / "ames-housing.csv", "--target", "SalePrice", "--keep", 10),
        "banking77, --bytes 8": (where.data / "banking77-train.npz", "--target", "y", "--bytes", 8),
    }


def first_model(where: Namespace, scratch: Path) -> None:
    """Each seed is another split, on which this checkout and the other take turns."""
    rows = []
    for name, options in _first_jobs(where).items():
        turns = [
            [
                timed_training(*options, "--seed", seed, checkout=each)
                for each in filter(None, (ROOT, where.against))
            ]
            for seed in range(where.rounds)
        ]
        sides = [
            (median(each.seconds for each in side), np.mean([each.score for each in side]))
            for side in zip(*turns, strict=True)
        ]
        rows.append((name, *(figure for side in sides for figure in side), sides[0][0] / sides[-1][0]))
    show_table(
        (
            "Job",
            "Seconds",
            "Score",
            *(("Other's seconds", "Other's score") if where.against else ()),
            "Ratio",
        ),
        rows,
    )


def two_at_once(where: Namespace, scratch: Path) -> None:
    X, y = make_classification(2000, 6, n_informative=4, random_state=0)
    np.savez(scratch / "small.npz", X=X, y=y)
    jobs = {
        "2,000 × 6, --bytes 16": (scratch / "small.npz", "--target", "y", "--bytes", 16),
        "banking77, --bytes 8": (where.data / "banking77-train.npz", "--target", "y", "--bytes", 8),
    }
    rows = []
    for name, options in jobs.items():
        alone = timed_training(*options).seconds
        with ThreadPoolExecutor(2) as pool:
            together = max(
                run.result().seconds for run in [pool.submit(timed_training, *options) for _ in range(2)]
            )
        rows.append((name, alone, together, together / alone))
    show_table(("Job", "Alone, seconds", "Two at once", "Ratio"), rows)


def growth(where: Namespace, scratch: Path) -> None:
    found = {}
    for shape in ((10_000, 100), (100_000, 100), (10_000, 1000)):
        X, y = make_classification(*shape, n_informative=8, n_redundant=4, random_state=0)
        pd.DataFrame(X.round(4)).add_prefix("sensor_").assign(fault=y).to_csv(scratch / "t.csv", index=False)
        found[shape] = timed_training(scratch / "t.csv", "--target", "fault")
    first = next(iter(found.values()))
    show_table(
        ("Rows", "Columns", "Seconds", "GB", "Time ÷ the first", "Memory ÷ the first"),
        [
            (*shape, *each[:2], each.seconds / first.seconds, each.gigabytes / first.gigabytes)
            for shape, each in found.items()
        ],
    )


def extremes(where: Namespace, scratch: Path) -> None:
    random = np.random.default_rng(0)
    X = random.normal(size=(2000, 20_000)).round(2)
    pd.DataFrame(X).add_prefix("gene_").assign(y=X[:, :5].sum(axis=1) > 0).to_csv(
        scratch / "wide.csv", index=False
    )
    y = np.arange(50_000) % 5000
    X = random.normal(size=(5000, 32))[y] + random.normal(0, 0.3, (len(y), 32))
    np.savez(scratch / "many.npz", X=X.astype(np.float32), y=np.char.add("c", y.astype(str)))
    jobs = {
        "2,000 × 20,000 columns": ("wide.csv",),
        "50,000 × 32, 5,000 classes, --keep 16": ("many.npz", "--keep", 16),
        "50,000 × 32, 5,000 classes, --bytes 8": ("many.npz", "--bytes", 8),
    }
    rows = [
        (name, *timed_training(scratch / file, "--target", "y", *budget))
        for name, (file, *budget) in jobs.items()
    ]
    show_table(("Job", "Seconds", "GB", "Score"), rows)


def on_a_gpu(where: Namespace, scratch: Path) -> None:
    """The CPU's runs do not see the GPU, which lets them fork onto spare cores."""
    with np.load(where.data / "mnist.npz") as mnist:
        np.savez(scratch / "pictures.npz", X=mnist["x_train"], y=mnist["y_train"])
        np.savez(scratch / "rows.npz", X=mnist["x_train"].reshape(-1, 784), y=mnist["y_train"])
    jobs = {
        **_first_jobs(where),
        "MNIST as rows, similarity, --bytes 16": (
            scratch / "rows.npz",
            "--task",
            "similarity",
            "--bytes",
            16,
        ),
        "MNIST as pictures, --bytes 4": (scratch / "pictures.npz", "--target", "y", "--bytes", 4),
    }
    rows = []
    for name, options in jobs.items():
        cpu, gpu = (
            timed_training(*options, CUDA_VISIBLE_DEVICES=""),
            timed_training(*options, "--device", "cuda"),
        )
        rows.append((name, cpu.seconds, gpu.seconds, gpu.seconds / cpu.seconds, cpu.score, gpu.score))
    show_table(("Job", "CPU, seconds", "GPU, seconds", "Ratio", "CPU's score", "GPU's score"), rows)


PARTS = {
    "first-model": first_model,
    "two-at-once": two_at_once,
    "growth": growth,
    "extremes": extremes,
    "gpu": on_a_gpu,
}


def main() -> None:
    parser = parser_for(__doc__, list(PARTS))
    parser.add_argument("--against", type=Path, help="another checkout, to time beside this one")
    parser.add_argument("--rounds", type=int, default=3)
    parser.set_defaults(only=[name for name in PARTS if name != "gpu"])
    where = parser.parse_args()
    for name in where.only:
        with TemporaryDirectory() as scratch:
            PARTS[name](where, Path(scratch))


if __name__ == "__main__":
    main()
