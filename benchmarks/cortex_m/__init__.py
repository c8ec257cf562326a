"""Builds a model's C encoder with arm-none-eabi-gcc, and runs it on a Cortex-M that QEMU emulates."""

import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dropneck import Model
from dropneck.model.inputs import Array
from dropneck_training.export.c import export_c

BOARDS = {"cortex-m0": "microbit", "cortex-m4": "mps2-an386"}
WARNINGS = ("-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-Wdouble-promotion", "-Werror")

_HERE = Path(__file__).parent
_YARDSTICK = 50_000  # as in firmware.c


class Run(NamedTuple):
    codes: NDArray[np.uint8]
    flash: int
    """Bytes of `encoder_encode`, or of `encoder_push`, and its tables."""
    ram: int
    """Bytes of stack and of a stream's state, without the caller's readings."""
    instructions: int
    """For the slowest row."""
    mean_instructions: int


def run(model: Model, rows: Array, cpu: str) -> Run:
    """`rows` hold the kept columns. Nothing is linked in but the encoder, not even gcc's library."""
    gcc = ["arm-none-eabi-gcc", f"-mcpu={cpu}", "-mthumb", "-O2", "-ffreestanding", "-nostdlib", "-I."]
    gcc += ["-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections"]
    qemu = ["qemu-system-arm", "-M", BOARDS[cpu], "-display", "none", "-nic", "none", "-semihosting"]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def command(*arguments: str | Path) -> str:
            return subprocess.check_output(arguments, cwd=folder, text=True, timeout=120)

        export_c(model, folder)
        (folder / "rows.bin").write_bytes(rows.astype(model.inputs.dtype).tobytes())
        command(*gcc, "-std=c99", "-pedantic", *WARNINGS, "-c", "encoder.c")
        command(
            *gcc,
            "encoder.o",
            f"-Wl,--entry=encoder_{'push' if model.inputs.window else 'encode'}",
            "-o",
            "alone.elf",
        )
        command(*gcc, "encoder.o", _HERE / "firmware.c", "-T", _HERE / "firmware.ld", "-o", "firmware.elf")
        command(*qemu, "-icount", "shift=6", "-kernel", "firmware.elf")
        text, data, bss = map(int, command("arm-none-eabi-size", "alone.elf").splitlines()[1].split()[:3])
        yardstick, most, total, stack = np.fromfile(folder / "costs.bin", "<u4").tolist()
        codes = np.fromfile(folder / "codes.bin", np.uint8).reshape(-1, model.code.bytes)
    instructions = (round(ticks * _YARDSTICK / yardstick) for ticks in (most, total / len(rows)))
    return Run(codes, text + data, data + bss + stack, *instructions)
