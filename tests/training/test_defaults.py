"""With default settings, a model is as good as the plain one on all columns."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score

from dropneck_training import train
from dropneck_training.compute import CPU, computing
from dropneck_training.data import load_dataset
from dropneck_training.plan import make_plan
from dropneck_training.preparation import prepare


def shortfall(X, y, rows, **options):
    """Against ridge regression, on the rows after the first `rows`."""
    model, ridge = train(X[:rows], y[:rows], **options), RidgeCV().fit(X[:rows], y[:rows])
    scores = [
        r2_score(y[rows:], each) for each in (ridge.predict(X[rows:]), model.predict(X[rows:]).predictions)
    ]
    return scores[0] - scores[1]


def test_columns_that_each_help_a_little_are_kept():
    random = np.random.default_rng(0)
    X = random.normal(size=(3000, 14))
    y = X @ np.r_[0.5, 0.4, [0.13] * 12] + random.normal(size=3000)
    assert shortfall(X, y, 700, mode="select") < 0.02


def skewed_rates(rows):
    """The target is positive and skewed, and its errors grow with it, but its mean is linear."""
    random = np.random.default_rng(0)
    X = random.lognormal(-2, 0.9, (rows, 6)).clip(max=1)
    return X, X @ [0.3, 0.2, 0.2, 0.1, 0.1, 0.1] * random.gamma(8, 1 / 8, rows)


@pytest.mark.filterwarnings("ignore:out_of_range")
def test_a_skewed_target_with_a_linear_mean_loses_little_to_ridge():
    """On 600 rows the choice of link and of learners varies with the seed, by about 0.01 in R²."""
    assert np.median([shortfall(*skewed_rates(3000), 600, keep=6, seed=seed) for seed in range(3)]) < 0.02


def test_validation_chooses_the_link():
    def is_log(X, y):
        plan = make_plan(y=y, keep=1)
        with computing(plan.seed, CPU):  # as `train` does; else the tests before this one decide its draws
            return prepare(load_dataset(X, plan), CPU, [plan]).holdouts[0].data.losses[0].is_log

    X, y = skewed_rates(600)
    assert not is_log(X, y)
    assert is_log(X, np.exp(3 * X[:, 0] + 3 * X[:, 1]))


def test_a_rare_class_that_no_line_separates_gets_a_head_that_can():
    random = np.random.default_rng(0)
    X = random.normal(size=(600, 4))
    y = random.random(600) < np.where(np.abs(X[:, 0]) > 1.2, 0.4, 0.03)
    model = train(X, y, keep=4)
    assert not model.manifest.training.method.endswith("by a linear model")
    assert model.info.scores["roc_auc"] > 0.75


def test_a_test_rows_outlier_counts_in_the_score_and_the_note_gives_the_rest():
    x = np.random.default_rng(0).normal(size=300)
    table = pd.DataFrame({"x": x, "y": 100 + 20 * x + 4 * np.random.default_rng(1).normal(size=300)})
    table.loc[250, "y"] = 123_456
    model = train(table[:200], target="y", keep=1, test=table[200:])
    assert model.info.scores["r2"] < 0.05
    assert "(row 50). On the other rows, R² is 0.9" in model.info.notes[0]


def test_the_terminal_shows_the_reports_verdict_and_the_random_peer_is_free_of_require(cli, tmp_path):
    values = np.random.default_rng(0).normal(size=(400, 12))
    table = pd.DataFrame(values).add_prefix("c").assign(y=values[:, 0] + values[:, 1] / 2)
    table.to_csv("t.csv", index=False)
    printed = cli("train", "t.csv", "--target", "y", "--keep", 1, "--require", "c0", "--out", "m")
    assert "A budget of 1 column was not enough." in printed
    page = (tmp_path / "m/report.html").read_text()
    assert float(re.search(r"at random.*?(-?\d\.\d+) ±", page, re.DOTALL)[1]) < 0.5
