"""Output for people. Names from users' data pass through here, and stay text."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

from rich.console import Console
from rich.table import Table

from dropneck.errors import OutputError
from dropneck.io.output import writing

out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)


def printable(text: str) -> str:
    """Control characters spelled out, so that a column's name cannot drive the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def tell(message: str) -> None:
    """Print one line on the standard error."""
    err.print(printable(message), soft_wrap=True)


def show_facts(facts: Iterable[Sequence[str]]) -> None:
    """Each is a heading with one text, or with several that stand in columns."""
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold", no_wrap=True)
    grid.add_column(overflow="fold")
    for heading, *texts in facts:
        grid.add_row(printable(heading), *map(printable, texts))
    with _printing():
        out.print(grid)


def show_json(text: str) -> None:
    with _printing():
        print(text, flush=True)


@contextmanager
def _printing() -> Iterator[None]:
    try:
        with writing("the standard output"):
            yield
    except OutputError:
        with suppress(OSError):
            sys.stdout.close()  # or Python would try the same write again as it exits
        raise
