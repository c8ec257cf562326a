"""`dropneck serve`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from dropneck.cli.options import given, options_from
from dropneck.http.options import ServeOptions


@options_from(ServeOptions, without=("path", "api_key"))  # a key on the command line would show in `ps`
def serve(
    path: Annotated[
        Path | None, typer.Argument(help="A model, or a folder of models. Default: the demos.")
    ] = None,
    **options: Any,
) -> None:
    """Answer /encode and /predict over HTTP.

    Each option is also a variable, such as DROPNECK_MAX_ROWS; the port's is DROPNECK_HTTP_PORT.
    """
    from dropneck.http import server

    server.serve(ServeOptions.parse(given({"path": path, **options})))
