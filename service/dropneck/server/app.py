"""The application: its routes, its error replies, and what runs beside it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache, partial
from importlib import metadata
from typing import Any

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.routing import Route
from starlette.types import ASGIApp

from dropneck.errors import DropneckError
from dropneck.server import routes, v2_routes
from dropneck.server.failures import MethodError, UnknownRouteError, error_reply
from dropneck.server.gate import Gate
from dropneck.server.memory import settle_memory
from dropneck.server.options import ServeOptions
from dropneck.server.pages import add_pages
from dropneck.server.repository import Repository, demo_folder
from dropneck.server.scheduler import Endpoint, Reader, Scheduler
from dropneck.server.wire.native import NativeReader
from dropneck.server.wire.v2 import V2Reader


def create_app(options: ServeOptions, threads: int = 1) -> ASGIApp:
    """Load, check and warm up the models, so that a server that listens can answer."""
    repository = Repository(options.path or demo_folder(), options.device, threads, options.max_batch_rows)
    app = FastAPI(
        title="dropneck",
        version=metadata.version("dropneck"),
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        lifespan=_lifespan,
        exception_handlers=dict.fromkeys([HTTPException, DropneckError, Exception], _refuse),
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.repository, app.state.options = repository, options
    endpoints = _inference_endpoints(repository, options)
    for path, endpoint in endpoints.items():
        app.router.routes.append(Route(path, endpoint, methods=["POST"]))
    app.include_router(routes.router)
    app.include_router(v2_routes.router)
    add_pages(app)
    app.openapi = cache(partial(_describe, app, options))  # type: ignore[method-assign]
    return Gate(app, {path: endpoints[path] for path in ("/encode", "/predict")}, options)


def _inference_endpoints(repository: Repository, options: ServeOptions) -> dict[str, Endpoint]:
    scheduler, most_rows = Scheduler(options), options.max_rows
    readers: dict[str, Reader] = {
        "/encode": NativeReader(repository, most_rows, predicts=False),
        "/predict": NativeReader(repository, most_rows, predicts=True),
        **dict.fromkeys(v2_routes.INFER_PATHS, V2Reader(repository, most_rows)),
    }
    return {path: Endpoint(path, scheduler, read) for path, read in readers.items()}


def _describe(app: FastAPI, options: ServeOptions) -> dict[str, Any]:
    from dropneck.server.openapi import describe_api  # its schemas would slow every start

    return describe_api(app, needs_key=options.api_key is not None)


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[dict[str, float]]:
    watcher = asyncio.create_task(app.state.repository.watch())
    settle_memory()
    yield {"body_timeout": app.state.options.body_timeout}
    watcher.cancel()


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException) and error.status_code == 405:
        error = MethodError((error.headers or {}).get("Allow", "GET"))
    elif isinstance(error, HTTPException):
        error = UnknownRouteError("there is no such path; /docs lists them")
    reply = error_reply(request.scope["call"], error)
    return Response(
        reply.body, reply.status, {name.decode(): value.decode() for name, value in reply.headers}
    )
