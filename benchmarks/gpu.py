"""Rows a second on the CPU, on a GPU and under `auto`, by batch size. Copies and tokenising are included.

python -m benchmarks.gpu [MODEL ...]
"""

import argparse
import timeit
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from benchmarks.quality.frame import show_table
from benchmarks.serving.encoders import write_compress_model
from dropneck import Model
from dropneck.errors import DeviceError
from dropneck.train_options import EMBEDDER
from dropneck_training import save, train

_BATCH_SIZES = [4**power for power in range(8)]
_MOST_TEXTS = 1024
_TICKETS = Path(__file__).parents[1] / "training/examples/tickets.csv"
_ROUNDS, _TURN_SECONDS = 3, 0.05


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "models", nargs="*", type=Path, help="default: a perceptron of 784 → 256 → 32, and a text model"
    )
    parser.add_argument("--embedder", default=EMBEDDER, help="of the default text model: a name or a folder")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--threads", type=int, default=1, help="on the CPU")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        for folder in options.models or _default_models(Path(scratch), options.embedder):
            try:
                models = [
                    Model.load(folder, each, options.threads) for each in ("cpu", options.device, "auto")
                ]
            except DeviceError as error:
                raise SystemExit(str(error)) from None
            _compare(*models)


def _default_models(folder: Path, embedder: str) -> list[Path]:
    save(train(_TICKETS, text="body", target="queue", embedder=embedder, bytes=8), folder / "text")
    return [write_compress_model(folder / "perceptron"), folder / "text"]


def _compare(cpu: Model, gpu: Model, auto: Model) -> None:
    rows, lines = _rows(cpu), []
    for size in (each for each in _BATCH_SIZES if each <= len(rows)):
        on_cpu, on_gpu, on_auto = _rows_a_second([cpu, gpu, auto], rows[:size])
        speeds = (f"{each:,.0f}" for each in (on_cpu, on_gpu, on_auto))
        lines.append((f"{size:,}", *speeds, f"{on_gpu / on_cpu:.2f}", f"{on_auto / on_cpu:.2f}"))
    show_table(
        (f"{cpu.name}: rows a batch", "cpu", gpu.device, "auto", f"{gpu.device} ÷ cpu", "auto ÷ cpu"), lines
    )
    print(f"auto sends batches to the GPU from these sizes: {auto.gpu_failure or auto.gpu_from or 'none'}\n")


def _rows(model: Model) -> NDArray[Any]:
    """A text model gets texts of many lengths, as an embedder is faster when all have the same."""
    inputs = model.inputs
    if inputs.text_embedder and len(inputs.kept_names) == 1:
        return inputs.read(np.random.default_rng(0).choice(pd.read_csv(_TICKETS).body, _MOST_TEXTS).tolist())
    return inputs.read([inputs.example()]).repeat(
        _MOST_TEXTS if inputs.embedders else _BATCH_SIZES[-1], axis=0
    )


def _rows_a_second(models: list[Model], rows: NDArray[Any]) -> list[float]:
    """The models take turns, and each one's best turn counts."""

    def timer(model: Model) -> timeit.Timer:
        plan = model.plan("float")
        return timeit.Timer(lambda: model.run_all(plan, model.preprocessor.pieces(rows, [])))

    timers = [timer(model) for model in models]
    runs = max(1, int(_TURN_SECONDS / min(each.timeit(1) for each in timers)))
    seconds = np.min([[each.timeit(runs) for each in timers] for _ in range(_ROUNDS)], axis=0)
    return list(len(rows) * runs / seconds)


if __name__ == "__main__":
    main()
