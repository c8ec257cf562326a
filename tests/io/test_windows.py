"""Cutting a long table into windows."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dropneck.errors import DataError
from dropneck.io import open_source
from dropneck.io.windows import Cutter
from dropneck.model.inputs.window import Clock, Cutting

CLOCK = Clock(name="time", kind="number", longest_step=2)


def cut(table, cutting, bounds=()):
    """Each window's values, when the table arrives in chunks that end at the `bounds`."""
    cutter, found = Cutter(cutting), []
    for start, stop in pairwise(sorted({0, *bounds, len(table)})):
        fields = open_source(table[start:stop], None).whole(list(table)).fields
        found += (
            cutter.cut(fields, [fields["value"]], [fields["label"]]).array(cutting.length)[..., 0].tolist()
        )
    return found, cutter


def one_by_one(table, cutting):
    runs, last, found = {}, {}, []
    for row in table.itertuples():
        before, last[row.series] = last.get(row.series, row), row
        if before.label != row.label or not 0 <= row.time - before.time <= CLOCK.longest_step:
            runs[row.series] = []
        runs[row.series] = run = [] if np.isnan(row.value) else [*runs.get(row.series, []), row.value]
        if len(run) >= cutting.length and (len(run) - cutting.length) % cutting.step == 0:
            found.append(run[-cutting.length :])
    return found


@given(st.integers(0, 10**6), st.integers(2, 6), st.integers(1, 8), st.sets(st.integers(1, 119), max_size=3))
def test_no_window_crosses_a_recording_a_label_or_a_gap_however_the_table_arrives(seed, length, step, bounds):
    random, count = np.random.default_rng(seed), 120
    series = random.choice(["a", "b", "c"], count) if seed % 2 else np.repeat(["a", "b"], count // 2)
    steps = pd.Series(random.choice([1, 0, 5, -3], count, p=[0.9, 0.04, 0.03, 0.03]))
    table = pd.DataFrame(
        {
            "series": series,
            "time": steps.groupby(series).cumsum(),
            "label": (random.random(count) < 0.03).cumsum() % 2,
            "value": np.where(random.random(count) < 0.03, np.nan, np.arange(count)),
        }
    )
    cutting = Cutting(length=length, step=step, series="series", clocks=(CLOCK,))
    assert cut(table, cutting, bounds)[0] == one_by_one(table, cutting)


def test_runs_that_are_all_too_short_name_what_ends_them():
    table = pd.DataFrame({"time": range(40), "label": np.arange(40) // 5, "value": 1.0})
    found, cutter = cut(table, Cutting(length=8, step=4, clocks=(CLOCK,)))
    assert found == []
    with pytest.raises(DataError, match=r"has 5 samples; most runs end at a change in 'label'"):
        cutter.check_any("the table")
