"""The batch size from which a GPU encodes faster than the CPU, copies to and from it included.

python -m benchmarks.gpu [MODEL ...]
"""

import argparse
import timeit
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.serving.encoders import write_compress_model
from dropneck import Model
from dropneck.errors import DeviceError

_BATCH_SIZES = [4**power for power in range(8)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help="default: a perceptron of 784 → 256 → 32")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--threads", type=int, default=1, help="on the CPU")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        for folder in options.models or [write_compress_model(Path(scratch, "perceptron"))]:
            try:
                _compare(Model.load(folder, "cpu", options.threads), Model.load(folder, options.device))
            except DeviceError as error:
                raise SystemExit(str(error)) from None


def _compare(cpu: Model, gpu: Model) -> None:
    print(
        f"\n| {cpu.name}: rows a batch | CPU, rows/s | {gpu.device}, rows/s | Ratio |\n|---:|---:|---:|---:|"
    )
    break_even = None
    for size in _BATCH_SIZES[:4] if cpu.preprocessor.has_costs else _BATCH_SIZES:
        on_cpu, on_gpu = _rows_a_second(cpu, size), _rows_a_second(gpu, size)
        print(f"| {size:,} | {on_cpu:,.0f} | {on_gpu:,.0f} | {on_gpu / on_cpu:.2f} |")
        break_even = (break_even or size) if on_gpu > on_cpu else None
    print(f"\n{gpu.device} wins", f"from {break_even:,} rows a batch." if break_even else "at no size.")


def _rows_a_second(model: Model, size: int) -> float:
    """A text model embeds its example too."""
    array, plan = model.preprocessor.example().repeat(size, axis=0), model.plan("float")
    runs = max(1, 1024 // size // (64 if model.preprocessor.has_costs else 1))

    def encode() -> None:
        model.run(plan, model.preprocessor.prepare(array)[0])

    return size * runs / min(timeit.repeat(encode, number=runs, repeat=5))


if __name__ == "__main__":
    main()
