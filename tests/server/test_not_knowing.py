"""`top_k`, unfamiliar rows, and the metrics that watch what a model is asked and what it answers."""

import numpy as np
import pytest

from tests.samples import clusters
from tests.server.process import eventually, infer, outputs, serving, tensor


def test_top_k_gives_only_the_likeliest_classes(server, models):
    body = models["digits"].info.example
    every, top, all_ten = (server.post("/predict", body | {"top_k": count}).json() for count in (None, 3, 99))
    order = np.argsort(every["probabilities"][0])[::-1]
    assert top.keys() - every.keys() == {"top_classes", "top_probabilities"}
    assert every.keys() - top.keys() == {"classes", "probabilities"}
    assert top["top_classes"] == [[every["classes"][at] for at in order[:3]]]
    assert all_ten["top_probabilities"] == [sorted(every["probabilities"][0], reverse=True)]
    found = outputs(infer(server, "digits", tensor("inputs", body["inputs"]), parameters={"top_k": 3}))
    assert found["top_classes"].tolist() == top["top_classes"]


def test_top_k_applies_to_the_targets_that_have_classes(server, models):
    targets = server.post("/predict?top_k=1", models["both"].info.example).json()["targets"]
    assert targets["churn"]["top_classes"] == [targets["churn"]["predictions"]]
    assert [*targets["spend"]] == ["predictions"]


@pytest.mark.parametrize(
    ("path", "name", "count", "accept"),
    [
        ("/predict", "digits", 0, "*/*"),
        ("/encode", "digits", 2, "*/*"),
        ("/predict", "spend", 2, "*/*"),
        ("/predict", "digits", 2, "application/x-npy"),
    ],
)
def test_top_k_is_refused_where_it_means_nothing(server, models, path, name, count, accept):
    reply = server.post(path, models[name].info.example | {"top_k": count}, headers={"accept": accept})
    assert (reply.status_code, "top_k" in reply.text) == (422, True)


@pytest.mark.parametrize("size", [8, 600], ids=["in a batch", "in chunks"])
def test_unfamiliar_rows_are_answered_with_a_warning_and_counted_as_drift(neighbours, size):
    rows = np.tile(clusters()[0][0], (size, 1))
    rows[-2:] = 0
    with serving(neighbours) as server:
        (warning,) = server.post("/encode", {"inputs": rows.tolist()}).json()["warnings"]
        assert (warning["code"], warning["row"], warning["count"]) == ("unfamiliar_row", size - 2, 2)
        assert server.post_npy("/encode", rows).headers["x-warning-count"] == "1"
        eventually(lambda: server.metric("dropneck_input_cells_total") == 2 * rows.size)
        assert server.metric("dropneck_drift_cells_total", kind="unfamiliar") == 4 * rows.shape[1]


def test_predictions_from_codes_are_counted_with_their_confidence(both, models):
    with serving(both) as server:
        codes = server.post("/encode", models["both"].info.example).json()
        churn = server.post("/predict", codes | {"codes": codes["codes"] * 3}).json()["targets"]["churn"]
        server.post("/predict", codes)
        eventually(lambda: server.metric("dropneck_predictions_total", target="spend") == 4)
        assert server.metric("dropneck_predictions_total", prediction=churn["predictions"][0]) == 4
        assert server.metric("dropneck_confidence_total") == pytest.approx(4 * max(churn["probabilities"][0]))
