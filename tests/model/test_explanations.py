"""Shapley values, and a threshold that replaces the stored one."""

import copy
import pickle
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dropneck import Model
from dropneck.errors import OptionError
from dropneck.model.shapley import shapley_values
from tests.samples import customers
from tests.texts import tickets

ROWS = customers(20, seed=5)


def by_every_order(function, row, reference):
    found = np.zeros(len(row))
    for order in (orders := list(permutations(range(len(row))))):
        mixed = reference.copy()
        for column in order:
            before = function(mixed).mean()
            mixed[:, column] = row[column]
            found[column] += function(mixed).mean() - before
    return found / len(orders)


def explained(function, rows, reference):
    return shapley_values(rows, reference, lambda mixed, _: function(mixed)[:, None], 1)[:, 0]


@given(st.integers(0, 10**6), st.integers(1, 4))
def test_values_are_the_mean_gain_over_every_order_of_the_columns(seed, columns):
    random = np.random.default_rng(seed)
    rows, reference = random.choice([0, 1, 2.5, np.nan], (2, 3, columns))
    weights = random.normal(size=(columns, 5))

    def function(x):
        return np.sin(np.nan_to_num(x, nan=-1) @ weights).prod(axis=1)

    found = explained(function, rows, reference)
    assert np.allclose(found[:, :-1], [by_every_order(function, row, reference) for row in rows])
    assert np.allclose(found[:, -1], function(reference).mean())


def test_sampled_values_add_up_and_are_near_the_exact_ones():
    random = np.random.default_rng(0)
    rows, reference = random.normal(size=(2, 8, 40))

    def function(x):
        return np.tanh(x[:, :4].prod(axis=1)) + x[:, 0] * x[:, 1]

    found, exact = explained(function, rows, reference), explained(function, rows[:, :4], reference[:, :4])
    assert np.allclose(found.sum(axis=1), function(rows))
    assert np.allclose(found[:, :4], exact[:, :4], atol=0.06)
    assert np.allclose(found[:, 4:-1], 0)
    assert np.allclose(explained(function, rows[3:4], reference), found[3:4])


def total(found):
    return found.baseline + [sum(each.values()) for each in found.contributions]


def test_contributions_add_up_to_each_kind_of_prediction(churn, spend, both, demos):
    found = (model := Model.load(churn)).predict(ROWS, explain=True)
    positive = model.classes.index(model.info.targets[0].positive)
    assert list(found.contributions[0]) == model.kept_columns
    assert np.allclose(total(found), found.probabilities[:, positive], atol=1e-6)
    assert np.allclose(
        found.baseline, model.predict(model.reference).probabilities[:, positive].mean(), atol=1e-6
    )
    reasons = pd.DataFrame(found.contributions)
    assert (
        reasons.income.corr(ROWS.income, "spearman") * (1 if model.classes[positive] == "Yes" else -1) > 0.7
    )

    found = Model.load(spend).predict(ROWS[:3], explain=True)
    assert np.allclose(total(found), found.predictions)
    found = Model.load(both).predict(ROWS, explain=True, interval=0.8).targets["spend"]
    assert np.allclose(total(found), found.predictions)

    wines = pd.read_csv(demos.parent / "training/examples/wine.csv")[::20]
    found = Model.load(demos / "wine").predict(wines, explain=True, top_k=1)
    assert len(set(found.predictions)) == 3
    assert np.allclose(total(found), found.top_probabilities[:, 0], atol=1e-6)


def test_the_reference_is_no_row_of_the_data_but_is_spread_like_it(churn):
    reference, table = pd.DataFrame(Model.load(churn).reference), customers()
    assert not set(reference.income) & set(table.income.dropna())
    assert reference.income.median() == pytest.approx(table.income.median(), rel=0.15)
    assert set(reference.plan) <= set(table.plan)
    assert 3 <= reference.active.sum() <= 5


def test_a_model_of_an_older_format_is_explained_against_its_example():
    for folder in Path(__file__).parent.glob("format_*/*/"):
        if (model := Model.load(folder)).info.explains:
            found = model.predict(model.info.example["inputs"], explain=True)
            for own in found.targets.values() or [found]:
                assert not any(own.contributions[0].values())


def test_what_cannot_be_explained_is_refused_with_the_cause(queues, moves, neighbours):
    for folder, cause in ((queues, "a text"), (moves, "a window"), (neighbours, "no single class or number")):
        with pytest.raises(OptionError, match=cause):
            (model := Model.load(folder)).predict(model.info.example["inputs"], explain=True)


def test_a_threshold_replaces_the_stored_one(churn, spend):
    model, rows = Model.load(churn), customers(100, seed=5)
    positive = model.info.targets[0].positive
    for threshold in (0, 0.1, 0.9):
        found = model.predict(rows, threshold=threshold)
        chances = found.probabilities[:, model.classes.index(positive)]
        assert np.array_equal(found.predictions == positive, chances >= threshold)
        assert np.array_equal(
            model.decode(model.encode(rows), threshold=threshold).predictions, found.predictions
        )
    for bad in (-0.1, 50, np.nan, True, "0.5"):
        with pytest.raises(OptionError, match="from 0 to 1"):
            model.predict(rows, threshold=bad)
    with pytest.raises(OptionError, match="two classes"):
        Model.load(spend).predict(rows, threshold=0.5)


def test_the_command_writes_reasons_and_heeds_a_threshold(churn, cli):
    ROWS.to_csv("rows.csv", index=False)
    cli("predict", churn, "rows.csv", "--explain", "--threshold", 0, "--out", "answers.csv")
    answers, positive = pd.read_csv("answers.csv"), Model.load(churn).info.targets[0].positive
    assert set(answers.prediction) == {positive}
    summed = answers.filter(like="contribution_").sum(axis=1) + answers.baseline
    assert np.allclose(summed, answers[f"probability_{positive}"], atol=1e-6)
    cli("predict", churn, "rows.csv", "--explain", "--out", "answers.npy")
    names = pd.read_json("answers.npy.json", typ="series")["columns"]
    assert np.allclose(np.load("answers.npy"), answers[names], atol=1e-6)
    assert "--threshold" in cli(
        "predict", churn, "rows.csv", "--threshold", 0.3, "--out", "other.npy", code=2
    )


def test_a_pickle_holds_the_whole_model(churn, queues):
    for model, rows in ((Model.load(churn), ROWS), (Model.load(queues), tickets().body[:3].tolist())):
        for other in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
            assert (type(other), other.name, other.model_id) == (Model, model.name, model.model_id)
            assert np.array_equal(other.predict(rows).probabilities, model.predict(rows).probabilities)
