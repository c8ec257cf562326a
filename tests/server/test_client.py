import asyncio
import io
import json
import shutil
import socket
import warnings
from dataclasses import fields

import httpx
import numpy as np
import pandas as pd
import polars as pl
import pytest

from dropneck import AsyncClient, Client, DropneckError, Model, Predictions
from dropneck.errors import DataWarning, OptionError, RowError, ServerError, WrongModelError
from tests.samples import bars, clusters, customers
from tests.server.process import eventually, refusal, serving
from tests.server.rows import assert_close, real_digits
from tests.texts import tickets

KEY = "clé secrète"


@pytest.fixture(scope="module")
def strict(tmp_path_factory, zoo, queues, mixed_folder):
    """It has a key, and limits that a few hundred rows pass."""
    folder = tmp_path_factory.mktemp("strict")
    for model in (*zoo.iterdir(), queues, mixed_folder):
        (folder / model.name).symlink_to(model)
    limits = "--max-rows", 70, "--max-body-mib", 0.01, "--max-reply-mib", 0.004, "--max-tokens", 900
    with serving(folder, *limits, DROPNECK_API_KEY=KEY) as server:
        server.folder = folder
        yield server
        assert not [each for each in server.events("request") if each["status"] in (413, 500)]


def outcome(call):
    """What a call gave or raised, and its warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = call()
        except DropneckError as error:
            result = error
    assert all(each.filename == __file__ for each in caught)
    return result, sorted(str(each.message) for each in caught)


def assert_same(found, expected):
    assert type(found) is type(expected), found
    if isinstance(expected, Predictions):
        for field in fields(expected):
            assert_same(getattr(found, field.name), getattr(expected, field.name))
    elif isinstance(expected, dict):
        assert list(found) == list(expected)
        for name in expected:
            assert_same(found[name], expected[name])
    elif isinstance(expected, np.ndarray):
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        assert getattr(found, "model_id", None) == getattr(expected, "model_id", None)
        for name in expected.dtype.names or [...]:
            is_float = expected[name].dtype.kind == "f"
            (assert_close if is_float else np.testing.assert_array_equal)(found[name], expected[name])
    else:
        assert str(found) == str(expected)


def odd_customers():
    table = customers(300, seed=5)
    table.loc[[90, 200], "plan"], table.loc[150, "income"] = "pluss", 1e12
    table.loc[[3, 299], "joined"] = None
    return table


def odd_tickets():
    table = tickets(120, seed=2).assign(size=np.r_[np.nan, np.ones(119)], plan="basic")
    table.loc[50, "body"], table.loc[[60, 110], "body"], table.loc[99, "plan"] = "", "my card " * 999, "proo"
    return table


def far_vectors():
    rows = clusters(200)[0]
    rows[5, 2], rows[100:103, 7] = 1e4, 1e4
    return rows


def overflowing():
    rows = real_digits(100).astype(float)
    rows[88, 5] = np.inf
    return rows


CALLS = {
    "a frame with odd cells": ("churn", lambda model: model.predict(odd_customers(), top_k=1)),
    "polars": ("churn", lambda model: model.encode(pl.from_pandas(odd_customers()))),
    "records": ("spend", lambda model: model.predict(customers(90).to_dict("records"), interval=0.9)),
    "two targets": ("both", lambda model: model.predict(customers(90), interval=0.8, top_k=2)),
    "values as typed": ("churn", lambda model: model.predict(customers(3).assign(income="$65,000"))),
    "lists": ("wine", lambda model: model.predict([[13.2, 1.8, 2.4, 17, 105, *[2] * 7, 1050]] * 80)),
    "a shorter code": ("digits", lambda model: model.encode(real_digits(200), format="packed", bytes=4)),
    "packed codes": ("digits", lambda model: model.decode(model.encode(real_digits(99), format="packed"))),
    "float codes": ("spend", lambda model: model.decode(model.encode(customers(99)), interval=0.5)),
    "pictures": ("pixels", lambda model: model.predict(bars(80)[0])),
    "far vectors": ("neighbours", lambda model: model.predict(far_vectors(), bytes=3)),
    "texts": ("queues", lambda model: model.predict(list(odd_tickets()["body"]))),
    "text beside columns": ("mixed", lambda model: model.predict(odd_tickets())),
    "a missing column": ("churn", lambda model: model.predict(customers(5).drop(columns="plan"))),
    "a bad cell": ("digits", lambda model: model.predict(overflowing())),
    "a broken text": ("queues", lambda model: model.encode([*["my card"] * 50, "\ud800"])),
    "no rows": ("wine", lambda model: model.encode([])),
    "a bad option": ("churn", lambda model: model.predict(customers(5), interval=0.9)),
    "another's codes": ("digits", lambda model: model.decode([b"12345678"], model_id="0" * 16)),
    "no head": ("similarity", lambda model: model.predict(clusters(5)[0])),
}


@pytest.mark.parametrize(("name", "call"), CALLS.values(), ids=CALLS)
def test_a_client_answers_warns_and_refuses_as_the_model_does(strict, name, call):
    model = Model.load(strict.folder / name)
    with Client(strict.url, KEY, name) as client:
        (found, warned), (expected, warnings) = outcome(lambda: call(client)), outcome(lambda: call(model))
        assert client.info == model.info
    assert_same(found, expected)
    assert warned == warnings


def test_the_async_client_does_the_same(strict, churn):
    async def calls():
        async with AsyncClient(strict.url, api_key=KEY, model="churn") as client:
            with pytest.warns(DataWarning) as caught:
                await client.encode(odd_customers())
            assert {each.filename for each in caught} == {__file__}
            with pytest.raises(RowError, match="no rows"):
                await client.predict([])
            both = await asyncio.gather(client.predict(table), client.decode(await client.encode(table)))
            return await client.info, both

    model, table = Model.load(churn), customers(200)
    info, both = asyncio.run(calls())
    assert info == model.info
    for each in both:
        assert_same(each, model.predict(table))


def test_only_the_kept_columns_are_sent_as_numbers(server):
    sent = []
    with Client(server.url, model="churn", event_hooks={"request": [sent.append]}) as client:
        client.predict(customers(50))
        client.predict(customers(50))
    assert [each.url.path for each in sent] == ["/contract", "/predict", "/predict"]
    assert np.load(io.BytesIO(sent[1].content)).shape == (50, 4)


class Proxy(httpx.HTTPTransport):
    """`answer` may reply in place of the server."""

    def __init__(self, answer):
        super().__init__()
        self.answer, self.posts = answer, 0

    def handle_request(self, request):
        self.posts += request.method == "POST"
        reply = self.answer(request, self.posts) if request.method == "POST" else None
        return reply or super().handle_request(request)


def test_it_waits_out_overload_and_broken_connections(server, models, monkeypatch):
    def answer(request, count):
        if count == 1:
            raise httpx.RemoteProtocolError("the server closed the connection")
        return httpx.Response(503, headers={"retry-after": "2"}) if count < 4 else None

    pauses, rows = [], real_digits(5)
    monkeypatch.setattr("time.sleep", pauses.append)
    with Client(server.url, model="digits", transport=Proxy(answer)) as client:
        assert_same(client.predict(rows), models["digits"].predict(rows))
    assert [pause >= 2 for pause in pauses] == [False, True, True]
    with (
        Client(server.url, model="digits", transport=Proxy(answer), retries=2) as client,
        pytest.raises(ServerError, match="503") as raised,
    ):
        client.predict(rows)
    assert raised.value.status == 503


def test_it_sends_less_through_a_proxy_with_a_lower_limit(server, models):
    proxy = Proxy(
        lambda request, _: httpx.Response(413, html="<h1>") if len(request.content) > 9000 else None
    )
    with Client(server.url, model="digits", transport=proxy) as client:
        assert_same(client.predict(real_digits(100)), models["digits"].predict(real_digits(100)))
    assert proxy.posts == 2 + 4


def test_one_call_never_mixes_two_models(tmp_path, churn, spend):
    def replace_after_one_part(request, count):
        if count == 2:
            shutil.copytree(spend, tmp_path / "new")
            (tmp_path / "served").rename(tmp_path / "old")
            (tmp_path / "new").rename(tmp_path / "served")
            eventually(lambda: server.get("/models/served").json().get("model_id") == new.model_id)

    shutil.copytree(churn, tmp_path / "served")
    new, table = Model.load(spend), customers(50)
    with (
        serving(tmp_path / "served", "--max-rows", 20) as server,
        Client(server.url, transport=Proxy(replace_after_one_part)) as client,
    ):
        codes = client.encode(table)
        assert_same(codes, new.encode(table))
        assert_same(client.decode(codes), new.predict(table))
        with pytest.raises(WrongModelError):
            client.decode(codes.tolist())
        assert_same(client.decode(codes.tolist(), model_id=new.model_id), new.predict(table))


def test_a_wrong_address_key_or_name_is_named(strict):
    def failure(*arguments):
        with Client(*arguments) as client, pytest.raises(DropneckError) as raised:
            client.predict(pd.DataFrame({"a": [1]}))
        return str(raised.value)

    assert "API key" in failure(strict.url, "wrong", "wine")
    assert "'vine'" in failure(strict.url, KEY, "vine")
    assert "say which model" in failure(strict.url, KEY)
    assert "no such path" in failure(f"{strict.url}/elsewhere", KEY, "wine")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert "no reply from 127.0.0.1" in failure(f"http://127.0.0.1:{closed.getsockname()[1]}")
    for arguments in [("localhost:8000",), (None,), (strict.url, 3), (strict.url, "two\nlines")]:
        with pytest.raises(OptionError):
            Client(*arguments)


def test_numbered_cells_are_checked_and_warnings_can_follow_an_array(server, models):
    model = models["churn"]
    array, at = model.inputs.read(customers(4).to_dict("list")), model.kept_columns.index("plan")
    query = {"model": "churn", "columns": "kept", "cells": "numbers"}
    assert "model_id" in server.post_npy("/predict", array, **query).json()["error"]["message"]
    query["model_id"], array[2, at] = model.model_id, -1
    stream = io.BytesIO(server.post_npy("/predict", array, warnings="appended", **query).content)
    assert np.load(stream).shape == (4, 2)
    assert [(each["code"], each["row"]) for each in json.load(stream)] == [("unseen_category", 2)]
    for bad in (0.5, -2, 4):
        array[3, at] = bad
        assert refusal(server.post_npy("/predict", array, **query)) == (422, 3, "plan")
