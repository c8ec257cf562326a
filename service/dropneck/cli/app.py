"""The list of commands, and the one place where errors become exit codes."""

import io
import sys

import typer

from dropneck.cli import curve, encode, evaluate, inspect, predict, serve, sweep, train
from dropneck.cli.terminal import complain
from dropneck.errors import DropneckError, MissingExtraError, OptionError

_EXTRA_OF_PACKAGE = {
    **dict.fromkeys(["pandas", "pyarrow", "python_calamine"], "files"),
    **dict.fromkeys(["torch", "onnx", "onnxscript", "sklearn", "scipy", "matplotlib", "jinja2"], "train"),
    **dict.fromkeys(["dask", "distributed"], "cluster"),
}

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(train.train)
app.command()(serve.serve)
app.command()(encode.encode)
app.command()(predict.predict)
app.command()(evaluate.evaluate)
app.command()(inspect.inspect)
app.command()(sweep.sweep)
app.command()(curve.curve)


@app.callback()
def _describe() -> None:
    """Learn how little of your data a task needs, and serve that."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe may have an encoding that lacks a column's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _run()
    except (DropneckError, OSError) as error:
        complain(str(error))
        sys.exit(2 if isinstance(error, OptionError) else 1)


def _run() -> None:
    try:
        app()
    except ModuleNotFoundError as error:
        extra = _EXTRA_OF_PACKAGE.get((error.name or "").partition(".")[0])
        if extra is None:
            raise
        raise MissingExtraError(extra) from None
