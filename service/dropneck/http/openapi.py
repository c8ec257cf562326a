"""The OpenAPI document: FastAPI's own, plus the inference routes, the errors and the key."""

from typing import Annotated, Any, Literal

import msgspec
from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import Field
from pydantic.json_schema import models_json_schema

from dropneck.engine.repository import UnknownModelError
from dropneck.engine.scheduler import OverloadError
from dropneck.errors import RowError, WrongModelError
from dropneck.http import openai
from dropneck.http.errors import (
    STATUSES,
    BodyError,
    EncodingError,
    HostError,
    KeyNeededError,
    SlowClientError,
    TooLargeError,
)
from dropneck.http.fields import BodyOptions, QueryOptions
from dropneck.http.reply import error_reply
from dropneck.http.routes import INFER_PATHS, OPEN_PATHS, OPENAI_TAG, V2_TAG, TensorMetadata
from dropneck.http.v2 import V2Request
from dropneck.model.answers import Label
from dropneck.model.inputs import Notice
from dropneck.model.record import Record

Json = dict[str, Any]

_SCHEMAS = "#/components/schemas/"
_BINARY = {"schema": {"type": "string", "format": "binary"}}
_ERRORS: dict[int, tuple[str, Exception]] = {
    400: ("The body cannot be read.", BodyError("the body is empty; expected a JSON object")),
    401: ("The API key is absent or wrong.", KeyNeededError()),
    403: ("The request names a domain that is not allowed.", HostError("models.example.com")),
    404: ("No model has that name.", UnknownModelError("vine")),
    408: ("The body did not arrive in time.", SlowClientError("the body did not arrive within 30 s")),
    409: (
        "The `model_id` is not served.",
        WrongModelError("no model with the model_id '0123456789abcdef' is served"),
    ),
    413: (
        "The body is too large, holds too many rows or tokens, or would make too large a reply.",
        TooLargeError("a request holds at most 10,000 rows, and this has 25,000"),
    ),
    415: ("The body is compressed in an unknown way.", EncodingError()),
    422: (
        "The rows or the options do not fit the model.",
        RowError("expected a number, got a string", 0, "proline"),
    ),
    503: (
        "Overloaded; try again after `Retry-After` seconds.",
        OverloadError("the queue is full; try again shortly"),
    ),
}
"""Each status's description, and an example."""
_NPY_HEADERS = {
    "X-Model-Id": {"description": "With an .npy reply.", "schema": {"type": "string"}},
    "X-Warning-Count": {"description": "With an .npy reply.", "schema": {"type": "integer"}},
}
# The document needs no key, so its examples are made-up rows for the demos only.
_WINE = [13.2, 1.8, 2.4, 17.0, 105, 2.8, 2.7, 0.3, 1.9, 5.5, 1.05, 3.1, 1050]
_DIGIT = [0, 0, 0, 12, 16, 2, 0, 0] * 8
_EXAMPLES = {
    "wine": {"summary": "The wine demo", "value": {"model": "wine", "inputs": [_WINE]}},
    "digits": {
        "summary": "The digits demo",
        "value": {"model": "digits", "inputs": [_DIGIT], "format": "packed"},
    },
}
_V2_EXAMPLE = {"inputs": [{"name": "inputs", "shape": [1, 64], "datatype": "FP32", "data": _DIGIT}]}


class RowsRequest(BodyOptions, frozen=True, kw_only=True):
    inputs: Annotated[
        list[dict[str, Any] | list[Any] | str],
        msgspec.Meta(
            min_length=1,
            description="Objects with the kept columns, lists of all columns, texts, or base64 pictures.",
        ),
    ]
    warnings: Annotated[Any, msgspec.Meta(description="Ignored.")] = None


class CodesRequest(BodyOptions, frozen=True, kw_only=True):
    model_id: Annotated[str, msgspec.Meta(description="The one that /encode returned with these codes.")]
    codes: Annotated[list[list[float] | str], msgspec.Meta(min_length=1, description="Floats, or base64.")]
    warnings: Annotated[Any, msgspec.Meta(description="Ignored, so a reply of /encode is a request.")] = None


class EmbeddingRequest(openai.EmbeddingOptions, frozen=True, kw_only=True):
    input: str | Annotated[list[str], msgspec.Meta(min_length=1)]


class _NativeReply(Record):
    model: str
    model_id: str
    warnings: list[Notice] = Field([], description="Present only if there are any.")


class EncodeReply(_NativeReply):
    codes: list[list[float]] | list[str] = Field(description="Floats, or packed bytes in base64.")


class TargetAnswer(Record):
    predictions: list[Label] | list[list[Label]] = Field(
        description="For sets of labels, a list for each row. For a codebook model, the rebuilt rows."
    )
    classes: list[Label] = Field([], description="Only for a classifier.")
    probabilities: list[list[float]] = Field([], description="In the order of `classes`.")
    top_classes: list[list[Label]] = Field([], description="With `top_k`, in place of `classes`.")
    top_probabilities: list[list[float]] = Field([], description="With `top_k`, in place of `probabilities`.")
    unsure: list[bool] = Field([], description="Only for a model that was trained with --abstain.")
    lower: list[float] = Field([], description="Only for regression, if an `interval` was asked for.")
    upper: list[float] = Field([], description="As `lower`.")
    contributions: list[dict[str, float]] = Field(
        [], description="With `explain`: each kept column's Shapley value, for each row."
    )
    baseline: list[float] = Field([], description="With `explain`: what a row's contributions are added to.")


class PredictReply(TargetAnswer, _NativeReply):
    pass


class TargetsReply(_NativeReply):
    targets: dict[str, TargetAnswer] = Field(description="For a model with several, by name.")


class EmbeddingItem(Record):
    object: Literal["embedding"]
    index: int
    embedding: list[float] | str = Field(
        description="The float code, or its little-endian float32 in base64."
    )


class EmbeddingReply(_NativeReply):
    object: Literal["list"]
    data: list[EmbeddingItem]
    usage: dict[Literal["prompt_tokens", "total_tokens"], int]


class OpenAIErrorDetails(Record):
    message: str
    type: str
    param: str | None
    code: str


class OpenAIError(Record):
    error: OpenAIErrorDetails


class ErrorDetails(Record):
    code: str = Field(json_schema_extra={"enum": [code for _, code in STATUSES.values()]})
    message: str
    row: int = Field(0, description="From 0. Present only if one row is at fault.")
    column: str = Field("", description="Present only if one column is at fault.")


class ErrorReply(Record):
    error: ErrorDetails


class V2Error(Record):
    error: str


class V2Output(TensorMetadata):
    data: list[Label]


class V2Reply(Record):
    model_name: str
    model_version: str = Field(description="The `model_id`.")
    id: str
    parameters: dict[Literal["warning_count"], int]
    outputs: list[V2Output]


def describe_api(api: FastAPI, needs_key: bool) -> Json:
    summary = "Encode rows into small codes, and predict from rows or codes."
    document = get_openapi(title=api.title, version=api.version, summary=summary, routes=api.routes)
    document["paths"] = {
        "/encode": _native("encode", "Rows to codes", _reference(RowsRequest), _reference(EncodeReply)),
        "/predict": _native(
            "predict",
            "Predict from rows or codes",
            _any_of(RowsRequest, CodesRequest),
            _any_of(PredictReply, TargetsReply),
        ),
        **document["paths"],
        **{path: _infer(path) for path in INFER_PATHS},
        openai.PATH: _embeddings(),
    }
    for path, item in document["paths"].items():
        for method, operation in item.items():
            _add_errors(path, method, operation, needs_key)
            if needs_key and path not in OPEN_PATHS:
                operation["security"] = [{"key": []}]
    _, requests = msgspec.json.schema_components(
        [RowsRequest, CodesRequest, V2Request, EmbeddingRequest], ref_template=_SCHEMAS + "{name}"
    )
    answers = EncodeReply, PredictReply, TargetsReply, V2Reply, EmbeddingReply
    bodies = *answers, ErrorReply, V2Error, OpenAIError
    _, replies = models_json_schema(
        [(body, "validation") for body in bodies], ref_template=_SCHEMAS + "{model}"
    )
    components = document["components"]
    components["schemas"] |= requests | replies["$defs"]
    del components["schemas"]["HTTPValidationError"], components["schemas"]["ValidationError"]
    if needs_key:
        components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    return document


def _native(name: str, summary: str, request: Json, reply: Json) -> Json:
    query = msgspec.json.schema(QueryOptions)["$defs"]["QueryOptions"]["properties"]
    bodies = {"application/json": {"schema": request, "examples": _EXAMPLES}, "application/x-npy": _BINARY}
    bodies |= dict.fromkeys(["image/jpeg", "image/png", "image/webp"], _BINARY)
    if name == "predict":
        bodies["application/octet-stream"] = _BINARY
    replies = {"application/json": {"schema": reply}, "application/x-npy": _BINARY}
    operation = {
        "operationId": name,
        "tags": ["inference"],
        "summary": summary,
        "description": "An .npy body or a picture takes its options from the query, as do packed codes that "
        "are sent back to back as `application/octet-stream` with `input=codes`. Any other body is JSON.",
        "parameters": [
            {"name": key, "in": "query", "description": field["description"], "schema": field["anyOf"][0]}
            for key, field in query.items()
        ],
        "requestBody": {"required": True, "content": bodies},
        "responses": {
            "200": {"description": "One answer a row.", "content": replies, "headers": _NPY_HEADERS}
        },
    }
    return {"post": operation}


def _infer(path: str) -> Json:
    in_path = {"in": "path", "required": True, "schema": {"type": "string"}}
    parameters = [{"name": "name", "example": "digits", **in_path}]
    if "{version}" in path:
        parameters.append({"name": "version", "description": "The `model_id`.", **in_path})
    body = {"schema": _reference(V2Request), "examples": {"digits": {"value": _V2_EXAMPLE}}}
    replies = {"application/json": {"schema": _reference(V2Reply)}, "application/octet-stream": _BINARY}
    operation = {
        "operationId": "infer_version" if "{version}" in path else "infer",
        "tags": [V2_TAG],
        "summary": "Infer",
        "description": "With `Inference-Header-Content-Length`, binary tensors follow that much JSON.",
        "parameters": parameters,
        "requestBody": {"required": True, "content": {"application/json": body}},
        "responses": {"200": {"description": "The outputs.", "content": replies}},
    }
    return {"post": operation}


def _embeddings() -> Json:
    example = {"model": "tickets", "input": ["Where is my parcel?"]}
    operation = {
        "operationId": "embeddings",
        "tags": [OPENAI_TAG],
        "summary": "Texts to vectors",
        "description": "What does not fit the model gets 400 here, as from OpenAI, and never 422.",
        "requestBody": {
            "required": True,
            "content": {"application/json": {"schema": _reference(EmbeddingRequest), "example": example}},
        },
        "responses": {
            "200": {
                "description": "One float code a text. A search model's is unquantised.",
                "content": {"application/json": {"schema": _reference(EmbeddingReply)}},
            }
        },
    }
    return {"post": operation}


def _add_errors(path: str, method: str, operation: Json, needs_key: bool) -> None:
    statuses = [] if path in OPEN_PATHS else [401, 403]
    if "{name}" in path:
        statuses.append(404)
    if path == "/contract":
        statuses += [404, 422]
    if "{version}" in path:
        statuses.append(409)
    shape = {"/v1": OpenAIError, "/v2": V2Error}.get(path[:3], ErrorReply)
    operation["responses"].pop("422", None)  # FastAPI adds this to any route with a parameter
    for status, (description, error) in _ERRORS.items():
        reply = error_reply(error, path)
        can_occur = (method == "post" or status in statuses) and status != (403 if needs_key else 401)
        if can_occur and reply.status == status:
            content = {"schema": _reference(shape), "example": msgspec.json.decode(reply.body)}
            operation["responses"][str(status)] = {
                "description": description,
                "content": {"application/json": content},
            }


def _any_of(*bodies: type) -> Json:
    return {"anyOf": list(map(_reference, bodies))}


def _reference(body: type) -> Json:
    return {"$ref": _SCHEMAS + body.__name__}
