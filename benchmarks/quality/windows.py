"""Sensor windows: dropneck's integer encoders beside a forest on window statistics, and MiniRocket.

`exercises` holds whole subjects out. `channels` keeps three of the six channels. `archive` runs the sets that
sktime ships, and `device` measures the first fold's encoders on emulated Cortex-M processors.
It needs `pip install emlearn numba sktime`.
"""

import warnings
from argparse import Namespace
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import RidgeClassifierCV
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks import cortex_m
from benchmarks.quality.frame import Figures, Ledger, run_parts, show_table
from dropneck import Model
from dropneck_training import train
from dropneck_training.baselines.windows import window_statistics

CHANNELS = ["ax", "ay", "az", "wx", "wy", "wz"]
LENGTH, STEP, HERTZ, BYTES = 128, 64, 50, 4
FOLDS = ((3, 6, 9), (1, 4, 7, 10), (2, 5, 8))
SEEDS = range(3)
ARCHIVE = ("ACSF1", "ArrowHead", "BasicMotions", "GunPoint", "ItalyPowerDemand", "OSULeaf")


class Windows(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    subject: np.ndarray | None = None

    def only(self, channels: Sequence[int]) -> "Windows":
        return self._replace(X=self.X[..., list(channels)])


def cut(samples: pd.DataFrame) -> Windows:
    rows = [
        (own[CHANNELS].to_numpy("f")[at : at + LENGTH], own.exercise.iloc[0], own.subject.iloc[0])
        for _, own in samples.groupby("recording")
        for at in range(0, len(own) - LENGTH + 1, STEP)
    ]
    return Windows(*map(np.array, zip(*rows, strict=True)))


@cache
def fold(data: object, number: int) -> tuple[pd.DataFrame, Windows, Windows]:
    """The training subjects' samples, their windows, and the test subjects' windows."""
    samples = pd.read_parquet(f"{data}/exercises.parquet")
    is_test = samples.subject.isin(FOLDS[number])
    return samples[~is_test], cut(samples[~is_test]), cut(samples[is_test])


def forest(rows: Windows, test: Windows, seed: int, **shape: int) -> Figures:
    from emlearn.evaluate.trees import model_size_bytes

    model = RandomForestClassifier(**{"n_estimators": 300, **shape}, random_state=seed)
    model.fit(window_statistics(rows.X), rows.y)
    return {"accuracy": model.score(window_statistics(test.X), test.y), "bytes": model_size_bytes(model)}


def minirocket(rows: Windows, test: Windows, seed: int) -> Figures:
    from sktime.transformations.panel.rocket import MiniRocketMultivariate

    kernels = MiniRocketMultivariate(random_state=seed).fit(rows.X.transpose(0, 2, 1))
    X, X_test = (kernels.transform(each.X.transpose(0, 2, 1)).to_numpy() for each in (rows, test))
    model = make_pipeline(StandardScaler(), RidgeClassifierCV(np.logspace(-3, 5, 17))).fit(X, rows.y)
    return {"accuracy": model.score(X_test, test.y), "bytes": 4 * model[-1].coef_.size}


def best_three(rows: Windows) -> tuple[int, ...]:
    """Every three channels are tried, with the training subjects held out in turn."""

    def score(channels: tuple[int, ...]) -> float:
        model, X = RandomForestClassifier(60, random_state=0), window_statistics(rows.only(channels).X)
        return cross_val_score(model, X, rows.y, groups=rows.subject, cv=GroupKFold(3)).mean()

    return max(combinations(range(len(CHANNELS)), 3), key=score)


def ours(data: object, test: Windows, seed: int, /, **options: object) -> Figures:
    model = train(data, bytes=BYTES, seed=seed, force=True, report=False, **options)
    accuracy = np.mean(model.predict(test.X).predictions == test.y)
    return {"accuracy": accuracy, "bytes": model.manifest.encoder.integer.bytes, "kept": model.kept_columns}


def on_exercises(where: Namespace, number: int, seed: int, **budget: float) -> Figures:
    """The test subjects are given as `test`, so that it learns from the same windows as its peers."""
    samples, _, test = fold(where.data, number)
    held = pd.read_parquet(where.data / "exercises.parquet").query(f"subject in {FOLDS[number]}")
    is_kept = number == seed == 0 and list(budget) == ["encoder_kb"]
    out = where.out / f"exercises-{budget['encoder_kb']}" if is_kept else None
    table = {"target": "exercise", "series": "recording", "group_by": "subject", "test": held}
    return ours(samples, test, seed, window=LENGTH, step=STEP, out=out, **table, **budget)


def compared(ledger: Ledger, part: str, methods: dict[str, Callable[[int, int], Figures]]) -> None:
    """Each lead is over the first method, and its standard error is over the folds."""
    rows, first = [], None
    for name, method in methods.items():
        runs = [
            ledger.run((part, name, *each), partial(method, *each))
            for each in product(range(len(FOLDS)), SEEDS)
        ]
        by_fold = np.reshape([each["accuracy"] for each in runs], (len(FOLDS), -1)).mean(axis=1)
        first = by_fold if first is None else first
        leads, (size, seconds) = (
            by_fold - first,
            (np.mean([each[key] for each in runs]) for key in ("bytes", "seconds")),
        )
        lead = f"{leads.mean():+.3f} ± {leads.std(ddof=1) / len(FOLDS) ** 0.5:.3f}"
        rows.append((name, *by_fold, by_fold.mean(), lead, f"{size / 1024:,.1f}", f"{seconds:.0f}"))
        if part == "channels":
            print(name, "kept", [each["kept"] for each in runs], flush=True)
    subjects = ["Subjects " + ", ".join(map(str, each)) for each in FOLDS]
    show_table(("", *subjects, "Mean", "Lead", "KB", "CPU seconds"), rows)


def exercises(where: Namespace, ledger: Ledger) -> None:
    def peer(method: Callable[..., Figures], **shape: int) -> Callable[[int, int], Figures]:
        return lambda number, seed: method(*fold(where.data, number)[1:], seed, **shape)

    methods = {
        "forest": peer(forest),
        "forest of 8 KB": peer(forest, n_estimators=16, max_leaf_nodes=60),
        "forest of 2 KB": peer(forest, n_estimators=8, max_leaf_nodes=30),
        "MiniRocket": peer(minirocket),
        **{f"dropneck, {size} KB": partial(on_exercises, where, encoder_kb=size) for size in (2, 8)},
        "dropneck, no limit": partial(on_exercises, where),
    }
    compared(ledger, "exercises", methods)


def channels(where: Namespace, ledger: Ledger) -> None:
    chosen = cache(lambda number: best_three(fold(where.data, number)[1]))

    def searched(number: int, seed: int) -> Figures:
        found = forest(*(each.only(chosen(number)) for each in fold(where.data, number)[1:]), seed)
        return {**found, "kept": [CHANNELS[at] for at in chosen(number)]}

    methods = {
        "forest, exhaustive search": searched,
        "dropneck, 8 KB": partial(on_exercises, where, encoder_kb=8, keep=3),
    }
    compared(ledger, "channels", methods)


def archive(where: Namespace, ledger: Ledger) -> None:
    """The archive's own training sets are tiny, so its test set trains and its training set scores."""
    from sktime.datasets import load_UCR_UEA_dataset

    def small(rows: Windows, test: Windows, seed: int) -> Figures:
        return ours(rows.X, test, seed, y=rows.y, window=rows.X.shape[1], encoder_kb=8)

    methods, table = {"forest": forest, "MiniRocket": minirocket, "dropneck, 8 KB": small}, []
    for name in ARCHIVE:
        sides = (load_UCR_UEA_dataset(name, split, return_type="numpy3D") for split in ("test", "train"))
        rows, test = (Windows(X.transpose(0, 2, 1).astype("f"), y) for X, y in sides)
        scores = [
            np.mean(
                [
                    ledger.run((name, title, seed), partial(method, rows, test, seed))["accuracy"]
                    for seed in SEEDS
                ]
            )
            for title, method in methods.items()
        ]
        table.append((name, "{:,} × {:,} × {}".format(*rows.X.shape), len(test.y), *scores))
    show_table(("Set", "Windows × samples × channels", "Test windows", *methods), table)


def device(where: Namespace, ledger: Ledger) -> None:
    samples, table = pd.read_parquet(where.data / "exercises.parquet").query("recording == 0"), []
    for size, cpu in product((2, 8), cortex_m.BOARDS):
        model = Model.load(where.out / f"exercises-{size}")
        run = cortex_m.run(model, samples[model.kept_columns].to_numpy("f"), cpu)
        assert np.array_equal(run.codes, model.encode(samples, format="packed"))
        table.append(
            (
                size,
                model.manifest.encoder.integer.layout,
                cpu,
                run.flash,
                run.ram,
                run.mean_instructions,
                run.instructions,
            )
        )
    show_table(("KB", "Shape", "Processor", "Flash", "RAM", "Instructions a sample", "At most"), table)
    print(
        f"Bytes a second: {BYTES * HERTZ / STEP:.1f}, and {2 * len(CHANNELS) * HERTZ} as raw 16-bit samples"
    )


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore"):
        run_parts(
            __doc__,
            "windows",
            {"exercises": exercises, "channels": channels, "archive": archive, "device": device},
        )
