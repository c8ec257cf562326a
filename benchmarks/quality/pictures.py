"""Pictures: dropneck's 8-byte codes beside logistic regression on transformers' whole embedding.

`flowers` and `stamps` score five folds, and keep the first fold's models under --out. `copies` counts the
near-copies that are found, and `memory` trains on ten times the flowers. The stamps come with Debian's
package tuxpaint-stamps-default.
"""

import shutil
import subprocess
import sys
import time
import warnings
import zipfile
from argparse import Namespace
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import torch
from PIL import Image, ImageEnhance, ImageOps
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import StratifiedGroupKFold
from transformers import AutoImageProcessor, AutoModel

from benchmarks.quality.frame import arguments, show_table
from dropneck.model.pictures import as_file
from dropneck.train_options import PICTURE_EMBEDDER
from dropneck_training import train
from dropneck_training.data.near_copies import near_copies
from dropneck_training.embedders.vision import export_vision

PEER = "logistic regression on the whole embedding"
MIN_STAMPS = 25
EDITS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "saved again": lambda image: image,
    "halved": lambda image: image.reduce(2),
    "mirrored": ImageOps.mirror,
    "a tenth cropped": lambda image: image.crop((image.width // 10, image.height // 10, *image.size)),
    "brightened": lambda image: ImageEnhance.Brightness(image).enhance(1.25),
    "turned by 5°": lambda image: image.rotate(5, Image.Resampling.BICUBIC),
}


def flowers(where: Namespace) -> pd.DataFrame:
    with zipfile.ZipFile(where.data / "flowers.zip") as file:
        file.extractall(where.out)
    paths = sorted((where.out / "flowers").glob("*/*.jpg"))
    return pd.DataFrame({"photo": paths, "kind": [path.parent.name for path in paths]})


def stamps(where: Namespace) -> pd.DataFrame:
    """Photographs and drawings, cut out on transparent ground, in the subjects that have enough."""
    kinds = {path: path.relative_to(where.stamps).parts[0] for path in sorted(where.stamps.rglob("*.png"))}
    counts = Counter(kinds.values())
    return pd.DataFrame(
        [each for each in kinds.items() if counts[each[1]] >= MIN_STAMPS], columns=["photo", "kind"]
    )


def on_white(path: Path) -> Image.Image:
    image = Image.open(path).convert("RGBA")
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")


@torch.inference_mode()
def whole_embedding(paths: list[Path]) -> np.ndarray:
    processor, model = (
        AutoImageProcessor.from_pretrained(PICTURE_EMBEDDER),
        AutoModel.from_pretrained(PICTURE_EMBEDDER),
    )
    vectors = []
    for start in range(0, len(paths), 8):
        pixels = processor(list(map(on_white, paths[start : start + 8])), return_tensors="pt")
        states = model(**pixels).last_hidden_state
        vectors.append(torch.cat([states[:, 0], states[:, 1:].mean(dim=1)], dim=1))
    return torch.cat(vectors).numpy()


def compared(read: Callable[[Namespace], pd.DataFrame], where: Namespace) -> None:
    """Each fold is dropneck's `test`, so both learn from the same rows. No near-copy crosses a fold."""
    table, start = read(where), time.perf_counter()
    X, y = whole_embedding(list(table.photo)), table.kind.to_numpy(str)
    seconds = {PEER: 0.8 * (time.perf_counter() - start)}
    copies = near_copies(X / np.linalg.norm(X, axis=1, keepdims=True))
    groups = np.arange(len(y)) if copies is None else copies
    names = {
        "default" if speedup is None else f"speedup-{speedup:g}": speedup
        for speedup in (None, *where.speedup)
    }
    right = {name: np.zeros(len(y), bool) for name in (PEER, *names)}
    for fold, (rows, held) in enumerate(
        StratifiedGroupKFold(5, shuffle=True, random_state=0).split(X, y, groups)
    ):
        start, peer = time.perf_counter(), LogisticRegressionCV(Cs=np.logspace(-3, 1, 5), max_iter=500)
        right[PEER][held] = peer.fit(X[rows], y[rows]).predict(X[held]) == y[held]
        seconds[PEER] += (time.perf_counter() - start) / 5
        for name, speedup in names.items():
            start, out = time.perf_counter(), None if fold else where.out / f"{read.__name__}-{name}"
            data = {"picture": "photo", "target": "kind", "test": table.iloc[held]}
            model = train(
                table.iloc[rows], **data, bytes=8, speedup=speedup, out=out, force=True, report=False
            )
            seconds[name] = seconds.get(name, 0) + (time.perf_counter() - start) / 5
            right[name][held] = model.predict(table.iloc[held]).predictions == y[held]
            print(fold, name, right[name][held].mean(), model.manifest.training.embedders, file=sys.stderr)
    leads = {name: own.astype(int) - right[PEER] for name, own in right.items()}
    show_table(
        (
            f"{len(y):,} {read.__name__} of {len(set(y))} kinds",
            "Accuracy",
            "Lead",
            "Standard error",
            "Seconds a fold",
        ),
        (
            (name, right[name].mean(), lead.mean(), lead.std() / len(y) ** 0.5, round(seconds[name]))
            for name, lead in leads.items()
        ),
    )


def copies(where: Namespace) -> None:
    """Fifty other flowers get each edit, and are saved as JPEG of quality 70."""
    paths, edited = list(flowers(where).photo), where.out / "edited.jpg"
    files, originals = (
        list(map(as_file, paths)),
        np.random.default_rng(0).permutation(len(paths))[: 50 * len(EDITS)],
    )
    for edit, own in zip(EDITS.values(), originals.reshape(-1, 50), strict=True):
        for at in own:
            edit(on_white(paths[at])).save(edited, quality=70)
            files.append(edited.read_bytes())
    cells = np.array(files, object)[:, None]
    vectors = export_vision(PICTURE_EMBEDDER, "photo").rounded(cells)[0].embed(cells, "")
    groups = near_copies(vectors)
    found = (groups[len(paths) :] == groups[originals]).reshape(-1, 50).mean(axis=1)
    joined = len(paths) - len(set(groups[: len(paths)]))
    show_table(
        ("Edit", "Share found"), [*zip(EDITS, found, strict=True), ("originals joined to another", joined)]
    )


def memory(where: Namespace) -> None:
    """The command with its report, on ten crops of each flower. Memory is that of all its processes."""
    shutil.rmtree(folder := where.out / "many-flowers", ignore_errors=True)
    for path, kind in flowers(where).to_numpy():
        (folder / kind).mkdir(parents=True, exist_ok=True)
        image = on_white(path)
        for at in range(10):
            image.crop((3 * at, 2 * at, image.width - at, image.height)).save(
                folder / kind / f"{path.stem}-{at}.jpg"
            )
    command = [
        Path(sys.executable).with_name("dropneck"),
        "train",
        folder,
        "--bytes",
        "8",
        "--force",
        "--out",
    ]
    start, peak = time.perf_counter(), 0
    with psutil.Popen([*command, where.out / "many"], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(each.memory_full_info().pss for each in (process, *process.children())))
            time.sleep(0.2)
    assert process.returncode == 0
    print(f"10,000 pictures: {peak / 1e9:.2f} GB at the peak, {time.perf_counter() - start:.0f} s")


if __name__ == "__main__":
    parts = {
        "flowers": partial(compared, flowers),
        "stamps": partial(compared, stamps),
        "copies": copies,
        "memory": memory,
    }
    options = arguments(
        __doc__,
        list(parts),
        speedup={"type": float, "nargs": "*", "default": [4]},
        stamps={"type": Path, "default": Path("/usr/share/tuxpaint/stamps")},
    )
    with warnings.catch_warnings(action="ignore"):
        for part in options.only:
            parts[part](options)
