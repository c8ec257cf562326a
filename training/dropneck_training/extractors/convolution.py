"""A small convolutional extractor, for arrays of images."""

import torch
from torch import Tensor, nn

from dropneck.model.inputs import Inputs
from dropneck.model.inputs import Tensor as Raw
from dropneck_training.export.traced import Traced
from dropneck_training.extractors.extractor import Extractor
from dropneck_training.networks.scaler import Scaler

_SMALLEST_SIDE = 8
_MOST_CHANNELS = 4
_WIDTH = 128


def suits_convolution(inputs: Inputs) -> bool:
    shape = inputs.shape or ()
    return inputs.keeps_all and len(shape) in (2, 3) and min(_channels_first(shape)[1:]) >= _SMALLEST_SIDE


def convolution(inputs: Inputs, rows: Raw) -> Extractor:
    shape, columns = inputs.shape or (), len(inputs.kept)
    front = Scaler.as_a_whole(inputs, rows)
    return Extractor(front, lambda: Traced(_Network(shape), columns), _WIDTH, rate=5e-3, batch=128)


def channel_axis(shape: tuple[int, ...]) -> int:
    """Of three axes the last, unless only the first is short enough to be the channels."""
    return 0 if shape[0] <= _MOST_CHANNELS < shape[2] else 2


def _channels_first(shape: tuple[int, ...]) -> tuple[int, ...]:
    if len(shape) == 2:
        return (1, *shape)
    return shape if channel_axis(shape) == 0 else (shape[2], *shape[:2])


class _Network(nn.Module):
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
        dense = [nn.Flatten(), nn.Dropout(0.25), nn.Linear(channels * height * width, _WIDTH), nn.ReLU()]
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
