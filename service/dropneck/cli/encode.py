"""`dropneck encode`."""

from pathlib import Path
from typing import Annotated

import typer

from dropneck.bulk import Encode
from dropneck.cli.bulk import Cluster, Force, Ids, Out, run_job
from dropneck.cli.inspect import ModelFolder
from dropneck.model.codes import CodeFormat


def encode(
    model: ModelFolder,
    data: Annotated[Path, typer.Argument(help="A table, an array, or a folder of Parquet parts.")],
    out: Out,
    format: Annotated[
        CodeFormat | None,
        typer.Option(help="Default: packed for a compress model, float for a select model."),
    ] = None,
    bytes: Annotated[
        int | None, typer.Option(help="One of a nested model's widths. Default: the widest.")
    ] = None,
    ids: Ids = None,
    cluster: Cluster = None,
    force: Force = False,
) -> None:
    """Write the code of every row of a file."""
    run_job(Encode(ids=tuple(ids or ()), format=format, bytes=bytes), model, data, out, force, cluster)
