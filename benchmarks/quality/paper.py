"""The Drop-Bottleneck paper's claims, on Fashion-MNIST with a half-size MNIST digit pasted on."""

import time
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler

from benchmarks.quality.frame import ACCENT, Figures, Ledger, arguments, save_chart, show_table
from benchmarks.quality.sets import Split, fashion_mnist
from dropneck import Model
from dropneck_training import train
from dropneck_training.bottlenecks import BOTTLENECKS, Budget
from dropneck_training.bottlenecks.scalar import ScalarBottleneck
from dropneck_training.codes.compressor import Compressor
from dropneck_training.compute import CPU, computing
from dropneck_training.data import Dataset, load_dataset
from dropneck_training.export.model import export
from dropneck_training.nn.layers import in_chunks
from dropneck_training.plan import make_plan
from dropneck_training.training_data import TrainingData

SEEDS = range(3)
BETAS = {"drop": (0.02,), "gaussian": (0.03,)}
PROBE_ROWS = 20_000


def pasted(where: Namespace) -> tuple[Split, np.ndarray, np.ndarray]:
    """The pictures with their garments, and then the digits of the training and of the test pictures."""
    clothes, digits = fashion_mnist(where.fashion), np.load(where.data / "mnist.npz")

    def paste(pictures: np.ndarray, marks: np.ndarray) -> np.ndarray:
        pictures = pictures.reshape(-1, 28, 28)
        small = marks.reshape(-1, 14, 2, 14, 2).mean(axis=(2, 4)).astype(np.uint8)
        pictures[:, 7:21, 7:21] = np.maximum(pictures[:, 7:21, 7:21], small)
        return pictures.reshape(-1, 784)

    split = clothes._replace(
        X=paste(clothes.X, digits["x_train"]), X_test=paste(clothes.X_test, digits["x_test"])
    )
    return split, digits["y_train"], digits["y_test"]


def leak(
    encode: Callable[[np.ndarray], np.ndarray], split: Split, digits: np.ndarray, test_digits: np.ndarray
) -> float:
    """How often a network trained on the frozen, served code names the digit."""
    codes = encode(split.X[:PROBE_ROWS])
    scaler = StandardScaler().fit(codes)
    probe = MLPClassifier((128, 128), early_stopping=True, n_iter_no_change=8, random_state=0)
    probe.fit(scaler.transform(codes), digits[:PROBE_ROWS])
    return probe.score(scaler.transform(encode(split.X_test)), test_digits)


@torch.no_grad()
def modes(compressor: Compressor, dataset: Dataset) -> Figures:
    """Accuracy while the gates are still there, with no further training in either mode."""
    gate, data = compressor.bottleneck.gate, compressor.data
    values = in_chunks(compressor, data.through(data.extractor.front, dataset.test))
    values = ScalarBottleneck.forward(compressor.bottleneck, values)

    def accuracy(codes: torch.Tensor) -> float:
        return float(np.mean(compressor.network(codes)[0].argmax(dim=1).numpy() == dataset.test.strata))

    return {
        "deterministic": accuracy(gate(values)),
        "stochastic": float(np.mean([accuracy(gate.sample(values)) for _ in range(10)])),
    }


def cost(model: Model, rows: np.ndarray, prefix: str) -> Figures:
    times, plan = [], model.plan(predicts=True)
    for _ in range(200):
        start = time.thread_time()
        model.run(plan, rows)
        times.append(time.thread_time() - start)
    size = sum(len(content) for name, content in model.files.items() if name.endswith(".onnx"))
    return {
        f"{prefix}kB": size / 1000,
        f"{prefix}rows/s": len(rows) / float(np.median(times)),
        f"{prefix}bytes": model.manifest.code.bytes,
    }


def run(data: tuple[Split, np.ndarray, np.ndarray], kind: str, beta: float, seed: int) -> Figures:
    """As `dropneck train --beta` does it, with a look at the network before its dropped features go."""
    split, figures = data[0], {}
    dataset = load_dataset(split.X, make_plan(y=split.y, test=(split.X_test, split.y_test), seed=seed))
    rows = dataset.test.array()[:256]

    with computing(seed, CPU):
        compressor = Compressor.of(
            TrainingData.of(dataset, seed, CPU), BOTTLENECKS[kind](Budget(4, beta=beta))
        )
        compressor.fit_bottleneck("")
        if compressor.bottleneck.prunes:
            figures = modes(compressor, dataset) | cost(
                export(compressor.networks(), rows), rows, "unpruned "
            )
            compressor.prune()
            compressor.fit_bottleneck("")
        model = export(compressor.networks(), rows, kind)
    garment = float(np.mean(model.predict(split.X_test).predictions == split.y_test))
    return (
        figures
        | cost(model, rows, "")
        | {"dims": model.manifest.code.dims, "garment": garment, "digit": leak(model.encode, *data)}
    )


def draw(runs: pd.DataFrame, path: Path) -> None:
    figure = Figure(figsize=(9.6, 3.2), layout="constrained")
    left, middle, right = figure.subplots(1, 3, width_ratios=(3, 2, 2))
    for (kind, beta), each in runs.groupby(["kind", "beta"]):
        label = f"{kind}, β = {beta:g}: {each.dims.mean():.3g} dims"
        left.scatter(each.digit, each.garment, color=ACCENT if kind == "drop" else "#d98324", label=label)
    left.axvline(0.1135, color="#8a9794", linestyle=":", label="guessing the digit")
    left.set(
        xlabel="digit given away",
        ylabel="garment accuracy",
        ylim=(runs.garment.min() - 0.02, runs.garment.max() + 0.005),
    )
    left.legend(frameon=False, fontsize=8, loc="lower right")
    drop = runs[runs.kind == "drop"]
    middle.plot(["stochastic", "deterministic"], drop[["stochastic", "deterministic"]].T, "o-", color=ACCENT)
    middle.set(ylabel="garment accuracy, each seed", xlim=(-0.4, 1.4))
    names = ["bytes", "kB", "rows/s"]
    bars = right.bar(
        ["code size", "file size", "speed"],
        [(drop[name] / drop[f"unpruned {name}"]).mean() for name in names],
        color=ACCENT,
    )
    right.bar_label(bars, fmt="%.2f×")
    right.set(ylabel="pruned ÷ unpruned")
    save_chart(figure, path)


def claims(where: Namespace, ledger: Ledger) -> None:
    data = pasted(where)
    runs = pd.DataFrame(
        {"kind": kind, "beta": beta, **ledger.run((kind, beta, seed), partial(run, data, kind, beta, seed))}
        for kind, betas in BETAS.items()
        for beta in betas
        for seed in SEEDS
    )
    control = ledger.run(("pixels",), lambda: {"digit": leak(np.float32, *data)})
    print(f"From the pixels themselves, the probe names {control['digit']:.3f} of the digits")
    means = runs.groupby(["kind", "beta"]).mean().T
    show_table(
        ("Mean of the seeds", *(f"{kind}, β = {beta:g}" for kind, beta in means)),
        [(name, *(f"{value:.4g}" for value in row)) for name, row in means.iterrows()],
    )
    draw(runs, where.out / "paper.png")


def convolution(where: Namespace, ledger: Ledger) -> None:
    X, y, X_test, y_test = fashion_mnist(where.fashion)

    def job(*shape: int) -> Figures:
        model = train(X.reshape(-1, *shape), y, bytes=4, test=(X_test.reshape(-1, *shape), y_test))
        return {"accuracy": model.manifest.scores["accuracy"]}

    found = {
        name: ledger.run((name,), partial(job, *shape))
        for name, shape in (("convolution", (28, 28)), ("perceptron", (784,)))
    }
    show_table(
        ("Extractor", "Accuracy from 4 bytes", "CPU seconds"),
        [(name, f"{each['accuracy']:.4f}", round(each["seconds"])) for name, each in found.items()],
    )


PARTS = {"claims": claims, "convolution": convolution}


def main() -> None:
    where = arguments(__doc__, list(PARTS))
    for name in where.only:
        PARTS[name](where, Ledger(where.out / "paper.jsonl", where.resume))


if __name__ == "__main__":
    main()
