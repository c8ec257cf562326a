"""`dropneck evaluate`."""

from json import dumps
from pathlib import Path
from typing import Annotated

import typer

from dropneck.cli.inspect import AsJson, ModelFolder
from dropneck.cli.terminal import show_facts
from dropneck.model import Model
from dropneck.model.info import score_text


def evaluate(
    model: ModelFolder,
    data: Annotated[Path, typer.Argument(help="Rows with the model's target column.")],
    labels: Annotated[
        Path | None, typer.Option(help="A file with one label a row, for an .npy array.")
    ] = None,
    json: AsJson = False,
) -> None:
    """Score a model on other rows."""
    loaded = Model.load(model)
    from dropneck_training.scoring.exported import evaluate as run

    scores, rows = run(loaded, data, labels)
    if json:
        print(
            dumps(
                {"model": loaded.name, "model_id": loaded.model_id, "rows": rows, "scores": scores}, indent=2
            )
        )
        return
    at_training = loaded.manifest.scores
    lines = [
        (
            name,
            score_text(value)
            + (f"  (at training: {score_text(at_training[name])})" if name in at_training else ""),
        )
        for name, value in scores.items()
    ]
    show_facts([("Model", f"{loaded.name} ({loaded.model_id})"), ("Rows", f"{rows:,}"), *lines])
