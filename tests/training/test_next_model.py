import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dropneck import Model
from dropneck.errors import DataError, OptionError, TrainingWarning
from dropneck.evaluation.comparison import changes_for_clients, compare
from dropneck_training import train
from dropneck_training.data import load_dataset
from dropneck_training.plan import make_plan
from tests.samples import customers


@pytest.fixture(scope="module")
def weaker(trained):
    table = customers()[["churn", "income", "noise"]]
    return trained("weaker", table, target="churn", keep=2, metric="log_loss", seed=3)


def test_against_fails_only_a_model_that_is_clearly_worse_and_names_its_new_columns(churn, weaker, cli):
    customers(300, seed=1).to_csv("t.csv", index=False)
    printed = cli("evaluate", weaker, "t.csv", "--against", churn, code=3)
    assert "Worse" in printed
    assert "It needs 'noise'" in printed
    found = json.loads(cli("evaluate", churn, "t.csv", "--against", weaker, "--json"))
    (gain,), old = found["against"]["differences"], json.loads(cli("evaluate", weaker, "t.csv", "--json"))
    assert (gain["new"], gain["old"]) == (found["scores"]["roc_auc"], old["scores"]["roc_auc"])
    assert 0 < gain["low"] < gain["new"] - gain["old"] < gain["high"]
    assert found["against"]["new_columns"] == ["plan", "active", "joined"]
    assert "Level" in cli("evaluate", churn, "t.csv", "--against", churn)


def test_the_interval_of_the_difference_is_its_spread_over_new_files(churn, both):
    new, old = Model.load(both), Model.load(churn)
    found = [compare(new, old, customers(200, seed), None, None, True)[1] for seed in range(1, 41)]
    gains, highs = np.array([(each.differences[0].difference, each.differences[0].high) for each in found]).T
    assert (highs - gains).mean() == pytest.approx(1.97 * gains.std(ddof=1), rel=0.3)


def payments(rows, seed=0):
    random = np.random.default_rng(seed)
    fraud = (random.random(rows) < 0.1).astype(int)
    return pd.DataFrame({"x": random.normal(1.5 * fraud), "fraud": fraud})


@pytest.fixture(scope="module")
def alert(trained):
    return trained("alert", payments(600), target="fraud", keep=1, min_recall=0.8)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "lost the decision threshold for 'fraud', which the old model got from --min-recall 0.8"),
        ({"min_recall": 0.8, "positive": 0}, "positive class for 'fraud' is 0, and the old model's is 1"),
        ({"min_recall": 0.3}, "recall for 'fraud' is clearly lower"),
    ],
)
def test_against_fails_a_model_that_ranks_alike_but_flags_other_rows(alert, trained, cli, options, cause):
    new = trained("new", payments(600), target="fraud", keep=1, **options)
    payments(1000, seed=1).to_csv("t.csv", index=False)
    printed = cli("evaluate", new, "t.csv", "--against", alert, code=3)
    assert cause in printed
    assert "Level" not in printed
    found = json.loads(cli("evaluate", new, "t.csv", "--against", alert, "--json", code=3))["against"]
    assert (found["verdict"], found["is_worse"]) == ("worse", True)
    assert cause in found["failures"][0]


def test_a_model_trained_like_the_old_one_keeps_its_threshold_and_passes(alert, trained, cli):
    payments(1000, seed=1).to_csv("t.csv", index=False)
    assert "Level" in cli("evaluate", trained("new", payments(600), like=alert), "t.csv", "--against", alert)


def test_few_rows_are_not_called_level(churn, cli):
    customers(20, seed=1).to_csv("t.csv", index=False)
    assert "Too few rows" in cli("evaluate", churn, "t.csv", "--against", churn)


def test_few_groups_leave_a_large_difference_unclear_and_are_named(trained, cli):
    random = np.random.default_rng(0)
    a, b, noise = random.normal(size=(3, 600))
    table = pd.DataFrame({"a": a, "b": b, "shop": np.arange(600) % 40, "y": a + b + noise / 2})
    old = trained("old", table[["a", "shop", "y"]], target="y", keep=1, group_by="shop")
    new = trained("new", table[["b", "y"]], target="y", keep=1)
    shop = np.arange(600) % 3
    table.assign(shop=shop, y=np.where(shop == 0, 2 * b, 2 * a) + noise / 2).to_csv("t.csv", index=False)
    printed = cli("evaluate", new, "t.csv", "--against", old)
    assert "Unclear" in printed
    assert "only 3 groups" in printed
    assert "only 3 groups" in cli("evaluate", old, "t.csv")
    found = json.loads(cli("evaluate", new, "t.csv", "--against", old, "--json"))["against"]
    assert (found["verdict"], found["is_worse"]) == ("unclear", False)
    assert found["differences"][0]["difference"] < -0.1


def test_against_needs_a_shared_target(churn, spend, cli):
    assert "share no target" in cli("evaluate", churn, "absent.csv", "--against", spend, code=2)


def test_like_keeps_the_columns_and_the_list_rows_whatever_the_new_data_holds(weaker):
    old, table = Model.load(weaker), customers(seed=1)
    table = table[table.columns[::-1]].rename(columns={"income": "Income"}).assign(noise=1.5)
    new = train(table, like=weaker)
    assert changes_for_clients(new.manifest, old.manifest) == []
    assert new.kept_columns == old.kept_columns
    assert new.info.targets == old.info.targets
    assert (next(iter(new.info.scores)), new.manifest.training.options["seed"]) == ("d2_log_loss", 3)
    assert str(weaker) not in new.files["manifest.json"].decode()


def test_like_warns_of_what_clients_will_notice(weaker):
    table = customers(200, seed=1)
    table.loc[:30, "churn"] = "Paused"
    with pytest.warns(TrainingWarning, match="other classes for 'churn'"):
        train(table, like=weaker)


@pytest.mark.parametrize("name", ["spend", "both", "neighbours"])
def test_like_repeats_a_budget_in_bytes_and_searches_for_no_columns(request, name):
    old = Model.load(folder := request.getfixturevalue(name))
    options = make_plan(like=folder)
    assert (options.mode, options.keep) == (old.info.mode, None)
    assert options.widths == tuple(old.manifest.training.options.get("bytes", ()))
    assert options.target == tuple(head.name for head in old.manifest.targets)


def test_like_reads_every_stored_format():
    for path in (Path(__file__).parents[1] / "model/format_1").glob("*/manifest.json"):
        assert make_plan(like=path.parent).mode == Model.load(path.parent).info.mode


def test_like_stores_no_address_that_a_kept_column_has_come_to_hold(churn):
    table = customers()
    table.loc[:9, "plan"] = "ann@example.com"
    assert "example.com" not in load_dataset(table, make_plan(like=churn)).inputs.model_dump_json()


def test_like_refuses_what_would_change_the_columns(churn, demos):
    with pytest.raises(OptionError, match="takes no --keep"):
        train(customers(), like=churn, keep=3)
    with pytest.raises(DataError, match="no column 'plan'"):
        train(customers().drop(columns="plan"), like=churn)
    with pytest.raises(DataError, match="takes 64 values a row, and the array has 9"):
        train(np.zeros((20, 9)), np.arange(20) % 2, like=demos / "digits")


def test_a_typed_option_displaces_the_old_ones_that_it_contradicts(weaker, neighbours):
    assert make_plan(like=weaker, bytes=2).makes_code
    assert make_plan(like=weaker, target="income").metric is None
    assert make_plan(like=weaker, target="Churn").metric == "log_loss"
    assert make_plan(like=neighbours, bits=1).bottleneck == "drop"
    assert make_plan(like=weaker, task="regress").metric is None


@pytest.mark.parametrize("old", ["models/wine", "tests/model/format_1/wine", "tests/model/format_1/nested"])
def test_like_does_not_pass_on_a_stored_default(old):
    options = make_plan(like=Path(__file__).parents[2] / old, task="similarity", bytes=2)
    assert (options.bottleneck, options.target) == ("codebook", ())


def test_like_gives_up_only_what_the_typed_options_rule_out(alert, weaker, neighbours):
    options = make_plan(like=alert, min_precision=0.5)
    assert (options.min_recall, options.min_precision, options.mode) == (None, 0.5, "select")
    options = make_plan(like=weaker, bottleneck="gaussian")
    assert (options.makes_code, options.seed, options.metric) == (True, 3, "log_loss")
    options = make_plan(like=neighbours, beta=0.1)
    assert (options.bottleneck, options.bytes, options.task) == ("drop", None, "similarity")
    with pytest.raises(OptionError, match="--weight is for a target"):
        make_plan(like=neighbours, weight="w")
    with pytest.raises(OptionError, match="--seed: "):
        make_plan(like=neighbours, seed=-1)


@pytest.mark.parametrize("budget", [{"max_cost": 8}, {"keep": 3, "bytes": 1}])
def test_like_keeps_the_costs_and_groups_through_two_generations(trained, budget):
    table = customers(150)[["income", "plan", "active", "noise", "spend"]]
    priced = {"cost": {"income": 5, "plan": 2.5, "noise": 9}, "together": ["plan,active"]}
    folder = trained("old", table, target="spend", require=["income", "plan"], **priced, **budget)
    old, new = Model.load(folder), Model.load(folder := trained("new", table, like=folder))
    assert new.manifest.training.cost == old.manifest.training.cost == 7.5
    assert (new.kept_columns, new.info.mode) == (old.kept_columns, old.info.mode)
    options = make_plan(like=folder)
    assert (dict(options.cost), options.together) == (priced["cost"], (("plan", "active"),))


@pytest.mark.filterwarnings("ignore::dropneck.errors.TrainingWarning")
def test_like_with_one_of_two_targets_passes_over_the_options_for_the_other(trained):
    table = customers(300)
    options = {"metric": "mae", "positive": "No", "min_recall": 0.8, "abstain": 0.1}
    old = trained("two", table, target=["churn", "spend"], bytes=2, **options)
    (churn,), (spend,) = (train(table, like=old, target=name).heads for name in ("churn", "spend"))
    assert (churn.classes[churn.positive], churn.threshold is None, spend.metric) == ("No", False, "mae")
