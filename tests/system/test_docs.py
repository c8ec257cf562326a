"""Runs the commands and the Python of the README and the guides, in order, as a reader would."""

import getpass
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest

from tests.server.process import serving

ROOT = Path(__file__).parents[2]
PAGES = [
    "README.md",
    *(
        f"docs/{name}.md"
        for name in (
            "select",
            "findings",
            "compress",
            "extend",
            "own-network",
            "client",
            "search",
            "text",
            "pictures",
            "decisions",
            "explain",
            "scikit-learn",
            "device",
            "sensors",
            "commands",
            "methods",
            "serving",
            "http",
            "bulk",
            "curve",
        )
    ),
]
CURL = "curl --fail-with-body --retry 3 --retry-all-errors "  # a person is slower than the server's scan
SET_UP = ("make test", "pip ", "source ", "docker ")  # this environment, and the install and image tests
OTHER_CLIENTS = re.compile("langchain|llama_index|tritonclient")  # tested in an environment of their own


@pytest.fixture
def postgres(monkeypatch):
    """A server of our own, with pgvector, on a socket in a temporary folder. It does not run as root."""
    user = "nobody" if os.geteuid() == 0 else getpass.getuser()
    programs = Path(os.environ.get("DROPNECK_TEST_POSTGRES", ""))
    with tempfile.TemporaryDirectory() as folder:
        shutil.chown(folder, user)
        run = partial(subprocess.run, check=True, user=user, cwd=folder)
        run([programs / "initdb", "--pgdata=data", "--username=postgres", "--auth=trust", "--no-sync"])
        run([programs / "pg_ctl", "start", "--pgdata=data", "--log=log", f"--options=-k {folder} -h ''"])
        monkeypatch.setenv("PGHOST", folder)
        monkeypatch.setenv("PGUSER", "postgres")
        yield
        run([programs / "pg_ctl", "stop", "--pgdata=data"])


@pytest.mark.parametrize("page", PAGES)
def test_the_pages_commands_work(page, tmp_path, monkeypatch, request):
    if "psycopg" in (ROOT / page).read_text():
        request.getfixturevalue("postgres")
    for folder in ("models/wine", "models/digits", "training/examples"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    blocks = re.findall(r"^```(sh|python|c)\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)
    assert blocks
    with ExitStack() as servers:
        address = "no server has been started"
        for language, text in blocks:
            if language == "c":
                Path("main.c").write_text(text)
                continue
            steps = [text] if language == "python" else text.replace("\\\n", "").splitlines()
            for step in (step.replace("localhost:8000", address) for step in steps):
                if language == "python":
                    if not OTHER_CLIENTS.search(step):
                        subprocess.run([sys.executable, "-c", step], check=True)
                elif step.startswith(("dropneck serve", "make serve")):
                    paths = shlex.split(step, comments=True)[2:] or ["models"]
                    address = servers.enter_context(serving(*paths)).client.base_url.netloc.decode()
                elif not step.startswith(SET_UP):
                    subprocess.run(step.replace("curl ", CURL), shell=True, check=True)


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
