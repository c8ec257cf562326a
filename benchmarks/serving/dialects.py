"""How to ask each server for codes, and how to read its answer."""

import io
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
OCTETS = "application/octet-stream"


@dataclass(frozen=True)
class Dialect:
    path: str
    media_type: str
    write: Callable[[Array], bytes]
    read: Callable[[bytes], Array]


def json_lists(path: str, media_type: str = "application/json", **fields: object) -> Dialect:
    def write(rows: Array) -> bytes:
        return json.dumps({**fields, "inputs": rows.tolist()}).encode()

    return Dialect(path, media_type, write, _read_codes)


def json_objects(path: str, names: Sequence[str]) -> Dialect:
    def write(rows: Array) -> bytes:
        return json.dumps({"inputs": [dict(zip(names, row, strict=True)) for row in rows.tolist()]}).encode()

    return Dialect(path, "application/json", write, _read_codes)


def v2_json(path: str) -> Dialect:
    def write(rows: Array) -> bytes:
        tensor = {"name": "inputs", "shape": rows.shape, "datatype": "FP32", "data": rows.ravel().tolist()}
        return json.dumps({"inputs": [tensor]}).encode()

    return Dialect(
        path, "application/json", write, lambda body: np.array(json.loads(body)["outputs"][0]["data"])
    )


def raw_floats(path: str, media_type: str = OCTETS) -> Dialect:
    return Dialect(path, media_type, np.ndarray.tobytes, lambda body: np.frombuffer(body, np.float32))


def npy(path: str) -> Dialect:
    def write(rows: Array) -> bytes:
        stream = io.BytesIO()
        np.save(stream, rows)
        return stream.getvalue()

    return Dialect(path, "application/x-npy", write, lambda body: np.load(io.BytesIO(body)))


def _read_codes(body: bytes) -> Array:
    content = json.loads(body)
    return np.array(content["codes"] if isinstance(content, dict) else content)
