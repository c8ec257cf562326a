"""A model of windows over HTTP: in JSON, in binary, in v2 and through the client."""

import numpy as np
import pytest

from dropneck import Client, Model
from tests.samples import movements
from tests.server.process import from_npy, infer, outputs, refusal, serving, tensor

TABLE = movements(people=1, seed=1)
WINDOWS = TABLE[["ax", "ay", "gx", "gy"]].to_numpy("f").reshape(-1, 32, 4)


@pytest.fixture(scope="module")
def server(moves):
    with serving(moves) as server:
        yield server
        assert "Traceback" not in server.log.read_text()


def test_every_form_gets_pythons_answer(server, moves):
    expected = Model.load(moves).predict(WINDOWS).probabilities
    bodies = [
        {"inputs": WINDOWS.tolist()},
        {"inputs": [{"ax": each[:, 0].tolist(), "ay": each[:, 1].tolist()} for each in WINDOWS]},
        {"inputs": WINDOWS[..., :2].tolist(), "columns": ["ax", "ay"]},
    ]
    found = [server.post("/predict", body).json()["probabilities"] for body in bodies]
    found.append(from_npy(server.post_npy("/predict", WINDOWS)))
    found.append(outputs(infer(server, "moves", tensor("inputs", WINDOWS.tolist())))["probabilities"])
    with Client(str(server.client.base_url)) as client:
        found += [client.predict(WINDOWS).probabilities, client.predict(bodies[1]["inputs"]).probabilities]
        assert np.array_equal(client.encode(TABLE), Model.load(moves).encode(TABLE))
    for each in found:
        np.testing.assert_allclose(each, expected, atol=1e-6)


def test_the_example_gets_no_warning_and_a_dead_channel_does(server, moves):
    assert "warnings" not in server.post("/predict", (moves / "example.json").read_bytes()).json()
    dead = WINDOWS[:2].copy()
    dead[1, :, 1] = 0
    (warning,) = server.post("/predict", {"inputs": dead.tolist()}).json()["warnings"]
    assert (warning["code"], warning["row"], warning["column"]) == ("stuck_channel", 1, "ay")


@pytest.mark.parametrize(
    ("row", "column"),
    [
        (WINDOWS[0, 1:].tolist(), None),
        (WINDOWS[0].T.tolist(), None),
        ([[1, 2, 3, 4]] * 31 + [[1, 2]], None),
        ([[1, None, 3, 4]] * 32, "ay"),
        ({"ax": [1] * 32}, "ay"),
        ({"ax": [1] * 32, "ay": 1}, "ay"),
        ({"ax": [[1]] * 32, "ay": [1] * 32}, "ax"),
        ({"ax": ["one"] * 32, "ay": [1] * 32}, "ax"),
        ("a window", None),
    ],
)
def test_a_bad_window_is_refused_with_its_place(server, row, column):
    status, _, named = refusal(server.post("/predict", {"inputs": [row]}))
    assert (status, named) == (422, column)
