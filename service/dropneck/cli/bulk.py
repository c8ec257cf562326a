"""What `dropneck encode` and `dropneck predict` share."""

import time
from pathlib import Path
from typing import Annotated

import typer
from rich.progress import Progress

from dropneck import Model
from dropneck.bulk import Job, run
from dropneck.cli.terminal import err, printable

Out = Annotated[
    Path,
    typer.Option(help="A .npy, .parquet, .csv or .jsonl file; or a folder, for a folder of Parquet parts."),
]
Ids = Annotated[
    list[str] | None,
    typer.Option("--id", metavar="COLUMN", help="Copy this column to the output. May be repeated."),
]
Cluster = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Share a folder of Parquet parts out on this Dask scheduler."),
]
Force = Annotated[bool, typer.Option("--force", help="Replace the output if it exists.")]


def run_job(job: Job, folder: Path, data: Path, out: Path, force: bool, cluster: str | None) -> None:
    model, start = Model.load(folder), time.perf_counter()
    with Progress(console=err, transient=True, disable=not err.is_terminal) as bar:
        task = bar.add_task("Working", total=1)
        outcome = run(
            job,
            model,
            data,
            out,
            force=force,
            cluster=cluster,
            progress=lambda share: bar.update(task, completed=share),
        )
    for warning in outcome.warnings:
        err.print(printable(f"warning: {warning}"), soft_wrap=True)
    rows = "1 row" if outcome.rows == 1 else f"{outcome.rows:,} rows"
    wrote = f"Wrote {rows} to {out}"
    skipped = f" Parts that were finished before: {outcome.skipped_parts}." if outcome.skipped_parts else ""
    err.print(printable(f"{wrote} in {time.perf_counter() - start:.1f} s.{skipped}"), soft_wrap=True)
