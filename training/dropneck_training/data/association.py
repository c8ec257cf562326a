"""Quick tests of what one or two columns say about others: effects of a column's levels, and leaks."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.special import fdtrc

from dropneck.arrays import Floats, Mask, Positions
from dropneck.model.heads import Head
from dropneck_training.data.splits import Split

SIGNIFICANT = 1e-4
"""An effect changes a default if its p-value is below this. A higher one would often act on pure noise."""

# Sample sizes, which trade the power of a test against the time to load.
_MAX_ROWS, _MAX_CELLS = 5_000, 5_000_000
_MAX_EVIDENCE_COLUMNS, _MAX_EVIDENCE_CLASSES = 256, 16
_MAX_PAIRED_COLUMNS, _SCREENING_ROWS, _SKETCH = 20, 300, 24

_MIN_LEAK_ROWS = 30
# The share of the target that a leak leaves unexplained. Two honest columns often explain 99% of a number.
_UNEXPLAINED, _UNEXPLAINED_BY_PAIR = 0.01, 0.001


@dataclass(frozen=True)
class Effect:
    """How the mean of some values differs between the levels of a column, by analysis of variance."""

    p: float = 1.0
    rough_p: float = 1.0
    """The p-value of the differences between neighbouring levels alone."""
    roughness: float = 0.0
    """About 1 if the order of the levels means nothing, and near 0 if the effect is smooth in it."""
    share: float = 0.0
    """The share of the values' variance that the levels explain."""


def effect(levels: Positions, values: Floats) -> Effect:
    """Test by analysis of variance whether `values`, of shape (rows, columns), depend on the `levels`."""
    counts, means, within = _by_level(levels, values)
    k, rows, width = len(counts), len(levels), values.shape[1]
    if not 1 < k < rows or not width:
        return Effect()
    noise = max(within.sum() / (rows - k), 1e-12)
    between = counts @ ((means - values.mean(axis=0)) ** 2).sum(axis=1) / (k - 1)
    weights = 2 / (1 / counts[1:] + 1 / counts[:-1])
    steps = (np.diff(means, axis=0) ** 2).sum(axis=1) * weights / 2
    # One odd level, such as 0 for "none", makes two large steps in an effect that is otherwise smooth.
    rough = np.minimum(steps, np.sort(steps)[-3:][0]).mean()
    variance = (between - noise) * (k - 1) / (rows - counts @ counts / rows)
    return Effect(
        float(fdtrc((k - 1) * width, (rows - k) * width, between / noise)),
        # Neighbouring steps share a level, so they have fewer degrees of freedom than their number.
        float(fdtrc((k - 1) * width * 2 / 3, (rows - k) * width, rough / noise)),
        float((rough - noise) / weights.mean() / variance) if variance > 0 else 0.0,
        float(variance / (variance + noise)) if variance > 0 else 0.0,
    )


def level_means(levels: Positions, values: Floats) -> Floats:
    """The mean of `values` at each level, as (levels, any), with the levels in rising order."""
    return _by_level(levels, values)[1]


def refines(coarse: Positions, fine: Positions, values: Floats) -> bool:
    """Whether the `fine` levels explain a tenth of what the `coarse` ones miss in a column of `values`."""
    (few, _, before), (many, _, after) = _by_level(coarse, values), _by_level(fine, values)
    added, spare = len(many) - len(few), len(fine) - len(many)
    if added < 1 or spare < 1:
        return False
    p = fdtrc(added, spare, (before - after).clip(0) / added / (after / spare + 1e-12))
    return bool(((p * values.shape[1] < SIGNIFICANT) & (after < 0.9 * before)).any())


def target_evidence(heads: Sequence[Head], y: Floats) -> Floats:
    """Encode the targets for `effect`: ranks for a number, and indicators of the commonest classes."""
    columns = [np.empty((len(y), 0))]
    for head, labels in zip(heads, y.T, strict=True):
        known = ~np.isnan(labels)
        if head.kind == "multilabel":
            given = head.indicators(labels)
            commonest = np.argsort(-given.sum(axis=0), kind="stable")[:_MAX_EVIDENCE_CLASSES]
            values = given[:, commonest].astype(np.float64)
        elif head.classes:
            classes, counts = np.unique(labels[known], return_counts=True)
            commonest = classes[np.argsort(-counts, kind="stable")][:-1][:_MAX_EVIDENCE_CLASSES]
            values = (labels[:, None] == commonest).astype(np.float64)
        else:
            values = _ranks(labels)[:, None] / known.sum()
        columns.append(np.where(known[:, None], values, values[known].mean(axis=0)))
    return np.hstack(columns)


def input_evidence(store: NDArray[Any], rows: Positions) -> tuple[Positions, Floats]:
    """Sample the rows and the columns, and return the sampled rows with their values as ranks."""
    random = np.random.default_rng(0)
    rows = np.sort(random.permutation(rows)[:_MAX_ROWS])
    columns = random.permutation(store.shape[1])[:_MAX_EVIDENCE_COLUMNS]
    ranks = [_ranks(cells) / len(rows) for cells in store[rows[:, None], columns].T]
    return rows, np.column_stack([np.empty((len(rows), 0)), *ranks])


def find_leaks(split: Split, head: Head, y_column: int, seed: int) -> list[tuple[int, ...]]:
    """Find target leakage: each column that predicts the target alone, or else one pair that does."""
    split = split.labelled(y_column).sample(
        min(_MAX_ROWS, max(500, _MAX_CELLS // split.store.shape[1])), seed
    )
    if len(split) < _MIN_LEAK_ROWS:
        return []
    # Shuffled, so that ties do not keep the order of a file that is sorted by its target.
    split = split.take(np.random.default_rng(seed).permutation(len(split)))
    x, y, is_class = split.array().T, split.y[:, y_column], bool(head.classes)
    unexplained = _unexplained(x, y, is_class)
    if (unexplained < _UNEXPLAINED).any():
        return [(at,) for at in np.flatnonzero(unexplained < _UNEXPLAINED).tolist()]
    pairs = list(combinations(np.argsort(unexplained, kind="stable")[:_MAX_PAIRED_COLUMNS].tolist(), 2))
    if len(x) > _MAX_PAIRED_COLUMNS and not is_class:
        pairs += _linear_partners(x, y)

    def left_by(pair: tuple[int, int], rows: Positions | slice) -> float:
        a, b = x[list(pair)][:, rows].astype(np.float64)
        return float(_unexplained(_combinations(a, b, y[rows]), y[rows], is_class).min())

    # Pairs are ranked on a class-balanced sample, so that it includes the rare classes.
    turns = _turns(y) if is_class else np.arange(len(y))
    screened = np.sort(np.argsort(turns, kind="stable")[:_SCREENING_ROWS])
    for pair in sorted(pairs, key=lambda pair: left_by(pair, screened))[:3]:
        if left_by(pair, slice(None)) < (_UNEXPLAINED if is_class else _UNEXPLAINED_BY_PAIR):
            return [tuple(sorted(pair))]
    return []


def _unexplained(x: NDArray[Any], y: Floats, is_class: bool) -> Floats:
    """The share of `y` that each column of `x`, (columns, rows), leaves unexplained.

    The rows are sorted by the column. The share is how much neighbours then differ in `y`, divided by how
    much random pairs of rows do.
    """
    order = np.argsort(x, axis=1, kind="stable")
    steps = np.diff((y if is_class else _ranks(y)).astype(np.float32)[order], axis=1)
    counts = np.unique(y, return_counts=True)[1]
    if is_class:
        steps, unavoidable = steps != 0, len(counts) - 1
        by_chance = len(y) - counts @ counts / len(y) - unavoidable
    else:
        steps, unavoidable, by_chance = steps**2, 0, 2 * len(y) * _ranks(y).var()
    if by_chance < _MIN_LEAK_ROWS / 2:
        return np.ones(len(x))
    # Between categories the order is arbitrary, so only neighbours within one are compared.
    ordered = np.take_along_axis(x, order, axis=1)
    tied: Mask = ordered[:, 1:] == ordered[:, :-1]
    within = np.where(tied.mean(axis=1) > 0.95, (steps * tied).sum(axis=1), np.inf)
    return np.asarray(np.minimum(steps.sum(axis=1) - unavoidable, within) / by_chance)


def _combinations(a: Floats, b: Floats, y: Floats) -> Floats:
    """Common formulas of two columns. The last numbers each distinct pair, and so covers a lookup table."""
    known = np.isfinite(a + b)
    terms = np.column_stack([a, b])[known]
    weights = np.linalg.lstsq(terms - terms.mean(axis=0), y[known])[0] if known.any() else (0, 0)
    with np.errstate(all="ignore"):
        fitted = weights[0] * a + weights[1] * b
        return np.array([a + b, a - b, a * b, a / b, fitted, _ranks(a) * 2 * len(a) + _ranks(b)])


def _linear_partners(x: NDArray[Any], y: Floats) -> list[tuple[int, int]]:
    """The pairs likeliest to add up to `y`, or to multiply to it, without trying every pair on every row.

    If y = u·a + v·b, then what is left of a and of b after regressing each on y is collinear. A few random
    projections of those residuals are enough to find each column's most collinear partner.
    """
    pairs = []
    with np.errstate(all="ignore"):
        for columns, target in [(x, y), (np.log(x), np.log(y))] if y.min() > 0 else [(x, y)]:
            basis = np.linalg.qr(np.column_stack([np.ones(len(y)), target]))[0]
            projection = np.random.default_rng(0).normal(size=(len(y), _SKETCH))
            sketch = _filled(columns) @ (projection - basis @ (basis.T @ projection))
            sketch = np.nan_to_num(sketch / np.linalg.norm(sketch, axis=1, keepdims=True)).astype(np.float32)
            partners, likeness = np.empty(len(x), np.intp), np.empty(len(x))
            for block in np.array_split(np.arange(len(x)), 1 + len(x) ** 2 // _MAX_CELLS):
                cosines = np.abs(sketch[block] @ sketch[: block[-1] + 1].T)
                cosines[np.arange(len(block)), block] = 0
                partners[block], likeness[block] = cosines.argmax(axis=1), cosines.max(axis=1)
            best = np.argsort(-likeness)[: 5 * _MAX_PAIRED_COLUMNS]
            pairs += [(int(at), int(partners[at])) for at in best if likeness[at] > 0.9]
    return pairs


def _filled(x: NDArray[Any]) -> Floats:
    """Each column of `x`, (columns, rows), less its mean, with 0 for a missing value."""
    known = np.isfinite(x)
    means = x.sum(axis=1, where=known, dtype=np.float64) / np.maximum(known.sum(axis=1), 1)
    return np.where(known, x - means[:, None], 0)


def _turns(y: Floats) -> Positions:
    """For each row, how many earlier rows have its class."""
    order = np.argsort(y, kind="stable")
    turns = np.empty_like(order)
    turns[order] = np.arange(len(y)) - y[order].searchsorted(y[order])
    return turns


def _ranks(values: NDArray[Any]) -> Floats:
    """Equal values share their mean rank, and missing ones come last."""
    _, levels, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((np.cumsum(counts) - counts / 2)[levels])


def _by_level(levels: Positions, values: Floats) -> tuple[Positions, Floats, Floats]:
    """Each level's row count and means, and each column's within-level sum of squares."""
    _, levels, counts = np.unique(levels, return_inverse=True, return_counts=True)
    members = csr_array((np.ones(len(levels)), (levels, np.arange(len(levels)))), (len(counts), len(levels)))
    means = np.asarray(members @ values) / counts[:, None]
    return counts, means, ((values - means[levels]) ** 2).sum(axis=0)
