"""A request and its reply, without the cost of Starlette's classes for them."""

import itertools
import re
import secrets
from dataclasses import dataclass

import orjson
from starlette.types import Message, Receive, Scope, Send

JSON = b"application/json"

_PLAIN_ID = re.compile(rb"[\w.:-]{1,128}")
_new_ids = map(f"{secrets.token_hex(6)}-{{:x}}".format, itertools.count())


@dataclass(slots=True)
class Reply:
    body: bytes
    headers: list[tuple[bytes, bytes]]
    status: int = 200


def json_reply(content: object, status: int = 200) -> Reply:
    return Reply(orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY), [(b"content-type", JSON)], status)


class Call:
    """One request. What the metrics and the log say of it fills in as it goes."""

    __slots__ = ("_send", "error", "headers", "id", "model", "receive", "route", "rows", "scope", "status")

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.scope = scope
        self.receive = receive
        self._send = send
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        given = self.headers.get(b"x-request-id")
        self.id = given.decode() if given and _PLAIN_ID.fullmatch(given) else next(_new_ids)
        self.route = self.model = self.error = ""
        self.rows = self.status = 0

    async def send(self, message: Message) -> None:
        """ASGI's `send`, which also notes the status and adds the request id."""
        if message["type"] == "http.response.start":
            self.status = message["status"]
            message["headers"] = [*message["headers"], (b"x-request-id", self.id.encode())]
        await self._send(message)

    async def answer(self, reply: Reply) -> None:
        reply.headers.append((b"content-length", b"%d" % len(reply.body)))
        await self.send({"type": "http.response.start", "status": reply.status, "headers": reply.headers})
        await self._send({"type": "http.response.body", "body": reply.body})
