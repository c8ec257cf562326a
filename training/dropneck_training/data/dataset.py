"""Training data, read, typed and split."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from dropneck.model.heads import Head
from dropneck.model.preprocessing import Array, Inputs

Index = NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class Split:
    """Some rows of a dataset. Their values stay in `store`, which may be a file mapped into memory."""

    store: NDArray[Any]
    """(all rows, usable columns): raw values as `Inputs.read` gives them, in any numeric type."""
    rows: Index
    """Which rows of `store`. With `ordered`, they run from first to last."""
    dtype: str
    y: NDArray[np.float64]
    """(rows, heads): a number, or a class's position with −1 for one that training never saw."""
    strata: Index | None = None
    """For each of `rows`, the class that every fold should have its share of."""
    groups: Index | None = None
    """For each of `rows`. Rows of one group never fall on both sides of a split."""
    ordered: bool = False

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, positions: Index | slice) -> Self:
        return replace(
            self,
            rows=self.rows[positions],
            y=self.y[positions],
            strata=None if self.strata is None else self.strata[positions],
            groups=None if self.groups is None else self.groups[positions],
        )

    def sample(self, most: int, seed: int) -> Self:
        """At most `most` rows, in their order."""
        if len(self) <= most:
            return self
        return self.take(np.sort(np.random.default_rng(seed).choice(len(self), most, replace=False)))

    def array(self, columns: Sequence[int] | None = None) -> Array:
        """The rows in memory, with all the usable columns or with some of them, in rising order."""
        is_all = columns is None or len(columns) == self.store.shape[1]
        values = self.store[self.rows] if is_all else self.store[self.rows[:, None], np.array(columns)]
        return np.ascontiguousarray(values, dtype=self.dtype)


@dataclass(frozen=True, eq=False)
class Dataset:
    inputs: Inputs
    """`kept` holds every usable column, described from the training rows alone."""
    heads: tuple[Head, ...]
    """One for each target; none for similarity."""
    train: Split
    test: Split
    """Rows that play no part in fitting, selecting or stopping."""
    required: tuple[int, ...]
    """Positions in `inputs.kept` of the columns that must be kept."""
    split: str
    """A sentence on how the rows were split."""
    notes: tuple[str, ...]
    """A sentence for each thing that the user should know, such as columns or rows that were left out."""
    warnings: tuple[str, ...] = ()
    """Notes that put the model in doubt, such as a leak."""
