"""One file through a model, chunk by chunk and in order."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from dropneck.bulk.jobs import BulkJob
from dropneck.errors import OptionError
from dropneck.io import Chunk, Findings
from dropneck.io.output import Columns
from dropneck.model import Runtime
from dropneck.model.inputs import Notice

Progress = Callable[[float], None]
"""It is called with the share of the job that is done."""
Computed = tuple[Chunk, list[NDArray[Any]], Findings]

_SLOW_ROWS = 64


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
        self._ids = list(dict.fromkeys(map(self._reader.source.find, (*self._reader.source.ids, *job.ids))))
        self.row_names: dict[str, list[Any]] = {f"{name}s": [] for name in self._ids}
        """After `arrays`: each row's picture file, or its window's place. An array has no room for these."""

    def arrays(self) -> Iterator[Columns]:
        for chunk, outputs in self._recorded():
            for name in self._ids:
                self.row_names[f"{name}s"] += chunk.fields[name].values.to_pylist()
            yield {"": self._job.matrix(self._model, outputs)}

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
            for chunk in self._chunks():
                waiting.append(pool.submit(self._compute, chunk, self._reader.rows(chunk)))
                if len(waiting) > self._threads + 1:
                    yield waiting.popleft().result()
            yield from (future.result() for future in waiting)

    def _chunks(self) -> Iterator[Chunk]:
        """Slow rows, such as texts, go a few at a time, so that every thread has work and Ctrl-C is quick."""
        chunks, before = self._reader.source.chunks([*self._reader.names, *self._ids]), 0.0
        if self._plan.from_codes or not self._model.preprocessor.has_costs:
            yield from chunks
            return
        for progress, group in groupby(chunks, lambda chunk: chunk.progress):
            parts = [(chunk, at) for chunk in group for at in range(0, len(chunk), _SLOW_ROWS)]
            for done, (chunk, at) in enumerate(parts, 1):
                yield chunk.take(slice(at, at + _SLOW_ROWS), before + (progress - before) * done / len(parts))
            before = progress

    def _compute(self, chunk: Chunk, rows: Any) -> Computed:
        model, notices = self._model, list[Notice]()
        with chunk.origin.located():
            if self._plan.from_codes:
                return chunk, model.run_all(self._plan, model.code.read(rows)), Findings(len(chunk))
            array = model.inputs.read(rows)
            outputs = model.run_all(self._plan, model.preprocessor.pieces(array, notices))
        return chunk, outputs, Findings.of(model.inputs, rows, array, notices, chunk.origin)
