"""The main job as a user does it: `dropneck train`, `dropneck serve`, and the test rows asked over HTTP."""

import json
import subprocess
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import numpy as np
from sklearn.linear_model import LogisticRegression

from benchmarks.quality.frame import arguments
from benchmarks.quality.sets import Split, banking77, fashion_mnist
from benchmarks.quality.training_time import timed_training

DROPNECK = str(Path(sys.executable).with_name("dropneck"))
ROWS_A_REQUEST = 1000


@contextmanager
def trained_and_served(split: Split, *budget: str) -> Iterator[httpx.Client]:
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        np.savez(folder / "train.npz", X=split.X, y=split.y)
        np.savez(folder / "test.npz", X=split.X_test, y=split.y_test)
        seconds, gigabytes, _ = timed_training(
            folder / "train.npz",
            "--target",
            "y",
            "--test",
            folder / "test.npz",
            *budget,
            out=folder / "model",
        )
        print(f"Training took {seconds:.0f} s, report included, and {gigabytes:.2f} GB")
        with served(folder / "model") as client:
            yield client


@contextmanager
def served(model: Path) -> Iterator[httpx.Client]:
    with subprocess.Popen([DROPNECK, "serve", model, "--port", "0"], stderr=subprocess.PIPE) as server:
        try:
            url = next(event["url"] for event in map(json.loads, server.stderr) if "url" in event)
            with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
                yield client
        finally:
            server.terminate()


def post(client: httpx.Client, route: str, **body: object) -> dict:
    return client.post(route, json=body).raise_for_status().json()


def in_requests(rows: np.ndarray) -> list[list[list[float]]]:
    return [rows[at : at + ROWS_A_REQUEST].tolist() for at in range(0, len(rows), ROWS_A_REQUEST)]


def fashion(where: Namespace) -> None:
    X, y, X_test, y_test = fashion_mnist(where.fashion)
    with trained_and_served(
        Split(X.reshape(-1, 28, 28), y, X_test.reshape(-1, 28, 28), y_test), "--keep", "50"
    ) as client:
        kept = client.get("/models/model").json()["kept_columns"]
        pixels = X_test[:, [int(name.removeprefix("x")) for name in kept]]
        answers = [
            post(client, "/predict", columns=kept, inputs=rows)["predictions"] for rows in in_requests(pixels)
        ]
    print(
        f"Fashion-MNIST from {len(kept)} pixels over HTTP: {np.mean(np.concatenate(answers) == y_test):.4f}"
    )


def banking(where: Namespace) -> None:
    split = banking77(where.data)
    with trained_and_served(split, "--bytes", "8") as client:
        replies = [
            post(client, "/encode", format="packed", inputs=rows) for rows in in_requests(split.X_test)
        ]
        answers = [
            post(client, "/predict", model_id=each["model_id"], codes=each["codes"])["predictions"]
            for each in replies
        ]
    ours = np.mean(np.concatenate(answers) == split.y_test)
    peer = LogisticRegression(C=100, max_iter=1000).fit(split.X, split.y).score(split.X_test, split.y_test)
    print(f"banking77, 8 bytes: {ours:.4f}; logistic regression, 1,536: {peer:.4f}; ratio {ours / peer:.3f}")


PARTS = {"fashion-mnist": fashion, "banking77": banking}


def main() -> None:
    where = arguments(__doc__, list(PARTS))
    for name in where.only:
        PARTS[name](where)


if __name__ == "__main__":
    main()
