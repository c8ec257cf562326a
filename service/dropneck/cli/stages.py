"""Showing which stage training is in, how much of that stage is done, and how long the rest will take."""

from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

_REFRESH_SECONDS = 0.1
_LOG_SECONDS = 15


class StageDisplay:
    """A terminal gets a bar. A log gets a line when a stage starts, and further lines while it lasts."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._started = self._shown = console.get_time()
        self._bar = Progress(
            TextColumn("{task.fields[elapsed]}", style="progress.elapsed"),
            TextColumn("{task.description:<32}", markup=False),
            BarColumn(bar_width=20),
            TextColumn("{task.fields[status]}"),
            console=console,
            transient=True,
            auto_refresh=False,  # that would need a thread, and training forks only while it has no other
            disable=not console.is_terminal,
        )
        self._bar.add_task("Starting", total=1, elapsed=_clock(0), status="")
        (self._task,) = self._bar.tasks

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._bar.stop()

    def show(self, stage: str, done: float) -> None:
        """`done` is the share of the stage. If it falls, the stage has started again."""
        bar, task, now = self._bar, self._task, self._console.get_time()
        is_new = stage != task.description
        if is_new or done < task.completed:
            task.fields["status"] = ""
            bar.reset(task.id, description=stage)  # forgets the speed so far
        bar.update(task.id, completed=done)
        if self._console.is_terminal:
            if is_new or now >= self._shown + _REFRESH_SECONDS:
                bar.update(task.id, elapsed=_clock(now - self._started), status=self._status(), refresh=True)
                self._shown = now
        elif is_new or (0 < done < 1 and now >= self._shown + _LOG_SECONDS):
            self._console.print(f"{stage}…" if is_new else f"{stage}: {self._status()}")
            self._shown = now

    def _status(self) -> str:
        """The time left follows from the stage's speed in the last half minute."""
        done, left = self._task.completed, self._task.time_remaining
        if not done:
            return ""
        return f"{done:.0%}, {_clock(left)} left" if left else f"{done:.0%}"


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=int(seconds)))
