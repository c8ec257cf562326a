"""`discrete_curve` beside the embo package, on 64 × 16 joint distributions.

pip install embo
python -m benchmarks.theory
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from embo import InformationBottleneck
from threadpoolctl import threadpool_limits

from dropneck.arrays import Floats
from dropneck_training.theory import blahut_arimoto, discrete_curve

SHAPE = (64, 16)
EMBO_SETTINGS = {"embo, defaults": {}, "embo, careful": {"maxbeta": 30, "iterations": 1000, "rtol": 1e-6}}


@dataclass(frozen=True)
class EmboRun:
    betas: Floats
    rates: Floats
    relevances: Floats
    seconds: float


def joints() -> Iterator[tuple[str, Floats]]:
    random = np.random.default_rng(0)
    x, y = np.linspace(-3, 3, SHAPE[0])[:, None], np.linspace(-3, 3, SHAPE[1])
    sparse = random.random(SHAPE) * (random.random(SHAPE) < 0.25)
    weights = {
        "random": random.gamma(0.5, size=SHAPE),
        "sparse": sparse
        + np.eye(SHAPE[1])[np.arange(SHAPE[0]) % SHAPE[1]] / 2,  # embo needs every row in use
        "smooth": np.exp(-(x**2 - 1.8 * x * y + y**2) / (2 * (1 - 0.9**2))),
    }
    for name, table in weights.items():
        yield name, table / table.sum()


def run_embo(joint: Floats, settings: dict[str, float]) -> EmboRun:
    np.random.seed(0)
    start = time.perf_counter()
    rates, relevances, _, multipliers = InformationBottleneck(pxy=joint.copy(), **settings).get_bottleneck()
    return EmboRun(1 / multipliers, np.maximum(rates, 0), relevances, time.perf_counter() - start)


def compare_curves(name: str, joint: Floats) -> dict[str, EmboRun]:
    """How much more relevance our curve has, in bits, at the rate of each of embo's points."""
    start = time.perf_counter()
    curve = discrete_curve(joint)
    seconds = time.perf_counter() - start
    print(f"| {name} | dropneck | {len(curve.rate)} | {curve.rate[-1]:.2f} | {seconds:.2f} | | |")
    runs = {label: run_embo(joint, settings) for label, settings in EMBO_SETTINGS.items()}
    for label, run in runs.items():
        lead = curve.relevance_at(run.rates) - run.relevances
        print(
            f"| | {label} | {len(run.rates)} | {run.rates[-1]:.2f} | {run.seconds:.2f} "
            f"| {lead.mean():.1e} | {lead.min():.1e} to {lead.max():.1e} |"
        )
    return runs


def compare_points(name: str, joint: Floats, run: EmboRun) -> None:
    """How much lower our beta·R − D is at each of embo's betas, where no line between points blurs it."""
    ours = [blahut_arimoto(joint, beta, restarts=0, tolerance=1e-10).cost(beta) for beta in run.betas]
    lead = run.betas * run.rates - run.relevances - ours
    print(f"| {name} | {np.median(lead):.1e} | {lead.min():.1e} |")


def main() -> None:
    with threadpool_limits(1):
        print("| Joint | Solver | Points | Last rate | Seconds | Mean lead | Range |\n" + "|---" * 7 + "|")
        runs = {name: compare_curves(name, joint) for name, joint in joints()}
        print("\n| Joint | Median lead | Least lead |\n|---|---|---|")
        for name, joint in joints():
            compare_points(name, joint, runs[name]["embo, careful"])


if __name__ == "__main__":
    main()
