"""A million good and bad requests to the demos, with every answer checked and the memory watched.

python -m benchmarks.serving.soak
"""

import argparse
import asyncio
import base64
import io
import json
import os
import random
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import orjson
import uvloop

from benchmarks.serving import dialects
from benchmarks.serving.dialects import Array
from benchmarks.serving.process import LOAD_CORE, Server, dropneck_command, free_port, running
from dropneck import Model
from dropneck.engine.repository import demo_folder
from dropneck.errors import DataWarning

_CONNECTIONS = 32
_STAGES = 10
_NPY = "Content-Type: application/x-npy\r\nAccept: application/x-npy\r\n"


@dataclass
class Request:
    message: bytes
    status: int
    is_right: Callable[[bytes], bool]
    checked: set[bytes] = field(default_factory=set)
    """Replies that were found right, so that the client need not be slower than the server."""

    def accepts(self, status: int, body: bytes) -> bool:
        if status == self.status and body not in self.checked and self.is_right(body):
            self.checked.add(body)
        return status == self.status and body in self.checked


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=1_000_000)
    total = parser.parse_args().requests
    warnings.simplefilter("ignore", DataWarning)  # the rows are random, and so unlike those of training
    generator = np.random.default_rng(0)
    models = [Model.load(demo_folder() / name) for name in ("wine", "digits")]
    sizes = [1] * 150 + [2, 3, 7, 20] * 12 + [300, 1000]
    requests = [
        each for size in sizes for model in models for each in _requests(model, _rows(model, size, generator))
    ]
    port = free_port()
    os.sched_setaffinity(0, [LOAD_CORE])
    with running(dropneck_command(None, port), port) as server:
        uvloop.run(_soak(server, requests, total))
        print(f"Idle afterwards: {server.idle_share(10):.2%} of a core")


async def _soak(server: Server, requests: list[Request], total: int) -> None:
    outcomes: Counter[str] = Counter()
    start, choices = time.perf_counter(), random.Random(0).choices
    for _ in range(_STAGES):
        stage = iter(choices(requests, k=total // _STAGES))
        await asyncio.gather(*(_converse(server.port, stage, outcomes) for _ in range(_CONNECTIONS)))
        progress = f"{outcomes.total():>9,} requests, {time.perf_counter() - start:4.0f} s"
        print(f"{progress}, {server.megabytes():.1f} MB, {outcomes['wrong']} wrong", flush=True)
    print(dict(sorted(outcomes.items())))


async def _converse(port: int, requests: Iterator[Request], outcomes: Counter[str]) -> None:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    for request in requests:
        writer.write(request.message)
        head = await reader.readuntil(b"\r\n\r\n")
        body = await reader.readexactly(int(head.partition(b"content-length: ")[2].partition(b"\r")[0]))
        status = int(head[9:12])
        outcomes[str(status) if request.accepts(status, body) else "wrong"] += 1
    writer.close()


def _rows(model: Model, size: int, generator: np.random.Generator) -> Array:
    kept: Any = model.manifest.inputs.kept
    return generator.uniform([each.low for each in kept], [each.high for each in kept], (size, len(kept)))


def _requests(model: Model, rows: Array) -> Iterator[Request]:
    names, codes = model.kept_columns, model.encode(rows, columns=model.kept_columns)
    probabilities = model.decode(codes).probabilities
    lists = {"model": model.name, "columns": names, "inputs": rows.tolist()}
    objects = [dict(zip(names, row, strict=True)) for row in rows.tolist()]
    yield Request(_post("/encode", lists), 200, partial(_holds, "codes", codes))
    yield Request(
        _post("/predict", {"model": model.name, "inputs": objects}),
        200,
        partial(_holds, "probabilities", probabilities),
    )
    binary = _post(f"/encode?model={model.name}&columns=kept", dialects.npy("").write(rows), _NPY)
    yield Request(binary, 200, lambda body: _agree(np.load(io.BytesIO(body)), codes))
    sent = codes.tolist()
    if model.manifest.code.quantiser:
        sent = [
            base64.b64encode(code).decode() for code in model.encode(rows, columns=names, format="packed")
        ]
    yield Request(
        _post("/predict", {"model_id": model.model_id, "codes": sent}),
        200,
        partial(_holds, "probabilities", probabilities),
    )
    bad = random.Random(rows.tobytes())
    cell = bad.choice([float("nan"), 1e39, True, "1.5", [1]])
    at_fault = {"row": len(rows) - 1, "column": bad.choice(names)}
    spoiled = [*objects[:-1], {**objects[-1], at_fault["column"]: cell}]
    yield Request(_post("/predict", {"model": model.name, "inputs": spoiled}), 422, partial(_names, at_fault))
    status, body = bad.choice(
        [
            (400, json.dumps(lists).encode()[:-2]),
            (404, {**lists, "model": "absent"}),
            (409, {"model_id": "0" * 16, "codes": sent}),
            (422, {**lists, "inputs": [row[1:] for row in rows.tolist()]}),
        ]
    )
    yield Request(_post("/predict", body), status, partial(_names, {}))


def _post(path: str, content: object, headers: str = "") -> bytes:
    body = content if isinstance(content, bytes) else json.dumps(content).encode()
    return (
        f"POST {path} HTTP/1.1\r\nHost: localhost\r\n{headers}Content-Length: {len(body)}\r\n\r\n".encode()
        + body
    )


def _holds(key: str, expected: Array, body: bytes) -> bool:
    return _agree(np.array(orjson.loads(body)[key]), expected)


def _agree(found: Array, expected: Array) -> bool:
    return found.shape == expected.shape and np.allclose(found, expected, atol=1e-4)


def _names(details: dict[str, object], body: bytes) -> bool:
    return bool(details.items() <= orjson.loads(body)["error"].items())


if __name__ == "__main__":
    main()
