"""A JSON list of rows or codes to the model's input, for every form that `json_numbers` does not read."""

import re
import struct
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, TypedDict

import msgspec
import numpy as np

from dropneck.errors import RowError
from dropneck.http import json_text
from dropneck.http.json_numbers import pack_doubles
from dropneck.http.json_text import Scalar, Text
from dropneck.model.codes import Code
from dropneck.model.columns import type_name
from dropneck.model.inputs import EMPTY, Array, Inputs

_CELLS_AT_A_TIME = 100_000

_OBJECTS = re.compile(rb"\s*+\[\s*+\{")
_decode_vector = msgspec.json.Decoder(list[float]).decode


class RowReader:
    """Objects whose cells have the expected types are decoded together, which is 3 to 10 times as fast.

    Any other list is decoded row by row, so that an error can name its row and column.
    """

    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs
        self._vectors = {inputs.array_name: len(inputs.names)} if inputs.array_name else {}
        """The length of each vector that a row holds in one cell, by its column."""
        if inputs.window:
            self._vectors = dict.fromkeys(inputs.kept_names, inputs.window.samples)
        elif not inputs.is_numeric:
            self._vectors = {column.name: column.size for column in inputs.kept if column.kind == "vector"}

    # The decoders of objects have a field for each kept column, which takes long to build for a wide array.

    @cached_property
    def _decode_objects(self) -> Callable[[Text], list[Any]] | None:
        return _typed_decoder(self._inputs)

    @cached_property
    def _decode_object(self) -> Callable[[Text], Any]:
        cells = dict.fromkeys(self._inputs.kept_names, json_text.nested(0))
        cells |= dict.fromkeys(self._vectors, msgspec.Raw)
        return msgspec.json.Decoder(TypedDict("Row", cells, total=False)).decode  # type: ignore[operator]

    def read(self, text: Text, columns: Sequence[str] | None, admit: Callable[[int], None]) -> Array:
        """`admit` is told the number of rows before they are converted."""
        if _OBJECTS.match(text) and (array := self._typed_objects(text, admit)) is not None:
            return array
        rows, parts = _split(text, admit), []
        step = max(1, _CELLS_AT_A_TIME // self._inputs.row_shapes(columns or None)[0][0])
        for start in range(0, len(rows), step):
            chunk = [self._any_row(row, columns) for row in rows[start : start + step]]
            try:
                parts.append(self._inputs.read(chunk, columns))
            except RowError as error:
                raise error.after(start) from None
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def some_rows(self, text: Text, columns: Sequence[str] | None, wanted: Iterable[int]) -> list[Any]:
        """A list of all rows, of which only the `wanted` are decoded."""
        rows: list[Any] = json_text.split(text)
        for at in set(wanted):
            rows[at] = self._any_row(rows[at], columns)
        return rows

    def _any_row(self, text: msgspec.Raw, columns: Sequence[str] | None) -> Any:
        inputs = self._inputs
        if memoryview(text)[0] == ord("{"):
            row = json_text.decode(self._decode_object, text)
            for name, size in self._vectors.items():
                if name in row:
                    row[name] = json_text.decode_cells(row[name], [size])
            return row
        if not inputs.is_numeric and self._vectors:
            return json_text.decode_cells(text, [len(columns or inputs.names), max(self._vectors.values())])
        shapes = inputs.row_shapes(columns)
        return json_text.decode_cells(text, shapes[-1] if json_text.is_nested(text) else shapes[0])

    def _typed_objects(self, text: Text, admit: Callable[[int], None]) -> Array | None:
        inputs = self._inputs
        try:
            objects: list[Any] = []
            for chunk in json_text.chunks(memoryview(text), rb"\}\s*+"):
                if self._decode_objects is None or len(chunk) > 2 * json_text.CHUNK_BYTES:
                    return None
                objects += self._decode_objects(chunk)
            if not objects:
                return None
            admit(len(objects))
            rows = list(map(msgspec.structs.astuple, objects))
            if inputs.array_name:
                vectors = (_decode_vector(cell) if isinstance(cell, str) else cell for (cell,) in rows)
                return inputs.read(
                    np.frombuffer(pack_doubles(vectors, len(inputs.names))).reshape(len(rows), -1)
                )
        except (msgspec.DecodeError, UnicodeError, RecursionError, struct.error):
            return None
        if self._vectors or not inputs.is_numeric:
            return inputs.read(dict(zip(inputs.kept_names, zip(*rows, strict=True), strict=True)))
        try:
            array = np.frombuffer(pack_doubles(rows, len(inputs.kept_names))).reshape(len(rows), -1)
        except struct.error:
            array = np.array(rows, np.float64)  # this is slower, but reads a null as NaN
        return inputs.read(array, inputs.kept_names)


def read_codes(code: Code, text: Text, admit: Callable[[int], None]) -> Array:
    codes = [json_text.decode_cells(each, [code.dims]) for each in _split(text, admit)]
    for row, each in enumerate(codes):
        if isinstance(each, list) and len(each) > code.dims:
            raise RowError(f"this model's codes have at most {code.dims} values, not {len(each)}", row)
    return code.read(codes)


def _split(text: Text, admit: Callable[[int], None]) -> list[msgspec.Raw]:
    rows = json_text.split(text)
    if not isinstance(rows, list):
        raise RowError(f"expected a list of rows, got {type_name(rows)}; put one row in a list")
    if not rows:
        raise RowError(EMPTY)
    admit(len(rows))
    return rows


def _typed_decoder(inputs: Inputs) -> Callable[[Text], list[Any]] | None:
    """A decoder of a list of objects that skips every key but the kept columns, or the vector."""
    types: dict[str, Any]
    if inputs.array_name:
        types = {inputs.array_name: list[float] | str}
    elif inputs.window:
        types = dict.fromkeys(inputs.kept_names, list[float])
    elif inputs.is_numeric:
        types = dict.fromkeys(inputs.kept_names, float | None)
    else:
        by_kind = {"number": float | None, "vector": list[float] | str}
        types = {column.name: by_kind.get(column.kind, Scalar) for column in inputs.kept}
    names = {f"column{position}": name for position, name in enumerate(types)}
    try:
        row = msgspec.defstruct("Row", list(zip(names, types.values(), strict=True)), rename=names, gc=False)
    except ValueError:  # msgspec's structs take no key that JSON must escape
        return None
    return msgspec.json.Decoder(list[row]).decode  # type: ignore[valid-type]
