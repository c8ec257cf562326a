"""`explain` and `threshold` over HTTP."""

import json

import numpy as np
import pandas as pd
import pytest

from dropneck import Client, Model
from tests.samples import customers
from tests.server.process import NPY, infer, outputs, serving, tensor

TABLE = customers(12, seed=5)
ROWS = json.loads(TABLE.to_json(orient="records", date_format="iso"))


@pytest.fixture(scope="module")
def server(churn, both, queues, demos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    for each in (churn, both, queues, demos / "wine", demos / "digits"):
        (folder / each.name).symlink_to(each)
    with serving(folder, "--max-rows", 20) as server:
        yield server
        assert "Traceback" not in server.log.read_text()


def test_a_reply_has_pythons_reasons_and_decisions(server, churn):
    expected = Model.load(churn).predict(TABLE[:5], explain=True, threshold=0.05)
    body = {"model": "churn", "inputs": ROWS[:5]}
    for reply in (
        server.post("/predict", body | {"explain": True, "threshold": 0.05}).json(),
        server.post("/predict?explain=true&threshold=0.05", body).json(),
    ):
        assert reply["predictions"] == expected.predictions.tolist()
        assert np.allclose(
            pd.DataFrame(reply["contributions"]), pd.DataFrame(expected.contributions), atol=1e-6
        )
        assert np.allclose(reply["baseline"], expected.baseline)
    assert server.post("/predict", body | {"explain": False}).json() == server.post("/predict", body).json()


def test_the_client_splits_explained_rows_to_the_limit(server, both):
    options = {"explain": True, "threshold": 0.2, "interval": 0.8}
    assert "--max-rows" in server.post("/predict", {"model": "both", "inputs": ROWS, "explain": True}).text
    with Client(server.url, model="both") as client:
        found, expected = client.predict(TABLE, **options), Model.load(both).predict(TABLE, **options)
    assert np.array_equal(found.targets["churn"].predictions, expected.targets["churn"].predictions)
    for name, own in found.targets.items():
        assert np.allclose(
            pd.DataFrame(own.contributions), pd.DataFrame(expected.targets[name].contributions), atol=1e-4
        )


def test_v2_gives_reasons_as_a_matrix(server):
    cells = {"flavanoids": 3.1, "color_intensity": 5.6, "proline": 1065}
    found = outputs(
        infer(
            server,
            "wine",
            *(tensor(name, [each]) for name, each in cells.items()),
            parameters={"explain": True},
        )
    )
    assert found["contributions"].shape == (1, 3)
    assert found["contributions"].sum() + found["baseline"][0] == pytest.approx(found["probabilities"].max())


def test_one_row_is_explained_even_if_it_counts_as_more_than_the_limit(server, demos):
    row = np.load(demos.parent / "training/examples/digits.npz")["X"][:1].tolist()
    reply = server.post("/predict", {"model": "digits", "inputs": row, "explain": True}).json()
    assert sum(reply["contributions"][0].values()) + reply["baseline"][0] == pytest.approx(
        max(reply["probabilities"][0]), abs=1e-5
    )
    assert server.post("/predict", {"model": "digits", "inputs": 2 * row, "explain": True}).status_code == 413


@pytest.mark.parametrize(
    ("route", "body", "cause"),
    [
        ("/predict", {"model": "queues", "inputs": ["a text"], "explain": True}, "a text"),
        ("/predict", {"model": "churn", "inputs": ROWS[:1], "explain": "yes"}, "`explain`"),
        ("/encode", {"model": "churn", "inputs": ROWS[:1], "explain": True}, "not for codes"),
        ("/predict", {"model": "churn", "inputs": ROWS[:1], "threshold": 1.5}, "`threshold`"),
        ("/predict", {"model": "wine", "inputs": ROWS[:1], "threshold": 0.5}, "two classes"),
    ],
)
def test_a_refusal_names_its_cause(server, route, body, cause):
    reply = server.post(route, body)
    assert reply.status_code == 422
    assert cause in reply.json()["error"]["message"]


def test_a_binary_reply_has_no_room_for_a_thresholds_labels(server):
    reply = server.post(
        "/predict", {"model": "churn", "inputs": ROWS[:1], "threshold": 0.5}, headers={"accept": NPY}
    )
    assert "`threshold`" in reply.json()["error"]["message"]
