"""Copies of a row never flatter a score, and rows that repeat by chance are left alone."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dropneck_training.data import Split, folds, load_dataset
from dropneck_training.data.copies import find_copies
from dropneck_training.plan import make_plan
from tests.findings import warnings_of


def load(data, y=None, test=None, **options):
    return load_dataset(data, make_plan(y=y, test=test, **{"target": "y", **options}))


def noise(rows, columns=4, seed=0):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.normal(size=(rows, columns)).round(3)).add_prefix("n")
    return table.assign(y=random.choice(["a", "b"], rows))


def copied(table, times):
    """The rows, shuffled, and the original of each."""
    originals = np.random.default_rng(0).permutation(np.repeat(np.arange(len(table)), times))
    return table.iloc[originals].reset_index(drop=True), originals


def assert_apart(data, originals):
    for each in data.holdouts or [data]:
        assert not set(originals[each.train.rows]) & set(originals[each.test.rows])
    fold = pd.Series(folds(data.train, 5, 0))
    assert (fold.groupby(originals[data.train.rows]).nunique() == 1).all()
    assert "Copies of a row" in data.split


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 9), min_size=40, max_size=80), st.integers(3, 6))
def test_copies_stay_on_one_side_of_every_split(times, columns):
    table, originals = copied(noise(len(times) + 1, columns), [*times, 2])
    data = load(table)
    assert_apart(data, originals)
    assert 0.1 < len(data.holdouts[0].test) / len(table) < 0.3


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (np.arange(900), {}),
        ([f"T-{n}" for n in range(900)], {}),
        ([f"batch{n % 300}" for n in range(900)], {}),
        ([f"p{n % 50}@example.org" for n in range(900)], {}),
        (pd.date_range("2024-01-01", periods=900, freq="min"), {}),
        (1.7e9 + 1.37 * np.arange(900), {}),
        (["2024-01-31", "2024-02-29", "2024-03-31"] * 300, {}),
        (np.repeat(["old.csv", "new.csv"], 450), {}),
        (np.linspace(0, 1, 900), {"ignore": "extra"}),
    ],
)
def test_copies_may_differ_in_a_column_that_is_left_out_or_that_dates_them(cells, options):
    table, originals = copied(noise(300).assign(n1=lambda rows: rows.n1.where(rows.n0 > -1)), 3)
    assert_apart(load(table.assign(extra=cells), **options), originals)


def test_a_column_in_which_copies_differ_keeps_all_its_values():
    data = load(pd.concat([noise(200).assign(dose=dose) for dose in ("low", "high")]))
    assert_apart(data, np.arange(400) % 200)
    assert sorted(data.inputs.kept[-1].categories) == ["high", "low"]


def test_one_date_may_tell_rows_apart_while_another_dates_their_copies():
    joined = pd.date_range("2020-01-01", periods=3000).to_series().sample(300, random_state=0)
    table = (noise(300, 5).iloc[:, :5] * 2).round().assign(joined=joined.to_numpy(), y=noise(300).y)
    table, originals = copied(table.drop(columns=["n3", "n4"]), 3)
    assert_apart(load(table.assign(loaded=pd.date_range("2030", periods=900, freq="min"))), originals)


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.uint8])
def test_copies_in_an_array_without_labels(dtype, tmp_path):
    originals = np.arange(1000) % 100
    np.save(
        tmp_path / "x.npy", np.random.default_rng(0).uniform(0, 200, (100, 5, 5)).astype(dtype)[originals]
    )
    assert_apart(load(tmp_path / "x.npy", task="similarity", target=None), originals)


def test_copies_in_a_single_column_of_measurements():
    table, originals = copied(noise(150, 1), 4)
    assert_apart(load(table), originals)
    assert load(noise(600, 1)).train.groups is None


def test_copies_in_a_table_of_categories():
    table = pd.DataFrame(np.random.default_rng(0).choice(list("pqrst"), (200, 7))).add_prefix("c")
    table, originals = copied(table.assign(y=noise(200).y), 4)
    assert_apart(load(table), originals)


@pytest.mark.parametrize(
    ("columns", "levels", "rows"), [(1, 40, 400), (3, 3, 500), (4, 5, 600), (5, 5, 3000)]
)
@pytest.mark.parametrize("encode", [pd.DataFrame, pd.get_dummies])
def test_rows_of_a_few_small_categories_are_not_copies(columns, levels, rows, encode):
    codes = np.random.default_rng(0).integers(levels, size=(rows, columns))
    table = encode(pd.DataFrame(codes).map("c{}".format).add_prefix("c"))
    assert load(table.assign(y=codes[:, 0] % 2)).train.groups is None


def test_two_shops_with_the_same_weather_are_not_copies():
    days = noise(300).drop(columns="y")
    shops = [
        days.assign(shop=shop, y=noise(300, seed=seed).n0) for seed, shop in [(1, "north"), (2, "south")]
    ]
    assert "Copies" not in load(pd.concat(shops)).split


def test_a_few_shops_and_their_attributes_are_not_copies():
    shop = np.random.default_rng(0).integers(40, size=1000)
    table = pd.DataFrame({"shop": shop, "town": shop // 2, "size": shop * 37 % 101}).map("v{}".format)
    assert load(table.assign(y=noise(1000).y)).train.groups is None


def test_the_days_of_a_shop_are_not_copies():
    table, _ = copied(noise(20), 50)
    y = table.y.where(np.arange(1000) % 20 > 0, "c")
    assert load(table.assign(y=y, day=pd.date_range("2020", periods=1000))).train.groups is None


@pytest.mark.parametrize(("rows", "times"), [(250, 4), (30, 20)])
def test_equal_inputs_stay_on_one_side_whatever_their_labels(rows, times):
    table, originals = copied(noise(rows), times)
    assert_apart(load(table.assign(y=noise(rows * times, seed=1).y)), originals)


def test_a_row_that_repeats_by_nature_is_split_like_any_other():
    table = noise(1000, 12)
    table.iloc[:, :12] = table.iloc[:, :12].clip(lower=-1)
    table.iloc[:300, :12] = -1
    assert 45 < (load(table).test.rows < 300).sum() < 75


def test_one_row_that_was_copied_many_times_trains():
    table, originals = copied(noise(400, 8), [200] + [1] * 399)
    assert 0 not in originals[load(table).test.rows]


@pytest.mark.parametrize("groups", [150, 6])
def test_copies_and_groups_both_stay_whole(groups):
    table, originals = copied(noise(300), [2] * 30 + [1] * 270)
    ward = np.arange(len(table)) % groups
    data = load(table.assign(ward=ward), group_by="ward")
    assert_apart(data, originals)
    assert not set(ward[data.holdouts[0].train.rows]) & set(ward[data.test.rows])


def test_a_late_copy_of_an_early_row_is_not_scored():
    table, originals = copied(noise(300), [2] * 60 + [1] * 240)
    data = load(table.assign(day=np.arange(len(table)) // 3), order_by="day")
    assert_apart(data, originals)
    assert data.holdouts[0].train.rows.max() < data.test.rows.min()


def test_test_rows_that_copy_training_rows_are_not_scored():
    table = noise(300)
    data = load(table[:200], test=table[150:])
    assert (len(data.train), data.test.rows.tolist()) == (200, list(range(50, 150)))
    assert "copy a training row: 50 of 150" in warnings_of(data)[0]
    assert "scores are too good" in warnings_of(load(table, test=table))[0]


def test_test_rows_of_an_array_are_compared_by_its_own_column():
    rows = noise(300).assign(y=np.arange(300) // 30).to_numpy()
    data = load(rows[:200], test=rows[200:], group_by="x4", task="similarity", target=None)
    assert data.test.rows.tolist() == list(range(10, 100))


def test_test_rows_of_a_training_group_are_not_scored():
    table = noise(300).assign(ward=np.arange(300) // 30)
    data = load(table[:200], test=table[200:], group_by="ward")
    assert data.test.rows.tolist() == list(range(10, 100))
    assert "share their 'ward'" in warnings_of(data)[0]
    data = load(table[:200], test=table[200:].drop(columns="ward"), group_by="ward")
    assert "no column 'ward'" in warnings_of(data)[0]


def test_rows_with_an_empty_text_are_copies_only_if_their_other_columns_show_it():
    def copies_beside(columns, texts):
        values = np.column_stack([columns, np.unique(texts, return_inverse=True)[1]])
        cells = {"text": np.array(texts, object)[:, None]}
        return find_copies([Split(values, np.arange(400), "float64", np.zeros((400, 1)), cells=cells)])

    random, texts = np.random.default_rng(0), [f"note {at}" if at % 2 else "" for at in range(400)]
    assert copies_beside(np.empty((400, 0)), texts) is None
    assert copies_beside(random.integers(50, size=400), texts) is None
    twice = copies_beside(np.tile(random.normal(size=(200, 4)), (2, 1)), texts[:200] * 2)
    assert twice.tolist() == [*range(200)] * 2
