"""Where one HTTP/1.1 request ends and the next begins, on top of httptools' parser."""

from functools import lru_cache
from urllib.parse import unquote

import httptools
import numpy as np

from dropneck.http.errors import BodyError

_MAX_HEAD_BYTES = 64 * 1024
_MAX_TRAILER_BYTES = 2**19  # the sizes of chunks count as trailers, and one read holds fewer than this
_BYTES_A_HEADER = 200  # what a header takes as Python objects, besides its text
_MAX_PIECES = 100
_MAX_ROOM_BYTES = 2**20


class RequestParser:
    """Parses one request at a time, and the next after `reset`.

    httptools cannot pause, so it is never given the bytes that follow the current request.
    """

    method: str
    path: str
    query: bytes
    http_version: str
    content_length: int
    """These five and `headers` are known once `has_head` is true."""

    def __init__(self) -> None:
        self.keep_alive = False
        self.reset()

    def reset(self) -> None:
        self._parser = httptools.HttpRequestParser(self)
        self.has_head = self.is_complete = False
        self.headers: dict[bytes, bytes] = {}
        self.head_bytes = self.body_bytes = self._trailer_bytes = 0
        self._remaining = 0
        """The bytes still to come, of a body that has a Content-Length."""
        self.room: memoryview | None = None
        """Where the next bytes from the socket belong, after `take_body_with_room`."""
        self._url = b""
        self._pieces: list[bytes] = []

    @property
    def buffered(self) -> int:
        return self.head_bytes + _BYTES_A_HEADER * len(self.headers) + self.body_bytes + self._trailer_bytes

    def take_body(self) -> bytes:
        """The part of the body that has arrived since the last call."""
        body = b"".join(self._pieces)
        self._pieces, self.body_bytes = [], 0
        return body

    def take_body_with_room(self) -> memoryview:
        """Like `take_body`, but followed by `room` for more of the body, up to 1 MiB in all.

        The socket is then read straight into `room`, which saves two copies of a large body.
        """
        arrived = self.take_body()
        size = len(arrived) + max(0, min(self._remaining, _MAX_ROOM_BYTES - len(arrived)))
        piece = np.empty(size, np.uint8).data
        piece[: len(arrived)] = arrived
        self.room = piece[len(arrived) :] or None
        return piece

    def fill_room(self, room: memoryview, count: int) -> None:
        """Note that `count` bytes have been read into `room`."""
        self.room = room[count:] or None
        self._remaining -= count
        self.is_complete = not self._remaining

    def close(self) -> None:
        """Free the buffers now. httptools refers back to this object, and that cycle would keep them."""
        self.reset()
        self._parser = httptools.HttpRequestParser(None)

    def feed(self, data: bytes) -> bytes:
        """Parse up to the end of the current request, and return the bytes that follow it."""
        start = 0
        try:
            while start < len(data) and not (self._remaining or self.is_complete):
                # A head and a chunked body both end in a blank line, so no piece goes past the next one.
                if start < 2 and data[start] in b"\r\n":  # a blank line may have begun in the previous read
                    end = start + 1
                else:
                    found = data.find(b"\n\r\n", start - 2 if start > 2 else 0)
                    end = len(data) if found < 0 else found + 3
                if self.has_head:
                    self._feed_chunked(data[start:end])
                else:
                    self._feed_head(data[start:end])
                start = end
        except httptools.HttpParserError:
            raise BodyError("this is not an HTTP/1.1 request") from None
        if self._remaining:  # httptools would only copy a body of a known length, so it does not get it
            piece = data[start : start + self._remaining]
            self.on_body(piece)
            self._remaining -= len(piece)
            self.is_complete = not self._remaining
            start += len(piece)
        return data[start:]

    def _feed_head(self, piece: bytes) -> None:
        self.head_bytes += len(piece)
        if self.head_bytes > _MAX_HEAD_BYTES:
            raise BodyError(f"the headers are at most {_MAX_HEAD_BYTES // 1024} KiB")
        try:
            self._parser.feed_data(piece)
        except httptools.HttpParserUpgrade:
            self._decline_upgrade()

    def _feed_chunked(self, piece: bytes) -> None:
        before = self.body_bytes
        self._parser.feed_data(piece)
        content = self.body_bytes - before
        self._trailer_bytes = (0 if content else self._trailer_bytes) + len(piece) - content
        if self._trailer_bytes > _MAX_TRAILER_BYTES:
            raise BodyError("the trailers are too large")

    def _decline_upgrade(self) -> None:
        """Parse the head again without its Upgrade header, after which httptools would skip the body.

        Java's client offers an upgrade to HTTP/2 by default.
        """
        if (method := self._parser.get_method()) == b"CONNECT":
            raise BodyError("this is not a proxy")
        headers = [b"%b: %b\r\n" % header for header in self.headers.items() if header[0] != b"upgrade"]
        head = b"%b %b HTTP/1.1\r\n%b\r\n" % (method, self._url, b"".join(headers))
        self._parser, self._url, self.headers = httptools.HttpRequestParser(self), b"", {}
        self._parser.feed_data(head)

    # httptools calls the rest.

    def on_url(self, url: bytes) -> None:
        if self.has_head:  # this can happen only if httptools accepts a line ending that we do not look for
            raise BodyError("a request began inside another")
        self._url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.has_head:  # a trailer is ignored
            self.headers[name.lower()] = value.rstrip(b" \t")

    def on_headers_complete(self) -> None:
        parser = self._parser
        if parser.should_upgrade():
            return
        self.method, self.http_version = parser.get_method().decode(), parser.get_http_version()
        self.path, self.query = _split_url(self._url)
        self.keep_alive = self.http_version == "1.1" and parser.should_keep_alive()
        self.content_length = self._remaining = int(self.headers.get(b"content-length", 0))
        self.has_head = True

    def on_body(self, body: bytes) -> None:
        if len(self._pieces) > _MAX_PIECES:  # tiny pieces would take many times their size
            self._pieces = [b"".join(self._pieces)]
        self._pieces.append(body)
        self.body_bytes += len(body)

    def on_message_complete(self) -> None:
        self.is_complete = self.has_head


@lru_cache(maxsize=64)
def _split_url(url: bytes) -> tuple[str, bytes]:
    parts = httptools.parse_url(url)
    return unquote((parts.path or b"/").decode("ascii")), parts.query or b""
