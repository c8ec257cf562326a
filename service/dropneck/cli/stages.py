"""Training's progress, as a bar on a terminal and as one line a stage in a log."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from dropneck.cli.terminal import err


@contextmanager
def showing_stages() -> Iterator[None]:
    from dropneck_training.progress import watching

    columns = TextColumn("{task.description:<32}", markup=False), BarColumn(), TimeElapsedColumn()
    with Progress(*columns, console=err, transient=True, disable=not err.is_terminal) as bar:
        task = bar.add_task("Starting", total=1.001)  # never complete, so that the clock runs on

        def show(stage: str, done: float) -> None:
            if not err.is_terminal and stage != bar.tasks[0].description:
                err.print(f"{stage}…")
            bar.update(task, description=stage, completed=done)

        with watching(show):
            yield
