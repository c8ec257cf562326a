"""`dropneck export`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from dropneck.cli.inspect import encoder_facts
from dropneck.cli.options import ModelFolder
from dropneck.cli.terminal import show_facts
from dropneck.model import Runtime


def export(
    model: ModelFolder,
    out: Annotated[Path, typer.Option(help="The folder to write the source file and its header in.")],
    format: Annotated[Literal["c"], typer.Option(help="C99, with no heap and no library.")] = "c",
    prefix: Annotated[
        str, typer.Option(help="Names the files and their symbols, so that several encoders can be linked.")
    ] = "encoder",
    force: Annotated[bool, typer.Option("--force", help="Replace those two files if they exist.")] = False,
) -> None:
    """Write the encoder of a model trained with --encoder-kb or --window as C for a microcontroller."""
    loaded = Runtime.load(model)
    from dropneck_training.export.c import export_c

    paths = export_c(loaded, out, force, prefix)
    show_facts(
        [
            ("Model", f"{loaded.name} ({loaded.model_id})"),
            *encoder_facts(loaded),
            ("Wrote", " and ".join(map(str, paths))),
            ("Post codes to", f"/predict?input=codes&model_id={loaded.stored_id}"),
        ]
    )
