"""Replies, and the form that an error takes in each of the three APIs."""

import re
from dataclasses import dataclass
from functools import lru_cache

import orjson

from dropneck.errors import RowError
from dropneck.http.errors import MethodError, status_of

JSON = b"application/json"
Headers = tuple[tuple[bytes, bytes], ...]

_ERROR_HEADERS: dict[int, Headers] = {
    401: ((b"www-authenticate", b"Bearer"),),
    503: ((b"retry-after", b"1"),),
}
_OPENAI_CODES = {"unauthorized": "invalid_api_key", "unknown_model": "model_not_found"}
_WEIGHT = re.compile(rb";\s*q\s*=\s*([0-9]*\.?[0-9]+)")


@dataclass(slots=True)
class Reply:
    body: bytes
    media_type: bytes = JSON
    status: int = 200
    headers: Headers = ()
    """Any besides Content-Type, Content-Length and X-Request-Id, which every reply has."""


def json_reply(content: object) -> Reply:
    return Reply(orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY))


def error_reply(error: Exception, path: str = "", message: str | None = None) -> Reply:
    """The error in the form that clients of `path` expect."""
    status, code = status_of(error)
    details: dict[str, object] = {"code": code, "message": message or str(error)}
    if isinstance(error, RowError):
        details |= {key: at for key, at in (("row", error.row), ("column", error.column)) if at is not None}
    api = path.split("/")[1:2]
    if api == ["v1"]:
        status, details = _as_openai(status, details)
    headers = _ERROR_HEADERS.get(status, ())
    if isinstance(error, MethodError):
        headers = ((b"allow", error.allowed.encode()),)
    body = json_reply({"error": details["message"] if api == ["v2"] else details}).body
    return Reply(body, JSON, status, headers)


def _as_openai(status: int, details: dict[str, object]) -> tuple[int, dict[str, object]]:
    return 400 if status == 422 else status, {
        "message": details["message"],
        "type": "server_error" if status >= 500 else "invalid_request_error",
        "param": "input" if "row" in details else None,
        "code": _OPENAI_CODES.get(str(details["code"]), details["code"]),
    }


@lru_cache(maxsize=64)
def prefers(accept: bytes, media_type: bytes) -> bool:
    """Whether an Accept header ranks `media_type` above JSON, by weight and then by the more exact match."""
    weights = {}
    for choice in accept.lower().split(b","):
        weight = _WEIGHT.search(choice)
        weights[choice.partition(b";")[0].strip()] = float(weight[1]) if weight else 1.0

    def rank(wanted: bytes) -> tuple[float, int]:
        ranges = enumerate((wanted, wanted.partition(b"/")[0] + b"/*", b"*/*"))
        return next(((weights[each], -distance) for distance, each in ranges if each in weights), (0, 0))

    return rank(media_type)[0] > 0 and rank(media_type) > rank(JSON)
