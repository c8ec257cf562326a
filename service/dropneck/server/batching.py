"""Batching across requests. It never waits: a batch is whatever queued since the last one."""

import asyncio
from collections import deque

import numpy as np

from dropneck.server.served import Job, Plan, Results, Served

_Waiting = tuple[Job, asyncio.Future[Results]]


class Batcher:
    def __init__(self, most_rows: int) -> None:
        self._most_rows = most_rows
        self._queues: dict[tuple[Served, Plan], deque[_Waiting]] = {}
        self._drains: dict[tuple[Served, Plan], asyncio.Task[None]] = {}

    def submit(self, job: Job) -> asyncio.Future[Results]:
        loop = asyncio.get_running_loop()
        key = job.served, job.plan
        if key not in self._queues:
            self._queues[key] = deque()
            self._drains[key] = loop.create_task(self._drain(*key))
        future = loop.create_future()
        self._queues[key].append((job, future))
        return future

    async def _drain(self, served: Served, plan: Plan) -> None:
        queue = self._queues[served, plan]
        while queue:
            await _settle(served, plan, self._take(queue))
            if queue:
                await asyncio.sleep(0)
        del self._queues[served, plan], self._drains[served, plan]

    def _take(self, queue: deque[_Waiting]) -> list[_Waiting]:
        batch = [queue.popleft()]
        rows = len(batch[0][0].tensor)
        while queue and (rows := rows + len(queue[0][0].tensor)) <= self._most_rows:
            batch.append(queue.popleft())
        return batch


async def _settle(served: Served, plan: Plan, batch: list[_Waiting]) -> None:
    try:
        results = await _run(served, plan, [job for job, _ in batch])
    except Exception as error:  # noqa: BLE001 (it is raised again in the request that caused it)
        if len(batch) > 1:
            for waiting in batch:
                await _settle(served, plan, [waiting])
        elif not batch[0][1].cancelled():
            batch[0][1].set_exception(error)
        return
    start = 0
    for job, future in batch:
        stop = start + len(job.tensor)
        if not future.cancelled():
            future.set_result([result[start:stop] for result in results])
        start = stop


async def _run(served: Served, plan: Plan, jobs: list[Job]) -> Results:
    tensor = np.concatenate([job.tensor for job in jobs]) if len(jobs) > 1 else jobs[0].tensor
    if served.is_quick(len(tensor)):
        return served.run(plan, tensor)
    return await asyncio.to_thread(served.run, plan, tensor)
