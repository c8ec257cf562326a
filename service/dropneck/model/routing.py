"""Sending each batch to the device that runs it faster.

A run on a GPU has a high fixed cost, so the CPU is faster up to some batch size. That size depends on the
graph and on the machine, so it is measured when a model is loaded.
"""

from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter
from typing import Any, Generic, Self, TypeVar

from numpy.typing import NDArray

T = TypeVar("T")

_TIMED_RUNS = 3
_MARGIN = 0.8  # the GPU must take less than this share of the CPU's time, so that noise cannot decide
_LONG_RUN_SECONDS = 0.05  # no larger batch is timed after a run this long, which keeps loading quick


@dataclass(frozen=True, slots=True)
class Router(Generic[T]):
    """One stage of a model, such as a graph's session, and perhaps its copy on a GPU, for large batches."""

    default: T
    """It is on the device that was asked for, or under `auto` on the CPU."""
    gpu: T | None = None
    gpu_from: int = 0
    """The smallest batch that goes to `gpu`, in rows or in the stage's own cost, such as tokens."""

    def for_size(self, size: int) -> T:
        return self.default if self.gpu is None or size < self.gpu_from else self.gpu

    def with_gpu(
        self,
        gpu: T,
        run: Callable[[T, NDArray[Any]], object],
        row: NDArray[Any],
        most_rows: int,
        row_size: int = 1,
    ) -> Self:
        """Time `run` on both copies of the stage, with 1, 2, 4 and more repeats of `row`.

        The GPU gets the batches from the size at which it won and went on winning. The last doubling must
        also have added less to its time than to the CPU's, or it would lose on batches beyond those timed.
        If it gets none, the result does not hold the GPU's copy, and so frees its memory.
        """
        rows, wins_from = 1, None
        on_cpu, on_gpu = [0.0], [0.0]
        while rows <= most_rows and max(on_cpu[-1], on_gpu[-1]) <= _LONG_RUN_SECONDS:
            batch = row.repeat(rows, axis=0)
            on_cpu.append(_seconds(run, self.default, batch))
            on_gpu.append(_seconds(run, gpu, batch))
            if on_gpu[-1] >= _MARGIN * on_cpu[-1]:
                wins_from = None
            elif wins_from is None:
                wins_from = rows
            rows *= 2
        if wins_from is None or on_gpu[-1] - on_gpu[-2] >= _MARGIN * (on_cpu[-1] - on_cpu[-2]):
            return self
        return type(self)(self.default, gpu, wins_from * row_size)


def _seconds(run: Callable[[T, NDArray[Any]], object], stage: T, batch: NDArray[Any]) -> float:
    """The best of a few runs, since the first at a new size also allocates memory."""
    times = []
    for _ in range(_TIMED_RUNS):
        start = perf_counter()
        run(stage, batch)
        times.append(perf_counter() - start)
    return min(times)
