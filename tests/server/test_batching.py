import asyncio
import gc
import json
import threading
import weakref
from contextlib import ExitStack
from functools import partial

import numpy as np
import pytest

from dropneck.engine.scheduler import Job, Scheduler
from dropneck.engine.served import ServedModel
from dropneck.errors import RowError
from tests.server.process import eventually, head, suspended
from tests.server.rows import assert_close, object_rows


@pytest.fixture
def served(models):
    """The digits demo, noting the rows and the thread of each run."""
    served = ServedModel(models["digits"])
    served.seconds_per_work, served.batch_work, served.runs, run = 0, 1000, [], served.run

    def noting(plan, array):
        served.runs.append((len(array), threading.current_thread() is threading.main_thread()))
        return run(plan, array)

    served.run = noting
    return served


@pytest.fixture
def overflows(served, monkeypatch):
    """As a network would that does not clip its input: a row with a huge code gets NaN."""
    session = served.runtime._decoder.default._session
    run = session.run

    def unclipped(outputs, feed):
        return [np.where(feed["codes"][:, :1] > 1e38, np.nan, run(outputs, feed)[0])]

    monkeypatch.setattr(session, "run", unclipped)


def job_of(served, plan, array, read=None):
    job = Job(served, plan, array, read)
    job.work = len(array)
    return job


def jobs_for(served, sizes):
    generator, runtime = np.random.default_rng(0), served.runtime
    plan = runtime.plan(predicts=True, from_codes=True)
    return [
        job_of(served, plan, generator.standard_normal((size, runtime.code.dims), np.float32))
        for size in sizes
    ]


def assert_answers(result, job):
    assert_close(result.outputs[0], job.model.runtime.decode(job.array).probabilities)


def run_together(jobs, cancel=(), finished=None):
    """Submit the jobs in one turn of the event loop. Gives each one's result or error."""
    finished, outcomes = [] if finished is None else finished, dict.fromkeys(jobs)

    def note(job, outcome):
        outcomes[job] = outcome
        finished.append(job)

    async def run():
        scheduler = Scheduler(batch_rows=8, max_depth=100)
        withdrawals = [scheduler.submit(job, partial(note, job)) for job in jobs]
        for position in cancel:
            withdrawals[position]()
        await asyncio.to_thread(eventually, lambda: len(finished) == len(jobs) - len(cancel))

    asyncio.run(run())
    return list(outcomes.values())


def test_requests_share_capped_batches_and_each_gets_its_own_rows(served):
    jobs = jobs_for(served, [1, 3, 4, 1, 8, 2, 2])
    for job, result in zip(jobs, run_together(jobs), strict=True):
        assert_answers(result, job)
    assert [rows for rows, _ in served.runs] == [8, 1, 8, 4]


def test_each_request_in_a_batch_gets_only_its_own_warnings(served):
    runtime = served.runtime
    arrays = [runtime.inputs.read([runtime.inputs.example()] * 3) for _ in range(2)]
    arrays[1][2] = 1e6
    clean, wild = run_together([job_of(served, runtime.plan("float"), array) for array in arrays])
    assert (served.runs, clean.notices) == ([(6, True)], [])
    assert [(each.code, each.row, each.count) for each in wild.notices] == [
        ("out_of_range", 2, 1),
        ("unfamiliar_row", 2, 1),
    ]


def test_a_lone_request_waits_for_no_timer(served):
    async def turn_the_loop():
        outcomes = []
        Scheduler(8, 1).submit(*jobs_for(served, [1]), outcomes.append)
        await asyncio.sleep(0)
        return outcomes

    assert asyncio.run(turn_the_loop())


def test_a_request_that_fails_does_not_touch_its_neighbours(served, overflows):
    jobs = jobs_for(served, [1, 2, 1])
    jobs[1].array[1] = 3.4e38
    first, failed, last = run_together(jobs)
    assert (isinstance(failed, RowError), failed.row) == (True, 1)
    assert_answers(first, jobs[0])
    assert_answers(last, jobs[2])


def test_a_request_that_is_withdrawn_does_not_run(served):
    jobs = jobs_for(served, [1, 4, 2])
    assert_answers(run_together(jobs, cancel=[1])[2], jobs[2])
    assert served.runs == [(3, True)]


@pytest.mark.parametrize(("seconds_per_work", "is_on_loop"), [(1e-6, True), (0.01, False)])
def test_a_slow_model_runs_off_the_event_loop(served, seconds_per_work, is_on_loop):
    served.seconds_per_work = seconds_per_work
    run_together(jobs_for(served, [1, 1]))
    assert served.runs == [(2, is_on_loop)]


def test_a_large_request_runs_in_chunks(served):
    [job] = jobs_for(served, [20])
    assert_answers(run_together([job])[0], job)
    assert served.runs == [(8, False), (8, False), (4, False)]


def test_a_request_is_large_by_its_work_even_if_it_has_few_rows(served):
    served.batch_work = 2
    run_together(jobs_for(served, [5]))
    assert served.runs == [(2, False), (2, False), (1, False)]


def test_large_requests_take_turns_chunk_by_chunk(served):
    jobs, finished = jobs_for(served, [8 * 5 + 1, 8 + 2]), []
    for job, result in zip(jobs, run_together(jobs, finished=finished), strict=True):
        assert_answers(result, job)
    assert [rows for rows, _ in served.runs] == [8, 8, 8, 2, 8, 8, 8, 1]
    assert finished == [jobs[1], jobs[0]]


def test_lone_rows_are_converted_together_and_a_bad_one_fails_alone(served):
    inputs, plan, sizes = served.runtime.inputs, served.runtime.plan("float"), []

    def read(array):
        sizes.append(len(array))
        return inputs.read(array)

    def run(cells):
        return run_together([job_of(served, plan, np.full((1, 64), cell), read) for cell in cells])

    usual, far_out = run([1.0, 1e6])
    assert (sizes, far_out.notices[0].code, far_out.notices[0].row) == ([2], "out_of_range", 0)
    first, failed, last = run([1.0, 1e39, 1.0])
    assert (isinstance(failed, RowError), failed.row) == (True, 0)
    assert_close([first.outputs[0], last.outputs[0]], [usual.outputs[0]] * 2)


def test_large_requests_that_are_withdrawn_stop_at_the_next_chunk_and_free_their_rows(served):
    has_started, may_go_on, run = threading.Event(), threading.Event(), served.run

    def held_up(plan, array):
        has_started.set()
        may_go_on.wait(20)
        return run(plan, array)

    async def withdraw_two_of_three():
        scheduler = Scheduler(batch_rows=8, max_depth=3)
        jobs = jobs_for(served, [80, 80, 9])
        waiting_rows, outcomes = weakref.ref(jobs[1].array), asyncio.Queue()
        withdrawals = [scheduler.submit(job, outcomes.put_nowait) for job in jobs]
        await asyncio.to_thread(has_started.wait, 20)
        withdrawals.pop(0)()
        withdrawals.pop(0)()
        del jobs
        for _ in range(5):
            await asyncio.sleep(0)
        gc.collect()
        assert waiting_rows() is None
        may_go_on.set()
        assert len((await outcomes.get()).outputs[0]) == 9

    served.run = held_up
    asyncio.run(withdraw_two_of_three())
    assert [rows for rows, _ in served.runs] == [8, 8, 1]


def test_a_row_that_overflows_is_named_and_costs_no_health(served, overflows):
    [job] = jobs_for(served, [20])
    job.array[19] = 3.4e38
    for _ in range(4):
        assert "row 19: the values are too large" in str(*run_together([job]))
    served.runs.clear()
    assert (served.is_healthy(), served.runs) == (True, [])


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
        with suspended(server.process.pid):
            for connection, body in zip(connections, bodies, strict=True):
                connection.sendall(body)
        replies = [stack.enter_context(connection.makefile("rb")).read() for connection in connections]
    replies = [json.loads(reply.partition(b"\r\n\r\n")[2]) for reply in replies]
    assert replies.pop(20)["error"]["code"] == "bad_rows"
    assert_close([reply["codes"][0] for reply in replies], model.encode(rows))
    assert server.metric("dropneck_batch_rows_count", model="wine") - runs < 20


def test_packed_and_float_codes_of_any_width_may_wait_together(models):
    model = models["neighbours"]
    served, plan = ServedModel(model), model.plan(predicts=True, from_codes=True)
    packed = model.encode(object_rows(model, 2), format="packed")
    codes = [packed, packed[:, :3], model.decode(packed).predictions, packed[::-1]]
    results = run_together([job_of(served, plan, model.code.read(each)) for each in codes])
    for result, each in zip(results, codes, strict=True):
        np.testing.assert_array_equal(result.outputs[0], model.decode(each).predictions)
