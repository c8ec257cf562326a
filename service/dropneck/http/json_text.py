"""Reading JSON in memory that is proportional to the text, and lists of numbers straight into arrays.

msgspec reads the structure, and builds no Python object for a part that nobody asks for. Its floats would
halve the speed of a large request, so simdjson reads lists of numbers wherever it can be installed.
"""

import codecs
import itertools
import math
import re
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, TypedDict, TypeVar

import msgspec
import numpy as np
import orjson
from numpy.typing import NDArray

from dropneck.http import npy
from dropneck.http.errors import BodyError, TooLargeError

try:
    import simdjson
except ModuleNotFoundError:  # it has no wheel for Python 3.14
    simdjson = None  # type: ignore[assignment]

T = TypeVar("T")
Text = bytes | msgspec.Raw
Scalar = None | bool | int | float | str

MAX_VALUES = 4_000_000
MAX_DIMENSIONS = 8
CHUNK_BYTES = 2**19
"""Of text in one call of a parser, which takes many times its memory and holds the GIL throughout."""

_OPENING = re.compile(rb"(?:\[\s*+){1,%d}" % MAX_DIMENSIONS)
_NESTED = re.compile(rb"\[\s*+\[")
_ORDINARY = rb'"[^"]*"?|[^"NI0-9-]+|-?[0-9]{1,18}(?:\.[0-9]+)?(?:[eE][+-]?[0-9]{1,2})?(?![0-9.eE])'
_WILD = rb"NaN|-?Infinity|-?[0-9][0-9.eE+-]*+"
# The bound on a run of ordinary tokens lets other threads in, and keeps the matcher's stack small.
_TOKENS = re.compile(rb"(?:%b){1,1000}|(%b)(?=\s*[,\]}])" % (_ORDINARY, _WILD))
_ADVICE = {
    "['‘’“”]": 'JSON takes only straight double quotes (")',
    r"(True|False|None)\b": "JSON spells these true, false and null",
    "//|/[*]|#": "JSON has no comments",
    r"(?!true|false|null)[^\W\d]": 'a name or a text needs double quotes (") around it',
}
"""By how a value starts that the parser refuses."""
_NEAR = 16  # bytes to each side of a fault


class SkippedObject(TypedDict):
    """Any object decodes to `{}`."""


_SkippedList = msgspec.defstruct("list", [], array_like=True, gc=False)  # errors call it "a list"


@cache
def nested(depth: int) -> Any:
    """The type of any JSON value that keeps `depth` levels of lists. Other containers lose their content."""
    return Scalar | SkippedObject | (list[nested(depth - 1)] if depth else _SkippedList)  # type: ignore[misc]


@cache
def _decoder(depth: int) -> Callable[[Text], Any]:
    return msgspec.json.Decoder(nested(depth)).decode


_split = msgspec.json.Decoder(list[msgspec.Raw] | Scalar | SkippedObject).decode


def admitted(text: bytes) -> bytes:
    """Without its byte order mark. It is refused by its values, which decide a parser's time and memory."""
    text = text.removeprefix(codecs.BOM_UTF8)
    if len(text) <= 2 * MAX_VALUES:
        return text
    letters = np.frombuffer(text, np.uint8)
    steps = (letters[start : start + CHUNK_BYTES] for start in range(0, len(text), CHUNK_BYTES))
    if sum(np.count_nonzero(step == mark) for step in steps for mark in b",[{") > MAX_VALUES:
        raise TooLargeError(
            f"a JSON body holds at most about {MAX_VALUES:,} values; send fewer rows, or use .npy"
        )
    return text


def decode(decoder: Callable[[Text], T], text: Text, nan: bytes = b"1e39") -> T:
    """Run a msgspec decoder. JSON that is whole but of the wrong type still raises its `ValidationError`."""
    try:
        try:
            return decoder(text)
        except msgspec.DecodeError as error:
            if isinstance(error, msgspec.ValidationError) and "out of range" not in str(error):
                raise
        return decoder(tame_numbers(bytes(text), nan))
    except msgspec.ValidationError:
        raise
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BodyError(_explain(bytes(text), error)) from None
    except RecursionError:
        raise BodyError("the JSON is nested too deeply") from None


def split(text: Text) -> Any:
    """A list as the texts of its elements. Anything else is as in `nested(0)`."""
    return decode(_split, text)


def decode_cells(text: Text, shape: Sequence[int]) -> Any:
    """As `nested(len(shape))`, except that a large list of another shape keeps only its length."""
    if len(text) <= CHUNK_BYTES or not shape:
        return decode(_decoder(len(shape)), text)
    parts = split(text)
    if isinstance(parts, list):
        for at, part in enumerate(parts):
            parts[at] = decode_cells(part, shape[1:]) if len(parts) == shape[0] else None
    return parts


def is_nested(text: Text) -> bool:
    return _NESTED.match(memoryview(text)) is not None


def tame_numbers(text: bytes, nan: bytes = b"1e39") -> bytes:
    """Spell NaN as `nan`, and Infinity and numbers beyond float64 as 1e39, which is beyond float32.

    Python's `json.dumps` writes these although JSON has none. Once tamed they are ignored in a dropped
    column, and refused with their row and column in a kept one.
    """
    without_escapes = text.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    tamed, done = bytearray(), 0
    while token := _TOKENS.match(without_escapes, done):  # where nothing matches, the text is broken anyway
        part = text[done : token.end()]
        if token[1]:
            with suppress(ValueError):
                part = nan if part == b"NaN" else part if math.isfinite(float(part)) else b"1e39"
        tamed += part
        done = token.end()
    return bytes(tamed) + text[done:]


def read_numbers(text: bytes, start: int, end: int) -> NDArray[np.float64] | None:
    """The list from `start` to `end` as an array, if it is rectangular and holds only numbers."""
    if end - start <= CHUNK_BYTES:
        return _parse_numbers(text[start:end])
    if not (opening := _OPENING.match(text, start)):
        return None
    parts: list[NDArray[np.float64]] = []
    for chunk in chunks(memoryview(text)[start:end], rb"\]\s*+" * (opening[0].count(b"[") - 1)):
        part = _parse_numbers(chunk)
        if part is None or (parts and part.shape[1:] != parts[0].shape[1:]):
            return None
        parts.append(part)
    return np.concatenate(parts)


def chunks(text: memoryview, element_end: bytes) -> Iterator[bytes]:
    """A list as lists of about `CHUNK_BYTES`, cut at commas after the pattern `element_end`.

    It does not parse. A cut inside an element gives a chunk that is no JSON, so the caller finds out.
    """
    between, opening, start = re.compile(element_end + b","), b"", 0
    while found := between.search(text, start + CHUNK_BYTES):
        yield b"".join((opening, text[start : found.end() - 1], b"]"))
        opening, start = b"[", found.end()
    yield b"".join((opening, text[start:]))


def _parse_numbers(text: bytes) -> NDArray[np.float64] | None:
    try:
        root: Any = simdjson.Parser().parse(text) if simdjson else _load_numbers(text)
        kind, shape, lists, brackets = type(root), [len(root)], [root], 1
        while type(lists[0][0]) is kind and len(shape) < MAX_DIMENSIONS:
            lists = [inner for outer in lists for inner in outer]
            (width,) = set(map(kind.__len__, lists))  # which raises if they differ, or one is no list
            shape.append(width)
            brackets += len(lists)
        if _has_more_brackets(text, brackets):  # simdjson would flatten a list that stands for a number
            return None
        flat = root.as_buffer(of_type="d") if simdjson else pack_doubles(lists, shape[-1])
        return np.ndarray(shape, np.float64, flat)
    except (ValueError, TypeError, LookupError, AttributeError, RuntimeError, struct.error):
        return None


def _load_numbers(text: bytes) -> Any:
    if any(letter in text for letter in b'"{ul'):  # `struct` would take true and false for numbers
        raise ValueError("not only numbers")
    return orjson.loads(text)


def pack_doubles(rows: Any, width: int) -> bytes:
    """Three times as fast as `np.array`. It raises `struct.error` for another width, or for `None`."""
    return b"".join(itertools.starmap(struct.Struct(f"{width}d").pack, rows))


def _has_more_brackets(text: bytes, expected: int) -> bool:
    position = -1
    for _ in range(expected + 1):  # `find` is vectorised, and `count` is not: 16 times as fast on long rows
        position = text.find(b"[", position + 1)
        if position < 0:
            return False
    return True


def _explain(text: bytes, error: Exception) -> str:
    if text.startswith(npy.MAGIC):
        return "the body is an .npy file; send it with `Content-Type: application/x-npy`"
    if not text.strip():
        return "the body is empty; expected a JSON object"
    try:  # `error` may count the bytes of the tamed text, whose numbers have other lengths
        msgspec.json.decode(text.replace(b"NaN", b"111").replace(b"Infinity", b"11111111"), type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError) as own:
        error = own
    problem = str(error).removeprefix("JSON is malformed: ")
    if "truncated" in problem:
        return "the body is not valid JSON: it ends too soon, so a closing bracket or quote is missing"
    found = re.fullmatch(r"(.*) \(byte (\d+)\)", problem)
    if not found or b"\0" in text[:4]:  # as in UTF-16
        return f"the body is not valid JSON in UTF-8: {problem}"
    at = int(found[2])
    start = text.rfind(b"\n", 0, at) + 1
    line, column = text.count(b"\n", 0, at) + 1, len(text[start:at].decode(errors="ignore")) + 1
    near = " ".join(text[max(0, at - _NEAR) : at + _NEAR].decode(errors="ignore").split())
    rest = text[at : at + _NEAR].decode(errors="ignore")
    starts_value = text[max(0, at - _NEAR) : at].rstrip()[-1:] in b"[{,:"
    advice = next((own for sign, own in _ADVICE.items() if starts_value and re.match(sign, rest)), found[1])
    return f"the body is not valid JSON at line {line}, column {column}, near {near!r}: {advice}"
