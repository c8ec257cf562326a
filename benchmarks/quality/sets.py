"""The public data sets, as arrays."""

import gzip
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Split(NamedTuple):
    X: NDArray[Any]
    y: NDArray[Any]
    X_test: NDArray[Any]
    y_test: NDArray[Any]


def fashion_mnist(folder: Path) -> Split:
    """The official split, as rows of 784 bytes."""

    def read(name: str, header: int) -> NDArray[np.uint8]:
        return np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, offset=header).copy()

    def half(name: str) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
        return read(f"{name}-images-idx3-ubyte.gz", 16).reshape(-1, 784), read(
            f"{name}-labels-idx1-ubyte.gz", 8
        )

    return Split(*half("train"), *half("t10k"))


def banking77(folder: Path) -> Split:
    train, test = (np.load(folder / f"banking77-{name}.npz") for name in ("train", "test"))
    return Split(train["X"].astype(np.float32), train["y"], test["X"].astype(np.float32), test["y"])


def withheld_intents(split: Split, count: int = 20, seed: int = 0) -> tuple[Split, Split]:
    """The rows of all classes but a random `count`, and the rows of those."""
    X, y, X_test, y_test = split
    withheld = np.random.default_rng(seed).permutation(np.unique(y))[:count]
    new, new_test = np.isin(y, withheld), np.isin(y_test, withheld)
    return (
        Split(X[~new], y[~new], X_test[~new_test], y_test[~new_test]),
        Split(X[new], y[new], X_test[new_test], y_test[new_test]),
    )
