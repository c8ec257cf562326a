"""`dropneck import`."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from dropneck.cli.inspect import model_facts
from dropneck.cli.options import LabelsFile, given, options_from
from dropneck.cli.terminal import show_facts
from dropneck.errors import MissingExtraError
from dropneck.train_options import ImportOptions


@options_from(ImportOptions)
def import_(
    encoder: Annotated[Path, typer.Argument(help="An ONNX file, from a batch of rows to their codes.")],
    sample: Annotated[
        Path, typer.Option(help="Rows as the encoder takes them, in any file that `train` reads.")
    ],
    out: Annotated[Path, typer.Option(help="The model folder to write.")],
    decoder: Annotated[
        Path | None, typer.Option(help="An ONNX file, from codes to logits, probabilities or amounts.")
    ] = None,
    labels: LabelsFile = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the model in --out.")] = False,
    **options: Any,
) -> None:
    """Make a model from ONNX files that were trained elsewhere. It trains nothing, and needs no torch."""
    try:
        from dropneck_training.importing.model import import_files
    except ModuleNotFoundError as error:
        raise MissingExtraError("import") from error

    model = import_files(encoder, decoder, sample, labels, ImportOptions.of(given(options)), out, force)
    show_facts([*model_facts(model), ("Serve it", f"dropneck serve {shlex.quote(str(out))}")])
