"""Where training runs: the device, the threads, spare cores, and repeatable random numbers.

Our small networks gain little from a second thread, and on a busy machine threads that wait for one another
are very slow. So each network gets one thread, and spare cores run whole tasks in forked processes.
"""

import multiprocessing
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from multiprocessing.connection import Connection
from typing import Generic, Self, TypeVar

import torch
from threadpoolctl import threadpool_limits

from dropneck.cores import MAX_THREADS, usable_cores
from dropneck.errors import DeviceError, first_line
from dropneck_training.progress import watching

T = TypeVar("T")
Key = TypeVar("Key")

CPU = torch.device("cpu")

# torch's oneDNN compiles a kernel for each shape of a product, and keeps 1,024 of them in each of two caches.
# Batches of texts have so many shapes that these took 2 GB. The sizes are read when a cache is first used.
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "256")
os.environ.setdefault("LRU_CACHE_CAPACITY", "256")

_cores: ContextVar[int] = ContextVar("cores", default=1)


def training_device(name: str) -> torch.device:
    """`auto` takes the GPU only if a small product runs on it. torch also lists cards that it cannot use."""
    if name == "cpu":
        return CPU
    try:
        with warnings.catch_warnings(action="ignore"):
            if not torch.cuda.is_available():
                raise RuntimeError("torch finds no CUDA device; install a CUDA build of torch")
            probe = torch.ones(8, 8, device="cuda")
            (probe @ probe).sum().item()
    except (RuntimeError, AssertionError) as error:
        if name == "auto":
            return CPU
        cause = first_line(error)
        raise DeviceError(f"cannot train on the GPU: {cause}. To do without it, use --device cpu") from error
    return torch.device("cuda")


@contextmanager
def computing(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch and share out the cores. The caller's own settings come back afterwards."""
    before = torch.get_num_threads()
    token = _cores.set(min(before, usable_cores()))
    try:
        with threadpool_limits(1), seeded(seed, device):
            torch.set_num_threads(1)
            yield
    finally:
        torch.set_num_threads(before)
        _cores.reset(token)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's random numbers, and restore the caller's afterwards. Other GPUs are not touched."""
    on_gpu = device.type == "cuda"
    with torch.random.fork_rng([torch.cuda.current_device()] if on_gpu else []):
        torch.default_generator.manual_seed(seed)
        if on_gpu:
            torch.cuda.manual_seed(seed)
        yield


@contextmanager
def all_threads(allowed: bool) -> Iterator[None]:
    """If `allowed`, let torch use all of training's cores. Only large operations gain from that."""
    before = torch.get_num_threads()
    torch.set_num_threads(min(_cores.get(), MAX_THREADS) if allowed else before)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def without_denormals() -> Iterator[None]:
    """Treat denormal numbers as zero. Closed gates and decayed weights produce them, and slow a CPU down."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


@contextmanager
def bfloat16_matmul(allowed: bool) -> Iterator[None]:
    """Let a processor multiply matrices in bfloat16, or by quicker kernels, if it has them."""
    matmul = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before = matmul.fp32_precision
    matmul.fp32_precision = "bf16" if allowed else before
    try:
        yield
    finally:
        matmul.fp32_precision = before


class ForkedJob(Generic[T]):
    """Work that starts at once in a forked process, or else runs when its result is asked for.

    It has a seed and one thread of its own, so the result is the same either way. The result must be
    picklable.
    """

    def __init__(self, work: Callable[[], T], seed: int, device: torch.device, forks: bool = True) -> None:
        self._work, self._seed, self._device = work, seed, device
        self._process = None
        if forks and _can_fork():
            context = multiprocessing.get_context("fork")
            self._pipe, other_end = context.Pipe(duplex=False)
            process = context.Process(target=self._send, args=(other_end,), daemon=True)
            # Python warns of any other thread, but those of BLAS and Arrow are idle and survive a fork.
            with other_end, suppress(OSError), warnings.catch_warnings(action="ignore"):
                process.start()
                self._process = process

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._pipe.close()

    def result(self) -> T:
        """Wait for the result. If the process failed, the work runs again here, to raise its error."""
        if self._process is not None:
            with suppress(EOFError, OSError):
                found: T = self._pipe.recv()
                return found
        return self._run()

    def _run(self) -> T:
        token = _cores.set(1)
        try:
            with seeded(self._seed, self._device):
                return self._work()
        finally:
            _cores.reset(token)

    def _send(self, pipe: Connection) -> None:
        self._pipe.close()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        with suppress(BaseException), watching(lambda stage, done: None):
            pipe.send(self._run())


def in_parallel(work: Sequence[Callable[[], T]], device: torch.device) -> list[T]:
    """Run the functions on the spare cores. The results are in order, and the same on any number of cores."""
    seeds, results = torch.randint(2**31, (len(work),)).tolist(), []
    for start in range(0, len(work), _cores.get()):
        with ExitStack() as running:
            group = range(start, min(len(work), start + _cores.get()))
            # The first task of each group runs in this process.
            tasks = [
                running.enter_context(ForkedJob(work[at], seeds[at], device, forks=at > start))
                for at in group
            ]
            results += [task.result() for task in tasks]
    return results


class Remembered(Generic[Key, T]):
    """A cached function. It takes several keys at once, and computes the new ones in parallel."""

    def __init__(self, work: Callable[[Key], T], device: torch.device) -> None:
        self._work, self._device = work, device
        self._results: dict[Key, T] = {}

    def __call__(self, *keys: Key) -> list[T]:
        new = [key for key in dict.fromkeys(keys) if key not in self._results]
        self._results |= zip(
            new, in_parallel([partial(self._work, key) for key in new], self._device), strict=True
        )
        return [self._results[key] for key in keys]


def _can_fork() -> bool:
    """Forking is unsafe if another thread may hold a lock, and it breaks autograd where there is a GPU."""
    return (
        sys.platform == "linux"
        and _cores.get() > 1
        and threading.active_count() == 1
        and not multiprocessing.current_process().daemon
        and not torch.accelerator.device_count()
    )
