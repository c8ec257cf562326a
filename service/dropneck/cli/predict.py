"""`dropneck predict`."""

from pathlib import Path
from typing import Annotated

import typer

from dropneck.bulk import Predict, PredictCodes
from dropneck.cli.bulk import Cluster, Force, Ids, Out, run_job
from dropneck.cli.inspect import ModelFolder
from dropneck.errors import OptionError


def predict(
    model: ModelFolder,
    out: Out,
    data: Annotated[
        Path | None, typer.Argument(help="A table, an array, or a folder of Parquet parts.")
    ] = None,
    codes: Annotated[
        Path | None, typer.Option(help="What `dropneck encode` wrote, in place of DATA.")
    ] = None,
    ids: Ids = None,
    cluster: Cluster = None,
    force: Force = False,
) -> None:
    """Write a prediction for every row of a file, or for every code."""
    source = data or codes
    if source is None or (data and codes):
        raise OptionError("give either DATA or --codes FILE")
    job = Predict if codes is None else PredictCodes
    run_job(job(ids=tuple(ids or ())), model, source, out, force, cluster)
