"""Training data, read, typed and split."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from dropneck.model.inputs import Inputs, Tensor
from dropneck.model.manifest import Target, Task

Index = NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class Part:
    """Some rows of a dataset. Their values stay in `store`, which may be a file mapped into memory."""

    store: NDArray[Any]
    """(all rows, usable columns): raw values as `to_tensor` gives them, in any numeric type."""
    rows: Index
    """Which rows of `store`. With `ordered`, they run from first to last."""
    dtype: str
    y: NDArray[Any] | None
    """One for each of `rows`: the class's position as int64, or the amount as float64."""
    groups: Index | None = None
    """One for each of `rows`. Rows of one group never fall on both sides of a split."""
    ordered: bool = False

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, positions: Index | slice) -> Self:
        return replace(
            self,
            rows=self.rows[positions],
            y=None if self.y is None else self.y[positions],
            groups=None if self.groups is None else self.groups[positions],
        )

    def sample(self, most: int, seed: int) -> Self:
        """At most `most` rows, in their order."""
        if len(self) <= most:
            return self
        return self.take(np.sort(np.random.default_rng(seed).choice(len(self), most, replace=False)))

    def tensor(self) -> Tensor:
        """The rows, read into memory."""
        return np.asarray(self.store[self.rows], dtype=self.dtype)


@dataclass(frozen=True, eq=False)
class Dataset:
    inputs: Inputs
    """`kept` holds every usable column, described from the training rows alone."""
    task: Task
    target: Target | None
    train: Part
    test: Part
    """Rows that play no part in fitting, selecting or stopping."""
    required: tuple[int, ...]
    """Positions in `inputs.kept` of the columns that must be kept."""
    split: str
    """A sentence on how the rows were split."""
    notes: tuple[str, ...]
    """A sentence for each thing that the user should know: columns left out, rows without a label, leaks."""

    def positions_of(self, inputs: Inputs) -> list[int]:
        """Where the columns that a model reads stand in a part's tensor."""
        place = {name: at for at, name in enumerate(self.inputs.kept_names)}
        return [place[name] for name in inputs.kept_names]
