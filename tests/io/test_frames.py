"""A data frame of any library is read by name, and a list of rows by the same rule."""

import subprocess
import sys
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dropneck import Model
from dropneck.errors import DataError, RowError, WrongModelError
from dropneck.io import read_labels, read_rows
from dropneck.model.columns import BooleanColumn, CategoryColumn, DateColumn, NumberColumn, TimeColumn
from tests.blocks import table_of
from tests.samples import customers

LIBRARIES = {
    "polars": pl.from_pandas,
    "lazy polars": lambda frame: pl.from_pandas(frame).lazy(),
    "arrow table": lambda frame: pa.concat_tables(map(pa.table, (frame[:3], frame[3:]))),
    "arrow batch": pa.RecordBatch.from_pandas,
}
RANGE = {"name": "a", "low": 0, "high": 1, "typical": 0.5}
COLUMNS = {
    "number": NumberColumn(style="point", **RANGE),
    "date": DateColumn(style="day-first", **RANGE),
    "time": TimeColumn(**RANGE),
    "boolean": BooleanColumn(name="a"),
    "category": CategoryColumn(name="a", categories=("yes", "1", "1.5", "True", "2024-03-31", "<NA>")),
}
GAPS = [None, np.nan, pd.NA, pd.NaT, np.datetime64("NaT", "s"), Decimal("NaN"), ""]
VALUES = [
    *(0, 1, 1.0, 1.5, 1.125, 2**70, np.inf, True, np.float32(1.5), np.int64(1), np.False_, Decimal("1.125")),
    *("1.5", "1,5", "$65,000", "12.5%", "25:00:00", "n/a", "yes", " YES ", "8:35", "24:00", "word"),
    *("2024-03-31", "20240331T0930", "2024-W13-7", "01/02/2024", "2024-03-31 09:30:00+02:00"),
    *(date(2024, 3, 31), datetime(2024, 3, 31, 9, tzinfo=UTC), pd.Timestamp("2024-03-31 09:30")),
    *(time(8, 35), timedelta(seconds=90), pd.Timedelta(hours=25), np.timedelta64(90, "m"), [1], np.ones(2)),
]


def read(kind, rows, columns=None):
    inputs = table_of(COLUMNS[kind], dtype="float64")
    try:
        return read_rows(rows, columns, inputs)[0].ravel().tolist()
    except DataError as error:
        return str(error)


@pytest.fixture(params=LIBRARIES)
def convert(request):
    return LIBRARIES[request.param]


def test_columns_are_found_by_name_in_any_order(churn, convert):
    model, frame = Model.load(churn), customers(20).astype({"plan": "category"})
    other = convert(frame[frame.columns[::-1]])
    np.testing.assert_array_equal(model.predict(other).probabilities, model.predict(frame).probabilities)
    np.testing.assert_array_equal(model.encode(other), model.encode(frame))
    with pytest.raises(DataError, match="no column 'income'"):
        model.predict(convert(frame.rename(columns={"income": "x"})))


def test_a_frame_of_codes_is_decoded_by_its_own_model(spend, convert):
    model = Model.load(spend)
    codes = model.encode(customers(5))
    frame = pd.DataFrame({"model_id": model.model_id, "code": list(np.asarray(codes))})
    np.testing.assert_array_equal(model.decode(convert(frame)).predictions, model.decode(codes).predictions)
    with pytest.raises(WrongModelError):
        model.decode(convert(frame.assign(model_id="another")))


def test_training_reads_its_data_and_its_test_rows_by_name():
    from dropneck_training import train

    columns = ["income", "active", "churn"]
    data, test = customers(200)[columns], customers(60, seed=1)[columns[::-1]]
    expected = train(data, target="churn", test=test, keep=2)
    found = train(pl.from_pandas(data), target="churn", test=pa.table(test), keep=2)
    assert (found.model_id, found.info.scores) == (expected.model_id, expected.info.scores)


@pytest.mark.parametrize(
    ("labels", "name"),
    [
        (pl.Series("kind", [1, None, 2]), "kind"),
        (pl.DataFrame({"kind": [1, None, 2]}), "kind"),
        (pa.table({"kind": [1, None, 2]}), "kind"),
        (pa.chunked_array([[1], [None, 2]]), "y"),
        ([1, pd.NA, 2], "y"),
    ],
)
def test_labels_keep_their_name_type_and_gaps(labels, name):
    field = read_labels(labels)
    assert (field.name, repr(field.labels().tolist())) == (name, "[1, None, 2]")


def test_texts_may_be_one_column_of_any_frame(queues):
    model, texts = Model.load(queues), ["my invoice", None]
    with pytest.warns(UserWarning, match="empty_text"):
        expected = model.encode(texts)
    for column in (pd.Series(texts, dtype="string"), pl.Series(texts), pa.chunked_array([texts])):
        with pytest.warns(UserWarning, match="empty_text"):
            np.testing.assert_array_equal(model.encode(column), expected)


@pytest.mark.parametrize(
    ("kind", "cell", "value"),
    [
        ("number", "$65,000", 65_000),
        ("number", Decimal("1.125"), 1.125),
        ("number", timedelta(hours=25), 90_000),
        ("number", np.timedelta64(2 * 10**9, "ns"), 2),
        ("date", "02/01/1970", 86_400),
        ("date", pd.Timestamp("1970-01-02"), 86_400),
        ("time", pd.Timedelta(minutes=5), 300),
        ("boolean", "yes", 1),
        ("boolean", 0, 0),
        ("category", Decimal("1.5"), 2),
    ],
)
def test_a_list_may_hold_what_a_file_may(kind, cell, value):
    for gap in GAPS[:-1]:
        np.testing.assert_equal(read(kind, [{"A": cell}, {"A": gap}]), [value, np.nan])
    assert read(kind, [[0, cell]], ["b", "a"]) == read(kind, {"a": [cell]}) == [value]


@pytest.mark.parametrize("kind", COLUMNS)
def test_each_value_is_read_alike_from_a_frame_and_from_its_records(kind):
    for cell in VALUES + GAPS:
        frame = pd.DataFrame([{"a": cell}])
        np.testing.assert_equal(read(kind, frame.to_dict("records")), read(kind, frame), repr(cell))


@settings(max_examples=150)
@given(st.sampled_from(list(COLUMNS)), st.lists(st.sampled_from(VALUES + GAPS), min_size=2, max_size=3))
def test_any_mixture_is_read_alike_from_a_frame_and_from_its_records(kind, cells):
    frame = pd.DataFrame({"a": pd.Series(cells, dtype=object)})
    np.testing.assert_equal(read(kind, frame.to_dict("records")), read(kind, frame))


def test_a_gap_beside_a_code_too_long_for_arrow_stays_a_gap():
    np.testing.assert_equal(
        read("category", pd.DataFrame({"a": [2**70, np.nan]}, dtype=object)), [-1, np.nan]
    )


def test_a_row_without_a_column_is_still_named(churn):
    rows = customers(3).astype({"income": str}).to_dict("records")
    del rows[2]["plan"]
    with pytest.raises(RowError, match="row 2, column 'plan': this column is needed"):
        Model.load(churn).predict(rows)


def test_a_plain_install_reads_clean_rows_and_names_the_extra_for_others(demos):
    program = """
import sys
sys.modules.update(dict.fromkeys(["narwhals", "pandas", "pyarrow"]))
from dropneck import Model
model = Model.load(sys.argv[1])
row = model.inputs.example()
print(len(model.predict([row]).predictions))
model.predict([row | {"proline": "$700"}])
"""
    ended = subprocess.run([sys.executable, "-c", program, demos / "wine"], capture_output=True, text=True)
    assert ended.stdout == "1\n"
    assert "column 'proline': expected a number, got a string\nWith the 'files' extra" in ended.stderr
