import base64

import numpy as np
import pytest

from tests.server.process import NPY, from_npy, infer, outputs, refusal, tensor, to_npy
from tests.server.rows import assert_close, column_of, list_rows, object_rows, real_digits, without_unfamiliar

EVERY = ["wine", "digits", "churn", "spend", "both", "neighbours", "similarity", "pixels"]
PREDICTING = [name for name in EVERY if name != "similarity"]


@pytest.mark.parametrize("name", EVERY)
@pytest.mark.parametrize("count", [1, 7, 600])
def test_every_form_of_row_gives_the_models_own_codes(server, models, name, count):
    model = models[name]
    objects, lists = object_rows(model, count), list_rows(model, count)
    backwards = model.kept_columns[::-1]
    forms = [
        {"inputs": objects},
        {"inputs": [dict(reversed(row.items())) for row in objects]},
        {"inputs": lists},
        {"inputs": [[row[column] for column in backwards] for row in objects], "columns": backwards},
        {"inputs": [objects[0], *lists[1:]]},
        {"inputs": [lists[0], *objects[1:]]},
    ]
    for form in forms:
        reply = server.post("/encode", {"model": name, **form}).json()
        assert_close(reply.pop("codes"), model.encode(objects))
        assert without_unfamiliar(reply) == {"model": name, "model_id": model.model_id}


@pytest.mark.parametrize("name", PREDICTING)
def test_predicting_from_a_code_equals_predicting_from_the_row(server, models, name):
    request = {"model": name, "inputs": object_rows(models[name], 20)}
    from_rows = without_unfamiliar(server.post("/predict", request).json())
    for format in ["float", "packed"] if models[name].manifest.code.widths else ["float"]:
        encoded = server.post("/encode", {**request, "format": format}).json()
        assert server.post("/predict", encoded).json() == from_rows


@pytest.mark.parametrize("name", ["wine", "digits", "churn"])
def test_predictions_keep_the_labels_type_and_spelling(server, models, name):
    rows = object_rows(models[name], 30)
    reply, expected = (
        server.post("/predict", {"model": name, "inputs": rows}).json(),
        models[name].predict(rows),
    )
    assert repr(reply["predictions"]) == repr(expected.predictions.tolist())
    assert repr(reply["classes"]) == repr(list(expected.classes))
    assert_close(reply["probabilities"], expected.probabilities)


def test_regression_has_no_classes_or_probabilities(server, models):
    rows = object_rows(models["spend"], 3)
    reply = server.post("/predict", {"model": "spend", "inputs": rows}).json()
    assert set(reply) == {"model", "model_id", "predictions"}
    assert_close(reply["predictions"], models["spend"].predict(rows).predictions)
    as_npy = server.post("/predict", {"model": "spend", "inputs": rows}, headers={"accept": NPY})
    assert_close(from_npy(as_npy), reply["predictions"])


def test_several_targets_are_answered_by_name_in_every_wire_format(server, models):
    rows = object_rows(models["both"], 3)
    churn, spend = models["both"].predict(rows).targets.values()
    reply = server.post("/predict", {"model": "both", "inputs": rows}).json()
    assert set(reply) == {"model", "model_id", "targets"}
    assert_close(reply["targets"]["churn"].pop("probabilities"), churn.probabilities)
    assert_close(reply["targets"]["spend"].pop("predictions"), spend.predictions)
    labels = {"predictions": churn.predictions.tolist(), "classes": ["No", "Yes"]}
    assert reply["targets"] == {"churn": labels, "spend": {}}
    as_npy = server.post("/predict", {"model": "both", "inputs": rows}, headers={"accept": NPY})
    assert_close(from_npy(as_npy), np.column_stack([churn.probabilities, spend.predictions]))
    codes = tensor("codes", models["both"].encode(rows).tolist())
    found = outputs(infer(server, f"both/versions/{reply['model_id']}", codes))
    assert list(found) == ["churn.predictions", "churn.probabilities", "spend.predictions"]
    assert_close(found["spend.predictions"], spend.predictions)
    assert [each["name"] for each in server.get("/v2/models/both").json()["outputs"]] == ["codes", *found]
    targets = server.get("/models/both").json()["targets"]
    assert [(each["name"], each["task"]) for each in targets] == [("churn", "classify"), ("spend", "regress")]


@pytest.mark.parametrize("name", ["spend", "both"])
def test_an_interval_is_the_same_from_rows_and_codes_in_every_wire_format(server, models, name):
    model, request = models[name], {"model": name, "inputs": object_rows(models[name], 5)}
    expected = model.predict(request["inputs"], interval=0.8)
    expected, prefix = expected.targets.get("spend", expected), "spend." * (name == "both")
    expected = np.column_stack([expected.predictions, expected.lower, expected.upper])
    fields, codes = ("predictions", "lower", "upper"), server.post("/encode", request).json()
    for path, body in (("/predict", {**request, "interval": 0.8}), ("/predict?interval=0.8", codes)):
        reply = server.post(path, body).json()
        assert_close([reply.get("targets", {"spend": reply})["spend"][each] for each in fields], expected.T)
        assert_close(from_npy(server.post(path, body, headers={"accept": NPY}))[:, -3:], expected)
    parameters = {"model_id": model.model_id, "interval": 0.8}
    found = outputs(infer(server, name, tensor("codes", codes["codes"]), parameters=parameters))
    assert_close([found[prefix + each] for each in fields], expected.T)


@pytest.mark.parametrize(
    ("path", "name", "level", "message"),
    [
        ("/predict", "spend", 90, "`interval` is not valid"),
        ("/predict", "spend", "0.9", "`interval` is not valid"),
        ("/predict?interval=nan", "spend", None, "`interval` is not valid"),
        ("/predict", "spend", 0.999, "at most 0.98"),
        ("/predict", "churn", 0.9, "is for regression"),
        ("/encode", "spend", 0.9, "not for codes"),
    ],
)
def test_an_interval_that_cannot_be_given_is_refused(server, models, path, name, level, message):
    reply = server.post(path, {"model": name, "inputs": object_rows(models[name], 1), "interval": level})
    assert reply.status_code == 422
    assert message in reply.json()["error"]["message"]


def test_a_nested_model_serves_each_of_its_widths(server, models):
    model = models["digits"]
    request = {"model": "digits", "inputs": real_digits(5).tolist()}
    for width in model.manifest.code.widths:
        encoded = server.post("/encode", {**request, "bytes": width, "format": "packed"}).json()
        expected = model.encode(request["inputs"], format="packed", bytes=width)
        assert [base64.b64decode(code) for code in encoded["codes"]] == [bytes(code) for code in expected]
        from_rows = server.post("/predict", {**request, "bytes": width}).json()
        assert server.post("/predict", encoded).json() == from_rows
        assert (
            server.post("/predict", server.post("/encode", {**request, "bytes": width}).json()).json()
            == from_rows
        )
    narrow, *_, wide = model.manifest.code.widths
    assert "bytes, not 999" in server.post("/encode", {**request, "bytes": 999}).text
    assert server.post("/predict", {**encoded, "bytes": wide}).json() == from_rows
    assert (
        server.post("/predict", {**encoded, "bytes": narrow}).json()
        == server.post("/predict", {**request, "bytes": narrow}).json()
    )


def test_a_codebook_model_predicts_the_rebuilt_rows_from_any_prefix(server, models):
    model = models["neighbours"]
    request = {"model": "neighbours", "inputs": object_rows(model, 3)}
    expected = model.encode(request["inputs"], bytes=3)
    reply = server.post("/predict", {**request, "bytes": 3}).json()
    assert set(without_unfamiliar(reply)) == {"model", "model_id", "predictions"}
    assert_close(reply["predictions"], expected)
    packed, floats = (
        server.post("/encode", {**request, "format": each}).json() for each in ("packed", "float")
    )
    assert_close(from_npy(server.post("/predict", {**packed, "bytes": 3}, headers={"accept": NPY})), expected)
    cut = server.post("/predict", {**floats, "bytes": 3})
    assert (cut.status_code, "cannot be cut" in cut.text) == (422, True)


def test_a_scalar_similarity_model_says_why_it_has_nothing_to_predict(server, models):
    reply = server.post("/predict", models["similarity"].info.example)
    assert (reply.status_code, "has no head" in reply.text) == (422, True)


def test_an_image_may_be_nested_in_its_own_shape_and_no_other(server, models):
    model = models["pixels"]
    images = np.array(list_rows(model, 3)).reshape(3, *model.manifest.inputs.array_shape)
    expected = model.encode(images)
    assert_close(
        server.post("/encode", {"model": "pixels", "inputs": images.tolist()}).json()["codes"], expected
    )
    assert_close(from_npy(server.post_npy("/encode", images, model="pixels")), expected)
    ragged = images.tolist()
    ragged[2][0].append(ragged[2][1].pop())
    assert refusal(server.post("/encode", {"model": "pixels", "inputs": ragged})) == (422, 2, None)


@pytest.mark.parametrize(
    "junk", [None, "text", True, float("nan"), -float("inf"), 10**400, [[1], {"a": "["}]]
)
def test_dropped_and_unknown_keys_are_ignored_whatever_they_hold(server, models, junk):
    model = models["wine"]
    names, [row] = model.manifest.inputs.names, object_rows(model, 1)
    full = {name: row.get(name, junk) for name in names}
    for rows in ([{**full, 'un"known\\': junk}], [list(full.values())]):
        assert_close(
            server.post("/encode", {"model": "wine", "inputs": rows}).json()["codes"], model.encode([row])
        )


def test_gaps_and_unseen_categories_are_answered_with_warnings(server, models):
    model = models["churn"]
    category = column_of(model, "category").name
    complete = next(
        each.name for each in model.manifest.inputs.kept if not each.has_gaps and each.name != category
    )
    rows = object_rows(model, 3)
    rows[1][category], rows[2][complete] = "never seen", None
    reply = server.post("/predict", {"model": "churn", "inputs": rows})
    found = {(each["code"], each["row"], each["column"]) for each in reply.json()["warnings"]}
    assert found == {("unseen_category", 1, category), ("unexpected_gap", 2, complete)}
    assert "null" not in reply.text
    as_npy = server.post("/encode", {"model": "churn", "inputs": rows}, headers={"accept": NPY})
    assert as_npy.headers["x-warning-count"] == "2"
    encoded = server.post("/encode", {"model": "churn", "inputs": rows}).json()
    assert server.post("/predict", encoded).json()["predictions"] == reply.json()["predictions"]


@pytest.mark.parametrize("name", ["wine", "digits"])
@pytest.mark.parametrize("count", [2, 600])
def test_a_value_far_out_of_range_is_warned_of_on_every_route(server, models, name, count):
    inputs, rows = models[name].inputs, list_rows(models[name], count)
    rows[1][inputs.kept_positions[0]] = 1e9
    objects = [dict(zip(inputs.names, row, strict=True)) for row in rows]
    for path in ("/encode", "/predict"):
        for form in (rows, objects):
            reply = server.post(path, {"model": name, "inputs": form}).json()
            warnings = len(reply["warnings"])
            [warning] = without_unfamiliar(reply)["warnings"]
            assert (warning["code"], warning["row"], warning["column"]) == (
                "out_of_range",
                1,
                inputs.kept_names[0],
            )
        assert server.post_npy(path, np.array(rows), model=name).headers["x-warning-count"] == str(warnings)
    tensor = {"name": "inputs", "shape": np.shape(rows), "datatype": "FP64", "data": rows}
    assert server.post(f"/v2/models/{name}/infer", {"inputs": [tensor]}).json()["parameters"] == {
        "warning_count": warnings
    }


def test_a_category_matches_as_it_did_in_training(server, models):
    [row] = object_rows(models["churn"], 1)
    rows = [{**row, "plan": plan} for plan in ["020", "20", 20, 20.0, "NA", " na ", "x" * 20_000]]
    reply = server.post("/encode", {"model": "churn", "inputs": rows}).json()
    assert reply["codes"][:4] == [reply["codes"][0]] * 4
    assert reply["codes"][4] == reply["codes"][5] != reply["codes"][0]
    assert [(each["row"], each["count"]) for each in reply["warnings"]] == [(6, 1)]


def test_null_is_the_same_gap_in_every_form(server, models):
    model = models["wine"]
    rows = object_rows(model, 2)
    rows[1][model.kept_columns[0]] = None
    lists = [list(row.values()) for row in rows]
    expected = server.post("/encode", {"model": "wine", "inputs": rows}).json()["codes"]
    assert server.post("/encode?columns=kept", {"model": "wine", "inputs": lists}).json()["codes"] == expected
    assert_close(
        from_npy(server.post_npy("/encode", np.array(lists, float), model="wine", columns="kept")), expected
    )


@pytest.mark.parametrize("kind", [None, "text/plain", "application/x-www-form-urlencoded"])
def test_any_other_content_type_is_read_as_json(server, models, kind):
    headers = {"content-type": kind} if kind else {}
    assert server.post("/predict", models["wine"].info.example, headers=headers).status_code == 200


@pytest.mark.parametrize("dtype", ["<f2", "<f4", ">f4", "<f8", "u1", "<i8"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_npy_bodies_of_any_number_type_and_order_are_read(server, models, dtype, order):
    rows = real_digits(5).astype(dtype, order=order)
    reply = server.post_npy("/encode", rows, model="digits")
    assert_close(from_npy(reply), models["digits"].encode(rows))
    assert (reply.headers["x-model-id"], reply.headers["x-warning-count"]) == (models["digits"].model_id, "0")


@pytest.mark.parametrize("format", ["float", "packed"])
def test_npy_codes_go_back_to_predict(server, models, format):
    model, rows = models["digits"], np.array(list_rows(models["digits"], 700))
    codes = from_npy(server.post_npy("/encode", rows, model="digits", format=format))
    assert codes.dtype == model.encode(rows, format=format).dtype
    reply = server.post_npy("/predict", codes, model_id=model.model_id, input="codes")
    assert_close(from_npy(reply), model.decode(codes).probabilities)
    as_json = server.post_npy("/predict", codes, "*/*", model_id=model.model_id, input="codes").json()
    assert as_json["predictions"] == model.decode(codes).predictions.tolist()


def post_bare(server, body, path="/predict", **query):
    return server.post(path, body, params=query, headers={"content-type": "application/octet-stream"})


@pytest.mark.parametrize(("name", "width"), [("digits", None), ("digits", 2), ("neighbours", 3)])
def test_bare_codes_are_answered_as_their_rows_are(server, models, name, width):
    model = models[name]
    rows = np.random.default_rng(0).uniform(0, 4, (5, len(model.kept_columns)))
    codes, query = model.encode(rows, format="packed", bytes=width), {"bytes": width} if width else {}
    reply = post_bare(server, codes.tobytes(), input="codes", model_id=model.model_id, **query).json()
    assert_close(reply["predictions"], model.decode(codes).predictions)


def test_bare_codes_that_do_not_fit_are_refused(server, models):
    digits = {"input": "codes", "model_id": models["digits"].model_id}
    replies = {
        "codes of 8 bytes each, and the body has 12": post_bare(server, bytes(12), **digits),
        "the body has 0": post_bare(server, b"", **digits),
        "not 3": post_bare(server, bytes(6), bytes=3, **digits),
        "application/x-npy": post_bare(server, to_npy(np.zeros((1, 8), np.uint8)), **digits),
        "/encode takes rows": post_bare(server, bytes(8), "/encode", **digits),
        "model_id": post_bare(server, bytes(8), input="codes", model="digits"),
        "no packed form": post_bare(server, bytes(12), input="codes", model_id=models["wine"].model_id),
    }
    for cause, reply in replies.items():
        assert reply.status_code in (400, 422)
        assert cause in reply.json()["error"]["message"]
    assert post_bare(server, models["digits"].info.example).status_code == 200  # JSON, without `input=codes`


@pytest.mark.parametrize(
    ("accept", "expected"),
    [
        (f"{NPY}, */*", NPY),
        (f"{NPY};q=0.5, */*", "application/json"),
        (f"{NPY}; q=0.5, application/*;q=0.9", "application/json"),
        ("application/json;q=0, */*", NPY),
        ("text/html, */*;q=0.8", "application/json"),
        (f"{NPY};q=0", "application/json"),
        (f"application/json, {NPY};q=0.5", "application/json"),
        (f"application/json;q=0.5, {NPY}", NPY),
    ],
)
def test_accept_chooses_the_reply(server, models, accept, expected):
    reply = server.post("/encode", models["wine"].info.example, headers={"accept": accept})
    assert reply.headers["content-type"] == expected


def test_models_are_described_as_inspect_describes_them(server, models):
    listed = server.get("/models").json()["models"]
    assert listed == [models[name].info.model_dump(mode="json") for name in sorted(models)]
    assert server.get("/models/wine").json() == models["wine"].info.model_dump(mode="json")
    for info in listed:
        assert "warnings" not in server.post("/encode", info["example"]).raise_for_status().json()


def test_a_report_is_served_in_a_sandbox(server, models):
    reply = server.get("/models/wine/report")
    assert reply.content == models["wine"].files["report.html"]
    assert reply.headers["content-security-policy"].startswith("sandbox; default-src 'none'")


def test_every_example_in_the_openapi_document_works_against_the_demos(server):
    paths = server.get("/openapi.json").json()["paths"]
    for path in ["/encode", "/predict", "/v2/models/{name}/infer"]:
        examples = paths[path]["post"]["requestBody"]["content"]["application/json"]["examples"]
        for name, example in examples.items():
            assert server.post(path.format(name=name), example["value"]).status_code == 200


def test_a_java_client_that_offers_http_2_is_answered(server, models):
    headers = {"connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c", "http2-settings": "AAMAAABk"}
    for count in (1, 2000):
        request = {"model": "digits", "inputs": list_rows(models["digits"], count)}
        assert len(server.post("/encode", request, headers=headers).json()["codes"]) == count
