import errno
import os
import shutil
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import Mock

import pytest

from dropneck import Model
from dropneck.engine import metrics, repository
from tests.server.process import DEMOS, eventually, failure_of, serving

WINE, DIGITS = Model.load(DEMOS / "wine"), Model.load(DEMOS / "digits")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    shutil.copytree(DEMOS / "wine", folder / "stays")
    return folder


@pytest.fixture(scope="module")
def watched(folder):
    with serving(folder) as server, steady_requests(server):
        yield server


@contextmanager
def steady_requests(server):
    """Whatever happens in the folder, the model that stays must answer every one."""
    done = threading.Event()

    def ask():
        statuses = set()
        while not done.wait(0.005):
            statuses.add(server.post("/predict", {**WINE.info.example, "model": "stays"}).status_code)
        return statuses

    with ThreadPoolExecutor() as pool:
        asking = pool.submit(ask)
        try:
            yield
        finally:
            done.set()
    assert asking.result() == {200}


def id_of(server, name):
    return server.get(f"/models/{name}").json().get("model_id")


def test_a_model_is_added_replaced_and_removed_without_a_restart(watched, folder):
    shutil.copytree(DEMOS / "wine", folder / "comes")
    eventually(lambda: id_of(watched, "comes") == WINE.model_id)

    shutil.rmtree(folder / "comes")
    shutil.copytree(DEMOS / "digits", folder / "comes")
    seen = set()
    eventually(lambda: seen.add(id_of(watched, "comes")) or DIGITS.model_id in seen)
    assert None not in seen
    assert watched.post("/predict", {**WINE.info.example, "model": "comes"}).status_code == 409

    shutil.rmtree(folder / "comes")
    eventually(lambda: watched.get("/models/comes").status_code == 404)
    assert watched.post("/encode", DIGITS.info.example).status_code == 409


def test_a_half_copied_model_leaves_the_old_one_serving_and_loads_once_whole(watched, folder):
    shutil.copytree(DEMOS / "wine", folder / ".staged")
    (folder / ".staged").rename(folder / "slow")
    eventually(lambda: id_of(watched, "slow"))

    for name, content in DIGITS.files.items():
        (folder / "slow" / name).write_bytes(content[:100] if name == "encoder.onnx" else content)
    eventually(
        lambda: [each for each in watched.events("model incomplete") if "half copied" in each["cause"]]
    )
    assert watched.post("/predict", {**WINE.info.example, "model": "slow"}).status_code == 200

    (folder / "slow/encoder.onnx").write_bytes(DIGITS.files["encoder.onnx"])
    eventually(lambda: id_of(watched, "slow") == DIGITS.model_id)
    assert watched.metric("dropneck_model_loads_total", model="slow", result="failed") == 0


def test_two_versions_serve_side_by_side_and_codes_find_theirs(watched, folder, zoo):
    for version, source in [("v1", "churn"), ("v2", "pixels")]:
        (folder / version).symlink_to(zoo / source)
    eventually(lambda: id_of(watched, "v1") and id_of(watched, "v2"))
    for version in ("v1", "v2"):
        encoded = watched.post("/encode", watched.get(f"/models/{version}").json()["example"]).json()
        del encoded["model"]
        assert watched.post("/predict", encoded).json()["model"] == version


def test_hidden_folders_and_other_things_are_not_models(watched, folder):
    shutil.copytree(DEMOS / "wine", folder / ".partial")
    (folder / "lost+found").mkdir()
    (folder / "README").write_text("not a model")
    (folder / "loop").symlink_to(folder / "loop")
    (folder / "zz").symlink_to(DEMOS / "wine")
    eventually(lambda: id_of(watched, "zz"))
    mentioned = {
        each["model"] for name in ("model loaded", "model incomplete") for each in watched.events(name)
    }
    assert not mentioned & {".partial", "lost+found", "README", "loop"}


def test_a_single_model_needs_no_name_and_follows_a_swapped_symlink(tmp_path):
    (tmp_path / "current").symlink_to(DEMOS / "wine")
    with serving(tmp_path / "current") as server:
        assert server.post("/encode", {"inputs": WINE.info.example["inputs"]}).json()["model"] == "current"
        (tmp_path / "next").symlink_to(DEMOS / "digits")
        (tmp_path / "next").replace(tmp_path / "current")
        eventually(lambda: id_of(server, "current") == DIGITS.model_id)

        (tmp_path / "current").unlink()
        eventually(lambda: server.get("/health/ready").status_code == 503)
        assert server.get("/health/live").status_code == 200


def test_a_broken_model_stops_the_start_only_if_it_is_all_there_is(tmp_path):
    shutil.copytree(DEMOS / "wine", tmp_path / "broken")
    (tmp_path / "broken/decoder.onnx").write_bytes(b"")
    assert "decoder.onnx does not match its hash" in failure_of(tmp_path)
    shutil.copytree(DEMOS / "wine", tmp_path / "whole")
    with serving(tmp_path) as server:
        assert [each["name"] for each in server.get("/models").json()["models"]] == ["whole"]


def loaded_from(folder):
    models = repository.Repository(repository.ModelPath.at(folder), "cpu", threads=1)
    assert models.refresh() == []
    return models


@pytest.mark.parametrize("code", [errno.EACCES, errno.EIO, errno.ESTALE])
@pytest.mark.parametrize("served", [".", "wine"])
def test_a_folder_that_cannot_be_read_is_no_removal(tmp_path, monkeypatch, code, served):
    """Permissions do not stop root, so the errors are raised in the file system's place."""
    shutil.copytree(DEMOS / "wine", tmp_path / "wine")
    models, stat = loaded_from(tmp_path / served), Path.stat

    def unreadable(path, **options):
        if path.parent.name == "wine":
            raise OSError(code, os.strerror(code))
        return stat(path, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "stat", unreadable)
        patch.setattr(Path, "read_bytes", unreadable)
        assert [len(models.refresh()) for _ in range(5)] == [1, 0, 0, 0, 0]
    assert list(models.models) == ["wine"]
    assert models.refresh() == []


def test_a_load_that_failed_for_a_passing_cause_is_tried_again(tmp_path, monkeypatch):
    (tmp_path / "first").symlink_to(DEMOS / "wine")
    models = loaded_from(tmp_path)
    (tmp_path / "second").symlink_to(DEMOS / "wine")
    with monkeypatch.context() as patch:
        patch.setattr(repository, "_SETTLE_SECONDS", 0)
        patch.setattr(Path, "read_bytes", Mock(side_effect=OSError("too many open files")))
        assert "too many open files" in str(models.refresh()[0])
    assert (models.refresh(), list(models.models)) == ([], ["first", "second"])


def test_a_failure_is_counted_only_once_the_folder_has_stopped_changing(tmp_path, monkeypatch):
    def failures():
        labels = {"model": "copied", "result": "failed"}
        return metrics.registry.get_sample_value("dropneck_model_loads_total", labels)

    monkeypatch.setattr(repository, "_SETTLE_SECONDS", 0)
    models, folder = loaded_from(tmp_path), tmp_path / "copied"
    folder.mkdir()
    for name in ("manifest.json", "encoder.onnx"):
        (folder / name).write_bytes(WINE.files[name])
        assert "is missing" in str(models.refresh()[0])
    assert failures() == 0
    assert "decoder.onnx is missing" in str(models.refresh()[0])
    assert failures() == 1


def test_a_wrong_path_is_named(tmp_path):
    assert "is not a folder" in failure_of(tmp_path / "typo")


def test_a_replaced_model_is_freed_at_once_and_its_memory_given_back(tmp_path, monkeypatch):
    (tmp_path / "current").symlink_to(DEMOS / "wine")
    monkeypatch.setattr(repository.heap, "trim", trim := Mock())
    models = repository.Repository(repository.ModelPath.at(tmp_path), "cpu", threads=1).open()
    old = weakref.ref(models.named("current").runtime)
    (tmp_path / ".next").symlink_to(DEMOS / "digits")
    trim.reset_mock()
    (tmp_path / ".next").replace(tmp_path / "current")
    eventually(lambda: trim.called)
    models.close()
    assert old() is None
