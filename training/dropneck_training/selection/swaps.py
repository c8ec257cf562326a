"""Improve a set of columns one swap at a time, judged by how well each row's neighbours predict it.

Gates settle early on one of several similar columns. The leave-one-out loss of a soft nearest-neighbour
vote needs no training, so it can try the others.
"""

import torch
from torch import Tensor

from dropneck_training.networks.scaler import level_count
from dropneck_training.selection.problem import Columns, Problem

_MOST_ROWS = 2500  # the distances between all rows are held at once
_NEIGHBOURS = 48
_SHORTLIST = 24
_MOST_TURNS = 60
_FAR = 1e6


class Swapper:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem = problem.sample(_MOST_ROWS)
        device = problem.codes.device
        self.unordered = torch.tensor(
            [level_count(each) > 0 for each in problem.scaler.inputs.kept], device=device
        )
        filled = torch.where(
            self.unordered | (problem.codes != problem.scaler.gap.to(device)), problem.codes, 0
        )
        self.values = torch.where(self.unordered, filled, filled / filled.std(dim=0).clamp(min=1e-6))
        groups = problem.part.groups
        unit = torch.arange(problem.rows) if groups is None else torch.tensor(groups)
        # A row must not be predicted by itself, nor by its own group.
        self.barred = (unit[:, None] == unit).to(device) * _FAR
        self.neighbours = min(_NEIGHBOURS, problem.rows - 1)

    def refine(self, start: Columns) -> Columns:
        chosen = [column for column in start if column not in self.problem.required]
        distances = self.barred + sum(map(self._distances, start))
        sharpness, unchanged = self._sharpness(distances), 0
        for turn in range(_MOST_TURNS):
            place = turn % len(chosen)
            distances -= self._distances(chosen[place])
            best = self._best_addition(distances, sharpness, chosen[place], [*chosen, *self.problem.required])
            unchanged = unchanged + 1 if best == chosen[place] else 0
            chosen[place] = best
            distances += self._distances(best)
            if unchanged == len(chosen):
                break
        return tuple(sorted([*chosen, *self.problem.required]))

    def _distances(self, column: int) -> Tensor:
        values = self.values[:, column]
        apart = values[:, None] - values
        return 2.0 * (apart != 0) if self.unordered[column] else apart.square_()

    def _losses(self, near: Tensor, scaled_distances: Tensor) -> Tensor:
        """The mean loss of each trial, from (rows, neighbours, trials) distances to the rows `near`."""
        targets = self.problem.targets
        shares = (-scaled_distances).softmax(dim=1)
        return self.problem.objective.vote_losses(shares, targets[near], targets).mean(dim=0)

    def _sharpness(self, distances: Tensor) -> float:
        closest, near = distances.topk(self.neighbours, largest=False, sorted=False)
        choices = torch.logspace(-1, 1.5, 11, device=near.device)
        return float(choices[self._losses(near, closest[..., None] * choices).argmin()])

    def _best_addition(self, distances: Tensor, sharpness: float, incumbent: int, taken: list[int]) -> int:
        closest, near = distances.topk(self.neighbours, largest=False, sorted=False)
        slopes = self._slopes(near, closest * sharpness)
        slopes[taken] = torch.inf
        count = min(_SHORTLIST, self.problem.columns - len(taken))
        trials = [incumbent, *slopes.topk(count, largest=False).indices.tolist()]
        values = self.values[:, trials]
        apart = values[near] - values[:, None]
        added = torch.where(self.unordered[trials], 2.0 * (apart != 0), apart.square())
        return trials[int(self._losses(near, (closest[..., None] + added) * sharpness).argmin())]

    def _slopes(self, near: Tensor, scaled_distances: Tensor) -> Tensor:
        """For every column at once, the loss's slope in that column's weight: Σ g(a,b) · (xₐ − x_b)²."""
        leaf = scaled_distances[..., None].requires_grad_()
        pull = torch.autograd.grad(self._losses(near, leaf).sum(), leaf)[0].squeeze(-1)
        values = self.values
        weight = pull.sum(dim=1).index_add_(0, near.flatten(), pull.flatten())
        pulled = torch.nn.functional.embedding_bag(near, values, per_sample_weights=pull, mode="sum")
        return weight @ values.square() - 2 * (values * pulled).sum(dim=0)
