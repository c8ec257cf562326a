import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dropneck import Model
from dropneck.errors import ModelError, OptionError
from dropneck_training import train
from dropneck_training.heads.intervals import conformal
from tests.samples import customers


def covered(found, y):
    return (found.lower <= y) & (y <= found.upper)


@given(st.integers(0, 2**32), st.integers(2, 3000))
def test_factors_rise_and_end_where_the_rows_can_promise_no_more(seed, rows):
    scores = np.random.default_rng(seed).exponential(size=rows)
    intervals = conformal(scores, np.ones(rows), rows, scores)
    levels, factors = np.array(intervals.factors).T
    assert (np.diff(levels) > 0).all()
    assert (np.diff(factors) >= 0).all()
    assert rows / (rows + 1) - 1e-4 < intervals.max_level <= rows / (rows + 1) + 1e-9
    for level, factor in intervals.factors:
        assert np.sum(scores <= factor * 1.001) >= level * (rows + 1) - 1e-6


def test_they_cover_at_any_level_and_are_wider_where_the_noise_is():
    def sample(rows, seed):
        random = np.random.default_rng(seed)
        X = random.normal(size=(rows, 2))
        return X, np.minimum(X[:, 0] + random.normal(size=rows) * np.where(X[:, 1] > 0, 1, 0.2), 2.0)

    model, (X, y) = train(*sample(1500, 0), keep=2), sample(20_000, 1)
    for level in (0.5, 0.777, 0.9, 0.97):
        assert covered(model.predict(X, interval=level), y).mean() == pytest.approx(level, abs=0.04)
    found, is_noisy = model.predict(X, interval=0.9), X[:, 1] > 0
    widths = found.upper - found.lower
    assert widths[is_noisy].mean() > 2.5 * widths[~is_noisy].mean()
    assert min(covered(found, y)[is_noisy].mean(), covered(found, y)[~is_noisy].mean()) > 0.85
    assert covered(found, found.predictions).all()
    assert found.upper[found.predictions < 2].max() == 2, "the target's cap"
    assert model.info.scores["coverage_90"] == pytest.approx(0.9, abs=0.06)


def test_a_shorter_code_gets_the_wider_interval_that_it_needs():
    X = np.random.default_rng(0).normal(size=(5000, 4))
    y = pd.DataFrame(X).add_prefix("y")
    model = train(X[:1000], y[:1000], target=list(y), bytes=(1, 4))
    widths = []
    for size in (1, 4):
        found = model.decode(model.encode(X, format="packed", bytes=size), interval=0.9).targets
        assert np.mean([covered(found[name], y[name]) for name in y]) == pytest.approx(0.9, abs=0.06)
        widths.append(np.mean([each.upper - each.lower for each in found.values()]))
    assert widths[0] > 2 * widths[1]


def test_files_get_them_from_rows_and_from_codes(spend, cli):
    (new := customers(20, seed=1)).to_csv("t.csv", index=False)
    found = Model.load(spend).predict(new, interval=0.8)
    cli("encode", spend, "t.csv", "--out", "c.npy")
    cli("predict", spend, "t.csv", "--interval", 0.8, "--out", "p.csv")
    cli("predict", spend, "--codes", "c.npy", "--interval", 0.8, "--out", "p.npy")
    table = pd.read_csv("p.csv")
    assert (
        list(table)
        == json.loads(Path("p.npy.json").read_text())["columns"]
        == ["prediction", "lower", "upper"]
    )
    for each in (table, np.load("p.npy")):
        np.testing.assert_allclose(each, np.column_stack([found.predictions, found.lower, found.upper]), 1e-5)
    assert "between 0 and 1" in cli("predict", spend, "t.csv", "--interval", 90, "--out", "q.csv", code=2)


def test_a_model_from_before_intervals_says_so():
    folders = (Path(__file__).parents[1] / "model/format_1").glob("*/manifest.json")
    model = next(each for path in folders if (each := Model.load(path.parent)).info.task == "regress")
    with pytest.raises(OptionError, match=r"older release.*--extend"):
        model.predict(model.info.example["inputs"], interval=0.9)


def test_the_spreads_are_checked_as_the_model_loads(spend, tmp_path):
    path = shutil.copytree(spend, tmp_path / "m") / "manifest.json"
    stored = json.loads(path.read_text())
    stored["self_test"]["heads"][0]["intervals"][0][0] *= 1.5
    path.write_text(json.dumps(stored))
    with pytest.raises(ModelError, match=r"spread\.onnx fails its self-test"):
        Model.load(path.parent)
