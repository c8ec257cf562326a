import numpy as np
import pandas as pd
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from dropneck_training import DropBottleneckSelector, selector
from dropneck_training.select.columns import Selection
from tests.samples import customers


@parametrize_with_checks([DropBottleneckSelector(keep=1)])
def test_it_is_a_scikit_learn_estimator(estimator, check):
    check(estimator)


def test_it_works_in_a_pipeline_with_feature_names():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 5)), columns=list("abcde"))
    pipeline = make_pipeline(DropBottleneckSelector(keep=2), LinearRegression())
    pipeline.fit(table, table.b - table.e, dropbottleneckselector__groups=np.arange(200) // 10)
    assert pipeline[0].get_support().tolist() == [False, True, False, False, True]
    assert pipeline[0].get_feature_names_out().tolist() == ["b", "e"]
    assert pipeline.score(table, table.b - table.e) > 0.99


def test_it_takes_categories_and_weights():
    table, random = customers(), np.random.default_rng(0)
    X = table[["noise", "colour", "plan", "joined"]].assign(colour=lambda own: own.colour.mask(own.index < 9))
    is_first = table.index < 200
    y = np.where(is_first, table.plan == "plus", table.noise) + random.normal(0, 0.1, len(X))
    for weights, kept in ((is_first + 0.001, "plan"), (1.0 * ~is_first, "noise")):
        selector = DropBottleneckSelector(keep=1).set_output(transform="pandas")
        assert selector.fit_transform(X, y, sample_weight=weights).equals(X[[kept]])


def test_copies_of_a_row_never_validate_one_another(monkeypatch):
    seen = []
    monkeypatch.setattr(
        selector, "choose_columns", lambda data, _: seen.append(data.split.groups) or Selection((0,))
    )
    rows = np.random.default_rng(0).normal(size=(50, 5))[np.arange(200) % 50]
    DropBottleneckSelector(keep=1).fit(rows[:, 1:], rows[:, 0])
    assert seen[0].tolist() == list(range(50)) * 4


def test_rows_that_two_groups_share_leave_the_labels_in_step():
    X = np.random.default_rng(0).normal(size=(120, 4))
    X = np.vstack([X, X[::4]])
    selector = DropBottleneckSelector(keep=1).fit(X, X[:, 2], groups=np.arange(150) % 4)
    assert selector.get_support().tolist() == [False, False, True, False]
