"""One Drop-Bottleneck gate a column, trained with a small network behind it, in several copies at once."""

import torch
from torch import Tensor

from dropneck_training.bottlenecks.drop import BUDGET_TEMPERATURE, DropBottleneck, falling_budget
from dropneck_training.fitting import Learner, Schedule, fit
from dropneck_training.networks.stack import Stack
from dropneck_training.selection.problem import Columns, Problem

_FALL = 0.7
"""The share of the steps over which the budget falls."""
_BINS, _MOST_BINNED_COLUMNS = 4, 100
_RATE = 2e-3
LARGE = dict(steps=3000, hidden=256, batch=256)


class _Gates(Learner):
    def __init__(self, problem: Problem, trains_on: Tensor, keep: int | None, beta: float = 0.0) -> None:
        """`trains_on` is (copies, rows). `keep` counts the required columns; without it, `beta` decides."""
        super().__init__()
        self.problem, self.trains_on, self.beta = problem, trains_on.float(), beta
        self.goal = None if keep is None else keep - len(problem.required)
        self.free = torch.tensor(sorted(set(range(problem.columns)) - set(problem.required)))
        bins = _BINS if problem.columns <= _MOST_BINNED_COLUMNS else 0
        basis, self.features = problem.features(range(problem.columns), bins)
        self.gate_of_feature = self._gates_of(basis.owner)
        copies, hidden = len(trains_on), LARGE["hidden"] if problem.is_large else 64
        if keep is None:
            self.gate = DropBottleneck(len(self.free), copies=copies)
        else:
            self.gate = DropBottleneck(len(self.free), BUDGET_TEMPERATURE, copies)
        self.network = Stack(copies, [basis.width, hidden, hidden, problem.objective.outputs])
        self.to(self.features.device)

    def loss(self, progress: float) -> Tensor:
        problem = self.problem
        if self.goal is not None:
            self.gate.set_budget(falling_budget(len(self.free), self.goal, progress / _FALL))
        rows = torch.randint(
            problem.rows, (LARGE["batch"] if problem.is_large else 128,), device=self.features.device
        )
        outputs = self.network(self.features[rows] * self._mask(len(rows)))
        losses, weights = problem.objective.losses(outputs, problem.targets[rows]), self.trains_on[:, rows]
        loss = problem.objective.nats((losses * weights).sum(dim=1) / weights.sum(dim=1).clamp(min=1)).sum()
        if self.beta:
            loss = loss + self.beta * self.gate.rate(problem.codes[rows][:, self.free]).sum()
        return loss

    def learn(self, stage: str) -> None:
        problem = self.problem
        steps = LARGE["steps"] if problem.is_large else min(1000, 200 + problem.rows + 2 * problem.columns)
        fit(self, Schedule(steps, _RATE), stage)

    def _gates_of(self, owner: Tensor) -> Tensor | None:
        """Each feature's gate, or `None` where they match one to one. Required columns get one past the last."""
        gate_of_column = torch.full((self.problem.columns,), len(self.free))
        gate_of_column[self.free] = torch.arange(len(self.free))
        gates = gate_of_column[owner.cpu()]
        return None if torch.equal(gates, torch.arange(len(self.free))) else gates.to(owner.device)

    def _mask(self, rows: int) -> Tensor:
        mask = self.gate.relaxed_mask((rows,))
        if self.gate_of_feature is None:
            return mask
        always_open = self.gate.scale.expand(-1, rows, 1)
        return torch.cat([mask, always_open], dim=-1)[..., self.gate_of_feature]


def gated_columns(problem: Problem, keep: int | None, beta: float = 0.0) -> list[Columns]:
    """The columns that each restart keeps. With many rows one run is steady enough, and gets all the time."""
    restarts = 1 if keep is None or problem.is_large else 4
    gates = _Gates(problem, problem.codes.new_ones(restarts, problem.rows), keep, beta)
    gates.learn("Choosing columns")
    kept = gates.gate.kept.squeeze(1).cpu()
    return [tuple(sorted([*problem.required, *gates.free[mask].tolist()])) for mask in kept]


def column_orders(problem: Problem, trains_on: Tensor) -> list[list[int]]:
    """For each row of `trains_on`, all columns: from the last to be dropped as the budget falls, to the first."""
    if problem.columns - len(problem.required) < 2:
        rest = sorted(set(range(problem.columns)) - set(problem.required))
        return [[*problem.required, *rest]] * len(trains_on)
    gates = _Gates(problem, trains_on, len(problem.required) + 1)
    gates.learn("Ranking columns")
    return [[*problem.required, *gates.free[order].tolist()] for order in gates.gate.order.squeeze(1).cpu()]
