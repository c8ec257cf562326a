"""The HTTP/1.1 connections of `dropneck serve`: their limits, and their side of ASGI.

uvicorn's own class has no limit on headers, pipelining or stalled clients, and adding them means overriding
most of its private methods. This one serves only our application, whose replies all have a Content-Length.
"""

import asyncio
import math
import time
from email.utils import formatdate
from http import HTTPStatus
from typing import Any

from prometheus_client import Counter
from starlette.types import Message

from dropneck.engine.logs import log
from dropneck.engine.metrics import registry
from dropneck.engine.scheduler import OverloadError
from dropneck.http.errors import BodyError
from dropneck.http.framing import RequestParser
from dropneck.http.messages import SMALL, Reply, error_reply
from dropneck.http.middleware import Middleware

_MAX_UNCLAIMED_BYTES = 2**20  # of a body, until the application takes them
_MAX_BUFFERED_BYTES = 48 * 2**20  # by all connections together
_KEEP_ALIVE_SECONDS = 75  # longer than a proxy's usual 60, so that it is the proxy that closes
_LINGER_SECONDS = 2
# When the server stops, a connection that looks idle may have a request on its way. A new one surely has.
_LAST_CALL_SECONDS, _FIRST_CALL_SECONDS = 0.25, 5

_STATUS_LINES = {each.value: f"HTTP/1.1 {each.value} {each.phrase}\r\n".encode() for each in HTTPStatus}

_shed = Counter("dropneck_connections_shed_total", "Connections closed to make room.", registry=registry)


class Connections:
    """All of one worker's. Past a limit, those that have longest kept it waiting make room."""

    def __init__(self, app: Middleware, max_open: int, timeout: float) -> None:
        self.app, self.max_open, self.timeout = app, max_open, timeout
        self.open: set[Connection] = set()
        self.buffered = 0
        self.is_draining = False
        self.date = b""

    def tick(self) -> None:
        """Call it once. A timer for each request would cost too much, so one checks all every second."""
        asyncio.get_running_loop().call_later(1, self.tick)
        self.date = b"date: %b\r\n" % formatdate(usegmt=True).encode()
        now = time.monotonic()
        for connection in [each for each in self.open if each.deadline < now]:
            connection.time_out()

    def make_room(self) -> None:
        """For more than is needed now, so that a flood does not have them all sorted at each arrival."""
        for connection in sorted(self.open, key=lambda each: each.waiting_since):
            is_surplus = len(self.open) > self.max_open - self.max_open // 16
            is_heavy = self.buffered > 0.75 * _MAX_BUFFERED_BYTES and connection.buffered > 4096
            if is_heavy or (is_surplus and connection.waiting_since < math.inf):
                connection.shed()

    async def close(self) -> None:
        """Returns once every request has been answered."""
        start = time.monotonic()
        while self.open:
            await asyncio.sleep(0.05)
            for connection in list(self.open):
                connection.close_if_idle(start)


class Connection(asyncio.Protocol):
    """It answers one request at a time, so pipelined ones wait as bytes, mostly in the client's socket."""

    waiting_since: float
    """When it began to wait for its client; infinite while the client waits for us."""
    deadline: float

    def __init__(self, connections: Connections, **uvicorn_state: object) -> None:
        self._all = connections
        self._request = RequestParser()
        self._waiter: asyncio.Future[None] | None = None
        self._unparsed = self._reply_head = self._on_shortcut = b""
        self._is_new, self._is_closing, self._is_late, self._has_given_body = True, False, False, False
        self._is_read_paused = self._is_write_paused = False
        self.buffered = 0
        self._wait_for_client(_KEEP_ALIVE_SECONDS)

    async def _serve(self) -> None:
        request = self._request
        while True:
            while request.scope is None:
                if self._unparsed and not (self._on_shortcut or self._is_write_paused):
                    await asyncio.sleep(0)  # other connections get their turn between pipelined requests
                    unparsed, self._unparsed = self._unparsed, b""
                    self._parse(unparsed)
                else:
                    await self._change()
            self._is_new = self._has_given_body = False
            try:
                await self._all.app(request.scope, self._receive, self._send)
            except Exception:  # noqa: BLE001 (the reply had begun, so all that is left is to hang up)
                log.exception("reply failed")
                self._transport.abort()
                return
            if not request.keep_alive:
                break
            request.reset()
            self._wait_for_client(_KEEP_ALIVE_SECONDS)
            self._account()
        if request.is_complete and not self._unparsed:
            self._transport.close()
        else:
            self._linger()

    # The event loop calls these.

    def connection_made(self, transport: Any) -> None:
        self._transport: asyncio.Transport = transport
        transport.set_write_buffer_limits(0)  # so that a reply counts as held until the kernel has all of it
        self._task = asyncio.get_running_loop().create_task(self._serve())
        self._all.open.add(self)
        if len(self._all.open) > self._all.max_open:
            self._all.make_room()

    def connection_lost(self, exc: Exception | None) -> None:
        self._forget()
        self._task.get_loop().call_soon(self._task.cancel)  # late, so that a request just read is counted
        del self._task  # its traceback holds us and the body, in a cycle that would be freed much later

    def data_received(self, data: bytes) -> None:
        if self._is_closing:
            return
        if self._unparsed or self._on_shortcut or self._is_write_paused:
            self._unparsed += data
            self._account()
        elif len(data) > SMALL or self._all.is_draining or not self._takes_shortcut(data):
            self._parse(data)

    def pause_writing(self) -> None:
        self._is_write_paused = True
        self._wait_for_client(self._all.timeout)
        self._account()

    def resume_writing(self) -> None:
        self._is_write_paused = False
        if self._request.scope is None:
            self._wait_for_client(_KEEP_ALIVE_SECONDS)
        self._wake()
        self._account()

    # `Connections` calls these.

    def time_out(self) -> None:
        if self._request.scope is None or self._is_late or self._is_write_paused:
            self._transport.abort()
        else:
            self._is_late = True  # the application answers 408
            self._wake()

    def shed(self) -> None:
        _shed.inc()
        if self._is_new or self._request.head_bytes:
            self._refuse(OverloadError("the server has too many connections; try again shortly"))
        self._forget()
        self._transport.abort()

    def close_if_idle(self, stop_time: float) -> None:
        now = time.monotonic()
        is_due = now > self.waiting_since + _FIRST_CALL_SECONDS or not self._is_new
        is_busy = self._request.head_bytes or self._unparsed or self._on_shortcut
        if self._is_closing:
            self.deadline = min(self.deadline, now + _LINGER_SECONDS)
        elif is_due and not is_busy and now > stop_time + _LAST_CALL_SECONDS:
            self._transport.close()

    # The application calls these.

    async def _receive(self) -> Message:
        """A small body is handed over only when whole, so that a stalled one stays on our account."""
        request = self._request
        while self._has_given_body or not (request.is_complete or request.body_bytes > SMALL):
            if self._is_late:
                raise TimeoutError
            if request.expects_continue and not request.is_complete:
                request.expects_continue = False
                self._write(b"HTTP/1.1 100 Continue\r\n\r\n")
            await self._change()
        if self._is_closing:
            return {"type": "http.disconnect"}
        body = request.take_body()
        self._has_given_body = request.is_complete and not request.body_bytes
        if len(body) > SMALL:
            self._account()
        return {"type": "http.request", "body": body, "more_body": not self._has_given_body}

    async def _send(self, message: Message) -> None:
        request = self._request
        if message["type"] == "http.response.start":
            request.keep_alive &= request.is_complete and not (self._all.is_draining or self._is_late)
            self._reply_head = self._head(message["status"], message["headers"])
            return
        head, self._reply_head = self._reply_head, b""
        body = b"" if request.scope and request.scope["method"] == "HEAD" else message["body"]
        for piece in [head + body] if len(body) <= SMALL else [head, body]:  # a write is a system call
            self._write(piece)
        while self._is_write_paused:
            await self._change()

    def _end_shortcut(self, reply: Reply | None) -> None:
        data, self._on_shortcut = self._on_shortcut, b""
        self._wait_for_client(_KEEP_ALIVE_SECONDS)
        if reply is None:
            self._unparsed = data + self._unparsed
        else:
            self._write(self._head(reply.status, reply.headers) + reply.body)
        if self._unparsed:
            self._wake()

    def _takes_shortcut(self, data: bytes) -> bool:
        if (repeated := self._request.repeated(data)) is None:
            return False
        self._on_shortcut, self.waiting_since, self.deadline = data, math.inf, math.inf
        if self._all.app.shortcut(*repeated, self._end_shortcut):
            return True
        self._on_shortcut = b""
        return False

    def _parse(self, data: bytes) -> None:
        is_start = not self._request.head_bytes
        try:
            self._unparsed = data[self._request.feed(data) :]
        except BodyError as error:
            self._refuse(error)
            self._task.cancel()
            self._linger()
            return
        if self._request.is_complete:
            self.waiting_since = self.deadline = math.inf
        elif is_start:
            self._wait_for_client(self._all.timeout)
        self._wake()
        self._account()

    def _head(self, status: int, headers: list[tuple[bytes, bytes]]) -> bytes:
        end = b"\r\n\r\n" if self._request.keep_alive else b"\r\nconnection: close\r\n\r\n"
        return _STATUS_LINES[status] + self._all.date + b"\r\n".join(map(b": ".join, headers)) + end

    def _write(self, data: bytes) -> None:
        if self._is_closing or self._transport.is_closing():
            raise ConnectionResetError
        self._transport.write(data)

    def _refuse(self, error: Exception) -> None:
        """Answer in the application's place."""
        if not (self._is_closing or self._is_write_paused or self._transport.is_closing()):
            reply, self._request.keep_alive = error_reply(error), False
            length = (b"content-length", b"%d" % len(reply.body))
            self._write(self._head(reply.status, [*reply.headers, length]) + reply.body)

    def _linger(self) -> None:
        """Closing with input unread would reset the connection, and the client could lose our reply."""
        self._request.reset()
        self._is_closing, self._unparsed = True, b""
        self._wait_for_client(self._all.timeout)
        self._account()
        if not self._transport.is_closing():
            self._transport.write_eof()

    def _wait_for_client(self, seconds: float) -> None:
        self.waiting_since = time.monotonic()
        self.deadline = self.waiting_since + seconds

    def _change(self) -> "asyncio.Future[None]":
        """Done when data arrives, the client has read our reply, or it is late."""
        self._waiter = asyncio.get_running_loop().create_future()
        return self._waiter

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def _account(self) -> None:
        """Bring our share of the buffered bytes up to date, and read no more than there is room for."""
        connections = self._all
        if self not in connections.open:
            return
        buffered = self._request.buffered + len(self._unparsed) + SMALL * self._is_write_paused
        connections.buffered += buffered - self.buffered
        self.buffered = buffered
        limit = SMALL if connections.buffered > _MAX_BUFFERED_BYTES / 4 else _MAX_UNCLAIMED_BYTES
        is_full = bool(self._unparsed) or self._request.body_bytes > limit
        if is_full != self._is_read_paused and not self._transport.is_closing():
            self._is_read_paused = is_full
            (self._transport.pause_reading if is_full else self._transport.resume_reading)()
        if connections.buffered > _MAX_BUFFERED_BYTES:
            connections.make_room()

    def _forget(self) -> None:
        self._all.open.discard(self)
        self._all.buffered -= self.buffered
        self.buffered, self._unparsed, self._is_closing = 0, b"", True
        self._request.drop_buffers()
