import json
import socket
import sys
from contextlib import suppress

import httpx
import psutil
import pytest

from tests.server.process import DEMOS, eventually, failure_of, head, serving

GOOD = json.dumps({"model": "digits", "inputs": [[1] * 64]}).encode()
FAILS_WHILE_A_FILE_EXISTS = """
import os, onnxruntime
from dropneck.cli import main
run = onnxruntime.InferenceSession.run
def failing(*arguments):
    if os.path.exists(os.environ["BROKEN"]):
        raise RuntimeError("the GPU has fallen off the bus")
    return run(*arguments)
onnxruntime.InferenceSession.run = failing
main()
"""


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def refuses_connections(server):
    try:
        server.connect().close()
    except ConnectionError:
        return True
    return False


@pytest.mark.parametrize("workers", [1, 2])
def test_sigterm_finishes_what_is_in_flight_and_leaves_no_process(workers):
    with serving(DEMOS, "--workers", workers) as server, server.connect() as connection:
        eventually(lambda: len(server.events("listening")) == workers)
        connection.sendall(head("/encode", len(GOOD), "Expect: 100-continue"))
        assert b"100 Continue" in connection.recv(4096)
        children = psutil.Process(server.process.pid).children(recursive=True)
        server.process.terminate()
        eventually(lambda: refuses_connections(server))
        connection.sendall(GOOD)
        assert connection.recv(4096).startswith(b"HTTP/1.1 200")
        assert server.process.wait(20) == 0
        eventually(lambda: all(map(is_gone, children)))
        assert "Traceback" not in server.log.read_text()


def test_while_draining_it_answers_and_tells_clients_to_reconnect():
    with serving(DEMOS, "--drain-seconds", 2) as server:
        server.process.terminate()
        eventually(
            lambda: server.post("/encode", GOOD).raise_for_status().headers.get("connection") == "close"
        )
        assert server.post("/encode", GOOD).status_code == 200


def test_metrics_add_up_across_workers_and_outlive_one():
    with serving(DEMOS, "--workers", 2) as server:
        eventually(lambda: len(server.events("listening")) == 2)
        workers = [psutil.Process(event["pid"]) for event in server.events("listening")]
        for resting in workers:  # so that the other one answers
            resting.suspend()
            try:
                for _ in range(3):
                    httpx.post(f"{server.url}/encode", content=GOOD, verify=False).raise_for_status()
            finally:
                resting.resume()
        assert server.metric("dropneck_requests_total", route="/encode", status="200") == 6
        assert server.metric("dropneck_batch_rows_sum", model="digits") == 6

        workers[0].kill()
        eventually(lambda: len(server.events("listening")) == 3)
        assert server.metric("dropneck_requests_total", route="/encode", status="200") == 6

        children = psutil.Process(server.process.pid).children(recursive=True)
        server.process.kill()
        eventually(lambda: all(map(is_gone, children)))


def test_inference_that_keeps_failing_fails_readiness_until_it_works_again(tmp_path):
    broken, program = tmp_path / "broken", [sys.executable, "-c", FAILS_WHILE_A_FILE_EXISTS]
    probes = ["/health/ready", "/v2/health/ready", "/v2/models/digits/ready", "/health/live"]
    with serving(DEMOS, program=program, BROKEN=str(broken)) as server:
        broken.touch()
        reply = server.post("/encode", GOOD)
        assert (reply.status_code, reply.json()["error"]["code"]) == (500, "inference_failed")
        assert "off the bus" in server.events("request failed")[0]["traceback"]
        assert server.get("/health/ready").json() == {"ready": True}

        for _ in range(2):
            server.post("/encode", GOOD)
        assert [server.get(path).status_code for path in probes] == [503, 503, 503, 200]
        broken.unlink()
        assert [server.get(path).status_code for path in probes] == [200] * 4


def test_serving_imports_no_training_or_table_library(server):
    maps = "\n".join(each.path for each in psutil.Process(server.process.pid).memory_maps())
    assert "onnxruntime" in maps
    assert not [name for name in ("torch", "pandas", "pyarrow", "sklearn") if f"/{name}/" in maps]


def test_it_opens_no_connection_of_its_own(server):
    connections = psutil.Process(server.process.pid).net_connections()
    assert {tuple(each.laddr) for each in connections} == {("127.0.0.1", server.port)}


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "choose another --host or --port" in failure_of("--port", taken.getsockname()[1])


@pytest.mark.parametrize("workers", [1, 2])
def test_cuda_that_cannot_be_had_stops_the_server_with_the_cause(workers):
    assert "onnxruntime-gpu" in failure_of("--device", "cuda", "--workers", workers)
