"""The HTTP/1.1 connections of `dropneck serve`, and their limits on time and memory.

uvicorn's own connection class has no limit on headers, pipelining or stalled clients, and adding them would
mean overriding most of its private methods. This one also needs no task and no ASGI messages for a request.
"""

import asyncio
import math
import socket
import time
from email.utils import formatdate
from http import HTTPStatus
from typing import Any

from prometheus_client import Counter

from dropneck.engine.metrics import registry
from dropneck.engine.scheduler import OverloadError
from dropneck.http.errors import BodyError
from dropneck.http.framing import RequestParser
from dropneck.http.inference import Endpoint
from dropneck.http.reply import Reply, error_reply
from dropneck.http.request import SMALL, Request
from dropneck.http.service import Service

_MAX_BUFFERED_BYTES = 48 * 2**20  # by all connections together
_READ_BYTES = SMALL + 16 * 1024  # a small request, with its head, takes one read
_SHORT_HEAD = 1024  # bytes; a whole request with a shorter head is not added to the buffered bytes
_KEEP_ALIVE_SECONDS = 75  # longer than a proxy's usual 60, so that it is the proxy that closes
_LINGER_SECONDS = 2
_PROBE_SECONDS = 0.05
# When the server stops, a connection that looks idle may have a request on its way, so it is given a moment.
# One that has not sent its first request is given longer.
_LAST_CALL_SECONDS, _FIRST_CALL_SECONDS = 0.25, 5

_PROTOCOL = b"HTTP/1.1 "
_STATUS_LINES = {each.value: f"HTTP/1.1 {each.value} {each.phrase}\r\n".encode() for each in HTTPStatus}

_shed = Counter("dropneck_connections_shed_total", "Connections closed to make room.", registry=registry)


class Connections:
    """One worker's connections. Past a limit, those that have waited longest for their clients are shed."""

    def __init__(self, service: Service, max_open: int, timeout: float) -> None:
        self.service, self.max_open, self.timeout = service, max_open, timeout
        self.open: set[Connection] = set()
        self.buffered = 0
        self.is_draining = False
        self.date = b""
        self.read_buffer = memoryview(bytearray(_READ_BYTES))
        """All connections read into this, and copy their bytes out at once."""

    def tick(self) -> None:
        """Check all deadlines, now and every second from now on. That is cheaper than a timer for each."""
        asyncio.get_running_loop().call_later(1, self.tick)
        self.date = b"date: %b\r\n" % formatdate(usegmt=True).encode()
        now = time.monotonic()
        for connection in [each for each in self.open if each.deadline < now]:
            connection.time_out()

    def make_room(self) -> None:
        """Shed more than is needed now, so that in a flood they are not sorted again for each new one."""
        for connection in sorted(self.open, key=lambda each: each.waiting_since):
            is_surplus = len(self.open) > self.max_open - self.max_open // 16
            is_heavy = self.buffered > 0.75 * _MAX_BUFFERED_BYTES and connection.buffered > 4096
            if is_heavy or (is_surplus and connection.waiting_since < math.inf):
                connection.shed()

    async def close(self) -> None:
        """Return once every request has been answered."""
        start = time.monotonic()
        while self.open:
            await asyncio.sleep(0.05)
            for connection in list(self.open):
                connection.close_if_idle(start)


class Connection(asyncio.BufferedProtocol):
    """Answers one request at a time. Pipelined requests wait unparsed, mostly in the kernel's buffers."""

    waiting_since: float
    """When it began to wait for its client. It is infinite while the client waits for the server."""
    deadline: float

    def __init__(self, connections: Connections, **uvicorn_state: object) -> None:
        self._all = connections
        self._parser = RequestParser()
        self._request: Request | None = None
        """The current one, from the end of its head until the kernel has all of its reply."""
        self._endpoint: Endpoint | None = None
        """Where the current request's body goes, for as long as more of it is wanted."""
        self._unparsed = b""
        self._is_new = True
        self._is_closing = self._is_half_closed = self._has_begun_reply = False
        self._is_read_paused = self._is_write_paused = False
        self.buffered = 0
        self._wait_for_client(_KEEP_ALIVE_SECONDS)

    # The event loop calls these.

    def connection_made(self, transport: Any) -> None:
        self._transport: asyncio.Transport = transport
        transport.set_write_buffer_limits(0)  # so that a reply counts as held until the kernel has all of it
        self._all.open.add(self)
        if len(self._all.open) > self._all.max_open:
            self._all.make_room()

    def connection_lost(self, exc: Exception | None) -> None:
        self._all.open.discard(self)
        self._all.buffered -= self.buffered
        self.buffered = 0
        self._abandon()

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._parser.room or self._all.read_buffer

    def buffer_updated(self, nbytes: int) -> None:
        if room := self._parser.room:
            self._parser.fill_room(room, nbytes)
            if self._parser.is_complete:
                self._parse(b"")
        elif self._is_closing:
            return
        elif self._unparsed or (self._request and not self._endpoint):
            self._unparsed += self._all.read_buffer[:nbytes]
            self._account()
        else:
            self._parse(self._all.read_buffer[:nbytes].tobytes())

    def eof_received(self) -> bool:
        """Stay open for a reply that is due. A client may close its sending side and still read."""
        is_reply_due = bool(self._unparsed or (self._request and not self._endpoint))
        if is_reply_due and not self._is_half_closed:
            self._is_half_closed = True
            asyncio.get_running_loop().call_later(_PROBE_SECONDS, self._probe)
        return is_reply_due

    def pause_writing(self) -> None:
        self._is_write_paused = True
        self._wait_for_client(self._all.timeout)
        self._account()

    def resume_writing(self) -> None:
        self._is_write_paused = False
        if self._request and not self._request.is_waiting:
            self._finish(self._request)

    # `Connections` calls these.

    def time_out(self) -> None:
        if self._request and self._endpoint and not self._is_write_paused:
            self._request.time_out()
        else:
            self._transport.abort()

    def shed(self) -> None:
        _shed.inc()
        if self._is_new or self._parser.head_bytes:
            self._refuse(OverloadError("the server has too many connections; try again shortly"))
        self.connection_lost(None)
        self._transport.abort()

    def close_if_idle(self, stop_time: float) -> None:
        now = time.monotonic()
        is_due = now > self.waiting_since + _FIRST_CALL_SECONDS or not self._is_new
        is_busy = self._parser.head_bytes or self._unparsed
        if self._is_closing:
            self.deadline = min(self.deadline, now + _LINGER_SECONDS)
        elif is_due and not is_busy and now > stop_time + _LAST_CALL_SECONDS:
            self._transport.close()

    def _parse(self, data: bytes) -> None:
        parser, request = self._parser, self._request
        is_start = not parser.head_bytes
        try:
            self._unparsed = parser.feed(data)
        except BodyError as error:
            self._refuse(error)
            self._linger()
            return
        if parser.is_complete:
            self.waiting_since = self.deadline = math.inf
        elif is_start:
            self._wait_for_client(self._all.timeout)
        if request is None and parser.has_head:
            request = self._admit()
        # A small body is handed over only when it is whole, so that a stalled one counts as buffered.
        if request and (endpoint := self._endpoint):
            if parser.is_complete:
                self._endpoint = None
                endpoint.receive(request, parser.take_body(), True)
            elif parser.body_bytes > SMALL:
                endpoint.receive(request, parser.take_body_with_room(), False)
        if self.buffered or self._unparsed or parser.head_bytes > _SHORT_HEAD or not parser.is_complete:
            self._account()

    def _admit(self) -> Request:
        parser, service = self._parser, self._all.service
        request = Request(
            parser.method, parser.path, parser.query, parser.headers, service.limits, self._send
        )
        self._request, self._is_new = request, False
        self._endpoint = service.admit(request, parser.http_version, parser.content_length)
        is_body_due = self._endpoint and not parser.is_complete
        if is_body_due and request.headers.get(b"expect", b"").lower() == b"100-continue":
            self._write(b"HTTP/1.1 100 Continue\r\n\r\n")
        return request

    def _send(self, reply: Reply) -> None:
        parser, request = self._parser, self._request
        assert request
        self._endpoint = parser.room = None
        if self._all.is_draining or not parser.is_complete:
            parser.keep_alive = False
        head = self._head(reply, b"x-request-id: %b\r\n" % request.id)
        body = b"" if request.method == "HEAD" else reply.body
        if self._transport.is_closing():
            return  # `connection_lost` is about to close the request
        if len(body) <= SMALL:  # copying it costs less than a second system call
            self._transport.write(head + body)
        else:
            self._write(head)
            self._write(body)
        if not self._is_write_paused:
            self._finish(request)

    def _finish(self, request: Request) -> None:
        """The kernel has all of the reply. Go on to the next request, or close the connection."""
        parser, self._request = self._parser, None
        request.close()
        if parser.keep_alive and (self._unparsed or not self._is_half_closed):
            parser.reset()
            self._wait_for_client(_KEEP_ALIVE_SECONDS)
            if self._unparsed:  # other connections get a turn between pipelined requests
                asyncio.get_running_loop().call_soon(self._parse_pipelined)
            elif self.buffered:
                self._account()
        elif parser.is_complete and not self._unparsed:
            self._abandon()
            self._transport.close()
        else:
            self._linger()

    def _parse_pipelined(self) -> None:
        if self._unparsed:
            self._parse(self._unparsed)

    def _probe(self) -> None:
        """Find out whether a client that has stopped sending has also stopped reading.

        TCP shows the difference only after a write, to which a client that has left answers with a reset.
        So write the first bytes of the reply, which are always the same, and then watch for that reset.
        """
        if self._is_closing or self._transport.is_closing():
            return
        if self._transport.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            self._transport.abort()
            return
        if self._request and self._request.is_waiting and not self._has_begun_reply:
            self._has_begun_reply = self._write(_PROTOCOL)
        asyncio.get_running_loop().call_later(_PROBE_SECONDS, self._probe)

    def _head(self, reply: Reply, more: bytes) -> bytes:
        for header in reply.headers:
            more += b"%b: %b\r\n" % header
        if not self._parser.keep_alive:
            more += b"connection: close\r\n"
        status = _STATUS_LINES[reply.status]
        if self._has_begun_reply:
            status, self._has_begun_reply = status.removeprefix(_PROTOCOL), False
        template = b"%b%bcontent-type: %b\r\ncontent-length: %d\r\n%b\r\n"
        return template % (status, self._all.date, reply.media_type, len(reply.body), more)

    def _write(self, data: bytes) -> bool:
        """Whether the transport took the data. If it did not, `connection_lost` is about to be called."""
        if self._transport.is_closing():
            return False
        self._transport.write(data)
        return True

    def _refuse(self, error: Exception) -> None:
        """Answer for a request that cannot be parsed, or for a connection that is shed."""
        if not (self._is_closing or self._is_write_paused):
            reply, self._parser.keep_alive = error_reply(error), False
            self._write(self._head(reply, b"") + reply.body)

    def _linger(self) -> None:
        """Stop writing, and discard input until the client closes.

        Closing with unread input would reset the connection, and the client could lose the reply.
        """
        self._abandon()
        self._wait_for_client(self._all.timeout)
        self._account()
        if not self._transport.is_closing():
            self._transport.write_eof()

    def _abandon(self) -> None:
        """Drop the current request and all buffered input."""
        request, self._request, self._endpoint = self._request, None, None
        self._is_closing, self._unparsed = True, b""
        self._parser.close()
        if request:
            request.close(has_client_left=True)

    def _wait_for_client(self, seconds: float) -> None:
        self.waiting_since = time.monotonic()
        self.deadline = self.waiting_since + seconds

    def _account(self) -> None:
        """Update this connection's share of the buffered bytes, and stop reading while any are unparsed."""
        connections = self._all
        if self not in connections.open:
            return
        buffered = self._parser.buffered + len(self._unparsed)
        if self._is_write_paused:
            buffered += SMALL  # a larger reply counts towards the memory budget instead
        connections.buffered += buffered - self.buffered
        self.buffered = buffered
        if bool(self._unparsed) != self._is_read_paused and not self._transport.is_closing():
            self._is_read_paused = bool(self._unparsed)
            if self._unparsed:
                self._transport.pause_reading()
            else:
                self._transport.resume_reading()
        if connections.buffered > _MAX_BUFFERED_BYTES:
            connections.make_room()
