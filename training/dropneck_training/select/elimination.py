"""Choosing among a few columns with boosted trees, which see sharp edges that a small network blurs."""

import numpy as np
import torch
from torch import Tensor, nn

from dropneck_training.data import Unit
from dropneck_training.learners.blends import suits_boosting
from dropneck_training.learners.trees import BoostedTrees, tree_features
from dropneck_training.learners.validation import OutOfFold, validation_rows
from dropneck_training.progress import report_progress
from dropneck_training.select.budget import ColumnBudget
from dropneck_training.training_data import Columns, Folds, TrainingData

_MIN_ROWS = 1000  # with fewer, the order of elimination is mostly chance
_MAX_WIDTH = 32  # columns × trees a round


class Eliminator:
    """Quick trees for every head, on some of the columns. The rows of one of the `folds` score them."""

    def __init__(self, data: TrainingData, folds: Folds) -> None:
        self._data, self._folds, self._rows = data, folds, validation_rows(data, folds)
        self._heads = [data.for_head(at) for at in range(len(data.heads))]
        self.suits = data.rows >= _MIN_ROWS and suits_boosting(data, data.columns, folds, _MAX_WIDTH)

    def eliminate(self, budget: ColumnBudget, by_price: bool) -> Columns:
        """Drop the units whose shuffling loses least, outright or for their price, until the rest fit."""
        data, order = self._data, list[Unit]()
        price = dict(zip(data.optional, budget.prices(data)[0], strict=True))
        affordable = budget.affordable(data)
        left, fold = [unit for unit in data.optional if unit.columns[0] in affordable], 0
        while excess := len(left) - len(
            set(data.unit_of_column[list(budget.spend(data, left))]) - {len(price)}
        ):
            report_progress("Eliminating columns with trees", len(order) / (len(order) + excess))
            worth = self._importances(left, fold := (fold + 1) % len(self._rows))
            left.sort(key=lambda unit: -worth[unit] / (price[unit] if by_price else 1))
            kept = len(left) - max(1, excess // 2)
            left, order = left[:kept], left[kept:] + order
        return budget.spend(data, left + order)

    def _importances(self, units: list[Unit], fold: int) -> dict[Unit, float]:
        data, rows, columns = self._data, self._rows[fold], self._data.with_required(units)
        encoder, features = tree_features(data, columns)
        trees, own = self._fit(features, fold), features[rows]
        shuffled = own[torch.randperm(len(rows))]

        def nats(without: Columns) -> float:
            moves = torch.tensor(np.isin(columns, without), device=data.device)[encoder.owner]
            return OutOfFold(_outputs(trees, torch.where(moves, shuffled, own)), rows).nats(data)

        whole = nats(())
        return {unit: nats(unit.columns) - whole for unit in units}

    def _fit(self, features: Tensor, fold: int) -> list[nn.Module]:
        rows = self._folds.trains[fold], self._folds.validates[fold]
        return [BoostedTrees(each, features, *rows, is_quick=True) for each in self._heads]


def _outputs(trees: list[nn.Module], features: Tensor) -> Tensor:
    return torch.cat([each(features) for each in trees], dim=1)
