"""numpy's .npy format, read without a copy and never through pickle."""

import io
import math
from functools import lru_cache
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from dropneck.errors import RowError
from dropneck.http.errors import BodyError

MEDIA_TYPE = b"application/x-npy"

_MAGIC = npy_format.MAGIC_PREFIX
_MAX_HEADER_BYTES = 1024
_Header = tuple[tuple[int, ...], bool, np.dtype[Any]]


def is_npy(body: bytes | memoryview) -> bool:
    return body[: len(_MAGIC)] == _MAGIC


def read_npy(body: bytes | memoryview) -> NDArray[Any]:
    """A view of `body`."""
    header = bytes(body[:_MAX_HEADER_BYTES])
    start = header.find(b"\n", 10) + 1  # the header is 10 binary bytes, and then a line of text
    try:
        shape, fortran_order, dtype = _read_header(header[:start])
    except (ValueError, TypeError, LookupError, SyntaxError, TokenError, RecursionError, MemoryError):
        raise BodyError("the body is not an .npy file, as numpy.save writes one") from None
    if dtype.kind not in "fiub":
        raise RowError(f"an .npy body holds numbers, not {dtype.name}; send text and dates as JSON")
    size = math.prod(shape) * dtype.itemsize
    if len(body) - start != size:
        raise BodyError(f"the .npy header announces {size} bytes of data, and {len(body) - start} follow")
    if len(shape) < 2 or min(shape) < 1:
        raise RowError(f"expected an array of rows × columns with at least one row, got the shape {shape}")
    return np.frombuffer(body, dtype, offset=start).reshape(shape, order="F" if fortran_order else "C")


def write_npy(array: NDArray[Any]) -> bytes:
    return _write_header(array.shape, array.dtype.str) + np.ascontiguousarray(array).data.cast("B")


@lru_cache(maxsize=256)  # numpy takes longer to parse a header than a small model takes to run
def _read_header(header: bytes) -> _Header:
    stream = io.BytesIO(header)
    major, _ = npy_format.read_magic(stream)
    read = npy_format.read_array_header_1_0 if major == 1 else npy_format.read_array_header_2_0
    shape, fortran_order, dtype = read(stream)
    if len(shape) > 8 or any(type(size) is not int for size in shape):
        raise ValueError("not the shape of an array of rows")
    return shape, fortran_order, dtype


@lru_cache(maxsize=256)
def _write_header(shape: tuple[int, ...], dtype: str) -> bytes:
    stream = io.BytesIO()
    npy_format.write_array_header_1_0(stream, {"descr": dtype, "fortran_order": False, "shape": shape})
    return stream.getvalue()
