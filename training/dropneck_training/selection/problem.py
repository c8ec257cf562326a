"""The rows that selection works on: scaled once, in memory, and on the training device."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from dropneck.model.columns import NumberColumn
from dropneck.model.inputs import Inputs
from dropneck.model.inputs import Tensor as Raw
from dropneck_training.data import Dataset, Part, folds
from dropneck_training.networks.apply import in_chunks
from dropneck_training.networks.basis import Basis
from dropneck_training.networks.scaler import Scaler, rows_that_fit
from dropneck_training.objectives import Labelled, labelled_objective

Columns = tuple[int, ...]
"""Positions among the usable columns, in rising order."""

QUICK_ROWS = 9000
"""How many rows a quick comparison trains on."""


@dataclass(frozen=True, eq=False)
class Problem:
    part: Part
    scaler: Scaler
    codes: Tensor
    """(rows, usable columns), from `scaler`."""
    objective: Labelled
    targets: Tensor
    required: Columns
    seed: int

    @classmethod
    def of(cls, dataset: Dataset, seed: int, device: torch.device) -> Self:
        problem = cls._scaled(dataset.inputs, dataset.train, labelled_objective(dataset), seed, device)
        return replace(problem, required=tuple(sorted(dataset.required)))

    @classmethod
    def of_numbers(cls, rows: Raw, part: Part, objective: Labelled, seed: int, device: torch.device) -> Self:
        """From a float array with NaN for gaps, and the labels and groups in `part`. Not for export."""
        kept = tuple(
            NumberColumn(name=f"x{at}", has_gaps=bool(np.isnan(cells).any()), low=0, high=0, typical=0)
            for at, cells in enumerate(rows.T)
        )
        dtype: Any = rows.dtype.name
        inputs = Inputs(source="table", names=tuple(column.name for column in kept), kept=kept, dtype=dtype)
        part = replace(part, store=rows, rows=np.arange(len(rows)), dtype=dtype)
        return cls._scaled(inputs, part, objective, seed, device)

    @classmethod
    def _scaled(
        cls, inputs: Inputs, part: Part, objective: Labelled, seed: int, device: torch.device
    ) -> Self:
        part = part.sample(rows_that_fit(inputs), seed)
        raw = part.tensor()
        scaler = Scaler.by_column(inputs, raw)
        codes = in_chunks(scaler, torch.from_numpy(raw)).to(device)
        return cls(part, scaler, codes, objective, objective.targets(np.asarray(part.y)).to(device), (), seed)

    @property
    def rows(self) -> int:
        return self.codes.shape[0]

    @property
    def columns(self) -> int:
        return self.codes.shape[1]

    @property
    def optional(self) -> Columns:
        return tuple(sorted(set(range(self.columns)) - set(self.required)))

    @property
    def is_large(self) -> bool:
        """Whether there are rows enough to repay larger networks and longer training."""
        return self.rows > 20_000

    def only(self, columns: Columns) -> Self:
        """The same rows with fewer columns, among which are the required ones."""
        required = tuple(map(columns.index, self.required))
        return replace(
            self, scaler=self.scaler.only(columns), codes=self.codes[:, list(columns)], required=required
        )

    def take(self, rows: Tensor) -> Self:
        return replace(
            self, part=self.part.take(rows.cpu().numpy()), codes=self.codes[rows], targets=self.targets[rows]
        )

    def sample(self, most: int) -> Self:
        if self.rows <= most:
            return self
        shuffled = torch.randperm(self.rows, generator=torch.Generator().manual_seed(self.seed))
        return self.take(shuffled[:most].sort().values)

    def held_out(self, members: int, share: float = 1.0) -> Tensor:
        """(members, rows): the fold that each member does not train on, at most `share` of the rows."""
        fold = torch.tensor(
            folds(self.part, max(members, round(1 / share)), self.seed), device=self.codes.device
        )
        return fold == torch.arange(members, device=fold.device)[:, None] % (fold.max() + 1)

    def features(self, columns: Sequence[int], bins: int) -> tuple[Basis, Tensor]:
        codes = self.codes if len(columns) == self.columns else self.codes[:, list(columns)]
        basis = Basis(self.scaler.only(columns), codes, bins).to(codes.device)
        return basis, in_chunks(basis, codes)
