"""What the fitting loop and the export need from a bottleneck."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from dropneck.model.codes import CodeLayout, Quantiser
from dropneck_training.export.graph import Graph

STARTING_DIMS = 64
"""How many features a channel starts from when β, not a size, decides."""


@dataclass(frozen=True)
class Budget:
    """Either `widths` in bytes, rising, or a `beta`."""

    bits: int
    widths: tuple[int, ...] = ()
    beta: float | None = None

    @property
    def dims(self) -> tuple[int, ...]:
        """Values in the code at each width."""
        return tuple(width * 8 // self.bits for width in self.widths)

    def layout(self, dims: int, quantiser: Quantiser, metric: Literal["l2", "hamming"]) -> CodeLayout:
        size = -(-dims * self.bits // 8)
        widths = self.widths or (size,)
        return CodeLayout(
            dims=dims, bits=self.bits, bytes=size, widths=widths, quantiser=quantiser, metric=metric
        )


class Served(NamedTuple):
    """A channel's deterministic form."""

    reads: int
    """It needs only the first so many of the extractor's outputs."""
    code: CodeLayout
    rounder: nn.Module
    """Those outputs to levels."""
    reader: nn.Module
    """Float codes to what the decoder was trained on."""


class Channel(nn.Module, ABC):
    """(rows, `inputs`) from the extractor to (rows, `outputs`) for the decoder.

    Evaluation mode samples the channel that `rate` is about; training mode is its differentiable stand-in.
    """

    budget: Budget
    inputs: int
    outputs: int
    prefixes: tuple[int, ...]
    """How many outputs make each width of a nested code."""
    beta: float = 0.0
    effort: float = 1.0
    """This channel's share of the training steps."""

    @abstractmethod
    def rate(self, x: Tensor) -> Tensor:
        """A bound on I(output; input), in nats a row."""

    def penalty(self, x: Tensor) -> Tensor:
        return self.beta * self.rate(x)

    def advance(self, progress: float) -> None:
        """Follow a schedule, before a step."""


class Servable(Channel):
    @abstractmethod
    def served(self) -> Served: ...


class Narrowing(Channel):
    """A channel whose job is to choose among the extractor's outputs."""

    @abstractmethod
    def narrowed(self) -> tuple[Tensor, Servable]:
        """The chosen outputs, best first, and the channel with which training goes on."""


class Grid(nn.Module):
    """Values to the nearest of 2^bits even levels from −`reach` to `reach`. None is 0, the padding."""

    def __init__(self, bits: int, reach: float) -> None:
        super().__init__()
        self.reach, self.top = reach, 2.0**bits - 1
        self.step = 2 * reach / self.top
        self.quantiser = Quantiser(low=-reach, step=self.step)

    def forward(self, x: Tensor) -> Tensor:
        return torch.round((x + self.reach) / self.step).clamp(0, self.top)

    def emit(self, graph: Graph, x: str) -> str:
        levels = graph.op("Round", graph.op("Div", graph.op("Add", x, self.reach), self.step))
        return graph.op("Clip", levels, 0.0, self.top)
