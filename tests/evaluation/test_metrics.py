from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics

from dropneck.evaluation.metrics import (
    all_scores,
    chance_score,
    estimate,
    few_groups_warning,
    main_score,
    measure,
)
from dropneck.model.heads import ClassificationHead, RegressionHead


def classes(count, **fields):
    return ClassificationHead(name="y", classes=tuple(range(count)), **fields)


def sample(seed, count):
    """With ties, unequal weights and a missing label. A `count` of 1 stands for regression."""
    random = np.random.default_rng(seed)
    y = np.concatenate([np.arange(count).repeat(2), random.integers(count, size=30), [np.nan]])
    votes, weights = random.integers(1, 4, size=(len(y), count)), random.uniform(0.5, 3, len(y))
    if count == 1:
        return RegressionHead(name="y"), votes, y + votes[:, 0] + random.normal(size=len(y)), weights
    head = classes(2, positive=0, threshold=0.4) if count == 2 else classes(count)
    return head, votes / votes.sum(axis=1, keepdims=True), y, weights


@settings(max_examples=12)
@given(st.integers(0, 2**32), st.integers(1, 4))
def test_scores_equal_scikit_learns(seed, count):
    head, *arrays = sample(seed, count)
    outputs, y, weights = (each[:-1] for each in arrays)
    if count == 1:
        expected = {
            "r2": (metrics.r2_score, y, outputs),
            "rmse": (metrics.root_mean_squared_error, y, outputs),
            "mae": (metrics.mean_absolute_error, y, outputs),
            "d2_mae": (metrics.d2_absolute_error_score, y, outputs),
        }
    else:
        guesses = np.where(outputs[:, 0] >= 0.4, 0, 1) if count == 2 else outputs.argmax(axis=1)
        ranked = (y == 0, outputs[:, 0]) if count == 2 else (np.eye(count)[y.astype(int)], outputs)
        which = {"pos_label": 0} if count == 2 else {"average": "macro"}
        expected = {
            "accuracy": (metrics.accuracy_score, y, guesses),
            "balanced_accuracy": (metrics.balanced_accuracy_score, y, guesses),
            "log_loss": (metrics.log_loss, y, outputs),
            "d2_log_loss": (metrics.d2_log_loss_score, y, outputs),
            "roc_auc": (metrics.roc_auc_score, *ranked),
            "pr_auc": (metrics.average_precision_score, *ranked),
            "recall": (partial(metrics.recall_score, **which), y, guesses),
            "f1": (partial(metrics.f1_score, **which), y, guesses),
        } | ({"precision": (partial(metrics.precision_score, **which), y, guesses)} if count == 2 else {})
    for name, (metric, *arguments) in expected.items():
        assert measure(name, head, *arrays).score == pytest.approx(metric(*arguments, sample_weight=weights))


@settings(max_examples=12)
@given(st.integers(0, 2**32), st.integers(1, 3))
def test_a_rows_influence_is_the_scores_slope_in_its_weight(seed, count):
    head, outputs, y, weights = sample(seed, count)
    step = 1e-7 * np.random.default_rng(seed).normal(size=len(y))
    for name in [*all_scores(head, outputs, y), "d2_mae" if count == 1 else "d2_log_loss"]:
        before, after = (measure(name, head, outputs, y, each) for each in (weights, weights * (1 + step)))
        assert after.score - before.score == pytest.approx(before.influence @ step, rel=1e-3, abs=1e-12), name


@pytest.mark.parametrize(
    ("head", "first", "chance"),
    [
        (classes(2), "roc_auc", 0.5),
        (classes(2, metric="pr_auc"), "pr_auc", 0.25),
        (classes(2, metric="f1"), "f1", 0.4),
        (classes(2, metric="log_loss"), "d2_log_loss", 0),
        (classes(3), "accuracy", 0.75),
        (RegressionHead(name="y", metric="mae"), "d2_mae", 0),
    ],
)
def test_the_main_score_comes_first_and_has_its_own_chance_level(head, first, chance):
    y = np.array([0, 0, 0, 1, np.nan])
    assert next(iter(all_scores(head, np.full((5, head.width), 0.5), y))) == first
    assert chance_score(head, y) == pytest.approx(chance)


def test_a_class_that_the_model_does_not_know_counts_as_wrong():
    scores = all_scores(classes(3), np.eye(3), np.array([0, 1, -1]))
    assert scores["accuracy"].score == scores["balanced_accuracy"].score == pytest.approx(2 / 3)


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


def mean_error(errors, groups):
    return estimate("mae", RegressionHead(name="y"), np.zeros((len(errors), 1)), errors, groups, None)


def test_the_interval_from_three_groups_is_students_on_their_means():
    means, groups = np.array([9.0, 10.0, 12.0]), np.arange(3).repeat(50)
    expected = stats.ttest_1samp(means, 0).confidence_interval()
    assert mean_error(means[groups], groups).interval("mae") == pytest.approx(tuple(expected))


@pytest.mark.parametrize("sizes", [[60] * 3, [20] * 8, [200, *[10] * 20], [3, 5, 10, 20, 40, 80] * 2])
def test_intervals_from_few_groups_hold_the_true_score(sizes):
    random, groups = np.random.default_rng(0), np.arange(len(sizes)).repeat(sizes)
    samples = (
        50 + random.normal(size=len(sizes))[groups] + random.normal(size=len(groups)) for _ in range(500)
    )
    low, high = np.array([mean_error(each, groups).interval("mae") for each in samples]).T
    assert np.mean((low < 50) & (high > 50)) > 0.91


def test_one_group_does_not_give_a_narrow_interval():
    assert mean_error(np.linspace(1, 3, 90), np.zeros(90)).interval("mae") == pytest.approx((0, 2 * 2.96))


def test_groups_are_named_only_where_they_are_why_intervals_are_wide():
    assert "300 scored rows come from only 3 groups" in few_groups_warning(np.arange(300) % 3)
    assert "one group" in few_groups_warning(np.zeros(300))
    assert "count as about 2" in few_groups_warning(np.arange(300).clip(200))
    assert [few_groups_warning(each) for each in (None, np.arange(10), np.arange(300) % 50)] == [None] * 3
