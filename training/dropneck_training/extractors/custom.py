"""The user's own torch module as the extractor."""

from copy import deepcopy

import torch
from torch import Tensor, nn

from dropneck.errors import ExportError
from dropneck.model.columns import DateColumn, NumberColumn
from dropneck.model.inputs import Inputs
from dropneck.model.inputs import Tensor as Raw
from dropneck_training.export.graph import Graph
from dropneck_training.export.traced import Traced
from dropneck_training.extractors.extractor import Extractor
from dropneck_training.networks.apply import in_chunks
from dropneck_training.networks.scaler import Scaler, Scaling

_LIMIT = 1e18  # raw values pass unchanged, unless their squares would overflow


def custom(module: nn.Module, freeze: bool, inputs: Inputs, rows: Raw) -> Extractor:
    """`module` gets raw float32 values in the rows' own shape, with gaps filled. It is copied first."""
    fills = [
        column.typical if isinstance(column, NumberColumn | DateColumn) else -1 for column in inputs.kept
    ]
    raw = Scaler(inputs, [Scaling(0, 1, gap=fill) for fill in fills], _LIMIT)
    traced = Traced(_Shaped(deepcopy(module).cpu().eval(), inputs.shape or (len(fills),)), len(fills))
    sample = raw(torch.from_numpy(rows[:: 1 + len(rows) // 512]))
    try:
        features = in_chunks(traced, sample)
    except Exception as error:  # the user's code may raise anything
        shape = inputs.shape or (len(fills),)
        raise ExportError(
            f"the extractor fails on a float32 batch of rows shaped {shape}: {error}"
        ) from error
    traced.rehearse(sample)
    width = features.shape[1]
    if freeze:
        front = nn.Sequential(raw, traced, _Standardised(features))
        return Extractor(front, nn.Sequential, width, takes_noise=True)
    return Extractor(raw, lambda: deepcopy(traced), width, rate=1e-3, batch=128)


class _Shaped(nn.Module):
    def __init__(self, module: nn.Module, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.module, self.shape = module, shape

    def forward(self, x: Tensor) -> Tensor:
        features: Tensor = self.module(x.reshape(-1, *self.shape))
        return features.flatten(1)


class _Standardised(nn.Module):
    """A frozen module's features may have any scale."""

    centre: Tensor

    def __init__(self, features: Tensor) -> None:
        super().__init__()
        self.register_buffer("centre", features.mean(dim=0))
        self.spread = float(features.var(dim=0).mean().sqrt()) or 1.0

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.centre) / self.spread

    def emit(self, graph: Graph, x: str) -> str:
        return graph.op("Div", graph.op("Sub", x, self.centre), self.spread)
