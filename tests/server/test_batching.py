import asyncio
import json
import threading
from contextlib import ExitStack

import numpy as np
import psutil
import pytest

from dropneck.errors import RowError
from dropneck.server.batching import Batcher
from dropneck.server.served import Job, Plan, Served
from tests.server.process import head
from tests.server.rows import assert_close, object_rows

DECODE = Plan(("decoded",), from_codes=True)


@pytest.fixture
def served(models):
    """The digits demo, noting the rows and the thread of each run of its decoder."""
    served = Served(models["digits"], batch_rows=8)
    served.seconds_per_row, served.runs, run = 0, [], served.run_batch

    def noting(plan, tensor):
        served.runs.append((len(tensor), threading.current_thread() is threading.main_thread()))
        return run(plan, tensor)

    served.run_batch = noting
    return served


@pytest.fixture
def overflows(served, monkeypatch):
    """As a network would that does not clip its input: a row with a huge code gets NaN."""
    session = served.model._decoder._session
    run = session.run

    def unclipped(outputs, feed):
        return [np.where(feed["codes"][:, :1] > 1e38, np.nan, run(outputs, feed)[0])]

    monkeypatch.setattr(session, "run", unclipped)


def codes_for(served, sizes):
    generator = np.random.default_rng(0)
    return [generator.standard_normal((size, served.code.dims), np.float32) for size in sizes]


def submit_together(served, tensors, cancel=()):
    async def submit():
        batcher = Batcher(most_rows=8)
        futures = [batcher.submit(Job(served, DECODE, tensor, None)) for tensor in tensors]
        for position in cancel:
            futures[position].cancel()
        return await asyncio.gather(*futures, return_exceptions=True)

    return asyncio.run(submit())


def test_requests_share_capped_batches_and_each_gets_its_own_rows(served):
    tensors = codes_for(served, [1, 3, 4, 1, 8, 2, 2])
    for tensor, [result] in zip(tensors, submit_together(served, tensors), strict=True):
        assert_close(result, served.model.decode(tensor).probabilities)
    assert [rows for rows, _ in served.runs] == [8, 1, 8, 4]


def test_a_lone_request_waits_for_no_timer(served):
    async def turns_of_the_loop():
        future = Batcher(most_rows=8).submit(Job(served, DECODE, *codes_for(served, [1]), None))
        await asyncio.sleep(0)
        return future.done()

    assert asyncio.run(turns_of_the_loop())


def test_a_request_that_fails_or_leaves_does_not_touch_its_neighbours(served, overflows):
    tensors = codes_for(served, [1, 2, 1, 1])
    tensors[1][1] = 3.4e38
    first, failed, left, last = submit_together(served, tensors, cancel=[2])
    assert (isinstance(failed, RowError), failed.row, type(left)) == (True, 1, asyncio.CancelledError)
    assert_close(first[0], served.model.decode(tensors[0]).probabilities)
    assert_close(last[0], served.model.decode(tensors[3]).probabilities)


@pytest.mark.parametrize(("seconds_per_row", "is_on_loop"), [(1e-6, True), (0.01, False)])
def test_a_slow_model_runs_off_the_event_loop(served, seconds_per_row, is_on_loop):
    served.seconds_per_row = seconds_per_row
    submit_together(served, codes_for(served, [1, 1]))
    assert served.runs == [(2, is_on_loop)]


def test_a_large_request_runs_in_chunks(served):
    [tensor] = codes_for(served, [20])
    assert_close(served.run(DECODE, tensor)[0], served.model.decode(tensor).probabilities)
    assert [rows for rows, _ in served.runs] == [8, 8, 4]


def test_a_row_that_overflows_is_named_and_costs_no_health(served, overflows):
    [tensor] = codes_for(served, [20])
    tensor[19] = 3.4e38
    for _ in range(4):
        with pytest.raises(RowError, match="row 19: the values are too large"):
            served.run(DECODE, tensor)
    assert served.is_healthy()


def test_a_real_server_batches_what_arrives_together_and_mixes_nothing_up(server, models):
    model, rows = models["wine"], object_rows(models["wine"], 40)
    bad = {**rows[0], model.kept_columns[0]: float("nan")}
    bodies = [
        json.dumps({"model": "wine", "inputs": [row]}).encode() for row in [*rows[:20], bad, *rows[20:]]
    ]
    runs = server.metric("dropneck_batch_rows_count", model="wine")
    with ExitStack() as stack:
        connections = [stack.enter_context(server.connect()) for _ in bodies]
        for connection, body in zip(connections, bodies, strict=True):
            connection.sendall(head("/encode", len(body), "Connection: close"))
        server.get("/health/live")
        process = psutil.Process(server.process.pid)
        process.suspend()  # so that all of them arrive at once
        for connection, body in zip(connections, bodies, strict=True):
            connection.sendall(body)
        process.resume()
        replies = [stack.enter_context(connection.makefile("rb")).read() for connection in connections]
    replies = [json.loads(reply.partition(b"\r\n\r\n")[2]) for reply in replies]
    assert replies.pop(20)["error"]["code"] == "bad_rows"
    assert_close([reply["codes"][0] for reply in replies], model.encode(rows))
    assert server.metric("dropneck_batch_rows_count", model="wine") - runs < 20
