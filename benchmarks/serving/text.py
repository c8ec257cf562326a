"""Texts a second over HTTP on one core: dropneck's banking77 classifiers beside Infinity and fastembed.

python -m benchmarks.serving.text DATA_FOLDER MODEL_FOLDER...

dropneck answers /predict with each of the models, such as those that `benchmarks.quality.text` keeps.
The peers only embed, with all-MiniLM-L6-v2 in float32 or int8. That favours them, since a classifier
would still have to run.
"""

import argparse
import json
import os
import shutil
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict, dataclass, fields
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import ClassVar

import httpx
import numpy as np
from huggingface_hub import hf_hub_download, snapshot_download

from benchmarks.quality.frame import Figures, Ledger, show_table
from benchmarks.quality.peer_classifiers import embed_afresh
from benchmarks.quality.text_sets import banking77
from benchmarks.serving.contenders import DROPNECK, Contender
from benchmarks.serving.load import Timing, Workload, best, median, run_wrk
from benchmarks.serving.process import LOAD_CORE, Server
from benchmarks.serving.turns import Entry, Servers, take_turns
from dropneck import Model, Predictions
from dropneck.train_options import EMBEDDER

WORKLOADS = {
    "32": Workload("32 connections", 1, 32, seconds=3),
    "1": Workload("1 connection", 1, 1, seconds=1),
}
PEERS = [
    Contender("fastembed 0.10.1", settings=("async float32", "thread float32", "async int8", "thread int8")),
    Contender(
        "Infinity 0.0.78",
        settings=(
            "optimum 4 float32",
            "optimum 8 float32",
            "optimum 32 float32",
            "torch 8 float32",
            "optimum 4 int8",
            "optimum 8 int8",
            "optimum 32 int8",
        ),
    ),
]
"""The last word of a setting is the precision of the embedder that the peer is given."""
LEAST_COSINE = {"float32": 0.9999, "int8": 0.9}
CHECKED_TEXTS = 8


@dataclass(frozen=True)
class Classifying:
    """A reply must hold the class and the probabilities that the model gives in Python."""

    path: ClassVar[str] = "/predict"
    expected: Predictions

    def body(self, text: str) -> dict:
        return {"inputs": [text]}

    def verify(self, row: int, reply: dict) -> None:
        assert reply["predictions"] == [self.expected.predictions[row]], "it gives another class"
        np.testing.assert_allclose(reply["probabilities"][0], self.expected.probabilities[row], atol=1e-5)


@dataclass(frozen=True)
class Embedding:
    """A reply must be near sentence-transformers' vector of its text, and nearer to it than to the others."""

    path: ClassVar[str] = "/v1/embeddings"
    expected: np.ndarray
    least_cosine: float

    def body(self, text: str) -> dict:
        return {"model": "minilm", "input": [text]}

    def verify(self, row: int, reply: dict) -> None:
        vector = reply["data"][0]["embedding"]
        cosines = self.expected @ vector / np.linalg.norm(vector)
        assert cosines.argmax() == row, "it gives the vector of another text"
        assert cosines[row] >= self.least_cosine, f"its vector has a cosine of only {cosines[row]:.4f}"


@dataclass(frozen=True)
class TextCase:
    """Each request holds one text, and the requests take the texts in turn."""

    texts: list[str]
    route: Classifying | Embedding
    workload: Workload

    def check(self, server: Server) -> int:
        """Verify the replies to the first few texts, and return the usual length of a reply.

        The requests go out together, so that a server that batches them has to keep them apart.
        """
        with httpx.Client(base_url=server.url, timeout=60, trust_env=False) as client:

            def ask(text: str) -> httpx.Response:
                return client.post(self.route.path, json=self.route.body(text)).raise_for_status()

            with ThreadPoolExecutor(CHECKED_TEXTS) as pool:
                replies = list(pool.map(ask, self.texts[:CHECKED_TEXTS]))
        for row, reply in enumerate(replies):
            self.route.verify(row, reply.json())
        time.sleep(0.2)  # for the requests that wrk left behind, which a batching server may answer later
        return int(np.median([len(reply.content) for reply in replies]))

    def time(self, server: Server) -> Timing:
        bodies = [json.dumps(self.route.body(text)).encode() for text in self.texts]
        url = server.url + self.route.path
        return run_wrk(url, bodies, "application/json", self.check(server), self.workload)


def cases_of(texts: list[str], route: Classifying | Embedding) -> dict[str, TextCase]:
    return {name: TextCase(texts, route, workload) for name, workload in WORKLOADS.items()}


def peers_folders(scratch: Path) -> dict[str, Path]:
    """By precision: the model's own files, and their usual ONNX export with its attention fused.

    Infinity would fuse it itself, but that step fails with the release of Optimum that it installs.
    The int8 graph is the fused one after onnxruntime's dynamic quantisation.
    """
    # These come after dropneck has turned onnxruntime's telemetry off.
    from onnx import TensorProto
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    exact, quantised = scratch / "float32", scratch / "int8"
    shutil.copytree(snapshot_download(EMBEDDER, allow_patterns=["*.json", "*.txt", "*.safetensors"]), exact)
    tokenizer = json.loads((exact / "tokenizer.json").read_text())
    tokenizer["padding"] = None  # or every text is padded to 128 tokens
    (exact / "tokenizer.json").write_text(json.dumps(tokenizer))
    shutil.copytree(exact, quantised)
    fused = optimize_model(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), "bert", 12, 384)
    assert fused.get_fused_operator_statistics()["Attention"] == 6
    fused.save_model_to_file(str(exact / "model.onnx"))
    quantize_dynamic(
        exact / "model.onnx",
        quantised / "model.onnx",
        op_types_to_quantize=["MatMul", "Attention"],
        per_channel=True,
        extra_options={"DefaultTensorType": TensorProto.FLOAT},
    )
    return {"float32": exact, "int8": quantised}


def start_ours(servers: Servers, folder: Path, texts: list[str]) -> Entry:
    route = Classifying(Model.load(folder).predict(texts[:CHECKED_TEXTS]))
    return servers.start(Contender(DROPNECK), folder.absolute(), folder.name, cases_of(texts, route))


def start_peers(servers: Servers, scratch: Path, texts: list[str]) -> Iterator[Entry]:
    folders, vectors = peers_folders(scratch), embed_afresh(texts[:CHECKED_TEXTS])
    for peer in PEERS:
        peer.install(servers.environments)
        for setting in peer.settings:
            precision = setting.split()[-1]
            cases = cases_of(texts, Embedding(vectors, LEAST_COSINE[precision]))
            yield servers.start(peer, folders[precision], setting, cases)


def measure(options: argparse.Namespace) -> Figures:
    """Every server's median timing on every workload, as "workload / server / figure"."""
    texts = banking77(options.data).test.text.sample(frac=1, random_state=0).tolist()
    os.sched_setaffinity(0, [LOAD_CORE])
    with TemporaryDirectory() as scratch, ExitStack() as stack:
        servers = Servers(stack, options.environments)
        entries = [start_ours(servers, folder, texts) for folder in options.models]
        entries += start_peers(servers, Path(scratch), texts)
        for name in WORKLOADS:
            take_turns([(entry, name) for entry in entries], options.rounds)
    return {
        f"{name} / {entry.name} / {figure}": value
        for name in WORKLOADS
        for entry in entries
        for figure, value in asdict(median(entry.runs[name])).items()
    }


def show(name: str, figures: Figures) -> None:
    servers = dict.fromkeys(key.split(" / ")[1] for key in figures if key.startswith(f"{name} / "))
    timings = {
        server: Timing(*(figures[f"{name} / {server} / {figure.name}"] for figure in fields(Timing)))
        for server in servers
    }
    show_table(
        (WORKLOADS[name].title, "Texts a second", "p50, ms", "p99, ms", "Failed"),
        (
            (server, f"{each.rows_per_second:.0f}", f"{each.p50_ms:.2f}", f"{each.p99_ms:.2f}", each.failed)
            for server, each in timings.items()
        ),
    )
    ours = {server: timings.pop(server) for server in servers if server.startswith(DROPNECK)}
    for precision in LEAST_COSINE:
        rival = best([each for server, each in timings.items() if precision in server])
        for server, own in ours.items():
            speed, tail = own.rows_per_second / rival.rows_per_second, own.p99_ms / rival.p99_ms
            print(f"{server} ÷ the best {precision} peer: {speed:.2f} in texts a second, {tail:.2f} in p99")
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of data sets")
    parser.add_argument("models", type=Path, nargs="+", help="model folders, each with a name of its own")
    parser.add_argument("--rounds", type=int, default=3, help="turns for each server; the median counts")
    parser.add_argument("--environments", type=Path, default=Path(".venv-peers"))
    parser.add_argument("--out", type=Path, default=Path("build/benchmarks"), help="for the results")
    parser.add_argument("--resume", action="store_true", help="keep the run that --out already records")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    key = "http", options.rounds, *(Model.load(folder).model_id for folder in options.models)
    figures = Ledger(options.out / "text-serving.jsonl", options.resume).run(key, partial(measure, options))
    for name in WORKLOADS:
        show(name, figures)


if __name__ == "__main__":
    main()
