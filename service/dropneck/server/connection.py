"""uvicorn's HTTP connection, with the limits that it lacks: on headers, and on clients that stall.

It reads `body_timeout` from the application's state, and adds `in_flight`, the tasks of all requests.
"""

import asyncio

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_LONGEST_HEAD = 64 * 1024
_MOST_UNCLAIMED = 2**20
_DEEPEST_PIPELINE = 1024
_LAST_CALL_SECONDS = 0.25
_CHECK_SECONDS = 1.0


class _Incoming(list[bytes]):
    """Pieces of a body that the application has yet to take. uvicorn's bytearray would copy them twice."""

    def __bytes__(self) -> bytes:
        return b"".join(self)


class _Outgoing:
    """uvicorn writes a reply's head and its body apart. Together they take one system call and one packet."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._head = b""
        self.is_closing = transport.is_closing

    def write(self, data: bytes) -> None:
        if not self._head and data.startswith(b"HTTP/1.1 200 "):
            self._head = data
        elif not self.is_closing():  # uvicorn tells only the last of several pipelined requests
            self._transport.write(self._head + data)
            self._head = b""

    def flush(self) -> None:
        if self._head:
            self.write(b"")

    def close(self) -> None:
        self.flush()
        self._transport.close()


class Connection(HttpToolsProtocol):
    """Timers are too dear to set for each request, so each connection checks its clocks once a second."""

    _head_bytes = _unclaimed = 0
    _sending_since: float | None = None
    _unread_since: float | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._outgoing = _Outgoing(transport)
        self.app_state["in_flight"] = self.tasks
        self._idle_since = self.loop.time()
        self._watchdog = self.loop.call_later(_CHECK_SECONDS, self._check_clocks)

    def connection_lost(self, exc: Exception | None) -> None:
        self._watchdog.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)
        if self._sending_since is None:
            self._sending_since = self.loop.time()
        while data:
            data = self._feed(data)
        if self._head_bytes > _LONGEST_HEAD or len(self.pipeline) > _DEEPEST_PIPELINE:
            self._refuse("The headers are too large, or too many requests are pipelined.")

    def on_headers_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_headers_complete()
            self.cycle.transport = self._outgoing  # type: ignore[assignment]

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        cycle = self.cycle
        if cycle.response_complete:
            return
        if not cycle.body:
            cycle.body = _Incoming()  # type: ignore[assignment]
            self._unclaimed = 0
        cycle.body.append(body)  # type: ignore[arg-type]
        self._unclaimed += len(body)
        if self._unclaimed > _MOST_UNCLAIMED:
            self.flow.pause_reading()
        cycle.message_event.set()

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            self._head_bytes = 0
            self._sending_since = None
            super().on_message_complete()

    def on_response_complete(self) -> None:
        self._idle_since = self.loop.time()
        if not self.transport.is_closing():
            self._outgoing.flush()
            self.flow.resume_reading()
            if self.pipeline:
                self._start_asgi_task(*self.pipeline.pop())

    def pause_writing(self) -> None:
        super().pause_writing()
        self._unread_since = self.loop.time()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._unread_since = None

    def shutdown(self) -> None:
        """A connection that looks idle may have a request on its way, which closing at once would lose."""
        self.retire(within=_LAST_CALL_SECONDS)
        self.loop.call_later(_LAST_CALL_SECONDS, super().shutdown)

    def _check_clocks(self) -> None:
        self._watchdog = self.loop.call_later(_CHECK_SECONDS, self._check_clocks)
        now, patience = self.loop.time(), self.app_state["body_timeout"]
        is_owed_a_reply = self.cycle is not None and not self.cycle.response_complete
        if self._unread_since is not None and now - self._unread_since > patience:
            self.transport.abort()
        elif self._sending_since is not None and now - self._sending_since > patience:
            self._give_up(is_owed_a_reply)
        elif is_owed_a_reply or self._sending_since is not None or self._unread_since is not None:
            self._idle_since = now
        elif now - self._idle_since > self.timeout_keep_alive:
            self.transport.abort()

    def _give_up(self, is_owed_a_reply: bool) -> None:
        """The application, if it is waiting for the body, wakes to answer 408."""
        if is_owed_a_reply and "is_late" not in self.cycle.scope:
            self.cycle.scope["is_late"] = True  # type: ignore[typeddict-unknown-key]
            self.cycle.keep_alive = False
            self.cycle.message_event.set()
        else:
            self.transport.abort()

    def _feed(self, data: bytes) -> bytes:
        """Returns what is still to be parsed."""
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserError:
            self._refuse("This is not an HTTP/1.1 request.")
        except httptools.HttpParserUpgrade as upgrade:
            if self.parser.get_method() != b"CONNECT":
                return self._decline_upgrade() + data[int(upgrade.args[0]) :]
            self._refuse("This is not a proxy.")
        return b""

    def _decline_upgrade(self) -> bytes:
        """Java's client offers HTTP/2 by default, and httptools then skips the body. So start over."""
        line = b"%b %b HTTP/1.1\r\n" % (self.parser.get_method(), self.url)
        headers = [b"%b: %b\r\n" % header for header in self.headers if header[0] != b"upgrade"]
        self.parser = httptools.HttpRequestParser(self)
        return b"".join([line, *headers, b"\r\n"])

    def _refuse(self, reason: str) -> None:
        if not self.transport.is_closing():
            self.send_400_response(reason)
