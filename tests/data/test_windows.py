"""Which columns of a long table are channels, and how windows are split."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dropneck.errors import DataError, OptionError
from dropneck_training.data import folds, load_dataset
from dropneck_training.data.spans import Spans
from dropneck_training.plan import make_plan
from tests.samples import movements

CHANNELS = ("ax", "ay", "gx", "gy")


def loaded(data, **options):
    return load_dataset(data, make_plan(**{"window": 32, "step": 8, "target": "move"} | options))


def samples_of(split):
    return {each.tobytes() for each in split.array().reshape(-1, len(CHANNELS))}


def assert_apart(dataset):
    assert not samples_of(dataset.train) & samples_of(dataset.test)
    held = folds(dataset.train, 3, 0) == 0
    assert not samples_of(dataset.train.take(held)) & samples_of(dataset.train.take(~held))


def test_clocks_counters_and_what_hardly_changes_are_no_channels():
    table = movements()
    stamps = pd.Timestamp("2024-05-01") + pd.to_timedelta(table.index * 20, "ms")
    dataset = loaded(table.assign(a=table.index, b=table.index % 256, c=stamps, d="left"))
    assert dataset.inputs.kept_names == CHANNELS
    assert {each.name for each in dataset.inputs.window.cutting.clocks} >= {"ms", "a", "c"}
    assert loaded(table, require="ms").inputs.kept_names == (*CHANNELS, "ms")


def test_a_counter_that_wraps_around_marks_no_gap():
    table = movements(people=1, samples=900)[[*CHANNELS, "ms", "move"]].assign(
        packet=lambda own: own.index % 64
    )
    whole = loaded(table.drop(columns="packet"))
    for dataset in (loaded(table), loaded(table.drop(columns="ms"), ignore="packet")):
        assert dataset.inputs.kept_names == CHANNELS
        assert np.array_equal(dataset.train.store, whole.train.store)
    with pytest.raises(DataError, match="--ignore"):
        loaded(table.drop(columns="ms"), window=80)


@pytest.mark.parametrize(
    ("people", "options", "said"),
    [
        (6, {"group_by": "person"}, "in whole groups of 'person'"),
        (6, {"series": "take"}, "in whole recordings of 'take'"),
        (6, {}, "in whole recordings, as the clocks mark them"),
        (1, {"series": "take"}, "the last fifth of the time"),
    ],
)
def test_overlapping_windows_never_cross_a_split(people, options, said):
    dataset = loaded(movements(people, samples=900 if people == 1 else 160), **options)
    assert said in dataset.split
    assert_apart(dataset)


def test_an_array_of_shuffled_overlapping_windows_is_split_by_its_runs():
    dataset = loaded(movements(), series="take")
    X, y = dataset.train.array().reshape(-1, 32, 4), dataset.train.y[:, 0].astype(int)
    order = np.random.default_rng(0).permutation(len(X))
    again = loaded(X[order], y=y[order], target=None)
    assert "runs of overlapping windows" in again.split
    assert again.inputs.window.channels == ("x0", "x1", "x2", "x3")
    assert_apart(again)


def test_separate_runs_of_one_series_do_not_count_as_overlapping(tmp_path):
    streams, starts = np.random.default_rng(0).normal(size=(3, 900, 4)), np.arange(0, 869, 8)
    X = streams[:, starts[:, None] + np.arange(32)].reshape(-1, 32, 4)
    np.savez(tmp_path / "cut.npz", X=X, move=np.arange(3).repeat(len(starts)), take=np.zeros(len(X), int))
    dataset = loaded(tmp_path / "cut.npz", series="take")
    assert np.array_equal(dataset.train.rows, loaded(tmp_path / "cut.npz").train.rows)
    assert_apart(dataset)


def test_given_test_windows_that_overlap_training_are_left_out():
    table = movements()
    dataset = loaded(
        table[table.person < 4], series="take", test=table[(table.person >= 3) & (table.ms > 60)]
    )
    assert_apart(dataset)
    assert "overlap a training window" in " ".join(each.message for each in dataset.findings)


@given(st.integers(0, 1000), st.integers(1, 12))
def test_overlaps_are_found_in_any_order(seed, step):
    random = np.random.default_rng(seed)
    streams, starts = random.normal(size=(3, 100, 2)), np.arange(0, 84, step)
    order = random.permutation(3 * len(starts))
    recording, first = order // len(starts), starts[order % len(starts)]
    spans = Spans.found(streams[recording[:, None], first[:, None] + np.arange(16)])
    assert np.array_equal(spans.first, first)
    assert np.array_equal(spans.recording[:, None] == spans.recording, recording[:, None] == recording)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda table: table, {"window": 500}, "longest unbroken run .* has 160 samples"),
        (lambda table: table, {"series": "move"}, "--series names the target"),
        (lambda table: table.drop(columns=list(CHANNELS)), {}, "no column is left as a channel"),
        (lambda table: table.assign(take=table["take"].mask(table.index == 5)), {"series": "take"}, "row 5"),
        (lambda table: np.ones((50, 4, 32)), {"y": np.arange(50) % 2, "target": None}, "move or add an axis"),
    ],
)
def test_a_refusal_names_its_cause(change, options, message):
    with pytest.raises((DataError, OptionError), match=message):
        loaded(change(movements()), **options)
