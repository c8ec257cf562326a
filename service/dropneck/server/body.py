"""Receiving and decompressing a body, within the limits on size, time and memory."""

import zlib

from dropneck.server.call import Call
from dropneck.server.failures import (
    BodyError,
    ClientGoneError,
    EncodingError,
    OverloadError,
    SlowClientError,
    TooLargeError,
)
from dropneck.server.options import ServeOptions

SMALL = 64 * 1024
"""A body up to this size is parsed on the event loop, and is never refused for the memory of others."""

_LARGEST_BODIES_HELD = 8
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


class Bodies:
    """Counts the bytes that have really arrived, so a client cannot reserve memory by announcing a size."""

    def __init__(self, options: ServeOptions) -> None:
        self._largest = options.max_body_bytes
        self._timeout = options.body_timeout
        self._room = _LARGEST_BODIES_HELD * self._largest

    async def receive(self, call: Call) -> bytes:
        """The whole body, which counts as held until `release`."""
        self._admit(int(call.headers.get(b"content-length", 0)), held=0)
        chunks: list[bytes] = []
        size, more = 0, True
        try:
            while more:
                message = await call.receive()
                if message["type"] == "http.disconnect":
                    raise ClientGoneError("the client left")
                chunk, more = message["body"], message["more_body"]
                if more and "is_late" in call.scope:  # set by `Connection`
                    raise SlowClientError(f"the body did not arrive within {self._timeout:g} s")
                self._admit(size + len(chunk), held=size)
                chunks.append(chunk)
                size += len(chunk)
                self._room -= len(chunk)
        except BaseException:
            self._room += size
            chunks.clear()
            raise
        return b"".join(chunks)

    def release(self, body: bytes) -> None:
        self._room += len(body)

    def decompress(self, call: Call, body: bytes) -> bytes:
        encoding = call.headers.get(b"content-encoding", b"identity").lower()
        if encoding == b"identity":
            return body
        if encoding not in (b"gzip", b"deflate"):
            raise EncodingError("the Content-Encoding may be gzip or deflate")
        stream = zlib.decompressobj(_GZIP_OR_ZLIB)
        try:
            plain = stream.decompress(body, self._largest + 1)
        except zlib.error as error:
            raise BodyError(f"the body is not valid {encoding.decode()}: {error}") from None
        if len(plain) > self._largest:
            raise self._too_large()
        if not stream.eof or stream.unused_data:
            raise BodyError(f"the body is not one whole {encoding.decode()} stream")
        return plain

    def _admit(self, size: int, held: int) -> None:
        if size > self._largest:
            raise self._too_large()
        if size > SMALL and size - held > self._room:
            raise OverloadError("the server holds too many large requests; try again shortly")

    def _too_large(self) -> TooLargeError:
        return TooLargeError(
            f"a body is at most {self._largest / 2**20:g} MiB; send fewer rows at a time, "
            "or raise the server's --max-body-mib"
        )
