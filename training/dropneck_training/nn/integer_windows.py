"""A `WindowNetwork` in integers, whose results are the same bit for bit in torch, onnxruntime and C."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from dropneck.model.integer_encoders import Convolution
from dropneck_training.nn.graph import Graph
from dropneck_training.nn.integer_features import IntegerFeatures
from dropneck_training.nn.integer_layers import TOP, IntegerLayer, jacobian, power_of_two
from dropneck_training.nn.window_layers import Filters, WindowNetwork, patches, summaries


class Samples(nn.Module):
    """(windows, samples × channels) of readings to (windows, samples, channels) of bytes."""

    def __init__(self, features: IntegerFeatures, skipped: int = 0) -> None:
        super().__init__()
        self.features, self.skipped, self.channels = features, skipped, len(features.owner)

    def forward(self, raw: Tensor) -> Tensor:
        levels: Tensor = self.features(raw[:, self.skipped * self.channels :].reshape(-1, self.channels))
        return levels.view(len(raw), -1, self.channels)

    def emit(self, graph: Graph, x: str) -> str:
        width, start = self.features.inputs.width, self.skipped * self.channels
        samples = graph.op("Reshape", graph.op("Slice", x, [start], [width], [1]), [-1, self.channels])
        shape = [-1, (width - start) // self.channels, self.channels]
        return graph.op("Reshape", graph.module(self.features, samples), shape)


class IntegerSummaries(nn.Module):
    """`summaries` of bytes, as bytes. Each is shifted right until the largest in the `sample` fits."""

    def __init__(self, name: str, segment: int, lags: Sequence[int], sample: Tensor) -> None:
        super().__init__()
        self.name, self.segment, self.lags = f"{name}_shift", segment, lags
        self._cut = [-1, sample.shape[1] // segment, segment, sample.shape[2]]
        largest = summaries(sample.int(), segment, lags).amax(dim=(0, 1))
        self.shift = ((largest + 1) / (TOP + 1)).log2().ceil().clamp(min=0).long()

    def forward(self, x: Tensor) -> Tensor:
        return (summaries(x.int(), self.segment, self.lags) >> self.shift).clamp(max=TOP).to(torch.uint8)

    def emit(self, graph: Graph, x: str) -> str:
        def reduced(kind: str, values: str) -> str:
            return graph.op(f"Reduce{kind}", values, [2], keepdims=0)

        # float32 holds these sums exactly, and onnxruntime adds floats faster than integers.
        cut = graph.op("Reshape", graph.cast(x, np.float32), self._cut)
        found = [reduced(kind, cut) for kind in (["Sum", "Min", "Max"] if self.lags else ["Sum"])]
        for lag in self.lags:
            later, earlier = (graph.op("Slice", cut, [at], [at + self.segment - lag], [2]) for at in (lag, 0))
            found.append(reduced("L1", graph.op("Sub", later, earlier)))
        shift = graph.table(self.name, {self.name: self.shift.numpy().astype(np.uint8)})
        levels = graph.op("Div", graph.op("Concat", *found, axis=2), power_of_two(graph, shift, np.float32))
        return graph.cast(graph.op("Clip", levels, 0.0, float(TOP)), np.uint8)


class IntegerFilters(nn.Module):
    def __init__(self, shape: Convolution, layer: IntegerLayer, positions: int) -> None:
        super().__init__()
        self.shape, self.layer, self._positions = shape, layer, positions

    def forward(self, x: Tensor) -> Tensor:
        found: Tensor = self.layer(patches(x, self.shape))
        return found

    def emit(self, graph: Graph, x: str) -> str:
        times = self.shape.stride * np.arange(self._positions)[:, None] + np.arange(self.shape.kernel)
        read = graph.op("Reshape", graph.op("Gather", x, times, axis=1), [0, 0, -1])
        return graph.module(self.layer, read)


@torch.no_grad()
def integer_network(
    network: WindowNetwork, to_levels: nn.Module, rows: Tensor, sample: Tensor, bits: int
) -> list[nn.Module]:
    """The layers from a window's bytes to a code's levels. `to_levels` is affine, and follows the `network`.

    `rows` and `sample` are the same windows, as the network reads them and as `Samples` gives them. Each
    filter is scaled so that its largest value on them fills a byte.
    """
    shape, real = network.shape, network.eval().summarised(rows)
    layers: list[nn.Module] = [IntegerSummaries("summary", shape.segment, shape.lags, sample)]
    for depth, filters in enumerate(network.layers, 1):
        assert isinstance(filters, Filters)
        sample, own = layers[-1](sample), filters.shape
        read, real_read = (patches(each, own).flatten(0, 1) for each in (sample, real))
        sums = filters.affine(real_read)
        gains = TOP / sums.amax(dim=0).clamp(min=1e-3)
        weights = jacobian(filters.affine, read.shape[1]) * _slopes(real_read, read) * gains[:, None]
        real = filters(real)
        layer = IntegerLayer(f"layer{depth}", weights, read, sums * gains, TOP)
        layers.append(IntegerFilters(own, layer, real.shape[1]))
    sample, real = layers[-1](sample), real.mean(dim=1)
    mean = IntegerSummaries("mean", sample.shape[1], (), sample)
    sample = mean(sample)[:, 0]
    weights = jacobian(to_levels, real.shape[1]) * _slopes(real, sample)
    return [*layers, mean, nn.Flatten(), IntegerLayer("code", weights, sample, to_levels(real), 2**bits - 1)]


def _slopes(real: Tensor, levels: Tensor) -> Tensor:
    """How much each real value rises with a step of the byte that stands for it, by least squares."""
    centred = levels - levels.float().mean(dim=0)
    return (centred * (real - real.mean(dim=0))).sum(dim=0) / centred.square().sum(dim=0).clamp(min=1)
