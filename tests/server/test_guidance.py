"""What a client can learn from a model's description, a warning, an error and the OpenAPI document."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dropneck import Model
from dropneck.errors import DataWarning
from dropneck.model.columns import CategoryColumn
from tests.server.process import DEMOS, serving

ROW = {"income": 20_000, "plan": "plus", "active": True, "joined": "2023-06-01"}


@pytest.fixture(scope="module")
def served(churn):
    with serving(churn) as server:
        yield server


def test_the_description_says_what_each_kept_column_takes(served):
    info = served.get("/models/churn").json()
    columns = {each["name"]: each for each in info["columns"]}
    assert list(columns) == info["kept_columns"]
    assert sorted(columns["plan"]["categories"]) == ["020", "NA", "basic", "plus"]
    assert [each["has_missing"] for each in info["columns"]] == [True, False, False, False]
    assert columns["joined"]["range"][0] <= "2023-01-05" < "2024-11-20" <= columns["joined"]["range"][1]
    ends = [{**ROW, name: end} for name in ("income", "joined") for end in columns[name]["range"]]
    assert "warnings" not in served.post("/predict", {"inputs": ends}).json()
    assert info["score_names"]["roc_auc"] == "ROC AUC"


@pytest.mark.parametrize("form", ["objects", "lists", "columns", "many"])
def test_an_unseen_category_is_told_the_nearest(served, form):
    rows = [ROW] * (3000 if form == "many" else 1) + [{**ROW, "plan": "Basics"}, {**ROW, "plan": "pluss"}]
    body = {
        "lists": {"inputs": [[0, row["income"], "", row["plan"], True, row["joined"]] for row in rows]},
        "columns": {"inputs": [list(row.values())[::-1] for row in rows], "columns": list(ROW)[::-1]},
    }.get(form, {"inputs": rows})
    (warning,) = served.post("/predict", body).json()["warnings"]
    assert (warning["row"], warning["count"]) == (len(rows) - 2, 2)
    assert warning["message"].endswith("; the nearest is 'basic'")


def test_python_and_files_are_told_too_and_nothing_far_is_suggested(churn, cli, tmp_path):
    with pytest.warns(DataWarning, match="the nearest is 'plus'"):
        Model.load(churn).predict([{**ROW, "plan": "pluss"}])
    with pytest.warns(DataWarning, match="that the model knows$"):
        Model.load(churn).predict([{**ROW, "plan": "gold"}])
    (tmp_path / "rows.csv").write_text("income,plan,active,joined\n20000,pluss,true,2023-06-01\n")
    assert "the nearest is 'plus'" in cli("predict", churn, "rows.csv", "--out", "answers.csv")


@given(st.data())
def test_one_slip_of_the_keyboard_leads_back_to_its_category(data):
    column = CategoryColumn(
        name="contract", categories=("Month-to-month", "One year", "Two year", "Lifetime")
    )
    meant = data.draw(st.sampled_from(column.categories))
    at = data.draw(st.integers(0, len(meant)))
    typed = (
        meant[:at] + data.draw(st.sampled_from(["", "x", "s"])) + meant[at + data.draw(st.integers(0, 1)) :]
    )
    assert column.nearest(typed) == meant


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ('{"inputs": [{"a": 1,}]}', "line 1, column 21, near .*trailing comma"),
        ('{"inputs":\n [{“a”: 1}]}', "line 2, column 4, .*straight double quotes"),
        ("{'inputs': []}", "straight double quotes"),
        ('{"inputs": [["é", None]]}', "column 19, .*true, false and null"),
        ('{"inputs": [{"plan": Two year}]}', "near .*Two year.*needs double quotes"),
        ('{"inputs": [[12kg]]}', "expected ',' or ']'"),
        ('{"inputs": [[NaN, -Infinity, x]]}', "column 30, near .*Infinity, x"),
        ('{"inputs": [[1, 2]', "ends too soon"),
    ],
)
def test_broken_json_is_told_where_and_how_to_mend_it(served, body, cause):
    reply = served.post("/predict", body.encode())
    assert reply.status_code == 400
    assert re.search(cause, reply.json()["error"]["message"])


def test_each_error_has_its_own_example_and_only_a_server_with_a_key_offers_one(served):
    with serving(DEMOS, DROPNECK_API_KEY="key") as keyed:
        with_key, refusal = keyed.get("/openapi.json").json(), keyed.get("/models").json()
    without = served.get("/openapi.json").json()
    assert ("securitySchemes" in with_key["components"], "securitySchemes" in without["components"]) == (
        True,
        False,
    )
    replies = with_key["paths"]["/predict"]["post"]["responses"]
    examples = {
        status: each["content"]["application/json"].get("example") for status, each in replies.items()
    }
    assert len({str(each) for each in examples.values()}) == len(examples)
    assert examples["401"] == refusal
    assert "401" not in without["paths"]["/predict"]["post"]["responses"]
