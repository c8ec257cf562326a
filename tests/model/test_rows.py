import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dropneck.errors import RowError
from dropneck.model.columns import (
    BooleanColumn,
    CategoryColumn,
    DateColumn,
    NumberColumn,
    TimeColumn,
    category_key,
    seconds_since_1970,
    seconds_since_midnight,
)
from dropneck.model.inputs import Drift
from tests.blocks import array_of, table_of


def number(name, **more):
    return NumberColumn(name=name, low=0, high=10, typical=5, **more)


TABLE = table_of(
    number("size", has_gaps=True),
    CategoryColumn(name="plan", categories=("Basic", "020", "NA")),
    BooleanColumn(name="paid"),
    DateColumn(name="day", low=0, high=2e9, typical=1e9),
    names=("id", "size", "plan", "paid", "day"),
    dtype="float64",
)
ROW = {"size": 2.5, "plan": "Basic", "paid": True, "day": "1970-01-02"}
IMAGE = array_of(2, 2, high=10, positions=(1, 2))
NAMED = array_of(2, 2, high=10, positions=(1, 2), name="embedding")


def notices_of(inputs, rows):
    return inputs.blocks[0].notices(inputs.read(rows))


def test_every_form_of_a_row_gives_the_same_tensor():
    expected = [[2.5, 0, 1, 86_400]]
    assert TABLE.read([{**ROW, "id": {"any": ["thing"]}, "unknown": 1e99}]).tolist() == expected
    assert TABLE.read([[None, *ROW.values()]]).tolist() == expected
    assert TABLE.read([list(ROW.values())[::-1]], columns=list(ROW)[::-1]).tolist() == expected
    assert TABLE.read({name: [value] for name, value in ROW.items()}).tolist() == expected


@pytest.mark.parametrize("rows", [[[0, 1, 2, 3]], [[[0, 1], [2, 3]]], np.arange(4).reshape(1, 2, 2)])
def test_a_picture_may_be_flat_or_nested(rows):
    assert IMAGE.read(rows).tolist() == [[1, 2]]


@pytest.mark.parametrize(
    ("cell", "position"), [(" basic ", 0), (20, 1), ("20.0", 1), ("NA", 2), ("gold", -1)]
)
def test_categories_match_across_spellings(cell, position):
    assert TABLE.read([{**ROW, "plan": cell}])[0, 1] == position


@given(st.integers(-(10**20), 10**20), st.integers(-(10**20), 10**20))
def test_long_numeric_codes_match_only_themselves(one, other):
    assert category_key(f"{one:025d}"[-24:] if one >= 0 else f"{one}.00") == category_key(one)
    assert (category_key(one) == category_key(other)) == (one == other)


def test_time_zones_are_honoured():
    assert TABLE.read([{**ROW, "day": "1970-01-01T03:00:00+02:00"}])[0, 3] == 3600


@pytest.mark.parametrize(
    ("column", "cell"),
    [
        ("size", "1.5"),
        ("size", True),
        ("size", 1e39),
        ("size", 10**400),
        ("size", [1]),
        ("plan", {}),
        ("paid", 1),
        ("day", "2 May"),
        ("day", 5),
    ],
)
def test_a_bad_cell_is_named_by_row_and_column(column, cell):
    with pytest.raises(RowError) as caught:
        TABLE.read([ROW, {**ROW, column: cell}])
    assert (caught.value.row, caught.value.column) == (1, column)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([], "no rows"),
        ([[1, 2]], "all 4 input columns, got 2"),
        ([[[0, 1, 2], [3]]], "shape 2 × 2"),
        ([{"x1": 1}], "column 'x2': this column is needed"),
        ([[0, None, 2, 3]], "no missing values"),
        (np.array([[0, 1, 1e39, 3]]), "column 'x2': expected a finite"),
        ({"x1": 1, "x2": 2}, "put a single row in a list"),
        ({"x1": np.array(1), "x2": np.array(2)}, "put a single row in a list"),
        ({"x1": np.ones((2, 1)), "x2": np.ones((2, 1))}, "column 'x1': expected one value a row"),
    ],
)
def test_bad_rows_are_refused_with_the_cause(rows, cause):
    with pytest.raises(RowError, match=cause):
        IMAGE.read(rows)


def test_what_training_never_saw_is_noticed_and_counted():
    tensor = TABLE.read([{**ROW, "size": None}, {**ROW, "size": 11, "plan": "gold", "paid": None}])
    notices = [(each.code, each.column, each.row) for each in TABLE.blocks[0].notices(tensor)]
    assert notices == [("unexpected_gap", "paid", 1), ("unseen_category", "plan", 1)]
    assert TABLE.blocks[0].drift(tensor) == Drift(missing=2, unseen=1, outside=1)


@pytest.mark.parametrize(
    ("value", "is_far"),
    [(20, False), (-0.5, True), (0, False), (0.06, False), (21, True), (-11, True), (0.004, True)],
)
def test_a_value_far_outside_the_training_range_is_noticed(value, is_far):
    inputs = table_of(number("size", floor=0.05))
    notices = notices_of(inputs, [{"size": 5}, {"size": value}])
    assert [(each.code, each.row) for each in notices] == [("out_of_range", 1)] * is_far
    assert all("0.5 to 10" in each.message for each in notices)


@pytest.mark.parametrize(
    "inputs",
    [table_of(NumberColumn(name="x0", low=1900, high=2000, typical=1950)), array_of(1, low=1900, high=2000)],
    ids=["table", "array"],
)
def test_a_value_far_below_a_positive_range_is_noticed_whatever_else_its_batch_holds(inputs):
    for rows in ([[1000]], [[1000], [1950]], [[1000], [9000]]):
        (notice,) = notices_of(inputs, rows)
        assert (notice.code, notice.row) == ("out_of_range", 0)


@pytest.mark.parametrize(("low", "is_noticed"), [(0, True), (-1, False)])
def test_a_negative_value_is_noticed_where_training_had_none(low, is_noticed):
    other = NumberColumn(name="x2", low=low, high=10, typical=5)
    table = table_of(number("x1"), other)
    noticed = [each.column for each in notices_of(table, [[-2, -2]])]
    assert noticed == (["x1", "x2"] if is_noticed else ["x1"])
    array = array_of(
        4, low=(0, low), high=(10, 10), positions=(1, 2)
    )  # with a signed column it may be an embedding
    assert bool(notices_of(array, [[0, -2, 5, 0]])) == is_noticed


@pytest.mark.parametrize(
    ("day", "is_far"),
    [("2024-07-01", False), ("2024-11-01", True), ("2020-09-01", False), ("2020-01-01", True)],
)
def test_a_date_may_lie_a_quarter_of_the_training_range_outside_it(day, is_far):
    low, high = map(seconds_since_1970, ("2021-01-01", "2024-01-01"))
    inputs = table_of(DateColumn(name="day", low=low, high=high, typical=low), dtype="float64")
    assert bool(notices_of(inputs, [{"day": day}])) == is_far


def test_an_array_gets_one_notice_and_its_blank_columns_borrow_the_others_range():
    inputs = array_of(4, low=(0, 0), high=(10, 0), positions=(1, 2))
    assert notices_of(inputs, [[0, 10, 4, 0]]) == []
    (notice,) = notices_of(inputs, [[0, 1, 1, 0], [0, 900, 900, 0], [0, 1, 900, 0]])
    assert (notice.code, notice.column, notice.row, notice.count) == ("out_of_range", "x2", 1, 2)


@pytest.mark.parametrize("cell", [[0, 1, 2, 3], "[0, 1, 2.0, 3e0]", np.arange(4)])
def test_a_named_vector_is_a_row(cell):
    assert NAMED.read([{"embedding": cell, "title": "x"}]).tolist() == [[1, 2]]
    assert NAMED.read({"embedding": [cell]}).tolist() == [[1, 2]]


@pytest.mark.parametrize(
    "row", [{"embedding": [1, 2]}, {"embedding": "[1, 2"}, {"embedding": None}, {"embeding": []}]
)
def test_a_bad_vector_is_refused_by_its_name(row):
    with pytest.raises(RowError, match="row 0, column 'embedding'"):
        NAMED.read([row])


@given(st.times(), st.sampled_from(["%H:%M:%S", "%-I:%M:%S %p"]))
def test_a_time_of_day_is_seconds_since_midnight(moment, spelling):
    column = TimeColumn(name="at", low=0, high=86_400, typical=0)
    assert (
        column.read([moment.strftime(spelling)])[0] == 3600 * moment.hour + 60 * moment.minute + moment.second
    )


def test_a_duration_is_a_time_of_day_only_within_a_day():
    column = TimeColumn(name="at", low=0, high=86_400, typical=0)
    assert column.read(np.array([1, 24], "m8[h]")).tolist() == [3600, 0]
    with pytest.raises(RowError, match="row 1, column 'at'"):
        column.read(np.array([1, 100], "m8[h]"))


def test_a_time_may_be_written_as_in_french():
    assert seconds_since_midnight("8h35") == seconds_since_midnight("08:35")


def test_categories_that_differ_only_in_case_stay_apart_where_the_model_has_both():
    column = CategoryColumn(name="gene", categories=("Aa", "aa", "AA"))
    assert column.read(["aa", " AA ", "Aa"]).tolist() == [1, 2, 0]
