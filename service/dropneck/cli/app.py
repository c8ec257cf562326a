"""The commands, and what they share: one value an option, a clean stop, and exit codes for errors."""

import atexit
import gc
import io
import signal
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import typer
from typer.core import TyperCommand, TyperOption

from dropneck.cli import bulk, curve, export, importing, inspect, serve, train
from dropneck.cli.terminal import tell
from dropneck.errors import DropneckError, MissingExtraError, OptionError

_EXTRA_OF_PACKAGE = {
    **dict.fromkeys(["narwhals", "pandas", "pyarrow", "python_calamine"], "files"),
    **dict.fromkeys(["torch", "onnx", "onnxscript", "matplotlib", "jinja2"], "train"),
    **dict.fromkeys(["sentence_transformers", "transformers", "tqdm"], "train"),
    **dict.fromkeys(["sklearn", "scipy"], "evaluate"),
    **dict.fromkeys(["dask", "distributed"], "cluster"),
}


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Refuse a repeated option that takes one value, where the parser would keep the last in silence."""
        _, _, order = self.make_parser(ctx).parse_args(list(args))
        for option, times in Counter(order).items():
            if times > 1 and isinstance(option, TyperOption) and not (option.multiple or option.is_flag):
                raise OptionError(f"{option.opts[0]} is given {times} times, and takes one value")
        return super().parse_args(ctx, args)


app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (
    train.train,
    importing.import_,
    serve.serve,
    bulk.encode,
    bulk.predict,
    inspect.evaluate,
    inspect.inspect,
    export.export,
    train.sweep,
    curve.curve,
):
    app.command(command.__name__.removesuffix("_"), cls=_Command)(command)


@app.callback()
def _prepare(context: typer.Context) -> None:
    """Learn how little of your data a task needs, and serve that."""
    if context.invoked_subcommand != "serve":  # the server handles signals itself, to finish its requests
        context.with_resource(_unwinding_on_signals())


@contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """SIGTERM and SIGHUP end a command as Ctrl-C does, so that it removes what it has half written."""
    stops = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    stops = [each for each in stops if signal.getsignal(each) == signal.SIG_DFL]  # nohup ignores SIGHUP

    def handle(handler: Any) -> None:
        for each in stops:
            signal.signal(each, handler)

    def stop(number: int, frame: object) -> None:
        handle(signal.SIG_IGN)  # a second signal would cut the cleaning short
        sys.exit(128 + number)

    handle(stop)
    try:
        yield
    finally:
        handle(signal.SIG_DFL)


def main() -> None:
    atexit.register(gc.freeze)  # skips a slow, last garbage collection over every library's objects
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe may have an encoding that lacks a column's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _run()
    except (DropneckError, OSError) as error:
        tell(f"error: {error}")
        sys.exit(2 if isinstance(error, OptionError) else 1)


def _run() -> None:
    try:
        app()
    except ModuleNotFoundError as error:
        extra = _EXTRA_OF_PACKAGE.get((error.name or "").partition(".")[0])
        if extra is None:
            raise
        raise MissingExtraError(extra) from None
