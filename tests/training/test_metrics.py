import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from dropneck_training.scoring.metrics import all_scores, standard_error


@given(st.integers(0, 2**32), st.integers(2, 4))
def test_class_scores_equal_scikit_learns(seed, classes):
    random = np.random.default_rng(seed)
    y = np.concatenate([np.arange(classes), random.integers(classes, size=30)])
    counts = random.integers(1, 4, size=(len(y), classes))  # so that there are ties
    outputs = counts / counts.sum(axis=1, keepdims=True)
    scores = all_scores(outputs, y)
    assert next(iter(scores)) == ("roc_auc" if classes == 2 else "accuracy")
    assert scores["balanced_accuracy"] == pytest.approx(
        metrics.balanced_accuracy_score(y, outputs.argmax(axis=1))
    )
    assert scores["log_loss"] == pytest.approx(metrics.log_loss(y, outputs))
    expected = metrics.roc_auc_score(y, outputs[:, 1] if classes == 2 else outputs, multi_class="ovr")
    assert scores["roc_auc"] == pytest.approx(expected)


def test_a_class_that_the_model_does_not_know_counts_as_wrong():
    assert all_scores(np.eye(3), np.array([0, 1, -1]))["accuracy"] == pytest.approx(2 / 3)


def test_the_standard_error_follows_the_binomial_and_is_never_zero():
    outputs, y = np.tile([1.0, 0, 0], (10_000, 1)), (np.arange(10_000) % 5 == 0).astype(int)
    assert standard_error(outputs, y) == pytest.approx(0.004, rel=0.2)
    assert standard_error(outputs[:20], np.zeros(20, int)) > 0.02
