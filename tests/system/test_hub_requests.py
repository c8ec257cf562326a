"""What loading an embedder asks of the hub, as a small hub on loopback sees it."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import PurePosixPath
from threading import Thread
from urllib.parse import urlsplit

import pytest
import torch
from safetensors.torch import load_file

NAME, COMMIT = "acme/tiny", "c0ffee" + "0" * 34
EXPORT = """
import sys
from dropneck_training.embedders.text import export_embedder
print(export_embedder(sys.argv[1], "body", None, False).record.model_dump_json())
"""


class Repository(BaseHTTPRequestHandler):
    """It lists no commits. A conversion asks for those first, and so could never leave this server."""

    def do_GET(self):
        path, folder = urlsplit(self.path).path, self.server.folder
        self.server.paths.append(path)
        file = folder / path.partition("/resolve/")[2].partition("/")[2]
        if path in (f"/api/models/{NAME}", f"/api/models/{NAME}/revision/main"):
            status, body = 200, json.dumps({"id": NAME, "sha": COMMIT, "private": False}).encode()
        else:
            status, body = (200, file.read_bytes()) if file.is_file() else (404, b"")
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("X-Repo-Commit", COMMIT)
        if status == 404:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.end_headers()
        if self.command == "GET":
            self.server.downloads.append(file.name)
            self.wfile.write(body)

    def do_HEAD(self):
        self.do_GET()


@pytest.fixture
def hub(embedder, tmp_path):
    """Its one model has no safetensors file, which is when transformers asks for a conversion."""
    folder = shutil.copytree(embedder, tmp_path / "disk" / NAME)
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    (folder / "README.md").write_text("---\nlicense: mit\n---\n")
    with ThreadingHTTPServer(("127.0.0.1", 0), Repository) as server:
        server.folder, server.paths, server.downloads = folder, [], []
        Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def exported(hub, working_folder, **settings):
    """In a process of its own, since the hub's address is read on import."""
    variables = {
        name: value for name, value in os.environ.items() if not name.startswith(("HF_", "DISABLE_"))
    }
    variables |= {
        "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
        "HF_HOME": str(working_folder / "cache"),
        "no_proxy": "127.0.0.1",
        **settings,
    }
    command = [sys.executable, "-c", EXPORT, NAME]
    return json.loads(subprocess.check_output(command, env=variables, cwd=working_folder, timeout=300))


def test_no_conversion_is_asked_for_and_the_revision_and_licence_are_stored(hub, tmp_path):
    record = exported(hub, tmp_path)
    assert (record["revision"], record["licence"]) == (COMMIT, "mit")
    assert f"/{NAME}/resolve/{COMMIT}/pytorch_model.bin" in hub.paths
    assert not [path for path in hub.paths if "/commits" in path]


def test_the_name_of_a_folder_is_not_sent_to_the_hub(hub, tmp_path):
    record = exported(hub, tmp_path / "disk")
    assert (record["revision"], record["licence"]) == (None, "mit")
    assert hub.paths == []


def test_composes_training_job_downloads_an_embedder_once(services, hub, tmp_path):
    """With no engine, a folder stands in for the job's writable volume, and each run gets a new home."""
    job = services["train"]
    assert ("network_mode" in job, list(job["networks"])) == (False, ["default"])
    (volume,) = [each for each in job["volumes"] if not each.get("read_only")]
    cache = PurePosixPath(job["environment"]["HF_HOME"]).relative_to(volume["target"])
    assert cache.parts[0].startswith("."), "the server would take the cache for a model"
    for run in ("first", "second"):
        (home := tmp_path / run).mkdir()
        record = exported(hub, home, HOME=str(home), HF_HOME=str(tmp_path / "volume" / cache))
        assert record["revision"] == COMMIT
        assert hub.downloads.count("pytorch_model.bin") == 1
