"""`evaluate --by` and `--threshold`. tests/system checks the figures against fairlearn's."""

import json

import numpy as np
import pytest

from dropneck import Model
from tests.samples import customers

TABLE = customers(600, seed=3)


@pytest.fixture
def evaluate(cli):
    def run(model, *options, table=TABLE):
        table.to_csv("rows.csv", index=False)
        return json.loads(cli("evaluate", model, "rows.csv", "--json", *options))

    return run


def test_each_group_is_scored_as_its_rows_alone_would_be(evaluate, both):
    groups = evaluate(both, "--by", "colour")["groups"]
    assert [each["group"] for each in groups] == [{"colour": name} for name in ("blue", "green", "red")]
    alone = evaluate(both, table=TABLE[TABLE.colour == "green"])
    assert "spend.coverage_90" in alone["scores"]
    assert groups[1]["rows"] == alone["rows"]
    for name, score in alone["scores"].items():
        assert [groups[1]["scores"][name], *groups[1]["intervals"][name]] == pytest.approx(
            [score, *alone["intervals"][name]], abs=1e-5
        )


def test_the_rates_follow_the_threshold(evaluate, churn):
    model = Model.load(churn)
    positive = model.info.targets[0].positive
    chosen, actual = model.predict(TABLE, threshold=0.1).predictions == positive, TABLE.churn == positive
    found = evaluate(churn, "--by", "Active", "--threshold", 0.1)
    for group, rows in zip(
        [found, *found["groups"]], [TABLE.index >= 0, ~TABLE.active, TABLE.active], strict=True
    ):
        rates = [
            group["scores"][f"{name}_rate"] for name in ("selection", "false_positive", "false_negative")
        ]
        assert rates == pytest.approx(
            [chosen[rows].mean(), chosen[rows & ~actual].mean(), 1 - chosen[rows & actual].mean()]
        )


def test_a_perfect_recall_is_as_uncertain_as_its_few_positive_rows_make_it(evaluate, churn):
    is_positive = TABLE.churn == Model.load(churn).info.targets[0].positive
    table = TABLE[~is_positive | (is_positive.cumsum() <= 8)]
    intervals = evaluate(churn, "--by", "active", "--threshold", 0, table=table)["intervals"]
    assert intervals["recall"][0] == pytest.approx(1 - intervals["false_negative_rate"][1])
    assert intervals["recall"][0] < 0.85


def test_many_numbers_become_ranges_and_spellings_are_joined(evaluate, churn):
    claims = np.where(TABLE.index % 10 < 7, 0, TABLE.index)
    shops = np.resize(["Leeds", "leeds ", "York", None], len(TABLE))
    table = TABLE.assign(claim=claims, shop=shops)
    groups = evaluate(churn, "--by", "claim", table=table)["groups"]
    assert [(each["group"]["claim"], each["rows"]) for each in groups] == [
        ("0", 420),
        ("7 to 199", 60),
        ("207 to 599", 120),
    ]
    groups = evaluate(churn, "--by", "shop", "--by", "churn", table=table)["groups"]
    assert [each["group"]["shop"] for each in groups[::2]] == ["Leeds", "York", "(missing)"]
    assert all(
        len(each["scores"].keys() & {"false_positive_rate", "false_negative_rate"}) == 1 for each in groups
    )
    assert len(evaluate(churn, "--by", "joined")["groups"]) == 5


def test_an_empty_column_is_one_group(evaluate, churn):
    (group,) = evaluate(churn, "--by", "claim", table=TABLE.assign(claim=np.nan))["groups"]
    assert (group["group"], group["rows"]) == ({"claim": "(missing)"}, len(TABLE))


def test_the_table_and_the_refusals(cli, churn, neighbours):
    TABLE.assign(name=[f"[b]{at}" for at in TABLE.index], tag=np.resize(["[b]x", "y"], 600)).to_csv(
        "rows.csv", index=False
    )
    printed = cli("evaluate", churn, "rows.csv", "--by", "tag")
    assert "[b]x" in printed
    assert printed.count("false_negative_rate") == 2
    assert "600 groups" in cli("evaluate", churn, "rows.csv", "--by", "name", code=2)
    assert "'age'" in cli("evaluate", churn, "rows.csv", "--by", "age", code=1)
    assert "no target" in cli("evaluate", neighbours, "rows.csv", "--by", "tag", code=2)
    assert "--against" in cli("evaluate", churn, "rows.csv", "--against", churn, "--threshold", 0.2, code=2)
