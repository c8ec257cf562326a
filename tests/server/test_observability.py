import json

from tests.server.process import DEMOS, eventually, serving
from tests.server.rows import column_of, object_rows


def growth(server, series, action):
    before = [server.metric(name, **labels) for name, labels in series]
    action()
    return [
        server.metric(name, **labels) - start for (name, labels), start in zip(series, before, strict=True)
    ]


def test_requests_latency_and_batch_size_are_counted(server, models):
    request = {"model": "wine", "inputs": object_rows(models["wine"], 3)}
    series = [
        ("dropneck_requests_total", {"route": "/predict", "model": "wine", "status": "200"}),
        ("dropneck_requests_total", {"route": "/predict", "model": "wine", "status": "422"}),
        ("dropneck_request_duration_seconds_count", {"route": "/predict", "model": "wine"}),
        ("dropneck_batch_rows_sum", {"model": "wine"}),
    ]
    requests = [request, request, {**request, "inputs": []}]
    assert growth(server, series, lambda: [server.post("/predict", each) for each in requests]) == [
        2,
        1,
        3,
        6,
    ]


def test_drift_is_counted_by_kind(server, models):
    model = models["churn"]
    number, category = column_of(model, "number"), column_of(model, "category")
    rows = object_rows(model, 6)
    rows[0][number.name] = None
    rows[1][category.name] = rows[2][category.name] = "never seen"
    for row in rows[3:]:
        row[number.name] = number.high + 1
    series = [
        ("dropneck_drift_cells_total", {"model": "churn", "kind": kind})
        for kind in ("gap", "unseen", "outside")
    ]
    series.append(("dropneck_input_cells_total", {"model": "churn"}))
    found = growth(server, series, lambda: server.post("/encode", {"model": "churn", "inputs": rows}))
    assert found == [1, 2, 3, 6 * len(model.kept_columns)]


def test_a_large_array_is_sampled_for_drift_in_proportion(server):
    rows = [[1e6] * 64] * 500 + [[0] * 64] * 1500
    series = [
        ("dropneck_drift_cells_total", {"model": "digits", "kind": "outside"}),
        ("dropneck_input_cells_total", {"model": "digits"}),
    ]
    outside, cells = growth(
        server, series, lambda: server.post("/encode", {"model": "digits", "inputs": rows})
    )
    assert 0.24 < outside / cells < 0.26


def test_a_client_cannot_invent_labels(server):
    server.post("/encode", {"model": "invented", "inputs": [[1]]})
    server.post("/v2/models/invented/infer", {})
    server.get("/models/invented")
    server.get("/invented")
    text = server.get("/metrics").text
    assert "invented" not in text
    assert 'route="/models/{name}"' in text
    assert 'route="/v2/models/{name}/infer"' in text


def test_a_plain_request_id_is_kept_and_any_other_replaced(server):
    def id_for(given):
        return server.get("/models", headers={"x-request-id": given}).headers["x-request-id"]

    assert id_for("trace-1.a") == "trace-1.a"
    assert len({'<b>"', id_for('<b>"'), id_for('<b>"'), id_for("")}) == 4


def test_logs_are_json_with_the_request_id_and_no_user_data():
    with serving(DEMOS, "--access-log") as server:
        good = server.post("/encode", {"model": "digits", "inputs": [[0.123456] * 64]})
        bad = server.post("/encode", {"model": "digits", "inputs": [["secret"] * 64]})
        server.post("/encode?model=secret", {"secret": 1})
        server.get("/models/secret")
        eventually(lambda: len(server.events("request")) == 4)
        text = server.log.read_text()
    lines = {line.get("request_id"): line for line in map(json.loads, text.splitlines())}
    assert {"status": 200, "model": "digits", "rows": 1}.items() <= lines[
        good.headers["x-request-id"]
    ].items()
    assert lines[bad.headers["x-request-id"]]["error"] == "bad_rows"
    assert "secret" not in text
    assert "0.123456" not in text
