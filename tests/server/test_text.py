"""A text model over HTTP: our routes, v2, and OpenAI's own client."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest
from starlette.testclient import TestClient

from dropneck import Model
from dropneck.engine.scheduler import Scheduler
from dropneck.engine.served import ServedModel
from dropneck.errors import RowError
from dropneck.http.app import create_app
from dropneck.http.request import Request
from dropneck.model.inputs.text import Embedding
from tests.server.process import infer, outputs, refusal, serving, tensor
from tests.texts import MAX_TOKENS, tickets

KEY = "a-long-secret"
TEXTS = tickets(40, seed=2).body.tolist()


@pytest.fixture(scope="module")
def model(queues):
    return Model.load(queues)


@pytest.fixture(scope="module")
def server(queues, demos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    for each in (queues, demos / "wine"):
        (folder / each.name).symlink_to(each)
    with serving(folder, "--max-tokens", 5000, DROPNECK_API_KEY=KEY) as server:
        server.client.headers["authorization"] = f"Bearer {KEY}"
        yield server
        assert "Traceback" not in server.log.read_text()


@pytest.fixture
def client(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key=KEY) as client:
        yield client


def predict(server, rows, **fields):
    return server.post("/predict", {"model": "queues", "inputs": rows, **fields})


def test_texts_get_the_answers_that_python_gives(server, model):
    expected = model.predict(TEXTS)
    for rows in (TEXTS, [{"body": each, "other": 1} for each in TEXTS], [[each] for each in TEXTS]):
        reply = predict(server, rows).json()
        assert reply["predictions"] == expected.predictions.tolist()
        assert reply["unsure"] == expected.unsure.tolist()
    assert server.post("/predict", server.get("/models/queues").json()["example"]).status_code == 200
    for name, shape in (("body", [40]), ("inputs", [40]), ("inputs", [40, 1])):
        found = outputs(infer(server, "queues", tensor(name, TEXTS, "BYTES", shape)))
        np.testing.assert_array_equal(np.float32(found["codes"]), model.encode(TEXTS))
        assert found["unsure"].tolist() == expected.unsure.tolist()
    assert server.get("/v2/models/queues").json()["inputs"] == [
        {"name": "body", "datatype": "BYTES", "shape": [-1]}
    ]


def test_requests_that_share_a_batch_keep_their_own_answers_and_warnings(server, model):
    def ask(text):
        return server.post("/encode", {"model": "queues", "inputs": [text]}).json()

    with ThreadPoolExecutor(16) as pool:
        replies = list(pool.map(ask, [each for text in TEXTS for each in (text, "late " * 99)]))
    np.testing.assert_allclose([each["codes"][0] for each in replies[::2]], model.encode(TEXTS), rtol=1e-6)
    are_cut = ["text_cut" in str(each.get("warnings")) for each in replies]
    assert are_cut == [False, True] * len(TEXTS)


def test_many_texts_run_in_parts_and_too_many_tokens_are_refused(server, model):
    reply = predict(server, [*TEXTS * 10, ""]).json()
    assert reply["predictions"][:-1] == model.predict(TEXTS).predictions.tolist() * 10
    assert {(each["code"], each["row"]) for each in reply["warnings"]} >= {("empty_text", 400)}
    for rows in (TEXTS * 30, ["a" + " " * 700 + "a"] * 400):
        reply = predict(server, rows)
        assert reply.status_code == 413
        assert "5,000 tokens" in reply.text


@pytest.mark.parametrize("kilobytes", [10, 100])
def test_one_long_text_does_not_wait_for_another_clients_batch(queues, monkeypatch, kilobytes):
    app, run = create_app(queues), ServedModel.run
    has_started, may_go_on = threading.Event(), threading.Event()

    def held_up_if_several(model, plan, array):
        if len(array) > 1:
            has_started.set()
            assert may_go_on.wait(20)
        return run(model, plan, array)

    monkeypatch.setattr(ServedModel, "run", held_up_if_several)
    with TestClient(app) as client, ThreadPoolExecutor() as pool:
        batch = pool.submit(client.post, "/predict", json={"inputs": TEXTS * 20})
        assert has_started.wait(20)
        lone = client.post("/predict", json={"inputs": ["late " * 200 * kilobytes]})
        assert (lone.status_code, batch.done()) == (200, False)
        may_go_on.set()
        assert len(batch.result().json()["predictions"]) == 20 * len(TEXTS)


def test_a_long_text_is_tokenised_between_the_chunks_of_another_clients_batch(queues, monkeypatch):
    app, measure, convert = create_app(queues), ServedModel.measure, Scheduler.measure
    sizes, has_started, is_queued = [], threading.Event(), threading.Event()

    def held_up_at_first(model, plan, array):
        sizes.append(len(array))
        has_started.set()
        assert is_queued.wait(20)
        return measure(model, plan, array)

    def noting_the_lone_text(scheduler, job, *callbacks):
        withdraw = convert(scheduler, job, *callbacks)
        if len(job.array) == 1:
            asyncio.get_running_loop().call_soon(is_queued.set)
        return withdraw

    monkeypatch.setattr(ServedModel, "measure", held_up_at_first)
    monkeypatch.setattr(Scheduler, "measure", noting_the_lone_text)
    with TestClient(app) as client, ThreadPoolExecutor() as pool:
        batch = pool.submit(client.post, "/predict", json={"inputs": TEXTS * 8})
        assert has_started.wait(20)
        assert client.post("/predict", json={"inputs": ["late " * 2000]}).status_code == 200
        assert len(batch.result().json()["predictions"]) == 320
    assert sizes == [128, 1, 128, 64]


def test_the_default_limits_take_a_thousand_texts_of_512_tokens(queues, model, monkeypatch):
    """The test embedder cuts a text much sooner, so each one is priced here as a real embedder would."""
    monkeypatch.setattr(Embedding, "costs", lambda self, part: np.full(len(part), 512))
    with TestClient(create_app(queues)) as client:
        reply = client.post("/v1/embeddings", json={"model": "queues", "input": TEXTS * 25})
        found = [each["embedding"] for each in reply.json()["data"]]
        np.testing.assert_allclose(found, model.encode(TEXTS * 25), rtol=1e-6)
        reply = client.post("/v1/embeddings", json={"model": "queues", "input": TEXTS * 60})
        assert (reply.status_code, "1,048,576 tokens" in reply.text) == (413, True)


def test_texts_and_their_tokens_count_towards_the_memory_budget(queues, monkeypatch):
    hold, sizes = Request.hold, []

    def noting(request, size):
        sizes.append(size)
        hold(request, size)

    monkeypatch.setattr(Request, "hold", noting)
    text = "late " * 200 + "🙂"  # with the emoji, Python stores each character in four bytes
    with TestClient(create_app(queues)) as client:
        assert client.post("/encode", json={"inputs": [text] * 1000}).status_code == 200
    texts, tokens = 1000 * 4 * len(text), 1000 * 4 * MAX_TOKENS
    assert max(sizes) > texts + tokens
    while_running = sizes[sizes.index(max(sizes)) + 1]
    assert tokens < while_running < texts


def test_a_bad_text_in_a_later_chunk_is_named_by_its_own_row(queues, monkeypatch):
    measure = Embedding.measure

    def refusing(embedding, part, is_query=False):
        if "bad" in (texts := part[:, 0].tolist()):
            raise RowError("the text is bad", texts.index("bad"), "body")
        return measure(embedding, part, is_query)

    monkeypatch.setattr(Embedding, "measure", refusing)
    with TestClient(create_app(queues)) as client:
        assert refusal(client.post("/encode", json={"inputs": [*TEXTS * 8, "bad"]})) == (422, 320, "body")


def test_unknown_tokens_get_a_warning_on_our_routes_and_openais(server):
    texts = ["late parcel", "parcel 👎", "พัสดุมาช้า"]
    for reply in (predict(server, texts), server.post("/v1/embeddings", {"model": "queues", "input": texts})):
        found = {(each["code"], each["row"], each["count"]) for each in reply.json()["warnings"]}
        assert ("unknown_tokens", 1, 2) in found


def test_what_is_no_text_is_refused(server):
    assert refusal(predict(server, ["late", 5])) == (422, 1, "body")
    assert refusal(predict(server, [[0.5] * 24]))[:2] == (422, 0)
    assert server.post_npy("/predict", np.ones((2, 1)), model="queues").status_code == 422
    for broken in (b"\\ud83d", b"\xff"):
        reply = server.post("/predict", b'{"model": "queues", "inputs": ["%b"]}' % broken)
        assert reply.status_code == 400


@pytest.mark.parametrize("encoding", [openai.omit, "float"], ids=["base64", "float"])
def test_the_openai_client_gets_the_float_codes(client, model, encoding):
    reply = client.embeddings.create(model="queues", input=TEXTS, encoding_format=encoding)
    np.testing.assert_allclose([each.embedding for each in reply.data], model.encode(TEXTS), rtol=1e-6)
    assert [each.index for each in reply.data] == list(range(len(TEXTS)))
    assert reply.usage.total_tokens == sum(len(each.split()) + 2 for each in TEXTS)
    short = model.encode(TEXTS[:1], bytes=1)
    reply = client.embeddings.create(model="queues", input=TEXTS[0], dimensions=short.size, user="me")
    np.testing.assert_array_equal([reply.data[0].embedding], short)


def test_the_openai_client_lists_the_models_that_take_text(client):
    assert [each.id for each in client.models.list()] == ["queues"]
    assert client.models.retrieve("queues").object == "model"


@pytest.mark.parametrize(
    ("fields", "error", "code", "says"),
    [
        ({"model": "absent"}, openai.NotFoundError, "model_not_found", "no model is called"),
        ({"model": "wine"}, openai.BadRequestError, "bad_option", "takes no text"),
        ({"input": [[101, 7]]}, openai.BadRequestError, "bad_rows", "token ids"),
        ({"input": []}, openai.BadRequestError, "bad_rows", "no rows"),
        ({"dimensions": 1536}, openai.BadRequestError, "bad_option", "`dimensions` is"),
        (
            {"extra_headers": {"Authorization": "Bearer no"}},
            openai.AuthenticationError,
            "invalid_api_key",
            "key",
        ),
    ],
)
def test_the_openai_client_understands_our_errors(client, fields, error, code, says):
    with pytest.raises(error, match=says) as raised:
        client.embeddings.create(**{"model": "queues", "input": "late", **fields})
    assert (raised.value.code, raised.value.type) == (code, "invalid_request_error")


def test_a_row_of_columns_and_a_text_is_served_in_every_form(mixed_folder):
    model = Model.load(mixed_folder)
    rows = [{"id": at, "size": at % 5 or None, "body": text, "plan": "pro"} for at, text in enumerate(TEXTS)]
    expected = model.encode(rows)
    with serving(mixed_folder, "--max-batch-rows", 16) as server:
        for inputs in (rows, [list(row.values()) for row in rows], rows[:1]):
            codes = server.post("/encode", {"inputs": inputs}).json()["codes"]
            np.testing.assert_allclose(codes, expected[: len(inputs)], atol=1e-5)
        assert server.metric("dropneck_input_cells_total") == 3 * (2 * len(rows) + 1)
        odd = server.post("/predict", {"inputs": [rows[0], {**rows[1], "body": "", "plan": "proo"}]}).json()
        assert [(each["code"], each["row"]) for each in odd["warnings"]] == [
            ("unseen_category", 1),
            ("empty_text", 1),
        ]
        assert server.get("/v1/models").json()["data"] == []


def test_many_stored_codes_of_a_text_model_are_predicted_in_chunks(queues, model):
    codes = model.encode(TEXTS)
    with serving(queues, "--max-batch-rows", 16) as server:
        reply = server.post("/predict", {"codes": codes.tolist(), "model_id": model.model_id}).json()
    assert reply["predictions"] == model.decode(codes).predictions.tolist()


def test_usage_counts_tokens_however_much_space_lies_between_them(queues):
    with serving(queues) as server:
        plain, spaced = (
            server.post("/v1/embeddings", {"model": "queues", "input": f"late{gap}parcel"}).json()["usage"]
            for gap in (" ", " " * 700)
        )
    assert plain == spaced
    assert plain["total_tokens"] > 2
