"""uvicorn's HTTP connection, with the limits that it lacks: on headers, and on clients that stall."""

import asyncio

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_LONGEST_HEAD = 64 * 1024
_DEEPEST_PIPELINE = 1024
_LAST_CALL_SECONDS = 0.25


class Connection(HttpToolsProtocol):
    """The state of the application carries `patience`: the seconds to send a request, or to read a reply."""

    _head_bytes = 0
    _is_mid_request = False
    _read_timer: asyncio.TimerHandle | None = None
    _write_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.timeout_keep_alive_task = self.loop.call_later(
            self.timeout_keep_alive, self.timeout_keep_alive_handler
        )

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)
        self._is_mid_request = True
        self._unset_keepalive_if_required()
        while data:
            data = self._feed(data)
        if self.transport.is_closing():
            return
        if self._head_bytes > _LONGEST_HEAD or len(self.pipeline) > _DEEPEST_PIPELINE:
            self.send_400_response("The headers are too large, or too many requests are pipelined.")
        elif self._is_mid_request and self._read_timer is None:
            self._read_timer = self._drop_later()

    def on_headers_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if self.parser.should_upgrade():
            return
        self._head_bytes = 0
        self._is_mid_request = False
        if self._read_timer:
            self._read_timer.cancel()
            self._read_timer = None
        if self.cycle.response_complete:  # it was refused before all of it had arrived
            self.timeout_keep_alive_task = self.loop.call_later(
                self.timeout_keep_alive, self.timeout_keep_alive_handler
            )
        super().on_message_complete()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._write_timer = self._drop_later()

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._write_timer:
            self._write_timer.cancel()

    def connection_lost(self, exc: Exception | None) -> None:
        for timer in (self._read_timer, self._write_timer, self.timeout_keep_alive_task):
            if timer:
                timer.cancel()
        super().connection_lost(exc)

    def shutdown(self) -> None:
        """A connection that looks idle may have a request on its way, which closing at once would lose."""
        self.retire(within=_LAST_CALL_SECONDS)
        self.loop.call_later(_LAST_CALL_SECONDS, super().shutdown)

    def _feed(self, data: bytes) -> bytes:
        """Returns what is still to be parsed."""
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserError:
            self.send_400_response("This is not an HTTP/1.1 request.")
        except httptools.HttpParserUpgrade as upgrade:
            if self.parser.get_method() != b"CONNECT":
                return self._decline_upgrade() + data[int(upgrade.args[0]) :]
            self.send_400_response("This is not a proxy.")
        return b""

    def _decline_upgrade(self) -> bytes:
        """Java's client offers HTTP/2 by default, and httptools then skips the body. So start over without."""
        line = b"%b %b HTTP/1.1\r\n" % (self.parser.get_method(), self.url)
        headers = [b"%b: %b\r\n" % header for header in self.headers if header[0] != b"upgrade"]
        self.parser = httptools.HttpRequestParser(self)
        return b"".join([line, *headers, b"\r\n"])

    def _drop_later(self) -> asyncio.TimerHandle:
        return self.loop.call_later(self.app_state["patience"], self.transport.abort)
