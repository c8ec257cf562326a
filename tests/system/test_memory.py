"""A worker stays within the memory of our Kubernetes manifest while every limit is reached at once."""

import gzip
import json
import re
import resource
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import yaml

from tests.blocks import array_of
from tests.server.handmade import write_classifier
from tests.server.process import DEMOS, NPY, eventually, head, serving, to_npy

MIB = 2**20
DEPLOYMENT = Path(__file__).parents[2] / "service/deploy/base/deployment.yaml"


def repeated(template, part, count):
    return (template % b",".join([part] * count)).ljust(31 * MIB)


def texts(count):
    tensor = {
        "name": "inputs",
        "shape": [count // 3000, 3000],
        "datatype": "BYTES",
        "parameters": {"binary_data_size": 8 * count},
    }
    text = json.dumps({"inputs": [tensor]}).encode()
    return text + "\4\0\0\0😀".encode() * count, {"inference-header-content-length": str(len(text))}


def costliest_requests():
    """Those that we know to take the most memory to read or to answer, with the status that each gets."""
    digits, wine = b'{"model": "digits", "inputs": [%b]}', b'{"model": "wine", "inputs": [%b]}'
    v2 = b'{"inputs": [{"name": "inputs", "shape": [1333, 3000], "datatype": "FP32", "data": [%b]}]}'
    emoji = '"😀"'.encode()
    for template, part, count, status in [
        (digits, b"1", 3_999_000, 413),
        (digits % b"[%b]", b"1.5", 3_999_000, 422),
        (digits % b"[%b]", emoji, 3_999_000, 422),
        (digits % b"[%b]", b"[[]]", 1_333_000, 422),
        (digits % b"[%b]", b"NaN", 3_999_000, 422),
        (digits % b"[%b,null]", b"1e300", 3_999_000, 422),
        (wine, b"{}", 1_999_000, 413),
        (b'{"model": "wine", "inputs": [[1]], "columns": [%b]}', emoji, 3_999_000, 413),
    ]:
        yield (
            "/predict",
            gzip.compress(repeated(template, part, count), 1),
            {"content-encoding": "gzip"},
            status,
        )
    yield "/v2/models/wide/infer", repeated(v2, emoji + b",1.5" * 3, 999_750), {}, 422
    tensor = b'{"name":"a","shape":[1],"datatype":"BOOL"}'
    yield "/v2/models/digits/infer", repeated(b'{"inputs": [%b]}', tensor, 740_000), {}, 422
    yield "/v2/models/wide/infer", *texts(999_000), 422
    yield "/v2/models/wide/infer", *texts(3_999_000), 413
    yield (
        "/encode?model=wide",
        to_npy(np.ones((10_000, 3000), np.uint8)),
        {"content-type": NPY, "accept": NPY},
        413,
    )
    for rows, status in [(10_000, 413), (830, 200)]:
        yield "/predict?model=many", to_npy(np.ones((rows, 8))), {"content-type": NPY}, status


def test_the_worst_requests_fit_beside_full_budgets_and_15_000_stalled_clients(tmp_path):
    write_classifier(tmp_path / "many", array_of(8), classes=5000)
    write_classifier(tmp_path / "wide", array_of(3000))
    for name in ("digits", "wine"):
        (tmp_path / name).symlink_to(DEMOS / name)
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    stalls = [
        head("/encode", 65_000) + b" " * 64_000,
        b"POST /encode HTTP/1.1\r\n" + b"a: b\r\n" * 10_000,
        b"GET /models/many HTTP/1.1\r\nHost: localhost\r\n\r\n" * 3,
        *[head("/encode", 100)] * 27,
    ]
    # The timeout is raised so that no client is dropped for stalling while the test runs.
    with serving(tmp_path, "--body-timeout", 600) as server, ExitStack() as clients:

        def stall(message):
            connection = clients.enter_context(socket.socket())
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            with suppress(ConnectionError):
                connection.connect(("127.0.0.1", server.port))
                connection.sendall(message)

        for at in range(15_000):
            stall(stalls[at % 2] if at < 3000 else stalls[at % len(stalls)])
        assert server.metric("dropneck_connections_shed_total") > 10_000
        path, body, _, _ = next(each for each in costliest_requests() if "wide/infer" in each[0])
        with ThreadPoolExecutor(8) as pool:
            replies = pool.map(lambda _: server.post(path, body, timeout=300), range(8))
            assert {reply.status_code for reply in replies} == {422}
        for _ in range(4):
            stall(head("/encode", 32 * MIB) + b" " * (31 * MIB))
        unread = to_npy(np.ones((830, 8)))
        stall(head("/predict?model=many", len(unread), f"Content-Type: {NPY}") + unread)
        eventually(lambda: server.metric("dropneck_batch_rows_sum", model="many") == 830)
        eventually(lambda: server.metric("dropneck_queue_depth") == 0)
        for path, body, headers, status in costliest_requests():
            assert server.post(path, body, headers=headers).status_code == status
        for _ in range(8):
            stall(head("/encode", 16 * MIB) + b" " * (15 * MIB))
        assert server.post("/encode", b" " * (32 * MIB)).status_code == 503
        assert server.get("/health/live").status_code == 200
        peak = (
            int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1])
            * 1024
        )
    (container,) = yaml.safe_load(DEPLOYMENT.read_text())["spec"]["template"]["spec"]["containers"]
    assert container["resources"]["limits"]["memory"] == "1Gi"
    print(f"{peak / MIB:.0f} MiB")
    assert peak < (1024 - 96) * MIB  # which leaves room for a full queue of small requests
