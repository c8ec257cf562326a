"""What a select model's columns are worth: one by one, against their stand-ins, and against other choices."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.linalg import orth
from scipy.stats import rankdata

from dropneck.model import Model
from dropneck_training.data import Dataset
from dropneck_training.networks.apply import in_chunks
from dropneck_training.networks.scaler import level_count
from dropneck_training.progress import report_progress
from dropneck_training.scoring.exported import answers, answers_on
from dropneck_training.scoring.metrics import main_score, standard_error
from dropneck_training.scoring.trees import boosting, by_tree_importance
from dropneck_training.selection.committee import quick_answers
from dropneck_training.selection.problem import QUICK_ROWS, Columns, Problem
from dropneck_training.selection.select import Selection

_SHUFFLED_ROWS = 2000
_LEAST_SHARE = 0.6
_MOST_STAND_INS = 3
_RANDOM_DRAWS = 3


class Result(NamedTuple):
    columns: str
    learner: str
    score: float
    error: float
    ours: bool = False


def importances(model: Model, dataset: Dataset, columns: Columns) -> list[float]:
    """The main score lost when each kept column is shuffled. Few test rows are shuffled many times."""
    part = dataset.test.sample(_SHUFFLED_ROWS, 0)
    part = part.take(np.tile(np.arange(len(part)), _SHUFFLED_ROWS // len(part)))
    rows, y = np.ascontiguousarray(part.tensor()[:, columns]), np.asarray(part.y)
    whole, random, losses = main_score(answers(model, [rows]), y), np.random.default_rng(0), []
    for at in range(len(columns)):
        original = rows[:, at].copy()
        rows[:, at] = random.permutation(original)
        losses.append(whole - main_score(answers(model, [rows]), y))
        rows[:, at] = original
    return losses


def stand_ins(problem: Problem, columns: Columns) -> list[list[tuple[str, float]]]:
    """For each kept column, the dropped ones that explain most of it.

    One formula gives Spearman's ρ² for two numbers, η² for a number and a category, and a Cramér's V² for two
    categories: the share of one column's span that lies in the other's, less what chance would put there.
    """
    codes, kept = problem.sample(2000).codes.cpu().numpy(), problem.scaler.inputs.kept
    spans = [_span(codes[:, at], level_count(column) > 0) for at, column in enumerate(kept)]
    sizes = np.array([span.shape[1] for span in spans])
    everything, owner = np.hstack(spans), np.repeat(np.arange(len(spans)), sizes)
    chance = sizes / len(codes)
    found = []
    for at in columns:
        inside = np.bincount(owner, np.square(spans[at].T @ everything).sum(axis=0), len(spans)) / max(
            1, sizes[at]
        )
        shares = (inside - chance) / (1 - chance)
        shares[list(columns)] = 0
        best = np.argsort(-shares)[:_MOST_STAND_INS]
        found.append(
            [(kept[other].name, float(shares[other])) for other in best if shares[other] >= _LEAST_SHARE]
        )
    return found


def column_peers(model: Model, dataset: Dataset, selection: Selection) -> list[Result]:
    problem, count, y = selection.problem, len(selection.columns), np.asarray(dataset.test.y)
    codes = in_chunks(problem.scaler, torch.from_numpy(dataset.test.tensor()))
    some, random = problem.sample(QUICK_ROWS), np.random.default_rng(problem.seed)

    def result(columns: str, learner: str, *outputs: NDArray[Any], ours: bool = False) -> Result:
        score, error = np.mean([(main_score(each, y), standard_error(each, y)) for each in outputs], axis=0)
        return Result(columns, learner, score, error, ours)

    def quick(name: str, *sets: Columns, ours: bool = False) -> Result:
        return result(name, "quick network", *(quick_answers(some, each, codes) for each in sets), ours=ours)

    draws = [
        tuple(np.sort(random.choice(problem.columns, count, replace=False))) for _ in range(_RANDOM_DRAWS)
    ]
    results = [
        result(f"these {count}", "this model", answers_on(model, dataset), ours=True),
        quick(f"these {count}", selection.columns, ours=True),
        quick(f"the top {count} by tree importance", by_tree_importance(some, count)),
        quick(f"{count} at random (mean of {_RANDOM_DRAWS})", *draws),
    ]
    report_progress("Boosting on all columns", 0)
    if boosted := boosting(problem, dataset.test.tensor()):
        results.append(result(f"all {problem.columns}", *boosted))
    return results


def _span(codes: NDArray[np.float32], unordered: bool) -> NDArray[Any]:
    """An orthonormal basis, (rows, at least 0), of the centred column: its ranks, or its categories."""
    block = (codes[:, None] == np.unique(codes)).astype(float) if unordered else rankdata(codes)[:, None]
    span: NDArray[Any] = orth(block - block.mean(axis=0))
    return span
