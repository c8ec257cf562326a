"""`dropneck inspect`."""

from pathlib import Path
from typing import Annotated

import typer

from dropneck.cli.terminal import show_facts
from dropneck.model import Model
from dropneck.model.info import ModelInfo

_NAMES_SHOWN = 60


def inspect(
    model: Annotated[Path, typer.Argument(help="A model folder.")],
    json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Check a model, and show what it reads, keeps and scores."""
    info = Model.load(model).info
    if json:
        print(info.model_dump_json(indent=2))
    else:
        show_facts(model_facts(info))


def model_facts(info: ModelInfo) -> list[tuple[str, str]]:
    code, kept = info.code, info.kept_columns
    job = info.task if info.target is None else f"{info.task} {info.target}"
    if info.classes:
        job += f" ({len(info.classes)} classes)"
    if info.mode == "select":
        names = ", ".join(kept[:_NAMES_SHOWN]) + (", …" if len(kept) > _NAMES_SHOWN else "")
        keeps = f"{len(kept)} of {len(info.input_columns)} columns: {names}"
    else:
        keeps = f"{code.dims} learned features of {code.bits} bits, from {len(kept)} columns"
    sizes = ", ".join(map(str, code.widths or [code.bytes]))
    return [
        ("Model", f"{info.name} ({info.model_id})"),
        ("Task", job),
        ("Kept", keeps),
        ("Size", f"{info.input_bytes:,} → {sizes} bytes a row"),
        ("Score", ", ".join(f"{name} {value:,.4f}" for name, value in info.scores.items())),
    ]
