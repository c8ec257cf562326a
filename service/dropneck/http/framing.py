"""Where one HTTP/1.1 request ends and the next begins, on top of httptools' parser."""

import re
from functools import lru_cache
from urllib.parse import unquote

import httptools
from starlette.types import Scope

from dropneck.http.errors import BodyError
from dropneck.http.messages import CANCELS, SMALL

_MAX_HEAD_BYTES = 64 * 1024
_MAX_TRAILER_BYTES = 2**19  # more than the chunk sizes in any one read, which count with the trailers
_BYTES_A_HEADER = 200  # as Python objects, beside its text
_LENGTH = re.compile(rb"(\r\ncontent-length: )[0-9]+\r", re.I)
_ASGI = {"version": "3.0", "spec_version": "2.4"}


class RequestParser:
    """httptools cannot pause, so it is never fed past the end of a request until `reset`."""

    def __init__(self) -> None:
        self._parser = httptools.HttpRequestParser(self)
        self._last_head: tuple[bytes, Scope] | None = None
        self.keep_alive = False
        self.reset()

    def reset(self) -> None:
        self.scope: Scope | None = None
        """Set once the head is whole."""
        self.is_complete = self.expects_continue = False
        self.head_bytes = self.body_bytes = self._trailer_bytes = self._expected = 0
        self._url = b""
        self._headers: list[tuple[bytes, bytes]] = []
        self._pieces: list[bytes] = []

    @property
    def buffered(self) -> int:
        return self.head_bytes + _BYTES_A_HEADER * len(self._headers) + self.body_bytes + self._trailer_bytes

    def take_body(self) -> bytes:
        """Some of the `body_bytes`: all if they are few, and otherwise a piece that need not be copied."""
        count = 1 if self._pieces and len(self._pieces[0]) > SMALL else len(self._pieces)
        body, self._pieces = b"".join(self._pieces[:count]), self._pieces[count:]
        self.body_bytes -= len(body)
        return body

    def drop_buffers(self) -> None:
        """httptools refers back to us, so otherwise they would wait for the garbage collector."""
        self._pieces, self._headers, self._url = [], [], b""
        self._parser = httptools.HttpRequestParser(None)

    def repeated(self, data: bytes) -> tuple[Scope, bytes] | None:
        """The scope and body of one whole request whose head is the last one's but for its length.

        Most are, and they need no parsing. The scope keeps the old Content-Length.
        """
        if self._last_head is None or self.head_bytes:
            return None
        template, scope = self._last_head
        start = data.find(b"\r\n\r\n") + 4
        return (scope, data[start:]) if data.startswith(template % (len(data) - start)) else None

    def feed(self, data: bytes) -> int:
        """Parse up to the end of the current request, and return how many bytes that was."""
        start = 0
        try:
            while start < len(data) and not self.is_complete:
                end = min(start + self._expected, len(data)) if self._expected else _blank_line(data, start)
                feed = self._feed_sized if self._expected else self._feed_chunked
                (self._feed_head if self.scope is None else feed)(data[start:end])
                start = end
        except httptools.HttpParserError:
            raise BodyError("this is not an HTTP/1.1 request") from None
        return start

    def _feed_head(self, piece: bytes) -> None:
        self.head_bytes += len(piece)
        if self.head_bytes > _MAX_HEAD_BYTES:
            raise BodyError(f"the headers are at most {_MAX_HEAD_BYTES // 1024} KiB")
        try:
            self._parser.feed_data(piece)
        except httptools.HttpParserUpgrade:
            self._decline_upgrade()
        # Only a short head is remembered, since it is then no part of `buffered`.
        if (
            self.scope
            and self._expected
            and self.head_bytes == len(piece) <= 2048
            and len(self._headers) <= 32
        ):
            template, lengths = _LENGTH.subn(rb"\1%d\r", piece.replace(b"%", b"%%"))
            self._last_head = (template, self.scope) if lengths == 1 else None

    def _feed_sized(self, piece: bytes) -> None:
        """httptools would only copy it. Having missed the body, that parser is of no further use."""
        self.on_body(piece)
        self._expected -= len(piece)
        if not self._expected:
            self._parser, self.is_complete = httptools.HttpRequestParser(self), True

    def _feed_chunked(self, piece: bytes) -> None:
        before = self.body_bytes
        self._parser.feed_data(piece)
        content = self.body_bytes - before
        self._trailer_bytes = (0 if content else self._trailer_bytes) + len(piece) - content
        if self._trailer_bytes > _MAX_TRAILER_BYTES:
            raise BodyError("the trailers are too large")

    def _decline_upgrade(self) -> None:
        """Java's client offers HTTP/2 by default, and httptools then skips the body. So start over."""
        if (method := self._parser.get_method()) == b"CONNECT":
            raise BodyError("this is not a proxy")
        headers = [b"%b: %b\r\n" % header for header in self._headers if header[0] != b"upgrade"]
        head = b"%b %b HTTP/1.1\r\n%b\r\n" % (method, self._url, b"".join(headers))
        self._parser, self._url, self._headers = httptools.HttpRequestParser(self), b"", []
        self._parser.feed_data(head)

    # httptools calls the rest.

    def on_url(self, url: bytes) -> None:
        if self.scope is not None:  # only if httptools ever takes a line end that `_blank_line` does not
            raise BodyError("a request began inside another")
        self._url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        if self.scope is None:  # and not a trailer
            self._headers.append((name.lower(), value.rstrip(b" \t")))

    def on_headers_complete(self) -> None:
        parser, headers = self._parser, dict(self._headers)
        if parser.should_upgrade():
            return
        version, (path, query) = parser.get_http_version(), _split_url(self._url)
        self._expected = int(headers.get(b"content-length", 0))
        self.expects_continue = headers.get(b"expect", b"").lower() == b"100-continue"
        self.keep_alive = version == "1.1" and parser.should_keep_alive()
        self.scope = {
            "type": "http",
            "asgi": _ASGI,
            "http_version": version,
            "method": parser.get_method().decode(),
            "path": path,
            "query_string": query,
            "headers": self._headers,
            CANCELS: True,
        }

    def on_body(self, body: bytes) -> None:
        if len(self._pieces) > 100:  # tiny chunks would take many times their size
            self._pieces = [b"".join(self._pieces)]
        self._pieces.append(body)
        self.body_bytes += len(body)

    def on_message_complete(self) -> None:
        self.is_complete = self.scope is not None


def _blank_line(data: bytes, start: int) -> int:
    """The first place at which a head or a chunked body can end, since both end in a blank line."""
    if start < 2 and data[start] in b"\r\n":  # the last read may have begun one
        return start + 1
    found = data.find(b"\n\r\n", max(0, start - 2))
    return len(data) if found < 0 else found + 3


@lru_cache(maxsize=64)
def _split_url(url: bytes) -> tuple[str, bytes]:
    parts = httptools.parse_url(url)
    return unquote((parts.path or b"/").decode("ascii")), parts.query or b""
