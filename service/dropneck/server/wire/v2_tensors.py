"""The Open Inference Protocol's tensors, in JSON and in the binary tensor extension."""

import math
import struct
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from simdjson import Array

from dropneck.errors import RowError
from dropneck.server.failures import BodyError, quote
from dropneck.server.wire.json_text import Document, has_shape, numbers, plain

DATATYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype("?"),
    **{f"UINT{8 * size}": np.dtype(f"<u{size}") for size in (1, 2, 4, 8)},
    **{f"INT{8 * size}": np.dtype(f"<i{size}") for size in (1, 2, 4, 8)},
    **{f"FP{8 * size}": np.dtype(f"<f{size}") for size in (2, 4, 8)},
    "BYTES": np.dtype(object),
}
_LENGTH = struct.Struct("<I")


class _InputParameters(msgspec.Struct, frozen=True):
    binary_data_size: Annotated[int, msgspec.Meta(ge=0)] | None = None


class Input(msgspec.Struct, gc=False):
    name: str
    shape: Annotated[list[Annotated[int, msgspec.Meta(ge=1)]], msgspec.Meta(min_length=1, max_length=8)]
    datatype: str
    parameters: _InputParameters | None = None
    data: msgspec.Raw = msgspec.Raw()

    def __post_init__(self) -> None:
        if self.datatype not in DATATYPES:
            raise ValueError(f"The datatype is not one of {', '.join(DATATYPES)}")

    @property
    def binary_size(self) -> int | None:
        return self.parameters.binary_data_size if self.parameters else None


def read_tensor(tensor: Input, binary: memoryview | None) -> NDArray[Any]:
    """JSON gives float64 for a matrix of numbers, and otherwise the cells as they were written."""
    count = math.prod(tensor.shape)
    flat = _from_json(tensor, count) if binary is None else _from_binary(tensor, count, binary)
    if flat is None or flat.size != count:
        raise RowError(f"the data of {quote(tensor.name)} does not have the shape {tensor.shape}")
    return flat.reshape(tensor.shape)


def _from_json(tensor: Input, count: int) -> NDArray[Any] | None:
    with Document(bytes(tensor.data) or b"[]") as document:
        return _cells(document, tensor.shape, count)


def _cells(document: Document, nested: list[int], count: int) -> NDArray[Any] | None:
    data = document.root
    shape = nested if type(data) is Array and len(data) and type(data[0]) is Array else [count]
    # A lone column may hold category numbers of more digits than float64 keeps.
    if count > nested[0] and (array := numbers(data, shape, document.text)) is not None:
        return array
    if not has_shape(data, shape):
        return None
    cells = plain(data, shape)
    for _ in shape[1:]:
        cells = [cell for part in cells for cell in part]
    return np.fromiter(cells, object, count)


def _from_binary(tensor: Input, count: int, binary: memoryview) -> NDArray[Any] | None:
    dtype = DATATYPES[tensor.datatype]
    if tensor.datatype != "BYTES":
        return np.frombuffer(binary, dtype) if len(binary) == count * dtype.itemsize else None
    texts: list[str] = []
    position = 0
    try:
        while position < len(binary) and len(texts) < count:
            start = position + _LENGTH.size
            position = start + _LENGTH.unpack_from(binary, position)[0]
            texts.append(str(binary[start:position], "utf-8"))
    except (struct.error, UnicodeDecodeError):
        raise BodyError(f"{quote(tensor.name)} is not UTF-8 text with a 4-byte length before each") from None
    return np.array(texts, object) if position == len(binary) else None


def datatype_of(array: NDArray[Any]) -> str:
    return next((name for name, dtype in DATATYPES.items() if dtype == array.dtype), "BYTES")


def as_json(array: NDArray[Any]) -> object:
    return list(map(str, array)) if datatype_of(array) == "BYTES" else array.ravel()


def as_binary(array: NDArray[Any]) -> bytes:
    if datatype_of(array) != "BYTES":
        return array.tobytes()
    texts = (str(cell).encode() for cell in array)
    return b"".join(_LENGTH.pack(len(text)) + text for text in texts)
