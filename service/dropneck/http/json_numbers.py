"""A JSON list of numbers, or of lists of them, straight into an array.

simdjson does that without a Python object for each number, in half of msgspec's time. It has no wheel for
Python 3.14, where msgspec takes its place.
"""

import itertools
import re
import struct
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from dropneck.http import json_text

try:
    import simdjson
except ModuleNotFoundError:
    simdjson = None  # type: ignore[assignment]

_MAX_MSGSPEC_BYTES = 2**20
_OPENING = re.compile(rb"(?:\[\s*+){1,%d}" % json_text.MAX_DIMENSIONS)


def read_numbers(text: bytes) -> NDArray[np.float64] | None:
    """The list as an array, or `None` unless it is rectangular and holds only numbers."""
    try:
        if simdjson and _is_one_row(text):
            root: Any = simdjson.Parser().parse(text)
            return np.frombuffer(root.as_buffer(of_type="d"))[None] if len(root[0]) else None
        return _read_lists(text)
    except (ValueError, TypeError, RuntimeError, msgspec.DecodeError):
        return None


def pack_doubles(rows: Iterable[Sequence[float]], width: int) -> bytes:
    """Three times as fast as `np.array`. It raises `struct.error` for another width, or for `None`."""
    return b"".join(itertools.starmap(struct.Struct(f"{width}d").pack, rows))


def _is_one_row(text: bytes) -> bool:
    """Most requests have one row. Its shape needs no check, which would add a tenth to the parser's time."""
    is_short = len(text) <= json_text.CHUNK_BYTES
    return is_short and text[:2] == b"[[" and text[-2:] == b"]]" and text.find(b"[", 2) < 0


def _read_lists(text: bytes) -> NDArray[np.float64] | None:
    if not (opening := _OPENING.match(text)):
        return None
    depth = opening[0].count(b"[")
    if len(text) <= json_text.CHUNK_BYTES:
        return _parse(text, depth)
    parts: list[NDArray[np.float64]] = []
    for chunk in json_text.chunks(memoryview(text), rb"\]\s*+" * (depth - 1)):
        if not simdjson and len(chunk) > _MAX_MSGSPEC_BYTES:
            return None  # one long row cannot be cut, and msgspec could hold the GIL for many seconds on it
        part = _parse(chunk, depth)
        if part is None or (parts and part.shape[1:] != parts[0].shape[1:]):
            return None
        parts.append(part)
    return np.concatenate(parts)


def _parse(text: bytes, depth: int) -> NDArray[np.float64] | None:
    root: Any = simdjson.Parser().parse(text) if simdjson else _decoder(depth)(text)
    shape, lists, list_count = [len(root)], [root], 1
    while len(shape) < depth:
        lists = [*itertools.chain(*lists)]
        (width,) = set(map(len, lists))  # this raises an error if the lengths differ
        shape.append(width)
        list_count += len(lists)
    # simdjson flattens whatever it finds, even a list that stands where a number should.
    if not shape[-1] or _has_more_lists(text, list_count):
        return None
    flat = root.as_buffer(of_type="d") if simdjson else pack_doubles(lists, shape[-1])
    return np.ndarray(shape, np.float64, flat)


@cache
def _decoder(depth: int) -> Callable[[bytes], Any]:
    kind: Any = float
    for _ in range(depth):
        kind = list[kind]
    return msgspec.json.Decoder(kind).decode


def _has_more_lists(text: bytes, expected: int) -> bool:
    """On long rows, calling `find` for each bracket is 16 times as fast as one call of `count`."""
    position = 0
    while expected and (position := text.find(b"[", position + 1)) > 0:
        expected -= 1
    return not expected
