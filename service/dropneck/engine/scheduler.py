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
from dropneck.model.inputs import Notice
from dropneck.model.preprocessing import Familiar, with_part
from dropneck.model.text import BATCH_TOKENS, batches, token_count

T = TypeVar("T")

_MAX_SECONDS_ON_LOOP = 0.005  # a hand-over to a thread and back costs about 0.0002


class OverloadError(DropneckError):
    """There is no room for the request now."""


@dataclass(slots=True, eq=False)
class Job:
    """Rows or codes that have passed every check, and what to compute from them."""

    model: ServedModel
    plan: Plan
    array: NDArray[Any]
    tokens: int = 0
    """In all of its texts, if it has any."""

    @property
    def holds_texts(self) -> bool:
        return self.array.dtype.kind == "O"

    def tokenise(self, admit: Callable[[int], None]) -> None:
        """Texts need this before they are scheduled, since their tokens tell how long they will take."""
        if self.holds_texts:
            self.array = self.model.runtime.preprocessor.tokenise(self.array, self.plan.is_query, admit)
            self.tokens = token_count(self.array)

    def result(self, outputs: list[NDArray[Any]], familiar: Familiar) -> "Result":
        notices = (
            [] if self.plan.from_codes else self.model.runtime.preprocessor.notices(self.array, familiar)
        )
        return Result(outputs, notices, familiar)


@dataclass(slots=True, eq=False)
class Result:
    outputs: list[NDArray[Any]]
    """As from `Runtime.run`."""
    notices: list[Notice]
    familiar: Familiar = None


Done = Callable[[Result | Exception], None]
_Queue = dict[Job, Done]
_Key = tuple[ServedModel, Plan, np.dtype[Any], int, asyncio.AbstractEventLoop]
"""What jobs in one batch share. Codes that stay packed differ from each other in type and width."""


class Scheduler:
    """Cancelling one of its coroutines withdraws the work."""

    def __init__(self, batch_rows: int, max_depth: int) -> None:
        self.batch_rows = batch_rows
        self.depth = 0
        """Jobs that are waiting or running."""
        self._max_depth = max_depth
        self._is_quiet = False
        """Jobs have been coming one at a time, so the next one can skip the queue."""
        self._queues: dict[_Key, _Queue] = {}
        self._drains: dict[_Key, asyncio.Task[None]] = {}
        # One thread: parsing holds the GIL anyway, and takes several times the body's memory.
        self._thread = ThreadPoolExecutor(1, "large-jobs")

    def fits_batch(self, job: Job) -> bool:
        return len(job.array) <= self.batch_rows and job.tokens <= BATCH_TOKENS

    def submit(self, job: Job, done: Done) -> _Queue:
        """Add a job that `fits_batch` to one. Returns the queue that holds it, if any does."""
        loop = asyncio.get_running_loop()
        if self._is_quiet and is_quick(job):
            self._is_quiet = False
            loop.call_soon(self._end_turn)
            _hand_out({job: done}, job, _attempt(job))
            return {}
        self._enter()
        key = job.model, job.plan, job.array.dtype, job.array.shape[1], loop
        if (queue := self._queues.get(key)) is None:
            queue = self._queues[key] = {}
            self._drains[key] = loop.create_task(self._drain(key))
        queue[job] = done
        return queue

    async def run_batched(self, job: Job) -> Result:
        future: asyncio.Future[Result | Exception] = asyncio.get_running_loop().create_future()
        queue = self.submit(job, lambda outcome: None if future.done() else future.set_result(outcome))
        try:
            outcome = await future
        finally:
            if queue.pop(job, None):
                self.depth -= 1
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    async def run_large(self, prepare: Callable[[], tuple[Job, Callable[[Result], T]]]) -> T:
        """On the thread: `prepare` a job of any size, run it, and finish it with the function beside it."""
        self._enter()
        metrics.queue_depth.set(self.depth)
        cancelled = threading.Event()

        def work() -> T:
            job, finish = prepare()
            return finish(self._run_in_chunks(job, cancelled))

        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, work)
        finally:
            cancelled.set()
            prepare = _withdrawn  # the executor keeps cancelled work queued, and with it a large body
            self.depth -= 1
            metrics.queue_depth.set(self.depth)

    def _enter(self) -> None:
        if self.depth >= self._max_depth:
            raise OverloadError("the queue is full; try again shortly")
        self.depth += 1

    def _end_turn(self) -> None:
        self._is_quiet = not self._queues

    async def _drain(self, key: _Key) -> None:
        queue = self._queues[key]
        try:
            while queue:
                await asyncio.sleep(0)  # for the requests that are waiting in their sockets
                metrics.queue_depth.set(self.depth)
                if batch := self._take(queue):
                    await _run_batch(batch)
                self.depth -= len(batch)
                self._is_quiet = len(batch) == 1 and not queue
        finally:
            del self._queues[key], self._drains[key]
            metrics.queue_depth.set(self.depth)

    def _take(self, queue: _Queue) -> _Queue:
        jobs, rows, tokens = [], 0, 0
        for job in queue:
            rows, tokens = rows + len(job.array), tokens + job.tokens
            if rows > self.batch_rows or tokens > BATCH_TOKENS:
                break
            jobs.append(job)
        return {job: queue.pop(job) for job in jobs}

    def _run_in_chunks(self, job: Job, cancelled: threading.Event) -> Result:
        """onnxruntime keeps the memory of the largest batch that it has seen."""
        outputs: list[NDArray[Any]] = []
        familiar = None
        for rows in batches(job.array, self.batch_rows):
            if cancelled.is_set():
                raise CancelledError
            try:
                parts, own = job.model.run(job.plan, job.array[rows])
            except RowError as error:
                raise error.after(rows.start) from None
            job.model.count(job.plan, job.array[rows], parts, own)
            familiar = with_part(familiar, len(job.array), rows, own)
            outputs = outputs or [np.empty((len(job.array), *part.shape[1:]), part.dtype) for part in parts]
            for output, part in zip(outputs, parts, strict=True):
                output[rows] = part
        return job.result(outputs, familiar)


def is_quick(job: Job, copies: int = 1) -> bool:
    """Whether so many such jobs may run on the event loop, going by the model's speed at warm-up."""
    return copies * (job.tokens or len(job.array)) * job.model.seconds_per_step <= _MAX_SECONDS_ON_LOOP


def _withdrawn() -> Any:
    raise CancelledError


async def _run_batch(batch: _Queue) -> None:
    whole = next(iter(batch))
    if len(batch) > 1:
        array = np.concatenate([job.array for job in batch])
        whole = Job(whole.model, whole.plan, array, token_count(array))
    outcome = _attempt(whole) if is_quick(whole) else await asyncio.to_thread(_attempt, whole)
    if isinstance(outcome, Result) or len(batch) == 1:
        _hand_out(batch, whole, outcome)
    else:  # so that only the job that causes the failure gets it
        for job, done in batch.items():
            await _run_batch({job: done})


def _attempt(job: Job) -> Result | Exception:
    try:
        return job.result(*job.model.run(job.plan, job.array))
    except Exception as error:  # noqa: BLE001 (it is raised again in the request that caused it)
        return error


def _hand_out(batch: _Queue, whole: Job, outcome: Result | Exception) -> None:
    stop = 0
    for job, done in batch.items():
        if job is whole or isinstance(outcome, Exception):
            done(outcome)
        else:
            rows = slice(stop, stop := stop + len(job.array))
            outputs = [output[rows] for output in outcome.outputs]
            familiar = None if outcome.familiar is None else outcome.familiar[rows]
            done(job.result(outputs, familiar) if outcome.notices else Result(outputs, []))
    if isinstance(outcome, Result):
        asyncio.get_running_loop().call_soon(
            whole.model.count, whole.plan, whole.array, outcome.outputs, outcome.familiar
        )
