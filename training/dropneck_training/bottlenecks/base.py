"""What training and the export need from a bottleneck."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import torch
from torch import Tensor, nn

from dropneck.model.codes import Quantiser, ScalarCode
from dropneck_training.nn.graph import Graph

STARTING_DIMS = 64
"""How many features a bottleneck starts from when β, not a size, decides."""
BETA_UNDER_A_SIZE = 1e-3
"""When a size in bytes already limits the rate, a small β is enough to keep the values near their prior."""


@dataclass(frozen=True)
class Budget:
    """What limits a code: either rising `widths` in bytes, or a `beta`. Each value has `bits` bits."""

    bits: int
    widths: tuple[int, ...] = ()
    beta: float | None = None
    is_fixed: bool = False
    """Whether the user named the bits. If so, a code of 1 or 8 bits a value is laid out as a vector store's
    bit vector or int8 vector."""

    @classmethod
    def of(cls, bits: int | None, widths: tuple[int, ...] = (), default_bits: int = 4) -> Self:
        """With the `bits` that the user named, or else with `default_bits`, which a search may change."""
        return cls(bits or default_bits, widths, is_fixed=bool(bits))

    @property
    def dims(self) -> tuple[int, ...]:
        """Values in the code at each width."""
        return tuple(width * 8 // self.bits for width in self.widths)

    def code(self, dims: int, quantiser: Quantiser, metric: Literal["l2", "hamming"]) -> ScalarCode:
        size = math.ceil(dims * self.bits / 8)
        widths = self.widths or (size,)
        if self.is_fixed:
            quantiser = quantiser.model_copy(update={"signed": self.bits == 8 and metric == "l2"})
            metric = "hamming" if self.bits == 1 else metric
        return ScalarCode(
            dims=dims, bits=self.bits, bytes=size, widths=widths, quantiser=quantiser, metric=metric
        )


class Deterministic(NamedTuple):
    """A bottleneck as it is served, with no noise."""

    inputs: int
    """How many of the extractor's outputs it reads, counted from the first."""
    code: ScalarCode
    quantiser: nn.Module
    """Maps those outputs to levels."""
    dequantiser: nn.Module
    """Maps float codes to the input that the heads were trained on."""


class Bottleneck(nn.Module, ABC):
    """(rows, `inputs`) from the extractor to (rows, `outputs`) for the heads.

    Evaluation mode samples the channel whose rate `rate` bounds. Training mode is a differentiable version of
    it.
    """

    budget: Budget
    inputs: int
    outputs: int
    prefixes: tuple[int, ...]
    """How many outputs make each width of a nested code."""
    beta: float = 0.0
    share: float = 1.0
    """Its share of the training steps."""
    prunes: bool = False
    """Whether it only chooses among the extractor's outputs. Training then goes on with what `pruned`
    returns."""

    @abstractmethod
    def rate(self, x: Tensor) -> Tensor:
        """A bound on I(output; input), in nats a row."""

    @abstractmethod
    def deterministic(self) -> Deterministic: ...

    def penalty(self, x: Tensor) -> Tensor:
        return self.beta * self.rate(x)

    def advance(self, progress: float) -> None:
        """Update any schedule before a step. `progress` is the share of the steps that is done."""

    def pruned(self) -> tuple[Tensor, "Bottleneck"]:
        """The outputs of the extractor that stay, best first, and the bottleneck to go on with."""
        return torch.arange(self.inputs), self


class UniformQuantiser(nn.Module):
    """Maps values to the nearest of 2^bits evenly spaced levels from −`reach` to `reach`.

    No level stands for the value 0, so zeros can pad a shorter code.
    """

    def __init__(self, bits: int, reach: float) -> None:
        super().__init__()
        self.reach, self.top = reach, 2.0**bits - 1
        self.step = 2 * reach / self.top
        self.levels = Quantiser(low=-reach, step=self.step)

    def forward(self, x: Tensor) -> Tensor:
        return torch.round((x + self.reach) / self.step).clamp(0, self.top)

    def rounded(self, x: Tensor) -> Tensor:
        """The values that its levels stand for."""
        return self.forward(x) * self.step - self.reach

    def emit(self, graph: Graph, x: str) -> str:
        levels = graph.op("Round", graph.op("Div", graph.op("Add", x, self.reach), self.step))
        return graph.op("Clip", levels, 0.0, self.top)
