"""The real Dockerfile, built with buildah and run read-only. The large images need `-m large`."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from functools import cache, partial

import psutil
import pytest

from dropneck import Model
from tests.server.process import serving
from tests.system.containers import BASE, Store
from tests.system.table import MARKUP, QUOTED, train_arguments

KEY = "a-test-key"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    yield Store(folder)
    shutil.rmtree(folder)  # gigabytes, which pytest would keep


@pytest.fixture(scope="module")
def built(store, checkout):
    return cache(partial(store.build, checkout))


@pytest.fixture(scope="module", params=["cpu", pytest.param("gpu", marks=pytest.mark.large)])
def target(request):
    return request.param


@pytest.fixture
def image(built, target):
    return built(target)


@pytest.fixture
def models(checkout):
    return checkout / "models"


@contextmanager
def serving_from(image, models, *arguments):
    """On the host's network, and so on loopback only. It ends with a SIGTERM to process 1."""
    variables = {"DROPNECK_HOST": "127.0.0.1", "DROPNECK_HTTP_PORT": 0, "DROPNECK_DEVICE": "cpu"}
    program = image.command(image.config["Entrypoint"], models, DROPNECK_API_KEY=KEY, **variables)
    with serving(*arguments, program=program) as server:
        server.client.headers["Authorization"] = f"Bearer {KEY}"
        (first,) = psutil.Process(server.process.pid).children()
        try:
            yield server, first
        finally:
            first.terminate()


def run(command):
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def test_the_cpu_image_adds_at_most_250_mb(store, built):
    added = built("cpu").size() - store.open(BASE).size()
    print(f"{added / 1e6:.0f} MB")
    assert added <= 250e6


def test_it_holds_one_onnxruntime_and_no_torch(image, target):
    packages = {name for name in image.packages() if name.startswith(("onnxruntime", "torch"))}
    assert packages == {"onnxruntime" if target == "cpu" else "onnxruntime_gpu"}


def test_it_serves_the_demos_and_holds_no_other_model(image, models):
    assert image.config["Cmd"] == ["serve"]
    with serving_from(image, models) as (server, _):
        assert [model["name"] for model in server.get("/models").json()["models"]] == ["digits", "wine"]
    assert not list(image.root.rglob("mine"))


@pytest.mark.parametrize("workers", [1, 2])
def test_it_predicts_as_a_numeric_user_and_stops_cleanly(image, models, workers):
    model = Model.load(models / "mine")
    with serving_from(image, models, "/models", "--workers", workers) as (server, first):
        assert first.uids().real == int(image.config["User"].partition(":")[0]) > 0
        assert os.statvfs(f"/proc/{first.pid}/root").f_flag & os.ST_RDONLY
        reply = server.post("/predict", model.info.example).json()
    assert reply["predictions"] == model.predict(model.info.example["inputs"]).predictions.tolist()
    assert server.process.returncode == 0


def test_it_takes_text_with_no_client_for_the_hub(image, queues):
    assert "huggingface_hub" not in image.packages()
    with serving_from(image, queues, "/models") as (server, _):
        assert server.post("/predict", {"inputs": ["refund my invoice"]}).json()["predictions"] == ["billing"]


def test_the_health_check_passes_only_while_it_serves(image, models):
    form, *check = image.config["Healthcheck"]["Test"]
    assert form == "CMD"
    with serving_from(image, models) as (server, _):
        command = image.command(check, models, DROPNECK_HTTP_PORT=server.port)
        assert run(command).returncode == 0
    assert run(command).returncode == 1


def test_it_does_not_start_without_a_key(image, models):
    result = run(image.command([*image.config["Entrypoint"], *image.config["Cmd"]], models, offline=True))
    assert result.returncode == 2
    assert "DROPNECK_API_KEY" in result.stderr


@pytest.mark.large
def test_the_gpu_image_has_every_cuda_library_but_the_driver(built, models):
    provider = "/opt/dropneck/lib/*/site-packages/onnxruntime/capi/libonnxruntime_providers_cuda.so"
    needed = run(built("gpu").command(["sh", "-c", f"ldd {provider}"], models)).stdout.splitlines()
    assert any("libcudart" in line for line in needed)
    assert {line.split()[0] for line in needed if "not found" in line} <= {"libcuda.so.1"}


@pytest.mark.large
def test_the_gpu_image_does_not_fall_back_to_the_cpu(built, models):
    serve = ["dropneck", "serve", "--host=127.0.0.1", "--port=0"]
    result = run(built("gpu").command(serve, models, offline=True, CUDA_VISIBLE_DEVICES=""))
    assert result.returncode == 1
    assert "CUDA" in result.stderr


@pytest.mark.large
def test_the_training_image_writes_a_model_as_the_user_it_is_given(built, csv_file, tmp_path):
    image = built("train")
    shutil.copy(csv_file, tmp_path)
    os.chown(tmp_path, 1234, 1234)
    argv = [*image.config["Entrypoint"], *train_arguments(csv_file.name, "models/mine")]
    result = run(image.command(argv, tmp_path, at="/work", mode="rw", user="1234:1234", offline=True))
    assert result.returncode == 0, result.stderr
    assert Model.load(tmp_path / "models" / "mine").kept_columns == [MARKUP, QUOTED]
    assert (tmp_path / "models" / "mine").stat().st_uid == 1234
