"""The ASGI application, for `dropneck serve`, another server, or a mount in an application of your own."""

import weakref
from functools import cache, partial
from importlib import metadata
from pathlib import Path
from typing import Any, NoReturn

from fastapi import FastAPI, Request
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from dropneck.cores import usable_cores
from dropneck.engine.repository import ModelPath, Repository
from dropneck.engine.scheduler import Scheduler
from dropneck.http import native, openai, routes, v2
from dropneck.http.asgi import Application
from dropneck.http.errors import MethodError, UnknownRouteError
from dropneck.http.inference import Endpoint, Reader
from dropneck.http.options import AppOptions
from dropneck.http.service import Service

_READERS: dict[str, Reader] = {
    "/encode": partial(native.read, False),
    "/predict": partial(native.read, True),
    openai.PATH: openai.read,
    **dict.fromkeys(routes.INFER_PATHS, v2.read),
}


def create_app(path: str | Path | None = None, **options: Any) -> ASGIApp:
    """Load, check and warm up the models at `path`, and keep them in step with it while the app lives.

    `options` are those of `dropneck serve`, such as `max_rows=500`, and are also read from its variables.
    The app needs no lifespan events, which a mounted one would not get.
    """
    settings = AppOptions.parse(options if path is None else {"path": path, **options})
    threads = settings.threads_within(usable_cores())
    repository = Repository(ModelPath.at(settings.path), settings.device, threads).open()
    return Application(service_for(repository, settings))


def service_for(repository: Repository, options: AppOptions) -> Service:
    api = FastAPI(
        title="dropneck",
        version=metadata.version("dropneck"),
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        exception_handlers={HTTPException: _pass_on, Exception: _pass_on},
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    api.state.repository, api.state.options = repository, options
    scheduler = Scheduler(options.max_batch_rows, options.max_queue)
    endpoints = {path: Endpoint(read, repository, scheduler) for path, read in _READERS.items()}
    api.include_router(routes.router)
    api.include_router(routes.v2_router)
    api.include_router(routes.openai_router)
    api.openapi = cache(partial(_describe, api, options))  # type: ignore[method-assign]
    service = Service(api, endpoints, options)
    weakref.finalize(service, repository.close)
    return service


def _describe(api: FastAPI, options: AppOptions) -> dict[str, Any]:
    from dropneck.http.openapi import describe_api  # imported late, since it would slow the start

    return describe_api(api, needs_key=options.api_key is not None)


async def _pass_on(request: Request, error: Exception) -> NoReturn:
    """Raise the error again, as one of ours, so that `Service` writes the reply to every error."""
    if not isinstance(error, HTTPException):
        raise error
    if error.status_code == 405:
        raise MethodError((error.headers or {}).get("Allow", "GET"))
    raise UnknownRouteError("there is no such path; /docs lists them")
