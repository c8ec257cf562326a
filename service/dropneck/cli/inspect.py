"""`dropneck inspect`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from dropneck.cli.terminal import show_facts
from dropneck.model import Model
from dropneck.model.info import ModelInfo, score_text

ModelFolder = Annotated[Path, typer.Argument(help="A model folder.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]

_NAMES_SHOWN = 60


def inspect(model: ModelFolder, json: AsJson = False) -> None:
    """Check a model, and show what it reads, keeps and scores."""
    loaded = Model.load(model)
    if json:
        print(loaded.info.model_dump_json(indent=2))
    else:
        show_facts(model_facts(loaded.info, loaded.manifest.training))


def model_facts(info: ModelInfo, training: Mapping[str, Any]) -> list[tuple[str, str]]:
    job = info.task if info.target is None else f"{info.task} {info.target}"
    sizes = ", ".join(map(str, info.code.widths or [info.code.bytes]))
    facts = [
        ("Model", f"{info.name} ({info.model_id})"),
        ("Task", f"{job} ({len(info.classes)} classes)" if info.classes else job),
        ("Kept", _kept(info)),
        ("Size", f"{info.input_bytes:,} → {sizes} bytes a row"),
        ("Score", ", ".join(f"{name} {score_text(value)}" for name, value in info.scores.items())),
    ]
    if info.mode == "compress" and info.target and "recall_at_10" in info.scores:
        lost = 1 - info.scores["recall_at_10"]
        facts.append(
            (
                "Search",
                f"This code is for its label, and loses {lost:.0%} of a row's ten nearest neighbours. For "
                "search, train with --task similarity.",
            )
        )
    if bounds := training.get("bounds"):
        relevance = (
            f"; relevance at least {bounds['relevance_bits']:.2f}" if "relevance_bits" in bounds else ""
        )
        facts.append(("Bounds", f"rate at most {bounds['rate_bits']:.2f} bits{relevance}"))
    if split := training.get("split"):
        facts.append(("Split", split))
    return facts + [("Note", note) for note in training.get("notes", ())]


def _kept(info: ModelInfo) -> str:
    code, kept = info.code, info.kept_columns
    if info.mode == "compress":
        return f"{code.dims} × {code.bits} bits of learned features, from {len(kept)} columns"
    names = ", ".join(kept[:_NAMES_SHOWN]) + (", …" if len(kept) > _NAMES_SHOWN else "")
    return f"{len(kept)} of {len(info.input_columns)} columns: {names}"
