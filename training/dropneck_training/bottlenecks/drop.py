"""Drop-Bottleneck (Kim, Kim, Woo and Kim, ICLR 2021), as a torch module for any network."""

import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

import torch
from torch import Tensor, nn

from dropneck_training.nn.fitting import OwnLearningRate
from dropneck_training.nn.layers import noise

BUDGET_TEMPERATURE = 0.3
"""Under a falling budget, the paper's 0.1 leaves some gates undecided."""
_NEWTON_STEPS = 30
_MAX_TRAVEL = 130  # the learning rate times the steps


class DropBottleneck(OwnLearningRate):
    """Drops feature i of the last axis with a learned probability pᵢ.

    Training mode computes Zᵢ = b · Bernoulli(1 − pᵢ) · Xᵢ with b = d / (d − Σp), the Bernoulli relaxed at
    `temperature` so that p has a gradient. Evaluation mode is the paper's deterministic one: it keeps the
    features with pᵢ < 0.5, scaled by d / kept. Add `beta * gate.rate(x)` to the loss, or else hold the
    expected number of features with `set_budget`. In evaluation mode it exports to ONNX as one
    multiplication by constants, which are 0 for the dropped features.

    With `copies`, there are that many independent sets of probabilities, along a new first axis.
    """

    learning_rate = 0.1
    budget: Tensor
    """What `set_budget` last set, or 0."""
    prices: Tensor
    """What each feature takes of the budget: 1, unless you set them."""
    lowest_budget_met: Tensor

    def __init__(self, features: int, temperature: float = 0.1, copies: int | None = None) -> None:
        super().__init__()
        if features < 1 or temperature <= 0:
            raise ValueError("a DropBottleneck needs at least one feature, and a temperature above zero")
        self.features = features
        self.temperature = temperature
        shape = (features,) if copies is None else (copies, 1, features)
        self.logits = nn.Parameter(torch.empty(shape).uniform_(-2, 1))
        self.register_buffer("budget", torch.zeros(()))
        self.register_buffer("prices", torch.ones(features), persistent=False)
        self.register_buffer("lowest_budget_met", torch.full(shape, math.inf))
        self._note_real_state()

    @property
    def drop_probabilities(self) -> Tensor:
        return self.logits.sigmoid()

    @property
    def scale(self) -> Tensor:
        """b = d / (d − Σp), which keeps the expected sum of the features."""
        return _scale(self._on_budget())

    @property
    def kept(self) -> Tensor:
        """A boolean mask of the features that evaluation mode keeps.

        After `set_budget`, those with the lowest p that fit in the budget. Otherwise those with p < 0.5, and
        at least one.
        """
        return _kept(self.logits, self.prices, self.budget)

    @property
    def order(self) -> Tensor:
        """The features, best first: by the lowest budget at which each had p < 0.5, and then by p."""
        by_p = self.logits.argsort(dim=-1, stable=True)
        return by_p.gather(-1, self.lowest_budget_met.gather(-1, by_p).argsort(dim=-1, stable=True))

    def forward(self, x: Tensor) -> Tensor:
        if self.training:
            return x * self.relaxed_mask(x.shape[:-1])
        if torch.compiler.is_exporting() or torch.jit.is_tracing():  # type: ignore[attr-defined,no-untyped-call]
            # An exporter traces this thread alone, so what another computes enters its graph as a constant.
            with ThreadPoolExecutor(1) as other:
                factors = other.submit(lambda: _factors(_kept(*self._real_state)).tolist()).result()
            return x * torch.tensor(factors, dtype=x.dtype, device=x.device)
        return x * _factors(self.kept).to(x.dtype)

    def sample(self, x: Tensor) -> Tensor:
        """The paper's stochastic mode: the channel itself, with no relaxation."""
        return x * (torch.rand_like(x) >= self.drop_probabilities) * self.scale

    def relaxed_mask(self, rows: tuple[int, ...]) -> Tensor:
        """b times a Concrete sample of each gate, for each of `rows`. Copies share the noise."""
        return self._relaxed(self._on_budget(), rows)

    def relaxed_masks(self, rows: tuple[int, ...], layers: list[int]) -> list[Tensor]:
        """For layers of these sizes that share one budget. Each has a b of its own."""
        return [self._relaxed(logits, rows) for logits in torch.split(self._on_budget(), layers, dim=-1)]

    def relaxed_gates(self, rows: tuple[int, ...]) -> Tensor:
        """The Concrete sample alone, without b. It suits a trained network, whose scales are settled."""
        return self._gates(self._on_budget(), rows)

    def rate(self, x: Tensor) -> Tensor:
        """The compression term Σ H(Xᵢ)(1 − pᵢ) in nats, a bound on I(Z;X). Only p gets a gradient."""
        return (entropies(x) * torch.sigmoid(-self.logits)).sum(dim=-1)

    def slow_down_for(self, steps: int) -> None:
        """In a long training, gates at the usual rate would settle before the network has learned."""
        self.learning_rate = min(self.learning_rate, _MAX_TRAVEL / steps)

    @torch.no_grad()
    def set_budget(self, count: float) -> None:
        """Hold the expected number of features at `count`. Call it before each step, in place of `rate`.

        It shifts all the logits alike until Σ priceᵢ(1 − pᵢ) = `count`.
        """
        most = float(self.prices.sum())
        if not 0 < count <= most:
            raise ValueError(f"the budget must be above 0 and at most {most:.10g}, not {count}")
        self.budget.fill_(count)
        goal = min(count, most - 1e-2)
        for _ in range(_NEWTON_STEPS):
            keep = torch.sigmoid(-self.logits)
            spent = self.prices * keep
            excess = spent.sum(dim=-1, keepdim=True) - goal
            if excess.abs().max() < 1e-3 * goal:
                break
            slope = (spent * (1 - keep)).sum(dim=-1, keepdim=True).clamp(min=1e-6)
            self.logits.add_((excess / slope).clamp(-1, 1))
        self.lowest_budget_met.clamp_(max=torch.where(self.logits < 0, count, math.inf))

    def _relaxed(self, logits: Tensor, rows: tuple[int, ...]) -> Tensor:
        return self._gates(logits, rows) * _scale(logits)

    def _gates(self, logits: Tensor, rows: tuple[int, ...]) -> Tensor:
        logistic = noise(_logistic, self.temperature, (*rows, logits.shape[-1]), logits.device)
        return torch.sigmoid(logistic - logits / self.temperature)

    def _on_budget(self) -> Tensor:
        """The logits, with the part of their gradient removed that the next shift would undo."""
        if not self.budget:
            return self.logits
        p = self.drop_probabilities.detach()
        slope = self.prices * p * (1 - p) + 1e-12
        drift = (slope * (self.logits - self.logits.detach())).sum(dim=-1, keepdim=True)
        return self.logits - drift / slope.sum(dim=-1, keepdim=True)

    def _note_real_state(self) -> None:
        """An exporter swaps the tensors for placeholders without values, so these references are kept too."""
        self._real_state = self.logits, self.prices, self.budget

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in ("logits", "prices", "budget") and hasattr(self, "_real_state"):
            self._note_real_state()

    def _apply(self, *arguments: Any, **named: Any) -> Self:
        """Moving a module to another device or type replaces its buffers."""
        super()._apply(*arguments, **named)  # type: ignore[no-untyped-call]
        self._note_real_state()
        return self

    def extra_repr(self) -> str:
        return f"features={self.features}, temperature={self.temperature}"


def _kept(logits: Tensor, prices: Tensor, budget: Tensor) -> Tensor:
    by_p = logits.argsort(dim=-1, stable=True)
    rank = by_p.argsort(dim=-1)
    spent = prices[by_p].cumsum(dim=-1).gather(-1, rank)
    return (rank == 0) | (spent <= budget.round() if budget else logits < 0)


def _factors(kept: Tensor) -> Tensor:
    """d / kept for a kept feature, and 0 for a dropped one."""
    return kept * (kept.shape[-1] / kept.sum(dim=-1, keepdim=True))


def _scale(logits: Tensor) -> Tensor:
    return 1 / torch.sigmoid(-logits).mean(dim=-1, keepdim=True).clamp(min=1e-6)


def _logistic(unit: Tensor, temperature: float) -> Tensor:
    return unit.logit(eps=1e-7) / temperature


@torch.no_grad()
def entropies(x: Tensor, bins: int = 32) -> Tensor:
    """Each feature's entropy in nats, from a histogram of equal bins over the batch's range."""
    rows = x.reshape(-1, x.shape[-1]).float()
    low, high = rows.aminmax(dim=0)
    positions = ((rows - low) / (high - low).clamp(min=1e-30) * bins).long().clamp_(0, bins - 1)
    counts = rows.new_zeros(bins, rows.shape[1]).scatter_add_(0, positions, torch.ones_like(rows))
    result: Tensor = torch.special.entr(counts / len(rows)).sum(dim=0)
    return result


def falling_budget(features: int, goal: float, progress: float) -> float:
    """From half the features (or the goal, if that is more) geometrically to the goal, at `progress` 1."""
    start = max(features / 2, goal)
    return goal * math.pow(start / goal, max(0.0, 1 - progress))
