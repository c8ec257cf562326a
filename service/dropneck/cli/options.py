"""Command-line options made from a pydantic model's fields, so that each is declared once."""

import inspect
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import typer
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from dropneck.train_options import flag

Command = TypeVar("Command", bound=Callable[..., None])

ModelFolder = Annotated[Path, typer.Argument(help="A model folder.")]
LabelsFile = Annotated[Path | None, typer.Option(help="A file with one label a row, for an .npy array.")]
Threshold = Annotated[
    float | None,
    typer.Option(
        help="Predict the positive class, or a label, from this probability, whatever the model stores."
    ),
]
AllowDrift = Annotated[
    bool, typer.Option("--allow-drift", help="Go on although a column is far outside its training range.")
]

_METAVARS = {int: "INTEGER", float: "NUMBER", Path: "PATH", str: "TEXT"}


def options_from(
    model: type[BaseModel], without: Collection[str] = (), other_job: str | None = None
) -> Callable[[Command], Command]:
    """Replace a command's `**options` with one option for each field. The model checks the values.

    `--help` lists a field under the `job` of its schema. Fields without one come last, under `other_job`.
    """

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        own = [each for each in signature.parameters.values() if each.kind is not each.VAR_KEYWORD]
        fields = sorted(model.model_fields.items(), key=lambda item: _job(item[1]) is None)
        added = [_parameter(name, field, other_job) for name, field in fields if name not in without]
        command.__signature__ = signature.replace(parameters=own + added)  # type: ignore[attr-defined]
        return command

    return decorate


def given(options: Mapping[str, Any]) -> dict[str, Any]:
    """Only the options that were typed, so that the others can come from a file, a variable or a default."""
    return {name: value for name, value in options.items() if value not in (None, False, [])}


def _job(field: FieldInfo) -> str | None:
    extra = field.json_schema_extra
    return str(extra["job"]) if isinstance(extra, dict) and "job" in extra else None


def _parameter(name: str, field: FieldInfo, other_job: str | None) -> inspect.Parameter:
    text, panel = field.description, _job(field) or other_job
    kind: Any
    if field.annotation is bool:
        kind = bool | None
        option = typer.Option(flag(name), help=text, show_default=False, rich_help_panel=panel)
    else:
        kind = list[str] | None if field.default == () else str | None
        value = _innermost(field.annotation)
        metavar = _METAVARS.get(value, "TEXT")
        # The choices go in the text. As a metavar, a long list of them would leave the text no room.
        if get_origin(value) is Literal:
            metavar, text = "NAME", f"{text} One of: {', '.join(map(str, get_args(value)))}."
        if field.default not in (None, ()):
            text = f"{text} Default: {field.default}."
        option = typer.Option(flag(name), help=text, metavar=metavar, rich_help_panel=panel)
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, option]
    )


def _innermost(annotation: Any) -> Any:
    """The type of one value, such as `int` for `tuple[int, ...] | None`."""
    is_wrapped = get_args(annotation) and get_origin(annotation) is not Literal
    return _innermost(get_args(annotation)[0]) if is_wrapped else annotation
