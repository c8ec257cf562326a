"""Reasons beside shap's exact explainer, and scores by group beside fairlearn's."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from dropneck import Model
from tests.samples import customers

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::PendingDeprecationWarning", "ignore::dropneck.errors.DataWarning"
)


def test_contributions_are_shaps(trained):
    import shap

    X = pd.DataFrame(np.random.default_rng(0).normal(size=(500, 6))).add_prefix("c")
    model = Model.load(trained("six", X, np.sin(2 * X.c0) * X.c1 + X.c2 * X.c3 + X.c4 + X.c5 > 0, keep=6))
    masker = shap.maskers.Independent(pd.DataFrame(model.reference).astype(float))
    expected = shap.explainers.Exact(lambda rows: model.predict(rows).probabilities[:, 1], masker)(X[:4])
    found = model.predict(X[:4], explain=True)
    assert np.allclose(pd.DataFrame(found.contributions), expected.values, atol=1e-6)
    assert np.allclose(found.baseline, expected.base_values, atol=1e-6)


def test_scores_by_group_are_fairlearns(cli, churn):
    from fairlearn import metrics as fair

    table, model = customers(800, seed=4), Model.load(churn)
    table.to_csv("rows.csv", index=False)
    groups = json.loads(cli("evaluate", churn, "rows.csv", "--by", "colour", "--by", "active", "--json"))[
        "groups"
    ]
    scores = {
        "rows": fair.count,
        "selection_rate": fair.selection_rate,
        "false_positive_rate": fair.false_positive_rate,
        "false_negative_rate": fair.false_negative_rate,
        "accuracy": metrics.accuracy_score,
        "precision": metrics.precision_score,
        "f1": metrics.f1_score,
    }
    actual, predicted = (
        1 * (each == model.info.targets[0].positive)
        for each in (table.churn, model.predict(table).predictions)
    )
    expected = fair.MetricFrame(
        metrics=scores, y_true=actual, y_pred=predicted, sensitive_features=table[["colour", "active"]]
    )
    found = pd.DataFrame([each["scores"] | {"rows": each["rows"]} for each in groups])
    assert np.allclose(found[list(scores)], expected.by_group)
