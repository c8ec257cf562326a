"""How each kept column moves a model's prediction: its partial dependence."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dropneck.model import Runtime
from dropneck.model.columns import Column, RangedColumn
from dropneck.model.inputs import Array

_ROWS, _POINTS, _MAX_CATEGORIES = 100, 25, 10
_MAX_COLUMNS, _MAX_CLASSES = 12, 5


class Effect(NamedTuple):
    column: Column
    values: NDArray[np.float64]
    """The values that the column was set to, as the encoder reads them."""
    means: dict[str, NDArray[np.float64]]
    """For each class that is shown, or for the target, the mean prediction at each of the `values`."""


def effects(model: Runtime, rows: Array) -> list[Effect]:
    """The first target's partial dependence on the columns that move it most, over a sample of `rows`.

    Only means over those rows are kept, and a number's values are evenly spaced, so no row can be read off.
    """
    if model.manifest.why_unexplained or (head := model.manifest.targets[0]).kind == "multilabel":
        return []
    some, plan, found = rows[:: 1 + (len(rows) - 1) // _ROWS], model.plan(predicts=True), []
    usual = model.run_all(plan, some)[0]
    shown = (
        head.explained(usual)[:1]
        if head.width <= 2
        else np.sort(np.argsort(-usual.sum(axis=0))[:_MAX_CLASSES])
    )
    for at, column in enumerate(model.inputs.features):
        if len(values := _values(column, rows[:, at])) < 2:
            continue
        varied = np.tile(some, (len(values), 1))
        varied[:, at] = values.repeat(len(some))
        means = model.run_all(plan, varied)[0].reshape(len(values), len(some), -1).mean(axis=1)
        names = [str(head.classes[each]) if head.classes else head.name for each in shown]
        found.append(Effect(column, values, dict(zip(names, means.T[shown], strict=True))))
    return sorted(found, key=lambda each: -max(map(np.ptp, each.means.values())))[:_MAX_COLUMNS]


def _values(column: Column, cells: Array) -> NDArray[np.float64]:
    """The commonest categories, or else steps across the middle 96% of the numbers."""
    values, counts = np.unique(known := cells[~np.isnan(cells)].astype(np.float64), return_counts=True)
    if not isinstance(column, RangedColumn):
        return values[np.argsort(-counts, kind="stable")[:_MAX_CATEGORIES]]
    if len(values) < 2:
        return values
    low, high = np.quantile(known, [0.02, 0.98], method="nearest")
    low, high = (low, high) if low < high else column.ends
    step = 10 ** np.floor(np.log10(high - low) - 1)
    steps = np.linspace(np.floor(low / step) * step, np.ceil(high / step) * step, _POINTS).clip(*column.ends)
    return np.unique(steps.round() if (values == values.round()).all() else steps)
