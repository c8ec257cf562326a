"""Choosing among a few columns with boosted trees, which see sharp edges that a small network blurs."""

import numpy as np
import torch

from dropneck_training.data import Unit
from dropneck_training.learners.candidates import suits_boosting
from dropneck_training.learners.trees import BoostedTrees, tree_features
from dropneck_training.learners.validation import OutOfFold, validation_rows
from dropneck_training.progress import report_progress
from dropneck_training.select.budget import ColumnBudget
from dropneck_training.training_data import Columns, Folds, TrainingData

_MIN_ROWS = 1000  # with fewer, the order of elimination is mostly chance
_MAX_WIDTH = 32  # columns × trees a round


class Eliminator:
    """Backward elimination: fit quick trees, drop the least useful columns, and repeat in the next fold."""

    def __init__(self, data: TrainingData, folds: Folds) -> None:
        self._data, self._folds, self._rows = data, folds, validation_rows(data, folds)
        self._heads = [data.for_head(at) for at in range(len(data.heads))]
        self.suits = data.rows >= _MIN_ROWS and suits_boosting(data, data.columns, folds, _MAX_WIDTH)

    def eliminate(self, budget: ColumnBudget, by_price: bool) -> Columns:
        """Drop the least important units until the rest fit. `by_price` divides importance by price."""
        data, dropped, fold = self._data, list[Unit](), 0
        price = dict(zip(data.optional, budget.prices(data)[0], strict=True))
        affordable = budget.affordable(data)
        left = [unit for unit in data.optional if unit.columns[0] in affordable]
        while excess := self._excess(budget, left):
            report_progress("Eliminating columns with trees", len(dropped) / (len(dropped) + excess))
            fold = (fold + 1) % len(self._rows)
            importance = self._importances(left, fold)
            left.sort(key=lambda unit: -importance[unit] / (price[unit] if by_price else 1))
            kept = len(left) - max(1, excess // 2)
            left, dropped = left[:kept], left[kept:] + dropped
        return budget.spend(data, left + dropped)

    def _excess(self, budget: ColumnBudget, units: list[Unit]) -> int:
        """How many of the units do not fit in the budget."""
        bought = set(budget.spend(self._data, units))
        return sum(unit.columns[0] not in bought for unit in units)

    def _importances(self, units: list[Unit], fold: int) -> dict[Unit, float]:
        """How much the validation loss rises when each unit's values are shuffled among the rows."""
        data, rows, columns = self._data, self._rows[fold], self._data.with_required(units)
        encoder, features = tree_features(data, columns)
        masks, own = (self._folds.trains[fold], self._folds.validates[fold]), features[rows]
        trees = [BoostedTrees(each, features, *masks, is_quick=True) for each in self._heads]
        shuffled = own[torch.randperm(len(rows))]

        def nats(without: Columns) -> float:
            moves = torch.tensor(np.isin(columns, without), device=data.device)[encoder.owner]
            changed = torch.where(moves, shuffled, own)
            return OutOfFold(torch.cat([each(changed) for each in trees], dim=1), rows).nats(data)

        whole = nats(())
        return {unit: nats(unit.columns) - whole for unit in units}
