"""Dates as inputs, and --order-by: only what holds on later rows is used, and the newest rows are learned."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score

from dropneck.cli.inspect import model_facts
from dropneck.errors import TrainingWarning
from dropneck_training import train


def weekly(weeks, growth=0.0):
    """Eight shops, with a season and a peak before each new year. The price of fuel only tells the date."""
    random = np.random.default_rng(0)
    week, shop = np.divmod(np.arange(weeks * 8), 8)
    date = pd.Timestamp("2022-02-04") + pd.to_timedelta(7 * week, "D")
    season = 1 + 0.1 * np.sin(2 * np.pi * date.day_of_year / 365) + 0.5 * (date.day_of_year >= 340)
    sales = (60 + 10 * shop) * season * (1 + growth * week / 52) + random.normal(0, 2, len(week))
    fuel = 2.6 + week / 80 + random.normal(0, 0.005, len(week))
    return pd.DataFrame({"shop": map("S{}".format, shop), "week": date, "fuel": fuel, "sales": sales})


@pytest.mark.parametrize(("options", "growth"), [({}, 0), ({"order_by": "week"}, 0), ({}, 0.2)])
def test_a_season_carries_over_to_the_next_quarter_and_the_calendar_is_not_memorised(options, growth):
    table = weekly(100, growth)
    known, next_quarter = table[: 87 * 8], table[87 * 8 :]
    model = train(known, target="sales", keep=2, **options)
    assert model.kept_columns == ["shop", "week"]
    assert r2_score(next_quarter.sales, model.predict(next_quarter).predictions) > 0.85
    assert "refitted on all 696 rows" in model.manifest.training.split
    assert ("r2_on_later_rows" in model.info.scores) == (not options)


def test_what_happened_on_each_day_earns_no_score():
    random = np.random.default_rng(0)
    day, x = np.arange(900) // 6, random.normal(size=900)
    table = pd.DataFrame({"day": np.datetime64("2024-01-01") + day, "meter": 1000.5 + day, "x": x})
    table["y"] = x + 1.5 * random.normal(size=30)[day // 5]
    model = train(table, target="y")
    assert "meter" not in model.kept_columns
    assert model.info.scores["r2"] < 0.5
    assert model.info.scores["coverage_90_on_later_rows"] > 0.75
    assert "coverage_90" in dict(model_facts(model))["Later rows"]


def test_a_score_that_does_not_last_is_called_out():
    x, day = np.random.default_rng(0).normal(size=600), np.arange(600)
    table = pd.DataFrame({"day": np.datetime64("2024-01-01") + day, "x": x, "y": np.where(day < 530, x, -x)})
    with pytest.warns(TrainingWarning, match="harder to predict on later rows"):
        scores = train(table, target="y", keep=1).info.scores
    assert scores["r2_on_later_rows"] < 0


@pytest.mark.parametrize("budget", [{"keep": 2}, {"bytes": 2}])
def test_order_by_ends_by_learning_the_newest_rows(budget, tmp_path):
    random = np.random.default_rng(0)
    product = np.where((np.arange(600) > 500) & (random.random(600) < 0.5), "new", "old")
    quantity = random.integers(1, 20, 600)
    table = pd.DataFrame({"day": np.arange(600) // 3, "product": product, "quantity": quantity})
    table["revenue"] = quantity * np.where(product == "new", 80, 20) + random.normal(0, 5, 600)
    model = train(table, target="revenue", order_by="day", out=tmp_path / "m", **budget)
    (found,) = model.predict([{"day": 200, "product": "new", "quantity": 10}]).predictions
    assert found == pytest.approx(800, rel=0.1)
    assert model.info.scores["r2"] < 0.5
    assert "report.html" in model.files


def test_a_long_trend_does_not_hide_a_column_that_later_rows_need():
    random = np.random.default_rng(0)
    users, x = np.arange(700) + random.normal(0, 3, 700), random.normal(size=700)
    table = pd.DataFrame({"d": np.arange(700) // 2, "users": users, "x": x})
    table["y"] = users / 10 + 1.5 * x + random.normal(0, 0.3, 700)
    assert {"users", "x"} <= set(train(table, target="y", order_by="d").kept_columns)
