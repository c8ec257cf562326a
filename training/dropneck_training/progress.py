"""How the stages of training tell a watcher, if there is one, how far they are."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Watcher = Callable[[str, float], None]
"""Called with a stage's name and the share of it that is done."""

_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


def report_progress(stage: str, done: float) -> None:
    if watcher := _watcher.get():
        watcher(stage, done)


@contextmanager
def part_of(stage: str, index: int, count: int) -> Iterator[None]:
    """Report all progress as that of one of the `count` equal parts of `stage`."""
    outer = _watcher.get()
    with watching(lambda _, done: outer(stage, (index + done) / count) if outer else None):
        yield
