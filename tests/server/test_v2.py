"""The Open Inference Protocol on the wire. The real clients are in tests/system."""

import json
import struct

import numpy as np
import pytest

from tests.server.process import infer, outputs, tensor
from tests.server.rows import assert_close, list_rows, object_rows

ROW = [1] * 64


def post_binary(server, model, request, binary):
    text = json.dumps(request).encode()
    headers = {"inference-header-content-length": str(len(text))}
    return server.post(f"/v2/models/{model}/infer", text + binary, headers=headers)


def binary_tensor(name, datatype, shape, size):
    return {"name": name, "datatype": datatype, "shape": shape, "parameters": {"binary_data_size": size}}


def test_health_and_server_metadata(server, models):
    assert server.get("/v2/health/live").json() == {"live": True}
    assert server.get("/v2/health/ready").json() == {"ready": True}
    assert server.get("/v2").json()["extensions"] == ["binary_tensor_data"]
    for path in ("/v2/models/wine/ready", f"/v2/models/wine/versions/{models['wine'].model_id}/ready"):
        assert server.get(path).json() == {"name": "wine", "ready": True}


@pytest.mark.parametrize("name", ["wine", "digits", "churn", "spend", "neighbours", "pixels"])
def test_a_request_built_from_the_metadata_gets_the_outputs_that_it_lists(server, models, name):
    model, metadata = models[name], server.get(f"/v2/models/{name}").json()
    rows = object_rows(model, 4)
    cells = {"inputs": list_rows(model, 4)} | {column: [row[column] for row in rows] for column in rows[0]}
    reply = infer(
        server,
        name,
        *(tensor(each["name"], cells[each["name"]], each["datatype"]) for each in metadata["inputs"]),
        id="7",
    )
    described = [
        {"name": each["name"], "datatype": each["datatype"], "shape": [-1, *each["shape"][1:]]}
        for each in reply.json()["outputs"]
    ]
    assert described == metadata["outputs"]
    assert (reply.json()["model_name"], reply.json()["model_version"], reply.json()["id"]) == (
        name,
        model.model_id,
        "7",
    )
    assert_close(outputs(reply)["codes"], model.encode(rows))
    if model.classes:
        assert outputs(reply)["predictions"].tolist() == model.predict(rows).predictions.tolist()


def test_data_may_be_flat_or_nested_and_hold_only_the_kept_columns(server, models):
    rows = np.array(list_rows(models["wine"], 3))
    kept = rows[:, models["wine"].manifest.inputs.kept_positions]
    for each in (tensor("inputs", rows.ravel().tolist(), shape=rows.shape), tensor("kept", kept.tolist())):
        found = outputs(infer(server, "wine", each, outputs=[{"name": "codes"}]))
        assert list(found) == ["codes"]
        assert_close(found["codes"], models["wine"].encode(rows))


@pytest.mark.parametrize(("name", "datatype"), [("codes", "FP32"), ("packed", "UINT8")])
def test_codes_go_back_with_their_model_id(server, models, name, datatype):
    model_id = models["digits"].model_id
    from_rows = outputs(infer(server, "digits", tensor("inputs", list_rows(models["digits"], 3))))
    codes = tensor(name, from_rows[name].tolist(), datatype)
    for reply in (
        infer(server, f"digits/versions/{model_id}", codes),
        infer(server, "digits", codes, parameters={"model_id": model_id}),
    ):
        assert_close(outputs(reply)["probabilities"], from_rows["probabilities"])
    assert infer(server, "digits", codes).status_code == 422
    assert infer(server, "digits/versions/1", codes).status_code == 409
    assert infer(server, "digits", codes, parameters={"model_id": "1"}).status_code == 409


def test_binary_and_json_tensors_mix_in_both_directions(server, models):
    rows = np.array(list_rows(models["digits"], 300), np.float32)
    request = {
        "inputs": [binary_tensor("inputs", "FP32", rows.shape, rows.nbytes)],
        "outputs": [{"name": "predictions", "parameters": {"binary_data": False}}, {"name": "packed"}],
        "parameters": {"binary_data_output": True},
    }
    reply = post_binary(server, "digits", request, rows.tobytes())
    length = int(reply.headers["inference-header-content-length"])
    predictions, packed = json.loads(reply.content[:length])["outputs"]
    assert predictions["data"] == models["digits"].predict(rows).predictions.tolist()
    assert reply.content[length:] == models["digits"].encode(rows, format="packed").tobytes()
    assert packed["parameters"]["binary_data_size"] == len(reply.content) - length


@pytest.mark.parametrize(
    "inputs",
    [
        [],
        [tensor("inputs", ROW, shape=[2, 64])],
        [tensor("inputs", [ROW[1:], [*ROW, 1]], shape=[2, 64])],
        [tensor("inputs", [*ROW[1:], [1]], shape=[1, 64])],
        [tensor("inputs", [[float("nan")] * 64])],
        [tensor("inputs", [[True] * 64])],
        [tensor("inputs", [ROW], "FP8")],
        [tensor("inputs", [ROW], shape=[-1, 64])],
        [tensor("inputs", ROW)],
        [tensor("inputs", [ROW])] * 2,
        [tensor("input-0", [ROW[1:]])],
        [tensor("packed", [[256] * 8], "UINT8")],
        [tensor("codes", [["1"]], "BYTES")],
        [{"name": "inputs"}],
    ],
)
def test_bad_tensors_get_the_protocols_error_shape(server, models, inputs):
    reply = infer(server, f"digits/versions/{models['digits'].model_id}", *inputs)
    assert (reply.status_code, type(reply.json()["error"])) == (422, str)


@pytest.mark.parametrize("name", ["wine", "digits"])
def test_a_lone_tensor_under_any_name_holds_full_rows(server, models, name):
    rows = list_rows(models[name], 2)
    lone = {**tensor("input-1", rows), "parameters": {"content_type": "np"}}
    assert_close(outputs(infer(server, name, lone))["codes"], models[name].encode(rows))


def test_several_unknown_input_names_get_the_known_ones(server):
    assert "`inputs`" in infer(server, "digits", tensor("a", [ROW]), tensor("b", [ROW])).json()["error"]


def test_a_lone_column_is_not_taken_for_full_rows(server, models):
    first, second, *_ = models["wine"].kept_columns
    assert second in infer(server, "wine", tensor(first, [1.0])).json()["error"]


@pytest.mark.parametrize("is_binary", [False, True])
def test_every_kind_of_column_has_a_missing_value(server, models, is_binary):
    model = models["churn"]
    [row] = object_rows(model, 1)
    inputs, binary = [], b""
    for column in model.inputs.kept:
        if column.kind in ("number", "boolean"):
            datatype, cells = "FP64", [float(row[column.name]), float("nan")]
            data = np.array(cells).tobytes()
        else:
            datatype, cells = "BYTES", [row[column.name], ""]
            data = b"".join(struct.pack("<I", len(cell)) + cell.encode() for cell in cells)
        as_binary = binary_tensor(column.name, datatype, [2], len(data))
        inputs.append(as_binary if is_binary else tensor(column.name, cells, datatype))
        binary += data * is_binary
    expected = server.post("/encode", {"model": "churn", "inputs": [row, dict.fromkeys(row)]}).json()
    reply = post_binary(server, "churn", {"inputs": inputs}, binary)
    assert_close(outputs(reply)["codes"], expected["codes"])
    assert reply.json()["parameters"]["warning_count"] == len(expected["warnings"])


@pytest.mark.parametrize(
    ("datatype", "size", "binary", "status"),
    [
        ("FP32", 256, bytes(255), 400),
        ("FP32", 256, bytes(257), 400),
        ("FP32", 255, bytes(255), 422),
        ("BYTES", 3, bytes(3), 400),
        ("BYTES", 5, struct.pack("<I", 1) + b"\xff", 400),
        ("BYTES", 5, struct.pack("<I", 2**31) + b"a", 422),
    ],
)
def test_binary_data_must_match_its_description(server, datatype, size, binary, status):
    request = {"inputs": [binary_tensor("inputs", datatype, [1, 64], size)]}
    assert post_binary(server, "digits", request, binary).status_code == status


@pytest.mark.parametrize("path", ["/v2/models/absent", "/v2/models/absent/ready", "/v2/nowhere"])
def test_404s_have_the_protocols_error_shape_too(server, path):
    reply = server.get(path)
    assert (reply.status_code, type(reply.json()["error"])) == (404, str)


def test_a_codebook_model_rebuilds_rows_from_packed_codes(server, models):
    model = models["neighbours"]
    packed = model.encode(object_rows(model, 4), format="packed", bytes=5)
    reply = infer(
        server,
        "neighbours",
        tensor("packed", packed.tolist(), "UINT8"),
        parameters={"model_id": model.model_id},
    )
    assert_close(outputs(reply)["predictions"], model.decode(packed).predictions)
