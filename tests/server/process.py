"""A real `dropneck serve` on a free loopback port."""

import http.client
import io
import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import numpy as np
import psutil
from prometheus_client.parser import text_string_to_metric_families

DEMOS = Path(__file__).parents[2] / "models"
PYTHON = os.environ.get("DROPNECK_TEST_PYTHON", sys.executable)
"""Runs the servers. `make test-newest` names another than the one that runs the tests."""
DROPNECK = [PYTHON, "-c", "from dropneck.cli import main; main()"]
NPY = "application/x-npy"


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)
    return result


def to_npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


def from_npy(reply):
    assert reply.headers["content-type"] == NPY, reply.text
    return np.load(io.BytesIO(reply.content))


def refusal(reply):
    """An error's status, row and column."""
    error = reply.json()["error"]
    return reply.status_code, error.get("row"), error.get("column")


class Server:
    def __init__(self, process, log):
        self.process, self.log = process, log
        eventually(lambda: self.events("listening") or process.poll() is not None, 60)
        assert process.poll() is None, log.read_text()
        self.port = httpx.URL(self.events("listening")[0]["url"]).port
        self.url = f"http://127.0.0.1:{self.port}"
        self.client = httpx.Client(base_url=self.url, timeout=30, verify=False)
        self.get = self.client.get

    def post(self, path, body, **options):
        """Bytes go as they are, and anything else as Python writes it, NaN and all."""
        content = body if isinstance(body, bytes) else json.dumps(body)
        return self.client.post(path, content=content, **options)

    def post_npy(self, path, array, accept=NPY, **query):
        return self.post(path, to_npy(array), params=query, headers={"content-type": NPY, "accept": accept})

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=20)

    def events(self, name):
        lines = self.log.read_text().split("\n")[:-1]
        events = (json.loads(line) for line in lines if line.startswith("{"))
        return [event for event in events if event["event"] == name]

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return sum(
            each.value for each in samples if each.name == name and labels.items() <= each.labels.items()
        )


@contextmanager
def serving(*arguments, program=DROPNECK, **variables):
    command = [*program, "serve", *map(str, arguments)]
    variables = {**os.environ, "DROPNECK_HTTP_PORT": "0", **variables}
    with TemporaryDirectory() as folder, (log := Path(folder, "log")).open("w") as stream:
        process = subprocess.Popen(command, env=variables, stderr=stream)
        try:
            server = Server(process, log)
            with server.client:
                yield server
        finally:
            process.terminate()
            try:
                process.wait(40)
            finally:
                process.kill()


def failure_of(*arguments, **variables):
    """What a server that must not start says."""
    variables = {**os.environ, "DROPNECK_HTTP_PORT": "0", **variables}
    command = [*DROPNECK, "serve", *map(str, arguments)]
    result = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=60)
    assert result.returncode != 0
    assert "Traceback" not in result.stderr
    return result.stderr


def head(path, length, *headers):
    lines = [f"POST {path} HTTP/1.1", "Host: localhost", f"Content-Length: {length}", *headers]
    return "\r\n".join([*lines, "", ""]).encode()


@contextmanager
def suspended(pid):
    """Whatever is sent meanwhile arrives at once."""
    process = psutil.Process(pid)
    process.suspend()
    try:
        eventually(lambda: process.status() == psutil.STATUS_STOPPED)
        yield
    finally:
        process.resume()


def read_reply(stream):
    """The status and the body of the next reply in a socket's file."""
    status, headers = int(stream.readline().split()[1]), http.client.parse_headers(stream)
    return status, stream.read(int(headers["content-length"]))


def tensor(name, data, datatype="FP32", shape=None):
    return {"name": name, "datatype": datatype, "shape": shape or list(np.shape(data)), "data": data}


def infer(server, model, *inputs, **fields):
    return server.post(f"/v2/models/{model}/infer", {"inputs": inputs, **fields})


def outputs(reply):
    assert reply.status_code == 200, reply.text
    return {each["name"]: np.reshape(each["data"], each["shape"]) for each in reply.json()["outputs"]}
