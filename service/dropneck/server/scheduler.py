"""From a request to its reply: small ones join a batch, large ones run off the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from starlette.types import Receive, Scope, Send

from dropneck.server import metrics
from dropneck.server.batching import Batcher
from dropneck.server.body import SMALL, Bodies
from dropneck.server.call import Call, Reply
from dropneck.server.failures import OverloadError
from dropneck.server.options import ServeOptions
from dropneck.server.served import Job
from dropneck.server.wire import npy

Reader = Callable[[Call, bytes], Job]
"""Checks a request completely, so that nothing wrong with it can reach a batch."""

_SMALL_NPY = 2**20  # it needs no parsing
_REPORT_SECONDS = 0.02


class Scheduler:
    def __init__(self, options: ServeOptions) -> None:
        self.bodies = Bodies(options)
        self._batcher = Batcher(options.max_batch_rows)
        self._batch_rows = options.max_batch_rows
        self._most_depth = options.max_queue
        self._depth = 0
        self._is_reporting = False
        # One at a time: parsing holds the GIL anyway, and takes several times the body's memory.
        self._large = ThreadPoolExecutor(1, "large-requests")

    async def answer(self, call: Call, read: Reader, body: bytes) -> Reply:
        if self._depth >= self._most_depth:
            raise OverloadError("the queue is full; try again shortly")
        is_small = len(body) <= SMALL or (len(body) <= _SMALL_NPY and body.startswith(npy.MAGIC))
        if not is_small or b"content-encoding" in call.headers:
            return await self._off_loop(lambda: read(call, self.bodies.decompress(call, body)).finish())
        job = read(call, body)
        rows = len(job.tensor)
        if rows > self._batch_rows:
            return await self._off_loop(job.finish)
        has_no_company = rows == self._batch_rows or len(call.scope["state"]["in_flight"]) == 1
        if has_no_company and job.served.is_quick(rows):
            return _at_once(job)
        results = self._batcher.submit(job)
        self._enter()
        try:
            return job.render(await results)
        finally:
            self._depth -= 1

    async def _off_loop(self, work: Callable[[], Reply]) -> Reply:
        self._enter()
        try:
            return await asyncio.get_running_loop().run_in_executor(self._large, work)
        finally:
            self._depth -= 1

    def _enter(self) -> None:
        self._depth += 1
        if not self._is_reporting:
            self._report_depth()

    def _report_depth(self) -> None:
        """While there is a queue, and not at each change: a scrape sees only one moment anyway."""
        metrics.queue_depth.set(self._depth)
        self._is_reporting = self._depth > 0
        if self._is_reporting:
            asyncio.get_running_loop().call_later(_REPORT_SECONDS, self._report_depth)


def _at_once(job: Job) -> Reply:
    """Its metrics wait until the reply has left."""
    results = job.served.run_batch(job.plan, job.tensor)
    asyncio.get_running_loop().call_soon(job.served.count, job.plan, job.tensor)
    return job.render(results)


class Endpoint:
    """A route as a plain ASGI application, which spares it FastAPI's parsing and validation."""

    def __init__(self, path: str, scheduler: Scheduler, read: Reader) -> None:
        self._path = path
        self._scheduler = scheduler
        self._read = read

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        call: Call = scope["call"]
        call.route = self._path
        bodies = self._scheduler.bodies
        body = await bodies.receive(call)
        try:
            reply = await self._scheduler.answer(call, self._read, body)
        finally:
            bodies.release(body)
        await call.answer(reply)
