"""Drop-Bottleneck on learned features: it finds which to keep, and in what order."""

from torch import Tensor

from dropneck_training.bottlenecks.channel import STARTING_DIMS, Budget, Narrowing, Servable
from dropneck_training.bottlenecks.drop import BUDGET_TEMPERATURE, DropBottleneck, falling_budget
from dropneck_training.bottlenecks.uniform import UniformChannel


class GatedChannel(Narrowing):
    """With widths, the budget falls from the widest code to the narrowest, and the order in which the gates
    close is the order of the features. With β, the features that end with p < 0.5 stay.
    """

    def __init__(self, budget: Budget) -> None:
        super().__init__()
        self.budget, self.beta = budget, budget.beta or 0.0
        self.inputs = self.outputs = 2 * budget.dims[-1] if budget.widths else STARTING_DIMS
        self.prefixes = (self.outputs,)
        self.effort = 0.2 if budget.widths else 0.85
        self.gate = (
            DropBottleneck(self.inputs, BUDGET_TEMPERATURE) if budget.widths else DropBottleneck(self.inputs)
        )
        self.quantised = UniformChannel(budget, self.inputs)

    def advance(self, progress: float) -> None:
        if self.budget.widths:
            self.gate.set_budget(falling_budget(self.inputs, self.budget.dims[0], progress))

    def forward(self, x: Tensor) -> Tensor:
        x = self.quantised(x)
        return self.gate(x) if self.training else self.gate.sample(x)

    def rate(self, x: Tensor) -> Tensor:
        return self.gate.rate(x)

    def penalty(self, x: Tensor) -> Tensor:
        return self.quantised.penalty(x) + (super().penalty(x) if self.beta else 0)

    def narrowed(self) -> tuple[Tensor, Servable]:
        order = self.gate.order
        if self.budget.widths:
            return order[: self.budget.dims[-1]], UniformChannel(self.budget, effort=1 - self.effort)
        kept = order[self.gate.kept[order]]
        return kept, UniformChannel(self.budget, len(kept), 1 - self.effort)
