import gzip
import json
import re
import socket
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import numpy as np
import psutil
import pytest

from tests.server.process import DEMOS, PYTHON, eventually, head, read_reply, serving, suspended

MIB = 2**20
ROW = [1] * 64
GOOD = json.dumps({"model": "digits", "inputs": [ROW]}).encode()


@pytest.fixture(scope="module")
def strict():
    with serving(DEMOS, "--max-body-mib", 1, "--max-rows", 500, "--body-timeout", 1) as server:
        yield server
        assert server.post("/encode", GOOD).status_code == 200
        assert "Traceback" not in server.log.read_text()


def is_dropped(connection):
    with suppress(ConnectionResetError):
        while connection.recv(MIB):
            pass
    return True


def test_a_body_at_the_limit_is_answered_and_one_byte_more_is_not(strict):
    assert strict.post("/encode", GOOD.ljust(MIB)).status_code == 200
    reply = strict.post("/encode", GOOD.ljust(MIB + 1))
    assert (reply.status_code, reply.json()["error"]["code"]) == (413, "too_large")
    assert "--max-body-mib" in reply.text


def test_an_announced_size_is_refused_before_the_body_is_sent(strict):
    with strict.connect() as connection:
        connection.sendall(head("/encode", 10**12, "Expect: 100-continue"))
        assert connection.recv(4096).startswith(b"HTTP/1.1 413")


def test_a_chunked_body_is_read_up_to_the_limit_and_no_further(strict):
    assert strict.client.post("/encode", content=iter([GOOD[:9], GOOD[9:]])).status_code == 200
    before = psutil.Process(strict.process.pid).memory_info().rss
    assert strict.client.post("/encode", content=iter([b" " * MIB] * 64)).status_code == 413
    assert psutil.Process(strict.process.pid).memory_info().rss - before < 16 * MIB


@pytest.mark.parametrize(
    ("encoding", "compress"), [("gzip", gzip.compress), ("x-gzip", gzip.compress), ("deflate", zlib.compress)]
)
def test_a_compressed_body_is_limited_by_its_plain_size(strict, encoding, compress):
    headers = {"content-encoding": encoding}
    assert (
        strict.post("/encode", compress(GOOD), headers=headers).json() == strict.post("/encode", GOOD).json()
    )
    assert strict.post("/encode", compress(GOOD)[:-3], headers=headers).status_code == 400
    assert strict.post("/encode", GOOD, headers=headers).status_code == 400
    before = psutil.Process(strict.process.pid).memory_info().rss
    assert strict.post("/encode", compress(bytes(64 * MIB), 1), headers=headers).status_code == 413
    assert psutil.Process(strict.process.pid).memory_info().rss - before < 16 * MIB


@pytest.mark.parametrize(("size", "step"), [(0, 100), (0, 1), (MIB, 4096)])
def test_gzip_may_have_several_members(strict, size, step):
    plain = GOOD.ljust(size)
    body = b"".join(gzip.compress(plain[start : start + step]) for start in range(0, len(plain), step))
    headers = {"content-encoding": "gzip"}
    assert strict.post("/encode", body, headers=headers).json() == strict.post("/encode", GOOD).json()
    assert strict.post("/encode", body + b"junk", headers=headers).status_code == 400


def test_members_count_towards_the_limit_together(strict):
    body = gzip.compress(GOOD.ljust(MIB)) + gzip.compress(b" ")
    assert strict.post("/encode", body, headers={"content-encoding": "gzip"}).status_code == 413


def test_a_reply_that_would_be_too_large_is_refused_before_the_model_runs():
    with serving(DEMOS, "--max-reply-mib", 0.1) as server:
        rows = np.ones((1000, 64), np.float32)
        request = {"model": "digits", "inputs": rows.tolist()}
        tensor = {"name": "inputs", "shape": rows.shape, "datatype": "FP32", "data": rows.tolist()}
        assert server.post("/v2/models/digits/infer", {"inputs": [tensor]}).status_code == 413
        reply = server.post("/predict", request)
        assert (reply.status_code, server.metric("dropneck_batch_rows_count")) == (413, 0)
        most = int(re.search(r"is (\d+) rows", reply.text)[1])
        assert (
            len(server.post("/predict", {**request, "inputs": [ROW] * most}).raise_for_status().content)
            < 0.1 * MIB
        )
        assert server.post_npy("/predict", rows, model="digits").status_code == 200


def test_a_few_bytes_cannot_ask_for_rebuilt_rows_beyond_the_limit(neighbours):
    with serving(neighbours, "--max-reply-mib", 0.1) as server:
        query = {"input": "codes", "model_id": server.get("/models/neighbours").json()["model_id"]}
        assert server.post_npy("/predict", np.ones((2000, 1), np.uint8), **query).status_code == 413
        assert server.post_npy("/predict", np.ones((200, 1), np.uint8), **query).status_code == 200


def test_another_encoding_is_refused(strict):
    assert strict.post("/encode", GOOD, headers={"content-encoding": "br"}).status_code == 415


def test_rows_are_limited_in_every_format(strict):
    assert len(strict.post("/encode", {"model": "digits", "inputs": [ROW] * 500}).json()["codes"]) == 500
    assert strict.post("/encode", {"model": "digits", "inputs": [ROW] * 501}).status_code == 413
    assert strict.post_npy("/encode", np.ones((501, 64)), model="digits").status_code == 413
    tensor = {"name": "inputs", "shape": [10**15, 64], "datatype": "FP32", "data": []}
    assert strict.post("/v2/models/digits/infer", {"inputs": [tensor]}).status_code == 413


@pytest.mark.parametrize("path", ["/encode", "/v2/models/wine/infer"])
def test_deep_nesting_is_refused(strict, path):
    depth = 500_000  # Python 3.11 stops at about 1,000 levels, and later ones when the stack is full
    body = b'{"model": "wine", "inputs": [{"x": %b}]}' % (b"[" * depth + b"]" * depth)
    reply = strict.post(path, body)
    assert (reply.status_code, "nested too deeply" in reply.text) == (400, True)


def test_a_json_body_of_too_many_values_is_refused(server):
    reply = server.post("/encode", b'{"model": "digits", "inputs": [[%b0]]}' % (b"0," * 4_000_000))
    assert (reply.status_code, "4,000,000 values" in reply.text) == (413, True)


def test_endless_headers_are_refused(strict):
    with strict.connect() as connection:
        connection.sendall(b"POST /encode HTTP/1.1\r\nX-Long: " + b"a" * 70_000)
        assert connection.recv(4096).startswith(b"HTTP/1.1 400")


def test_pipelined_requests_are_answered_in_order_at_any_depth(strict):
    bodies = [json.dumps({"model": "digits", "inputs": [ROW] * (1 + at % 3)}).encode() for at in range(1500)]
    chunked = (
        b"POST /encode HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\n0\r\n\r\n"
    )
    requests = [
        head("/encode", len(body)) + body if at % 2 else chunked % (len(body), body)
        for at, body in enumerate(bodies)
    ]
    with strict.connect() as connection, connection.makefile("rb") as stream, ThreadPoolExecutor() as pool:
        pool.submit(connection.sendall, b"".join(requests))
        counts = [len(json.loads(read_reply(stream)[1])["codes"]) for _ in bodies]
    assert counts == [1, 2, 3] * 500


def test_past_the_limit_on_connections_those_that_stall_longest_make_room():
    with serving(DEMOS, "--max-connections", 16) as server, ExitStack() as stack:
        stalled = [stack.enter_context(server.connect()) for _ in range(12)]
        for connection in stalled:
            connection.sendall(head("/encode", len(GOOD)))
            assert server.get("/health/live").status_code == 200
        for _ in range(8):
            stack.enter_context(server.connect())
        assert stalled[0].recv(4096).startswith(b"HTTP/1.1 503")
        stalled[-1].sendall(GOOD)
        assert stalled[-1].recv(4096).startswith(b"HTTP/1.1 200")
        eventually(lambda: server.metric("dropneck_connections_shed_total") >= 5)
        assert len(psutil.Process(server.process.pid).net_connections()) <= 16 + 1


def test_clients_that_stall_are_dropped_and_hold_up_nobody(strict):
    with strict.connect() as in_headers, strict.connect() as in_body, strict.connect() as after_refusal:
        in_headers.sendall(b"POST /encode HT")
        in_body.sendall(head("/encode", len(GOOD)) + GOOD[:5])
        after_refusal.sendall(head("/encode", 10**9) + GOOD)
        assert strict.post("/encode", GOOD).status_code == 200
        assert in_body.recv(4096).startswith(b"HTTP/1.1 408")
        assert all(map(is_dropped, [in_headers, in_body, after_refusal]))


def test_a_client_that_never_reads_is_dropped(strict):
    sockets = psutil.Process(strict.process.pid).net_connections
    with strict.connect() as connection:
        port = connection.getsockname()[1]
        connection.sendall(b"GET /static/swagger-ui-bundle.js HTTP/1.1\r\nHost: localhost\r\n\r\n" * 30)
        eventually(lambda: any(each.raddr and each.raddr.port == port for each in sockets()))
        eventually(lambda: not any(each.raddr and each.raddr.port == port for each in sockets()))


def test_clients_that_disconnect_hurt_no_other(strict):
    expected = strict.post("/encode", GOOD).json()
    for body in [GOOD, GOOD.ljust(MIB)] * 10:
        for sent in (len(body) // 2, len(body)):
            with strict.connect() as connection:
                connection.sendall(head("/encode", len(body)) + body[:sent])
            assert strict.post("/encode", GOOD).json() == expected
    eventually(lambda: strict.metric("dropneck_queue_depth") == 0)


def test_large_bodies_share_a_bounded_memory_that_small_ones_do_not_wait_for():
    with serving(DEMOS, "--max-body-mib", 1) as server:
        with ExitStack() as uploads:
            for _ in range(8):
                uploads.enter_context(server.connect()).sendall(head("/encode", MIB) + b" " * (MIB - 1))
            eventually(lambda: probe(server, MIB).startswith(b"HTTP/1.1 503"))
            assert server.post("/encode", GOOD).status_code == 200
        eventually(lambda: server.post("/encode", GOOD.ljust(MIB)).status_code == 200, 2)


def probe(server, length):
    with server.connect() as connection:
        connection.sendall(head("/encode", length, "Expect: 100-continue"))
        return connection.recv(4096)


def test_overload_gives_503_with_retry_after_and_recovery_is_immediate():
    with serving(DEMOS, "--max-queue", 4) as server, ExitStack() as stack:
        connections = [stack.enter_context(server.connect()) for _ in range(40)]
        for connection in connections:
            connection.sendall(head("/encode", len(GOOD)))
        server.get("/health/live")
        with suspended(server.process.pid):
            for connection in connections:
                connection.sendall(GOOD)
        replies = [connection.recv(4096) for connection in connections]
        assert {reply[9:12] for reply in replies} == {b"200", b"503"}
        assert all(b"retry-after: 1" in reply for reply in replies if reply[9:12] == b"503")
        assert server.post("/encode", GOOD).status_code == 200


LARGEST = {
    "numbers": lambda: (
        b'{"model": "digits", "inputs": [%b]}'
        % b",".join([b"[%b]" % b",".join([b"1." + b"3" * 49] * 64)] * 10_000)
    ),
    "tiny values": lambda: b'{"model": "digits", "inputs": [[%b0]]}' % (b"0,".ljust(8) * 3_999_000),
    "huge values": lambda: b'{"model": "digits", "inputs": [[%bnull]]}' % (b"1e300,".ljust(8) * 3_999_000),
    "broken": lambda: b"-" * (31 * MIB),
    "empty lists": lambda: b'{"model": "wine", "inputs": [{"x": [%b[]]}]}' % (b"[],".ljust(16) * 1_999_000),
}


@pytest.mark.parametrize("kind", LARGEST)
def test_liveness_answers_within_a_second_while_the_largest_request_runs(server, kind):
    body = LARGEST[kind]()
    assert 30 * MIB <= len(body) <= 32 * MIB
    with ThreadPoolExecutor() as pool:
        large, waits = pool.submit(server.post, "/encode", body), []
        while not large.done():
            start = time.monotonic()
            assert server.get("/health/live").status_code == 200
            waits.append(time.monotonic() - start)
            time.sleep(0.01)
    assert large.result().status_code == {"numbers": 200, "broken": 400}.get(kind, 422)
    assert max(waits) < 1


THREADS_WAIT_WHILE_A_FILE_EXISTS = """
import os, threading, time, onnxruntime
from dropneck.cli import main
run = onnxruntime.InferenceSession.run
def waiting(*arguments):
    while threading.current_thread() is not threading.main_thread() and os.path.exists(os.environ["HOLD"]):
        time.sleep(0.01)
    return run(*arguments)
onnxruntime.InferenceSession.run = waiting
main()
"""


def test_requests_whose_clients_have_left_do_not_run_stay_in_memory_or_hold_up_others(tmp_path):
    hold, program = tmp_path / "hold", [PYTHON, "-c", THREADS_WAIT_WHILE_A_FILE_EXISTS]
    large = json.dumps({"model": "digits", "inputs": [ROW] * 1000}).encode()
    hold.touch()
    with serving(DEMOS, program=program, HOLD=str(hold)) as server:
        with ExitStack() as clients:
            for _ in range(10):
                clients.enter_context(server.connect()).sendall(head("/encode", len(large)) + large)
            eventually(lambda: server.metric("dropneck_queue_depth") == 10)
            compressed = server.post("/encode", gzip.compress(GOOD), headers={"content-encoding": "gzip"})
            assert compressed.status_code == 200
        eventually(lambda: server.metric("dropneck_requests_total", status="499") == 10)
        before = psutil.Process(server.process.pid).memory_info().rss
        for _ in range(12):
            with server.connect() as connection:
                connection.sendall(head("/encode", 20 * MIB) + large.ljust(20 * MIB))
                eventually(lambda: server.metric("dropneck_queue_depth") == 1)
            eventually(lambda: server.metric("dropneck_queue_depth") == 0)
        assert psutil.Process(server.process.pid).memory_info().rss - before < 100 * MIB
        hold.unlink()
        assert server.post("/encode", large).status_code == 200
        assert server.metric("dropneck_requests_total", route="/encode", status="200") == 2
        assert server.metric("dropneck_batch_rows_sum") <= 1 + 256 + 1000  # one chunk was under way


def test_a_client_that_half_closes_is_answered_however_long_it_waits(tmp_path):
    hold, program = tmp_path / "hold", [PYTHON, "-c", THREADS_WAIT_WHILE_A_FILE_EXISTS]
    large = json.dumps({"model": "digits", "inputs": [ROW] * 1000}).encode()
    hold.touch()
    with serving(DEMOS, program=program, HOLD=str(hold)) as server, server.connect() as connection:
        connection.sendall(head("/encode", len(large)) + large)
        connection.shutdown(socket.SHUT_WR)
        assert connection.recv(100, socket.MSG_PEEK) == b"HTTP/1.1 "  # the server asks if it is still there
        hold.unlink()
        with connection.makefile("rb") as stream:
            status, body = read_reply(stream)
    assert (status, len(json.loads(body)["codes"])) == (200, 1000)
