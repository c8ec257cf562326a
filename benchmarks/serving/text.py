"""Texts a second on one core, beside Infinity and fastembed, all with all-MiniLM-L6-v2 in float32.

python -m benchmarks.serving.text DATA_FOLDER
"""

import argparse
import json
import os
import shutil
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import numpy as np
import pandas as pd
from huggingface_hub import hf_hub_download, snapshot_download

from benchmarks.quality.frame import show_table
from benchmarks.serving.contenders import DROPNECK, Contender
from benchmarks.serving.load import Timing, Workload, best, median, run_wrk
from benchmarks.serving.process import LOAD_CORE, Server
from benchmarks.serving.turns import Servers, take_turns
from dropneck import Model
from dropneck.train_options import EMBEDDER
from dropneck_training import train

PATH, NAME = "/v1/embeddings", "minilm"
WORKLOADS = {
    "1": Workload("1 connection", 1, 1, seconds=2),
    "32": Workload("32 connections", 1, 32, seconds=4),
}
CONTENDERS = [
    Contender(DROPNECK),
    Contender("fastembed 0.10.1", settings=("async", "thread")),
    Contender("Infinity 0.0.78", settings=("optimum 4", "optimum 8", "optimum 32", "torch 8")),
]


@dataclass(frozen=True)
class TextCase:
    """Requests take the texts in turn. A reply to the first must have `least_cosine` with its `vector`."""

    texts: list[str]
    vector: np.ndarray
    least_cosine: float
    workload: Workload

    def check(self, server: Server) -> int:
        reply = httpx.post(server.url + PATH, json={"model": NAME, "input": self.texts[:1]}, timeout=60)
        found = reply.raise_for_status().json()["data"][0]["embedding"]
        assert np.dot(found, self.vector) >= self.least_cosine, "it gives another vector"
        time.sleep(0.3)  # for the requests that wrk left behind, which a batching server may answer later
        return len(reply.content)

    def time(self, server: Server) -> Timing:
        bodies = [json.dumps({"model": NAME, "input": [text]}).encode() for text in self.texts]
        return run_wrk(server.url + PATH, bodies, "application/json", self.check(server), self.workload)


def peers_folder(folder: Path) -> Path:
    """The model's own files, and their usual ONNX export with its attention fused.

    Infinity would fuse it itself, but that step fails with the release of Optimum that it installs.
    """
    from onnxruntime.transformers.optimizer import optimize_model  # after dropneck turns its telemetry off

    shutil.copytree(snapshot_download(EMBEDDER, allow_patterns=["*.json", "*.txt", "*.safetensors"]), folder)
    fused = optimize_model(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), "bert", 12, 384)
    assert fused.get_fused_operator_statistics()["Attention"] == 6
    fused.save_model_to_file(str(folder / "model.onnx"))
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer | {"padding": None}))  # or all get 128 tokens
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of data sets")
    parser.add_argument("--rounds", type=int, default=5, help="turns for each server; the median counts")
    parser.add_argument("--environments", type=Path, default=Path(".venv-peers"))
    parser.add_argument("--out", type=Path, default=Path("build/benchmarks"), help="keeps the trained model")
    options = parser.parse_args()
    texts = pd.read_csv(options.data / "banking77-test.csv").text.sample(frac=1, random_state=0).tolist()
    if not (ours := options.out.absolute() / NAME).exists():
        train(
            options.data / "banking77-train.csv",
            text="text",
            task="similarity",
            bytes=16,
            out=ours,
            report=False,
        )
    model = Model.load(ours)
    vector = model.queries(texts[:1])[0]
    for contender in CONTENDERS:
        contender.install(options.environments)
    os.sched_setaffinity(0, [LOAD_CORE])
    with TemporaryDirectory() as scratch, ExitStack() as stack:
        theirs, servers, entries = peers_folder(Path(scratch, NAME)), Servers(stack, options.environments), {}
        for each in CONTENDERS:
            folder, least = (ours, 0.8) if each.name == DROPNECK else (theirs, 0.9999)
            cases = {name: TextCase(texts, vector, least, workload) for name, workload in WORKLOADS.items()}
            entries[each.name] = [servers.start(each, folder, setting, cases) for setting in each.settings]
        for name in WORKLOADS:
            take_turns([(entry, name) for own in entries.values() for entry in own], options.rounds)
    for name, workload in WORKLOADS.items():
        timings = {entry.name: median(entry.runs[name]) for own in entries.values() for entry in own}
        own, *peers = timings.values()
        show_table(
            (workload.title, "Texts a second", "p50, ms", "p99, ms", "Failed"),
            (
                (name, f"{t.rows_per_second:.0f}", f"{t.p50_ms:.1f}", f"{t.p99_ms:.1f}", t.failed)
                for name, t in timings.items()
            ),
        )
        rival = best(peers)
        speed, tail = own.rows_per_second / rival.rows_per_second, own.p99_ms / rival.p99_ms
        print(f"dropneck ÷ the best peer: {speed:.2f} of the texts a second, and {tail:.2f} of the p99\n")


if __name__ == "__main__":
    main()
