"""The linear probe, and the linear code that competes with the network."""

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression, Ridge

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
