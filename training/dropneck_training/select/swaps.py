"""Improve a set of columns one swap at a time, judged by how well each row's neighbours predict it.

Gates tend to settle early on one of several similar columns. The others can be tried cheaply by the
leave-one-out loss of a soft nearest-neighbour vote, which needs no training.
"""

from dataclasses import replace
from itertools import cycle, islice

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dropneck.model.columns import level_count
from dropneck_training.compute import without_denormals
from dropneck_training.select.budget import ColumnBudget
from dropneck_training.training_data import Columns, TrainingData

MAX_SWAPPED_COLUMNS = 64  # among more, one column hardly changes who the neighbours are
MAX_SWAPPED_ROWS = 5000  # with more rows, the gates judge better than the sample that the swaps use

_SAMPLE_ROWS = 2500  # each turn takes the distances between all of them
_NEIGHBOURS = 48  # further rows get almost no vote
_SHORTLIST = 23  # this many columns, those with the steepest gradient, get their exact loss computed
_MAX_TURNS = 60
_ROWS_A_BLOCK = 128  # so that their distances stay in the processor's cache
_FAR = 1e6
_ROW_BITS = (1 << _SAMPLE_ROWS.bit_length()) - 1  # a mask of the low bits that can hold a row's position


class Swapper:
    def __init__(self, data: TrainingData, budget: ColumnBudget) -> None:
        # Ties between equally near rows go to the earlier row, so the rows are shuffled to make that random.
        shuffled = np.random.default_rng(data.seed).permutation(data.rows)[:_SAMPLE_ROWS]
        self.data = data = replace(data, split=data.split.take(shuffled))
        self.budget = budget
        self.costs = np.full(data.columns, np.nan)
        """Each column's cost, or NaN if it cannot be swapped because it is required or in a group."""
        for unit in data.optional:
            self.costs[unit.columns[0]] = unit.cost if len(unit.columns) == 1 else np.nan
        self.unordered = torch.tensor(
            [level_count(each) > 0 for each in data.inputs.features], device=data.device
        )
        present = self.unordered | (data.scaled != data.scaler.missing.to(data.device))
        filled = torch.where(present, data.scaled, 0)
        self.values = torch.where(self.unordered, filled, filled / filled.std(dim=0).clamp(min=1e-6))
        self.squares = self.values.square()
        groups = np.arange(data.rows) if data.split.groups is None else data.split.groups
        # A row must not be predicted by itself, nor by its own group.
        self.barred = torch.from_numpy(groups[:, None] == groups).float().to(data.device)
        # The rows of one group lie close together and vote alike, so it takes more neighbours to reach
        # several groups.
        self.neighbours = min(round(_NEIGHBOURS * min(3, data.rows / len(np.unique(groups)))), data.rows - 1)
        self.blocks = [slice(start, start + _ROWS_A_BLOCK) for start in range(0, data.rows, _ROWS_A_BLOCK)]

    @without_denormals()
    def loss(self, columns: Columns) -> float:
        """The summed loss when each row is predicted by its neighbours in these columns."""
        return self._best_vote(columns)[0]

    @without_denormals()
    def refine(self, start: Columns) -> Columns:
        """Replace each column in turn by the best other one, until a whole round changes nothing."""
        chosen = list(start)
        free = [at for at, column in enumerate(start) if not np.isnan(self.costs[column])]
        sharpness, unchanged = self._best_vote(start)[1], 0
        for at in islice(cycle(free), _MAX_TURNS):
            best = self._best_addition([*chosen[:at], *chosen[at + 1 :]], chosen[at], sharpness)
            unchanged = unchanged + 1 if best == chosen[at] else 0
            chosen[at] = best
            if unchanged == len(free):
                break
        return tuple(sorted(chosen))

    def _neighbours(self, columns: list[int]) -> tuple[Tensor, Tensor]:
        """The squared distances and the positions of each row's neighbours by these columns."""
        blocks = [self.values[:, :0]]
        for column in columns:
            values = self.values[:, column, None]
            blocks.append((values == torch.unique(values)).float() if self.unordered[column] else values)
        points = torch.cat(blocks, dim=1)
        lengths = points.square().sum(dim=1, keepdim=True)
        ones = torch.ones_like(lengths)
        # left · rightᵀ is −2 a·b + |a|² + |b|², which is the squared distance between the rows a and b.
        left = torch.cat([-2 * points, lengths, ones], dim=1)
        right = torch.cat([points, ones, lengths], dim=1)
        distances, near = [], []
        for rows in self.blocks:
            apart = (left[rows] @ right.T).add_(self.barred[rows], alpha=_FAR)
            near.append(_smallest(apart, self.neighbours))
            distances.append(apart.gather(1, near[-1]))
        return torch.cat(distances), torch.cat(near)

    def _losses(self, near: Tensor, scaled_distances: Tensor, rows: slice = slice(None)) -> Tensor:
        """Each candidate's summed loss, from (rows, neighbours, candidates) distances to the rows `near`."""
        return self.data.labels.vote_loss((-scaled_distances).softmax(dim=1), near[rows], rows)

    def _best_vote(self, columns: Columns) -> tuple[float, float]:
        """The least loss of the neighbours' vote, and the factor on the squared distances that gives it."""
        distances, near = self._neighbours(list(columns))
        choices = torch.logspace(-1, 1.5, 11, device=near.device)
        loss, at = self._losses(near, distances[..., None] * choices).min(dim=0)
        return float(loss), float(choices[at])

    def _best_addition(self, others: list[int], incumbent: int, sharpness: float) -> int:
        """The column that does best beside `others`: the `incumbent`, or another that the budget allows."""
        distances, near = self._neighbours(others)
        slopes = self._slopes(near, distances * sharpness)
        barred = ~(self.costs <= self.budget.left(self.data.cost(others)))
        barred[[*others, incumbent]] = True
        slopes[torch.from_numpy(barred)] = torch.inf
        count = min(_SHORTLIST, int((~barred).sum()))
        candidates = [incumbent, *slopes.topk(count, largest=False).indices.tolist()]
        values, unordered = self.values[:, candidates], self.unordered[candidates]
        # Categories are numbered, but any two different ones have a squared distance of 2, as one-hot rows
        # do.
        caps, weights = torch.where(unordered, 1.0, torch.inf), torch.where(unordered, 2.0, 1.0)
        losses = values.new_zeros(len(candidates))
        for rows in self.blocks:
            added = (
                functional.embedding(near[rows], values).sub_(values[rows, None]).square_().clamp_(max=caps)
            )
            losses += self._losses(
                near, added.mul_(weights).add_(distances[rows, :, None]).mul_(sharpness), rows
            )
        return candidates[int(losses.argmin())]

    def _slopes(self, near: Tensor, scaled_distances: Tensor) -> Tensor:
        """The loss's gradient in each column's weight in the distance, for all columns at once.

        It is Σ g(a,b) · (xₐ − x_b)², where g(a,b) is the gradient in the distance between the rows a and b.
        """
        leaf = scaled_distances[..., None].requires_grad_()
        pull = torch.autograd.grad(self._losses(near, leaf).sum(), leaf)[0].squeeze(-1)
        weight = pull.sum(dim=1).index_add_(0, near.flatten(), pull.flatten())
        pulled = functional.embedding_bag(near, self.values, per_sample_weights=pull, mode="sum")
        return weight @ self.squares - 2 * (self.values * pulled).sum(dim=0)


def _smallest(values: Tensor, count: int) -> Tensor:
    """The positions of each row's `count` smallest values, which are compared to about three figures.

    numpy's `partition` is vectorised, and several times quicker than `argpartition`. So each position is
    written into the lowest bits of its value, and read back from there.
    """
    keys = values.cpu().numpy().view(np.int32) & ~_ROW_BITS
    keys |= np.arange(keys.shape[1], dtype=np.int32)
    keys.partition(count - 1, axis=1)
    return torch.from_numpy(keys[:, :count] & _ROW_BITS).to(values.device, torch.long)
