"""A JSON list of rows to the encoder's tensor.

Lists of numbers and objects of the right types each have a fast route to `Inputs.read`. Everything else goes
there as plain Python rows, which is also how an error finds its row and column.
"""

import itertools
import struct
from collections.abc import Sequence
from typing import Any, TypedDict

import msgspec
import numpy as np
from simdjson import Array, Object

from dropneck.errors import RowError
from dropneck.model.columns import OUT_OF_RANGE, NumberColumn
from dropneck.model.preprocessing import Array as Tensor
from dropneck.model.preprocessing import Inputs
from dropneck.server.failures import BodyError
from dropneck.server.wire.json_text import TOO_DEEP, numbers, plain

_CELLS_AT_A_TIME = 100_000
_Scalar = None | bool | int | float | str


class _AnyObject(TypedDict):
    """Decodes any object to `{}`, and `_AnyList` any list to a token whose type is called "list"."""


_AnyList = msgspec.defstruct("list", [], array_like=True)


class RowReader:
    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs
        self._typed_objects = _typed_objects(inputs)
        self._doubles = struct.Struct(f"{len(inputs.kept)}d")
        cells = dict.fromkeys(inputs.kept_names, _Scalar | _AnyObject | _AnyList)
        self._any_object = msgspec.json.Decoder(TypedDict("Row", cells, total=False))  # type: ignore[operator]

    def read(self, rows: Array, columns: Sequence[str] | None, text: bytes) -> Tensor:
        """`rows` is the non-empty `inputs` of the request whose whole body is `text`."""
        try:
            first: object = rows[0]
            tensor = self._objects(text) if type(first) is Object else self._lists(rows, columns, text)
            return self._any_rows(rows, columns) if tensor is None else tensor
        except RecursionError:
            raise BodyError(TOO_DEEP) from None
        except RowError as error:
            if error.problem != OUT_OF_RANGE or self._inputs.source != "table":
                raise
            raise RowError(f"{OUT_OF_RANGE}, or null for a missing value", error.row, error.column) from None

    def _lists(self, rows: Array, columns: Sequence[str] | None, text: bytes) -> Tensor | None:
        if not self._inputs.is_numeric:
            return None
        shape = (len(rows), *self._row_shape(rows[0], columns))
        array = numbers(rows, shape, text, _brackets_in(columns, text))
        return None if array is None else self._inputs.read(array, columns)

    def _objects(self, text: bytes) -> Tensor | None:
        if self._typed_objects is None:
            return None
        try:
            rows = list(map(msgspec.structs.astuple, self._typed_objects.decode(text).inputs))
        except msgspec.DecodeError:
            return None
        inputs = self._inputs
        if not inputs.is_numeric:
            return inputs.read(dict(zip(inputs.kept_names, zip(*rows, strict=True), strict=True)))
        try:
            array = np.frombuffer(b"".join(itertools.starmap(self._doubles.pack, rows)))
        except struct.error:  # a null, which numpy reads as NaN, at a third of the speed
            array = np.array(rows, np.float64)
        return inputs.read(array.reshape(len(rows), -1), inputs.kept_names)

    def _any_rows(self, rows: Array, columns: Sequence[str] | None) -> Tensor:
        step = max(1, _CELLS_AT_A_TIME // len(columns or self._inputs.names))
        remaining, parts = iter(rows), []
        for start in range(0, len(rows), step):
            chunk = [self._plain(row, columns) for row in itertools.islice(remaining, step)]
            try:
                parts.append(self._inputs.read(chunk, columns))
            except RowError as error:
                row = None if error.row is None else start + error.row
                raise RowError(error.problem, row, error.column) from None
        return np.concatenate(parts)

    def _plain(self, row: object, columns: Sequence[str] | None) -> Any:
        if type(row) is Object:
            return self._any_object.decode(row.mini)
        return plain(row, self._row_shape(row, columns))

    def _row_shape(self, row: object, columns: Sequence[str] | None) -> tuple[int, ...]:
        if columns is not None:
            return (len(columns),)
        if self._inputs.shape and type(row) is Array and len(row) and type(row[0]) is Array:
            return self._inputs.shape
        return (len(self._inputs.names),)


def _typed_objects(inputs: Inputs) -> msgspec.json.Decoder[Any] | None:
    """A decoder of whole requests that skips every key but the kept columns."""
    names = {f"column{position}": name for position, name in enumerate(inputs.kept_names)}
    types = [float | None if isinstance(column, NumberColumn) else _Scalar for column in inputs.kept]
    try:
        row = msgspec.defstruct("Row", list(zip(names, types, strict=True)), rename=names, gc=False)
    except ValueError:  # msgspec's structs take no key that JSON must escape
        return None
    return msgspec.json.Decoder(msgspec.defstruct("Request", [("inputs", list[row])]))  # type: ignore[valid-type]


def _brackets_in(columns: Sequence[str] | None, text: bytes) -> int:
    """The `[` that `columns` puts in the text. Too low a count is safe: it leads to the general route."""
    if columns is None:
        return 0
    in_names = "".join(columns).count("[")
    return 1 if in_names and b"\\u005" in text else 1 + in_names
