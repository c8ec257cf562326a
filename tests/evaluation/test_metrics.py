import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics

from dropneck.evaluation.metrics import all_scores, main_score
from dropneck.model.heads import ClassificationHead, RegressionHead


def classes(count, positive=None):
    return ClassificationHead(name="y", classes=tuple(range(count)), positive=positive)


@settings(max_examples=30)
@given(st.integers(0, 2**32), st.integers(2, 4))
def test_class_scores_equal_scikit_learns(seed, count):
    random = np.random.default_rng(seed)
    y = np.concatenate([np.arange(count), random.integers(count, size=30)])
    votes = random.integers(1, 4, size=(len(y), count))  # so that there are ties
    outputs = votes / votes.sum(axis=1, keepdims=True)
    scores = all_scores(classes(count), outputs, y)
    assert next(iter(scores)) == ("roc_auc" if count == 2 else "accuracy")
    assert scores["balanced_accuracy"] == pytest.approx(
        metrics.balanced_accuracy_score(y, outputs.argmax(axis=1))
    )
    assert scores["log_loss"] == pytest.approx(metrics.log_loss(y, outputs))
    expected = metrics.roc_auc_score(y, outputs[:, 1] if count == 2 else outputs, multi_class="ovr")
    assert scores["roc_auc"] == pytest.approx(expected)


def test_a_class_that_the_model_does_not_know_counts_as_wrong():
    assert all_scores(classes(3), np.eye(3), np.array([0, 1, -1]))["accuracy"] == pytest.approx(2 / 3)


def draw(kind, random, rows=300):
    x = random.normal(size=rows)
    noisy = x + random.normal(size=rows)
    if kind == "r2":
        return RegressionHead(name="y"), x[:, None], noisy
    if kind == "roc_auc":
        return classes(2), np.column_stack([-x, x]), noisy > 1.5
    return classes(3), np.eye(3)[np.digitize(x, [-0.5, 0.5])], np.digitize(noisy, [-0.5, 0.5])


@pytest.mark.parametrize("kind", ["r2", "roc_auc", "accuracy"])
def test_the_standard_error_is_the_spread_of_the_score_over_new_samples(kind):
    random = np.random.default_rng(0)
    scores, errors = np.array([main_score(*draw(kind, random)) for _ in range(400)]).T
    assert errors.mean() == pytest.approx(scores.std(), rel=0.1)


def test_the_error_of_an_auc_with_one_positive_row_is_not_that_of_an_accuracy():
    outputs = np.column_stack([np.full(200, 0.99), np.linspace(0, 0.01, 200)])
    score, error = main_score(classes(2), outputs, np.arange(200) == 150)
    assert score == pytest.approx(150 / 199)
    assert error > 0.2


def test_copies_of_a_row_do_not_shrink_the_error():
    head, outputs, y = draw("accuracy", np.random.default_rng(0))
    copied = main_score(head, outputs.repeat(4, axis=0), y.repeat(4), np.arange(len(y)).repeat(4))
    assert copied == pytest.approx(main_score(head, outputs, y))


def test_no_mistake_on_a_few_rows_is_no_proof():
    assert main_score(classes(3), np.tile([1.0, 0, 0], (20, 1)), np.zeros(20)).error > 0.02
