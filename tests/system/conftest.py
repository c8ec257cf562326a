"""Tests that need a package index, root, or programs beyond Python. `.ci/run` installs those."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.server.process import DROPNECK
from tests.system.table import train, write_table

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def clients_python():
    """Runs other projects' clients. KServe pins older libraries than dropneck's, so they live apart."""
    folder, lock = ROOT / ".venv-clients", ROOT / "requirements/clients.txt"
    marker = folder / "installed.txt"
    if not marker.exists() or marker.read_text() != lock.read_text():
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        # Most of their modules are never imported, so compiling them all would only take time.
        install = ["install", "--quiet", "--no-compile", "--requirement", lock]
        subprocess.run([folder / "bin/pip", *install], check=True)
        marker.write_text(lock.read_text())
    return folder / "bin/python"


@pytest.fixture(scope="session")
def services():
    """The Compose file's services, as Compose itself resolves them."""
    command = ["docker-compose", "--profile=*", "config", "--format=json"]
    return json.loads(subprocess.check_output(command, cwd=ROOT))["services"]


@pytest.fixture(scope="session")
def csv_file(tmp_path_factory):
    return write_table(tmp_path_factory.mktemp("table") / "table.csv")


@pytest.fixture(scope="session")
def own_model(tmp_path_factory, csv_file):
    """A user's model, which keeps the columns with awkward names."""
    folder = tmp_path_factory.mktemp("models") / "mine"
    train(DROPNECK, csv_file, folder)
    return folder


@pytest.fixture(scope="session")
def checkout(tmp_path_factory, own_model):
    """The working tree as a repository of its own, after a user has trained into models/."""
    folder = tmp_path_factory.mktemp("checkout")
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for step in (["init", "--quiet"], ["add", "."], ["commit", "--quiet", "--message=Copy"]):
        subprocess.run([*git, *step], cwd=folder, check=True)
    shutil.copytree(own_model, folder / "models" / own_model.name, dirs_exist_ok=True)
    return folder
