"""Which whole numbers are classes, and which values of a regression target are mistakes."""

import numpy as np
import pandas as pd
import pytest

from dropneck.errors import OptionError
from dropneck.evaluation.outliers import target_outliers
from dropneck_training.data import load_dataset
from dropneck_training.plan import make_plan
from tests.findings import warnings_of


def inputs(rows):
    return np.random.default_rng(5).normal(size=(rows, 4))


def wild(y, x=None):
    x = inputs(len(y)) if x is None else x
    return np.flatnonzero(target_outliers(y, x.__getitem__)).tolist()


@pytest.mark.parametrize(("top", "signal"), [(100, 0), (100, 1), (40, 1), (250, 1)])
def test_marks_get_the_question(top, signal):
    marks = np.arange(1000) % (top + 1)
    with pytest.raises(OptionError, match="--task classify or --task regress"):
        load_dataset(inputs(1000) + signal * marks[:, None] / 20, make_plan(y=marks))


@pytest.mark.parametrize("classes", [26, 101])
def test_numbered_classes_do_not(classes):
    y = np.arange(1000) % classes
    x = inputs(1000) + np.random.default_rng(0).normal(size=(classes, 4))[y]
    assert len(load_dataset(x, make_plan(y=y)).heads[0].classes) == classes


def test_an_outlier_is_left_out_of_training_but_not_of_the_test_and_its_line_named(tmp_path):
    table = pd.DataFrame(inputs(300), columns=list("abcy")).assign(y=lambda rows: 100 + 20 * rows.y)
    table.loc[[11, 250], "y"] = 123_456
    table[:200].to_csv(tmp_path / "a.csv", index=False)
    table[200:].to_csv(tmp_path / "b.csv", index=False)
    data = load_dataset(tmp_path / "a.csv", make_plan(target="y", test=tmp_path / "b.csv"))
    assert (len(data.train), len(data.test)) == (199, 100)
    assert data.train.y.max() < 200
    assert "line 13" in warnings_of(data)[0]
    assert np.flatnonzero(data.outliers[0].marked).tolist() == [50]


@pytest.mark.parametrize(
    "values", [[5e3], [-1e5], [1e6, 3e7, -2e5], [1e6] * 4, [-9999] * 40, [-999] * 9, [99_999] * 30 + [-9999]]
)
def test_a_few_wild_targets_and_any_number_of_sentinels_are_found(values):
    y = np.r_[values, np.random.default_rng(0).normal(100, 20, 300)]
    assert wild(y) == list(range(len(values)))


@pytest.mark.parametrize(
    "draw",
    [
        lambda random, n: random.lognormal(0, 2, n),
        lambda random, n: random.pareto(1.1, n),
        lambda random, n: random.standard_cauchy(n),
        lambda random, n: random.lognormal(7, 1.5, n) * (random.random(n) < 0.05),
        lambda random, n: np.where(np.arange(n) % 40 == 0, 1e4, random.normal(10, 2, n)),
        lambda random, n: random.choice([9.0, 19, 49, 999], n),
    ],
)
@pytest.mark.parametrize("rows", [100, 300, 3000])
def test_a_heavy_tail_loses_no_row(draw, rows):
    assert not any(wild(draw(np.random.default_rng(seed), rows)) for seed in range(30))


def test_a_few_huge_targets_that_an_input_explains_are_real():
    x, y = inputs(500), np.random.default_rng(0).normal(10, 2, 500)
    y[x[:, 2].argsort()[-3:]] = 1e6
    assert wild(y, x) == []
