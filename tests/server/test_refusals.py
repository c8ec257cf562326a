import json

import numpy as np
import pytest

from tests.server.process import NPY, refusal, to_npy
from tests.server.rows import column_of, list_rows, object_rows

NOT_NUMBERS = [
    "NaN",
    "Infinity",
    "-Infinity",
    "1e39",
    "-1e999",
    "1" + "0" * 5000,
    "true",
    '"1.5"',
    "[1]",
    "[]",
    "{}",
]
ROW = [1] * 64


@pytest.mark.parametrize("cell", NOT_NUMBERS, ids=lambda cell: cell[:9])
@pytest.mark.parametrize("name", ["wine", "digits", "churn"])
def test_what_is_no_number_is_refused_with_its_row_and_column(server, models, name, cell):
    model = models[name]
    # Not a picture's first, where a list would start a nested row.
    column = "x9" if name == "digits" else column_of(model, "number").name
    objects, lists = object_rows(model, 3), list_rows(model, 3)
    objects[2][column] = lists[2][model.manifest.inputs.names.index(column)] = "@"
    for rows in (objects, lists):
        body = json.dumps({"model": name, "inputs": rows}).replace('"@"', cell).encode()
        assert refusal(server.post("/predict", body)) == (422, 2, column)


@pytest.mark.parametrize(
    ("column", "cell"), [("active", 1), ("joined", "1 May"), ("joined", 5), ("plan", [])]
)
def test_other_kinds_of_column_check_their_types_too(server, models, column, cell):
    rows = object_rows(models["churn"], 2)
    rows[1][column] = cell
    assert refusal(server.post("/encode", {"model": "churn", "inputs": rows})) == (422, 1, column)


def test_null_is_an_error_for_an_array_model(server, models):
    for rows in (object_rows(models["digits"], 2), list_rows(models["digits"], 2)):
        column = models["digits"].kept_columns[3]
        rows[1][column if isinstance(rows[1], dict) else int(column[1:])] = None
        assert refusal(server.post("/encode", {"model": "digits", "inputs": rows})) == (422, 1, column)


def test_a_bad_row_deep_in_a_large_request_has_its_own_number(server, models):
    column = models["digits"].kept_columns[0]
    rows = [ROW] * 5000 + [["x"] * 64]
    assert refusal(server.post("/encode", {"model": "digits", "inputs": rows})) == (422, 5000, column)


@pytest.mark.parametrize(
    ("rows", "row"),
    [
        ([ROW[1:], [*ROW, 1]], 0),
        ([ROW, ROW[1:]], 1),
        ([ROW, [ROW]], 1),
        ([ROW, [[[1] * 32], [[1] * 32]]], 1),
        ([ROW, [[1, 1], [], *ROW[2:]][::-1]], None),
        ([ROW, 1], 1),
        (ROW, 0),
        ([[]], 0),
        ([], None),
        ({"x0": 1}, None),
        ("text", None),
    ],
)
def test_ragged_nested_and_empty_rows_are_refused(server, rows, row):
    status, at, _ = refusal(server.post("/encode", {"model": "digits", "inputs": rows}))
    assert status == 422
    assert at == row or row is None


def test_nothing_is_guessed_from_a_rows_width(server, models):
    kept = [list(row.values()) for row in object_rows(models["wine"], 1)]
    reply = server.post("/encode", {"model": "wine", "inputs": kept})
    assert (refusal(reply), "`columns`" in reply.text) == ((422, 0, None), True)


def test_an_absent_column_is_named(server, models):
    rows, names = object_rows(models["wine"], 2), models["wine"].kept_columns
    del rows[1][names[0]]
    assert refusal(server.post("/encode", {"model": "wine", "inputs": rows})) == (422, 1, names[0])
    request = {"model": "wine", "columns": names[1:], "inputs": [[1] * len(names[1:])]}
    assert refusal(server.post("/encode", request)) == (422, None, names[0])


@pytest.mark.parametrize("name", ["wine", "digits", "spend", "pixels"])
def test_the_largest_finite_values_never_give_nan_or_a_500(server, models, name):
    rows = object_rows(models[name], 300)
    numbers = [each.name for each in models[name].manifest.inputs.kept if each.kind == "number"]
    rows[-1] |= {column: (-1) ** position * 3.4e38 for position, column in enumerate(numbers)}
    for path in ("/encode", "/predict"):
        reply = server.post(path, {"model": name, "inputs": rows})
        assert "null" not in reply.text if reply.status_code == 200 else refusal(reply)[:2] == (422, 299)


def test_the_largest_finite_codes_never_give_nan_or_a_500(server, models):
    codes = [[3.4e38] * models["digits"].manifest.code.dims]
    reply = server.post("/predict", {"model_id": models["digits"].model_id, "codes": codes})
    assert (reply.status_code, "null" in reply.text) in [(200, False), (422, False)]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "empty"),
        (b'{"inputs": [[1, 2', "ends too soon"),
        (b"{'inputs': []}", "line 1, column 2"),
        (b'{"inputs": [[1]]} x', "trailing"),
        (b'{"model": "\xff"}', "UTF-8"),
        (b'{"model": "\\ud800"}', "not valid JSON"),
        ('{"inputs": []}'.encode("utf-16"), "UTF-8"),
        (b"[[1, 2]]", "must be a JSON object"),
        (b'{"inputs": [], "inputs": []}', "twice"),
        (to_npy(np.ones((1, 64))), "Content-Type: application/x-npy"),
    ],
)
def test_an_unreadable_body_is_400_with_the_cause(server, body, cause):
    reply = server.post("/encode", body)
    assert (reply.status_code, reply.json()["error"]["code"]) == (400, "unreadable_body")
    assert cause in reply.json()["error"]["message"]


def test_a_byte_order_mark_is_no_fault(server, models):
    assert (
        server.post("/encode", json.dumps(models["wine"].info.example).encode("utf-8-sig")).status_code == 200
    )


@pytest.mark.parametrize(
    ("fields", "status", "cause"),
    [
        ({"model": "absent"}, 404, "absent"),
        ({"model": None}, 422, "which model"),
        ({"model": ["digits"]}, 422, "`model`"),
        ({"model_id": "0123"}, 409, "0123"),
        ({"model": None, "model_id": "0123"}, 409, "0123"),
        ({"format": "hex"}, 422, "`format`"),
        ({"bytes": True}, 422, "`bytes`"),
        ({"columns": "x0"}, 422, "`columns`"),
        ({"columns": [0]}, 422, "`columns`"),
        ({"columns": ["x1", "x1"]}, 422, "twice"),
        ({"fromat": "packed"}, 422, "fromat"),
        ({"inputs": None}, 422, "`inputs`"),
        ({"codes": [[1]]}, 422, "`inputs`"),
        ({"inputs": None, "codes": [[1]]}, 422, "/predict"),
        ({"model": "wine", "format": "packed"}, 422, "no packed form"),
    ],
)
def test_a_bad_option_is_named(server, fields, status, cause):
    reply = server.post("/encode", {"model": "digits", "inputs": [ROW], **fields})
    assert (reply.status_code, cause in reply.json()["error"]["message"]) == (status, True)


@pytest.mark.parametrize(
    "query", ["model=wine", "fromat=packed", "bytes=x", "columns=x0", "input=codes", "bytes=1&bytes=1"]
)
def test_a_bad_query_is_refused(server, query):
    assert server.post(f"/encode?{query}", {"model": "digits", "inputs": [ROW]}).status_code == 422


def test_codes_need_their_own_model_id(server, models):
    codes = server.post("/encode", {"model": "digits", "inputs": [ROW]}).json()["codes"]
    assert server.post("/predict", {"model": "digits", "codes": codes}).status_code == 422
    reply = server.post("/predict", {"model": "digits", "model_id": models["wine"].model_id, "codes": codes})
    assert (reply.status_code, reply.json()["error"]["code"]) == (409, "wrong_model_id")


@pytest.mark.parametrize(
    "spoil",
    [
        lambda code: code[1:],
        lambda code: [*code, 0],
        lambda code: [None, *code[1:]],
        lambda code: [[code[0]], *code[1:]],
        lambda code: [float("nan"), *code[1:]],
        lambda _: "*",
        lambda _: "é",
        lambda _: "AA==",
        lambda _: 1,
    ],
)
def test_a_bad_code_is_named(server, spoil):
    encoded = server.post("/encode", {"model": "digits", "inputs": [ROW, ROW]}).json()
    encoded["codes"][1] = spoil(encoded["codes"][1])
    assert refusal(server.post("/predict", encoded)) == (422, 1, None)


def npy_header(text):
    return b"\x93NUMPY\x01\x00%b%b\n" % ((len(text) + 1).to_bytes(2, "little"), text.encode())


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"", 400),
        (b"{}\n" * 9, 400),
        (to_npy(np.ones((2, 64)))[:-1], 400),
        (to_npy(np.ones((2, 64))) + b"\0", 400),
        (npy_header("{'descr': '<f4', 'fortran_order': False, 'shape': (1000000000000, 64)}"), 400),
        (npy_header("{'descr': '<f4', 'fortran_order': False, 'shape': (-1, -1)}") + bytes(4), 422),
        (npy_header("{'descr': (), 'fortran_order': False, 'shape': (1, 64)}"), 400),
        (npy_header("(" * 900), 400),
        (to_npy(np.ones((1, 64), object)), 422),
        (to_npy(np.ones((1, 64), complex)), 422),
        (to_npy(np.ones((1, 64), bool)), 422),
        (to_npy(np.ones(64)), 422),
        (to_npy(np.ones((0, 64))), 422),
        (to_npy(np.ones((1, 63))), 422),
        (to_npy(np.full((1, 64), np.nan)), 422),
        (to_npy(np.full((1, 64), 1e39)), 422),
    ],
    ids=lambda value: value if isinstance(value, int) else "",
)
def test_a_bad_npy_body_is_refused(server, body, status):
    assert server.post("/encode?model=digits", body, headers={"content-type": NPY}).status_code == status


def test_unknown_paths_and_methods_get_the_same_error_shape(server):
    assert server.get("/nowhere").json()["error"]["code"] == "not_found"
    assert server.get("/models/absent").json()["error"]["code"] == "unknown_model"
    reply = server.get("/encode")
    assert (reply.status_code, reply.headers["allow"], reply.json()["error"]["code"]) == (
        405,
        "POST",
        "method_not_allowed",
    )


@pytest.mark.parametrize(
    "field", ['"inputs": [1e999]', '"inputs": 1e999', '"inputs": [[1]], "columns": 1e999']
)
def test_an_overflowing_number_that_stands_alone_is_refused(server, field):
    reply = server.post("/encode", f'{{"model": "wine", {field}}}'.encode())
    assert reply.status_code in (400, 422)
