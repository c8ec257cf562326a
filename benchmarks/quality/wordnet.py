"""Embed WordNet's definitions as the search benchmark's sets: rows to fit on, a collection, and queries."""

import argparse
import random
from pathlib import Path

import numpy as np
from sentence_transformers import SentenceTransformer

EMBEDDERS = {
    "wordnet": ("sentence-transformers/all-MiniLM-L6-v2", "float32"),
    "wordnet-768": ("sentence-transformers/all-mpnet-base-v2", "bfloat16"),  # several times quicker on a CPU
}
PARTS = {"train": slice(30_000), "collection": slice(30_000, 60_000), "queries": slice(60_000, 61_000)}


def glosses(folder: Path) -> list[str]:
    """Each definition once, without its examples, in a fixed random order."""
    found = {}
    for part in ("noun", "verb", "adj", "adv"):
        for line in (folder / f"data.{part}").read_text("latin1").splitlines():
            if not line.startswith(" "):  # the licence is indented
                found[line.partition("|")[2].partition('; "')[0].strip()] = None
    texts = list(found)
    random.Random(0).shuffle(texts)
    return texts[: PARTS["queries"].stop]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder to write to")
    parser.add_argument("--set", choices=list(EMBEDDERS), default="wordnet")
    parser.add_argument("--wordnet", type=Path, default=Path("/usr/share/wordnet"))
    given = parser.parse_args()
    name, dtype = EMBEDDERS[given.set]
    vectors = SentenceTransformer(name, model_kwargs={"dtype": dtype}).encode(
        glosses(given.wordnet), batch_size=64
    )
    for part, rows in PARTS.items():
        np.save(given.data / f"{given.set}-{part}.npy", vectors[rows])


if __name__ == "__main__":
    main()
