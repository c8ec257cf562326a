"""The memory of one worker that serves text models, at the start and after reloads.

python -m benchmarks.serving.memory [EMBEDDER ...]
"""

import shutil
import sys
import time
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import pandas as pd

from benchmarks.serving.process import Server, dropneck_command, free_port, running
from dropneck_training import train

_EMBEDDERS = (
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
)
_TICKETS = Path(__file__).parents[2] / "training/examples/tickets.csv"
_MODELS = 5
_LOAD_SECONDS = 60


def main() -> None:
    print("| Embedder | Its files | One model | Five models | After five reloads | Peak |")
    print("|---|---:|---:|---:|---:|---:|")
    for embedder in sys.argv[1:] or _EMBEDDERS:
        with TemporaryDirectory() as folder:
            figures = _measure(embedder, Path(folder))
        print(
            f"| {embedder.rpartition('/')[2]} |", " | ".join(f"{each / 2**20:,.0f}" for each in figures), "|"
        )


def _measure(embedder: str, folder: Path) -> list[int]:
    """In bytes. Each figure is read after every model has answered all the tickets."""
    ids, served, port = _train(embedder, folder), folder / "served", free_port()
    shutil.copytree(folder / "0", served / "model0")
    figures = [sum((folder / "0" / name).stat().st_size for name in ("embedder.onnx", "tokenizer.json"))]
    with running(dropneck_command(served, port), port) as server:
        _ask(server, "model0", ids[0])
        figures.append(_status(server, "VmRSS"))
        for at in range(1, _MODELS):
            shutil.copytree(folder / str(at), served / f"model{at}")
            _ask(server, f"model{at}", ids[at])
        figures.append(_status(server, "VmRSS"))
        for at in (*range(1, _MODELS), 0):
            shutil.copytree(folder / str(at), served / "model0", dirs_exist_ok=True)
            _ask(server, "model0", ids[at])
        return [*figures, _status(server, "VmRSS"), _status(server, "VmHWM")]


def _train(embedder: str, folder: Path) -> list[str]:
    """Models that differ in their seed. Returns their ids."""
    options = {"text": "body", "target": "queue", "bytes": 4, "embedder": embedder}
    ids = []
    with warnings.catch_warnings(action="ignore"):
        for seed in range(_MODELS):
            ids.append(train(_TICKETS, seed=seed, out=folder / str(seed), report=False, **options).model_id)
            options = {"like": folder / "0"}
    return ids


def _ask(server: Server, name: str, model_id: str) -> None:
    """Once the server has loaded that version."""
    body = {"model": name, "model_id": model_id, "inputs": pd.read_csv(_TICKETS).body.tolist()}
    deadline = time.monotonic() + _LOAD_SECONDS
    while (reply := httpx.post(f"{server.url}/predict", json=body, timeout=_LOAD_SECONDS)).is_error:
        if time.monotonic() > deadline:
            reply.raise_for_status()
        time.sleep(0.2)


def _status(server: Server, field: str) -> int:
    lines = Path(f"/proc/{server.process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(f"{field}:"))


if __name__ == "__main__":
    main()
