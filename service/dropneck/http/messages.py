"""Requests and replies, without the cost of Starlette's classes, and the memory that they may hold."""

import asyncio
import itertools
import re
import secrets
import time
from dataclasses import dataclass
from functools import lru_cache

import orjson
from starlette.types import Message, Receive, Scope, Send

from dropneck.engine.scheduler import OverloadError
from dropneck.errors import RowError
from dropneck.http import heap
from dropneck.http.errors import MethodError, SlowClientError, TooLargeError, status_of
from dropneck.http.options import AppOptions

JSON = b"application/json"
REQUEST = "dropneck.request"
"""The key of the `Request` in an ASGI scope."""
CANCELS = "dropneck.cancels"
"""In a scope: the server itself cancels a request whose client leaves."""
SMALL = 64 * 1024
"""A body up to this size is parsed on the event loop, and is never refused for the memory of others."""

_BODIES_IN_BUDGET = 8
_ERROR_HEADERS = {401: [(b"www-authenticate", b"Bearer")], 503: [(b"retry-after", b"1")]}
_OPENAI_CODES = {"unauthorized": "invalid_api_key", "unknown_model": "model_not_found"}
_PLAIN_ID = re.compile(rb"[\w.:-]{1,128}")
_WEIGHT = re.compile(rb";\s*q\s*=\s*([0-9]*\.?[0-9]+)")
_new_ids = map((secrets.token_hex(6).encode() + b"-%x").__mod__, itertools.count())


@dataclass(slots=True)
class Reply:
    body: bytes
    headers: list[tuple[bytes, bytes]]
    status: int = 200


def json_reply(content: object, status: int = 200) -> Reply:
    return Reply(orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY), [(b"content-type", JSON)], status)


def error_reply(error: Exception, path: str = "", message: str | None = None) -> Reply:
    """In the shape that clients of this `path` expect."""
    status, code = status_of(error)
    details: dict[str, object] = {"code": code, "message": message or str(error)}
    if isinstance(error, RowError):
        details |= {key: at for key, at in (("row", error.row), ("column", error.column)) if at is not None}
    api = path.split("/")[1:2]
    if api == ["v1"]:
        status, details = _as_openai(status, details)
    reply = json_reply({"error": details["message"] if api == ["v2"] else details}, status)
    reply.headers += _ERROR_HEADERS.get(status, [])
    if isinstance(error, MethodError):
        reply.headers.append((b"allow", error.allowed.encode()))
    return reply


def _as_openai(status: int, details: dict[str, object]) -> tuple[int, dict[str, object]]:
    return 400 if status == 422 else status, {
        "message": details["message"],
        "type": "server_error" if status >= 500 else "invalid_request_error",
        "param": "input" if "row" in details else None,
        "code": _OPENAI_CODES.get(str(details["code"]), details["code"]),
    }


class MemoryBudget:
    """Bytes that all large bodies, arrays and replies may hold together."""

    def __init__(self, options: AppOptions) -> None:
        self.size = _BODIES_IN_BUDGET * options.max_body_bytes
        self.used = 0

    def require(self, more: int, own: int = 0) -> None:
        """A request that is alone always has room, whatever the limit on replies."""
        if self.used + more > self.size and self.used > own:
            raise OverloadError("the server holds too many large requests or replies; try again shortly")


class Request:
    """What the metrics and the log say of a request fills in as it goes."""

    receive: Receive
    send_to_client: Send
    """These two are absent on the middleware's shortcut."""
    route = model = error = ""
    rows = status = _held = 0

    def __init__(self, scope: Scope, options: AppOptions, budget: MemoryBudget) -> None:
        self.start = time.perf_counter()
        self.scope, self.options, self._budget = scope, options, budget
        self.path: str = scope["path"].removeprefix(scope.get("root_path", ""))
        """Without the prefix under which the application is mounted."""
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        given = self.headers.get(b"x-request-id")
        self.id: bytes = given if given and _PLAIN_ID.fullmatch(given) else next(_new_ids)

    def hold(self, size: int, may_refuse: bool = True) -> None:
        """Make this request's share of the budget `size` bytes. Only the event loop may call it."""
        if more := (size if size > SMALL else 0) - self._held:
            if more > 0 and may_refuse:
                self._budget.require(more, self._held)
            self._budget.used += more
            self._held += more

    def admit_rows(self, rows: int) -> None:
        if rows > self.options.max_rows:
            raise TooLargeError(
                f"a request holds at most {self.options.max_rows:,} rows, and this has {rows:,}; "
                "send fewer at a time, or raise the server's --max-rows"
            )
        self.rows = rows

    def admit_tokens(self, tokens: int) -> None:
        if tokens > self.options.max_tokens:
            raise TooLargeError(
                f"the texts of a request hold at most {self.options.max_tokens:,} tokens; "
                "send fewer at a time, or raise the server's --max-tokens"
            )

    def admit_bytes(self, size: int) -> None:
        if size > self.options.max_body_mib * 2**20:
            raise TooLargeError(
                f"a body is at most {self.options.max_body_mib:g} MiB; send fewer rows at a time, "
                "or raise the server's --max-body-mib"
            )

    async def read_body(self) -> bytes:
        """Only bytes that have arrived are held, so a client cannot reserve memory by announcing a size."""
        announced = int(self.headers.get(b"content-length", 0))
        self.admit_bytes(announced)
        if announced > SMALL:
            self._budget.require(announced)
        pieces: list[bytes] = []
        try:
            size, more = self._take(await self.receive(), pieces, 0)
            if more:  # a timer costs too much for the many bodies that come in one piece
                async with asyncio.timeout(self.options.body_timeout):
                    while more:
                        size, more = self._take(await self.receive(), pieces, size)
            return b"".join(pieces)
        except TimeoutError:
            raise SlowClientError(f"the body did not arrive within {self.options.body_timeout:g} s") from None
        finally:
            pieces.clear()  # an error's traceback would keep them
            if self._held and self._budget.used > self._budget.size // 4:
                heap.trim()  # or bodies that arrive together take twice their size: in pieces, and joined

    async def send(self, message: Message) -> None:
        """ASGI's `send`, for the routes that FastAPI answers."""
        if message["type"] == "http.response.start":
            self.status = message["status"]
            message["headers"] = [*message["headers"], (b"x-request-id", self.id)]
        else:
            self.hold(len(message.get("body", b"")), may_refuse=False)
        await self.send_to_client(message)

    def seal(self, reply: Reply) -> None:
        self.status = reply.status
        reply.headers += (b"content-length", b"%d" % len(reply.body)), (b"x-request-id", self.id)

    async def answer(self, reply: Reply) -> None:
        self.hold(len(reply.body), may_refuse=reply.status == 200)
        self.seal(reply)
        await self.send_to_client(
            {"type": "http.response.start", "status": reply.status, "headers": reply.headers}
        )
        await self.send_to_client({"type": "http.response.body", "body": reply.body})

    def _take(self, message: Message, pieces: list[bytes], size: int) -> tuple[int, bool]:
        if message["type"] == "http.disconnect":
            raise ConnectionResetError
        pieces.append(message.get("body", b""))
        size += len(pieces[-1])
        self.admit_bytes(size)
        self.hold(size)
        return size, message.get("more_body", False)


@lru_cache(maxsize=64)
def prefers(accept: bytes, media_type: bytes) -> bool:
    """Whether an Accept header ranks `media_type` above JSON: by weight, and then by the closer match."""
    weights = {}
    for choice in accept.lower().split(b","):
        weight = _WEIGHT.search(choice)
        weights[choice.partition(b";")[0].strip()] = float(weight[1]) if weight else 1.0

    def rank(wanted: bytes) -> tuple[float, int]:
        ranges = enumerate((wanted, wanted.partition(b"/")[0] + b"/*", b"*/*"))
        return next(((weights[each], -distance) for distance, each in ranges if each in weights), (0, 0))

    return rank(media_type)[0] > 0 and rank(media_type) > rank(JSON)
