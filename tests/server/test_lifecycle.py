import json
import os
import shutil
import socket
import time
from contextlib import ExitStack, suppress

import httpx
import psutil
import pytest

from tests.server.process import (
    DEMOS,
    DROPNECK,
    PYTHON,
    eventually,
    failure_of,
    head,
    read_reply,
    serving,
    suspended,
)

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


def test_sigterm_answers_connections_that_have_only_just_been_opened():
    request = head("/encode", len(GOOD)) + GOOD
    with serving(DEMOS) as server, ExitStack() as stack:
        with suspended(server.process.pid):  # so that the kernel accepts them, and the server has yet to
            connections = [stack.enter_context(server.connect()) for _ in range(300)]
            connections[0].sendall(request[:10])
            server.process.terminate()
        eventually(lambda: refuses_connections(server))
        time.sleep(0.5)
        for at, connection in enumerate(connections):
            connection.sendall(request if at else request[10:])
        assert {connection.recv(4096)[:12] for connection in connections} == {b"HTTP/1.1 200"}
        assert server.process.wait(20) == 0


def test_a_log_that_nobody_reads_stops_neither_requests_nor_sigterm(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    # The first lines reach the test's log as usual, and then the pipe is held open and never read.
    reader = "{ sed -u /listening/q >&2; exec sleep 100 >/dev/null 2>&1; }"
    script = f'{reader} <"$0" & echo $! >"$0.pid"; exec "$@" 2>"$0"'
    with serving(DEMOS, program=["sh", "-c", script, tmp_path / "pipe", *DROPNECK]) as server:
        try:
            with server.connect() as connection, connection.makefile("rb") as stream:
                for _ in range(50):
                    connection.sendall((head("/encode", 1) + b"?") * 100)
                    assert {read_reply(stream)[0] for _ in range(100)} == {400}
            assert server.get("/health/live").status_code == 200
            assert server.metric("dropneck_log_lines_dropped_total") > 0
            server.process.terminate()
            assert server.process.wait(20) == 0
        finally:
            psutil.Process(int((tmp_path / "pipe.pid").read_text())).kill()


@pytest.mark.parametrize("names", [["digits"], ["digits", "wine"]])
def test_a_new_worker_serves_what_the_others_do_although_the_folder_is_damaged(tmp_path, names):
    for name in names:
        shutil.copytree(DEMOS / name, tmp_path / name)
    with serving(tmp_path, "--workers", 2) as server:
        eventually(lambda: len(server.events("listening")) == 2)
        request = server.get("/models/digits").json()["example"]
        expected = server.post("/predict", request).json()
        (tmp_path / "digits/encoder.onnx").write_bytes(b"damaged")
        killed, healthy = (event["pid"] for event in server.events("listening"))
        psutil.Process(killed).kill()
        eventually(lambda: len(server.events("listening")) == 3)
        with suspended(healthy):
            assert httpx.post(f"{server.url}/predict", json=request, verify=False).json() == expected
        assert server.metric("dropneck_models_loaded") == len(names)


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
            with suspended(resting.pid):
                for _ in range(3):
                    httpx.post(f"{server.url}/encode", content=GOOD, verify=False).raise_for_status()
        assert server.metric("dropneck_requests_total", route="/encode", status="200") == 6
        assert server.metric("dropneck_batch_rows_sum", model="digits") == 6

        workers[0].kill()
        eventually(lambda: len(server.events("listening")) == 3)
        assert server.metric("dropneck_requests_total", route="/encode", status="200") == 6

        children = psutil.Process(server.process.pid).children(recursive=True)
        server.process.kill()
        eventually(lambda: all(map(is_gone, children)))


def test_inference_that_keeps_failing_fails_readiness_until_it_works_again(tmp_path):
    broken, program = tmp_path / "broken", [PYTHON, "-c", FAILS_WHILE_A_FILE_EXISTS]
    probes = ["/health/ready", "/v2/health/ready", "/v2/models/digits/ready", "/health/live"]
    with serving(DEMOS, program=program, BROKEN=str(broken)) as server:
        broken.touch()
        reply = server.post("/encode", GOOD)
        assert (reply.status_code, reply.json()["error"]["code"]) == (500, "inference_failed")
        assert "off the bus" in eventually(lambda: server.events("request failed"))[0]["traceback"]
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
