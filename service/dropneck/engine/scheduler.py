"""Running jobs. Small ones share a batch, and large ones take turns on one thread, a chunk at a time.

No job waits for a batch to fill: a batch is whatever was queued while the last one ran.
"""

import asyncio
import threading
import traceback
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from dropneck.engine import metrics
from dropneck.engine.served import ServedModel
from dropneck.errors import DropneckError, RowError
from dropneck.model import Plan
from dropneck.model.inputs import Notice
from dropneck.model.preprocessing import Familiar, with_part

T = TypeVar("T")

_MAX_SECONDS_ON_LOOP = 0.005  # handing a run to a thread and back costs about 0.0002 s
_MEASURED_ROWS = 128  # in one turn; that many texts of 4,000 characters take about 0.2 s to tokenise


class OverloadError(DropneckError):
    """There is no room for the request now."""


@dataclass(slots=True, eq=False)
class Job:
    """Rows or codes, and what to compute from them."""

    model: ServedModel
    plan: Plan
    array: NDArray[Any]
    read: Callable[[NDArray[Any]], NDArray[Any]] | None
    """Turns `array` into the model's input, if it is not that yet. Only a job of one row may have one.

    It is called once for a whole batch, which takes hardly longer than for one row.
    """
    work: int = field(init=False)
    """How much the model has to do. `Scheduler.measure` or `ServedModel.measure` finds it."""
    is_usual: bool = field(default=False, init=False)
    """Whether its cells are already known to need no notice."""


@dataclass(slots=True, eq=False)
class Result:
    outputs: list[NDArray[Any]]
    """As from `Runtime.run`."""
    notices: list[Notice]
    rows: NDArray[Any]
    """The job's own rows or codes, as the model took them."""
    familiar: Familiar = None


Done = Callable[[T | Exception], None]
"""Receives the outcome of some work. It is called later, on the event loop, and must not raise."""
Withdraw = Callable[[], object]
"""Drops the work if it has not started, or else after its current chunk."""
Admit = Callable[[NDArray[Any], int], None]
"""Receives each measured chunk of a job and the job's work so far, on the event loop. It may raise."""
_Queue = dict[Job, Done[Result]]
_Key = tuple[object, ...]
"""What the jobs in one batch share."""


class Scheduler:
    """It reports through callbacks, because a task and a future would add a tenth to a small request."""

    def __init__(self, batch_rows: int, max_depth: int) -> None:
        self._batch_rows, self._max_depth = batch_rows, max_depth
        self._depth = 0
        """Jobs and conversions that are waiting or running."""
        self._queues: dict[_Key, _Queue] = {}
        self._drains: dict[_Key, asyncio.Task[None]] = {}
        self._chunk_thread = ThreadPoolExecutor(1, "chunks")
        # More threads would not parse faster, because of the GIL, and each takes many times a body's memory.
        self._conversion_thread = ThreadPoolExecutor(1, "conversions")

    def submit(self, job: Job, done: Done[Result]) -> Withdraw:
        """Run a job in a batch with others if it fits in one, and otherwise in chunks."""
        self._enter()
        model, array = job.model, job.array
        if len(array) > self._batch_rows or job.work > model.batch_work:
            return self._start(self._run_in_chunks(job), done)
        # Codes differ in their type and width. The thread stands for its event loop, of which an enclosing
        # application may have several.
        key = model, job.plan, job.read, array.dtype, array.shape[1:], threading.get_ident()
        if (queue := self._queues.get(key)) is None:
            queue = self._queues[key] = {}
            self._drains[key] = asyncio.create_task(self._drain(key))
        queue[job] = done
        return partial(self._withdraw, queue, job)

    def convert(self, function: Callable[[], T], done: Done[T]) -> Withdraw:
        """Read a large request or write a large reply, on a thread where it waits for no model."""
        self._enter()
        return self._start(_on_thread(self._conversion_thread, function), done)

    def measure(self, job: Job, admit: Admit, done: Done[None]) -> Withdraw:
        """Measure a large job, and set its `array` and `work`. Its chunks take turns with conversions."""
        self._enter()
        return self._start(self._measure_in_chunks(job, admit), done)

    def _enter(self) -> None:
        if self._depth >= self._max_depth:
            raise OverloadError("the queue is full; try again shortly")
        self._depth += 1

    def _leave(self, count: int) -> None:
        self._depth -= count
        metrics.queue_depth.set(self._depth)

    def _withdraw(self, queue: _Queue, job: Job) -> None:
        if queue.pop(job, None):
            self._leave(1)

    def _start(self, work: Coroutine[None, None, T], done: Done[T]) -> Withdraw:
        def finish(task: asyncio.Task[T]) -> None:
            self._leave(1)
            if not task.cancelled():
                error = task.exception()
                done(error if isinstance(error, Exception) else task.result())

        metrics.queue_depth.set(self._depth)
        task = asyncio.create_task(work)
        task.add_done_callback(finish)
        return task.cancel

    async def _drain(self, key: _Key) -> None:
        """Run batches until the queue is empty."""
        queue = self._queues[key]
        try:
            while queue:
                metrics.queue_depth.set(self._depth)
                await self._run_batch(self._take_batch(queue))
                await asyncio.sleep(0)  # lets the event loop read the requests that have arrived meanwhile
        finally:
            del self._queues[key], self._drains[key]

    def _take_batch(self, queue: _Queue) -> _Queue:
        jobs, rows, work = [], 0, 0
        for job in queue:
            rows, work = rows + len(job.array), work + job.work
            if rows > self._batch_rows or work > job.model.batch_work:
                break
            jobs.append(job)
        return {job: queue.pop(job) for job in jobs}

    async def _run_batch(self, batch: _Queue) -> None:
        whole = _joined(list(batch))
        if whole.work * whole.model.seconds_per_work <= _MAX_SECONDS_ON_LOOP:
            outcome = _attempt(whole)
        else:
            outcome = await asyncio.to_thread(_attempt, whole)
        if not isinstance(outcome, Exception):
            array, result = outcome
            self._leave(len(batch))
            _hand_out(batch, array, result)
            whole.model.count(whole.plan, array, result.outputs, result.familiar)
        elif len(batch) == 1:
            self._leave(1)
            batch[whole](outcome)
        else:  # Each job runs again alone, so that only the one that caused the failure fails.
            for job, done in batch.items():
                await self._run_batch({job: done})

    async def _measure_in_chunks(self, job: Job, admit: Admit) -> None:
        chunks, total = [], 0
        for start in range(0, len(job.array), _MEASURED_ROWS):
            measure = partial(job.model.measure, job.plan, job.array[start : start + _MEASURED_ROWS])
            try:
                chunk, work = await _on_thread(self._conversion_thread, measure)
            except RowError as error:
                raise error.after(start) from None
            chunks.append(chunk)
            total += work
            admit(chunk, total)
        job.array, job.work = np.concatenate(chunks), total

    async def _run_in_chunks(self, job: Job) -> Result:
        """Each chunk joins the back of the thread's queue, so large jobs take turns.

        Chunks also bound memory, since onnxruntime keeps that of the largest batch that it has run.
        """
        outputs: list[NDArray[Any]] = []
        familiar = None
        for rows in job.model.chunks(job.plan, job.array, self._batch_rows):
            parts, own = await _on_thread(self._chunk_thread, partial(_run_chunk, job, rows))
            familiar = with_part(familiar, len(job.array), rows, own)
            outputs = outputs or [np.empty((len(job.array), *part.shape[1:]), part.dtype) for part in parts]
            for output, part in zip(outputs, parts, strict=True):
                output[rows] = part
        return await _on_thread(self._chunk_thread, partial(_result, job, job.array, outputs, familiar))


async def _on_thread(thread: ThreadPoolExecutor, function: Callable[[], T]) -> T:
    # A cancelled call stays in the executor's queue. It gets only this list, which is emptied on
    # cancellation, so that it does not keep a large body in memory.
    pending = [function]
    try:
        return await asyncio.get_running_loop().run_in_executor(thread, lambda: _call(pending.pop()))
    finally:
        pending.clear()


def _call(function: Callable[[], T]) -> T:
    """Free what a failed call has built before the thread takes the next. A traceback would keep it all."""
    try:
        return function()
    except Exception as error:
        cause: BaseException | None = error
        while cause:
            traceback.clear_frames(cause.__traceback__)
            cause = cause.__context__
        raise


def _run_chunk(job: Job, rows: slice) -> tuple[list[NDArray[Any]], Familiar]:
    try:
        outputs, familiar = job.model.run(job.plan, job.array[rows])
    except RowError as error:
        raise error.after(rows.start) from None
    job.model.count(job.plan, job.array[rows], outputs, familiar)
    return outputs, familiar


def _joined(jobs: list[Job]) -> Job:
    first = jobs[0]
    if len(jobs) == 1:
        return first
    # Without `dtype`, numpy works out a common type for each array of records, which triples the time.
    array = np.concatenate([job.array for job in jobs], dtype=first.array.dtype)
    whole = Job(first.model, first.plan, array, first.read)
    whole.work = sum([job.work for job in jobs])
    return whole


def _attempt(job: Job) -> tuple[NDArray[Any], Result] | Exception:
    """The model's input and the result, or else the error."""
    try:
        array = job.read(job.array) if job.read else job.array
        return array, _result(job, array, *job.model.run(job.plan, array))
    except Exception as error:  # noqa: BLE001 (the request that caused it reports it)
        return error


def _result(job: Job, array: NDArray[Any], outputs: list[NDArray[Any]], familiar: Familiar) -> Result:
    if job.plan.from_codes:
        return Result(outputs, [], array)
    notices = job.model.runtime.preprocessor.notices(array, familiar, job.is_usual)
    return Result(outputs, notices, array, familiar)


def _hand_out(batch: _Queue, array: NDArray[Any], whole: Result) -> None:
    """Give each job of a batch its own rows of the result, and its own notices."""
    if len(batch) == 1:
        (done,) = batch.values()
        done(whole)
        return
    stop = 0
    for job, done in batch.items():
        start, stop = stop, stop + len(job.array)
        outputs = [output[start:stop] for output in whole.outputs]
        if whole.notices:
            familiar = None if whole.familiar is None else whole.familiar[start:stop]
            done(_result(job, array[start:stop], outputs, familiar))
        else:
            done(Result(outputs, [], array[start:stop]))
