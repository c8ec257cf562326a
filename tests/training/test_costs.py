"""`--together`, `--cost` and `--max-cost`."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dropneck import Model
from dropneck.errors import DropneckError
from dropneck_training import DropBottleneckSelector, train
from dropneck_training.compute import CPU
from dropneck_training.data import load_dataset
from dropneck_training.plan import make_plan
from dropneck_training.select.budget import ColumnBudget
from dropneck_training.training_data import TrainingData

TABLE = pd.DataFrame(
    np.random.default_rng(0).normal(size=(300, 7)), columns=["ax", "ay", "az", "lab", "cheap", "a", "b"]
)
TABLE["cheap"] = TABLE.lab + 0.2 * TABLE.cheap
Y = (TABLE.ax * TABLE.ay + TABLE.lab).rename("y")


def test_a_group_is_paid_for_once_and_a_cheap_stand_in_replaces_a_dear_column(cli, tmp_path):
    TABLE.assign(y=Y).to_csv(tmp_path / "rows.csv", index=False)
    (tmp_path / "costs.toml").write_text('together = [["ax", "ay", "az"]]\n[cost]\nlab = 4\nAY = 2.5\n')
    printed = cli(
        "train", "rows.csv", "--target", "y", "--config", "costs.toml", "--max-cost", 4, "--out", "m"
    )
    model = Model.load(tmp_path / "m")
    assert model.kept_columns == ["ax", "ay", "az", "cheap"]
    assert model.manifest.training.cost == 3.5
    assert "Cost" in printed
    assert "Score against cost" in (tmp_path / "m/report.html").read_text()


@pytest.mark.parametrize(
    ("X", "options"),
    [
        (TABLE, {"together": [["a", "cheap"]], "cost": {"lab": 30}}),
        (TABLE.to_numpy(), {"together": [[5, 4]], "cost": {3: 30}, "max_cost": 1}),
    ],
)
def test_the_selector_takes_names_or_positions(X, options):
    selector = DropBottleneckSelector(tolerance=0.1, **options).fit(X[:60], TABLE.lab[:60])
    assert selector.get_support(indices=True).tolist() == [4, 5]


def test_free_columns_are_all_kept():
    selector = DropBottleneckSelector(cost={0: 0, 1: 0}).fit(TABLE.to_numpy()[:20, :2], Y[:20])
    assert selector.get_support().all()


@given(st.lists(st.sampled_from([0, 0.1, 0.2, 1, 7]), min_size=7, max_size=7), st.integers(1, 7), st.data())
def test_a_budget_is_never_passed_and_nothing_more_would_fit(costs, keep, draw):
    plan = make_plan(y=Y[:20], cost=dict(zip(TABLE, costs, strict=True)), together="ax,ay,az")
    data = TrainingData.of(load_dataset(TABLE[:20], plan), 0, CPU)
    budget = ColumnBudget(keep, draw.draw(st.sampled_from([0.3, 1.1, 8])))
    kept = budget.spend(data, draw.draw(st.permutations(data.optional)))
    assert len({0, 1, 2} & set(kept)) in (0, 3)
    assert len(kept) <= keep
    assert data.cost(kept) < budget.cost + 1e-6
    for more in (kept + unit.columns for unit in data.optional if unit.columns[0] not in kept):
        assert len(more) > keep or data.cost(more) > budget.cost + 1e-6


@pytest.mark.parametrize("given", ["a, b", ["a,b"], ["a", "b"], [["a", "b"]], '"a",b'])
def test_a_group_may_be_written_in_any_usual_way(given):
    assert make_plan(together=given).together == (("a", "b"),)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cost": "lab=-1"}, "expected COLUMN=NUMBER"),
        ({"cost": {"lab": float("nan")}}, "expected COLUMN=NUMBER"),
        ({"cost": "labs=2"}, "no column 'labs'; did you mean 'lab'"),
        ({"cost": "lab=2", "beta": 0.1}, "give --max-cost"),
        ({"together": "lab"}, "two or more columns"),
        ({"together": ["a,b", "b,lab"]}, "'b' in two groups"),
        ({"max_cost": 0.5}, "no column fits"),
        ({"max_cost": 3, "cost": "lab=4", "require": "lab"}, "--require cost 4"),
        ({"keep": 2, "together": "ax,ay,az", "require": "az"}, "keep 3 columns"),
        ({"keep": 2, "together": "ax,ay,az"}, "--keep counts each"),
        ({"together": "a,b", "bytes": 1}, "choose one"),
    ],
)
def test_what_cannot_be_meant_is_refused(options, message):
    with pytest.raises(DropneckError, match=message):
        train(TABLE, Y, **options)
