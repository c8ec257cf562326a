"""The kinds of head, each tried in the same folds, and the blend of them that validates best.

Every choice in a selection asks the same question of them: what does the best head make of these columns?
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from itertools import combinations
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from dropneck_training.learners.linear import LinearModels
from dropneck_training.learners.networks import Ensemble
from dropneck_training.learners.trees import BoostedTrees, Forest, tree_features
from dropneck_training.learners.validation import OutOfFold, validation_rows
from dropneck_training.network_sizes import for_comparing, for_heads
from dropneck_training.nn.layers import Slice
from dropneck_training.progress import report_progress
from dropneck_training.training_data import Columns, Folds, TrainingData

LINEAR, NETWORKS, BOOSTING, FOREST = "a linear model", "small networks", "boosted trees", "extra trees"

_LOSS_WEIGHT = 0.25  # of the main score, for each nat a row
_MEMBER_PRICE = 0.001  # of the main score, for the time and the bytes that each member of a blend takes
_OPTIMISM, _MAX_OPTIMISM = 700, 0.15
"""Over the rows squared: the score that a flexible learner gains by chance, as in early stopping.

It is 0.07 for 100 rows, and negligible from 1,000.
"""
_ROWS_TO_GIVE_UP = 1000
_MAX_LINEAR_OUTPUTS = 500_000  # rows × outputs; among more, it would take long and seldom win
_MIN_TREE_ROWS = 100
_MAX_BOOSTED_WIDTH = 200  # columns × trees a round; where either is many, networks win, and trees are slow
_MAX_TREE_OUTPUTS = 16
_MAX_FOREST_ROWS, _MAX_FOREST_CELLS = 10_000, 1_000_000


class Trial(NamedTuple):
    """What to cross-validate: member m of the `folds` reads the columns `sets[m]`."""

    data: TrainingData
    sets: Sequence[Columns]
    folds: Folds
    is_quick: bool = True
    rivals: Sequence[OutOfFold] = ()
    """What simpler learners have found. A slow learner gives up once it is clear that it adds nothing."""

    @classmethod
    def on_all_columns(cls, data: TrainingData, folds: Folds) -> "Trial":
        return cls(data, [tuple(range(data.columns))] * len(folds), folds)


class Candidate(NamedTuple):
    found: OutOfFold
    served: Callable[[Columns, int], nn.Module]
    """Fits the head on all the rows, from these scaled columns to the outputs of one target."""


Learner = Callable[[Trial], Candidate | None]
"""It gives `None` for data that it does not suit."""


def linear_model(trial: Trial) -> Candidate | None:
    if trial.data.rows * trial.data.labels.width > _MAX_LINEAR_OUTPUTS:
        return None
    models = LinearModels(*trial[:3])
    on_all_targets = cache(lambda columns: LinearModels.on_all_rows(trial.data.only(columns), models.penalty))
    return _shared(trial.data, models.out_of_fold(), on_all_targets)


def small_networks(trial: Trial) -> Candidate:
    data, sets, folds, is_quick, _ = trial
    settings = (for_comparing if is_quick else for_heads)(data, len(sets[0]), len(folds))
    ensemble = Ensemble(data, sets, folds, settings).learn(
        f"Trying {len(sets[0])} of the columns" if is_quick else "Fitting the heads"
    )

    @cache
    def on_all_targets(columns: Columns) -> nn.Module:
        """The members themselves, unless they read other columns or some never saw the latest rows."""
        count = len(folds) - len(data.late_folds())
        if count == len(folds) and set(sets) == {columns}:
            return ensemble.served()
        random = Folds(folds.trains[:count], folds.validates[:count])
        return Ensemble(data, [columns] * count, random, settings).learn("Fitting the heads").served()

    return _shared(data, ensemble.out_of_fold(), on_all_targets)


def suits_boosting(
    data: TrainingData, columns: int, folds: Folds, max_width: int = _MAX_BOOSTED_WIDTH
) -> bool:
    """Each fold must leave every class to learn from, and labels to stop by."""
    trees = sum(max(1, width - 1) for width in data.labels.widths)
    if trees > _MAX_TREE_OUTPUTS or columns * trees > max_width:
        return False
    return all(
        labelled.sum() >= _MIN_TREE_ROWS
        and (folds.validates & labelled).any(dim=1).all()
        and all(len(torch.unique(y[labelled & mask])) >= width for mask in folds.trains)
        for y, labelled, width in zip(
            data.labels.targets, data.labels.weights > 0, data.labels.widths, strict=True
        )
    )


def boosted_trees(trial: Trial) -> Candidate | None:
    if not suits_boosting(trial.data, len(trial.sets[0]), trial.folds):
        return None
    rounds: dict[str, list[int]] = {head.name: [] for head in trial.data.heads}

    def in_fold(data: TrainingData, features: Tensor, at: int) -> nn.Module:
        trees = BoostedTrees(
            data, features, trial.folds.trains[at], trial.folds.validates[at], is_quick=trial.is_quick
        )
        rounds[data.heads[0].name].append(trees.rounds)
        return trees

    def final(data: TrainingData, features: Tensor, rows: Tensor) -> nn.Module:
        return BoostedTrees(data, features, rows, rounds=round(np.mean(rounds[data.heads[0].name])))

    return _of_trees(trial, in_fold, final)


def suits_forest(data: TrainingData, columns: int) -> bool:
    is_too_large = data.rows > _MAX_FOREST_ROWS or data.rows * columns > _MAX_FOREST_CELLS
    has_labels = bool((data.labels.weights > 0).sum(dim=1).min() >= _MIN_TREE_ROWS)
    return has_labels and not is_too_large and data.labels.width <= _MAX_TREE_OUTPUTS


def extra_trees(trial: Trial) -> Candidate | None:
    data, sets, folds, is_quick, _ = trial
    has_labels = all((folds.trains & own).any(dim=1).all() for own in data.labels.weights > 0)
    if not (has_labels and suits_forest(data, len(sets[0]))):
        return None
    return _of_trees(
        trial, lambda own, features, at: Forest(own, features, folds.trains[at], is_quick), Forest
    )


LEARNERS: dict[str, Learner] = {
    LINEAR: linear_model,
    NETWORKS: small_networks,
    BOOSTING: boosted_trees,
    FOREST: extra_trees,
}
"""The simplest first."""


class Blend(NamedTuple):
    """The mean of some learners' outputs."""

    names: tuple[str, ...]
    found: OutOfFold
    merit: float


def candidates(trial: Trial, names: Iterable[str] = LEARNERS) -> dict[str, Candidate]:
    found: dict[str, Candidate] = {}
    for name in names:
        rivals = [*trial.rivals, *(each.found for each in found.values())]
        if candidate := LEARNERS[name](trial._replace(rivals=rivals)):
            found[name] = candidate
    return found


def best_blend(data: TrainingData, found: Mapping[str, OutOfFold]) -> Blend:
    """Of every way to average them, the one with the best main score.

    The loss counts too, since a score such as accuracy moves in steps and stops at 1. Each member must pay
    for itself, so a tie goes to the fewest and simplest.
    """

    def blend(names: tuple[str, ...]) -> Blend:
        outputs = torch.stack([found[name].outputs for name in names]).mean(dim=0)
        mean = OutOfFold(outputs, found[names[0]].rows)
        price = _MEMBER_PRICE * len(names) + min(_OPTIMISM / data.rows**2, _MAX_OPTIMISM) * (
            1 - (LINEAR in names) / len(names)
        )
        return Blend(names, mean, mean.score(data).score - _LOSS_WEIGHT * mean.nats(data) - price)

    every = (names for count in range(len(found)) for names in combinations(found, count + 1))
    return max(map(blend, every), key=lambda each: each.merit)


def best_head(trial: Trial, names: Iterable[str] = LEARNERS) -> Blend:
    """Networks suit any data, so they stand in if none of the `names` does."""
    tried = candidates(trial, names) or candidates(trial, [NETWORKS])
    return best_blend(trial.data, {name: each.found for name, each in tried.items()})


def _shared(data: TrainingData, found: OutOfFold, fit: Callable[[Columns], nn.Module]) -> Candidate:
    """One model gives the outputs of all the targets."""
    if len(data.heads) == 1:
        return Candidate(found, lambda columns, head: fit(columns))
    return Candidate(found, lambda columns, head: nn.Sequential(fit(columns), Slice(*data.labels.span(head))))


def _of_trees(
    trial: Trial,
    in_fold: Callable[[TrainingData, Tensor, int], nn.Module],
    final: Callable[[TrainingData, Tensor, Tensor], nn.Module],
) -> Candidate | None:
    """Each target gets trees of its own."""
    data, outputs = trial.data, list[Tensor]()
    targets, rows = [data.for_head(at) for at in range(len(data.heads))], validation_rows(data, trial.folds)
    features_of = cache(lambda columns: tree_features(data, columns)[1])
    for at, features in enumerate(map(features_of, trial.sets)):
        if not trial.is_quick:
            report_progress("Fitting the heads", at / len(rows))
        outputs.append(torch.cat([in_fold(own, features, at)(features[rows[at]]) for own in targets], dim=1))
        so_far = OutOfFold(torch.cat(outputs), torch.cat(rows[: at + 1]))
        if len(so_far.rows) >= _ROWS_TO_GIVE_UP and not _adds_to(trial, so_far):
            return None

    def served(columns: Columns, head: int) -> nn.Module:
        encoder, features = tree_features(data, columns)
        every_row = torch.ones_like(trial.folds.trains[0])
        return nn.Sequential(encoder.cpu(), final(targets[head], features, every_row))

    return Candidate(so_far, served)


def _adds_to(trial: Trial, so_far: OutOfFold) -> bool:
    """Whether, on the rows so far, it lowers the loss of the best rival, alone or averaged with it."""
    rivals = [each.take(slice(len(so_far.rows))) for each in trial.rivals]
    best = min(rivals, key=lambda each: each.nats(trial.data), default=None)
    return best is None or any(
        each.beats(best, trial.data, errors=0) for each in (so_far, so_far.blend(best))
    )
