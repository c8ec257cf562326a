"""`dropneck train`."""

import shlex
import tomllib
from pathlib import Path
from typing import Annotated, Any

import typer

from dropneck.cli.inspect import model_facts
from dropneck.cli.options import given, options_from
from dropneck.cli.stages import showing_stages
from dropneck.cli.terminal import show_facts
from dropneck.errors import OptionError
from dropneck.model.manifest import REPORT
from dropneck.train_options import PATH_OPTIONS, TrainOptions

Data = Annotated[Path, typer.Argument(help="CSV, TSV, Parquet, Excel, JSON Lines, .npz or .npy.")]
Config = Annotated[Path | None, typer.Option(help="A TOML file of these options; typed ones win.")]

BUDGETS = {"keep", "bytes", "beta"}


@options_from(TrainOptions)
def train(
    data: Data,
    out: Annotated[Path, typer.Option(help="The model folder to write.")],
    config: Config = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the model in --out.")] = False,
    **options: Any,
) -> None:
    """Learn what a task needs from the data, and write a model that reads only that."""
    settings = with_config(given(options), config)
    TrainOptions.of(settings)  # a mistyped option should not wait for torch to load
    with showing_stages():
        from dropneck_training import train as run

        model = run(data, out=out, force=force, **settings)
    show_facts(
        [
            *model_facts(model.info, model.manifest.training),
            ("Report", str(out / REPORT)),
            ("Serve it", f"dropneck serve {shlex.quote(str(out))}"),
        ]
    )


def with_config(typed: dict[str, Any], config: Path | None) -> dict[str, Any]:
    """A typed budget replaces the file's, of whatever kind. Paths in the file are relative to it."""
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
    dropped = BUDGETS if BUDGETS & typed.keys() else set()
    return {name: value for name, value in options.items() if name not in dropped} | typed
