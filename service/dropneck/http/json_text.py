"""Reading JSON with msgspec, in memory that is proportional to the text, and saying why it is broken.

msgspec builds no Python object for a part of the text that nobody asks for.
"""

import codecs
import math
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, TypedDict, TypeVar

import msgspec
import numpy as np

from dropneck.http import npy
from dropneck.http.errors import BodyError, TooLargeError

T = TypeVar("T")
Text = bytes | msgspec.Raw
Scalar = None | bool | int | float | str

MAX_VALUES = 4_000_000
MAX_DIMENSIONS = 8
CHUNK_BYTES = 2**19
"""The most text for one call of a parser, which takes many times as much memory and holds the GIL."""

_NESTED = re.compile(rb"\[\s*+\[")
_ORDINARY = rb'"[^"]*"?|[^"NI0-9-]+|-?[0-9]{1,18}(?:\.[0-9]+)?(?:[eE][+-]?[0-9]{1,2})?(?![0-9.eE])'
_NOT_FINITE = rb"NaN|-?Infinity|-?[0-9][0-9.eE+-]*+"
# One match takes at most 1,000 ordinary tokens, so other threads get the GIL and the stack stays small.
_TOKENS = re.compile(rb"(?:%b){1,1000}|(%b)(?=\s*(?:[,\]}]|\Z))" % (_ORDINARY, _NOT_FINITE))
_ADVICE = {
    "['‘’“”]": 'JSON takes only straight double quotes (")',
    r"(True|False|None)\b": "JSON spells these true, false and null",
    "//|/[*]|#": "JSON has no comments",
    r"(?!true|false|null)[^\W\d]": 'a name or a text needs double quotes (") around it',
}
"""Advice on a value that the parser refuses, by the pattern with which the value starts."""
_NEAR = 16  # bytes that a message quotes on each side of a fault


class SkippedObject(TypedDict):
    """Any object decodes to `{}`."""


_SkippedList = msgspec.defstruct("list", [], array_like=True, gc=False)  # named so that errors say "a list"


@cache
def nested(depth: int) -> Any:
    """The type of any JSON value that keeps `depth` levels of lists. Other containers lose their content."""
    return Scalar | SkippedObject | (list[nested(depth - 1)] if depth else _SkippedList)  # type: ignore[misc]


@cache
def _decoder(depth: int) -> Callable[[Text], Any]:
    return msgspec.json.Decoder(nested(depth)).decode


_split = msgspec.json.Decoder(list[msgspec.Raw] | Scalar | SkippedObject).decode


def admitted(body: bytes | memoryview) -> bytes:
    """The text without a byte order mark. Refuse too many values, which decide a parser's time and memory."""
    text = (body if isinstance(body, bytes) else body.tobytes()).removeprefix(codecs.BOM_UTF8)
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
    """Run a msgspec decoder. Broken JSON raises `BodyError`, and a wrong type raises `ValidationError`."""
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
    """Split a list into the texts of its elements. Any other value is decoded as `nested(0)`."""
    return decode(_split, text)


def decode_cells(text: Text, shape: Sequence[int]) -> Any:
    """Decode as `nested(len(shape))`. To save memory, a large list of another shape keeps only its length."""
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

    Python's `json.dumps` writes these although JSON has none. After this they are ignored in a dropped
    column, and refused with their row and column in a kept one.
    """
    without_escapes = text.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    tamed, done = bytearray(), 0
    while token := _TOKENS.match(without_escapes, done):  # if nothing matches, the JSON is broken
        part = text[done : token.end()]
        if token[1]:
            part = nan if part == b"NaN" else _finite(part)
        tamed += part
        done = token.end()
    return bytes(tamed) + text[done:]


def _finite(number: bytes) -> bytes:
    try:
        return number if math.isfinite(float(number)) else b"1e39"
    except ValueError:  # it is no number, which the parser will report
        return number


def chunks(text: memoryview, element_end: bytes) -> Iterator[bytes]:
    """Cut a list into lists of about `CHUNK_BYTES`, at commas after the pattern `element_end`.

    It does not parse. A cut inside an element gives a chunk that is not valid JSON, so the caller finds out.
    """
    between, opening, start = re.compile(element_end + b","), b"", 0
    while found := between.search(text, start + CHUNK_BYTES):
        yield b"".join((opening, text[start : found.end() - 1], b"]"))
        opening, start = b"[", found.end()
    yield b"".join((opening, text[start:]))


def _explain(text: bytes, error: Exception) -> str:
    if npy.is_npy(text):
        return "the body is an .npy file; send it with `Content-Type: application/x-npy`"
    if not text.strip():
        return "the body is empty; expected a JSON object"
    # `error` may give a position in the text from `tame_numbers`, whose numbers have other lengths.
    try:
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
    advice = found[1]
    if starts_value:
        advice = next((words for pattern, words in _ADVICE.items() if re.match(pattern, rest)), advice)
    return f"the body is not valid JSON at line {line}, column {column}, near {near!r}: {advice}"
