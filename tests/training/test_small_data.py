"""Few rows and many columns: simple candidates, cross-validation, and what may be concluded."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.feature_selection import f_classif
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from dropneck.cli.inspect import model_facts
from dropneck.errors import TrainingWarning
from dropneck.model.heads import ClassificationHead
from dropneck_training import train
from dropneck_training.compute import CPU
from dropneck_training.data import Split, load_dataset
from dropneck_training.export.scores import lack_of_signal
from dropneck_training.heads.calibration import Calibration
from dropneck_training.learners.linear import LinearModels
from dropneck_training.plan import make_plan
from dropneck_training.select.budget import ColumnBudget
from dropneck_training.select.rankings import Rankings
from dropneck_training.training_data import TrainingData


def noise(rows, columns, seed=0):
    return np.random.default_rng(seed).normal(size=(rows, columns))


def all_rows(X, y):
    return TrainingData.of(load_dataset(X, make_plan(y=y, mode="select")), 0, CPU)


def labelled(y):
    return Split(np.empty((len(y), 1)), np.arange(len(y)), "float32", y[:, None].astype(float), y)


def test_a_wide_table_is_cross_validated_and_gets_the_simplest_model():
    X, y = noise(60, 300), np.arange(60) % 2
    X[:, [7, 70]] += 2 * y[:, None]
    model = train(X, y, keep=2)
    facts = dict(model_facts(model))
    assert model.kept_columns == ["x7", "x70"]
    assert facts["Method"] == "columns chosen by an F-test; y predicted by a linear model"
    assert facts["Chosen"] == "in how many of 5 folds: x7 5, x70 5"
    assert "all 60 trained this model" in facts["Split"]
    assert facts["Score"].count(" to ") == facts["Score"].count(",") + 1
    low, high = model.manifest.training.intervals["roc_auc"]
    assert 0.8 < low < model.info.scores["roc_auc"] <= high <= 1


def test_columns_picked_from_noise_give_neither_a_score_nor_confidence():
    y = np.arange(60) % 3 == 0
    with pytest.warns(TrainingWarning, match="Too few rows to tell"):
        model = train(noise(60, 300), y, keep=6)
    assert model.manifest.training.intervals["roc_auc"][0] < 0.5
    fresh = model.predict(noise(600, 300, 1)).probabilities
    assert log_loss(np.tile(y, 10), fresh) < log_loss(y, np.full(60, 1 / 3)) + 0.02


@pytest.mark.parametrize(("rows", "code"), [(40, "too_few_rows"), (2000, "no_signal")])
def test_only_enough_rows_can_rule_a_signal_out(rows, code):
    guesses, head = np.random.default_rng(0).random(rows), ClassificationHead(name="y", classes=(0, 1))
    (found,) = lack_of_signal([head], [np.c_[1 - guesses, guesses]], labelled(np.arange(rows) % 2))
    assert (found.code, found.target, found.is_warning) == (code, "y", True)


@pytest.mark.parametrize(
    ("rows", "columns", "every", "options", "folds"),
    [
        (149, 3, 2, {}, 5),
        (150, 3, 2, {}, 0),
        (200, 201, 2, {}, 5),
        (1000, 3, 25, {}, 5),
        (100, 3, 2, {"order_by": "x0"}, 0),
        (100, 3, 2, {"bytes": 1}, 0),
    ],
)
def test_folds_replace_a_test_split_that_would_say_little(rows, columns, every, options, folds):
    data = load_dataset(noise(rows, columns), make_plan(y=np.arange(rows) % every == 0, keep=1, **options))
    assert data.folds == folds
    for each in data.holdouts or [data]:
        assert sorted([*each.train.rows, *each.test.rows]) == list(range(rows))
    assert np.array_equal(
        np.concatenate([each.test.rows for each in data.holdouts or [data]]), data.test.rows
    )


def test_the_filter_is_scikit_learns_f_test():
    X, y = noise(90, 100), np.arange(90) % 7 % 3
    data, budget = all_rows(X, y), ColumnBudget(5)
    expected = np.argsort(-f_classif(data.scaled.numpy(), data.split.y[:, 0])[0])[:5]
    assert set(Rankings(data, budget).choose("an F-test", budget)) == set(expected)


def test_the_lasso_passes_over_a_near_copy_that_the_filter_takes():
    X = noise(100, 50)
    X[:, 1] = X[:, 0] + 0.3 * X[:, 1]
    budget = ColumnBudget(2)
    rankings = Rankings(all_rows(X, 2 * X[:, 0] + X[:, 2]), budget)
    assert rankings.best(budget) == "the lasso"
    assert [rankings.choose(name, budget) for name in ("an F-test", "the lasso")] == [(0, 1), (0, 2)]


def test_the_linear_head_is_scikit_learns_logistic_regression():
    X = noise(90, 3)
    data = all_rows(X, np.digitize(X[:, 0] + noise(90, 1, 1)[:, 0], [-0.5, 0.5]))
    head = LinearModels.on_all_rows(data, penalty=2)
    features = ((data.scaled - data.scaled.mean(dim=0)) / data.scaled.std(dim=0)).numpy()
    expected = LogisticRegression(C=0.5).fit(features, data.split.y[:, 0]).predict_proba(features)
    assert head(data.scaled).softmax(dim=1).detach().numpy() == pytest.approx(expected, abs=0.01)


@settings(max_examples=25)
@given(st.integers(0, 999), st.integers(2, 5), st.floats(-0.2, 3), st.floats(0.1, 20))
def test_calibrated_answers_are_no_worse_than_the_base_rate(seed, classes, skill, confidence):
    random = np.random.default_rng(seed)
    y = np.r_[np.arange(classes), random.choice(classes, 200, p=random.dirichlet(np.ones(classes)))]
    logits = confidence * (random.normal(size=(len(y), classes)) + skill * np.eye(classes)[y])
    answers, rates = torch.tensor(logits).float().softmax(dim=1), np.bincount(y) / len(y)
    calibrated = Calibration(answers.numpy(), y, rates, np.ones(len(y)))(answers).numpy()
    assert log_loss(y, calibrated) < log_loss(y, np.tile(rates, (len(y), 1))) + 0.005


@given(st.lists(st.integers(1, 400), min_size=1, max_size=6), st.integers(6, 300), st.integers(0, 9))
def test_a_sample_has_every_class(sizes, most, seed):
    sample = labelled(np.repeat(np.arange(len(sizes)), sizes)).sample(most, seed)
    assert len(sample) == min(most, sum(sizes))
    assert set(sample.strata) == set(range(len(sizes)))


def test_a_test_rows_label_never_decides_which_training_rows_are_outliers():
    X, y = noise(400, 2), noise(400, 1, 1)[:, 0]
    plain = load_dataset(X, make_plan(y=y))
    y[plain.train.rows[0]] = 1000
    y[plain.test.rows] = np.geomspace(2, 2000, len(plain.test))  # a tail that would make it look usual
    assert load_dataset(X, make_plan(y=y)).train.rows.tolist() == plain.train.rows[1:].tolist()
