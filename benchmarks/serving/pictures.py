"""Pictures a second over HTTP on one core: dropneck's classifiers beside FastAPI with transformers.

python -m benchmarks.serving.pictures DATA_FOLDER MODEL_FOLDER...

The models are those that `benchmarks.quality.pictures` keeps. The peer only embeds, which favours it.
"""

import argparse
import io
import os
import zipfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import httpx
import numpy as np
from huggingface_hub import snapshot_download
from PIL import Image

from benchmarks.quality.frame import show_table
from benchmarks.serving.contenders import DROPNECK, Contender
from benchmarks.serving.load import Timing, Workload, median, run_wrk
from benchmarks.serving.process import LOAD_CORE, Server
from benchmarks.serving.turns import Servers, take_turns
from dropneck import Model
from dropneck.train_options import PICTURE_EMBEDDER

WORKLOADS = {
    "busy": Workload("Small JPEGs, 8 connections", 1, 8, seconds=6),
    "alone": Workload("Small JPEGs, 1 connection", 1, 1, seconds=3),
    "large": Workload("12-megapixel JPEGs, 1 connection", 1, 1, seconds=4),
}
PEER = Contender(
    "transformers", settings=("float32", "float32 batching", "bfloat16", "bfloat16 batching", "int8")
)


@dataclass(frozen=True)
class PictureCase:
    """Each request's body is one file. `is_right` judges the reply to the first."""

    files: list[bytes]
    is_right: Callable[[bytes, dict], bool]
    workload: Workload

    def check(self, server: Server) -> int:
        url, headers = f"{server.url}/predict", {"content-type": "image/jpeg"}
        reply = httpx.post(url, content=self.files[0], headers=headers, timeout=60, trust_env=False)
        assert self.is_right(self.files[0], reply.raise_for_status().json())
        return 0  # a reply may have any length, since a few pictures get a warning

    def time(self, server: Server) -> Timing:
        return run_wrk(f"{server.url}/predict", self.files, "image/jpeg", self.check(server), self.workload)


def enlarged(file: bytes) -> bytes:
    """With a sensor's noise, so that the file is as large as a phone's."""
    pixels = np.asarray(Image.open(io.BytesIO(file)).resize((4000, 3000)))
    noisy = (pixels + np.random.default_rng(0).normal(0, 4, (3000, 4000, 1))).clip(0, 255).astype(np.uint8)
    Image.fromarray(noisy).save(large := io.BytesIO(), "JPEG", quality=92)
    return large.getvalue()


def like_python(folder: Path) -> Callable[[bytes, dict], bool]:
    model = Model.load(folder)
    return lambda file, reply: np.allclose(
        reply["probabilities"], model.predict([file]).probabilities, atol=1e-5
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of data sets")
    parser.add_argument("models", type=Path, nargs="+", help="model folders, each with a name of its own")
    parser.add_argument("--rounds", type=int, default=3, help="turns for each server; the median counts")
    options = parser.parse_args()
    with zipfile.ZipFile(options.data / "flowers.zip") as flowers:
        small = [flowers.read(name) for name in flowers.namelist() if name.endswith(".jpg")][::5]
    files = {"busy": small, "alone": small, "large": list(map(enlarged, small[:3]))}

    def cases(is_right: Callable[[bytes, dict], bool]) -> dict[str, PictureCase]:
        return {name: PictureCase(files[name], is_right, each) for name, each in WORKLOADS.items()}

    weights = Path(snapshot_download(PICTURE_EMBEDDER, allow_patterns=["*.json", "*.safetensors"]))
    os.sched_setaffinity(0, [LOAD_CORE])
    with ExitStack() as stack:
        servers = Servers(stack, Path())
        ours = [
            servers.start(Contender(DROPNECK), each.absolute(), each.name, cases(like_python(each)))
            for each in options.models
        ]
        embeds = cases(lambda file, reply: len(reply["embedding"]) == 384)
        peers = [servers.start(PEER, weights, setting, embeds) for setting in PEER.settings]
        take_turns([(entry, name) for entry in (*ours, *peers) for name in WORKLOADS], options.rounds)
    for name, workload in WORKLOADS.items():
        found = {entry.name: median(entry.runs[name]) for entry in (*ours, *peers)}
        show_table(
            (workload.title, "Pictures a second", "p50, ms", "Failed"),
            (
                (key, f"{each.rows_per_second:.1f}", f"{each.p50_ms:.0f}", each.failed)
                for key, each in found.items()
            ),
        )
        for title, precision in {"float32": "(float32", "any precision": "("}.items():
            best = max(found[each.name].rows_per_second for each in peers if precision in each.name)
            for each in ours:
                print(
                    f"{each.name} ÷ the best peer in {title}: {found[each.name].rows_per_second / best:.2f}"
                )
        print()


if __name__ == "__main__":
    main()
