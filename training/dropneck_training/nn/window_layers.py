"""A small network over time, in floats. `integer_windows.py` rounds it.

A window is cut into segments, and each is summarised. Convolutions run over those summaries, and the mean
over time of the last one's filters is the result. Tensors are (windows, time, values) throughout.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from dropneck.model.integer_encoders import Convolution, WindowEncoder

MAX_TRAINED_SEGMENTS = 256
"""A window with more segments than this is trained on random crops of this length."""


class Variation(NamedTuple):
    """How training augments a window, to imitate another wearer, mounting or pace. 0 turns a kind off."""

    mixing: float
    """The standard deviation of the random mixing between channels, and of each channel's gain. If it is
    above 0, training also uses mixup."""
    stretching: float
    """The natural logarithm of the largest factor by which time runs faster or slower."""


class Augmentation(nn.Module):
    """Randomly crops, stretches, mirrors and mixes standardised windows.

    `marks` is (mirrors, channels), and says which channels each mirror image negates. Each window takes one
    of its rows at random.
    """

    marks: Tensor
    zero: Tensor

    def __init__(self, variation: Variation, marks: Tensor, zero: Tensor) -> None:
        super().__init__()
        self.mixing, self.stretching = variation
        self.register_buffer("marks", marks)
        self.register_buffer("zero", zero)

    def forward(self, windows: Tensor, length: int) -> Tensor:
        """The result has `length` samples."""
        count, samples, channels = windows.shape
        if self.stretching or length < samples:
            speed, place = 2 * torch.rand(2, count, 1, device=windows.device) - 1
            middle = samples / 2 + place * (samples - length + self.stretching * length) / 2
            times = torch.arange(length, device=windows.device) + (1 - length) / 2
            times = (middle + times * (self.stretching * speed).exp()).abs()
            reflected = torch.minimum(times, 2 * samples - times).long().clamp_(0, samples - 1)
            rows = reflected + samples * torch.arange(count, device=windows.device)[:, None]
            windows = windows.flatten(0, 1).index_select(0, rows.flatten()).view(count, length, channels)
        if len(self.marks) > 1:
            windows = mirrored(windows, self.marks[torch.randint(len(self.marks), (count, 1))], self.zero)
        if not self.mixing:
            return windows
        # With many channels, each gives less, so that together they add no more than five would.
        shares = torch.randn(count, channels, channels, device=windows.device) * self.mixing
        own = torch.eye(channels, device=windows.device)
        return windows @ (own + shares * (own + (1 - own) * min(1, (5 / channels) ** 0.5)))


def mirrored(windows: Tensor, marks: Tensor, zero: Tensor) -> Tensor:
    """The windows with the marked channels reflected about their `zero`."""
    return torch.addcmul(2 * zero * marks, windows, 1.0 - 2 * marks)


def summaries(windows: Tensor, segment: int, lags: Sequence[int]) -> Tensor:
    """(windows, samples, channels) to (windows, segments, statistics × channels), in the same type.

    The first statistic is a segment's sum. With `lags`, its minimum and its maximum follow, and for each lag
    the sum of |x[t] − x[t − lag]|. Those sums measure how much a channel moves, and how fast.
    """
    cut = torch.unflatten(windows, 1, (-1, segment))
    found = [cut.sum(dim=2)]
    if lags:
        found += [cut.amin(dim=2), cut.amax(dim=2)]
        found += [(cut[:, :, lag:] - cut[:, :, :-lag]).abs().sum(dim=2) for lag in lags]
    return torch.cat(found, dim=2)


def patches(x: Tensor, layer: Convolution) -> Tensor:
    """What each position of a convolution reads: (windows, positions, kernel × values)."""
    return x.flatten(1).unfold(1, layer.kernel * x.shape[2], layer.stride * x.shape[2])


class Filters(nn.Module):
    """A convolution without padding, a batch norm and a ReLU."""

    def __init__(self, inputs: int, shape: Convolution) -> None:
        super().__init__()
        self.shape = shape
        self.affine = nn.Sequential(
            nn.Linear(shape.kernel * inputs, shape.filters, bias=False), nn.BatchNorm1d(shape.filters)
        )

    def forward(self, x: Tensor) -> Tensor:
        sums: Tensor = self.affine(patches(x, self.shape).flatten(0, 1))
        return sums.relu().view(len(x), -1, self.shape.filters)


class WindowNetwork(nn.Module):
    """(windows, samples × channels) of standardised samples to (windows, the last layer's filters)."""

    scale: Tensor
    shift: Tensor

    def __init__(
        self, shape: WindowEncoder, augmentation: Augmentation, scale: Tensor, shift: Tensor
    ) -> None:
        """`scale` and `shift` standardise the summaries."""
        super().__init__()
        self.shape, self.augmentation = shape, augmentation
        self.register_buffer("scale", scale)
        self.register_buffer("shift", shift)
        self.layers = nn.ModuleList(
            Filters(inputs, layer)
            for (inputs, _), layer in zip(pairwise(shape.widths), shape.layers, strict=True)
        )

    def forward(self, rows: Tensor, masks: Sequence[Tensor] = ()) -> Tensor:
        """`masks` are for the channels, and then for each layer's filters. Each is (windows, count)."""
        x = self.summarised(rows)
        for depth, layer in enumerate([nn.Identity(), *self.layers]):
            x = layer(x)
            if depth < len(masks):
                x = x * masks[depth].repeat(1, x.shape[2] // masks[depth].shape[1])[:, None]
        return x.mean(dim=1)

    def summarised(self, rows: Tensor) -> Tensor:
        shape = self.shape
        windows = rows.view(len(rows), -1, shape.channels)[:, shape.skipped :]
        if self.training:
            windows = self.augmentation(windows, min(shape.segments, MAX_TRAINED_SEGMENTS) * shape.segment)
        return torch.addcmul(self.shift, summaries(windows, shape.segment, shape.lags), self.scale)
