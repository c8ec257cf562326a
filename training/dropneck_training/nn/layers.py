"""Small layers that encoders and heads share."""

import math
from collections.abc import Callable
from functools import lru_cache
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from dropneck_training.nn.graph import Graph

_CELLS_A_CHUNK = 1 << 19
_MIN_POOL, _MAX_POOLED = 1 << 19, 1 << 22


class BatchedMLP(nn.Module):
    """Several SiLU perceptrons of one shape, run as one: on a CPU, five cost little more than one.

    Every parameter's first axis is the member.
    """

    def __init__(self, members: int, sizes: list[int], dropout: float = 0.0) -> None:
        super().__init__()
        self.dropout = dropout
        self.weights = nn.ParameterList(
            torch.empty(members, fan_out, fan_in).uniform_(-1, 1) / math.sqrt(fan_in)
            for fan_in, fan_out in pairwise(sizes)
        )
        self.biases = nn.ParameterList(torch.zeros(members, size, 1) for size in sizes[1:])
        self.members = members

    def forward(self, x: Tensor) -> Tensor:
        """(rows, inputs) for all members, or (members, rows, inputs), to (members, rows, outputs)."""
        x = x.mT.expand(self.members, -1, -1)  # rows last, so that a gate masks contiguous memory
        for depth, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            if depth:
                x = functional.silu(x)
            if depth and self.training and self.dropout:
                x = x * noise(_dropout_mask, self.dropout, x.shape[1:], x.device)
            x = torch.baddbmm(bias, weight, x)
        return x.mT

    def emit(self, graph: Graph, x: str) -> str:
        for depth, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            x = graph.op("Add", graph.op("MatMul", graph.silu(x) if depth else x, weight.mT), bias.mT)
        return x


class SkipLayer(nn.Module):
    """Concatenates x and a hidden layer of x, so that the next linear layer can start as a linear model."""

    def __init__(self, inputs: int, hidden: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.layer, self.dropout = nn.Linear(inputs, hidden), dropout

    def forward(self, x: Tensor) -> Tensor:
        hidden = functional.silu(self.layer(x))
        if self.training and self.dropout:
            hidden = hidden * noise(_dropout_mask, self.dropout, hidden.shape, x.device)
        return torch.cat([x, hidden], dim=-1)

    def emit(self, graph: Graph, x: str) -> str:
        return graph.op("Concat", x, graph.silu(graph.module(self.layer, x)), axis=1)


class Mean(nn.Module):
    """(members, rows, outputs) to (rows, outputs)."""

    def forward(self, x: Tensor) -> Tensor:
        return x.mean(dim=0)

    def emit(self, graph: Graph, x: str) -> str:
        return graph.op("ReduceMean", x, [0], keepdims=0)


class Slice(nn.Module):
    """A slice of the last axis."""

    def __init__(self, start: int, stop: int) -> None:
        super().__init__()
        self.start, self.stop = start, stop

    def forward(self, x: Tensor) -> Tensor:
        return x[..., self.start : self.stop]

    def emit(self, graph: Graph, x: str) -> str:
        return graph.op("Slice", x, [self.start], [self.stop], [-1])


class Cast(nn.Module):
    def __init__(self, dtype: str) -> None:
        super().__init__()
        self.dtype = dtype

    def forward(self, x: Tensor) -> Tensor:
        return x.to(dtype=getattr(torch, self.dtype))

    def emit(self, graph: Graph, x: str) -> str:
        return graph.cast(x, self.dtype)


class Affine(nn.Module):
    """x · scale + shift, in float32."""

    def __init__(self, scale: Tensor, shift: Tensor) -> None:
        super().__init__()
        self.scale, self.shift = scale, shift

    def forward(self, x: Tensor) -> Tensor:
        return x * self.scale + self.shift

    def emit(self, graph: Graph, x: str) -> str:
        return graph.op("Add", graph.op("Mul", graph.cast(x, np.float32), self.scale), self.shift)


class UnitLength(nn.Module):
    """Rows scaled to length 1; a row of zeros stays as it is."""

    def __init__(self, dtype: str) -> None:
        super().__init__()
        self.tiny, self.one = torch.tensor([1e-30, 1], dtype=getattr(torch, dtype))

    def forward(self, x: Tensor) -> Tensor:
        x = x / x.abs().amax(dim=1, keepdim=True).clamp(min=1e-30)  # first, so that no square overflows
        return x / x.square().sum(dim=1, keepdim=True).clamp(min=1).sqrt()

    def emit(self, graph: Graph, x: str) -> str:
        x = graph.op("Div", x, graph.op("Max", graph.op("ReduceMax", graph.op("Abs", x), [1]), self.tiny))
        squares = graph.op("Max", graph.op("ReduceSumSquare", x, [1]), self.one)
        return graph.op("Div", x, graph.op("Sqrt", squares))


@torch.no_grad()
def pruned(layer: nn.Linear, units: Tensor) -> nn.Linear:
    """A copy of `layer` with only these output units, in this order."""
    smaller = nn.Linear(layer.in_features, len(units), device=layer.weight.device)
    smaller.weight.copy_(layer.weight[units])
    smaller.bias.copy_(layer.bias[units])
    return smaller


@torch.no_grad()
def principal_axes(rows: Tensor, count: int) -> Tensor:
    """The rows' leading principal axes, without centring, as orthonormal (dims, at most `count`)."""
    sample = rows[torch.randperm(len(rows))[:8192]]
    if rows.shape[1] > 1024:
        return torch.svd_lowrank(sample, min(count, *sample.shape), niter=3)[2]
    axes: Tensor = torch.linalg.eigh((sample.T @ sample).double())[1].flip(1)[:, :count].float().contiguous()
    return axes


@torch.no_grad()
def in_chunks(network: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
    """`network(rows)` with no gradient, and with temporaries that do not grow with the rows."""
    size = min(4096, max(1, _CELLS_A_CHUNK // rows[0].numel()))
    first = network(rows[:size])
    result = first.new_empty(len(rows), *first.shape[1:])
    result[:size] = first
    for start in range(size, len(rows), size):
        result[start : start + size] = network(rows[start : start + size])
    return result


Distribution = Callable[[Tensor, float], Tensor]
"""From uniform numbers in [0, 1) and a parameter, to samples."""


def noise(
    distribution: Distribution, parameter: float, shape: tuple[int, ...], device: torch.device
) -> Tensor:
    """Random samples, as a read-only slice at a random offset in a pool that is drawn once.

    Drawing fresh samples would take a third of a small network's step on a CPU.
    """
    count = math.prod(shape)
    if count > _MAX_POOLED:
        return distribution(torch.rand(shape, device=device), parameter)
    pool = _pool(distribution, parameter, max(_MIN_POOL, 2 << count.bit_length()), device)
    start = int(torch.randint(len(pool) - count, ()))
    return pool[start : start + count].view(shape)


def uniform(unit: Tensor, half_width: float) -> Tensor:
    return (2 * unit - 1) * half_width


def _dropout_mask(unit: Tensor, rate: float) -> Tensor:
    return (unit >= rate) / (1 - rate)


@lru_cache(maxsize=6)
def _pool(distribution: Distribution, parameter: float, size: int, device: torch.device) -> Tensor:
    return distribution(torch.rand(size, generator=torch.Generator().manual_seed(size)), parameter).to(device)
