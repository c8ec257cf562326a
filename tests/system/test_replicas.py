"""Two replicas behind a real nginx, set up by service/deploy/nginx.conf, under steady load."""

import re
import shutil
import socket
import subprocess
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import numpy as np
import pytest

from dropneck import Model
from tests.server.process import DROPNECK, eventually, serving
from tests.server.rows import assert_close
from tests.system.table import COLUMNS, QUOTED, train

SITE = Path(__file__).parents[2] / "service" / "deploy" / "nginx.conf"
MAIN = """
daemon off;
pid nginx.pid;
events {}
http {
    access_log off;
    client_body_temp_path temp; proxy_temp_path temp;
    fastcgi_temp_path temp; scgi_temp_path temp; uwsgi_temp_path temp;
    include site.conf;
}
"""
CLIENTS = 4


class Replica:
    """A server with a model folder of its own, in which `current` is a link to one version."""

    def __init__(self, folder, model, stack):
        self.folder, self.port = folder, 0
        self._running = stack.enter_context(ExitStack())
        self.add("v1", model)
        self.point_at("v1")
        self.restart()

    def restart(self):
        self._running.close()
        self.server = self._running.enter_context(serving(self.folder, "--port", self.port))
        self.port = self.server.port

    def add(self, version, model):
        shutil.copytree(model, self.folder / ".new").rename(self.folder / version)

    def point_at(self, version):
        (self.folder / ".link").symlink_to(version)
        (self.folder / ".link").rename(self.folder / "current")

    def wait_until_it_serves(self, name, model_id):
        eventually(lambda: self.server.get(f"/models/{name}").json().get("model_id") == model_id)

    def wait_for_traffic(self):
        before = self._answered()
        eventually(lambda: self._answered() > before + 50)

    def _answered(self):
        return self.server.metric("dropneck_requests_total", route="/predict", status="200")


@pytest.fixture(scope="module")
def next_model(tmp_path_factory, csv_file):
    """Its codes are as wide as `own_model`'s, so that only the `model_id` tells them apart."""
    folder = tmp_path_factory.mktemp("next") / "model"
    train(DROPNECK, csv_file, folder, (QUOTED, "plain"))
    return folder


@pytest.fixture
def replicas(tmp_path, own_model):
    with ExitStack() as stack:
        yield [Replica(tmp_path / name, own_model, stack) for name in "ab"]


@pytest.fixture
def url(tmp_path, replicas):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    ports = {"8000": port, "8001": replicas[0].port, "8002": replicas[1].port}
    site = re.sub(r"(?<=:)800\d", lambda found: str(ports[found[0]]), SITE.read_text())
    (tmp_path / "site.conf").write_text(site)
    (tmp_path / "nginx.conf").write_text(MAIN)
    with subprocess.Popen(["nginx", "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]) as nginx:
        try:
            eventually((tmp_path / "nginx.pid").exists)  # written once it listens
            yield f"http://127.0.0.1:{port}"
        finally:
            nginx.terminate()


def round_trip(client, models, rows):
    """Encode by name and predict from the codes, on whichever replicas nginx picks, and check both."""
    encoded = client.post("/encode", json={"model": "current", "inputs": rows}).raise_for_status().json()
    model_id, codes = encoded["model_id"], encoded["codes"]
    assert_close(codes, models[model_id].encode(rows))
    predicted = client.post("/predict", json={"model_id": model_id, "codes": codes}).raise_for_status().json()
    assert_close(predicted["probabilities"], models[model_id].predict(rows).probabilities)
    return model_id


@contextmanager
def steady_load(url, *models):
    """Yields a count of round trips by `model_id`, which is filled at the end. No client retries."""
    by_id, done, counts = {model.model_id: model for model in models}, threading.Event(), Counter()

    def ask(seed):
        generator, seen = np.random.default_rng(seed), Counter()
        with httpx.Client(base_url=url, timeout=30) as client:
            while not done.wait(0.002):
                seen[round_trip(client, by_id, generator.standard_normal((3, len(COLUMNS))).tolist())] += 1
        return seen

    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(ask, seed) for seed in range(CLIENTS)]
        try:
            yield counts
        finally:
            done.set()
            for client in clients:
                counts.update(client.result())


def test_a_rolling_restart_loses_no_request(url, replicas, own_model):
    with steady_load(url, Model.load(own_model)) as counts:
        for replica in replicas:
            replica.wait_for_traffic()
            stopped = replica.server.process
            replica.restart()
            assert stopped.returncode == 0
            replica.wait_for_traffic()
    assert counts.total() > 200


def test_a_roll_out_loses_no_request_and_mixes_up_no_codes(url, replicas, own_model, next_model):
    old, new = Model.load(own_model), Model.load(next_model)
    with steady_load(url, old, new) as counts:
        for replica in replicas:
            replica.add("v2", next_model)
            replica.wait_until_it_serves("v2", new.model_id)
        for replica in replicas:
            replica.point_at("v2")
            replica.wait_until_it_serves("current", new.model_id)
            replica.wait_for_traffic()
        for replica in replicas:
            shutil.rmtree(replica.folder / "v1")
            replica.wait_until_it_serves("v1", None)
    assert set(counts) == {old.model_id, new.model_id}
    stale = {"model_id": old.model_id, "codes": old.encode(old.info.example["inputs"]).tolist()}
    assert httpx.post(f"{url}/predict", json=stale).status_code == 409
