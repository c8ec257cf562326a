"""Framing on one connection: however its bytes are cut up, each request gets its own answer, in order."""

import asyncio
import io
import itertools
import json
import socket
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from dropneck.engine.scheduler import Scheduler
from dropneck.http import fields
from dropneck.http.app import create_app
from dropneck.http.connection import Connection, Connections
from dropneck.http.json_rows import RowReader
from dropneck.model.inputs import Inputs, VectorBlock
from tests.server.process import DEMOS, NPY, head, read_reply, to_npy


def body_of(rows, cell=1):
    return json.dumps({"model": "digits", "inputs": [[cell] * 64] * rows}).encode()


def plain(body, *headers):
    return head("/encode", len(body), *headers) + body


def chunked(body):
    start = b"POST /encode HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n"
    return start + b"4\r\n\r\n\r\n\r\n%x\r\n%b\r\n0\r\nTrailer: x\r\n\r\n" % (len(body), body)


REQUESTS = [
    (plain(body_of(1)), 200, 1),
    (plain(body_of(7)), 200, 7),
    (plain(body_of(1, "x")), 422, 0),
    (plain(b"\r\n\r\n" + body_of(2)), 200, 2),
    (plain(plain(body_of(1))), 400, 0),
    (plain(body_of(3), "X-Length: 100%d"), 200, 3),
    (plain(body_of(4), "Connection: Upgrade", "Upgrade: h2c"), 200, 4),
    (b"\r\n" + plain(body_of(5)), 200, 5),
    (chunked(body_of(6)), 200, 6),
    (b"GET /health/live HTTP/1.1\r\n\r\n", 400, 0),
    (b"GET /health/live HTTP/1.1\r\nHost: localhost\r\n\r\n", 200, 0),
]


@pytest.fixture(scope="module")
def app():
    return create_app(DEMOS)


def feed(connection, data):
    """Read as the event loop does."""
    while data:
        buffer = connection.get_buffer(-1)
        piece, data = data[: len(buffer)], data[len(buffer) :]
        buffer[: len(piece)] = piece
        connection.buffer_updated(len(piece))


async def converse(app, pieces, pause, replies):
    connections, written = Connections(app.service, max_open=1, timeout=30), []
    connection = Connection(connections)
    connection.connection_made(Mock(write=written.append, is_closing=lambda: False))
    for piece in pieces:
        feed(connection, piece)
        for _ in range(pause):
            await asyncio.sleep(0)
    async with asyncio.timeout(5):
        while len(written) < replies:
            await asyncio.sleep(0)
    connection.connection_lost(None)
    assert connections.buffered == 0
    return io.BytesIO(b"".join(written))


@settings(max_examples=200, phases=[Phase.generate])  # a failure waits for its timeout, so none is shrunk
@given(
    st.lists(
        st.tuples(st.sampled_from(REQUESTS), st.lists(st.integers(-6, 120), max_size=2)),
        min_size=1,
        max_size=5,
    ),
    st.booleans(),
    st.sampled_from([0, 1, 12]),
)
def test_requests_are_told_apart_wherever_the_reads_fall(app, requests, is_cut_between, pause):
    stream, cuts = b"", {0}
    for (message, _, _), offsets in requests:
        cuts |= {len(stream) + offset % len(message) for offset in offsets + [0] * is_cut_between}
        stream += message
    pieces = [stream[start:end] for start, end in itertools.pairwise(sorted({*cuts, len(stream)}))]
    replies = asyncio.run(converse(app, pieces, pause, len(requests)))
    found = [read_reply(replies) for _ in requests]
    assert [(status, len(json.loads(body).get("codes", []))) for status, body in found] == [
        (status, rows) for (_, status, rows), _ in requests
    ]
    assert not replies.read()


def spy(monkeypatch, owner, name):
    """A list that gains the arguments of each call."""
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given, **named: calls.append(given) or function(*given, **named))
    return calls


def test_small_requests_with_new_trace_ids_take_the_fast_path(app, monkeypatch):
    """They share one task, one conversion and one reading of their options, and need no thread."""
    requests = [plain(body_of(1, cell), f"traceparent: 00-{cell:032x}-01") for cell in range(20)]
    asyncio.run(converse(app, requests[:1], 0, 1))
    slow_ways = [spy(monkeypatch, *each) for each in [(fields, "read_object"), (Scheduler, "convert")]]
    conversions, tasks = spy(monkeypatch, VectorBlock, "read_array"), spy(monkeypatch, asyncio, "create_task")

    async def all_at_once():
        return await asyncio.gather(*(converse(app, [request], 0, 1) for request in requests))

    assert [read_reply(each)[0] for each in asyncio.run(all_at_once())] == [200] * 20
    assert (slow_ways, [len(array) for _, array, _ in conversions], len(tasks)) == ([[], []], [20], 1)


def test_objects_of_numbers_are_not_decoded_row_by_row(app, models, monkeypatch):
    row_by_row = spy(monkeypatch, RowReader, "_any_row")
    body = json.dumps({"model": "wine", "inputs": [models["wine"].inputs.example()] * 3}).encode()
    assert (read_reply(asyncio.run(converse(app, [plain(body)], 0, 1)))[0], row_by_row) == (200, [])


def test_a_binary_batch_goes_from_the_socket_to_the_model_without_a_copy(app, monkeypatch):
    body = to_npy(np.ones((3000, 64), np.float32))
    request = head("/encode?model=digits", len(body), f"Content-Type: {NPY}", f"Accept: {NPY}") + body
    jobs = spy(monkeypatch, Scheduler, "submit")
    buffers, get_buffer = [], Connection.get_buffer
    monkeypatch.setattr(
        Connection, "get_buffer", lambda *given: buffers.append(get_buffer(*given)) or buffers[-1]
    )
    assert read_reply(asyncio.run(converse(app, [request], 0, 1)))[0] == 200
    assert len(buffers) == 2
    assert np.shares_memory(jobs[0][1].array, np.asarray(buffers[1]))


@pytest.mark.parametrize(
    ("cell", "status", "warnings", "checks"), [(1, 200, b"0", 0), (1e6, 200, b"2", 2), (np.nan, 422, None, 1)]
)
def test_only_an_unusual_binary_batch_is_checked_again(
    app, models, monkeypatch, cell, status, warnings, checks
):
    rows = np.array([models["digits"].inputs.example()] * 100, np.float32)
    rows[99, 30] = cell
    body = to_npy(rows)
    request = head("/encode?model=digits", len(body), f"Content-Type: {NPY}", f"Accept: {NPY}") + body
    reads, notices = spy(monkeypatch, Inputs, "read"), spy(monkeypatch, VectorBlock, "notices")
    reply = asyncio.run(converse(app, [request], 0, 1))
    assert (read_reply(reply)[0], len(reads) + len(notices)) == (status, checks)
    assert warnings is None or b"x-warning-count: %b" % warnings in reply.getvalue()


@pytest.mark.parametrize("sizes", [[1], [1, 2, 3], [10_000], [10_000, 1]])
def test_a_client_that_half_closes_gets_its_replies(server, sizes):
    with server.connect() as connection, connection.makefile("rb") as stream:
        connection.sendall(b"".join(plain(body_of(rows)) for rows in sizes))
        connection.shutdown(socket.SHUT_WR)
        assert [len(json.loads(read_reply(stream)[1])["codes"]) for _ in sizes] == sizes
        assert stream.read() == b""


def test_http_1_1_without_a_host_is_refused(server):
    with server.connect() as connection, connection.makefile("rb") as stream:
        connection.sendall(b"GET /health/live HTTP/1.1\r\n\r\n")
        status, body = read_reply(stream)
    assert (status, "Host header" in json.loads(body)["error"]["message"]) == (400, True)


def test_a_refusal_leaves_the_connection_usable(server):
    request = plain(body_of(1)).replace(b"localhost", b"evil.example")
    with server.connect() as connection, connection.makefile("rb") as stream:
        for _ in range(3):
            connection.sendall(request)
            assert read_reply(stream)[0] == 403


@pytest.mark.parametrize(
    "message",
    [
        b"hello\r\n\r\n",
        b"CONNECT example.com:443 HTTP/1.1\r\n\r\n",
        head("/encode", 5, "Content-Length: 6"),
        head("/encode", 5, "Transfer-Encoding: chunked"),
        chunked(b"{}")[:-4] + b"x" * 900_000,
    ],
    ids=range(5),
)
def test_what_cannot_be_framed_gets_400_and_ends_the_connection(server, message):
    with server.connect() as connection, connection.makefile("rb") as stream:
        connection.sendall(message)
        status, body = read_reply(stream)
        assert (status, json.loads(body)["error"]["code"], stream.read()) == (400, "unreadable_body", b"")


def test_head_and_http_1_0_are_answered(server):
    with server.connect() as connection, connection.makefile("rb") as stream:
        connection.sendall(b"HEAD /docs HTTP/1.1\r\nHost: localhost\r\n\r\nGET /health/live HTTP/1.0\r\n\r\n")
        first, second, body = stream.read().split(b"\r\n\r\n")
    assert (first[:12], second[:12], body) == (b"HTTP/1.1 200", b"HTTP/1.1 200", b'{"live":true}')
