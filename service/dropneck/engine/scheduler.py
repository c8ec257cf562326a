"""Running jobs: small ones share a batch, and large ones take turns on one thread.

No job waits for company. A batch is whatever queued during the last one.
"""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from dropneck.engine import metrics
from dropneck.engine.served import ServedModel
from dropneck.errors import DropneckError, RowError
from dropneck.model import Plan
from dropneck.model.preprocessing import Array, Notice

T = TypeVar("T")

_MAX_SECONDS_ON_LOOP = 0.005  # a hand-over to a thread and back costs about 0.0002


class OverloadError(DropneckError):
    """There is no room for the request now."""


@dataclass(slots=True, eq=False)
class Job:
    """Rows or codes that have passed every check, and what to compute from them."""

    model: ServedModel
    plan: Plan
    array: Array

    def notices(self) -> list[Notice]:
        return [] if self.plan.from_codes else self.model.runtime.inputs.notices(self.array)


@dataclass(slots=True, eq=False)
class Result:
    outputs: list[NDArray[Any]]
    """As from `Runtime.run`."""
    notices: list[Notice]


_Queue = dict[asyncio.Future[Result], Job]
_Batch = list[tuple[asyncio.Future[Result], Job]]
_Key = tuple[ServedModel, Plan, asyncio.AbstractEventLoop]


class Scheduler:
    """Cancelling a call withdraws its work."""

    def __init__(self, batch_rows: int, max_depth: int) -> None:
        self.batch_rows = batch_rows
        self._max_depth = max_depth
        self._depth = 0
        self._is_quiet = False
        """Jobs have been coming one at a time, so the next one can skip the queue."""
        self._queues: dict[_Key, _Queue] = {}
        self._drains: dict[_Key, asyncio.Task[None]] = {}
        # One thread: parsing holds the GIL anyway, and takes several times the body's memory.
        self._thread = ThreadPoolExecutor(1, "large-jobs")

    async def run_batched(self, job: Job) -> Result:
        """For a job of up to `batch_rows` rows."""
        loop = asyncio.get_running_loop()
        if self._is_quiet and is_quick(job):
            self._is_quiet = False
            loop.call_soon(self._end_turn)
            result = Result(job.model.run(job.plan, job.array), job.notices())
            loop.call_soon(job.model.count, job.plan, job.array)
            return result
        self._enter()
        key = job.model, job.plan, loop
        if (queue := self._queues.get(key)) is None:
            queue = self._queues[key] = {}
            self._drains[key] = loop.create_task(self._drain(key))
        future: asyncio.Future[Result] = loop.create_future()
        queue[future] = job
        try:
            return await future
        finally:
            queue.pop(future, None)
            self._depth -= 1
            if not self._depth:
                metrics.queue_depth.set(0)

    async def run_large(self, prepare: Callable[[], tuple[Job, Callable[[Result], T]]]) -> T:
        """On the thread: `prepare` a job of any size, run it, and finish it with the function beside it."""
        self._enter()
        metrics.queue_depth.set(self._depth)
        cancelled = threading.Event()

        def work() -> T:
            job, finish = prepare()
            return finish(Result(self._run_in_chunks(job, cancelled), job.notices()))

        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, work)
        finally:
            cancelled.set()
            prepare = _withdrawn  # the executor keeps cancelled work queued, and with it a large body
            self._depth -= 1
            metrics.queue_depth.set(self._depth)

    def _enter(self) -> None:
        if self._depth >= self._max_depth:
            raise OverloadError("the queue is full; try again shortly")
        self._depth += 1

    def _end_turn(self) -> None:
        self._is_quiet = not self._queues

    async def _drain(self, key: _Key) -> None:
        queue = self._queues[key]
        try:
            if self._depth > 1:  # requests that have been read are one turn of the loop from the queue
                await asyncio.sleep(0)
            while batch := self._take(queue):
                metrics.queue_depth.set(self._depth)
                await _run_batch(batch)
                self._is_quiet = len(batch) == 1 and not queue
                if queue:
                    await asyncio.sleep(0)
        finally:
            del self._queues[key], self._drains[key]

    def _take(self, queue: _Queue) -> _Batch:
        batch: _Batch = []
        rows = 0
        for future, job in queue.items():
            if not future.done():
                if (rows := rows + len(job.array)) > self.batch_rows:
                    break
                batch.append((future, job))
        for future, _ in batch:
            del queue[future]
        return batch

    def _run_in_chunks(self, job: Job, cancelled: threading.Event) -> list[NDArray[Any]]:
        """onnxruntime keeps the memory of the largest batch that it has seen."""
        outputs: list[NDArray[Any]] = []
        for start in range(0, len(job.array), self.batch_rows):
            if cancelled.is_set():
                raise CancelledError
            rows = slice(start, start + self.batch_rows)
            try:
                parts = job.model.run(job.plan, job.array[rows])
            except RowError as error:
                raise RowError(error.problem, start + (error.row or 0), error.column) from None
            job.model.count(job.plan, job.array[rows])
            outputs = outputs or [np.empty((len(job.array), *part.shape[1:]), part.dtype) for part in parts]
            for output, part in zip(outputs, parts, strict=True):
                output[rows] = part
        return outputs


def is_quick(job: Job) -> bool:
    """Whether it may run on the event loop, going by the model's speed at warm-up."""
    return len(job.array) * job.model.seconds_per_row <= _MAX_SECONDS_ON_LOOP


def _withdrawn() -> Any:
    raise CancelledError


async def _run_batch(batch: _Batch) -> None:
    future, whole = batch[0]
    model, plan = whole.model, whole.plan
    if len(batch) > 1:
        whole = Job(model, plan, np.concatenate([job.array for _, job in batch]))
    try:
        if is_quick(whole):
            outputs = model.run(plan, whole.array)
        else:
            outputs = await asyncio.to_thread(model.run, plan, whole.array)
        notices = whole.notices()
    except Exception as error:  # noqa: BLE001 (it is raised again in the request that caused it)
        if len(batch) > 1:
            for entry in batch:
                await _run_batch([entry])
        elif not future.done():
            future.set_exception(error)
        return
    stop = 0
    for future, job in batch:
        start, stop = stop, stop + len(job.array)
        if not future.done():
            own = job.notices() if notices and job is not whole else notices
            future.set_result(Result([output[start:stop] for output in outputs], own))
    future.get_loop().call_soon(model.count, plan, whole.array)
