"""The third stage: the kinds of code, and the passage between a code's float and packed forms."""

import base64
from collections.abc import Sequence
from operator import not_
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat, model_validator

from dropneck.errors import OptionError, RowError
from dropneck.model.columns import LARGEST, OUT_OF_RANGE, type_name
from dropneck.model.record import Record

FloatCodes = NDArray[np.float32]
PackedCodes = NDArray[np.uint8]
Codes = NDArray[Any] | Sequence[Any]
CodeFormat = Literal["float", "packed"]
Distance = Literal["cosine", "dot", "l2"]
Metric = Literal[Distance, "hamming"]

_NOT_PACKED = "this model's code is not quantised, so it has no packed form and no choice of bytes"


class Quantiser(Record):
    """value = low + step · level, for the levels 0 to 2^bits − 1.

    An imported encoder's values each have a scale of their own, so each has its own `low` and `step`.
    """

    low: float | tuple[float, ...]
    step: PositiveFloat | tuple[PositiveFloat, ...]
    signed: bool = Field(
        False, exclude_if=not_, description="Whether each byte holds level − 128 as an int8."
    )

    @property
    def arrays(self) -> tuple[FloatCodes, FloatCodes]:
        return np.array(self.low, np.float32), np.array(self.step, np.float32)

    def values(self, levels: NDArray[Any]) -> FloatCodes:
        low, step = self.arrays
        return levels.astype(np.float32) * step + low


class _Code(Record):
    """A kind that has a packed form lists its `widths`, and either defines `unpack` or is decoded from it."""

    decoded_from: ClassVar[CodeFormat] = "float"
    """What the decoder takes. If that is the packed code, the float code is the decoder's output."""

    kind: str
    dims: int = Field(gt=0, description="Values in the widest float code.")
    bits: int = Field(gt=0, description="Bits a value (1 to 8, or 32 for a float), or 8 for a codebook.")
    bytes: int = Field(gt=0, description="Bytes a row in the widest code.")
    widths: tuple[int, ...] = Field((), description="The sizes in bytes at which packed codes are served.")
    quantiser: Quantiser | None = None
    metric: Metric | None = Field(None, description="How to compare two float codes.")

    @property
    def distance(self) -> Distance | None:
        """The distance between rows that the code was fitted to preserve. Only a codebook code has one."""
        return None

    @property
    def is_signed(self) -> bool:
        return bool(self.quantiser and self.quantiser.signed)

    @property
    def layout(self) -> str:
        return f"{self.dims} × {self.bits} bits"

    def dims_at(self, bytes: int) -> int:
        """Values in the float code of this width."""
        return min(self.dims, bytes * 8 // self.bits)

    def unpack(self, packed: PackedCodes) -> FloatCodes:
        """(rows, bytes) at one of the `widths` to (rows, dims at that width)."""
        raise RowError(_NOT_PACKED)

    def width(self, format: CodeFormat, bytes: int | None) -> int:
        """How many of the encoder's output columns make the code that was asked for."""
        if format not in ("float", "packed"):
            raise OptionError("the format is 'float' or 'packed'")
        if format == "float" and bytes is None:
            return self.dims
        size = self.bytes if bytes is None else bytes
        if not self.widths:
            raise OptionError(_NOT_PACKED)
        if size not in self.widths:
            raise OptionError(f"this model's codes have {choice(self.widths)} bytes, not {size}")
        return size if format == "packed" else self.dims_at(size)

    def stacked(self, codes: Codes) -> NDArray[Any]:
        """One code a row: `uint8` if they are packed. Signed ones may come as `int8`."""
        array = np.asarray(codes) if isinstance(codes, np.ndarray) else _stack(codes)
        if array.ndim != 2 or not len(array):
            raise RowError(f"expected one code a row and at least one row, got the shape {array.shape}")
        return array.view(np.uint8) if self.is_signed and array.dtype == np.int8 else array

    def read(self, codes: Codes) -> NDArray[Any]:
        """What `Runtime.run` takes: (rows, dims), with zeros after the end of a shorter code.

        Codes that are decoded from their packed form stay packed.

        Packed codes are a `uint8` array or a sequence of `bytes` or base64; anything else holds float codes.
        """
        array = self.stacked(codes)
        if self.is_signed and array.dtype.kind in "fi" and array.any() and (array == array.round()).all():
            raise RowError("these look like the model's packed codes; give those as int8, or as bytes")
        if array.dtype != np.uint8:
            return self.pad(self._checked(array))
        if self.widths and array.shape[1] not in self.widths:
            raise RowError(f"expected codes of {choice(self.widths)} bytes, got {array.shape[1]}", 0)
        return np.ascontiguousarray(array) if self.decoded_from == "packed" else self.pad(self.unpack(array))

    def pad(self, codes: FloatCodes) -> FloatCodes:
        if codes.shape[1] == self.dims:
            return codes
        padded = np.zeros((len(codes), self.dims), np.float32)
        padded[:, : codes.shape[1]] = codes
        return padded

    def _checked(self, array: NDArray[Any]) -> FloatCodes:
        if array.dtype.kind not in "fi":
            raise RowError(f"float codes are numbers and packed codes are uint8, not {array.dtype}")
        sizes = sorted({self.dims_at(width) for width in self.widths}) or [self.dims]
        if array.shape[1] not in sizes:
            raise RowError(f"expected codes of {choice(sizes)} values, got {array.shape[1]}", 0)
        usable = (np.abs(array) <= np.float64(LARGEST)).all(axis=1)
        if not usable.all():
            raise RowError(OUT_OF_RANGE, int(usable.argmin()))
        return np.ascontiguousarray(array, dtype=np.float32)


class FloatCode(_Code):
    """One float32 for each kept column, or for each output of an imported encoder."""

    kind: Literal["float"] = "float"

    @classmethod
    def of(cls, dims: int) -> Self:
        return cls(dims=dims, bits=32, bytes=4 * dims)


class ScalarCode(_Code):
    """A packed code is a stream of bits, lowest bit of each byte first; value i starts at bit i · `bits`."""

    kind: Literal["scalar"] = "scalar"
    quantiser: Quantiser

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.bytes != -(-self.dims * self.bits // 8):
            raise ValueError("dims, bits and bytes disagree")
        if self.bits > 8 or self.widths[-1:] != (self.bytes,):
            raise ValueError("a scalar code has at most 8 bits a value, and `bytes` as its last width")
        if {each.shape for each in self.quantiser.arrays} not in ({()}, {(self.dims,)}):
            raise ValueError("a quantiser has one `low` and `step`, or one for each value")
        if self.quantiser.signed and self.bits != 8:
            raise ValueError("only a code of 8 bits a value can be signed")
        return self

    def unpack(self, packed: PackedCodes) -> FloatCodes:
        dims = self.dims_at(packed.shape[1])
        stream = np.unpackbits(packed, axis=1, count=dims * self.bits, bitorder="little")
        levels = stream.reshape(len(packed), dims, self.bits) @ (1 << np.arange(self.bits, dtype=np.uint8))
        return self.quantiser.values(levels ^ 128 if self.quantiser.signed else levels)


class CodebookCode(_Code):
    """Byte i names one of the 256 vectors of codebook i. At any width, the float code is the rebuilt row."""

    decoded_from: ClassVar[CodeFormat] = "packed"

    kind: Literal["codebook"] = "codebook"
    quantiser: None = None
    metric: Distance

    @classmethod
    def of(cls, dims: int, bytes: int, distance: Distance) -> Self:
        return cls(dims=dims, bits=8, bytes=bytes, widths=tuple(range(1, bytes + 1)), metric=distance)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (
            self.bits != 8
            or self.widths != tuple(range(1, len(self.widths) + 1))
            or len(self.widths) != self.bytes
        ):
            raise ValueError("a codebook code has 8 bits a codebook, and every width up to `bytes`")
        return self

    @property
    def distance(self) -> Distance:
        return self.metric

    @property
    def layout(self) -> str:
        return f"{self.bytes} × 256 codebook entries"

    def dims_at(self, bytes: int) -> int:
        return self.dims


Code = Annotated[FloatCode | ScalarCode | CodebookCode, Field(discriminator="kind")]


def choice(sizes: Sequence[int], joint: str = " or ") -> str:
    """Ascending sizes in words, such as `2 or 4 or 8`, or `1 to 8` if they are consecutive."""
    is_run = len(sizes) > 2 and sizes[-1] - sizes[0] == len(sizes) - 1
    return f"{sizes[0]} to {sizes[-1]}" if is_run else joint.join(map(str, sizes))


def _stack(codes: Sequence[Any]) -> NDArray[Any]:
    if isinstance(codes, str | bytes) or not isinstance(codes, Sequence) or not codes:
        raise RowError("expected a list of codes, with at least one")
    rows = [_one_code(code, index) for index, code in enumerate(codes)]
    for index, row in enumerate(rows):
        if row.shape != rows[0].shape or row.dtype != rows[0].dtype:
            raise RowError("this code differs from the first in length or form", index)
    return np.stack(rows)


def _one_code(code: object, index: int) -> NDArray[Any]:
    if isinstance(code, str):
        try:
            code = base64.b64decode(code, validate=True)
        except ValueError:
            raise RowError("a packed code is base64 text, as /encode returns it", index) from None
    if isinstance(code, bytes):
        return np.frombuffer(code, np.uint8)
    if isinstance(code, np.ndarray):
        return code
    if not isinstance(code, list | tuple):
        raise RowError(f"a code is a list of numbers or packed bytes, not {type_name(code)}", index)
    for value in code:
        if isinstance(value, bool) or not isinstance(value, int | float | np.floating):
            raise RowError(f"a float code holds numbers, not {type_name(value)}", index)
        if not -LARGEST <= value <= LARGEST:
            raise RowError(OUT_OF_RANGE, index)
    return np.array(code, dtype=np.float64)
