"""The application outside `dropneck serve`: under the test client, mounted, and on stock uvicorn."""

import gc
import json
import shutil
import socket
import threading
from contextlib import contextmanager, nullcontext

import httpx
import numpy as np
import pytest
import uvicorn
from fastapi import FastAPI
from starlette.testclient import TestClient

from dropneck.engine.served import ServedModel
from dropneck.errors import OptionError
from dropneck.http import asgi
from dropneck.http.app import create_app
from tests.server.process import DEMOS, eventually, head
from tests.server.rows import assert_close

GOOD = json.dumps({"model": "digits", "inputs": [[1] * 64]}).encode()


def mounted(app):
    outer = FastAPI()
    outer.get("/hello")(lambda: "hello")
    outer.mount("/ml", app)
    return outer


@contextmanager
def on_uvicorn(app):
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with httpx.Client(base_url=url, verify=False) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


def connect(client):
    return socket.create_connection(("127.0.0.1", client.base_url.port), timeout=20)


HOSTS = {
    "lifespan": TestClient,
    "no lifespan": lambda app: nullcontext(TestClient(app)),
    "uvicorn": on_uvicorn,
}


@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize("prefix", ["", "/ml"])
def test_every_kind_of_route_answers(host, prefix, models):
    app = create_app(DEMOS, api_key="secret")
    with HOSTS[host](mounted(app) if prefix else app) as client:
        for page in ("/", "/docs", "/static/docs.js", "/health/ready"):
            assert client.get(prefix + page).status_code == 200
        document = client.get(f"{prefix}/openapi.json").json()
        assert document.get("servers") == ([{"url": prefix}] if prefix else None)
        assert client.post(f"{prefix}/predict", content=GOOD).status_code == 401
        client.headers["authorization"] = "Bearer secret"
        for rows in (np.ones((1, 64)), np.ones((600, 64))):
            expected = models["digits"].predict(rows).probabilities
            reply = client.post(f"{prefix}/predict", json={"model": "digits", "inputs": rows.tolist()})
            assert_close(reply.json()["probabilities"], expected)
            tensor = {"name": "inputs", "shape": rows.shape, "datatype": "FP32", "data": rows.tolist()}
            reply = client.post(f"{prefix}/v2/models/digits/infer", json={"inputs": [tensor]})
            assert_close(reply.json()["outputs"][-1]["data"], expected.ravel())
        assert client.post(f"{prefix}/encode", content=b"?").json()["error"]["code"] == "unreadable_body"
        assert type(client.get(f"{prefix}/v2/models/absent").json()["error"]) is str
        assert client.get(f"{prefix}/nowhere").json()["error"]["code"] == "not_found"
        assert "/ml" not in client.get(f"{prefix}/metrics").text


def test_a_mounted_app_follows_its_folder_for_as_long_as_it_lives(tmp_path):
    shutil.copytree(DEMOS / "wine", tmp_path / "first")
    before = set(threading.enumerate())
    client = TestClient(mounted(create_app(tmp_path)))
    (watcher,) = set(threading.enumerate()) - before
    shutil.copytree(DEMOS / "wine", tmp_path / "second")
    eventually(lambda: client.get("/ml/models/second").status_code == 200)
    assert client.get("/hello").json() == "hello"
    client = None
    eventually(lambda: gc.collect() >= 0 and not watcher.is_alive())


def test_on_stock_uvicorn_a_body_that_stalls_times_out():
    with on_uvicorn(create_app(DEMOS, body_timeout=0.1)) as client, connect(client) as connection:
        connection.sendall(head("/encode", len(GOOD)) + GOOD[:5])
        assert connection.recv(4096).startswith(b"HTTP/1.1 408")


def behind_middleware(app):
    outer = mounted(app)

    @outer.middleware("http")
    async def pass_on(request, call_next):
        return await call_next(request)

    return outer


@pytest.mark.parametrize(("wrap", "prefix"), [(lambda app: app, ""), (behind_middleware, "/ml")])
@pytest.mark.parametrize("has_sent_all", [True, False])
def test_a_client_that_leaves_gets_a_line_in_the_log_and_no_traceback(
    monkeypatch, caplog, wrap, prefix, has_sent_all
):
    app, has_started, may_go_on = create_app(DEMOS), threading.Event(), threading.Event()
    monkeypatch.setattr(ServedModel, "run", lambda *_: has_started.set() or may_go_on.wait(20))
    body = json.dumps({"model": "digits", "inputs": [[1] * 64] * 300}).encode()
    with on_uvicorn(wrap(app)) as client:
        with connect(client) as connection:
            connection.sendall(head(f"{prefix}/predict", len(body)) + (body if has_sent_all else body[:99]))
            client.get(f"{prefix}/health/live")
            assert not has_sent_all or has_started.wait(20)
        eventually(lambda: "status=499  error='client_gone'" in caplog.text)
        assert 'route="/predict",status="499"' in client.get(f"{prefix}/metrics").text
        may_go_on.set()
    assert [record.name for record in caplog.records if record.levelname != "INFO"] == ["dropneck"]
    assert "Traceback" not in caplog.text


@pytest.mark.parametrize("option", [{"max_row": 5}, {"workers": 2}, {"max_rows": 0}])
def test_an_option_that_would_have_no_effect_or_is_out_of_range_is_refused(option):
    with pytest.raises(OptionError, match=next(iter(option)).replace("_", "-")):
        create_app(DEMOS, **option)


def test_a_middleware_that_replays_the_body_is_no_client_that_left(demos, monkeypatch):
    monkeypatch.setattr(asgi, "_QUICK_SECONDS", 0)
    app = create_app(demos / "digits", max_batch_rows=1)

    async def replaying(scope, receive, send):
        message = await receive()

        async def again():
            return message

        await app(scope, again, send)

    reply = TestClient(replaying, base_url="http://localhost").post(
        "/encode", json={"inputs": [[0] * 64] * 200}
    )
    assert (reply.status_code, len(reply.json()["codes"])) == (200, 200)
