"""A plain vision transformer at one resolution, whose heads and units can be cut out."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from dropneck_training.embedders.transformer import (
    Attention,
    FeedForward,
    Masks,
    Norm,
    Sublayer,
    linear,
    parameter,
    query_key_value,
)
from dropneck_training.graphs.builder import Builder

_MID_GREY = 127.5


def pooled(states: Tensor, prefix: int) -> Tensor:
    """(pictures, tokens, dims) to the class token beside the mean patch, at length 1.

    `prefix` is how many tokens come before the patches. With none, there is no class token.
    """
    mean = states[:, prefix:].mean(dim=1)
    return functional.normalize(torch.cat([states[:, 0], mean], dim=1) if prefix else mean)


class VisionTransformer(nn.Module):
    """(pictures, height, width, 3) bytes to `pooled` vectors.

    Unlike BERT's, each sublayer normalises first: x → x + second(mix(first(norm(x)))).
    """

    def __init__(
        self,
        size: tuple[int, int],
        patches: nn.Linear,
        start: Tensor,
        sublayers: Sequence[Sublayer],
        norm: Norm,
    ) -> None:
        """`patches` reads a patch's pixels, from −1 to 1. `start` is the tokens of a mid-grey picture."""
        super().__init__()
        self.size, self.patch = size, round((patches.in_features / 3) ** 0.5)
        self.patches, self.start, self.norm = patches, parameter(start), norm
        self.sublayers = nn.ModuleList(sublayers)
        self.prefix = len(start) - size[0] * size[1] // self.patch**2

    @classmethod
    @torch.no_grad()
    def of(cls, model: Any, spread: Tensor, size: tuple[int, int], start: Tensor) -> Self:
        """Convert a transformers model. Its layers are found by type and order, since their names vary.

        It may fail in any way, or give other vectors than the model, if that is no plain vision transformer.
        """
        (projection,) = _parts(model, nn.Conv2d)
        weight = projection.weight * (_MID_GREY / spread)[:, None, None]
        (layers,) = (
            each for each in _parts(model, nn.ModuleList) if len(each) == model.config.num_hidden_layers
        )
        sublayers: list[Sublayer] = []
        for layer in layers:
            *three, out, widen, narrow = _parts(layer, nn.Linear)
            first, second = (Norm(each.weight, each.bias, each.eps) for each in _parts(layer, nn.LayerNorm))
            scales = [
                each for name, each in layer.named_parameters() if not name.endswith(("weight", "bias"))
            ]
            out, narrow = (
                linear(each.weight * scale[:, None], each.bias * scale)
                for each, scale in zip((out, narrow), scales or torch.ones(2, 1), strict=True)
            )
            heads = model.config.num_attention_heads
            sublayers.append(Attention(query_key_value(*three, heads=heads), out, first, heads, None))
            sublayers.append(
                FeedForward(linear(widen.weight, widen.bias), narrow, second, widen.out_features)
            )
        last = _parts(model, nn.LayerNorm)[-1]
        patches = linear(weight.permute(0, 2, 3, 1).flatten(1))
        return cls(size, patches, start, sublayers, Norm(last.weight, last.bias, last.eps)).eval()

    @property
    def dims(self) -> int:
        return self.start.shape[1]

    @property
    def layers(self) -> list[Sublayer]:
        return [each for each in self.sublayers if isinstance(each, Sublayer)]

    def forward(self, pixels: Tensor, masks: Masks | None = None) -> Tensor:
        rows = (pixels / _MID_GREY - 1).reshape(-1, self.patch, self.size[1] // self.patch, 3 * self.patch)
        patches = self.patches(rows.transpose(1, 2).reshape(len(pixels), -1, self.patches.in_features))
        x = functional.pad(patches, (0, 0, self.prefix, 0)) + self.start
        for at, layer in enumerate(self.layers):
            gates = None if masks is None else masks.parts[at]
            x = x + layer.second(layer.mix(layer.first(layer.norm(x)), x.new_zeros(()), gates))
        return pooled(self.norm(x), self.prefix)

    def emit(self, graph: Builder, pixels: str) -> str:
        op, patch = graph.op, self.patch

        def dense(x: str, layer: nn.Linear) -> str:
            return op("Add", op("MatMul", x, layer.weight.T), layer.bias)

        def normed(x: str, norm: Norm) -> str:
            return op("LayerNormalization", x, norm.gain, norm.shift, epsilon=norm.epsilon)

        rows = op("Reshape", pixels, [-1, patch, self.size[1] // patch, 3 * patch])
        rows = op("Reshape", op("Transpose", rows, perm=[0, 2, 1, 3]), [-1, self.patches.in_features])
        # As a Gemm, this product stays in float32 when the MatMuls are rounded to int8.
        x = op("Gemm", op("Sub", graph.cast(rows, np.float32), _MID_GREY), self.patches.weight.T / _MID_GREY)
        x = op("Reshape", x, [-1, len(self.start) - self.prefix, self.dims])
        x = op("Add", op("Pad", x, [0, self.prefix, 0, 0, 0, 0]), self.start)
        for layer in self.layers:
            inner = dense(normed(x, layer.norm), layer.first)
            x = op("Add", x, dense(layer.emit_mix(graph, inner), layer.second))
        x = normed(x, self.norm)
        vector = op("ReduceMean", op("Slice", x, [self.prefix], [len(self.start)], [1]), [1], keepdims=0)
        if self.prefix:
            vector = op("Concat", op("Gather", x, np.array(0), axis=1), vector, axis=1)
        return op("Div", vector, op("ReduceL2", vector, [1]))

    def copy(self) -> Self:
        return deepcopy(self)

    @torch.no_grad()
    def cut(self, kept: Masks) -> Self:
        """A copy without the parts that are not kept. It keeps every hidden dimension."""
        smaller, every = self.copy(), torch.ones_like(kept.dims)
        smaller.sublayers = nn.ModuleList()
        for layer, parts in zip(self.layers, kept.parts, strict=True):
            if parts.any():
                smaller.sublayers.append(layer.cut(parts, every))
            else:  # an emptied sublayer still adds its bias, which the one before it takes over
                (smaller.layers[-1].second.bias if smaller.layers else smaller.start).add_(layer.second.bias)
        return smaller


def _parts(module: nn.Module, kind: type) -> list[Any]:
    return [each for each in module.modules() if isinstance(each, kind)]
