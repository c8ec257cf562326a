"""The HTTP/1.1 connections of `dropneck serve`: httptools' parser on one side, and ASGI on the other.

uvicorn's own class has no limit on headers, pipelining or stalled clients, and adding them means overriding
most of its private methods. This one serves only our application, whose replies all have a Content-Length.
"""

import asyncio
import math
import time
from email.utils import formatdate
from functools import lru_cache
from http import HTTPStatus
from typing import Any
from urllib.parse import unquote

import httptools
from prometheus_client import Counter
from starlette.types import ASGIApp, Message, Scope

from dropneck.engine.logs import log
from dropneck.engine.metrics import registry
from dropneck.engine.scheduler import OverloadError
from dropneck.http.errors import BodyError
from dropneck.http.messages import SMALL, error_reply

_MAX_HEAD_BYTES = 64 * 1024
_MAX_UNCLAIMED_BYTES = 2**20
_MAX_BUFFERED_BYTES = 48 * 2**20  # by all connections together
_BYTES_A_HEADER = 200  # as Python objects, beside its text
_KEEP_ALIVE_SECONDS = 75  # longer than a proxy's usual 60, so that it is the proxy that closes
_LINGER_SECONDS = 2
# When the server stops, a connection that looks idle may have a request on its way. A new one surely has.
_LAST_CALL_SECONDS, _FIRST_CALL_SECONDS = 0.25, 5

_ASGI = {"version": "3.0", "spec_version": "2.4"}
_STATUS_LINES = {each.value: f"HTTP/1.1 {each.value} {each.phrase}\r\n".encode() for each in HTTPStatus}

_shed = Counter("dropneck_connections_shed_total", "Connections closed to make room.", registry=registry)


class Connections:
    """All of one worker's. Past a limit, those that have longest kept it waiting make room."""

    def __init__(self, app: ASGIApp, max_open: int, timeout: float) -> None:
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
    """It parses one request at a time, so pipelined ones wait as bytes, mostly in the client's socket."""

    waiting_since: float
    """When it began to wait for its client; infinite while the client waits for us."""
    deadline: float

    def __init__(self, connections: Connections, **uvicorn_state: object) -> None:
        self._all = connections
        self._loop = asyncio.get_running_loop()
        self._parser = httptools.HttpRequestParser(self)
        self._waiter: asyncio.Future[None] | None = None
        self._unparsed = self._reply_head = b""
        self._is_new, self._is_closing, self._is_late = True, False, False
        self._is_read_paused = self._is_write_paused = self._keep_alive = self._expects_continue = False
        self.buffered = self._expected = 0
        self._reset()

    def _reset(self) -> None:
        self._url = b""
        self._headers: list[tuple[bytes, bytes]] = []
        self._scope: Scope | None = None
        self._pieces: list[bytes] = []
        self._head_bytes = self._framing_bytes = self._unclaimed = 0
        self._is_complete = self._is_delivered = False
        self._wait_for_client(_KEEP_ALIVE_SECONDS)

    async def _serve(self) -> None:
        while True:
            if self._unparsed:
                await asyncio.sleep(0)  # other connections get their turn between pipelined requests
                unparsed, self._unparsed = self._unparsed, b""
                self.data_received(unparsed)
            while self._scope is None:
                await self._change()
            self._is_new = False
            try:
                await self._all.app(self._scope, self._receive, self._send)
            except Exception:  # noqa: BLE001 (the reply had begun, so all that is left is to hang up)
                log.exception("reply failed")
                self._transport.abort()
                return
            if not self._keep_alive:
                break
            self._reset()
            self._account()
        if self._is_complete and not self._unparsed:
            self._transport.close()
        else:
            self._linger()

    # From the event loop

    def connection_made(self, transport: Any) -> None:
        self._transport: asyncio.Transport = transport
        transport.set_write_buffer_limits(0)  # so that a reply counts as held until the kernel has all of it
        self._task = self._loop.create_task(self._serve())
        self._all.open.add(self)
        if len(self._all.open) > self._all.max_open:
            self._all.make_room()

    def connection_lost(self, exc: Exception | None) -> None:
        self._forget()
        self._loop.call_soon(self._task.cancel)  # after any request that has arrived, so that it is counted
        del self._parser, self._task  # they refer back to us

    def data_received(self, data: bytes) -> None:
        if self._is_closing:
            return
        is_start = not self._head_bytes
        try:
            parsed = 0 if self._unparsed else self._parse(data)
        except (httptools.HttpParserError, BodyError) as error:
            self._refuse(
                error if isinstance(error, BodyError) else BodyError("this is not an HTTP/1.1 request")
            )
            self._task.cancel()
            self._linger()
            return
        if parsed < len(data):
            self._unparsed += data[parsed:]
        if self._is_complete and not self._is_write_paused:
            self.waiting_since = self.deadline = math.inf
        elif is_start:
            self._wait_for_client(self._all.timeout)
        self._wake()
        self._account()

    def pause_writing(self) -> None:
        self._is_write_paused = True
        self._wait_for_client(self._all.timeout)
        self._account()

    def resume_writing(self) -> None:
        self._is_write_paused = False
        self._wake()

    # From `Connections`

    def time_out(self) -> None:
        if self._scope is None or self._is_late or self._is_write_paused:
            self._transport.abort()
        else:
            self._is_late = True  # the application answers 408
            self._wake()

    def shed(self) -> None:
        _shed.inc()
        if self._is_new or self._head_bytes:
            self._refuse(OverloadError("the server has too many connections; try again shortly"))
        self._forget()
        self._transport.abort()

    def close_if_idle(self, stop_time: float) -> None:
        now = time.monotonic()
        is_due = now > self.waiting_since + _FIRST_CALL_SECONDS or not self._is_new
        if self._is_closing:
            self.deadline = min(self.deadline, now + _LINGER_SECONDS)
        elif is_due and now > stop_time + _LAST_CALL_SECONDS and not (self._head_bytes or self._unparsed):
            self._transport.close()

    # From the parser

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._scope is not None:  # a trailer
            return
        name, value = name.lower(), value.rstrip(b" \t")
        self._headers.append((name, value))
        if name == b"content-length":
            self._expected = int(value)
        elif name == b"expect":
            self._expects_continue = value.lower() == b"100-continue"

    def on_headers_complete(self) -> None:
        parser = self._parser
        if parser.should_upgrade():
            return
        version, (path, query) = parser.get_http_version(), _split_url(self._url)
        self._keep_alive = version == "1.1" and parser.should_keep_alive()
        self._scope = {
            "type": "http",
            "asgi": _ASGI,
            "http_version": version,
            "method": parser.get_method().decode(),
            "path": path,
            "query_string": query,
            "headers": self._headers,
        }

    def on_body(self, body: bytes) -> None:
        if len(self._pieces) > 100:  # tiny chunks would take many times their size
            self._pieces = [b"".join(self._pieces)]
        self._pieces.append(body)
        self._unclaimed += len(body)
        self._framing_bytes = 0

    def on_message_complete(self) -> None:
        if self._scope is not None:
            self._is_complete, self._expects_continue = True, False

    # From the application

    async def _receive(self) -> Message:
        """A small body is handed over only when whole, so that a stalled one stays on our account."""
        while self._is_delivered or not (self._is_complete or self._unclaimed > SMALL):
            if self._is_late:
                raise TimeoutError
            if self._expects_continue:
                self._expects_continue = False
                self._write(b"HTTP/1.1 100 Continue\r\n\r\n")
            await self._change()
        if self._is_closing:
            return {"type": "http.disconnect"}
        body, self._pieces, self._unclaimed = b"".join(self._pieces), [], 0
        self._is_delivered = self._is_complete
        if len(body) > SMALL:
            self._account()
        return {"type": "http.request", "body": body, "more_body": not self._is_complete}

    async def _send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            if self._all.is_draining or self._is_late or not self._is_complete:
                self._keep_alive = False
            self._reply_head = self._head(message["status"], message["headers"])
            return
        head, self._reply_head = self._reply_head, b""
        body = b"" if self._scope and self._scope["method"] == "HEAD" else message["body"]
        if len(body) <= SMALL:
            self._write(head + body)  # in one system call and one packet
        else:
            self._write(head)
            self._write(body)
        while self._is_write_paused:
            await self._change()

    def _parse(self, data: bytes) -> int:
        """Feed the parser up to the end of the current request, and return how many bytes that was."""
        start, size, view = 0, len(data), memoryview(data)
        while start < size and not self._is_complete:
            if self._expected and self._scope is not None:
                end = min(start + self._expected, size)
                self._expected -= end - start
            else:
                end = _next_blank_line(data, start)
                if self._scope is None:
                    self._head_bytes += end - start
                    if self._head_bytes > _MAX_HEAD_BYTES:
                        raise BodyError(f"the headers are at most {_MAX_HEAD_BYTES // 1024} KiB")
                else:
                    self._framing_bytes += end - start
            try:
                self._parser.feed_data(view[start:end])
            except httptools.HttpParserUpgrade:
                self._decline_upgrade()
            start = end
        if self._framing_bytes > _MAX_HEAD_BYTES:
            raise BodyError(f"the trailers are at most {_MAX_HEAD_BYTES // 1024} KiB")
        return start

    def _decline_upgrade(self) -> None:
        """Java's client offers HTTP/2 by default, and httptools then skips the body. So start over."""
        if (method := self._parser.get_method()) == b"CONNECT":
            raise BodyError("this is not a proxy")
        headers = [b"%b: %b\r\n" % header for header in self._headers if header[0] != b"upgrade"]
        head = b"%b %b HTTP/1.1\r\n%b\r\n" % (method, self._url, b"".join(headers))
        self._parser, self._url, self._headers = httptools.HttpRequestParser(self), b"", []
        self._parser.feed_data(head)

    def _head(self, status: int, headers: list[tuple[bytes, bytes]]) -> bytes:
        lines = b"\r\n".join(map(b": ".join, headers))
        end = b"\r\n\r\n" if self._keep_alive else b"\r\nconnection: close\r\n\r\n"
        return _STATUS_LINES[status] + self._all.date + lines + end

    def _write(self, data: bytes) -> None:
        if self._is_closing or self._transport.is_closing():
            raise ConnectionResetError
        self._transport.write(data)

    def _refuse(self, error: Exception) -> None:
        """Answer in the application's place."""
        if not (self._is_closing or self._is_write_paused or self._transport.is_closing()):
            reply, self._keep_alive = error_reply(error), False
            length = (b"content-length", b"%d" % len(reply.body))
            self._write(self._head(reply.status, [*reply.headers, length]) + reply.body)

    def _linger(self) -> None:
        """Closing with input unread would reset the connection, and the client could lose our reply."""
        self._reset()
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
        self._waiter = self._loop.create_future()
        return self._waiter

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def _account(self) -> None:
        """Bring our share of the buffered bytes up to date, and read no more than there is room for."""
        connections = self._all
        if self not in connections.open:
            return
        buffered = self._head_bytes + _BYTES_A_HEADER * len(self._headers) + self._framing_bytes
        buffered += self._unclaimed + len(self._unparsed) + SMALL * self._is_write_paused
        connections.buffered += buffered - self.buffered
        self.buffered = buffered
        is_crowded = connections.buffered > _MAX_BUFFERED_BYTES / 4
        is_full = bool(self._unparsed) or self._unclaimed > (SMALL if is_crowded else _MAX_UNCLAIMED_BYTES)
        if is_full != self._is_read_paused and not self._transport.is_closing():
            self._is_read_paused = is_full
            (self._transport.pause_reading if is_full else self._transport.resume_reading)()
        if connections.buffered > _MAX_BUFFERED_BYTES:
            connections.make_room()

    def _forget(self) -> None:
        self._all.open.discard(self)
        self._all.buffered -= self.buffered
        self.buffered, self._unparsed, self._pieces, self._is_closing = 0, b"", [], True


def _next_blank_line(data: bytes, start: int) -> int:
    """The first place at which a head or a chunked body can end, since both end in a blank line."""
    if start < 2 and data[start] in b"\r\n":  # the last read may have begun one
        return start + 1
    found = data.find(b"\n\r\n", start)
    return len(data) if found < 0 else found + 3


@lru_cache(maxsize=64)
def _split_url(url: bytes) -> tuple[str, bytes]:
    parts = httptools.parse_url(url)
    return unquote((parts.path or b"/").decode("ascii")), parts.query or b""
