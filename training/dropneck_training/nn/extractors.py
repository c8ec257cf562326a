"""Networks from a raw row to the features that a bottleneck works on."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from dropneck.errors import ExportError
from dropneck.model.columns import RangedColumn
from dropneck.model.inputs import Array, Inputs
from dropneck_training.graphs.scaling import Scaling
from dropneck_training.nn.features import FeatureEncoder
from dropneck_training.nn.graph import Graph
from dropneck_training.nn.layers import SkipLayer, UnitLength, in_chunks
from dropneck_training.nn.scaler import Scaler
from dropneck_training.nn.traced import Traced

_MIN_IMAGE_SIDE = 8
_MAX_CHANNELS = 4
_CONVOLUTION_WIDTH = 128
_SAMPLE_CELLS = 1 << 22
_RAW_LIMIT = 1e18  # a user's module gets raw values unchanged, unless their squares would overflow


@dataclass(frozen=True)
class Extractor:
    front: nn.Module
    """Raw rows to features. It does not learn, so it runs once over the training rows."""
    body: Callable[[], nn.Module]
    """Makes a new trainable network, from those features to (rows, `width`)."""
    width: int
    takes_noise: bool = False
    """Whether the features have unit scale, so that noise on them can serve as a regulariser."""
    learning_rate: float = 3e-3
    batch: int = 256
    is_heavy: bool = False
    for_pilots: "Extractor | None" = None
    """A cheaper extractor with the same front, for pilot runs. It ranks their choices as this one would."""


def for_labels(scaler: Scaler, rows: Array) -> Extractor:
    """A convolution for whole images, and otherwise a perceptron."""
    inputs, shape = scaler.inputs, _feature_shape(scaler.inputs)
    if len(shape) in (2, 3) and min(_channels_first(shape)[1:]) >= _MIN_IMAGE_SIDE:
        front = Scaler.as_a_whole(inputs, rows)
        return Extractor(
            front,
            lambda: Traced(_Convolution(shape), inputs.width),
            _CONVOLUTION_WIDTH,
            learning_rate=5e-3,
            batch=128,
            is_heavy=True,
        )
    if inputs.has_one_unit:
        return _perceptron(scaler, rows, dropout=0.15)
    encoder = FeatureEncoder(scaler, in_chunks(scaler, torch.from_numpy(rows)), min(8, 400 // inputs.width))
    return _perceptron(nn.Sequential(scaler, encoder), rows, dropout=0.15)


def for_similarity(scaler: Scaler, rows: Array) -> Extractor:
    return _perceptron(search_space(scaler, rows), rows, dropout=0.0)


def search_space(scaler: Scaler, rows: Array) -> nn.Module:
    """Raw rows to centred vectors of about unit variance, whose distances order them as `Recall` does."""
    raw, inputs = torch.from_numpy(rows), scaler.inputs
    if not inputs.has_one_unit:
        return nn.Sequential(scaler, FeatureEncoder(scaler, in_chunks(scaler, raw), bins=None))
    unit = UnitLength(inputs.dtype)
    return nn.Sequential(
        unit, Scaler.as_a_whole(inputs, in_chunks(unit, raw[:: 1 + len(raw) // 8192]).numpy())
    )


def custom(module: nn.Module, freeze: bool, inputs: Inputs, rows: Array) -> Extractor:
    """A copy of `module` gets raw float32 values in the rows' own shape, with missing ones filled."""
    fills = [column.typical if isinstance(column, RangedColumn) else -1 for column in inputs.features]
    raw = Scaler(inputs, [Scaling(0, 1, missing=fill) for fill in fills], _RAW_LIMIT)
    shape = _feature_shape(inputs)
    traced = Traced(
        nn.Sequential(nn.Unflatten(1, shape), deepcopy(module).cpu(), nn.Flatten()).eval(), len(fills)
    )
    sample = raw(torch.from_numpy(rows[:: 1 + len(rows) // max(32, min(512, _SAMPLE_CELLS // len(fills)))]))
    try:
        features = in_chunks(traced, sample)
    except Exception as error:  # the user's code may raise anything
        raise ExportError(
            f"the extractor fails on a float32 batch of rows shaped {shape}: {error}"
        ) from error
    traced.check(sample)
    if freeze:
        return Extractor(
            nn.Sequential(raw, traced, _Standardise(features)),
            nn.Sequential,
            features.shape[1],
            takes_noise=True,
        )
    return Extractor(
        raw, lambda: deepcopy(traced), features.shape[1], learning_rate=1e-3, batch=128, is_heavy=True
    )


def _feature_shape(inputs: Inputs) -> tuple[int, ...]:
    """The shape of one row. An array keeps its own shape only if none of its values is dropped."""
    return inputs.array_shape if inputs.array_shape and inputs.keeps_all else (inputs.width,)


def _perceptron(front: nn.Module, rows: Array, dropout: float) -> Extractor:
    """A linear map beside one hidden layer. A wider one pays only with thousands of wide rows."""
    features = in_chunks(front, torch.from_numpy(rows[:1])).shape[1]

    def with_units(hidden: int) -> Extractor:
        return Extractor(
            front, lambda: SkipLayer(features, hidden, dropout), features + hidden, takes_noise=True
        )

    narrow = with_units(128)
    return replace(with_units(512), for_pilots=narrow) if len(rows) >= 4000 and features >= 64 else narrow


def channel_axis(shape: tuple[int, ...]) -> int:
    """Which of an image's three axes holds the channels: the last, unless only the first is short enough."""
    return 0 if shape[0] <= _MAX_CHANNELS < shape[2] else 2


def _channels_first(shape: tuple[int, ...]) -> tuple[int, ...]:
    if len(shape) == 2:
        return (1, *shape)
    return shape if channel_axis(shape) == 0 else (shape[2], *shape[:2])


class _Convolution(nn.Module):
    """Blocks of convolution and pooling, until the picture is at most 4 × 4; then a dense layer."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        channels, height, width = self.planes = _channels_first(shape)
        self.interleaved = len(shape) == 3 and channel_axis(shape) == 2
        blocks: list[nn.Module] = []
        while max(height, width) > 4:
            wider = min(128, 24 * 2 ** (len(blocks) // 4))
            pool = nn.MaxPool2d(2, ceil_mode=True)
            blocks += [
                nn.Conv2d(channels, wider, 3, padding=1, bias=False),
                pool,
                nn.BatchNorm2d(wider),
                nn.ReLU(),
            ]
            channels, height, width = wider, -(-height // 2), -(-width // 2)
        dense = [
            nn.Flatten(),
            nn.Dropout(0.25),
            nn.Linear(channels * height * width, _CONVOLUTION_WIDTH),
            nn.ReLU(),
        ]
        self.layers = nn.Sequential(*blocks, *dense)

    def forward(self, x: Tensor) -> Tensor:
        channels, height, width = self.planes
        if self.interleaved:
            pictures = x.reshape(-1, height, width, channels).permute(0, 3, 1, 2)
        else:
            pictures = x.reshape(-1, channels, height, width)
        if self.training:  # several times quicker on a CPU
            pictures = torch.empty_like(pictures, memory_format=torch.channels_last).copy_(pictures)
        features: Tensor = self.layers(pictures)
        return features


class _Standardise(nn.Module):
    """Centres and scales a frozen module's features, which may have any scale."""

    centre: Tensor

    def __init__(self, features: Tensor) -> None:
        super().__init__()
        self.register_buffer("centre", features.mean(dim=0))
        self.spread = float(features.var(dim=0).mean().sqrt()) or 1.0

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.centre) / self.spread

    def emit(self, graph: Graph, x: str) -> str:
        return graph.op("Div", graph.op("Sub", x, self.centre), self.spread)
