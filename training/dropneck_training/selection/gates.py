"""One Drop-Bottleneck gate a column, trained with a small network behind it, in several copies at once."""

from dataclasses import replace

import torch
from torch import Tensor

from dropneck_training.bottlenecks.drop import BUDGET_TEMPERATURE, DropBottleneck, falling_budget
from dropneck_training.fitting import Learner, fit
from dropneck_training.selection.problem import Columns, Problem
from dropneck_training.selection.recipes import Recipe, gate_recipe

_FALL, _LONG_FALL = 0.7, 0.9
"""The share of the steps over which the budget falls, in a usual run and in a long one."""
_GATE_TRAVEL = 130
"""The gates' rate times the steps, at most. Faster gates settle before the network knows what it needs."""
_RESTARTS = 4
_SHORTLIST = 4
"""With many rows and columns, a short first round keeps this many times the budget."""


class _Gates(Learner):
    def __init__(
        self, problem: Problem, recipe: Recipe, trains_on: Tensor, keep: int | None, beta: float = 0.0
    ) -> None:
        """`trains_on` is (copies, rows). `keep` counts the required columns; without it, `beta` decides."""
        super().__init__()
        self.problem, self.recipe, self.trains_on, self.beta = problem, recipe, trains_on.float(), beta
        self.goal = None if keep is None else keep - len(problem.required)
        self.free = torch.tensor(problem.optional)
        basis, self.features = problem.features(range(problem.columns), recipe.bins)
        self.gate_of_feature = self._gates_of(basis.owner)
        if keep is None:
            self.gate = DropBottleneck(len(self.free), copies=len(trains_on))
        else:
            self.gate = DropBottleneck(len(self.free), BUDGET_TEMPERATURE, len(trains_on))
        self.gate.learning_rate = min(self.gate.learning_rate, _GATE_TRAVEL / recipe.schedule.steps)
        self.fall = _LONG_FALL if problem.is_large else _FALL
        self.network = recipe.stack(len(trains_on), basis.width, problem.objective.outputs)
        self.to(self.features.device)

    def loss(self, progress: float) -> Tensor:
        problem = self.problem
        if self.goal is not None:
            self.gate.set_budget(falling_budget(len(self.free), self.goal, progress / self.fall))
        rows = torch.randint(problem.rows, (self.recipe.batch,), device=self.features.device)
        outputs = self.network(self.features[rows] * self._mask(len(rows)))
        losses, weights = problem.objective.losses(outputs, problem.targets[rows]), self.trains_on[:, rows]
        loss = problem.objective.nats((losses * weights).sum(dim=1) / weights.sum(dim=1).clamp(min=1)).sum()
        if self.beta:
            loss = loss + self.beta * self.gate.rate(problem.codes[rows][:, self.free]).sum()
        return loss

    def _gates_of(self, owner: Tensor) -> Tensor | None:
        """Each feature's gate, or `None` if they match one to one. Required columns get one past the last."""
        gate_of_column = torch.full((self.problem.columns,), len(self.free))
        gate_of_column[self.free] = torch.arange(len(self.free))
        gates = gate_of_column[owner.cpu()]
        return None if torch.equal(gates, torch.arange(len(self.free))) else gates.to(owner.device)

    def _mask(self, rows: int) -> Tensor:
        mask = self.gate.relaxed_mask((rows,))
        if self.gate_of_feature is None:
            return mask
        always_open = self.gate.scale.expand(-1, rows, 1)
        # Indexing the first axis copies whole rows, which is several times quicker, and so is its gradient.
        by_gate = torch.cat([mask, always_open], dim=-1).permute(2, 0, 1).contiguous()
        return by_gate.index_select(0, self.gate_of_feature).permute(1, 2, 0)


def gated_columns(problem: Problem, keep: int | None, beta: float = 0.0) -> list[Columns]:
    """The columns that each restart keeps. With many rows one run is steady enough, and gets all the time."""
    recipe = gate_recipe(problem)
    if keep is None or not problem.is_large:
        return _kept(problem, recipe, 1 if keep is None else _RESTARTS, keep, beta)
    if problem.columns < 2 * _SHORTLIST * keep:
        return _kept(problem, recipe, 1, keep)
    brief = replace(recipe, schedule=replace(recipe.schedule, steps=recipe.schedule.steps // 4))
    shortlist = _kept(problem, brief, 1, _SHORTLIST * keep)[0]
    fewer = problem.only(shortlist)
    return [tuple(shortlist[at] for at in _kept(fewer, gate_recipe(fewer), 1, keep)[0])]


def column_orders(problem: Problem, trains_on: Tensor) -> list[list[int]]:
    """For each row of `trains_on`, all columns: the last to go as the budget falls comes first."""
    if len(problem.optional) < 2:
        return [[*problem.required, *problem.optional]] * len(trains_on)
    gates = _Gates(problem, gate_recipe(problem), trains_on, len(problem.required) + 1)
    fit(gates, gates.recipe.schedule, "Ranking columns")
    return [[*problem.required, *gates.free[order].tolist()] for order in gates.gate.order.squeeze(1).cpu()]


def _kept(
    problem: Problem, recipe: Recipe, copies: int, keep: int | None, beta: float = 0.0
) -> list[Columns]:
    gates = _Gates(problem, recipe, problem.codes.new_ones(copies, problem.rows), keep, beta)
    fit(gates, recipe.schedule, "Choosing columns")
    masks = gates.gate.kept.squeeze(1).cpu()
    return [tuple(sorted([*problem.required, *gates.free[mask].tolist()])) for mask in masks]
