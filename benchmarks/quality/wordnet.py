"""Embed WordNet's definitions as the search benchmark's sets: rows to fit on, a collection, and queries."""

import argparse
import random
from collections import defaultdict
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from dropneck.model.session import ort  # dropneck turns its telemetry off

EMBEDDERS = {"wordnet": "Xenova/all-MiniLM-L6-v2", "wordnet-768": "Xenova/all-mpnet-base-v2"}
PARTS = {"train": slice(30_000), "collection": slice(30_000, 60_000), "queries": slice(60_000, 61_000)}
BATCH = 64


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


def embedded(texts: list[str], embedder: str) -> np.ndarray:
    """The mean of each text's token vectors, at unit length. A batch holds texts of one length."""
    tokenizer = Tokenizer.from_file(hf_hub_download(embedder, "tokenizer.json")).compile()
    session = ort.InferenceSession(hf_hub_download(embedder, "onnx/model.onnx"))
    by_length, vectors = defaultdict(dict), {}
    for row, encoding in enumerate(tokenizer.encode_batch(texts)):
        tokens = np.array(encoding.ids)[np.array(encoding.attention_mask, bool)]
        by_length[len(tokens)][row] = tokens
    for group in by_length.values():
        rows, tokens = list(group), np.stack(list(group.values()))
        for start in range(0, len(rows), BATCH):
            ids = tokens[start : start + BATCH]
            feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
            states = session.run(None, {port.name: feed[port.name] for port in session.get_inputs()})[0]
            vectors.update(zip(rows[start : start + BATCH], states.mean(axis=1), strict=True))
    means = np.stack([vectors[row] for row in range(len(texts))])
    return means / np.linalg.norm(means, axis=1, keepdims=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder to write to")
    parser.add_argument("--set", choices=list(EMBEDDERS), default="wordnet")
    parser.add_argument("--wordnet", type=Path, default=Path("/usr/share/wordnet"))
    given = parser.parse_args()
    vectors = embedded(glosses(given.wordnet), EMBEDDERS[given.set])
    for part, rows in PARTS.items():
        np.save(given.data / f"{given.set}-{part}.npy", vectors[rows])


if __name__ == "__main__":
    main()
