import numpy as np
import pandas as pd
import pytest

from dropneck.errors import DataWarning
from dropneck_training import train


def curve(x, y):
    """The trained model, as a function of x."""
    model = train(pd.DataFrame({"x": x}), y, task="regress", keep=1)
    return lambda *xs: model.predict(pd.DataFrame({"x": xs})).predictions


def test_a_straight_line_goes_on_past_the_training_range_and_far_out_is_flagged():
    x = np.random.default_rng(0).uniform(0, 300, 400).round(1)
    line = curve(x, 2.5 * x - 100 + np.random.default_rng(1).normal(0, 4, 400))
    np.testing.assert_allclose(line(300, 450, 590), [650, 1025, 1375], rtol=0.06)
    with pytest.warns(DataWarning, match="out_of_range"):  # training had no negative value
        np.testing.assert_allclose(line(-150), [-475], rtol=0.06)
    with pytest.warns(DataWarning, match="out_of_range: column 'x'.* 300"):
        line(3000)


def test_a_trend_over_dates_goes_on():
    days = np.datetime64("2024-01-01") + np.arange(300).astype("timedelta64[D]")
    line = curve(days, np.arange(300) - 50 + np.random.default_rng(0).normal(size=300))
    np.testing.assert_allclose(line(days[0] + 360), 310, rtol=0.05)
    with pytest.warns(DataWarning, match="out_of_range"):
        np.testing.assert_allclose(line(days[0] + 450), 400, rtol=0.08)


def test_a_curve_that_has_levelled_off_stays_level():
    x = np.random.default_rng(0).uniform(-3, 3, 600)
    np.testing.assert_allclose(curve(x, np.tanh(3 * x))(-7, 7), [-1, 1], atol=0.2)


def test_a_target_over_many_magnitudes_is_right_at_its_small_end():
    x = np.random.default_rng(0).normal(size=500)
    found = curve(x, np.exp(5 + 2 * x + np.random.default_rng(1).normal(0, 0.1, 500)))(-2, -1, 0, 1)
    np.testing.assert_allclose(found, np.exp([1, 3, 5, 7]), rtol=0.12)


def test_a_positive_target_never_gets_a_negative_prediction():
    x = np.random.default_rng(0).uniform(0, 10, 300)
    assert (curve(x, 10.5 - x)(*np.linspace(0, 20, 50)) > 0).all()


@pytest.mark.parametrize(
    ("noise", "mean"),
    [
        (lambda random: random.lognormal(0, 1.5, 3000), np.exp(1.125)),
        (lambda random: (random.random(3000) < 0.2) * random.lognormal(0, 1, 3000), 0.2 * np.exp(0.5)),
    ],
    ids=["lognormal", "mostly zero"],
)
def test_a_heavy_tailed_target_gets_its_mean_and_not_its_median(noise, mean):
    random = np.random.default_rng(0)
    x = random.uniform(-1, 1, 3000)
    found = curve(x, np.exp(x) * noise(random))(*x)
    assert found.mean() == pytest.approx(np.exp(x).mean() * mean, rel=0.15)
