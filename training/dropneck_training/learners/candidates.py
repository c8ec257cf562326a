"""The learners that can be a select model's head. Each is cross-validated on the same folds.

To add one, write a function from a `CrossValidation` to a `Candidate`, and name it in `LEARNERS`.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from dropneck.arrays import Values
from dropneck_training.compute import ForkedJob, in_parallel
from dropneck_training.learners.linear import LinearModels
from dropneck_training.learners.networks import Ensemble
from dropneck_training.learners.trees import BoostedTrees, Forest, tree_features
from dropneck_training.learners.validation import OutOfFold, validation_rows
from dropneck_training.network_sizes import for_comparing, for_heads, for_stored_codes
from dropneck_training.nn.fitting import Settings
from dropneck_training.nn.layers import Slice
from dropneck_training.training_data import Columns, Folds, TrainingData

LINEAR, NETWORKS, BOOSTING, FOREST = "a linear model", "small networks", "boosted trees", "extra trees"
NOISY = "networks trained with noise"

_ROWS_TO_GIVE_UP = 1000  # trees that have not helped on this many validation rows skip the remaining folds
_MAX_LINEAR_OUTPUTS = 500_000  # rows × outputs; with more, a linear model is slow to fit and seldom wins
_MIN_TREE_ROWS = 100
_MAX_BOOSTED_WIDTH = 200  # columns × trees a round; with more, boosting is slow and networks usually win
_MAX_TREE_OUTPUTS = 16
_MAX_FOREST_ROWS, _MAX_FOREST_CELLS = 10_000, 1_000_000


class CrossValidation(NamedTuple):
    """What to cross-validate: member m of the `folds` reads the columns `sets[m]`."""

    data: TrainingData
    sets: Sequence[Columns]
    folds: Folds
    is_quick: bool = True
    """Whether rough models will do, because they only serve to compare choices."""
    rivals: Callable[[], Sequence[OutOfFold]] = tuple
    """Fits the simpler learners, and gives their outputs. A slow learner starts on a spare core before it
    calls this, and gives up once it is clear that it adds nothing to them."""

    @classmethod
    def on_all_columns(cls, data: TrainingData, folds: Folds) -> "CrossValidation":
        return cls(data, [tuple(range(data.columns))] * len(folds), folds)


class Candidate(NamedTuple):
    found: OutOfFold
    served: Callable[[Columns, int], nn.Module]
    """Fits the learner on all rows. Given the columns and a head's position, it returns a module from those
    scaled columns to that head's outputs."""


Learner = Callable[[CrossValidation], Candidate | None]
"""A learner returns `None` for data that it does not suit."""


def linear_model(setup: CrossValidation) -> Candidate | None:
    if setup.data.rows * setup.data.labels.width > _MAX_LINEAR_OUTPUTS:
        return None
    models = LinearModels(setup.data, setup.sets, setup.folds)
    on_all_targets = cache(lambda columns: LinearModels.on_all_rows(setup.data.only(columns), models.penalty))
    return _shared(setup.data, models.out_of_fold(), on_all_targets)


def small_networks(setup: CrossValidation) -> Candidate:
    data, columns, members = setup.data, setup.sets[0], len(setup.folds)
    if setup.is_quick:
        stage = f"Trying {data.size(columns)} of the columns"
        return _of_networks(setup, for_comparing(data, len(columns), members), stage)
    return _of_networks(setup, for_heads(data, len(columns), members), "Fitting the heads")


def noisy_networks(setup: CrossValidation) -> Candidate:
    return _of_networks(setup, for_stored_codes(setup.data, len(setup.folds)), "Fitting the heads")


def _of_networks(setup: CrossValidation, settings: Settings, stage: str) -> Candidate:
    data, sets, folds = setup.data, setup.sets, setup.folds
    ensemble = Ensemble(data, sets, folds, settings).learn(stage)

    @cache
    def on_all_targets(columns: Columns) -> nn.Module:
        """The validated members are served, unless some read other columns or never saw the latest rows."""
        if not folds.late_count and set(sets) == {columns}:
            return ensemble.served()
        random = folds.random
        return Ensemble(data, [columns] * len(random), random, settings).learn("Fitting the heads").served()

    return _shared(data, ensemble.out_of_fold(), on_all_targets)


def suits_trees(data: TrainingData) -> bool:
    """Trees predict one class or one number, and so cannot predict a set of labels."""
    return all(head.kind != "multilabel" for head in data.heads)


def suits_boosting(
    data: TrainingData, columns: int, folds: Folds, max_width: int = _MAX_BOOSTED_WIDTH
) -> bool:
    """Boosting must be affordable, and each fold needs every class to train on and some labels to stop by."""
    trees = sum(max(1, width - 1) for width in data.labels.widths)
    if not suits_trees(data) or trees > _MAX_TREE_OUTPUTS or columns * trees > max_width:
        return False
    return all(
        labelled.sum() >= _MIN_TREE_ROWS
        and (folds.validates & labelled).any(dim=1).all()
        and all(len(torch.unique(y[labelled & mask])) >= width for mask in folds.trains)
        for y, labelled, width in zip(
            data.labels.targets, data.labels.weights > 0, data.labels.widths, strict=True
        )
    )


def boosted_trees(setup: CrossValidation) -> Candidate | None:
    if not suits_boosting(setup.data, len(setup.sets[0]), setup.folds):
        return None

    def in_fold(data: TrainingData, features: Tensor, at: int) -> BoostedTrees:
        rows = setup.folds.trains[at], setup.folds.validates[at]
        return BoostedTrees(data, features, *rows, is_quick=setup.is_quick)

    return _of_trees(
        setup, in_fold, lambda data, features, rows, rounds: BoostedTrees(data, features, rows, rounds=rounds)
    )


def suits_forest(data: TrainingData, columns: int) -> bool:
    is_too_large = data.rows > _MAX_FOREST_ROWS or data.rows * columns > _MAX_FOREST_CELLS
    has_labels = bool((data.labels.weights > 0).sum(dim=1).min() >= _MIN_TREE_ROWS)
    return suits_trees(data) and has_labels and not is_too_large and data.labels.width <= _MAX_TREE_OUTPUTS


def extra_trees(setup: CrossValidation) -> Candidate | None:
    data, sets, folds, is_quick = setup.data, setup.sets, setup.folds, setup.is_quick
    has_labels = all((folds.trains & own).any(dim=1).all() for own in data.labels.weights > 0)
    if not (has_labels and suits_forest(data, len(sets[0]))):
        return None
    return _of_trees(
        setup,
        lambda own, features, at: Forest(own, features, folds.trains[at], is_quick),
        lambda own, features, rows, _: Forest(own, features, rows),
    )


LEARNERS: dict[str, Learner] = {
    LINEAR: linear_model,
    NETWORKS: small_networks,
    BOOSTING: boosted_trees,
    FOREST: extra_trees,
}
"""The simplest comes first, since a learner sees the outputs of those before it, and ties go to the
earlier."""


def learners_for_codes(data: TrainingData) -> list[str]:
    """The learners for --extend. To predict classes from a learned code, the networks train with noise.

    The rows that the encoder was trained on lie in tighter clusters than new rows will. Validation rows are
    among them, so they cannot show that noise is needed to fill the space between the clusters.
    """
    is_noisy = data.inputs.has_one_unit and all(head.classes for head in data.heads)
    return [NOISY if is_noisy and name == NETWORKS else name for name in LEARNERS]


def candidates(setup: CrossValidation, names: Iterable[str] = LEARNERS) -> dict[str, Candidate]:
    """Cross-validate each of the named learners that suits the data."""
    if not (names := list(names)):
        return {}
    earlier, name = cache(partial(candidates, setup, names[:-1])), names[-1]
    learner = noisy_networks if name == NOISY else LEARNERS[name]
    own = learner(
        setup._replace(rivals=lambda: [*setup.rivals(), *(each.found for each in earlier().values())])
    )
    return earlier() | ({name: own} if own else {})


def _shared(data: TrainingData, found: OutOfFold, fit: Callable[[Columns], nn.Module]) -> Candidate:
    """The candidate of a learner whose one model gives the outputs of all the targets."""
    if len(data.heads) == 1:
        return Candidate(found, lambda columns, head: fit(columns))
    return Candidate(found, lambda columns, head: nn.Sequential(fit(columns), Slice(*data.labels.span(head))))


def _of_trees(
    setup: CrossValidation,
    in_fold: Callable[[TrainingData, Tensor, int], BoostedTrees | Forest],
    final: Callable[[TrainingData, Tensor, Tensor, int], nn.Module],
) -> Candidate | None:
    """The candidate of a learner that fits separate trees for each target, or `None` if it gave up.

    `in_fold` fits one target's trees for the member at a position. `final` fits them on a mask of rows, for
    the members' mean number of rounds.
    """
    data = setup.data
    targets, rows = [data.for_head(at) for at in range(len(data.heads))], validation_rows(data, setup.folds)
    features_of = cache(lambda columns: tree_features(data, columns)[1])

    def fold(at: int) -> tuple[Values, list[int]]:
        features = features_of(setup.sets[at])
        trees = [in_fold(own, features, at) for own in targets]
        return np.hstack([each(features[rows[at]]).cpu() for each in trees]), [each.rounds for each in trees]

    def joined() -> OutOfFold:
        outputs = np.concatenate([outputs for outputs, _ in folds])
        return OutOfFold(torch.from_numpy(outputs).to(data.device), torch.cat(rows[: len(folds)]))

    first = 1 + int(np.cumsum(list(map(len, rows))).searchsorted(_ROWS_TO_GIVE_UP))
    with ForkedJob(lambda: list(map(fold, range(len(rows))[:first])), data.seed, data.device) as job:
        rivals, folds = setup.rivals(), job.result()
    if first <= len(rows) and not _adds_to(data, rivals, joined()):
        return None
    folds += in_parallel([partial(fold, at) for at in range(first, len(rows))], data.device)

    def served(columns: Columns, head: int) -> nn.Module:
        encoder, features = tree_features(data, columns)
        every_row, rounds = torch.ones_like(setup.folds.trains[0]), np.mean([each[head] for _, each in folds])
        return nn.Sequential(encoder.cpu(), final(targets[head], features, every_row, round(rounds)))

    return Candidate(joined(), served)


def _adds_to(data: TrainingData, rivals: Sequence[OutOfFold], so_far: OutOfFold) -> bool:
    """Whether the outputs so far have a lower loss than the best rival's, alone or averaged with those."""
    best = min(
        (each.take(slice(len(so_far.rows))) for each in rivals),
        key=lambda each: each.nats(data),
        default=None,
    )
    return best is None or any(each.beats(best, data, errors=0) for each in (so_far, so_far.blend(best)))
