"""One request to the server: its retries, and the error that a refusal becomes."""

import random
from collections.abc import Generator
from contextlib import suppress
from typing import TypeVar

import httpx

from dropneck.errors import (
    DropneckError,
    InferenceError,
    OptionError,
    RowError,
    ServerError,
    WrongModelError,
)

T = TypeVar("T")

Steps = Generator[httpx.Request | float, httpx.Response | None, T]
"""It yields a request to send, or the seconds to wait. It is sent each reply, or thrown each error."""

_ERRORS: dict[str, type[DropneckError]] = {
    "bad_option": OptionError,
    "wrong_model_id": WrongModelError,
    "inference_failed": InferenceError,
}
_BROKEN = httpx.ReadError, httpx.WriteError, httpx.RemoteProtocolError
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 30.0  # seconds


def exchange(request: httpx.Request, retries: int) -> Steps[httpx.Response]:
    """The successful reply. No request changes the server, so any may be sent again."""
    attempt = 0
    while True:
        pause = _FIRST_PAUSE * 2 ** min(attempt, 10)
        try:
            reply = yield request
        except httpx.RequestError as error:
            # A server that restarts, or a proxy, may close a connection that was kept open.
            if attempt >= retries or not isinstance(error, _BROKEN):
                cause = str(error) or type(error).__name__
                raise ServerError(f"no reply from {request.url.netloc.decode()}: {cause}") from error
        else:
            assert reply is not None
            if reply.is_success:
                return reply
            if attempt >= retries or reply.status_code != httpx.codes.SERVICE_UNAVAILABLE:
                raise _refusal(reply)
            with suppress(KeyError, ValueError):
                pause = max(pause, int(reply.headers["retry-after"]))
        attempt += 1
        yield min(pause, _LONGEST_PAUSE) * random.uniform(1, 1.5)  # jitter spreads out clients' retries


def _refusal(reply: httpx.Response) -> DropneckError:
    try:
        details = reply.json()["error"]
        code, message = details["code"], details["message"]
    except (ValueError, KeyError, TypeError):  # it comes from a proxy, or from some other server
        address = reply.url.netloc.decode() + reply.url.path
        return ServerError(f"{address} answered {reply.status_code} {reply.reason_phrase}", reply.status_code)
    if code == "bad_rows":
        row, column = details.get("row"), details.get("column")
        return RowError(message.removeprefix(str(RowError("", row, column))), row, column)
    return _ERRORS[code](message) if code in _ERRORS else ServerError(message, reply.status_code)
