"""Unfamiliar rows, unsure answers and `top_k`."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dropneck import Model
from dropneck.errors import DataWarning, OptionError, TrainingWarning
from dropneck.model.answers import AnswerOptions
from dropneck.model.heads import ClassificationHead
from dropneck_training import train
from tests.samples import clusters, customers


def embedded(rows, embedder=0, seed=0):
    """Unit vectors whose variance falls off along the embedder's own axes."""
    axes = np.linalg.qr(np.random.default_rng(embedder).normal(size=(96, 96)))[0]
    X = np.random.default_rng(seed).normal(size=(rows, 96)) / np.arange(1, 97) @ axes
    return (X / np.linalg.norm(X, axis=1, keepdims=True)).astype(np.float32)


def share_flagged(model, rows):
    familiar = model.preprocessor.prepare(model.inputs.read(rows))[1]
    return 0 if familiar is None else np.mean(~familiar)


@pytest.mark.parametrize("rows", [90, 1500], ids=["fewer rows than columns", "more"])
def test_zeros_noise_and_another_embedders_vectors_are_flagged_and_ordinary_rows_are_not(rows):
    model, usual = train(embedded(rows), task="similarity", bytes=2), embedded(1000, seed=1)
    noise = np.random.default_rng(0).normal(size=usual.shape) / 96**0.5
    assert share_flagged(model, usual) <= 0.02
    assert share_flagged(model, usual.astype(np.float16)) <= 0.02
    for bad in (np.zeros_like(usual), noise, embedded(1000, embedder=1), np.full_like(usual, 1e30)):
        assert share_flagged(model, bad) >= 0.95


def test_the_warning_names_the_first_row_in_python_and_in_files(cli, neighbours):
    rows = np.tile(clusters()[0][:10], (500, 1))
    rows[[1500, 4500]] = 0
    with pytest.warns(DataWarning, match="unfamiliar_row: 2 of the rows from row 1500"):
        Model.load(neighbours).encode(rows)
    np.save("rows.npy", rows)
    for command in (["encode", "--out", "codes.npy"], ["evaluate"]):
        assert "row 1500 and 1 more: the row is unlike" in cli(*command, neighbours, "rows.npy")


def test_a_tables_numbers_must_go_together_as_they_did():
    random = np.random.default_rng(0)
    height = random.normal(170, 10, 400)
    table = pd.DataFrame(
        {"cm": height, "inches": height / 2.54, "day": customers().joined, "team": ["a", "b"] * 200}
    )
    model = train(table, task="similarity", bytes=2)
    assert share_flagged(model, [{"cm": 185, "inches": 72.8, "day": "2031-01-01", "team": "new"}]) == 0
    assert share_flagged(model, [{"cm": 185, "inches": 61.0, "day": "2023-06-01", "team": "a"}]) == 1
    assert share_flagged(model, [{"cm": 185, "inches": None, "day": "2023-06-01", "team": "a"}]) == 0


@pytest.fixture(scope="module")
def cautious(trained):
    X, y = clusters(1500, columns=4, classes=6)
    return trained("cautious", X, y, bytes=2, abstain=0.2)


def test_about_the_share_that_was_asked_for_is_unsure_and_the_rest_is_more_often_right(cautious):
    model, (X, y) = Model.load(cautious), clusters(3000, columns=4, classes=6, seed=1)
    answer, codes = model.predict(X), model.encode(X, format="packed")
    assert answer.unsure.mean() == pytest.approx(0.2, abs=0.07)
    is_right = answer.predictions == y
    assert is_right[~answer.unsure].mean() > is_right[answer.unsure].mean() + 0.15
    assert (model.decode(codes).unsure == answer.unsure).all()
    assert model.info.scores["accuracy_answered"] > model.info.scores["accuracy"]


def test_training_warns_where_no_confidence_marks_the_share():
    kinds = np.random.default_rng(0).choice(["a", "b"], 2000)
    is_odd = np.random.default_rng(1).random(2000) < np.where(kinds == "a", 0.1, 0.3)
    with pytest.warns(TrainingWarning, match="--abstain asked for 20%"):
        train(pd.DataFrame({"kind": kinds, "y": (kinds == "a") ^ is_odd}), target="y", keep=1, abstain=0.2)


def test_files_hold_unsure_and_the_top_classes(cli, cautious):
    np.save("rows.npy", clusters(50, columns=4, classes=6, seed=1)[0])
    cli("predict", cautious, "rows.npy", "--out", "all.npy")
    cli("predict", cautious, "rows.npy", "--top-k", 2, "--out", "top.csv")
    top, every = pd.read_csv("top.csv"), np.load("all.npy")
    assert [*top] == [
        "prediction",
        "top_1_class",
        "top_1_probability",
        "top_2_class",
        "top_2_probability",
        "unsure",
    ]
    assert every.shape == (50, 6)
    np.testing.assert_allclose(top.top_2_probability, np.sort(every)[:, -2], rtol=1e-6)
    assert (top.top_2_class == every.argsort()[:, -2]).all()
    assert "no room for the labels" in cli(
        "predict", cautious, "rows.npy", "--top-k", 2, "--out", "t.npy", code=2
    )


@given(st.floats(0.01, 0.99), st.floats(0, 1))
def test_with_a_threshold_the_least_sure_rows_are_those_at_it(threshold, chance):
    head = ClassificationHead(name="y", classes=(0, 1), positive=1, threshold=threshold, unsure_below=0.6)
    outputs = np.array([[1 - threshold, threshold], [1 - chance, chance], [1, 0], [0, 1]])
    at_it, other, *ends = head.confidence(outputs)
    assert at_it == pytest.approx(0.5)
    assert 0.5 <= other <= 1
    assert ends == [1, 1]
    assert head.answer(outputs, AnswerOptions())["unsure"][0]


def test_they_are_refused_where_there_are_no_classes(spend):
    with pytest.raises(OptionError, match="--abstain is for classes"):
        train(customers(), target="spend", abstain=0.1)
    with pytest.raises(OptionError, match="`top_k` is for classes"):
        Model.load(spend).predict(customers(), top_k=2)
