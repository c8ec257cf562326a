"""A model's inputs in a file: only its own columns, and what it stored of them, decide their values."""

import numpy as np
import pandas as pd
import pytest

from dropneck.errors import DataError
from dropneck.io import Features, Findings, Origin, frame_cells
from dropneck.model.columns import DateColumn, NumberColumn
from tests.blocks import array_of, table_of


def table_inputs(style=None):
    kind = DateColumn if style in ("day-first", "month-first") else NumberColumn
    kept = [kind(name=name, low=0, high=10, typical=5, style=style) for name in "ab"]
    return table_of(*kept, names=("a", "b", "c"))


@pytest.fixture
def read(tmp_path):
    def rows(text, inputs):
        (tmp_path / "t.csv").write_text(text)
        features = Features.open(tmp_path / "t.csv", inputs)
        chunks = features.source.chunks(features.names + features.source.names.unique)  # each as an --id
        return np.concatenate([inputs.read(features.rows(chunk)) for chunk in chunks]).tolist()

    return rows


@pytest.mark.parametrize(
    "text",
    [
        "a,b\n1.125,7\n2.125,3\n",
        "id,a,b\n12.345.678,1.125,7\n12.345.679,2.125,3\n",
        'c,a,b\n"0,5",1.125,7\n"1,5",2.125,3\n',
        "p;q;r,a,b\n1;2;3,1.125,7\n4;5;6,2.125,3\n",
        "a,b,note,note\n1.125,7,x,y\n2.125,3,x,y\n",
        "a,b,,\n1.125,7,x,\n2.125,3,x,y\n",
        "firm,a,b\nShell,1.125,7\nTotal,2.125,3\n",
        'a,b,note\n1.125,7,"Big" Jo\n2.125,3,5" nail\n',
        "a,b,c\n1.125,7,unknown\n2.125,3,4\n",
        f"a,b,text\n1.125,7,{'long ' * 30_000}\n2.125,3,x\n",
    ],
    ids=lambda text: text[:20],
)
def test_unused_columns_change_nothing(read, text):
    assert read(text, table_inputs()) == [[1.125, 7], [2.125, 3]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("firm,a,b\nx,1,7\ny,2,3\nTotal,3,10\n", "line 4: this is a row of totals"),
        ("firm,a,b\nx,1,7\ny,2,3\nSumme,3,10\n", "line 4: this is a row of totals"),
        ("firm,a,b\nx,1,7\ny,3,3\nAverage,2,5\n", "line 4: this is a row of totals"),
        ("firm,a,b\nx,$1,$7\ny,$2,$3\nTotal,$3,$10\n", "line 4: this is a row of totals"),
        ("a,b,c\n$,%,kg\n$1,2%,3\n$4,5%,6\n", "line 2: this looks like a row of units"),
        ("a,b,c\n,,kg\n1,2,3\n4,5,6\n", "line 2: this looks like a row of units"),
        ("a,b,a\n1,2,3\n", "two columns named 'a'"),
    ],
)
def test_a_row_that_is_not_data_is_named(read, text, message):
    with pytest.raises(DataError, match=message):
        read(text, table_inputs())


@pytest.mark.parametrize(
    ("trained", "text", "value"),
    [
        ("comma", "a;b\n1,125;7\n", 1.125),
        ("comma", "a;b\n1.125;7\n", 1125),
        ("comma", "a;b\n1.5;7\n", 1.5),
        ("comma", "a,b\n1.125,7.5\n", 1.125),
        ("comma", "a,b\n1.125,7\n", None),
        ("point", "a;b\n1.125;7\n", 1.125),
        ("point", 'a,b\n"1,125",7\n', 1125),
        ("point", "a;b\n1,125;7\n", None),
        ("point", "a;b\n1,125;7,5\n", 1.125),
        ("point", "a;b\n1.125;7,5\n", 1125),
        ("point", 'a,b\n1.125,"7,5"\n', None),
        ("point", "a;b\n$1,125;7,5\n", 1125),
        ("comma", "a;b\n€1,125;7,5\n", 1.125),
        (None, "a;b\n$1,125;7,5\n", None),
        (None, "a;b\n1,125;7,5\n", 1.125),
        (None, "a;b;c\n1,125;7;0,5\n", None),
        ("day-first", "a,b\n02/01/1970,\n", 86_400),
        ("month-first", "a,b\n01/02/1970,\n", 86_400),
        ("month-first", "a,b\n02/01/1970,\n13/01/1970,\n", 86_400),
        ("month-first", "a,b\n02/01/1970,13/01/1970\n", None),
    ],
)
def test_the_style_from_training_settles_a_cell_unless_the_file_speaks_against_it(read, trained, text, value):
    if value is None:
        with pytest.raises(DataError, match=r"line 2, column 'a': .* could"):
            read(text, table_inputs(trained))
    else:
        assert read(text, table_inputs(trained))[0][0] == value


@pytest.mark.parametrize(
    ("trained", "cell", "outcome"),
    [
        ({"unit": "$"}, "$65,000", 65_000),
        ({"unit": "$"}, "65000", 65_000),
        ({"unit": "$"}, "€65", r"in another unit, as the model was trained on '\$'"),
        ({}, "€65,000", 65_000),
        ({"typical": 0.1}, "12.5%", 0.125),
        ({"unit": "%"}, "500%", 5),
        ({}, "12.5%", "trained on plain numbers such as 5; write it without the %"),
        ({"unit": "h:mm:ss"}, "08:35:00", 30_900),
        ({"unit": "h:mm:ss"}, "08:35", "in another unit"),
    ],
)
def test_a_unit_must_suit_the_column_from_training(read, trained, cell, outcome):
    column = NumberColumn(name="a", **{"low": 0, "high": 10, "typical": 5} | trained)
    inputs, text = table_of(column, names=("a", "b", "c")), f'a,b\n"{cell}",x\n'
    if isinstance(outcome, str):
        with pytest.raises(DataError, match=f"line 2, column 'a': .*{outcome}"):
            read(text, inputs)
    else:
        assert read(text, inputs) == [[outcome]]


def test_a_frame_follows_the_same_rules():
    frame = pd.DataFrame([["1,125", 1.125, "0.5", {}]], columns=["a", "B", "c", "c"])
    inputs = table_inputs("comma")
    assert inputs.read(frame_cells(frame, inputs)).tolist() == [[1.125, 1.125]]


def test_a_decimal_mark_after_whole_numbers_shows_that_the_style_has_changed(read):
    assert read("a\tb\n3.125\t7.0\n", table_inputs("comma")) == [[3.125, 7]]
    assert read("a;b\n3,125;7,00\n", table_inputs("point")) == [[3.125, 7]]


def test_the_vector_from_training_is_found_among_others(read):
    inputs = array_of(2, high=9, name="new")
    assert read('old,new\n"[1, 2]","[3, 4]"\n', inputs) == [[3, 4]]
    frame = pd.DataFrame({"old": [[1, 2]], "new": [[3, 4]]})
    assert inputs.read(frame_cells(frame, inputs)).tolist() == [[3, 4]]


@pytest.mark.parametrize(
    ("values", "stops"),
    [
        ([500] * 5, True),
        ([500, 5] * 50, True),
        ([500, 0, 0, np.nan, 0] * 20, True),
        ([500, 5, 5, 5] * 25, False),
        ([500], False),
        ([-1] * 100, False),
        ([500] * 3 + [0] * 97, False),
    ],
)
def test_a_column_is_in_other_units_when_many_of_its_values_are_far_out(values, stops):
    rows, origin = np.column_stack([values, np.ones(len(values))]), Origin("t.csv", "line", range(2, 200))
    findings = Findings.of(table_inputs(), rows, rows, table_inputs().blocks[0].notices(rows), origin)
    assert "far outside the training range" in findings.warnings[-1]
    Findings.of(
        table_inputs("day-first"), rows, rows, table_inputs().blocks[0].notices(rows), origin
    ).check_drift(table_inputs(), "t.csv", finished=True)
    if stops:
        with pytest.raises(DataError, match=r"'a': .* from 500 to 500, .* 0 to 10\. .*--allow-drift"):
            findings.check_drift(table_inputs(), "t.csv", finished=True)
    else:
        findings.check_drift(table_inputs(), "t.csv", finished=True)
