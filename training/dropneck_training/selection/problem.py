"""The rows that selection works on: scaled once, in memory, and on the training device."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from dropneck_training.data import Dataset, Part, folds
from dropneck_training.networks.apply import in_chunks
from dropneck_training.networks.basis import Basis
from dropneck_training.networks.scaler import Scaler
from dropneck_training.objectives import Labelled, labelled_objective

Columns = tuple[int, ...]
"""Positions among the usable columns, in rising order."""

_MOST_CELLS = 64_000_000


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
        part = dataset.train.sample(max(1000, _MOST_CELLS // len(dataset.inputs.kept)), seed)
        raw = part.tensor()
        scaler, objective = Scaler.by_column(dataset.inputs, raw), labelled_objective(dataset)
        codes = in_chunks(scaler, torch.from_numpy(raw)).to(device)
        targets = objective.targets(np.asarray(part.y)).to(device)
        return cls(part, scaler, codes, objective, targets, tuple(sorted(dataset.required)), seed)

    @property
    def rows(self) -> int:
        return self.codes.shape[0]

    @property
    def columns(self) -> int:
        return self.codes.shape[1]

    @property
    def is_large(self) -> bool:
        """Whether there are rows enough to repay larger networks and longer training."""
        return self.rows > 20_000

    def sample(self, most: int) -> Self:
        if self.rows <= most:
            return self
        chosen = (
            torch.randperm(self.rows, generator=torch.Generator().manual_seed(self.seed))[:most].sort().values
        )
        return replace(
            self, part=self.part.take(chosen.numpy()), codes=self.codes[chosen], targets=self.targets[chosen]
        )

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
