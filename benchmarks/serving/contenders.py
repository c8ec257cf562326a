"""The servers under test: what to install for each, and how to start it."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.serving import dialects
from benchmarks.serving.dialects import Dialect
from benchmarks.serving.process import Server, dropneck_command, free_port, running

DROPNECK, TEXTBOOK = "dropneck", "Textbook FastAPI"
TUNED = "mosec + orjson"
"""Not one of mosec's settings, but a rewrite of its JSON that a determined user could make."""

_APPS = Path(__file__).parent / "peers"
_LOCKS = Path(__file__).parents[2] / "requirements" / "peers"
_NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1", "BENTOML_DO_NOT_TRACK": "true", "DO_NOT_TRACK": "1"}


@dataclass(frozen=True)
class Contender:
    name: str
    json: Dialect | None = None
    binary: Dialect | None = None
    settings: tuple[str, ...] = ("plain",)

    @property
    def key(self) -> str:
        return self.name.split()[0].lower()

    @property
    def lock(self) -> Path:
        """Absent for a server that runs in the benchmark's own environment."""
        return _LOCKS / f"{self.key}.txt"

    def install(self, environments: Path) -> None:
        """Each in an environment of its own. The lock is complete, so pip has nothing to resolve."""
        marker = environments / self.key / "installed.txt"
        if self.lock.exists() and not (marker.exists() and marker.read_text() == self.lock.read_text()):
            subprocess.run([sys.executable, "-m", "venv", "--clear", marker.parent], check=True)
            install = [marker.parent / "bin/pip", "install", "--quiet", "--no-deps"]
            subprocess.run([*install, "--requirement", self.lock], check=True)
            marker.write_text(self.lock.read_text())

    @contextmanager
    def serving(self, model: Path, setting: str, environments: Path) -> Iterator[Server]:
        port = free_port()
        python = environments.absolute() / self.key / "bin/python" if self.lock.exists() else sys.executable
        peer = [str(python), str(_APPS / f"{self.key}_app.py")]
        with TemporaryDirectory() as scratch:
            variables = {
                "BENCHMARK_PORT": str(port),
                "BENCHMARK_SETTING": setting,
                "BENCHMARK_MODEL": str(model),
                "BENCHMARK_SCRATCH": scratch,
                "BENTOML_HOME": scratch,
            }
            command = dropneck_command(model, port) if self.name == DROPNECK else peer
            with running(command, port, {**os.environ, **_NO_TELEMETRY, **variables}) as server:
                yield server


_BOTH = ("plain", "batching")
_KSERVE_PATH = "/v1/models/encoder:predict"
_ENCODE, _BINARY = dialects.json_lists("/encode"), dialects.raw_floats("/binary")

CONTENDERS = [
    Contender(DROPNECK, _ENCODE, dialects.npy("/encode")),
    Contender(TEXTBOOK, _ENCODE),
    Contender(
        "KServe 0.21.0",
        dialects.json_lists(_KSERVE_PATH),
        dialects.raw_floats(_KSERVE_PATH, "application/x-float32"),
    ),
    Contender("mosec 0.9.8", _ENCODE, _BINARY, _BOTH),
    Contender(TUNED, _ENCODE, None, ("orjson", "orjson batching")),
    Contender("MLServer 1.7.1", dialects.v2_json("/v2/models/encoder/infer"), None, _BOTH),
    Contender("BentoML 1.4.40", _ENCODE, _BINARY, _BOTH),
    Contender("LitServe 0.2.19", dialects.json_lists("/encode", dialects.OCTETS), _BINARY, _BOTH),
]
