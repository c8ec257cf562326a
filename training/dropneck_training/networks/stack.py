"""Several small networks of one shape, run as one: on a CPU, five cost little more than one."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from dropneck_training.export.graph import Graph


class Stack(nn.Module):
    """SiLU perceptrons. Every parameter's first axis is the member."""

    def __init__(self, members: int, sizes: list[int], dropout: float = 0.0) -> None:
        super().__init__()
        self.dropout = dropout
        self.weights = nn.ParameterList(
            torch.empty(members, fan_in, fan_out).uniform_(-1, 1) / math.sqrt(fan_in)
            for fan_in, fan_out in pairwise(sizes)
        )
        self.biases = nn.ParameterList(torch.zeros(members, 1, size) for size in sizes[1:])

    def forward(self, x: Tensor) -> Tensor:
        """(rows, inputs) for all members, or (members, rows, inputs), to (members, rows, outputs)."""
        x = x.expand(len(self.weights[0]), -1, -1)
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            if layer:
                x = functional.silu(x)
                x = x * dropout_mask(x[0], self.dropout) if self.training and self.dropout else x
            x = torch.baddbmm(bias, x, weight)
        return x

    def emit(self, graph: Graph, x: str) -> str:
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            x = graph.op("Add", graph.op("MatMul", graph.silu(x) if layer else x, weight), bias)
        return x


class Mean(nn.Module):
    """(members, rows, outputs) to (rows, outputs)."""

    def forward(self, x: Tensor) -> Tensor:
        return x.mean(dim=0)

    def emit(self, graph: Graph, x: str) -> str:
        return graph.op("ReduceMean", x, [0], keepdims=0)


def dropout_mask(like: Tensor, rate: float) -> Tensor:
    """Several times quicker on a CPU than torch's Bernoulli draw."""
    return torch.rand_like(like).ge_(rate).div_(1 - rate)
