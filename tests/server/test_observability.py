import json
import os
import re
import subprocess
import sys

import pytest

from dropneck.engine.metrics import RETIRED_VERSIONS, SHARED_FOLDER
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


@pytest.mark.parametrize("workers", [1, 2])
def test_two_versions_of_a_model_are_counted_apart(tmp_path, workers):
    link, ids = tmp_path / "model", []
    link.symlink_to(DEMOS / "wine")
    with serving(tmp_path, "--workers", workers) as server:
        for count, demo in enumerate(["wine", "digits"], start=1):
            if demo != "wine":
                (tmp_path / ".new").symlink_to(DEMOS / demo)
                (tmp_path / ".new").replace(link)
            eventually(lambda count=count: len(server.events("model loaded")) == count * workers)
            request = server.get("/models/model").json()["example"]
            for _ in range(count):
                model_id = server.post("/predict", request).json()["model_id"]
            ids.append(model_id)
        for name in (
            "requests_total",
            "request_duration_seconds_count",
            "batch_rows_count",
            "predictions_total",
        ):
            assert [server.metric(f"dropneck_{name}", model="model", model_id=each) for each in ids] == [1, 2]
        assert server.get("/metrics").text.count("# TYPE dropneck_requests_total") == 1


MANY_VERSIONS = """
from dropneck.engine import metrics
class User: pass
steady = User()
metrics.ModelMetrics.for_version("steady", "0", steady).count_request("/encode", 200, 0.1)
for version in [*range(50), 45]:
    user = User()
    metrics.ModelMetrics.for_version("changing", str(version), user).count_request("/encode", 200, 0.1)
print(metrics.exposition().decode())
"""


@pytest.mark.parametrize("is_shared", [False, True])
def test_only_the_latest_versions_keep_their_series_and_files(tmp_path, is_shared):
    variables = {**os.environ, SHARED_FOLDER: str(tmp_path)} if is_shared else os.environ
    text = subprocess.check_output([sys.executable, "-c", MANY_VERSIONS], env=variables, text=True)
    counts = dict(re.findall(r'^dropneck_requests_total.*model_id="(\d+)".* (\d)', text, re.MULTILINE))
    assert counts == {str(each): "1" for each in [0, *range(50 - RETIRED_VERSIONS, 50)]} | {"45": "2"}
    assert len(list(tmp_path.glob("*-*.db"))) == (2 * len(counts) if is_shared else 0)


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


def test_logs_are_json_with_the_request_id_and_no_user_data(models):
    with serving(DEMOS, "--access-log") as server:
        good = server.post("/encode", {"model": "digits", "inputs": [[0.123456] * 64]})
        bad = server.post("/encode", {"model": "digits", "inputs": [["secret"] * 64]})
        server.post("/encode?model=secret", {"secret": 1})
        server.get("/models/secret")
        eventually(lambda: len(server.events("request")) == 4)
        text = server.log.read_text()
    lines = {line.get("request_id"): line for line in map(json.loads, text.splitlines())}
    expected = {"status": 200, "model": "digits", "model_id": models["digits"].model_id, "rows": 1}
    assert expected.items() <= lines[good.headers["x-request-id"]].items()
    assert lines[bad.headers["x-request-id"]]["error"] == "bad_rows"
    assert "secret" not in text
    assert "0.123456" not in text
