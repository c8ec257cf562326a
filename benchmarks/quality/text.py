"""Text as a user has it: banking77's CSV files to answers over HTTP, and which small embedder does best."""

import time
from argparse import Namespace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

from benchmarks.quality.end_to_end import in_requests, post, served
from benchmarks.quality.frame import Figures, Ledger, run_parts, show_table
from benchmarks.quality.training_time import timed_training
from dropneck.train_options import EMBEDDER
from dropneck_training.embedders.export import export_embedder

SEEDS = (0, 1, 2)
EMBEDDERS = {
    EMBEDDER: None,
    "ibm-granite/granite-embedding-30m-english": None,
    "sentence-transformers/all-MiniLM-L12-v2": None,
    "intfloat/e5-small-v2": "query: ",
}
ROWS_COMPARED = 2310  # thirty for each intent


def two_commands(data: Path, seed: int) -> Figures:
    """With `--test`, training learns from its whole file, and the test rows only give its scores."""
    test = pd.read_csv(data / "banking77-test.csv")
    options = "--text", "text", "--target", "category", "--bytes", 8, "--seed", seed, "--no-report"
    with TemporaryDirectory() as scratch:
        model = Path(scratch, "model")
        timed_training(
            data / "banking77-train.csv", *options, "--test", data / "banking77-test.csv", out=model
        )
        with served(model) as client:
            replies = [
                post(client, "/predict", inputs=rows, top_k=1) for rows in in_requests(test.text.to_numpy())
            ]
    answers = np.concatenate([each["predictions"] for each in replies])
    warnings = [warning for each in replies for warning in each.get("warnings", [])]
    return {"accuracy": np.mean(answers == test.category), "warned": sum(each["count"] for each in warnings)}


def over_http(where: Namespace, ledger: Ledger) -> None:
    runs = [ledger.run(("http", seed), partial(two_commands, where.data, seed)) for seed in SEEDS]
    show_table(
        ("Seed", "Accuracy", "Rows with a warning"),
        ((seed, run["accuracy"], run["warned"]) for seed, run in zip(SEEDS, runs, strict=True)),
    )


def of_embedder(name: str, rows: pd.DataFrame) -> Figures:
    """Logistic regression in three folds, on vectors that are centred and of one scale."""
    frozen = export_embedder(name, "text", EMBEDDERS[name], for_search=False)
    start = time.process_time()
    X = frozen.embed(rows.text.to_numpy(object)[:, None], name)[0]
    speed = len(X) / (time.process_time() - start)
    X = (X - X.mean(axis=0)) / np.sqrt(X.var(axis=0).sum())
    accuracy = cross_val_score(LogisticRegression(C=30, max_iter=300), X, rows.category, cv=3).mean()
    return {"accuracy": accuracy, "speed": speed, "megabytes": sum(map(len, frozen.files.values())) / 1e6}


def embedders(where: Namespace, ledger: Ledger) -> None:
    rows = pd.read_csv(where.data / "banking77-train.csv").sample(ROWS_COMPARED, random_state=0)
    runs = {name: ledger.run(("embedder", name), partial(of_embedder, name, rows)) for name in EMBEDDERS}
    show_table(
        ("Embedder", "Accuracy", "Texts a CPU second", "MB"),
        ((name, run["accuracy"], round(run["speed"]), round(run["megabytes"])) for name, run in runs.items()),
    )


if __name__ == "__main__":
    run_parts(__doc__, "text", {"http": over_http, "embedders": embedders})
