"""`dropneck sweep`."""

from itertools import product
from pathlib import Path
from typing import Annotated, Any

import typer

from dropneck.cli.options import given, options_from
from dropneck.cli.stages import showing_stages
from dropneck.cli.terminal import show_facts
from dropneck.cli.train import BUDGETS, Config, Data, with_config
from dropneck.errors import OptionError
from dropneck.model.info import score_text
from dropneck.model.manifest import REPORT
from dropneck.train_options import TrainOptions


def _listing(text: str) -> Any:
    return typer.Option(help=text, metavar="A,B,…")


@options_from(TrainOptions, without={*BUDGETS, "bottleneck", "tolerance"})
def sweep(
    data: Data,
    out: Annotated[Path, typer.Option(help="The folder to write: a model a budget, a table and a report.")],
    keep: Annotated[str | None, _listing("Numbers of columns.")] = None,
    bytes: Annotated[str | None, _listing("Sizes, each with a model of its own.")] = None,
    beta: Annotated[str | None, _listing("Values of beta.")] = None,
    bottleneck: Annotated[str | None, _listing("Any of drop, gaussian and categorical.")] = None,
    resamples: Annotated[int, typer.Option(min=0, max=100, help="Times to choose the columns again.")] = 3,
    config: Config = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the sweep in --out.")] = False,
    **options: Any,
) -> None:
    """Train at several budgets on one split, and compare the models."""
    typed = given({**options, "keep": keep, "bytes": bytes, "beta": beta, "bottleneck": bottleneck})
    settings = _each_setting(with_config(typed, config))
    with showing_stages():
        from dropneck_training.report.sweep import sweep_notes
        from dropneck_training.sweep import sweep as run_sweep

        runs = run_sweep(data, settings, resamples, out, force)
    facts = []
    for run in runs:
        code, main = run.model.manifest.code, next(iter(run.model.manifest.scores))
        line = f"{main} {score_text(run.score)} from {code.dims} × {code.bits} bits ({code.bytes} B)"
        facts.append(
            (run.name, line + (f"; {run.stability:.0%} chosen again on resamples" if run.choices else ""))
        )
    facts.append(("Split", str(runs[0].model.manifest.training["split"])))
    show_facts([*facts, *(("Note", note) for note in sweep_notes(runs)), ("Report", str(out / REPORT))])


def _each_setting(options: dict[str, Any]) -> list[TrainOptions]:
    budgets = [name for name in BUDGETS if name in options]
    if len(budgets) != 1:
        raise OptionError(
            "give one kind of budget to sweep, such as --keep 5,10,20 or --bytes 4,8 or --beta 0.01,0.1"
        )
    kinds = _listed(options.get("bottleneck", "drop"))
    if kinds != ["drop"] and budgets != ["keep"]:  # so that a table's drop model is compared like for like
        options = {"mode": "compress", **options}
    pairs = product(kinds, _listed(options[budgets[0]]))
    return list(
        dict.fromkeys(
            TrainOptions.of({**options, "bottleneck": kind, budgets[0]: value}) for kind, value in pairs
        )
    )


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) and value else [part.strip() for part in str(value).split(",")]
