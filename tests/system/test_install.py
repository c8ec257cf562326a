"""Installing as a user does, in a new environment outside the checkout."""

import subprocess
import sys
import tarfile
import zipfile
from pathlib import PurePath

import pytest

from dropneck import Model
from tests.server.process import serving
from tests.system.table import MARKUP, QUOTED, train, train_arguments

DEMOS = {"digits", "wine"}


@pytest.fixture(scope="module")
def dist(checkout, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    build = [sys.executable, "-m", "build", "--sdist", "--wheel", "--outdir", folder, checkout]
    subprocess.run(build, check=True)
    return folder


def children(paths, parent):
    return {path.parent.name for path in map(PurePath, paths) if path.parent.parent.name == parent}


def test_the_wheel_and_the_sdist_hold_the_demos_and_no_other_model(dist):
    with zipfile.ZipFile(next(dist.glob("*.whl"))) as wheel, tarfile.open(next(dist.glob("*.gz"))) as sdist:
        assert children(wheel.namelist(), "demos") == DEMOS
        assert children(sdist.getnames(), "models") == DEMOS


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_serves_without_torch_and_trains_with_the_extra(
    source, dist, checkout, csv_file, queues, landscapes, scenes, tmp_path, monkeypatch
):
    # The pip that comes with Python 3.11 wants a host in the URL.
    url = next(dist.glob("*.whl")).as_uri() if source == "wheel" else f"git+file://localhost{checkout}"
    monkeypatch.chdir(tmp_path)
    subprocess.run([sys.executable, "-m", "venv", "venv"], check=True)
    install = ["venv/bin/pip", "install", "-q", "--no-compile", "-c", checkout / "requirements" / "dev.txt"]
    dropneck = ["venv/bin/dropneck"]

    subprocess.run([*install, f"dropneck @ {url}"], check=True)
    assert not list(tmp_path.glob("venv/lib/*/site-packages/torch*"))
    with serving(program=dropneck) as server:
        models = server.get("/models").json()["models"]
        assert {model["name"] for model in models} == DEMOS
        for model in models:
            assert server.post("/predict", model["example"]).json()["predictions"][0] in model["classes"]
        assert server.get("/static/index.js").status_code == 200
    refused = subprocess.run([*dropneck, "train", *train_arguments(csv_file, "mine")], capture_output=True)
    assert b"[train]" in refused.stderr
    assert b"[text]" in subprocess.run([*dropneck, "inspect", queues], capture_output=True).stderr

    subprocess.run([*install, f"dropneck[text] @ {url}"], check=True)
    assert not list(tmp_path.glob("venv/lib/*/site-packages/torch*"))
    with serving(queues, program=dropneck) as server:
        assert server.post("/predict", {"inputs": ["refund my invoice"]}).json()["predictions"] == ["billing"]

    assert b"[pictures]" in subprocess.run([*dropneck, "inspect", landscapes], capture_output=True).stderr
    subprocess.run([*install, f"dropneck[pictures] @ {url}"], check=True)
    with serving(landscapes, program=dropneck) as server:
        assert server.post("/predict", (scenes / "grass/0.png").read_bytes()).json()["predictions"] == [
            "grass"
        ]

    subprocess.run([*install, f"dropneck[train] @ {url}"], check=True)
    train(dropneck, csv_file, "mine")
    assert Model.load("mine").kept_columns == [MARKUP, QUOTED]
