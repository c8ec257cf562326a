import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dropneck.errors import DataError
from dropneck_training.data import Split, folds, load_dataset
from dropneck_training.data.splits import latest, looking_ahead
from dropneck_training.plan import make_plan
from tests.samples import customers


def part(rows, y=None, groups=None):
    y, groups = (None if each is None else np.array(each) for each in (y, groups))
    return Split(np.empty((rows, 1)), np.arange(rows), "float32", np.empty((rows, 0)), y, groups)


@settings(max_examples=200)
@given(st.lists(st.integers(0, 12), max_size=60), st.integers(2, 8), st.booleans())
def test_no_fold_is_empty_and_no_group_is_cut(groups, count, labelled):
    groups = np.array([*groups, 0, 1])
    fold = folds(part(len(groups), groups % 3 if labelled else None, groups), count, 0)
    assert 2 <= fold.max() + 1 <= count
    assert np.bincount(fold).all()
    assert all(len(set(fold[groups == group])) == 1 for group in set(groups))


@settings(max_examples=100)
@given(st.lists(st.integers(0, 4), min_size=5, max_size=80), st.integers(0, 99))
def test_each_class_is_spread_evenly(y, seed):
    fold = folds(part(len(y), y), 5, seed)
    for label in set(y):
        assert np.ptp(np.bincount(fold[np.array(y) == label], minlength=5)) <= 1


@given(st.lists(st.integers(0, 9), max_size=60), st.floats(0.01, 0.9))
def test_the_latest_rows_follow_all_others_and_leave_some(times, share):
    times = np.array([*times, 3, 4])
    is_late = latest(times, None, share)
    assert times[~is_late].max() < times[is_late].min()


@given(st.lists(st.tuples(st.integers(0, 9), st.booleans()), min_size=2, max_size=60))
def test_looking_ahead_never_has_a_group_on_both_sides(rows):
    groups, is_late = map(np.array, zip(*rows, strict=True))
    trains, scores = looking_ahead(part(len(groups), groups=groups), is_late, ~is_late, groups % 3 == 0)
    assert not set(groups[trains]) & set(groups[scores])
    assert not (trains & is_late).any()
    assert not (scores & ~is_late).any()
    assert scores[is_late & (groups % 3 == 0)].all()


def test_the_seed_decides_the_folds():
    rows = part(100)
    assert (folds(rows, 5, 1) == folds(rows, 5, 1)).all()
    assert (folds(rows, 5, 1) != folds(rows, 5, 2)).any()


def test_one_group_cannot_be_split():
    with pytest.raises(DataError, match="too few --group-by groups"):
        folds(part(9, groups=[3] * 9), 5, 0)


def test_a_few_unequal_groups_make_even_folds():
    groups = np.repeat(np.arange(20), np.arange(1, 21) ** 2)
    sizes = np.bincount(folds(part(len(groups), groups=groups), 5, 0))
    assert sizes.max() < 1.05 * sizes.min()


@pytest.mark.parametrize("others", [100, 1000])
def test_a_huge_group_is_not_the_one_held_out(others):
    groups = np.r_[np.arange(others), np.full(others, -1)]
    for seed in range(8):
        assert folds(part(len(groups), groups % 2, groups), 5, seed)[-1] != 0


def test_a_rare_class_of_any_target_is_spread_over_the_folds():
    table = customers(300).drop(columns="joined").assign(rare=["yes"] * 10 + ["no"] * 280 + [None] * 10)
    data = load_dataset(table, make_plan(target=("churn", "rare")))
    assert [int(np.nansum(each.test.y[:, 1])) for each in data.holdouts] == [2] * 5
