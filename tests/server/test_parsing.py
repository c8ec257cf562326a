"""The fast parsers against Python's own, on generated input."""

import json
import math
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from dropneck.errors import DropneckError, RowError
from dropneck.http import json_numbers, json_text
from dropneck.http.json_rows import RowReader
from dropneck.http.json_text import tame_numbers
from dropneck.http.npy import read_npy, write_npy
from dropneck.model.columns import BooleanColumn, CategoryColumn, NumberColumn
from tests.blocks import array_of, table_of
from tests.server.process import to_npy

QUICK = settings(max_examples=100, derandomize=True, deadline=None, database=None)
TRICKY_TEXT = st.lists(
    st.sampled_from(["NaN", "-Infinity", "1e999", '"', "\\", "[", "é", " "]), max_size=4
).map("".join)
NUMBERS = st.floats(-1e6, 1e6) | st.integers(-9, 9)
DAMAGE = ["", "[", "]", ",", "[]", "[1]", ".5", "true", "false", "null", '"1"', "{}", "],["]
JUNK = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers(-(2**62), 2**62) | TRICKY_TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TRICKY_TEXT, inner, max_size=2),
    max_leaves=3,
)


def number(name):
    return NumberColumn(name=name, low=0, high=1, typical=0.5)


LAYOUTS = {
    "array": array_of(2, 2, positions=(0, 2)),
    "odd names": table_of(number("a [m]"), number('b"\\\n'), names=("a [m]", 'b"\\\n', "ü")),
    "mixed": table_of(
        number("a"),
        CategoryColumn(name="b", categories=("NaN", "020")),
        BooleanColumn(name="d"),
        names=("a", "b", "c", "d"),
    ),
}


def tamed(value):
    if isinstance(value, list):
        return list(map(tamed, value))
    if isinstance(value, dict):
        return {key: tamed(each) for key, each in value.items()}
    return 1e39 if isinstance(value, float) and not math.isfinite(value) else value


def rows_for(inputs):
    kinds = {
        "number": NUMBERS,
        "boolean": st.booleans(),
        "category": st.sampled_from(["nan", 20, "20.0", "?"]),
    }
    good = dict.fromkeys(inputs.names, NUMBERS) | {each.name: kinds[each.kind] for each in inputs.kept}
    objects = st.fixed_dictionaries(good)

    @st.composite
    def rows(draw):
        rows = draw(st.lists(objects, min_size=1, max_size=3))
        if draw(st.booleans()):
            draw(st.sampled_from(rows))[draw(st.sampled_from([*inputs.names, "other"]))] = draw(JUNK)
        form = draw(
            st.sampled_from(["objects", "lists", "images"] if inputs.nested_shape else ["objects", "lists"])
        )
        lists = [list(row.values()) for row in rows]
        return {"objects": rows, "lists": lists, "images": [[row[:2], row[2:]] for row in lists]}[form]

    return rows()


def outcome(convert):
    try:
        return convert().tobytes()
    except RowError as error:
        return error.row, error.column


def read_rows(inputs, rows, columns=None, chunk_bytes=1000):
    with patch.object(json_text, "CHUNK_BYTES", chunk_bytes):
        return RowReader(inputs).read(json.dumps(rows).encode(), columns, admit=lambda count: None)


@pytest.mark.parametrize("layout", LAYOUTS)
@QUICK
@given(data=st.data(), names_columns=st.booleans(), chunk_bytes=st.sampled_from([1, 60, 1000]))
def test_json_rows_give_the_array_or_the_error_that_python_rows_give(
    layout, data, names_columns, chunk_bytes
):
    inputs = LAYOUTS[layout]
    rows, columns = data.draw(rows_for(inputs)), list(inputs.names) if names_columns else None
    found = outcome(lambda: read_rows(inputs, rows, columns, chunk_bytes))
    assert found == outcome(lambda: inputs.read(tamed(rows), columns))


@QUICK
@given(st.lists(st.lists(NUMBERS, min_size=2, max_size=2) | JUNK, min_size=1, max_size=3), st.booleans())
def test_named_vectors_give_the_array_or_the_error_that_python_rows_give(vectors, as_text):
    inputs = array_of(2, positions=(1,), name="v")
    rows = [{"v": json.dumps(vector) if as_text else vector} for vector in vectors]
    assert outcome(lambda: read_rows(inputs, rows)) == outcome(lambda: inputs.read(tamed(rows)))


@pytest.mark.parametrize("as_row", [lambda second: [second], lambda second: {"at": second}])
def test_consecutive_seconds_near_1_7e9_stay_apart(as_row):
    inputs = table_of(number("at"), dtype="float64")
    seconds = list(range(1_700_000_000, 1_700_000_100))
    assert read_rows(inputs, list(map(as_row, seconds))).ravel().tolist() == seconds


def as_matrix(text):
    """By Python's own parser: a rectangular list of numbers, or else `None`."""
    try:
        cells = np.array(json.loads(text), object)
    except ValueError:
        return None
    is_matrix = cells.ndim and cells.size and {type(cell) for cell in cells.flat} <= {int, float}
    return cells.astype(float).tolist() if is_matrix else None


@pytest.mark.parametrize("parser", ["simdjson", "msgspec"])
@pytest.mark.parametrize("chunk_bytes", [1, 1000])
@settings(QUICK, max_examples=300)
@given(
    arrays.arrays("i1", arrays.array_shapes(max_dims=3, max_side=3)),
    st.sampled_from([None, 1]),
    st.lists(st.tuples(st.integers(0, 99), st.integers(0, 3), st.sampled_from(DAMAGE)), max_size=2),
)
def test_a_list_is_read_as_numbers_exactly_when_it_is_a_matrix(parser, chunk_bytes, array, indent, edits):
    text = json.dumps(array.tolist(), indent=indent)
    for position, length, new in edits:
        start = position % len(text)
        text = text[:start] + new + text[start + length :] or "0"
    text = text.strip()
    simdjson = pytest.importorskip("simdjson") if parser == "simdjson" else None
    with (
        patch.object(json_numbers, "simdjson", simdjson),
        patch.object(json_text, "CHUNK_BYTES", chunk_bytes),
    ):
        found = json_numbers.read_numbers(text.encode())
    assert (None if found is None else found.tolist()) == as_matrix(text)


@pytest.mark.parametrize(
    "text",
    ["[[]]", "[[ ]]", "[[1],2]", "[[1],[2]]", "[[1,[2]]]", '[[1],"]]', "[[1]],2]]", "[[1,null]]", "[[1, 2]]"],
)
def test_what_only_looks_like_one_row_is_not_read_as_one(text):
    found = json_numbers.read_numbers(text.encode())
    assert (None if found is None else found.tolist()) == as_matrix(text)


@QUICK
@given(st.lists(JUNK))
def test_taming_changes_only_what_is_not_finite(value):
    assert json.loads(tame_numbers(json.dumps(value).encode())) == tamed(value)


@QUICK
@given(arrays.arrays(st.sampled_from(["<f4", "<f8", "u1"]), arrays.array_shapes(min_dims=2, max_dims=4)))
def test_npy_is_written_as_numpy_writes_it_and_read_without_a_copy(array):
    body = write_npy(array)
    assert body == to_npy(array)
    assert np.array_equal(read_npy(body), array, equal_nan=True)
    assert np.shares_memory(read_npy(body), np.frombuffer(body, np.uint8))


@QUICK
@given(st.integers(0, 80), st.sampled_from(b"\x00\n\xff (),'-19:{}[OUVa"))
def test_a_damaged_npy_header_is_read_or_refused_and_nothing_else(position, byte):
    body = bytearray(to_npy(np.ones((2, 3))))
    body[position] = byte
    try:
        assert read_npy(bytes(body)).nbytes == 48
    except DropneckError:
        assert body != to_npy(np.ones((2, 3)))
