"""Output for people. Names from users' data pass through here, and stay text."""

from collections.abc import Iterable

from rich.console import Console
from rich.table import Table

out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)


def printable(text: str) -> str:
    """Control characters spelled out, so that a column's name cannot drive the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def complain(message: str) -> None:
    err.print(f"error: {printable(message)}", soft_wrap=True)


def show_facts(facts: Iterable[tuple[str, str]]) -> None:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold", no_wrap=True)
    grid.add_column(overflow="fold")
    for heading, text in facts:
        grid.add_row(heading, printable(text))
    out.print(grid)
