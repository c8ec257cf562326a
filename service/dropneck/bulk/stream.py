"""One source through a model, chunk by chunk and in order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from dropneck.bulk.jobs import Job
from dropneck.errors import OptionError
from dropneck.io import Chunk, Source
from dropneck.io.output import Columns
from dropneck.model import Runtime
from dropneck.model.preprocessing import Notice

Progress = Callable[[float], None]
"""Told the share of a job that is done."""


@dataclass
class Outcome:
    rows: int = 0
    skipped_parts: int = 0
    oddities: dict[tuple[str, str], tuple[str, int]] = field(default_factory=dict)
    """For a column and what was odd in it: the first place, and how many rows."""

    def count(self, column: str, message: str, place: str, rows: int) -> None:
        first, before = self.oddities.get((column, message), (place, 0))
        self.oddities[column, message] = first, before + rows

    def add(self, other: "Outcome") -> None:
        self.rows += other.rows
        for (column, message), (place, rows) in other.oddities.items():
            self.count(column, message, place, rows)

    @property
    def warnings(self) -> list[str]:
        return [
            f"{place}{f' and {rows - 1:,} more' if rows > 1 else ''}, column {column!r}: {message}"
            for (column, message), (place, rows) in self.oddities.items()
        ]


class Stream:
    """The caller's thread reads and writes, while `threads` others run the model."""

    def __init__(self, job: Job, model: Runtime, source: Source, threads: int, progress: Progress) -> None:
        self.outcome = Outcome()
        self._job, self._model, self._source = job, model, source
        self._threads, self._progress = threads, progress
        self._reader = job.reader(model, source)
        self._ids = {name: source.find(name) for name in job.ids}

    def arrays(self) -> Iterator[Columns]:
        return ({"": values} for _, values in self._computed())

    def tables(self) -> Iterator[Columns]:
        for chunk, values in self._computed():
            results = self._job.columns(self._model, values)
            if taken := results.keys() & self._ids.values():
                raise OptionError(
                    f"--id names {min(taken)!r}, which is a column of the output too; rename it"
                )
            yield {name: chunk.fields[name].values for name in self._ids.values()} | results

    def _computed(self) -> Iterator[tuple[Chunk, NDArray[Any]]]:
        chunks = self._source.chunks(list(dict.fromkeys([*self._reader.names, *self._ids.values()])))
        with ThreadPoolExecutor(self._threads) as pool:
            started = (
                (chunk, pool.submit(self._job.compute, self._model, self._reader.rows(chunk)))
                for chunk in chunks
            )
            for chunk, future in _ahead(started, self._threads + 1):
                with chunk.origin.located():
                    values, notices = future.result()
                self._record(chunk, notices)
                yield chunk, values

    def _record(self, chunk: Chunk, notices: list[Notice]) -> None:
        self.outcome.rows += len(chunk)
        for notice in notices:
            place = f"{self._source.title}, {chunk.origin.place(notice.row)}"
            self.outcome.count(notice.column, notice.message, place, notice.count)
        self._progress(chunk.progress)


def _ahead(started: Iterable[tuple[Chunk, Future[Any]]], most: int) -> Iterator[tuple[Chunk, Future[Any]]]:
    """The same items, with so many more of them under way."""
    waiting: deque[tuple[Chunk, Future[Any]]] = deque()
    for item in started:
        waiting.append(item)
        if len(waiting) > most:
            yield waiting.popleft()
    yield from waiting
