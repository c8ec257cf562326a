"""Identifiers are told from quantities and categories by their values, and keep their rows together."""

import numpy as np
import pandas as pd
import pytest

from dropneck_training import train
from dropneck_training.data import load_dataset
from dropneck_training.plan import make_plan
from tests.findings import notes_of

CUSTOMER = np.arange(1800) // 6


def load(table, **options):
    return load_dataset(table, make_plan(target="y", **options))


def snapshots(**columns):
    """300 customers with six rows each. Their labels are noise."""
    random = np.random.default_rng(0)
    own = {"age": random.integers(20, 70, 300), "income": random.integers(200, 900, 300) * 100}
    own["y"] = random.integers(2, size=300)
    table = pd.DataFrame(own).iloc[CUSTOMER].reset_index(drop=True)
    return table.assign(spend=random.normal(100, 20, 1800).round(2), **columns)


IDENTIFIERS = {
    "customer_id": 10_000 + CUSTOMER,
    "number": 10_000 + CUSTOMER,
    "sparse number": np.random.default_rng(1).choice(10**6, 300, replace=False)[CUSTOMER],
    "code": [f"C{n}" for n in CUSTOMER],
    "mail": [f"p{n}@example.org" for n in CUSTOMER],
}


@pytest.mark.parametrize("name", IDENTIFIERS)
@pytest.mark.parametrize("is_ignored", [False, True])
def test_an_identifier_that_repeats_gives_the_groups_and_is_no_input(name, is_ignored):
    table = snapshots(**{name: IDENTIFIERS[name]}).sample(frac=1, random_state=0)
    data = load(table, ignore=[name] if is_ignored else [])
    customer = CUSTOMER[table.index]
    assert not set(customer[data.holdouts[0].train.rows]) & set(customer[data.test.rows])
    assert data.inputs.kept_names == ("age", "income", "spend")
    assert is_ignored or f"in whole groups of {name!r}" in data.split


def test_customers_with_random_labels_score_as_guessing_and_the_model_remembers_their_column():
    model = train(snapshots(customer_id=10_000 + CUSTOMER), target="y", keep=2)
    assert model.manifest.training.intervals["roc_auc"][0] < 0.5
    assert model.manifest.training.group_by == "customer_id"


@pytest.mark.parametrize(
    "other",
    [
        [f"p{n}" for n in np.random.default_rng(2).integers(250, size=1800)],
        [f"remark number {n} on it" if n % 10 else "ok" for n in range(1800)],
    ],
    ids=["product", "comment"],
)
def test_of_several_identifiers_the_one_that_sets_the_label_gives_the_groups(other):
    assert load(snapshots(other=other, number=IDENTIFIERS["number"])).group_by == "number"


@pytest.mark.parametrize(
    ("owner", "spell"),
    [
        (np.r_[np.arange(1400) // 4, 350 + np.arange(400) // 57], "C{}"),
        (np.arange(1800) // 45, "p{}@example.org"),
        (np.arange(1800) // 18, "Patient {}"),
    ],
    ids=["a few large customers", "a few dozen addresses", "a hundred patients"],
)
def test_people_with_many_rows_are_still_groups_and_are_not_stored(owner, spell):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"who": map(spell.format, owner), "x": random.normal(size=1800)})
    data = load(table.assign(y=random.integers(2, size=400)[owner]))
    assert (data.group_by, data.inputs.kept_names) == ("who", ("x",))


def test_a_quantity_that_is_often_zero_gives_no_groups():
    random = np.random.default_rng(0)
    area = random.integers(1, 400, 2000) * (random.random(2000) < 0.5)
    table = pd.DataFrame({"area": area, "kind": np.where(area, random.integers(1, 4, 2000), 0)})
    assert load(table.assign(x=random.random(2000), y=random.random(2000))).group_by is None


def test_a_test_file_is_checked_against_the_groups_that_training_found():
    table = snapshots(code=IDENTIFIERS["code"])
    data = load_dataset(table[:1203], make_plan(test=table[1203:], target="y"))
    assert data.test.rows.min() == 3


def test_like_finds_the_groups_again_if_the_new_data_has_them(trained):
    table = snapshots(code=IDENTIFIERS["code"])
    options = make_plan(like=trained("snapshots", table, target="y", keep=3))
    assert load_dataset(table, options).group_by == "code"
    assert load_dataset(table.drop(columns="code"), options).inputs.kept_names == (
        "age",
        "income",
        "spend",
    )


@pytest.mark.parametrize("kind", ["number", "category"])
def test_the_option_that_the_note_names_keeps_an_identifier(kind):
    table = snapshots(id=CUSTOMER if kind == "number" else IDENTIFIERS["code"])[["id", "spend", "y"]]
    assert f"--kind id={kind}" in notes_of(load(table))[0]
    data = load(table, kind=f"id={kind}")
    assert (data.inputs.kept[0].kind, data.group_by) == (kind, None)


@pytest.mark.parametrize("name", ["shop", "store_id"])
@pytest.mark.parametrize("spell", [int, "S{}".format])
def test_a_few_dozen_shops_with_many_rows_each_are_a_category(name, spell):
    random = np.random.default_rng(0)
    shop = np.arange(1440) % 48
    y = random.normal(size=48)[shop] + random.normal(0, 0.3, 1440)
    data = load(pd.DataFrame({name: map(spell, shop), "x": random.normal(size=1440), "y": y}))
    assert (len(data.inputs.kept[0].categories), data.group_by) == (48, None)


def test_many_towns_of_very_unequal_sizes_are_a_category():
    random = np.random.default_rng(0)
    town = random.zipf(1.3, 1500) % 200
    data = load(pd.DataFrame({"town": map("T{}".format, town), "x": random.random(1500), "y": np.sin(town)}))
    assert (data.inputs.kept_names, data.group_by) == (("town", "x"), None)


def test_whole_quantities_that_repeat_give_no_groups():
    random = np.random.default_rng(0)
    area = random.integers(500, 900, 2000)
    table = pd.DataFrame({"area": area, "side": area**0.5, "x": random.random(2000)})
    data = load(table.assign(y=area / 100 + table.x))
    assert (data.inputs.kept_names, data.group_by) == (("area", "side", "x"), None)


@pytest.mark.parametrize(
    ("name", "values", "is_kept"),
    [
        ("PRICE_PAID", np.arange(300) * 2711, True),
        ("days_in_service", np.arange(300), True),
        ("orderID", np.arange(300) * 2711, False),
        ("index", np.arange(300), False),
    ],
)
def test_whole_numbers_that_never_repeat_are_inputs_unless_a_whole_word_says_otherwise(name, values, is_kept):
    x = np.random.default_rng(0).normal(size=300)
    table = pd.DataFrame({name: values, "x": x, "y": np.arange(300) / 50 + x})
    assert (name in load(table).inputs.kept_names) == is_kept


@pytest.mark.parametrize(
    "y", [np.random.default_rng(1).random(300), np.arange(300) // 100, np.arange(300) / 7]
)
def test_a_row_counter_is_left_out_if_it_tells_nothing_or_only_that_the_file_is_sorted(y):
    table = pd.DataFrame({"n": np.arange(300), "x": np.random.default_rng(0).normal(size=300), "y": y})
    assert load(table).inputs.kept_names == ("x",)


def test_each_fold_screens_the_columns_without_its_own_test_rows():
    random = np.random.default_rng(0)
    town = np.r_[["rare"] * 5, random.choice(["a", "b"], 95)]
    data = load(pd.DataFrame({"town": town, "x": random.normal(size=100), "y": random.normal(size=100)}))
    assert "rare" in data.inputs.kept[0].categories
    for holdout in data.holdouts:
        assert ("rare" in holdout.inputs.kept[0].categories) == (holdout.test.rows.min() >= 5)
