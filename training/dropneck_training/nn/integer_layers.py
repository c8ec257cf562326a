"""Layers of int8 weights, whose results are the same bit for bit in torch, onnxruntime and C."""

from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray
from torch import Tensor, nn

from dropneck_training.nn.graph import Graph

Tables = dict[str, NDArray[Any]]
"""An integer encoder's constants, under the names that they have in the ONNX graph and in C."""

TOP = 255
MAX_INPUTS = 32_000
"""The sum of this many products of a byte and a weight is below 2³⁰, so it fits an int32 with its bias."""

_MAX_WEIGHT, _MAX_BIAS, _MAX_SHIFT = 127, 2**30, 21


class IntegerLayer(nn.Module):
    """Bytes to clip((weights · bytes + bias) / 2^shift, 0, `top`), rounded down. Each unit has a shift."""

    def __init__(self, name: str, weights: Tensor, inputs: Tensor, outputs: Tensor, top: int) -> None:
        """Round real `weights`, and set the bias so that the mean result on `inputs` is that of `outputs`."""
        super().__init__()
        self.name, self.top = name, top
        self.shift = (_MAX_WEIGHT / weights.abs().amax(dim=1)).log2().floor().clamp(0, _MAX_SHIFT).long()
        scale = (1 << self.shift).double()
        self.weights = (weights * scale[:, None]).round().clamp(-_MAX_WEIGHT, _MAX_WEIGHT)
        bias = (outputs.double().mean(dim=0) + 0.5) * scale - self.weights @ inputs.double().mean(dim=0)
        self.bias = bias.floor().clamp(-_MAX_BIAS, _MAX_BIAS).long()
        self.tables: Tables = {
            f"{name}_weights": self.weights.numpy().astype(np.int8),
            f"{name}_bias": self.bias.numpy().astype(np.int32),
            f"{name}_shift": self.shift.numpy().astype(np.uint8),
        }

    def forward(self, x: Tensor) -> Tensor:
        sums = (x.double() @ self.weights.T).long() + self.bias  # float64 holds these integers exactly
        return (sums >> self.shift).clamp(0, self.top).to(torch.uint8)

    def emit(self, graph: Graph, x: str) -> str:
        """The weights are made unsigned, around a zero point, when the graph is loaded.

        Without VNNI, onnxruntime adds pairs of unsigned × signed products in 16 bits, where they saturate.
        """
        weights, bias, shift = (graph.table(name, self.tables) for name in self.tables)
        raised = graph.op(
            "Add", graph.cast(graph.op("Transpose", weights), np.int32), np.array(128, np.int32)
        )
        zero_points = np.array(0, np.uint8), np.array(128, np.uint8)
        sums = graph.op("Add", graph.op("MatMulInteger", x, graph.cast(raised, np.uint8), *zero_points), bias)
        levels = graph.op("Div", sums, power_of_two(graph, shift, np.int32))
        clipped = graph.op("Clip", levels, np.array(0, np.int32), np.array(self.top, np.int32))
        return graph.cast(clipped, np.uint8)


@torch.no_grad()
def integer_layers(first: nn.Module, last: nn.Module, sample: Tensor, bits: int) -> list[IntegerLayer]:
    """The integer form of `last(relu(first(bytes)))`. Both are affine, and `last` gives a code's levels.

    Each hidden unit is scaled so that its largest value in the `sample` fills a byte.
    """
    sums = first(sample.float())
    gains = TOP / sums.amax(dim=0).clamp(min=1e-3)
    hidden = IntegerLayer(
        "hidden", jacobian(first, sample.shape[1]) * gains[:, None], sample, sums * gains, TOP
    )
    weights = jacobian(last, len(gains)) / gains
    return [hidden, IntegerLayer("code", weights, hidden(sample), last(sums.relu()), 2**bits - 1)]


def jacobian(affine: nn.Module, inputs: int) -> Tensor:
    """The (outputs, inputs) weights of an affine module of rows."""
    weights: Tensor = torch.autograd.functional.jacobian(affine, torch.zeros(1, inputs))  # type: ignore[no-untyped-call]
    return weights[0, :, 0]


def power_of_two(graph: Graph, exponent: str, dtype: DTypeLike) -> str:
    return graph.cast(graph.op("Pow", np.array(2.0), graph.cast(exponent, np.float64)), dtype)
