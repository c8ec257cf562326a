"""A BERT-like network whose heads, units, sublayers and hidden dimensions can be cut out."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import deepcopy
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from dropneck_training.graphs.builder import Builder

# This is added to the attention scores of padding tokens.
_MASKED = -1e9
_MOMENTUM = 0.1


class Masks(NamedTuple):
    """Gate values that multiply a network's parts, as (texts, parts). `cut` takes (parts,) booleans."""

    parts: Sequence[Tensor]
    """The gates on each sublayer's attention heads or feed-forward units."""
    dims: Tensor
    """The gates on the hidden dimensions."""


def parameter(values: Tensor) -> nn.Parameter:
    return nn.Parameter(values.detach().clone(memory_format=torch.contiguous_format))


def linear(weight: Tensor, bias: Tensor | None = None) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0], bias is not None, device="meta")
    layer.weight = parameter(weight)
    if bias is not None:
        layer.bias = parameter(bias)
    return layer


def query_key_value(*three: nn.Linear, heads: int) -> nn.Linear:
    """Fuse the query, key and value layers into the `first` layer of an `Attention`."""
    scales = (three[0].out_features / heads) ** -0.5, 1, 1

    def by_head(name: str) -> Tensor:
        scaled = (layer.get_parameter(name) * scale for layer, scale in zip(three, scales, strict=True))
        return torch.stack([torch.unflatten(each, 0, (heads, -1)) for each in scaled], dim=1).flatten(0, 2)

    return linear(by_head("weight"), by_head("bias"))


class Norm(nn.Module):
    """Layer normalisation. While gated, it tracks its mean standard deviation for `followed_by`."""

    def __init__(self, gain: Tensor, shift: Tensor, epsilon: float) -> None:
        super().__init__()
        self.gain, self.shift, self.epsilon = parameter(gain), parameter(shift), epsilon
        self.usual_spread: Tensor | None = None

    def forward(self, x: Tensor, dims: Tensor | None = None) -> Tensor:
        if dims is None:
            return functional.layer_norm(x, self.gain.shape, self.gain, self.shift, self.epsilon)
        x = x * dims
        spread = x.detach()[:4].float().std(dim=-1).mean()
        self.usual_spread = spread if self.usual_spread is None else self.usual_spread.lerp(spread, _MOMENTUM)
        return self.forward(x) * dims

    def cut(self, dims: Tensor) -> "Norm":
        """Keep only `dims`. The gain is rescaled, as closed dimensions counted as zeros in the variance."""
        return Norm(self.gain[dims] / dims.float().mean().sqrt(), self.shift[dims], self.epsilon)

    def followed_by(self, later: "Norm", bias: Tensor, dims: Tensor) -> "Norm":
        """Fold an emptied sublayer into this norm: add its `bias`, then apply its norm, `later`.

        The running mean of the standard deviation stands in for each token's own, which makes `later` linear.
        """
        factor = later.gain[dims] / (1.0 if later.usual_spread is None else later.usual_spread)
        shift = self.shift + bias[dims]
        return Norm(self.gain * factor, (shift - shift.mean()) * factor + later.shift[dims], self.epsilon)


class Sublayer(nn.Module, ABC):
    """x → norm(x + second(mix(first(x)))). Its parts, which are heads or units, each own a slice of both."""

    def __init__(self, first: nn.Linear, second: nn.Linear, norm: Norm, parts: int) -> None:
        super().__init__()
        self.first, self.second, self.norm, self.parts = first, second, norm, parts

    @property
    def weights_a_part(self) -> int:
        """How many weights one head or unit has for each hidden dimension."""
        return (self.first.out_features + self.second.in_features) // self.parts

    @abstractmethod
    def mix(self, x: Tensor, padding: Tensor, gates: Tensor | None) -> Tensor:
        """The step between the dense layers. `padding` masks attention, and `gates` is (texts, parts)."""

    @abstractmethod
    def emit_mix(self, graph: Builder, x: str) -> str:
        """Write `mix` as ONNX nodes, for tokens with no padding, no gates and no relative position bias."""

    def forward(self, x: Tensor, padding: Tensor, gates: Tensor | None, dims: Tensor | None) -> Tensor:
        return self.norm.forward(self.second(self.mix(self.first(x), padding, gates)) + x, dims)

    def cut(self, parts: Tensor, dims: Tensor) -> Self:
        first, second, smaller = self.first, self.second, deepcopy(self)
        made = parts.repeat_interleave(first.out_features // self.parts)
        read = parts.repeat_interleave(second.in_features // self.parts)
        smaller.first = linear(first.weight[made][:, dims], first.bias[made])
        smaller.second = linear(second.weight[dims][:, read], second.bias[dims])
        smaller.norm, smaller.parts = self.norm.cut(dims), int(parts.sum())
        return smaller

    def part_sizes(self) -> Tensor:
        """The magnitude of each part's weights, by which magnitude pruning ranks them."""
        first, second = self.first.weight.view(self.parts, -1), self.second.weight.T.reshape(self.parts, -1)
        return (first.square().sum(dim=1) * second.square().sum(dim=1)).sqrt()


class FeedForward(Sublayer):
    def mix(self, x: Tensor, padding: Tensor, gates: Tensor | None) -> Tensor:
        x = functional.gelu(x)
        return x if gates is None else x * gates[:, None]

    def emit_mix(self, graph: Builder, x: str) -> str:
        return graph.op("Gelu", x)


class Attention(Sublayer):
    """`first` gives each head's query, key and value in turn. The query is scaled already."""

    by_distance: Tensor | None

    def __init__(
        self, first: nn.Linear, second: nn.Linear, norm: Norm, parts: int, by_distance: Tensor | None
    ) -> None:
        """`by_distance` is (heads, 2 × most tokens − 1): a bias on the scores, by the key's offset."""
        super().__init__(first, second, norm, parts)
        self.register_buffer("by_distance", by_distance)

    def mix(self, x: Tensor, padding: Tensor, gates: Tensor | None) -> Tensor:
        size, length = self.second.in_features // self.parts, x.shape[1]
        queries, keys, values = x.unflatten(2, (self.parts, 3 * size)).transpose(1, 2).split(size, dim=3)  # type: ignore[no-untyped-call]
        if self.by_distance is not None:
            places = torch.arange(length, device=x.device)
            padding = padding + self.by_distance[:, places - places[:, None] + self.by_distance.shape[1] // 2]
        heads: Tensor = (queries @ keys.mT + padding).softmax(dim=-1) @ values
        if gates is not None:
            heads = heads * gates[:, :, None, None]
        return heads.transpose(1, 2).flatten(2)

    def emit_mix(self, graph: Builder, x: str) -> str:
        op = graph.op
        three = op("Transpose", op("Reshape", x, [0, 0, self.parts, 3, -1]), perm=[3, 0, 2, 1, 4])
        queries, keys, values = (op("Gather", three, np.array(at)) for at in range(3))
        scores = op("MatMul", queries, op("Transpose", keys, perm=[0, 1, 3, 2]))
        heads = op("Transpose", op("MatMul", op("Softmax", scores), values), perm=[0, 2, 1, 3])
        return op("Reshape", heads, [0, 0, -1])

    def cut(self, parts: Tensor, dims: Tensor) -> Self:
        smaller = super().cut(parts, dims)
        smaller.by_distance = None if self.by_distance is None else self.by_distance[parts]
        return smaller


def shape_of(layers: Sequence[Sublayer]) -> str:
    heads, units = (
        sum(layer.parts for layer in layers if isinstance(layer, kind)) for kind in (Attention, FeedForward)
    )
    return f"{len(layers)} sublayers, {heads} heads, {units:,} units"


class Transformer(nn.Module):
    """Padded token ids to the mean of their last states, which `output` maps into the whole embedder's space.

    The table of tokens is frozen. `narrow` maps its rows to the hidden dimensions, and some tokens may have
    learned `offsets`. `served` folds both into the table, so they cost nothing in service.
    """

    table: Tensor

    def __init__(
        self, table: Tensor, positions: Tensor, norm: Norm, sublayers: Sequence[Sublayer], outputs: int
    ) -> None:
        super().__init__()
        self.register_buffer("table", table.detach(), persistent=False)
        self.narrow: nn.Module = linear(torch.eye(table.shape[1]))
        self.offsets: _Offsets | None = None
        self.positions, self.norm = parameter(positions), norm
        self.sublayers = nn.ModuleList(sublayers)
        self.output = linear(torch.eye(outputs, table.shape[1]))

    @property
    def dims(self) -> int:
        return len(self.norm.gain)

    @property
    def layers(self) -> list[Sublayer]:
        return [each for each in self.sublayers if isinstance(each, Sublayer)]

    def forward(self, ids: Tensor, is_real: Tensor, is_pooled: Tensor, masks: Masks | None = None) -> Tensor:
        """(texts, length) inputs to (texts, outputs) vectors of length 1."""
        dims = None if masks is None else masks.dims[:, None]
        x = self._rows(ids) + self.positions[: ids.shape[1]]
        x, padding = self.norm(x, dims), torch.where(is_real, 0.0, _MASKED)[:, None, None]
        for at, layer in enumerate(self.layers):
            x = layer(x, padding, None if masks is None else masks.parts[at], dims)
        vectors: Tensor = self.output((is_pooled.float()[:, None] @ x)[:, 0]).float()
        return vectors / vectors.square().sum(dim=1, keepdim=True).sqrt().clamp(min=1e-12)

    @torch.no_grad()
    def cut(self, kept: Masks) -> Self:
        """A copy without the parts and dimensions that are not kept, and without the emptied sublayers."""
        smaller, dims = self.copy(), kept.dims
        smaller.narrow = linear(self.get_parameter("narrow.weight")[dims])
        smaller.positions = parameter(self.positions[:, dims])
        smaller.norm = self.norm.cut(dims)
        smaller.output = linear(self.output.weight[:, dims])
        smaller.sublayers = nn.ModuleList()
        last: Transformer | Sublayer = smaller
        for layer, parts in zip(self.layers, kept.parts, strict=True):
            if parts.any():
                smaller.sublayers.append(last := layer.cut(parts, dims))
            else:
                last.norm = last.norm.followed_by(layer.norm, layer.second.bias, dims)
        return smaller

    def first_sublayers(self, count: int) -> Self:
        smaller = self.copy()
        smaller.sublayers = smaller.sublayers[:count]
        return smaller

    def with_offsets(self, tokens: Tensor) -> Self:
        """A copy with a learned offset for each of these tokens. It cannot be cut any further."""
        other = self.copy()
        other.offsets = _Offsets(tokens, len(self.table), self.dims).to(self.table.device)
        return other

    @property
    def shape(self) -> str:
        return f"{shape_of(self.layers)}, {self.dims} dimensions"

    @torch.no_grad()
    def served(self) -> Self:
        """A copy for inference, with the same cosines between texts and at most `dims` output values."""
        served = self.copy()
        served.table = self._rows(torch.arange(len(self.table), device=self.table.device))
        served.narrow, served.offsets = nn.Identity(), None
        _, lengths, axes = torch.linalg.svd(self.output.weight, full_matrices=False)
        if len(axes) == self.dims:
            served.output = linear(axes.T * lengths @ axes)
        return served.eval()

    def copy(self) -> Self:
        return deepcopy(self, {id(self.table): self.table})

    def _rows(self, ids: Tensor) -> Tensor:
        rows: Tensor = self.narrow(functional.embedding(ids, self.table))
        return rows if self.offsets is None else rows + self.offsets.forward(ids)


class _Offsets(nn.Module):
    slots: Tensor

    def __init__(self, tokens: Tensor, vocabulary: int, dims: int) -> None:
        super().__init__()
        slots = torch.zeros(vocabulary, dtype=torch.long)  # slot 0 is for all other tokens, and stays zero
        slots[tokens] = torch.arange(1, len(tokens) + 1)
        self.register_buffer("slots", slots, persistent=False)
        self.values = nn.Parameter(torch.zeros(1 + len(tokens), dims))

    def forward(self, ids: Tensor) -> Tensor:
        return functional.embedding(self.slots[ids], self.values, padding_idx=0)
