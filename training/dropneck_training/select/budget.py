"""A limit on the number of columns and on their cost, and how it is spent in an order of preference."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from dropneck.errors import OptionError
from dropneck.train_options import TrainOptions
from dropneck_training.data import Unit
from dropneck_training.training_data import Columns, TrainingData

_ROUNDING = 1 + 1e-9  # so that 0.1 + 0.2 fits in 0.3
_LEAST_PRICE = 0.01  # as a share of the mean price; rankings divide by the price, so it cannot be zero


@dataclass(frozen=True)
class ColumnBudget:
    """The required columns count towards both limits."""

    columns: float = math.inf
    cost: float = math.inf

    @classmethod
    def of(cls, options: TrainOptions) -> Self | None:
        if not (options.keep or options.max_cost):
            return None
        return cls(options.keep or math.inf, options.max_cost or math.inf)

    def allows(self, columns: int, cost: float) -> bool:
        return columns <= self.columns and self.left(cost) >= 0

    def left(self, cost: float) -> float:
        return self.cost * _ROUNDING - cost

    def affordable(self, data: TrainingData) -> Columns:
        """The required columns, and every unit that would fit in the budget if it were the only one added."""
        count, cost = data.size(data.required), data.cost(data.required)
        if count > self.columns:
            raise OptionError(f"--require and --together keep {count} columns, and --keep is {self.columns}")
        if not self.allows(count, cost):
            raise OptionError(f"the columns of --require cost {cost:g}, and --max-cost is {self.cost:g}")
        if (largest := max(unit.size for unit in data.units)) > self.columns:
            raise OptionError(
                f"--keep counts each of the {largest} columns of a --together group, and is {self.columns}; "
                "raise it, or use --max-cost, which counts a group once"
            )
        units = [unit for unit in data.optional if self.allows(count + unit.size, cost + unit.cost)]
        if not (units or count):
            cheapest = min(unit.cost for unit in data.optional)
            raise OptionError(f"no column fits in --max-cost {self.cost:g}: the cheapest costs {cheapest:g}")
        return data.with_required(units)

    def spend(self, data: TrainingData, order: Iterable[Unit]) -> Columns:
        """The required columns, and then each unit of `order` that still fits."""
        count, cost, taken = data.size(data.required), data.cost(data.required), []
        for unit in order:
            if self.allows(count + unit.size, cost + unit.cost):
                count, cost = count + unit.size, cost + unit.cost
                taken.append(unit)
            if count == self.columns:
                break
        return data.with_required(taken)

    def prices(self, data: TrainingData) -> tuple[NDArray[np.float64], float]:
        """The two limits combined into one: a price for each optional unit, and the total to spend.

        A unit's price is the larger of its shares of the two limits. Prices are scaled to a mean near 1.
        """
        left = np.array([self.columns - data.size(data.required), self.cost - data.cost(data.required)])
        sizes = np.reshape([(unit.size, unit.cost) for unit in data.optional], (-1, 2))
        shares = (sizes / left.clip(1e-9)).max(axis=1)
        if not shares.any():
            return np.ones(len(shares)), len(shares)
        mean = float(shares.mean())
        return (shares / mean).clip(_LEAST_PRICE), 1 / mean
