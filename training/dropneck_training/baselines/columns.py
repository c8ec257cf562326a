"""The report's evidence on a model's columns: each one's importance and substitutes, and other selections."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import orth
from scipy.stats import rankdata
from sklearn import ensemble, tree
from torch import Tensor

from dropneck.evaluation.metrics import Estimate
from dropneck.evaluation.scores import outputs_to_score
from dropneck.model import Runtime
from dropneck.model.columns import level_count
from dropneck_training.baselines.full import FullModel, peer_score
from dropneck_training.data import Split
from dropneck_training.learners.candidates import FOREST, suits_forest, suits_trees
from dropneck_training.learners.linear import LinearModels
from dropneck_training.learners.networks import quick_outputs
from dropneck_training.learners.trees import forest_answers, tree_features
from dropneck_training.progress import report_progress
from dropneck_training.select.budget import ColumnBudget
from dropneck_training.select.size_curve import Curve, SizeCurve
from dropneck_training.training_data import QUICK_ROWS, Columns, TrainingData

_EFFORT = 0.5  # networks for the report train half as long as those that chose the columns
_QUICK = "quick network"
_RANDOM_DRAWS = 3
_SAMPLE_ROWS = 2000
_MIN_SHARE = 0.6  # a dropped column is listed as a substitute if it explains this share of a kept one
_MAX_SUBSTITUTES = 3
_TREES = 60
_MAX_TREE_OUTPUTS = 50_000_000  # rows × classes × trees; the time that extra trees take grows with this
# Boosting's time grows with its width: the columns times the trees of a round, one for each class.
_MAX_FULL_WIDTH, _MAX_WIDTH = 1000, 100_000
_MAX_ROWS_TIMES_WIDTH = 30_000_000
_MAX_LINEAR_PRODUCTS = 30_000_000  # rows × columns × outputs
_LIGHT = {"max_iter": 40, "learning_rate": 0.2, "max_leaf_nodes": 8, "max_bins": 31}


class Choice(NamedTuple):
    """One set of columns and one learner, with their score on the test rows."""

    columns: str
    learner: str
    estimate: Estimate
    is_ours: bool = False


class ColumnPeers(NamedTuple):
    curve: Curve
    curve_rows: int
    choices: list[Choice]
    full: FullModel | None


class KeptColumn(NamedTuple):
    name: str
    kind: str
    importance: float
    """The main score that is lost when it is shuffled."""
    substitutes: list[tuple[str, float]]
    """Dropped columns, with the share of this one that each explains."""


class ColumnEvidence(NamedTuple):
    kept: list[KeptColumn]
    peers: ColumnPeers


class Trials(NamedTuple):
    """The training rows and test rows of each of the dataset's trials. `test` joins all their test rows."""

    pairs: list[tuple[TrainingData, Split]]
    test: Split

    def sample(self, most: int) -> "Trials":
        return self._replace(pairs=[(data.sample(most), test) for data, test in self.pairs])


def pooled(outputs: Iterable[list[NDArray[Any]]]) -> list[NDArray[Any]]:
    """Each head's outputs, from those of each fold."""
    return [np.concatenate(each) for each in zip(*outputs, strict=True)]


def column_peers(data: TrainingData, trials: Trials, budget: ColumnBudget, curve: Curve) -> ColumnPeers:
    """Other ways to spend the budget. They need no model, so they can run while it trains."""
    some, random = trials.sample(QUICK_ROWS), np.random.default_rng(data.seed)
    free = [replace(each, required=()) for each, _ in some.pairs]  # a peer need not keep what --require names
    draws = [[_at_random(each, budget, random) for each in free] for _ in range(_RANDOM_DRAWS)]
    if not curve:
        sizes = SizeCurve(data, _EFFORT)
        sizes.include(data.cost(budget.spend(data, data.optional)))
        curve = sizes.curve
    by_trees = [_by_tree_importance(each, budget) for each in free]
    at_random = np.mean([_quick(some, draw) for draw in draws], axis=0)
    size, per = ("", " for their cost") if data.is_priced else (f"{free[0].size(draws[0][0])} ", "")
    choices = [
        Choice(f"the top {size}by tree importance{per}", _QUICK, _quick(some, by_trees)),
        Choice(f"{size}at random (mean of {_RANDOM_DRAWS})", _QUICK, Estimate(*at_random.tolist())),
    ]
    full = []
    for name, outputs in _on_all_columns(trials):
        estimate = peer_score(data.heads, outputs, trials.test).over_folds(len(trials.pairs))
        choices.append(Choice(f"all {len(data.inputs.kept_names)}", name.removeprefix("a "), estimate))
        full.append(
            FullModel.of(
                f"{name} with all {len(data.inputs.kept_names):,} columns", data.heads, outputs, trials.test
            )
        )
    best = max(full, key=lambda each: each.score.score, default=None)
    return ColumnPeers(curve, min(data.rows, QUICK_ROWS), choices, best)


def column_evidence(
    model: Runtime,
    data: TrainingData,
    trials: Trials,
    chosen: list[tuple[str, ...]],
    estimate: Estimate,
    peers: Callable[[], ColumnPeers],
) -> ColumnEvidence:
    """`chosen` has each trial's columns. `peers` is called last, since they may still be running."""
    columns = data.named(model.inputs.kept_names)
    name = (
        f"these {data.size(columns)}"
        if chosen == [model.inputs.kept_names]
        else "those chosen without the test rows"
    )
    sets = [own.named(names) for (own, _), names in zip(trials.pairs, chosen, strict=True)]
    ours = [
        Choice(name, "this model", estimate, is_ours=True),
        Choice(name, _QUICK, _quick(trials.sample(QUICK_ROWS), sets), is_ours=True),
    ]
    importances = _importances(model, data.only(columns), trials.test)
    facts = zip(model.inputs.kept, importances, _substitutes(data, columns), strict=True)
    ranking = [
        KeptColumn(column.name, column.kind, importance, others) for column, importance, others in facts
    ]
    theirs = peers()
    return ColumnEvidence(ranking, theirs._replace(choices=ours + theirs.choices))


def _quick(trials: Trials, sets: list[Columns]) -> Estimate:
    """The test score of quick networks on one set of columns for each trial."""
    narrow = [(data.only(columns), test) for (data, test), columns in zip(trials.pairs, sets, strict=True)]
    outputs = pooled(quick_outputs(data, data.raw(test), _EFFORT) for data, test in narrow)
    return peer_score(narrow[0][0].heads, outputs, trials.test).over_folds(len(narrow))


def _importances(model: Runtime, data: TrainingData, test: Split) -> list[float]:
    """The score that is lost when each column is shuffled. Few test rows are repeated, to reduce noise."""
    test = test.sample(_SAMPLE_ROWS, 0)
    test = test.take(np.tile(np.arange(len(test)), _SAMPLE_ROWS // len(test)))
    rows, random = data.raw(test), np.random.default_rng(0)

    def score() -> float:
        return peer_score(data.heads, outputs_to_score(model, rows), test).score

    whole, losses = score(), []
    for at in (list(data.named({name})) for name in data.inputs.kept_names):
        original = rows[:, at].copy()
        rows[:, at] = random.permutation(original)
        losses.append(whole - score())
        rows[:, at] = original
    return losses


def _substitutes(data: TrainingData, columns: Columns) -> list[list[tuple[str, float]]]:
    """For each kept column, the dropped columns that explain most of it, with the share that each explains.

    The share is how much of the kept column's span lies in the other's, less what chance would put there.
    That one formula gives Spearman's ρ² for two numbers, η² for a number and a category, and a form of
    Cramér's V² for two categories.
    """
    scaled, kept = data.sample(_SAMPLE_ROWS).scaled.cpu().numpy(), data.inputs.features
    spans = [_span(scaled[:, at], level_count(column) > 0) for at, column in enumerate(kept)]
    sizes = np.array([span.shape[1] for span in spans])
    everything, owner = np.hstack(spans), np.repeat(np.arange(len(spans)), sizes)
    chance, found, owners = sizes / len(scaled), [], data.inputs.owners
    # A text or a vector is represented by its first feature, which is its score for the target.
    firsts = {name: at for at, name in reversed(list(enumerate(owners)))}
    for at in (at for at in columns if firsts[owners[at]] == at):
        inside = np.bincount(owner, np.square(spans[at].T @ everything).sum(axis=0), len(spans))
        shares = (inside / max(1, sizes[at]) - chance) / (1 - chance)
        shares[[*columns, *(set(range(len(spans))) - set(firsts.values()))]] = 0
        best = np.argsort(-shares)[:_MAX_SUBSTITUTES]
        found.append([(owners[other], float(shares[other])) for other in best if shares[other] >= _MIN_SHARE])
    return found


def _span(values: NDArray[np.float32], unordered: bool) -> NDArray[Any]:
    """An orthonormal basis of the centred column's ranks, or of its one-hot categories. It may be empty."""
    block = (values[:, None] == np.unique(values)).astype(float) if unordered else rankdata(values)[:, None]
    span: NDArray[Any] = orth(block - block.mean(axis=0))
    return span


def _at_random(data: TrainingData, budget: ColumnBudget, random: np.random.Generator) -> Columns:
    return budget.spend(data, (data.units[at] for at in random.permutation(len(data.units))))


def _by_tree_importance(data: TrainingData, budget: ColumnBudget) -> Columns:
    """The columns that extra trees find most important.

    The trees are grown one at a time, because with many classes a whole forest takes gigabytes.
    """
    rows, importance = np.asfortranarray(data.scaled.cpu().numpy()), np.zeros(data.columns)
    seeds = range(max(5, min(_TREES, _MAX_TREE_OUTPUTS // (data.rows * data.labels.width))))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The number of unique classes")
        for seed, (at, head) in product(seeds, enumerate(data.heads)):
            kind = tree.ExtraTreeClassifier if head.classes else tree.ExtraTreeRegressor
            y, weights = np.nan_to_num(data.split.y[:, at]), data.labels.weights[at].cpu().numpy()
            grown = kind(max_features="sqrt", min_samples_leaf=3, random_state=seed).fit(rows, y, weights)
            importance += grown.feature_importances_
    worth = np.bincount(data.unit_of_column, importance)[: len(data.optional)] / budget.prices(data)[0]
    return budget.spend(data, (data.optional[at] for at in np.argsort(-worth)))


def _on_all_columns(trials: Trials) -> Iterator[tuple[str, list[NDArray[Any]]]]:
    """The name and test outputs of each peer on all columns, except those that would be too slow."""
    some = trials.sample(QUICK_ROWS)
    data = some.pairs[0][0]
    if data.rows * data.columns * data.labels.width <= _MAX_LINEAR_PRODUCTS:
        yield "a linear model", pooled(_linear(own, test) for own, test in some.pairs)
    width = data.columns * sum(head.width if head.width > 2 else 1 for head in data.heads)
    if width <= _MAX_WIDTH and suits_trees(data):
        yield _boosting(trials, width)
    if suits_forest(data, data.columns):
        yield FOREST, pooled(forest_answers(own, *_tree_rows(own, test)) for own, test in some.pairs)


def _linear(data: TrainingData, test: Split) -> list[NDArray[Any]]:
    folds = data.random_folds(3, 0.2)
    penalty = LinearModels(data, [tuple(range(data.columns))] * len(folds), folds).penalty
    return data.predictions(LinearModels.on_all_rows(data, penalty), data.raw(test))


def _tree_rows(data: TrainingData, test: Split) -> tuple[Tensor, Tensor]:
    """The features of the training rows and of the test rows. A peer reads a date as the model does."""
    encoder, features = tree_features(data, tuple(range(data.columns)))
    return features, encoder(data.through(data.scaler, test))


def _boosting(trials: Trials, width: int) -> tuple[str, list[NDArray[Any]]]:
    data = trials.pairs[0][0]
    report_progress("Boosting on all columns", 0)
    most = max(2000, _MAX_ROWS_TIMES_WIDTH // width)
    settings: dict[str, Any] = _LIGHT if width > _MAX_FULL_WIDTH else {}
    name = "light gradient boosting" if settings else "gradient boosting"
    if most < data.rows:
        name += f" on {most:,} rows"
    heads = range(len(data.heads))
    return name, pooled(
        [_boosted(some, at, test, settings) for at in heads] for some, test in trials.sample(most).pairs
    )


def _boosted(data: TrainingData, at: int, test: Split, settings: dict[str, Any]) -> NDArray[Any]:
    head, train = data.heads[at], data.split.labelled(at)
    rows, queries = (each.cpu().numpy() for each in _tree_rows(data, test))
    kind = ensemble.HistGradientBoostingClassifier if head.classes else ensemble.HistGradientBoostingRegressor
    model = kind(
        min_samples_leaf=min(20, 1 + len(train) // 20),
        l2_regularization=1.0,
        early_stopping=False,
        random_state=data.seed,
        **settings,
    ).fit(rows[~np.isnan(data.split.y[:, at])], train.y[:, at], sample_weight=train.weights)
    outputs = np.zeros((len(test), head.width))
    if head.classes:
        outputs[:, model.classes_.astype(int)] = model.predict_proba(queries)[:, : len(model.classes_)]
    else:
        outputs[:, 0] = model.predict(queries)
    return outputs
