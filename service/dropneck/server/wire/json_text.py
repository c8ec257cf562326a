"""JSON text as simdjson's lazy values, and lists of numbers as arrays.

Nothing here builds Python objects for a part of the document that nobody asks for, so memory stays
proportional to the body whatever it holds.
"""

import math
import re
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
import simdjson
from numpy.typing import NDArray
from simdjson import Array, Object

from dropneck.server.failures import BodyError
from dropneck.server.wire import npy
from dropneck.server.wire.limits import admit_values

TOO_DEEP = "the JSON is nested too deeply; the limit is about 1,000 levels"

_LARGEST_REUSED = 8 * 2**20  # a parser keeps the buffers of the largest text that it has read
_STAND_INS: dict[type, object] = {Array: [], Object: {}}
_ORDINARY = rb'"[^"]*"?|[^"NI0-9-]+|-?[0-9]{1,18}(?:\.[0-9]+)?(?:[eE][+-]?[0-9]{1,2})?(?![0-9.eE])'
_WILD = rb"NaN|-?Infinity|-?[0-9][0-9.eE+-]*+"
# The bound on a run of ordinary tokens lets other threads in, and keeps the matcher's stack small.
_TOKENS = re.compile(rb"(?:%b){1,1000}|(%b)(?=\s*[,\]}])" % (_ORDINARY, _WILD))

_idle_parsers: list[simdjson.Parser] = []


class Document:
    """`root` is valid inside the `with` block only, since the next document reuses its buffers."""

    def __init__(self, text: bytes) -> None:
        admit_values(text)
        try:
            self._parser = _idle_parsers.pop()
        except IndexError:
            self._parser = simdjson.Parser()
        self.text = text
        self.root: Any
        try:
            self.root = self._parser.parse(text)
        except (ValueError, RuntimeError) as error:
            self.root = self._parse_leniently(str(error))

    def __enter__(self) -> "Document":
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        del self.root
        # A traceback holds on to values, and a parser refuses new text while any of its values lives.
        if failure is None and len(self.text) <= _LARGEST_REUSED:
            _idle_parsers.append(self._parser)

    def _parse_leniently(self, complaint: str) -> Any:
        if complaint.startswith("DEPTH_ERROR"):
            raise BodyError(TOO_DEEP)
        self.text = tame_numbers(self.text)
        try:
            return self._parser.parse(self.text)
        except (ValueError, RuntimeError):
            raise BodyError(_explain(self.text)) from None


def tame_numbers(text: bytes) -> bytes:
    """Spell NaN, Infinity and numbers beyond 64 bits as plain floats, with 1e308 for what is not finite.

    Python's `json.dumps` writes these although JSON has none. Once tamed they are ignored in a dropped
    column, and refused with their row and column in a kept one.
    """
    without_escapes = text.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    tamed, done = bytearray(), 0
    while token := _TOKENS.match(without_escapes, done):  # where nothing matches, the text is broken anyway
        tamed += _tame(token[1]) if token[1] else text[done : token.end()]
        done = token.end()
    return bytes(tamed) + text[done:]


def _tame(token: bytes) -> bytes:
    try:
        number = float(token)
    except ValueError:
        return token
    if not math.isfinite(number):
        return b"1e308"
    return token if abs(number) < 2**63 else b"%a" % number


def _explain(text: bytes) -> str:
    if text.startswith(npy.MAGIC):
        return "the body is an .npy file; send it with `Content-Type: application/x-npy`"
    if not text.strip():
        return "the body is empty; expected a JSON object"
    try:
        msgspec.json.decode(text, type=msgspec.Raw)  # unlike simdjson, it says where
    except msgspec.DecodeError as error:
        return f"the body is not valid JSON in UTF-8: {str(error).removeprefix('JSON is malformed: ')}"
    except RecursionError:
        return TOO_DEEP
    return "the body is not valid JSON in UTF-8"


def numbers(value: Array, shape: Sequence[int], text: bytes, other_brackets: int = 0) -> NDArray[Any] | None:
    """`value` as a float64 array, if it is exactly lists of numbers in this shape.

    simdjson flattens whatever it finds, so the lengths are checked here, and counting the `[` in `text`
    shows that no list hides where a number should be. `other_brackets` are those outside `value`.
    """
    lists = 1
    for size in shape[-2::-1]:
        lists = 1 + size * lists
    if not has_shape(value, shape) or _has_more_brackets(text, lists + other_brackets):
        return None
    try:
        return np.frombuffer(value.as_buffer(of_type="d")).reshape(shape)
    except (TypeError, ValueError):
        return None


def has_shape(value: object, shape: Sequence[int]) -> bool:
    if type(value) is not Array or len(value) != shape[0]:
        return False
    if len(shape) == 2:
        return {len(part) if type(part) is Array else -1 for part in value} == {shape[1]}
    return len(shape) == 1 or all(has_shape(part, shape[1:]) for part in value)


def _has_more_brackets(text: bytes, expected: int) -> bool:
    position = -1
    for _ in range(expected + 1):  # `find` is vectorised, and `count` is not: 16 times as fast on long rows
        position = text.find(b"[", position + 1)
        if position < 0:
            return False
    return True


def plain(value: object, shape: Sequence[int]) -> Any:
    """`value` as Python lists, as far as it has this shape. Anything else keeps only its type or length."""
    if type(value) is not Array or not shape:
        return _STAND_INS.get(type(value), value)
    if len(value) != shape[0]:
        return [None] * len(value)
    if len(shape) == 1:
        return [_STAND_INS.get(type(cell), cell) for cell in value]
    return [plain(part, shape[1:]) for part in value]
