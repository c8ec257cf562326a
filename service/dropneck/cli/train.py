"""`dropneck train` and `dropneck sweep`."""

import gc
import shlex
import tomllib
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dropneck.cli.inspect import finding_facts, model_facts
from dropneck.cli.options import given, options_from
from dropneck.cli.stages import StageDisplay
from dropneck.cli.terminal import err, show_facts
from dropneck.errors import OptionError
from dropneck.model.folder import REPORT
from dropneck.model.info import score_text
from dropneck.train_options import BUDGET, PATH_OPTIONS, READING, TrainOptions, flag

if TYPE_CHECKING:
    from dropneck_training.plan import Plan

Data = Annotated[
    Path, typer.Argument(help="CSV, TSV, Parquet, Excel, JSON Lines, .npz, .npy, or a folder of pictures.")
]
Config = Annotated[Path | None, typer.Option(help="A TOML file of these options; typed ones win.")]

BUDGETS = {"keep", "max_cost", "bytes", "beta"}


@options_from(TrainOptions, other_job=READING)
def train(
    data: Data,
    out: Annotated[Path, typer.Option(help="The model folder to write.")],
    config: Config = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the model in --out.")] = False,
    no_report: Annotated[
        bool, typer.Option("--no-report", help="Skip report.html, and the peers that it trains.")
    ] = False,
    **options: Any,
) -> None:
    """Learn what a task needs from the data, and write a model that reads only that."""
    from dropneck_training.plan import make_plan, rules
    from dropneck_training.plan.implied import with_implied

    run_facts = [rules.NO_REPORT] if no_report else []
    options = with_implied(data, False, _with_config(given(options), config))
    plan = make_plan(*run_facts, **options)  # a mistake need not wait for torch
    with _showing_stages(), warnings.catch_warnings(record=True):
        with _importing():
            from dropneck_training.training import run_training

        model, verdict, later_findings = run_training(data, plan, out, force)
    facts = model_facts(model) + finding_facts(later_findings)
    if verdict:
        facts.append(("Verdict", f"{verdict.headline} {verdict.evidence}"))
        facts.append(("Report", str(out / REPORT)))
    show_facts([*facts, ("Serve it", f"dropneck serve {shlex.quote(str(out))}")])


def _with_config(typed: dict[str, Any], config: Path | None) -> dict[str, Any]:
    """The config file's options, overruled by the typed ones. Paths in the file are relative to it.

    --beta goes with no other budget, so typing it drops the file's budgets, and typing one of those drops it.
    """
    if config is None:
        return typed
    try:
        stored = tomllib.loads(config.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise OptionError(f"{config} is not valid TOML: {error}") from None
    options = {name.replace("-", "_").lower(): value for name, value in stored.items()}
    if unknown := sorted(options.keys() - TrainOptions.model_fields.keys()):
        raise OptionError(
            f"{config} has no option {unknown[0]!r}; it takes {', '.join(TrainOptions.model_fields)}"
        )
    for name in PATH_OPTIONS & options.keys():
        options[name] = config.parent / str(options[name])
    if names := options.get("embedder"):
        options["embedder"] = [
            str(folder) if (folder := config.parent / str(name)).is_dir() else name
            for name in (names if isinstance(names, list) else [names])
        ]
    replaced = set[str]()
    if "beta" in typed:
        replaced = BUDGETS
    elif BUDGETS & typed.keys():
        replaced = {"beta"}
    return {name: value for name, value in options.items() if name not in replaced} | typed


def _listing(text: str) -> Any:
    return typer.Option(help=text, metavar="A,B,…", rich_help_panel=BUDGET)


@options_from(TrainOptions, without={*BUDGETS, "bottleneck", "speedup", "extend"}, other_job=READING)
def sweep(
    data: Data,
    out: Annotated[Path, typer.Option(help="The folder to write: a model a budget, a table and a report.")],
    keep: Annotated[str | None, _listing("Numbers of columns.")] = None,
    max_cost: Annotated[str | None, _listing("Costs, each the most for one model's columns.")] = None,
    bytes: Annotated[str | None, _listing("Sizes, each with a model of its own.")] = None,
    beta: Annotated[str | None, _listing("Values of beta.")] = None,
    speedup: Annotated[str | None, _listing("Speeds of an embedder; 1 is the whole one.")] = None,
    bottleneck: Annotated[str | None, _listing("Any of drop, codebook, gaussian and categorical.")] = None,
    resamples: Annotated[
        int | None,
        typer.Option(
            min=0, max=100, metavar="INTEGER", help="Times to choose the columns again. Default: 3."
        ),
    ] = None,
    config: Config = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the sweep in --out.")] = False,
    **options: Any,
) -> None:
    """Train at several budgets on one split, and compare the models."""
    budgets = {"keep": keep, "max_cost": max_cost, "bytes": bytes, "beta": beta}
    typed = given({**options, **budgets, "speedup": speedup, "bottleneck": bottleneck})
    from dropneck_training.plan.implied import with_implied

    plans = _plans_to_sweep(with_implied(data, False, _with_config(typed, config)))
    with _showing_stages():
        with _importing():
            from dropneck_training.report.sweep import sweep_findings
            from dropneck_training.sweep import sweep as run_sweep

        runs = run_sweep(data, plans, resamples, out, force)
    facts = []
    for run in runs:
        code, main = run.model.manifest.code, next(iter(run.model.manifest.scores))
        line = f"{main} {score_text(run.score)} from {code.layout} ({code.bytes} B)"
        if run.by_speed:
            line += f" at {run.speed:,.0f} {run.unit}"
        if run.choices:
            line += f"; {run.stability:.0%} chosen again on resamples"
        facts.append((run.name, line))
    facts.append(("Split", runs[0].model.manifest.training.split))
    show_facts([*facts, *finding_facts(sweep_findings(runs)), ("Report", str(out / REPORT))])


def _plans_to_sweep(options: dict[str, Any]) -> list["Plan"]:
    """A plan for each value of the one budget, with each bottleneck."""
    from dropneck_training.plan import make_plan, rules

    budgets = [name for name in BUDGETS if name in options]
    lists = {name: _listed(options[name]) for name in ("bottleneck", "speedup", *budgets) if name in options}
    if len(lists.get("speedup", ())) > 1:
        if others := [name for name, values in lists.items() if name != "speedup" and len(values) > 1]:
            raise OptionError(f"a sweep of --speedup takes one value of {flag(others[0])}")
    elif len(budgets) != 1:
        raise OptionError(
            "give one kind of budget to sweep, such as --keep 5,10,20 or --bytes 4,8 or --beta 0.01,0.1 "
            "or --speedup 1,10"
        )
    if budgets == ["beta"] and any(kind != "drop" for kind in lists.get("bottleneck", ())):
        # On a table, drop would otherwise select columns, and could not be compared with the codes.
        options = {"mode": "compress", **options}
    return [
        make_plan(rules.SWEEP, **options | dict(zip(lists, values, strict=True)))
        for values in product(*lists.values())
    ]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) and value else [part.strip() for part in str(value).split(",")]


@contextmanager
def _importing() -> Iterator[None]:
    """Keep the garbage collector from scanning torch's modules, which takes seconds at the start and exit."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def _showing_stages() -> Iterator[None]:
    from dropneck_training.progress import watching

    with StageDisplay(err) as display, watching(display.show):
        yield
