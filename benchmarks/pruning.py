"""What does pruning gain on the server? Fashion-MNIST to 4 bytes, with and without --encoder-kb, on one core.

It needs wrk. The models are trained into the folder given, unless they are already there.
"""

import argparse
import statistics
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from benchmarks.quality.frame import show_table
from benchmarks.quality.sets import Split, fashion_mnist
from benchmarks.serving import dialects
from benchmarks.serving.dialects import Array
from benchmarks.serving.load import WORKLOADS, Case, median
from benchmarks.serving.process import Server, dropneck_command, free_port, running
from dropneck import Model
from dropneck_training import train

ENCODER_KB = {"unpruned": None, "pruned": 16}
BATCHES = (1, 256, 10_000)


def model_in(folder: Path, split: Split, encoder_kb: int | None) -> Model:
    if not folder.exists():
        options = {"task": "classify", "bytes": 4, "encoder_kb": encoder_kb}
        train(split.X, split.y, test=split[2:], out=folder, report=False, **options)
    return Model.load(folder)


def in_process(model: Model, rows: Array) -> float:
    """Rows a second through `Model.encode`, which also picks the kept columns and checks their values."""
    done, start = 0, time.perf_counter()
    while (seconds := time.perf_counter() - start) < 0.5:
        done += len(model.encode(rows, format="packed"))
    return done / seconds


def over_http(model: Model, rows: Array) -> dict[str, Case]:
    """Each client sends whole pictures, but for the last, which sends only the kept pixels."""
    text, binary = dialects.json_lists("/encode"), dialects.npy("/encode")
    cases = [(name, binary if name == "D" else text, rows) for name in "BCD"]
    cases.append(("D", dialects.npy("/encode?columns=kept"), model.inputs.read(rows)))
    codes, found = model.encode(rows), {}
    for name, dialect, sent in cases:
        load = WORKLOADS[name]
        title = f"HTTP, {load.title}" + ", kept pixels only" * ("kept" in dialect.path)
        found[title] = Case(
            dialect, sent[: load.rows], codes[: load.rows], 1.01 * model.code.quantiser.step, load
        )
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path)
    parser.add_argument("--fashion", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--rounds", type=int, default=5)
    where = parser.parse_args()
    split, rounds = fashion_mnist(where.fashion), range(where.rounds)
    models = [model_in(where.models / name, split, size) for name, size in ENCODER_KB.items()]
    rows, speeds = split.X_test.astype(np.float32), {}
    for batch in BATCHES:
        turns = [[in_process(model, rows[:batch]) for model in models] for _ in rounds]
        speeds[f"In process, {batch:,} a call"] = list(map(statistics.median, zip(*turns, strict=True)))
    with ExitStack() as stack:
        servers: list[Server] = []
        for name in ENCODER_KB:
            command = dropneck_command(where.models.resolve() / name, port := free_port())
            servers.append(stack.enter_context(running(command, port)))
        cases = [over_http(model, rows[:256]) for model in models]
        for title in cases[0]:
            turns = [
                [own[title].time(server) for own, server in zip(cases, servers, strict=True)] for _ in rounds
            ]
            timings = [median(list(each)) for each in zip(*turns, strict=True)]
            assert not any(each.failed for each in timings)
            speeds[title] = [each.rows_per_second for each in timings]
    show_table(
        ("", *ENCODER_KB, "ratio"),
        [
            ("Accuracy", *(model.info.scores["accuracy"] for model in models), ""),
            ("Pixels read", *(len(model.kept_columns) for model in models), ""),
            (
                "encoder.onnx, KB",
                *(f"{len(model.files['encoder.onnx']) / 1024:,.0f}" for model in models),
                "",
            ),
            *(
                (title, f"{old:,.0f}", f"{new:,.0f}", f"{new / old:.1f}")
                for title, (old, new) in speeds.items()
            ),
        ],
    )


if __name__ == "__main__":
    main()
