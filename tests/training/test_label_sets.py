import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, f1_score

from dropneck import Client, Model
from dropneck.errors import OptionError
from dropneck.evaluation.metrics import all_scores
from dropneck.io import read_labels
from dropneck.io.label_sets import label_sets, looks_like_sets
from dropneck.model.label_sets import MultilabelHead
from dropneck_training import train
from tests.server.process import infer, outputs, serving, tensor
from tests.server.rows import assert_close
from tests.texts import tickets

TAGS = np.array(["billing", "card", "late", "rare"])


def tagged(rows=600, seed=0):
    """Each tag follows one of the first four columns. Some rows have none."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, 7))
    given = x[:, :4] + random.normal(0, 0.3, (rows, 4)) > [0, 0.5, 0.5, 1.5]
    tags = [random.permutation(TAGS[each]).tolist() for each in given]
    return pd.DataFrame(x).add_prefix("c").assign(tags=tags), given


def as_indicators(predictions):
    return np.array([np.isin(TAGS, each) for each in predictions])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "tags"
    train(tagged()[0], target="tags", keep=4, out=folder)
    return folder


def test_lists_need_no_option_and_each_label_is_calibrated(folder):
    model, (rows, given) = Model.load(folder), tagged(3000, seed=1)
    assert (model.info.task, model.classes) == ("multilabel", tuple(TAGS))
    assert model.kept_columns == ["c0", "c1", "c2", "c3"]
    answers = model.predict(rows)
    chosen = as_indicators(answers.predictions)
    np.testing.assert_array_equal(
        chosen, answers.probabilities >= np.float32(model.info.targets[0].thresholds)
    )
    assert list(model.info.scores) == ["micro_f1", "macro_f1", "exact_match"]
    assert f1_score(given, chosen, average="micro") == pytest.approx(model.info.scores["micro_f1"], abs=0.05)
    assert f1_score(given, chosen, average="macro") > 0.8
    np.testing.assert_allclose(answers.probabilities.mean(axis=0), given.mean(axis=0), atol=0.03)
    assert "Each label" in (folder / "report.html").read_text()


def test_every_interface_gives_lists(folder, cli):
    model, rows = Model.load(folder), tagged(40, seed=2)[0]
    expected = model.predict(rows).predictions.tolist()
    assert [] in expected
    with serving(folder) as server, Client(server.url) as client:
        assert client.predict(rows, top_k=2).predictions.tolist() == expected
        matrix = rows.drop(columns="tags").to_numpy().tolist()
        assert server.post("/predict", {"inputs": matrix}).json()["predictions"] == expected
        assert (
            list(map(json.loads, outputs(infer(server, "tags", tensor("inputs", matrix)))["predictions"]))
            == expected
        )
        late = sum("late" in each for each in expected)
        assert server.metric("dropneck_predictions_total", prediction="late") == 3 * late
    rows.assign(tags=rows["tags"].map("|".join)).to_csv("rows.csv", index=False)
    for file in ("out.csv", "out.parquet", "out.jsonl", "out.npy"):
        cli("predict", folder, "rows.csv", "--out", file)
    assert pd.read_csv("out.csv")["prediction"].fillna("").tolist() == list(map(";".join, expected))
    assert list(map(list, pd.read_parquet("out.parquet")["prediction"])) == expected
    assert [json.loads(line)["prediction"] for line in Path("out.jsonl").read_text().splitlines()] == expected
    assert_close(np.load("out.npy"), model.predict(rows).probabilities)
    found = json.loads(cli("evaluate", folder, "rows.csv", "--against", folder, "--json"))
    given = as_indicators(rows["tags"])
    assert found["scores"]["exact_match"] == pytest.approx(accuracy_score(given, as_indicators(expected)))
    assert found["against"]["differences"][0]["difference"] == 0
    rows.assign(tags=["card;new", *["card"] * 39]).to_csv("other.csv", index=False)
    assert "training never saw: 1 row" in cli("evaluate", folder, "other.csv")


def test_separated_text_is_refused_without_the_task_and_packs_with_it():
    rows, _ = tagged()
    rows["tags"] = rows["tags"].map("; ".join)
    with pytest.raises(OptionError, match="--task multilabel"):
        train(rows, target="tags")
    model = train(rows, target="tags", task="multilabel", bytes=(1, 2), metric="macro_f1")
    assert model.info.scores["macro_f1"] > 0.75
    assert "empty_label_sets" in [each.code for each in model.info.findings]
    other, given = tagged(300, seed=3)
    extended = train(
        model.encode(other), [set(np.flatnonzero(each[:2]).tolist()) for each in given], extend=model
    )
    assert extended.info.targets[1].classes == (0, 1)
    assert extended.info.scores["y.micro_f1"] > 0.8


def test_a_text_may_have_several_tags(embedder):
    first, second = tickets(240), tickets(240, seed=1)
    tags = [sorted({*pair}) for pair in zip(first["queue"], second["queue"], strict=True)]
    model = train(list(first["body"] + " " + second["body"]), tags, embedder=str(embedder), bytes=2)
    assert model.predict(["My invoice refund and the late parcel"]).predictions[0] == ["billing", "delivery"]


@given(st.integers(0, 999))
def test_the_scores_are_scikit_learns(seed):
    random = np.random.default_rng(seed)
    head, weights = MultilabelHead(name="y", classes=tuple(TAGS)), random.uniform(0.1, 2, 30)
    actual, chances = random.random((30, 4)) < 0.4, random.random((30, 4))
    y = head.positions([TAGS[each].tolist() for each in actual])
    found = {name: each.score for name, each in all_scores(head, chances, y, None, weights).items()}
    expected = {
        f"{each}_f1": f1_score(actual, chances >= 0.5, average=each, sample_weight=weights)
        for each in ("micro", "macro")
    }
    expected["exact_match"] = accuracy_score(actual, chances >= 0.5, sample_weight=weights)
    assert found == pytest.approx(expected)


def test_a_label_that_training_never_saw_counts_as_missed():
    head = MultilabelHead(name="y", classes=("a", "b"))
    scores = all_scores(head, np.array([[1.0, 0], [0, 1]]), head.positions([["A", "new"], ["b"]]))
    assert (scores["micro_f1"].score, scores["exact_match"].score) == (0.8, 0.5)


@pytest.mark.parametrize(
    "cells",
    [
        ["a;b c", "b c", None],
        ["a | b c", "b c|", " "],
        ["a, b c", "b c", ""],
        ['["a", "b c"]', "['b c']", "[]"],
        ["['a' 'b c']", "['b c']", "[]"],
        [("a", "b c"), {"b c"}, []],
    ],
)
def test_sets_are_read_as_people_write_them(cells):
    assert label_sets(read_labels(cells)) == [["a", "b c"], ["b c"], []]


@pytest.mark.parametrize(
    ("cells", "are_sets"),
    [
        (["card;billing", "billing;card"], True),
        (["a,b", "a", "c"], True),
        (["Salem, OR", "Portland, OR", "Portland, ME"], False),
        (["Food, Drink", "Travel"], False),
    ],
)
def test_classes_may_hold_a_comma(cells, are_sets):
    assert looks_like_sets(read_labels(cells)) == are_sets
