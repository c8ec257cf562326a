"""`dropneck encode` and `dropneck predict`."""

import logging
import time
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import Field
from rich.progress import Progress

from dropneck.bulk import BulkJob, Encode, Predict, PredictCodes, run
from dropneck.cli.options import AllowDrift, ModelFolder, Threshold, given, options_from
from dropneck.cli.terminal import err, tell
from dropneck.errors import OptionError
from dropneck.io import ReadOptions, counted
from dropneck.model import Runtime
from dropneck.model.answers import AnswerOptions
from dropneck.model.codes import CodeFormat

_DATA = "A table, an array, or a folder of pictures or of Parquet parts."

Out = Annotated[
    Path,
    typer.Option(help="A .npy, .parquet, .csv or .jsonl file; or a folder, for a folder of Parquet parts."),
]


class BulkOptions(ReadOptions):
    id: tuple[str, ...] = Field((), description="Copy this column to the output. May be repeated.")
    cluster: str | None = Field(
        None, description="Share a folder of Parquet parts out on the Dask scheduler at this address."
    )
    force: bool = Field(False, description="Replace the output if it exists.")


@options_from(BulkOptions)
def encode(
    model: ModelFolder,
    data: Annotated[Path, typer.Argument(help=_DATA)],
    out: Out,
    format: Annotated[
        CodeFormat | None,
        typer.Option(help="Default: packed for a compress model, float for a select model."),
    ] = None,
    bytes: Annotated[
        int | None, typer.Option(help="One of a nested model's widths. Default: the widest.")
    ] = None,
    allow_drift: AllowDrift = False,
    **options: Any,
) -> None:
    """Write the code of every row of a file."""
    shared = BulkOptions(**given(options))
    job = Encode(ids=shared.id, read=shared, allow_drift=allow_drift, format=format, bytes=bytes)
    _run(job, model, data, out, shared)


@options_from(BulkOptions)
def predict(
    model: ModelFolder,
    out: Out,
    data: Annotated[Path | None, typer.Argument(help=_DATA)] = None,
    codes: Annotated[
        Path | None, typer.Option(help="What `dropneck encode` wrote, in place of DATA.")
    ] = None,
    interval: Annotated[
        float | None,
        typer.Option(help="Add lower and upper, which hold this share of true values, such as 0.9."),
    ] = None,
    top_k: Annotated[
        int | None, typer.Option(help="Give only this many classes, the likeliest, in place of all.")
    ] = None,
    threshold: Threshold = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Add how much each kept column moves the prediction.")
    ] = False,
    allow_drift: AllowDrift = False,
    **options: Any,
) -> None:
    """Write a prediction for every row of a file, or for every code."""
    source = data or codes
    if source is None or (data and codes):
        raise OptionError("give either DATA or --codes FILE")
    shared, asked = BulkOptions(**given(options)), AnswerOptions(interval, top_k, threshold, explain)
    kind = Predict if codes is None else PredictCodes
    job = kind(ids=shared.id, read=shared, allow_drift=allow_drift, options=asked)
    _run(job, model, source, out, shared)


def _run(job: BulkJob, folder: Path, data: Path, out: Path, options: BulkOptions) -> None:
    model, start = Runtime.load(folder), time.perf_counter()
    if options.cluster:  # Dask logs a traceback for each failure that it also raises
        logging.getLogger("distributed.client").disabled = True
    with Progress(console=err, transient=True, disable=not err.is_terminal) as bar:
        task = bar.add_task("Working", total=1)

        def show(share: float) -> None:
            bar.update(task, completed=share)

        outcome = run(job, model, data, out, force=options.force, cluster=options.cluster, progress=show)
    for warning in outcome.warnings:
        tell(f"warning: {warning}")
    wrote = f"Wrote {counted(outcome.rows, 'row')} to {out} in {time.perf_counter() - start:.1f} s."
    skipped = f" Parts that were finished before: {outcome.skipped_parts}." if outcome.skipped_parts else ""
    tell(wrote + skipped)
