import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dropneck import Model
from dropneck.errors import DataError, OptionError
from dropneck.evaluation.scores import evaluate
from dropneck_training import train
from dropneck_training.data import load_dataset
from dropneck_training.plan import make_plan
from tests.findings import notes_of
from tests.samples import customers


def test_one_set_of_columns_answers_each_target_although_labels_are_missing(both):
    model, new = Model.load(both), customers(300, seed=1)
    assert model.kept_columns == ["income", "plan", "active", "joined"]
    assert model.info.input_columns == tuple(new.columns[:-2])
    (first, mean), scores = next(iter(model.info.scores.items())), model.info.scores
    assert (first, mean) == ("mean_score", pytest.approx((scores["churn.roc_auc"] + scores["spend.r2"]) / 2))
    found = model.predict(new)
    assert np.mean(found.targets["churn"].predictions == new.churn) > 0.85
    assert np.abs(found.targets["spend"].predictions - new.spend).mean() < 0.25 * new.spend.std()
    assert pd.DataFrame(found.predictions).churn.tolist() == found.targets["churn"].predictions.tolist()


def test_one_code_answers_targets_that_need_different_columns_and_share_no_row():
    X = np.random.default_rng(0).normal(size=(400, 6))
    labels = pd.DataFrame({"sign": np.where(X[:, 1] > 0, "up", "down"), "size": X[:, 4]})
    labels.loc[:199, "sign"], labels.loc[200:, "size"] = None, None
    model = train(X, labels, target=["sign", "size"], keep=2, bytes=2)
    assert model.kept_columns == ["x1", "x4"]
    sign, size = model.decode(model.encode(X, format="packed")).targets.values()
    assert np.mean((sign.predictions == "up") == (X[:, 1] > 0)) > 0.9
    assert np.corrcoef(size.predictions, X[:, 4])[0, 1] > 0.95


def test_files_name_each_targets_columns(both, cli):
    (new := customers(20, seed=1)).to_csv("t.csv", index=False)
    churn, spend = Model.load(both).predict(new).targets.values()
    cli("predict", both, "t.csv", "--out", "p.csv")
    cli("predict", both, "t.csv", "--out", "p.npy")
    table, names = pd.read_csv("p.csv"), ["churn.probability_No", "churn.probability_Yes", "spend.prediction"]
    assert table.pop("churn.prediction").tolist() == churn.predictions.tolist()
    assert list(table) == json.loads(Path("p.npy.json").read_text())["columns"] == names
    for found in (table, np.load("p.npy")):
        np.testing.assert_allclose(found, np.column_stack([churn.probabilities, spend.predictions]), 1e-5)


def test_evaluate_scores_each_target_on_the_rows_that_have_its_label(both, cli):
    table = customers(60, seed=1)
    table.assign(churn=table.churn[:30]).to_csv("t.csv", index=False)
    found, answers = json.loads(cli("evaluate", both, "t.csv", "--json")), Model.load(both).predict(table)
    assert found["rows"] == 60
    right = answers.predictions["churn"] == table.churn
    assert found["scores"]["churn.accuracy"] == pytest.approx(right[:30].mean())
    assert found["scores"]["spend.mae"] == pytest.approx(
        abs(answers.predictions["spend"] - table.spend).mean()
    )


def test_evaluate_passes_over_a_target_that_the_file_lacks(both):
    found = evaluate(Model.load(both), customers(30, seed=1).drop(columns="spend"))
    assert {name.partition(".")[0] for name in found.scores} == {"churn"}
    assert "'spend', so it is not scored" in found.warnings[-1]


def test_kind_settles_one_targets_task_and_a_wild_value_costs_only_its_own_label():
    table = customers(200).assign(stars=np.arange(200) % 5 + 1)
    table.loc[7, "spend"] = 999999
    options = make_plan(target=["stars", "spend", "churn"], kind={"stars": "number"})
    data = load_dataset(table, options)
    assert [head.kind for head in data.heads] == ["regress", "regress", "classify"]
    assert np.isnan(np.vstack([data.train.y, data.test.y])).sum(axis=0).tolist() == [0, 1, 0]


def test_a_row_without_a_label_needs_no_weight_and_one_of_no_weight_is_left_out():
    table = customers(200).assign(counts=np.arange(200.0))
    table.loc[5, ["churn", "spend", "counts"]] = None
    data = load_dataset(table, make_plan(target=["churn", "spend"], weight="counts"))
    assert {"Left out for want of a label: 1 row.", "Left out for a weight of 0: 1 row."} <= set(
        notes_of(data)
    )
    assert "counts" not in data.inputs.kept_names


@pytest.mark.parametrize(
    ("labels", "options", "error", "message"),
    [
        (
            None,
            {"target": ["churn", "seldom"]},
            DataError,
            "10 rows with a label in 'seldom', and there are 6",
        ),
        (None, {"target": "spend", "metric": "f1"}, OptionError, r"not suit 'spend' \(a regression target\)"),
        (None, {"target": "churn", "positive": "Maybe"}, OptionError, "'Maybe'.*'No', 'Yes'"),
        (None, {"target": "churn", "weight": "noise"}, DataError, "column 'noise': a weight is a number"),
        (np.zeros((100, 2)), {"target": ["a", "b"]}, OptionError, "give a table"),
    ],
)
def test_refusals_name_the_cause(labels, options, error, message):
    table = customers(100)
    with pytest.raises(error, match=message):
        load_dataset(table.assign(seldom=table.colour[:6]), make_plan(y=labels, **options))
