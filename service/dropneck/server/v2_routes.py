"""The Open Inference Protocol's health and metadata routes. A model's version is its `model_id`."""

from typing import Any

import numpy as np
from fastapi import APIRouter, Request, Response
from numpy.typing import NDArray

from dropneck.model import Runtime
from dropneck.model.record import Record
from dropneck.server import routes
from dropneck.server.routes import NOT_READY, Models, Responses
from dropneck.server.served import Served
from dropneck.server.wire.v2 import output_names
from dropneck.server.wire.v2_tensors import datatype_of

INFER_PATHS = ("/v2/models/{name}/infer", "/v2/models/{name}/versions/{version}/infer")
TAG = "Open Inference Protocol"

_COLUMN_DATATYPES = {"number": "FP64", "boolean": "BOOL", "category": "BYTES", "date": "BYTES"}

router = APIRouter(prefix="/v2", tags=[TAG])
router.get("/health/live", summary="Server live")(routes.live)
router.get("/health/ready", summary="Server ready", responses=NOT_READY)(routes.ready)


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


class ModelReady(Record):
    name: str
    ready: bool


_MODEL_NOT_READY: Responses = {503: {"model": ModelReady, "description": "Its inference keeps failing."}}


@router.get("")
async def server_metadata(request: Request) -> ServerMetadata:
    return ServerMetadata(name="dropneck", version=request.app.version, extensions=["binary_tensor_data"])


@router.get("/models/{name}")
async def model_metadata(name: str, repository: Models) -> ModelMetadata:
    return _describe(repository.named(name).model)


@router.get("/models/{name}/versions/{version}")
async def version_metadata(name: str, version: str, repository: Models) -> ModelMetadata:
    return _describe(repository.find(name, version).model)


@router.get("/models/{name}/ready", responses=_MODEL_NOT_READY)
async def model_ready(name: str, repository: Models, response: Response) -> ModelReady:
    return await _readiness(repository.named(name), response)


@router.get("/models/{name}/versions/{version}/ready", responses=_MODEL_NOT_READY)
async def version_ready(name: str, version: str, repository: Models, response: Response) -> ModelReady:
    return await _readiness(repository.find(name, version), response)


async def _readiness(served: Served, response: Response) -> ModelReady:
    is_ready = await routes.are_healthy([served])
    response.status_code = 200 if is_ready else 503
    return ModelReady(name=served.name, ready=is_ready)


def _describe(model: Runtime) -> ModelMetadata:
    return ModelMetadata(
        name=model.name,
        versions=[model.model_id],
        platform="onnx_onnxv1",
        inputs=_inputs(model),
        outputs=_outputs(model),
    )


def _inputs(model: Runtime) -> list[TensorMetadata]:
    inputs = model.manifest.inputs
    if inputs.source == "array":
        datatype = datatype_of(np.empty(0, inputs.dtype))
        return [TensorMetadata(name="inputs", datatype=datatype, shape=[-1, len(inputs.names)])]
    return [
        TensorMetadata(name=column.name, datatype=_COLUMN_DATATYPES[column.kind], shape=[-1])
        for column in inputs.kept
    ]


def _outputs(model: Runtime) -> list[TensorMetadata]:
    """Read off real outputs, so that the metadata cannot disagree with them."""
    code = model.manifest.code
    arrays: dict[str, NDArray[Any]] = {
        "codes": np.zeros((1, code.dims), np.float32),
        "packed": np.zeros((1, code.bytes), np.uint8),
    }
    if model.heads:
        arrays["probabilities"] = model.run(model.plan(predicts=True, from_codes=True), arrays["codes"])[0]
        arrays["predictions"] = model.heads[0].predictions(arrays["probabilities"]).predictions
    return [
        TensorMetadata(name=name, datatype=datatype_of(arrays[name]), shape=[-1, *arrays[name].shape[1:]])
        for name in output_names(model)
    ]
