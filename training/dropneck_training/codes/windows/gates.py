"""Drop-Bottleneck gates on the channels and the filters of an encoder of windows."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from dropneck_training.bottlenecks.drop import BUDGET_TEMPERATURE, DropBottleneck
from dropneck_training.codes.windows.encoder import Design, Encoder, Windows
from dropneck_training.data import Unit
from dropneck_training.select.budget import ColumnBudget

_GATES_EFFORT = 0.22  # their share of a full training's steps
_GOAL_AT = 0.8  # the share of their steps after which the gates meet the budget
_OVERSIZE = 2.5  # the gates choose among the filters of an encoder that is this many times the budget


class _Gates(Encoder):
    """An encoder with a gate on each optional unit of channels, and with `has_filter_gates` on each filter.

    Before each step, `spend` sets the gates' prices and their budget, given the share of the way to the goal.
    """

    def __init__(self, windows: Windows, design: Design, has_filter_gates: bool) -> None:
        super().__init__(windows, design)
        self.counts = [len(self.data.optional), *(self.shape.widths[1:] if has_filter_gates else ())]
        self.gate = DropBottleneck(sum(self.counts), BUDGET_TEMPERATURE).to(self.data.device)
        self.gate.slow_down_for(round(self.settings.steps * _GATES_EFFORT))
        self._unit_of_channel = torch.from_numpy(self.data.unit_of_column[: windows.channels]).to(
            self.data.device
        )

    def learn_under(self, spend: Callable[[float], None], stage: str) -> None:
        self._spend = spend
        self.fit_bottleneck(stage, _GATES_EFFORT)

    def forward(self, features: Tensor) -> Tensor:
        units, *filters = torch.split(self.gate.relaxed_gates((len(features),)), self.counts, dim=1)
        channels = nn.functional.pad(units, (0, 1), value=1)[:, self._unit_of_channel]
        values: Tensor = self.projection(self.body(features, [channels, *filters]))
        return values

    def loss(self, progress: float) -> Tensor:
        self._spend(min(1, progress / _GOAL_AT))
        return super().loss(progress)


def channels_within(budget: ColumnBudget, windows: Windows, design: Design) -> tuple[int, ...]:
    """The positions of all samples of the channels that gates keep under --keep or --max-cost."""
    data = windows.data
    if budget.allows(windows.channels, data.cost(range(data.columns))):
        return tuple(range(data.columns))
    (prices, goal), gates = budget.prices(data), _Gates(windows, design, has_filter_gates=False)
    total = float(gates.gate.prices.copy_(torch.from_numpy(prices)).sum())
    start, goal = 0.9 * total, min(goal, 0.9 * total)
    gates.learn_under(lambda done: gates.gate.set_budget(start * (goal / start) ** done), "Choosing channels")
    return budget.spend(data, (data.optional[at] for at in gates.gate.logits.argsort().tolist()))


def shape_within_size(windows: Windows, design: Design) -> tuple[tuple[int, ...], tuple[float, ...]]:
    """The channels to keep and the filters of each layer, by gates that are priced at their bytes."""
    data, required = windows.data, windows.data.size(windows.data.required)
    size = min(design.size, windows.shape(design).bytes)
    gates = _Gates(windows, design._replace(size=round(_OVERSIZE * size)), has_filter_gates=True)
    gate, sizes = gates.gate, torch.tensor([unit.size for unit in data.optional], device=data.device)

    def counts() -> list[float]:
        units, *filters = torch.split(1 - gate.drop_probabilities.detach(), gates.counts)
        return [required + float((units * sizes).sum()), *(float(each.sum()) for each in filters)]

    def spend(done: float) -> None:
        """A gate's price is what one more of its kind would add to the encoder as it stands."""
        now, kinds = np.array(counts()), np.eye(len(gates.counts))
        spent, *with_one_more = (
            windows.size(gates.shape, each.tolist(), design.budget) for each in (now, *(now + kinds))
        )
        gate.prices.copy_(torch.tensor(np.repeat(np.subtract(with_one_more, spent), gates.counts)))
        gate.prices[: len(sizes)] *= sizes
        start = 0.8 * gates.shape.bytes
        goal = start * min(1, size / start) ** done
        budget = float(gate.prices @ (1 - gate.drop_probabilities.detach())) + goal - spent
        gate.set_budget(float(np.clip(budget, 1, 0.95 * float(gate.prices.sum()))))

    gates.learn_under(spend, "Choosing channels and filters")
    units, channels = list[Unit](), required
    for at in gate.logits[: len(sizes)].argsort().tolist():
        more = channels + data.optional[at].size
        if (gate.logits[at] < 0 or not channels) and windows.least_size(design, more) <= design.size:
            units, channels = [*units, data.optional[at]], more
    return data.with_required(units), tuple(max(1, each) for each in counts()[1:])
