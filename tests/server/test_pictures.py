"""A picture model over HTTP: as the body, in JSON, in v2 and through the client."""

import base64
import json
import struct
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from dropneck import Client, Model
from tests.pictures import TINTS, file_of, scene
from tests.server.process import infer, outputs, refusal, serving, tensor

IMAGES = [scene(kind, np.random.default_rng(9)) for kind in TINTS]
FILES = [file_of(*each) for each in zip(IMAGES, ("JPEG", "PNG", "WEBP"), strict=True)]
TEXTS = [base64.b64encode(file).decode() for file in FILES]


@pytest.fixture(scope="module")
def expected(landscapes):
    return Model.load(landscapes).predict(FILES)


@pytest.fixture(scope="module")
def server(landscapes, demos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    for each in (landscapes, demos / "wine"):
        (folder / each.name).symlink_to(each)
    with serving(folder, "--max-tokens", 2000, "--max-body-mib", 0.2) as server:
        yield server
        assert "Traceback" not in server.log.read_text()


def send(server, file, media_type="image/jpeg", route="/predict", **query):
    headers = {"content-type": media_type} if media_type else {}
    return server.post(route, file, params={"model": "landscapes", **query}, headers=headers)


def predict(server, rows):
    return server.post("/predict", {"model": "landscapes", "inputs": rows})


@pytest.mark.parametrize("media_type", ["image/PNG", "application/x-www-form-urlencoded", None])
def test_a_file_is_a_body_whatever_it_is_called(server, expected, media_type):
    replies = [send(server, file, media_type).json() for file in FILES]
    assert [reply["predictions"] for reply in replies] == [[kind] for kind in TINTS]
    np.testing.assert_allclose(
        [each["probabilities"][0] for each in replies], expected.probabilities, atol=1e-6
    )
    codes = send(server, FILES[0], media_type, "/encode", format="packed").json()
    assert server.post("/predict", codes).json()["predictions"] == ["grass"]


def test_json_and_v2_take_base64_and_binary_v2_takes_files(server):
    for rows in (
        TEXTS,
        [[each] for each in TEXTS],
        [{"picture": f"data:image/png;base64,{each}"} for each in TEXTS],
    ):
        assert predict(server, rows).json()["predictions"] == [*TINTS]
    assert (
        "warnings" not in server.post("/predict", server.get("/models/landscapes").json()["example"]).json()
    )
    assert [*outputs(infer(server, "landscapes", tensor("picture", TEXTS, "BYTES")))["predictions"]] == [
        *TINTS
    ]
    binary = b"".join(struct.pack("<I", len(file)) + file for file in FILES)
    own = {
        "name": "inputs",
        "datatype": "BYTES",
        "shape": [3],
        "parameters": {"binary_data_size": len(binary)},
    }
    text = json.dumps({"inputs": [own]}).encode()
    headers = {"inference-header-content-length": str(len(text))}
    reply = server.post("/v2/models/landscapes/infer", text + binary, headers=headers)
    assert [*outputs(reply)["predictions"]] == [*TINTS]


def test_the_server_opens_no_path_and_no_url(server, scenes):
    path = str(scenes / "grass/0.png")
    for cell in (path, f"file://{path}", f"{server.url}/static/icon.svg", {"path": path}):
        assert refusal(predict(server, [TEXTS[0], {"picture": cell}])) == (422, 1, "picture")
    assert "no URL or path" in predict(server, [path]).text
    assert infer(server, "landscapes", tensor("picture", [path], "BYTES")).status_code in (400, 422)


def test_a_broken_picture_fails_alone(server):
    files = [FILES[1][:300] if at % 4 == 0 else FILES[1] for at in range(24)]
    with ThreadPoolExecutor(12) as pool:
        statuses = [reply.status_code for reply in pool.map(lambda file: send(server, file), files)]
    assert statuses == [422, 200, 200, 200] * 6
    assert refusal(predict(server, [*TEXTS * 30, TEXTS[1][:400]])) == (422, 90, "picture")


def test_what_cannot_be_answered_is_refused_with_its_cause(server):
    huge = file_of(Image.new("1", (9000, 9000)))
    assert "the limit is 25,000,000" in send(server, huge).json()["error"]["message"]
    assert send(server, file_of(Image.new("L", (7000, 7000)), "JPEG")[:9000]).status_code == 413
    assert "not a JPEG, PNG or WebP" in send(server, file_of(IMAGES[0], "GIF"), "image/gif").text
    assert "takes none" in send(server, FILES[0], model="wine").text
    assert "--data-binary" in server.client.post("/predict", files={"file": FILES[0]}).text
    assert send(server, b"").status_code == 422


def test_the_client_sends_paths_and_images_within_the_limits(server, landscapes, scenes):
    noise = np.random.default_rng(0).integers(256, size=(12, 100, 100, 3), dtype=np.uint8)
    rows = [*map(str, sorted(scenes.glob("*/*"))), *IMAGES, *noise]
    replies = []
    with Client(server.url, model="landscapes", event_hooks={"response": [replies.append]}) as client:
        np.testing.assert_array_equal(client.encode(rows), Model.load(landscapes).encode(rows))
    assert len(replies) > 2
    assert {each.status_code for each in replies} == {200}
