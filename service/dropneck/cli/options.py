"""Command-line options made from a pydantic model's fields, so that each is declared once."""

import inspect
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import typer
from pydantic import BaseModel
from pydantic.fields import FieldInfo

Command = TypeVar("Command", bound=Callable[..., None])

AllowDrift = Annotated[
    bool, typer.Option("--allow-drift", help="Go on although a column is far outside its training range.")
]

_METAVARS = {int: "INTEGER", float: "NUMBER", Path: "PATH", str: "TEXT"}


def options_from(model: type[BaseModel], without: Collection[str] = ()) -> Callable[[Command], Command]:
    """Replace a command's `**options` with one option a field. The model checks the values."""

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        own = [each for each in signature.parameters.values() if each.kind is not each.VAR_KEYWORD]
        added = [_parameter(name, field) for name, field in model.model_fields.items() if name not in without]
        command.__signature__ = signature.replace(parameters=own + added)  # type: ignore[attr-defined]
        return command

    return decorate


def given(options: Mapping[str, Any]) -> dict[str, Any]:
    """Only the options that were typed, so that the others can come from a file, a variable or a default."""
    return {name: value for name, value in options.items() if value not in (None, False, [])}


def _parameter(name: str, field: FieldInfo) -> inspect.Parameter:
    flag = f"--{name.replace('_', '-')}"
    kind: Any
    if field.annotation is bool:
        kind, option = bool | None, typer.Option(flag, help=field.description, show_default=False)
    else:
        kind = list[str] | None if field.default == () else str | None
        default = "" if field.default in (None, ()) else f" Default: {field.default}."
        option = typer.Option(flag, help=f"{field.description}{default}", metavar=_metavar(field.annotation))
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, option]
    )


def _metavar(annotation: Any) -> str:
    if get_origin(annotation) is Literal:
        return "|".join(map(str, get_args(annotation)))
    if get_args(annotation):
        return _metavar(get_args(annotation)[0])
    return _METAVARS.get(annotation, "TEXT")
