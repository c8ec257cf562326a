"""The routes that describe the server and its models."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import HTMLResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from dropneck.model.info import ModelInfo
from dropneck.model.manifest import REPORT
from dropneck.model.record import Record
from dropneck.server import metrics
from dropneck.server.failures import UnknownRouteError
from dropneck.server.repository import Repository
from dropneck.server.served import Served

# A model folder can come from anyone, so its page runs no script, loads nothing, and has its own origin.
_REPORT_HEADERS = {
    "content-security-policy": "sandbox; default-src 'none'; img-src data:; style-src 'unsafe-inline'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'self'",
    "x-content-type-options": "nosniff",
}

router = APIRouter()


class Live(Record):
    live: bool


class Ready(Record):
    ready: bool


class ModelList(Record):
    models: list[ModelInfo]


async def _repository(request: Request) -> Repository:
    repository: Repository = request.app.state.repository
    return repository


Models = Annotated[Repository, Depends(_repository)]
Responses = dict[int | str, dict[str, Any]]
NOT_READY: Responses = {503: {"model": Ready, "description": "Not ready."}}


async def are_healthy(models: list[Served]) -> bool:
    return bool(models) and await asyncio.to_thread(lambda: all(served.is_healthy() for served in models))


@router.get("/models", tags=["models"], summary="List the models")
async def list_models(repository: Models) -> ModelList:
    return ModelList(models=[served.model.info for served in repository.models.values()])


@router.get("/models/{name}", tags=["models"], summary="Describe a model")
async def describe_model(name: str, repository: Models) -> ModelInfo:
    """What it reads, keeps and scores, where it runs, and a request that it answers."""
    return repository.named(name).model.info


@router.get("/models/{name}/report", tags=["models"], summary="Show its report", response_class=HTMLResponse)
async def show_report(name: str, repository: Models) -> HTMLResponse:
    files = repository.named(name).model.files
    if REPORT not in files:
        raise UnknownRouteError(f"the folder of the model {name!r} has no {REPORT}")
    return HTMLResponse(files[REPORT], headers=_REPORT_HEADERS)


@router.get("/health/live", tags=["operations"], summary="Is the process answering?")
async def live() -> Live:
    return Live(live=True)


@router.get("/health/ready", tags=["operations"], summary="Should it get traffic?", responses=NOT_READY)
async def ready(repository: Models, response: Response) -> Ready:
    """Not while there is no model, or while inference keeps failing."""
    is_ready = await are_healthy(list(repository.models.values()))
    response.status_code = 200 if is_ready else 503
    return Ready(ready=is_ready)


@router.get("/metrics", tags=["operations"], summary="Prometheus metrics", response_class=PlainTextResponse)
async def show_metrics() -> Response:
    return Response(await asyncio.to_thread(metrics.exposition), media_type=CONTENT_TYPE_PLAIN_0_0_4)
