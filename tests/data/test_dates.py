"""Which column says when a row arose, and so which test rows come later."""

import numpy as np
import pandas as pd
import pytest

from dropneck_training.data import load_dataset
from dropneck_training.plan import make_plan

DAYS = pd.date_range("2021-01-01", periods=600, freq="2D")
WALK = np.random.default_rng(0).normal(size=600).cumsum()


def load(rows=600, **columns):
    table = pd.DataFrame({**columns, "x": np.random.default_rng(1).normal(size=600), "y": WALK})
    return load_dataset(table[:rows], make_plan(target="y"))


def at_random(start, days):
    return pd.Timestamp(start) + pd.to_timedelta(np.random.default_rng(2).integers(days, size=600), "D")


@pytest.mark.parametrize(
    "when",
    [DAYS, DAYS.strftime("%Y%m%d").astype(int), DAYS.as_unit("s").astype(int), DAYS.strftime("%Y-%m")],
    ids=["date", "20210101", "Unix time", "2021-01"],
)
def test_the_latest_rows_are_tested_however_the_date_is_written(when):
    data = load(card_expiry=at_random("2026-01-01", 1500), when=when)
    assert data.test.rows[data.later].min() > data.holdouts[0].train.rows.max() > 500


def test_birthdays_do_not_order_the_rows():
    data = load(born=at_random("1940-01-01", 22_000))
    assert (data.later, data.train.times) == (None, None)


def test_a_small_table_is_cross_validated_in_stretches_of_time():
    data = load(rows=140, when=DAYS)
    assert [each.test.rows.tolist() for each in data.holdouts] == np.arange(140).reshape(5, 28).tolist()
    assert data.test.rows[data.later].min() == 112
