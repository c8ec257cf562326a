"""The linear probe, and the linear code that competes with the network."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV, Ridge, RidgeCV
from sklearn.metrics import r2_score, roc_auc_score

from dropneck_training import train
from dropneck_training.compute import CPU
from dropneck_training.data import load_dataset
from dropneck_training.learners.probe import LinearProbe
from dropneck_training.plan import make_plan
from dropneck_training.training_data import TrainingData

rng = np.random.default_rng(0)
X = (rng.normal(size=(600, 40)) @ rng.normal(size=(40, 40)) + 3).astype(np.float32)
SIGNAL = (X - 3) @ rng.normal(size=(40, 3)) / 20


def prepared(rows, y, **options):
    return TrainingData.of(load_dataset(rows, make_plan(y=y, **options)), 0, CPU)


def at_unit_variance(features):
    return (features / features.var(dim=0).mean().sqrt()).numpy()


def test_the_probe_is_logistic_regression():
    data = prepared(X, (SIGNAL + rng.gumbel(size=SIGNAL.shape)).argmax(axis=1))
    probe, fits = LinearProbe(data, data.features), ~data.validates.numpy()
    x, y = at_unit_variance(data.features), data.split.y[:, 0]
    logits = LogisticRegression(C=1 / float(probe.penalties), tol=1e-6).fit(x[fits], y[fits])
    expected, found = logits.decision_function(x[~fits]), probe.validation.outputs.numpy()
    assert np.corrcoef(np.diff(expected).ravel(), np.diff(found).ravel())[0, 1] > 0.999


def test_the_probe_on_all_rows_is_ridge_regression():
    data = prepared(X, SIGNAL[:, 0] + rng.normal(size=len(X)))
    probe, x = LinearProbe(data, data.features), at_unit_variance(data.features)
    expected = Ridge(float(probe.penalties) / 2).fit(x, data.labels.targets[0]).predict(x)
    assert torch.allclose(probe.on_all_rows()(data.features)[:, 0], torch.tensor(expected), atol=0.02)


def noisy(rows, outputs):
    """Rows of 100 values, and noisy linear scores of them, on which a network overfits."""
    x = np.random.default_rng(rows).normal(size=(rows, 100)).astype(np.float32)
    signal = x @ np.random.default_rng(0).normal(size=(100, outputs)) / 10
    return x, signal + np.random.default_rng(rows + 1).normal(size=signal.shape) / 2


@pytest.mark.parametrize(("size", "bits"), [(1, None), (4, 2), ((1, 4), None)])
def test_a_code_of_two_classes_is_as_good_as_logistic_regression(size, bits):
    (x, y), (new_x, new_y) = noisy(600, 1), noisy(3000, 1)
    test = new_x, new_y[:, 0] > 0
    model = train(x, y[:, 0] > 0, bytes=size, bits=bits, test=test)
    peer = LogisticRegressionCV(scoring="neg_log_loss", l1_ratios=(0,), use_legacy_attributes=False)
    expected = roc_auc_score(test[1], peer.fit(x, y[:, 0] > 0).decision_function(new_x))
    assert model.manifest.training.method == "encoded by a linear model"
    assert model.info.scores["roc_auc"] > expected - 0.005


def test_a_code_of_a_number_is_as_good_as_ridge_regression():
    (x, y), (new_x, new_y) = noisy(600, 1), noisy(3000, 1)
    model = train(x, y[:, 0], bytes=1, test=(new_x, new_y[:, 0]))
    assert model.info.scores["r2"] > r2_score(new_y, RidgeCV().fit(x, y).predict(new_x)) - 0.01


def test_more_classes_than_the_code_has_values_are_distilled():
    (x, y), (new_x, new_y) = noisy(2500, 12), noisy(3000, 12)
    model = train(x, y.argmax(axis=1), bytes=3, test=(new_x, new_y.argmax(axis=1)))
    expected = LogisticRegression(C=0.03).fit(x, y.argmax(axis=1)).score(new_x, new_y.argmax(axis=1))
    assert model.code.dims < 11
    assert model.info.scores["accuracy"] > expected - 0.02


def test_the_network_wins_where_the_label_is_not_linear():
    x = np.random.default_rng(0).normal(size=(1000, 4))
    model = train(x, x[:, 0] * x[:, 1] > 0, bytes=1)
    assert model.manifest.training.method == "encoded by a network"
    assert model.info.scores["accuracy"] > 0.9


def test_a_network_makes_the_code_where_a_linear_model_is_too_large(monkeypatch, tmp_path):
    monkeypatch.setattr("dropneck_training.learners.probe._MAX_OUTPUTS", 100)
    monkeypatch.setattr(LinearProbe, "__init__", None)  # so that fitting one fails
    model = train(X, SIGNAL[:, 0] > 0, bytes=1, out=tmp_path / "model")
    assert "linear" not in model.manifest.training.method
    assert "network with no bottleneck" in (tmp_path / "model/report.html").read_text()
