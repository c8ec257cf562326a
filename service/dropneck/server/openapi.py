"""The OpenAPI document: FastAPI's own, plus the inference routes, the errors and the key."""

from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from dropneck.server import examples, schemas
from dropneck.server.access import OPEN_PATHS
from dropneck.server.v2_routes import INFER_PATHS, TAG

Json = dict[str, Any]

_REFERENCE = "#/components/schemas/{model}"
_BINARY = {"schema": {"type": "string", "format": "binary"}}
_BODIES: list[type[BaseModel]] = [
    *(schemas.RowsRequest, schemas.CodesRequest, schemas.EncodeReply, schemas.PredictReply),
    *(schemas.ErrorReply, schemas.V2Request, schemas.V2Reply, schemas.V2Error),
]
_ERRORS = {
    400: "The body cannot be read.",
    401: "The API key is absent or wrong.",
    403: "There is no API key, and the request names a domain that is not allowed.",
    404: "No model has that name.",
    408: "The body did not arrive in time.",
    409: "The `model_id` is not served.",
    413: "The body is too large, or holds too many rows.",
    415: "The Content-Encoding is neither gzip nor deflate.",
    422: "The rows or the options do not fit the model.",
    503: "Overloaded; try again after `Retry-After` seconds.",
}
_QUERY: dict[str, Json] = {
    "model": {"type": "string"},
    "model_id": {"type": "string"},
    "format": {"type": "string", "enum": ["float", "packed"]},
    "bytes": {"type": "integer", "minimum": 1},
    "columns": {"type": "string", "enum": ["kept"]},
    "input": {"type": "string", "enum": ["rows", "codes"]},
}
_NPY_HEADERS = {
    "X-Model-Id": {"description": "With an .npy reply.", "schema": {"type": "string"}},
    "X-Warning-Count": {"description": "With an .npy reply.", "schema": {"type": "integer"}},
}


def describe_api(app: FastAPI, needs_key: bool) -> Json:
    summary = "Encode rows into small codes, and predict from rows or codes."
    document = get_openapi(title=app.title, version=app.version, summary=summary, routes=app.routes)
    rows, codes = _reference(schemas.RowsRequest), _reference(schemas.CodesRequest)
    document["paths"] = {
        "/encode": _native("encode", "Rows to codes", rows, schemas.EncodeReply),
        "/predict": _native(
            "predict", "Predict from rows or codes", {"anyOf": [rows, codes]}, schemas.PredictReply
        ),
        **document["paths"],
        **{path: _infer(path) for path in INFER_PATHS},
    }
    for path, item in document["paths"].items():
        for method, operation in item.items():
            _add_errors(path, method, operation)
            if needs_key and path not in OPEN_PATHS:
                operation["security"] = [{"key": []}]
    components = document["components"]
    _, bodies = models_json_schema([(body, "validation") for body in _BODIES], ref_template=_REFERENCE)
    components["schemas"] |= bodies["$defs"]
    del components["schemas"]["HTTPValidationError"], components["schemas"]["ValidationError"]
    components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    return document


def _native(name: str, summary: str, request: Json, reply: type[BaseModel]) -> Json:
    bodies = {
        "application/json": {"schema": request, "examples": examples.ROWS},
        "application/x-npy": _BINARY,
    }
    replies = {"application/json": {"schema": _reference(reply)}, "application/x-npy": _BINARY}
    operation = {
        "operationId": name,
        "tags": ["inference"],
        "summary": summary,
        "description": "An .npy body takes its options from the query. Any other type is read as JSON.",
        "parameters": [{"name": key, "in": "query", "schema": schema} for key, schema in _QUERY.items()],
        "requestBody": {"required": True, "content": bodies},
        "responses": {
            "200": {"description": "One answer a row.", "content": replies, "headers": _NPY_HEADERS}
        },
    }
    return {"post": operation}


def _infer(path: str) -> Json:
    in_path = {"in": "path", "required": True, "schema": {"type": "string"}}
    version = (
        [{"name": "version", "description": "The `model_id`.", **in_path}] if "{version}" in path else []
    )
    body = {"schema": _reference(schemas.V2Request), "examples": examples.V2}
    replies = {
        "application/json": {"schema": _reference(schemas.V2Reply)},
        "application/octet-stream": _BINARY,
    }
    operation = {
        "operationId": "infer_version" if version else "infer",
        "tags": [TAG],
        "summary": "Infer",
        "description": "With `Inference-Header-Content-Length`, binary tensors follow that much JSON.",
        "parameters": [{"name": "name", "example": examples.V2_MODEL, **in_path}, *version],
        "requestBody": {"required": True, "content": {"application/json": body}},
        "responses": {"200": {"description": "The outputs.", "content": replies}},
    }
    return {"post": operation}


def _add_errors(path: str, method: str, operation: Json) -> None:
    statuses = [] if path in OPEN_PATHS else [401, 403]
    statuses += [404] * ("{name}" in path) + [409] * ("{version}" in path)
    error = _reference(schemas.V2Error if path.startswith("/v2") else schemas.ErrorReply)
    responses = operation["responses"]
    responses.pop("422", None)  # FastAPI's guess for any route with a parameter
    for status in _ERRORS if method == "post" else statuses:
        responses[str(status)] = {
            "description": _ERRORS[status],
            "content": {"application/json": {"schema": error}},
        }


def _reference(body: type[BaseModel]) -> Json:
    return {"$ref": _REFERENCE.format(model=body.__name__)}
