import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, r2_score

from dropneck import Model
from dropneck.errors import DataError
from dropneck.evaluation.recall import Recall, nearest
from dropneck.evaluation.scores import evaluate
from dropneck_training import train
from dropneck_training.compute import CPU
from dropneck_training.data import load_dataset
from dropneck_training.plan import make_plan
from dropneck_training.training_data import TrainingData
from tests.samples import clusters, customers


def test_rows_and_labels_stay_in_step_across_chunks(churn, tmp_path):
    model, table = Model.load(churn), customers(9_000)
    table.loc[[1, 4_200, 8_999], "churn"] = [None, "Maybe", " YES"]
    table.to_csv(tmp_path / "t.csv", index=False)
    scores, rows, *_ = evaluate(model, tmp_path / "t.csv")
    table = table.drop(index=1).replace(" YES", "Yes")
    assert rows == 8_999
    assert scores["accuracy"] == np.mean(model.predict(table).predictions == table.churn)


@pytest.mark.parametrize("count", [9, 11])
def test_labels_in_a_file_of_their_own_must_match_the_rows(demos, tmp_path, count):
    np.save(tmp_path / "y.npy", np.arange(count))
    with pytest.raises(DataError, match=f"10 rows, and there are {count} labels"):
        evaluate(Model.load(demos / "digits"), np.zeros((10, 64)), tmp_path / "y.npy")


@pytest.mark.parametrize("scarce", ["Yes", "No"])
def test_pr_auc_is_about_the_class_that_was_rare_in_training_whatever_the_file_holds(churn, scarce):
    model, table = Model.load(churn), customers(600, seed=2)
    table = table[(table.churn != scarce) | (table.index % 6 == 0)]
    rare = customers().churn.value_counts().idxmin()
    chances = model.predict(table).probabilities[:, model.classes.index(rare)]
    assert evaluate(model, table)[0]["pr_auc"] == pytest.approx(
        average_precision_score(table.churn == rare, chances)
    )


@pytest.mark.parametrize(("outlier", "rows"), [(999999, 1), (-9999, 1), (1.2e6, 1), (99999, 40)])
def test_every_labelled_row_counts_and_outliers_get_a_note(spend, tmp_path, outlier, rows):
    model, table = Model.load(spend), customers(200, seed=1)
    table.loc[7 : 6 + rows, "spend"] = outlier
    table.to_csv(tmp_path / "t.csv", index=False)
    found, predictions = evaluate(model, tmp_path / "t.csv"), model.predict(table).predictions
    assert (found.rows, found.scores["r2"]) == (200, pytest.approx(r2_score(table.spend, predictions)))
    others = table.spend != outlier
    assert "(line 9" in found.warnings[-1]
    assert f"R² is {r2_score(table.spend[others], predictions[others]):.3f}" in found.warnings[-1]


def test_a_large_amount_like_those_of_training_is_scored_although_it_is_alone_in_the_file():
    X = np.random.default_rng(0).normal(size=(400, 1))
    y = X[:, 0] + 500.0 * (np.arange(400) % 40 == 0)
    assert evaluate(train(X, y, keep=1), X[:39], y[:39]).rows == 39


def test_it_needs_no_torch(churn, neighbours, tmp_path):
    customers(50).to_csv(tmp_path / "t.csv", index=False)
    np.save(tmp_path / "v.npy", clusters(50)[0])
    script = (
        "import sys\n"
        "from dropneck.cli.inspect import evaluate\n"
        "evaluate(*sys.argv[1:3]); evaluate(*sys.argv[3:])\n"
        "assert not {'torch', 'dropneck_training'} & sys.modules.keys()"
    )
    paths = [churn, tmp_path / "t.csv", neighbours, tmp_path / "v.npy"]
    printed = subprocess.check_output([sys.executable, "-c", script, *paths], text=True)
    assert "roc_auc" in printed
    assert "recall_at_10" in printed


@pytest.mark.parametrize(
    "data", [customers(300).drop(columns="churn"), clusters(300)[0]], ids=["table", "array"]
)
def test_recall_is_measured_in_the_space_that_a_similarity_code_is_trained_in(data):
    rows = TrainingData.of(load_dataset(data, make_plan(task="similarity")), 0, CPU)
    trained = rows.features.numpy()
    truth = Recall(rows.inputs, rows.raw()[:40], rows.raw()).truth
    assert np.mean(nearest(trained[:40], trained, 10) == truth) > 0.99


def test_recall_is_set_beside_trainings_only_among_as_many_rows(neighbours, cli):
    np.save("v.npy", clusters(2500, seed=1)[0])
    then = Model.load(neighbours).manifest.training.searched
    found = json.loads(cli("evaluate", neighbours, "v.npy", "--json"))
    assert found["searched"] == 2000
    assert found["scores"]["recall_at_10"] < found["scores"][f"recall_at_10_among_{then}_rows"]
    (compared,) = [
        line for line in cli("evaluate", neighbours, "v.npy").splitlines() if "at training" in line
    ]
    assert f"among_{then}_rows" in compared


def test_a_column_in_other_units_stops_it_unless_that_is_allowed(churn, cli):
    table = customers(50)
    table.assign(income=1000 * table.income).to_csv("t.csv", index=False)
    assert "column 'income'" in cli("evaluate", churn, "t.csv", code=1)
    printed = cli("evaluate", churn, "t.csv", "--allow-drift")
    assert "out_of_range" in printed
    assert "roc_auc" in printed


def test_scores_on_the_training_file_come_with_a_warning(cli, demos):
    wine = demos.parent / "training/examples/wine.csv"
    assert "'wine' was trained on this file" in cli("evaluate", demos / "wine", wine)
    pd.read_csv(wine)[::2].to_csv("half.csv", index=False)
    assert "trained on" not in cli("evaluate", demos / "wine", "half.csv")
