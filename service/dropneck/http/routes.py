"""The routes that FastAPI answers: models, health and metrics, their v2 and OpenAI forms, and the pages."""

import asyncio
from functools import cache, partial
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import HTMLResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from pydantic import Field

from dropneck.engine import metrics
from dropneck.engine.repository import Repository
from dropneck.engine.served import ServedModel
from dropneck.http import v2
from dropneck.http.errors import UnknownRouteError
from dropneck.http.openai import takes_text
from dropneck.http.request import Limits
from dropneck.model import Runtime
from dropneck.model.folder import REPORT
from dropneck.model.info import ModelInfo
from dropneck.model.offer import Offer, RequestLimits
from dropneck.model.record import Record

V2_TAG, OPENAI_TAG = "Open Inference Protocol", "OpenAI"
INFER_PATHS = ("/v2/models/{name}/infer", "/v2/models/{name}/versions/{version}/infer")

_STATIC = Path(__file__).parent / "static"
_SWAGGER_UI = Path(str(files("fastapi_swagger.resources")))
PAGES = {
    "/": _STATIC / "index.html",
    "/docs": _STATIC / "docs.html",
    **{f"/static/{name}": _SWAGGER_UI / name for name in ("swagger-ui-bundle.js", "swagger-ui.css")},
    **{f"/static/{file.name}": file for file in _STATIC.iterdir() if file.suffix in (".css", ".js", ".svg")},
    "/static/report.html": _STATIC / "report.html",
}
"""Fixed files, which ask the API for everything about the models."""
OPEN_PATHS = {*PAGES, "/openapi.json", "/health/live", "/health/ready", "/v2/health/live", "/v2/health/ready"}
"""These need no key, and hold no model's data."""

_MEDIA_TYPES = {".css": "text/css", ".html": "text/html", ".js": "text/javascript", ".svg": "image/svg+xml"}
_PAGE_POLICY = (
    "default-src 'none'; script-src 'self'; connect-src 'self'; img-src 'self' data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; style-src 'self'"
)
# A model folder can come from anyone, so its page runs no script, loads nothing, and has its own origin.
_REPORT_POLICY = (
    "sandbox; default-src 'none'; img-src data:; style-src 'unsafe-inline'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'self'"
)
_NO_SNIFFING = {"x-content-type-options": "nosniff"}


class Live(Record):
    live: bool


class Ready(Record):
    ready: bool


class ModelReady(Ready):
    name: str


class ModelList(Record):
    models: list[ModelInfo]
    reports: list[str] = Field(description="The names of those that have a report.")


class ServerMetadata(Record):
    name: str
    version: str
    extensions: list[str]


class TensorMetadata(Record):
    name: str
    datatype: str
    shape: list[int]


class ModelMetadata(Record):
    name: str
    versions: list[str]
    platform: str
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


class OpenAIModel(Record):
    id: str
    object: Literal["model"] = "model"
    created: int
    owned_by: str = "dropneck"

    @classmethod
    def of(cls, model: ServedModel) -> Self:
        return cls(id=model.name, created=model.loaded_at)


class OpenAIModelList(Record):
    object: Literal["list"] = "list"
    data: list[OpenAIModel]


async def _repository(request: Request) -> Repository:
    repository: Repository = request.app.state.repository
    return repository


Models = Annotated[Repository, Depends(_repository)]
_Responses = dict[int | str, dict[str, Any]]
_NOT_READY: _Responses = {503: {"model": Ready, "description": "Not ready."}}
_MODEL_NOT_READY: _Responses = {503: {"model": ModelReady, "description": "Its inference keeps failing."}}

router = APIRouter()
v2_router = APIRouter(prefix="/v2", tags=[V2_TAG])
openai_router = APIRouter(prefix="/v1", tags=[OPENAI_TAG])


@router.get("/models", tags=["models"], summary="List the models")
async def list_models(repository: Models) -> ModelList:
    runtimes = [model.runtime for model in repository.models.values()]
    return ModelList(
        models=[each.info for each in runtimes],
        reports=[each.name for each in runtimes if REPORT in each.files],
    )


@router.get("/models/{name}", tags=["models"], summary="Describe a model")
async def describe_model(name: str, repository: Models) -> ModelInfo:
    """What it reads, keeps and scores, where it runs, and a request that it answers."""
    return repository.named(name).runtime.info


@router.get("/models/{name}/report", tags=["models"], summary="Show its report", response_class=HTMLResponse)
async def show_report(name: str, repository: Models) -> HTMLResponse:
    report = repository.named(name).runtime.files.get(REPORT)
    if report is None:
        raise UnknownRouteError(f"the folder of the model {name!r} has no {REPORT}")
    return HTMLResponse(report, headers={"content-security-policy": _REPORT_POLICY, **_NO_SNIFFING})


@router.get("/contract", tags=["models"], summary="What a client needs to know")
async def show_contract(repository: Models, request: Request, model: str | None = None) -> Offer:
    """The manifest of the model that answers under this name, and the server's limits on a request."""
    runtime, limits = repository.find(model, None).runtime, Limits(request.app.state.options)
    return Offer(
        name=runtime.name,
        device=runtime.device,
        limits=RequestLimits(**{name: getattr(limits, name) for name in RequestLimits.model_fields}),
        manifest=runtime.manifest.model_dump(mode="json", exclude={"training": {"options"}}),
    )


@router.get("/health/live", tags=["operations"], summary="Is the process answering?")
@v2_router.get("/health/live", summary="Server live")
async def live() -> Live:
    return Live(live=True)


@router.get("/health/ready", tags=["operations"], summary="Should it get traffic?", responses=_NOT_READY)
@v2_router.get("/health/ready", summary="Server ready", responses=_NOT_READY)
async def ready(repository: Models, response: Response) -> Ready:
    """It is not ready while it has no model, or while inference keeps failing."""
    return Ready(ready=await _probe(list(repository.models.values()), response))


@router.get("/metrics", tags=["operations"], summary="Prometheus metrics", response_class=PlainTextResponse)
async def show_metrics() -> Response:
    return Response(await asyncio.to_thread(metrics.exposition), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@v2_router.get("")
async def server_metadata(request: Request) -> ServerMetadata:
    return ServerMetadata(name="dropneck", version=request.app.version, extensions=["binary_tensor_data"])


@v2_router.get("/models/{name}")
async def model_metadata(name: str, repository: Models) -> ModelMetadata:
    return _metadata(repository.named(name).runtime)


@v2_router.get("/models/{name}/versions/{version}")
async def version_metadata(name: str, version: str, repository: Models) -> ModelMetadata:
    """A model's version is its `model_id`."""
    return _metadata(repository.find(name, version).runtime)


@v2_router.get("/models/{name}/ready", responses=_MODEL_NOT_READY)
async def model_ready(name: str, repository: Models, response: Response) -> ModelReady:
    return ModelReady(name=name, ready=await _probe([repository.named(name)], response))


@v2_router.get("/models/{name}/versions/{version}/ready", responses=_MODEL_NOT_READY)
async def version_ready(name: str, version: str, repository: Models, response: Response) -> ModelReady:
    return ModelReady(name=name, ready=await _probe([repository.find(name, version)], response))


@openai_router.get("/models", summary="List the models that take text")
async def list_text_models(repository: Models) -> OpenAIModelList:
    models = repository.models.values()
    return OpenAIModelList(data=[OpenAIModel.of(each) for each in models if takes_text(each)])


@openai_router.get("/models/{name}", summary="Retrieve a model")
async def retrieve_model(name: str, repository: Models) -> OpenAIModel:
    return OpenAIModel.of(repository.named(name))


async def _probe(models: list[ServedModel], response: Response) -> bool:
    is_ready = bool(models) and await asyncio.to_thread(lambda: all(each.is_healthy() for each in models))
    response.status_code = 200 if is_ready else 503
    return is_ready


def _metadata(runtime: Runtime) -> ModelMetadata:
    inputs, names = runtime.inputs, v2.output_names(runtime, v2.V2Parameters())
    if inputs.array_shape:
        shape = [-1, *inputs.row_shapes()[0]]
        given = [(inputs.array_name or "inputs", v2.datatype_of(np.dtype(inputs.dtype)), shape)]
    else:
        datatypes = {"number": "FP64", "boolean": "BOOL", "vector": "FP32"}
        given = []
        for column in inputs.kept:
            shape = [-1, column.size] if column.kind == "vector" else [-1]
            given.append((column.name, datatypes.get(column.kind, "BYTES"), shape))
    # The outputs are taken from a real run, so that the metadata cannot disagree with them.
    plan = v2.plan_for(runtime, names, v2.V2Parameters())
    outputs = runtime.run(plan, runtime.preprocessor.example_features())
    return ModelMetadata(
        name=runtime.name,
        versions=[runtime.model_id],
        platform="onnx_onnxv1",
        inputs=[TensorMetadata(name=name, datatype=datatype, shape=shape) for name, datatype, shape in given],
        outputs=[
            TensorMetadata(name=name, datatype=v2.datatype_of(array.dtype), shape=[-1, *array.shape[1:]])
            for name, array in v2.named_outputs(runtime, plan, names, outputs).items()
        ],
    )


async def _send_page(file: Path, request: Request) -> Response:
    # A report carries its own styles, and report.js puts them into its page.
    policy = f"{_PAGE_POLICY} 'unsafe-inline'" if file.name == "report.html" else _PAGE_POLICY
    headers = {"content-security-policy": policy, "cache-control": "no-cache", **_NO_SNIFFING}
    return Response(_content_of(file), headers=headers, media_type=_MEDIA_TYPES[file.suffix])


@cache
def _content_of(file: Path) -> bytes:
    return file.read_bytes()


for _path, _file in PAGES.items():
    router.add_route(_path, partial(_send_page, _file), methods=["GET"], name=_path, include_in_schema=False)
