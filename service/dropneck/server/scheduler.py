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

Reader = Callable[[Call, bytes], Job]
"""Checks a request completely, so that nothing wrong with it can reach a batch."""


class Scheduler:
    def __init__(self, options: ServeOptions) -> None:
        self._bodies = Bodies(options)
        self._batcher = Batcher(options.max_batch_rows)
        self._batch_rows = options.max_batch_rows
        self._places = options.max_queue
        # One at a time: parsing holds the GIL anyway, and takes several times the body's memory.
        self._large = ThreadPoolExecutor(1, "large-requests")

    async def answer(self, call: Call, read: Reader) -> Reply:
        body = await self._bodies.receive(call)
        self._places -= 1
        metrics.queue_depth.inc()
        try:
            if self._places < 0:
                raise OverloadError("the queue is full; try again shortly")
            return await self._process(call, read, body)
        finally:
            self._places += 1
            metrics.queue_depth.dec()
            self._bodies.release(body)

    async def _process(self, call: Call, read: Reader, body: bytes) -> Reply:
        if len(body) > SMALL or b"content-encoding" in call.headers:
            return await self._off_loop(lambda: read(call, self._bodies.decompress(call, body)).finish())
        job = read(call, body)
        if len(job.tensor) > self._batch_rows:
            return await self._off_loop(job.finish)
        return job.render(await self._batcher.submit(job))

    def _off_loop(self, work: Callable[[], Reply]) -> asyncio.Future[Reply]:
        return asyncio.get_running_loop().run_in_executor(self._large, work)


class Endpoint:
    """A route as a plain ASGI application, which spares it FastAPI's parsing and validation."""

    def __init__(self, scheduler: Scheduler, read: Reader) -> None:
        self._scheduler = scheduler
        self._read = read

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        call: Call = scope["call"]
        await call.answer(await self._scheduler.answer(call, self._read))
