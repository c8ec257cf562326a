"""Small layers that extractors and decoders share."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from dropneck_training.export.graph import Graph
from dropneck_training.networks.stack import dropout_mask


class Widen(nn.Module):
    """x beside a hidden layer of it, so that the linear layer after it starts from a linear model."""

    def __init__(self, inputs: int, hidden: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.layer, self.dropout = nn.Linear(inputs, hidden), dropout
        self.width = inputs + hidden

    def forward(self, x: Tensor) -> Tensor:
        hidden = functional.silu(self.layer(x))
        if self.training and self.dropout:
            hidden = hidden * dropout_mask(hidden, self.dropout)
        return torch.cat([x, hidden], dim=-1)

    def emit(self, graph: Graph, x: str) -> str:
        return graph.op("Concat", x, graph.silu(graph.module(self.layer, x)), axis=1)


class Clip(nn.Module):
    """Keeps the decoder finite on float codes that no encoder made."""

    def __init__(self, limit: float) -> None:
        super().__init__()
        self.limit = limit

    def forward(self, x: Tensor) -> Tensor:
        return x.clamp(-self.limit, self.limit)

    def emit(self, graph: Graph, x: str) -> str:
        return graph.op("Clip", x, -self.limit, self.limit)


class UnitLength(nn.Module):
    """Rows scaled to length 1; a row of zeros stays as it is."""

    def __init__(self, dtype: str) -> None:
        super().__init__()
        self.dtype = getattr(torch, dtype)

    def forward(self, x: Tensor) -> Tensor:
        x = x / x.abs().amax(dim=1, keepdim=True).clamp(min=1e-30)  # first, so that no square overflows
        return x / x.square().sum(dim=1, keepdim=True).clamp(min=1).sqrt()

    def emit(self, graph: Graph, x: str) -> str:
        x = graph.op(
            "Div", x, graph.op("Max", graph.op("ReduceMax", graph.op("Abs", x), [1]), self._like(1e-30))
        )
        return graph.op(
            "Div", x, graph.op("Sqrt", graph.op("Max", graph.op("ReduceSumSquare", x, [1]), self._like(1)))
        )

    def _like(self, value: float) -> Tensor:
        return torch.tensor(value, dtype=self.dtype)


@torch.no_grad()
def rows_of(layer: nn.Linear, rows: Tensor) -> nn.Linear:
    """A copy of `layer` with only these output units, in this order."""
    smaller = nn.Linear(layer.in_features, len(rows), device=layer.weight.device)
    smaller.weight.copy_(layer.weight[rows])
    smaller.bias.copy_(layer.bias[rows])
    return smaller
