"""Framing on one connection: however its bytes are cut up, each request gets its own answer, in order."""

import asyncio
import io
import itertools
import json
from unittest.mock import Mock

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from dropneck.http.app import create_app
from dropneck.http.connection import Connection, Connections
from tests.server.process import DEMOS, head, read_reply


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
    (b"GET /health/live HTTP/1.1\r\nHost: localhost\r\n\r\n", 200, 0),
]


@pytest.fixture(scope="module")
def app():
    return create_app(DEMOS)


async def converse(app, pieces, pause, replies):
    connections, written = Connections(app, max_open=1, timeout=30), []
    connection = Connection(connections)
    connection.connection_made(Mock(write=written.append, is_closing=lambda: False))
    for piece in pieces:
        connection.data_received(piece)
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


def test_a_repeated_head_changes_nothing_in_the_reply_or_the_metrics(server):
    before = server.metric("dropneck_requests_total", route="/encode", model="digits")
    with server.connect() as connection, connection.makefile("rb") as stream:

        def ask(cell):
            connection.sendall(plain(body_of(2, cell)))
            return read_reply(stream)

        first = [ask(cell) for cell in (1, 1e9, None)]
        assert [status for status, _ in first] == [200, 200, 422]
        assert [ask(cell) for cell in (1, 1e9, None)] == first
    assert server.metric("dropneck_requests_total", route="/encode", model="digits") == before + 6


def test_a_repeated_head_is_refused_each_time_if_it_is_refused_once(server):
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
        connection.sendall(b"HEAD /docs HTTP/1.1\r\n\r\nGET /health/live HTTP/1.0\r\n\r\n")
        first, second, body = stream.read().split(b"\r\n\r\n")
    assert (first[:12], second[:12], body) == (b"HTTP/1.1 200", b"HTTP/1.1 200", b'{"live":true}')
