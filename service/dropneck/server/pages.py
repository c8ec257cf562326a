"""The front page and the API reference: fixed files, which ask the API for everything about the models."""

from functools import partial
from importlib.resources import files
from pathlib import Path

from fastapi import FastAPI
from starlette.requests import Request
from starlette.responses import FileResponse

_OURS = Path(__file__).parent / "static"
_SWAGGER_UI = Path(str(files("fastapi_swagger.resources")))
_FILES = {
    "/": _OURS / "index.html",
    "/docs": _OURS / "docs.html",
    "/static/swagger-ui-bundle.js": _SWAGGER_UI / "swagger-ui-bundle.js",
    "/static/swagger-ui.css": _SWAGGER_UI / "swagger-ui.css",
    **{f"/static/{file.name}": file for file in _OURS.iterdir() if file.suffix in (".css", ".js", ".svg")},
    "/static/report.html": _OURS / "report.html",
}
_MEDIA_TYPES = {".css": "text/css", ".html": "text/html", ".js": "text/javascript", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self'; connect-src 'self'; img-src 'self' data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; style-src 'self'"
)

PAGE_PATHS = frozenset(_FILES)
"""These hold no model's data, so they need no API key."""


def add_pages(app: FastAPI) -> None:
    for path, file in _FILES.items():
        app.add_route(path, partial(_send, file), methods=["GET"], name=path, include_in_schema=False)


async def _send(file: Path, request: Request) -> FileResponse:
    # A report carries its own styles, and the sandboxed frame that shows it inherits its page's policy.
    policy = f"{_POLICY} 'unsafe-inline'" if file.name == "report.html" else _POLICY
    headers = {
        "Content-Security-Policy": policy,
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "no-cache",
    }
    return FileResponse(file, headers=headers, media_type=_MEDIA_TYPES[file.suffix])
