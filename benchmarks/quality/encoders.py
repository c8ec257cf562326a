"""What does an encoder of a few kilobytes keep in 4 bytes? dropneck beside other models of that size."""

from argparse import Namespace
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.model_selection import train_test_split

from benchmarks import cortex_m
from benchmarks.quality.frame import OURS, Figures, Ledger, arguments, show_table
from benchmarks.quality.peer_encoders import BUDGET, Emlearn, Torch
from benchmarks.quality.sets import Split, fashion_mnist
from dropneck.model.manifest import KB
from dropneck_training import save, train

SEEDS = 3
_EMULATED_ROWS = 1000


def isolet(where: Namespace, seed: int) -> Split:
    stored = np.load(where.data / "isolet.npz")
    X, y = stored["X"], stored["y"].astype(int).ravel()
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.2, stratify=y, random_state=seed)
    return Split(X, y, X_test, y_test)


PARTS: dict[str, tuple[Callable[[Namespace, int], Split], int]] = {
    "fashion-8": (lambda where, seed: fashion_mnist(where.fashion), 8),
    "fashion-2": (lambda where, seed: fashion_mnist(where.fashion), 2),
    "isolet-8": (isolet, 8),
}
"""The data, and the kilobytes."""


def ours(split: Split, kilobytes: int, seed: int, folder: Path) -> dict[str, Any]:
    options = {"task": "classify", "bytes": BUDGET.widths, "encoder_kb": kilobytes, "seed": seed}
    model = save(train(split.X, split.y, test=split[2:], **options), folder, force=True)
    figures = {"accuracy": model.info.scores["accuracy"], "kept": model.inputs.kept_positions}
    rows = model.inputs.read(np.concatenate([split.X_test, split.X])[:_EMULATED_ROWS])
    for cpu in cortex_m.BOARDS:
        codes, *costs = cortex_m.run(model, rows, cpu)
        assert np.array_equal(codes, model.run(model.plan("packed"), rows)[0])
        figures[cpu] = costs
    return figures | model.manifest.encoder.integer.model_dump()


def compare(part: str, seed: int, where: Namespace, ledger: Ledger) -> dict[str, Figures]:
    load, kilobytes = PARTS[part]
    split = load(where, seed)
    own: Any = ledger.run(
        (part, seed, OURS), partial(ours, split, kilobytes, seed, where.out / f"{part}-{seed}")
    )
    torch, emlearn = (cache(partial(peers, split, kilobytes * KB, seed)) for peers in (Torch, Emlearn))
    jobs = {
        "pruned by weight size": lambda: torch().by_weight_size(own["features"]),
        "linear encoder": lambda: torch().linear(),
        "whole int8 classifier": lambda: torch().classifier(own["kept"]),
        "emlearn network": lambda: emlearn().network(),
        "emlearn forest": lambda: emlearn().forest(),
    }
    return {OURS: own} | {name: ledger.run((part, seed, name), job) for name, job in jobs.items()}


def main() -> None:
    where = arguments(__doc__, list(PARTS))
    ledger = Ledger(where.out / "encoders.jsonl", where.resume)
    for part in where.only:
        runs: list[Any] = [compare(part, seed, where, ledger) for seed in range(SEEDS)]
        print(part, *(f"{run[OURS]['features']} × {run[OURS]['units']}" for run in runs), sep=", ")
        show_table(
            ("Model", "Accuracy", "By seed", "Most bytes", "CPU seconds"),
            [
                (
                    name,
                    float(np.mean([run[name]["accuracy"] for run in runs])),
                    ", ".join(f"{run[name]['accuracy']:.3f}" for run in runs),
                    max(run[name]["bytes"] for run in runs),
                    round(np.mean([run[name]["seconds"] for run in runs])),
                )
                for name in runs[0]
            ],
        )
        show_table(
            ("First seed", "Flash", "RAM", "Instructions"),
            [(cpu, *runs[0][OURS][cpu]) for cpu in cortex_m.BOARDS],
        )


if __name__ == "__main__":
    main()
