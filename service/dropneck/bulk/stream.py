"""One file through a model, chunk by chunk and in order."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dropneck.bulk.jobs import BulkJob
from dropneck.errors import OptionError
from dropneck.io import Chunk, Findings
from dropneck.io.output import Columns
from dropneck.model import Runtime

Progress = Callable[[float], None]
"""Told the share of a job that is done."""
Computed = tuple[Chunk, list[NDArray[Any]], Findings]

_BATCH_ROWS = 1_024  # more would not keep the model's activations in the processor's cache


@dataclass
class Outcome(Findings):
    skipped_parts: int = 0


class Stream:
    """The caller's thread reads and writes, while `threads` others run the model."""

    def __init__(self, job: BulkJob, model: Runtime, data: Path, threads: int, progress: Progress) -> None:
        self.outcome = Outcome()
        self._job, self._model, self._plan = job, model, job.plan(model)
        self._threads, self._progress = threads, progress
        self._reader = job.open(model, data)
        self._ids = [self._reader.source.find(name) for name in job.ids]

    def arrays(self) -> Iterator[Columns]:
        return ({"": self._job.matrix(self._model, outputs)} for _, outputs in self._recorded())

    def tables(self) -> Iterator[Columns]:
        for chunk, outputs in self._recorded():
            results = self._job.columns(self._model, outputs)
            if taken := results.keys() & self._ids:
                raise OptionError(
                    f"--id names {min(taken)!r}, which is a column of the output too; rename it"
                )
            yield {name: chunk.fields[name].values for name in self._ids} | results

    def check_drift(self, finished: bool) -> None:
        if not self._job.allow_drift:
            self.outcome.check_drift(self._model.inputs, self._reader.source.title, finished=finished)

    def _recorded(self) -> Iterator[tuple[Chunk, list[NDArray[Any]]]]:
        for chunk, outputs, findings in self._computed():
            self.outcome.add(findings)
            self.check_drift(finished=False)
            self._progress(chunk.progress)
            yield chunk, outputs

    def _computed(self) -> Iterator[Computed]:
        """Only a few chunks are read ahead, which bounds the memory."""
        waiting: deque[Future[Computed]] = deque()
        with ThreadPoolExecutor(self._threads) as pool:
            for chunk in self._reader.source.chunks([*self._reader.names, *self._ids]):
                waiting.append(pool.submit(self._compute, chunk, self._reader.rows(chunk)))
                if len(waiting) > self._threads + 1:
                    yield waiting.popleft().result()
            yield from (future.result() for future in waiting)

    def _compute(self, chunk: Chunk, rows: Any) -> Computed:
        model, from_codes = self._model, self._plan.from_codes
        with chunk.origin.located():
            array = model.code.read(rows) if from_codes else model.inputs.read(rows)
        batches, count = [], max(1, len(array) // _BATCH_ROWS)
        for start, stop in pairwise(len(array) * at // count for at in range(count + 1)):
            with chunk.origin[start:stop].located():
                batches.append(model.run(self._plan, array[start:stop]))
        findings = Findings(len(array)) if from_codes else Findings.of(model.inputs, array, chunk.origin)
        return chunk, [np.concatenate(output) for output in zip(*batches, strict=True)], findings
