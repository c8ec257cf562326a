"""Request bodies in gzip or deflate, inflated no further than a limit."""

import zlib

from dropneck.http.errors import BodyError, EncodingError

_INFLATE_STEP = 32 * 1024  # zlib copies all the input that follows a member, so it is given little at a time
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


def is_compressed(content_encoding: bytes) -> bool:
    names = (each.strip() for each in content_encoding.lower().split(b","))
    codings = [name for name in names if name not in (b"", b"identity")]
    if codings not in ([], [b"gzip"], [b"x-gzip"], [b"deflate"]):
        raise EncodingError
    return bool(codings)


def inflate(body: bytes | memoryview, limit: int, max_members: int) -> bytes | None:
    """The plain body, cut one byte past `limit`. It is `None` if there are more than `max_members`."""
    pieces, room, position = [], limit + 1, 0
    for _ in range(max_members):
        member = zlib.decompressobj(_GZIP_OR_ZLIB)
        while room and not member.eof:
            if not (data := body[position : position + _INFLATE_STEP]):
                raise BodyError("the compressed body is cut short")
            try:
                pieces.append(member.decompress(data, room))
            except zlib.error as error:
                raise BodyError(f"the body is not valid gzip or deflate: {error}") from None
            room -= len(pieces[-1])
            position += len(data) - len(member.unused_data)
        if not room or position == len(body):
            return b"".join(pieces)
    return None
