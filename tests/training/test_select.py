import numpy as np
import pandas as pd
import pytest
import torch

from dropneck import Model
from dropneck.errors import OptionError
from dropneck_training import train
from tests.samples import customers


def noise(rows, columns, seed=0):
    return np.random.default_rng(seed).normal(size=(rows, columns))


def notes(model):
    return " ".join(model.info.notes)


def test_each_kind_of_column_is_kept_whole_and_counts_once(churn):
    model = Model.load(churn)
    assert model.kept_columns == ["income", "plan", "active", "joined"]
    assert model.encode(customers(3)[model.kept_columns]).shape == (3, 4)
    assert list(model.info.scores)[:4] == ["roc_auc", "accuracy", "balanced_accuracy", "pr_auc"]
    assert model.info.scores["roc_auc"] > 0.95


def test_columns_that_matter_only_together_are_found():
    X = noise(800, 30)
    model = train(X, X[:, 4] * X[:, 17] > 0, keep=2)
    assert model.kept_columns == ["x4", "x17"]
    assert model.classes == (False, True)
    assert model.info.scores["accuracy"] > 0.93


def test_the_same_seed_gives_the_same_files_and_leaves_the_callers_generator_alone():
    X = noise(150, 5)
    state = torch.get_rng_state()
    first, again, other = (train(X, X[:, 0] + X[:, 1], keep=2, seed=seed) for seed in (1, 1, 2))
    assert first.files == again.files
    assert first.model_id != other.model_id
    assert torch.equal(state, torch.get_rng_state())


def test_the_test_rows_play_no_part():
    X = noise(60, 5)
    models = [
        train(X, X[:, 0], keep=1, test=(rows, rows[:, 1])) for rows in (noise(20, 5, 1), 9 * noise(30, 5, 2))
    ]
    assert models[0].model_id == models[1].model_id


def test_a_required_column_counts_towards_the_budget():
    X = noise(200, 6)
    assert train(X, X[:, 1], keep=2, require="x5").kept_columns == ["x1", "x5"]


def test_with_no_budget_it_finds_the_fewest_columns():
    X = noise(400, 12)
    model = train(X, X[:, 1] + X[:, 5] - X[:, 8], mode="select")
    assert model.kept_columns == ["x1", "x5", "x8"]
    assert "fewest columns" in notes(model)
    assert "Do not rely" not in notes(model)


def test_a_higher_beta_keeps_fewer_columns_and_at_least_one():
    X = noise(400, 8)
    kept = [train(X, X[:, 0] + X[:, 3], mode="select", beta=beta).kept_columns for beta in (0.05, 50)]
    assert kept[0] == ["x0", "x3"]
    assert len(kept[1]) == 1


@pytest.mark.parametrize("kind", ["large", "skewed", "outlier", "gap", "weekday"])
def test_awkward_columns_keep_their_information(kind):
    random = np.random.default_rng(0)
    step = random.integers(100, size=500)
    column, y = {
        "large": (7e9 + step, step % 50 < 25),
        "skewed": (10.0 ** (step / 10 - 5), step < 20),
        "outlier": (np.where(step == 99, 1e30, step), step < 50),
        "gap": (np.where(step < 30, np.nan, random.normal(size=500)), step < 30),
        "weekday": (np.datetime64("2020-01-06") + 3 * step.astype("timedelta64[D]"), 3 * step % 7 >= 5),
    }[kind]
    model = train(pd.DataFrame({"other": random.normal(size=500), "it": column}), y, keep=1)
    assert model.kept_columns == ["it"]
    assert model.info.scores["accuracy"] > 0.93


def test_probabilities_are_calibrated_under_imbalance():
    X, fresh = noise(2000, 3), noise(5000, 3, seed=1)

    def chance(rows):
        return 1 / (1 + np.exp(3.5 - 1.5 * rows[:, 0]))

    model = train(X, np.random.default_rng(1).random(len(X)) < chance(X), keep=1)
    assert np.abs(model.predict(fresh).probabilities[:, 1] - chance(fresh)).mean() < 0.02


def test_a_tiny_table_with_a_class_of_one_row_trains():
    table = pd.DataFrame({"size": [1.0, 1.2, 0.9, 1.1, 1.3, 5, 5.2, 4.9, 5.1, 5.3, 9]})
    model = train(table, ["a"] * 5 + ["b"] * 5 + ["c"])
    assert model.classes == ("a", "b", "c")
    assert model.predict(table).predictions[[0, 5]].tolist() == ["a", "b"]


def test_more_columns_than_there_are_is_refused():
    with pytest.raises(OptionError, match=r"--keep is 9.* 3"):
        train(noise(30, 3), np.arange(30) % 2, keep=9)
