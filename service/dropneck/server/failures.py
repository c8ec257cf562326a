"""Why a request is refused, and the one place where errors become HTTP statuses."""

from collections.abc import Mapping

from dropneck.errors import DropneckError, InferenceError, OptionError, RowError, WrongModelError
from dropneck.server.call import Call, Reply, json_reply
from dropneck.server.logs import log


class BodyError(DropneckError):
    """The body cannot be read as the format that it claims."""


class KeyNeededError(DropneckError):
    """The API key is absent or wrong."""


class HostError(DropneckError):
    """The request names a domain that is not this server's."""


class UnknownModelError(DropneckError):
    """No model of that name is served."""


class UnknownRouteError(DropneckError):
    """There is no such path, or nothing there."""


class MethodError(DropneckError):
    """The path exists, with other methods."""

    def __init__(self, allowed: str) -> None:
        super().__init__(f"this path takes {allowed}")
        self.allowed = allowed


class SlowClientError(DropneckError):
    """The body did not arrive in time."""


class TooLargeError(DropneckError):
    """The request is past a stated limit."""


class EncodingError(DropneckError):
    """The body is compressed in a way that the server does not read."""


class ClientGoneError(DropneckError):
    """The client left before its body had arrived."""


class OverloadError(DropneckError):
    """The queue is full."""


STATUSES: Mapping[type[Exception], tuple[int, str]] = {
    BodyError: (400, "unreadable_body"),
    KeyNeededError: (401, "unauthorized"),
    HostError: (403, "forbidden_host"),
    UnknownModelError: (404, "unknown_model"),
    UnknownRouteError: (404, "not_found"),
    MethodError: (405, "method_not_allowed"),
    SlowClientError: (408, "timeout"),
    WrongModelError: (409, "wrong_model_id"),
    TooLargeError: (413, "too_large"),
    EncodingError: (415, "unsupported_encoding"),
    RowError: (422, "bad_rows"),
    OptionError: (422, "bad_option"),
    ClientGoneError: (499, "client_gone"),
    InferenceError: (500, "inference_failed"),
    Exception: (500, "internal_error"),
    OverloadError: (503, "overloaded"),
}
_HEADERS = {401: [(b"www-authenticate", b"Bearer")], 503: [(b"retry-after", b"1")]}
_LONGEST_QUOTE = 80


def quote(text: str) -> str:
    """A client's own words, short enough to send back."""
    return repr(text[:_LONGEST_QUOTE])


def error_reply(call: Call, error: Exception) -> Reply:
    status, call.error = next(STATUSES[kind] for kind in type(error).__mro__ if kind in STATUSES)
    message = str(error)
    if status == 500:
        log.error("request failed", exc_info=error, extra={"fields": {"request_id": call.id}})
        message = f"the server failed; its log has the cause under the request id {call.id}"
    details: dict[str, object] = {"code": call.error, "message": message}
    if isinstance(error, RowError):
        details |= {key: at for key, at in (("row", error.row), ("column", error.column)) if at is not None}
    speaks_v2 = call.scope["path"].split("/")[1:2] == ["v2"]
    reply = json_reply({"error": message if speaks_v2 else details}, status)
    reply.headers += _HEADERS.get(status, [])
    if isinstance(error, MethodError):
        reply.headers.append((b"allow", error.allowed.encode()))
    return reply
