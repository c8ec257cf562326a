"""An encoder of windows of one design: its training, and its rounding to integers."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from dropneck.model.integer_encoders import WindowEncoder
from dropneck_training.bottlenecks.base import Budget
from dropneck_training.bottlenecks.scalar import ScalarBottleneck
from dropneck_training.codes.base import EncoderScore
from dropneck_training.codes.compressor import Compressor
from dropneck_training.codes.windows.shapes import Outline, grown, products, table_bytes
from dropneck_training.compute import in_parallel
from dropneck_training.data import Split
from dropneck_training.heads.base import Validation
from dropneck_training.network_sizes import for_windows
from dropneck_training.nn.extractors import Extractor
from dropneck_training.nn.graph import Networks
from dropneck_training.nn.integer_features import IntegerFeatures
from dropneck_training.nn.integer_layers import TOP
from dropneck_training.nn.integer_windows import IntegerSummaries, Samples, integer_network
from dropneck_training.nn.layers import Affine
from dropneck_training.nn.window_layers import (
    MAX_TRAINED_SEGMENTS,
    Augmentation,
    Variation,
    WindowNetwork,
    summaries,
)
from dropneck_training.training_data import TrainingData

PILOT_EFFORT = 1 / 8

_MIN_SPREAD = 8
"""A feature's standard deviation counts as at least this many of its 255 steps. Otherwise a nearly constant
feature would get weights so large that rounding the layer to 8 bits would erase the others."""
_CELLS_FOR_SCALES = 1_000_000
_REPORTED_SHARES = 1 / 4, 1 / 2, 1, 2


class Design(NamedTuple):
    outline: Outline
    variation: Variation
    budget: Budget
    size: int
    """The most bytes that the encoder's tables may take."""
    proportions: tuple[float, ...] = ()
    """The relative numbers of filters in the layers. If it is empty, all layers are equally wide."""
    mirrors: tuple[frozenset[str], ...] = ()
    """The sets of channels whose signs may change together."""


class Windows:
    """The training windows of some channels, with each reading as a standardised byte."""

    def __init__(self, data: TrainingData) -> None:
        self.data, self.channels = data, len(data.inputs.kept)
        self.samples = data.columns // self.channels
        self._some = data.sample(max(20, _CELLS_FOR_SCALES // data.columns)).raw()
        self.ramps = IntegerFeatures.of_channels(data.inputs, self._some.reshape(-1, self.channels))
        levels = self.some_bytes(0).flatten(0, 1).float()
        self._spread = levels.std(dim=0).clamp(min=_MIN_SPREAD)
        scaling = Affine(1 / self._spread, -levels.mean(dim=0) / self._spread)
        zero = self.ramps(torch.zeros(1, self.channels))[0]
        self.zero = torch.where((zero > 0) & (zero < TOP), scaling(zero), 0)
        """For each channel, the value about which it is mirrored: a reading of 0, or its mean if 0 is out of
        its range."""
        self.front = nn.Sequential(Samples(self.ramps), scaling, nn.Flatten())
        self.features = data.through(self.front)

    def validated_on(self, fold: Tensor) -> Self:
        other = copy(self)
        other.data = replace(self.data, fold=fold)
        return other

    def some_bytes(self, skipped: int) -> Tensor:
        found: Tensor = Samples(self.ramps, skipped)(torch.from_numpy(self._some))
        return found

    @cached_property
    def some_features(self) -> Tensor:
        found: Tensor = self.front(torch.from_numpy(self._some))
        return found

    def size(self, shape: WindowEncoder, counts: Sequence[float], budget: Budget) -> float:
        """The bytes of that shape with these `counts` of channels and of each layer's filters."""
        return table_bytes(shape, counts, budget.dims[-1]) + counts[0] * int(self.ramps.sizes[0])

    def least_size(self, design: Design, channels: int) -> int:
        shape = design.outline.shape(self.samples, self.channels)
        return round(self.size(shape, [channels, *shape.widths[1:]], design.budget))

    def shape(self, design: Design) -> WindowEncoder:
        """The widest shape that fits the design's size. If none fits, it is the narrowest."""
        shape = design.outline.shape(self.samples, self.channels)

        def size(filters: Sequence[int]) -> int:
            return round(self.size(shape, [self.channels, *filters], design.budget))

        filters = grown(design.proportions or shape.widths[1:], lambda each: size(each) <= design.size)
        layers = (each.changed(filters=count) for each, count in zip(shape.layers, filters, strict=True))
        return shape.changed(layers=tuple(layers), bytes=size(filters))

    def network(self, shape: WindowEncoder, design: Design) -> WindowNetwork:
        levels = self.some_bytes(shape.skipped)
        rounded = IntegerSummaries("", shape.segment, shape.lags, levels)
        spread = rounded(levels).flatten(0, 1).float().std(dim=0).clamp(min=_MIN_SPREAD)
        scale = self._spread.repeat(len(spread) // self.channels) / 2**rounded.shift / spread
        windows = self.some_features.view(len(levels), -1, self.channels)[:, shape.skipped :]
        shift = -scale * summaries(windows, shape.segment, shape.lags).mean(dim=(0, 1))
        marks = [
            [name in each for name in self.data.inputs.kept_names] for each in (frozenset(), *design.mirrors)
        ]
        return WindowNetwork(
            shape, Augmentation(design.variation, torch.tensor(marks), self.zero), scale, shift
        )


class Encoder(Compressor):
    """A compressor of one design, which reads all the channels of its `windows`."""

    name = ""

    def __init__(self, windows: Windows, design: Design) -> None:
        self.windows, self.design, self.shape = windows, design, (shape := windows.shape(design))
        trained = products(shape) * min(1, MAX_TRAINED_SEGMENTS / shape.segments)
        super().__init__(
            windows.data,
            ScalarBottleneck(design.budget),
            Extractor(windows.front, partial(windows.network, shape, design), shape.widths[-1]),
            windows.features,
            for_windows(windows.data, trained, mixes=bool(design.variation.mixing)),
        )
        # The validation windows often come from one or two people, which is too few to stop early by.
        self._validates = False
        self.is_regularised = True

    def short_run(self) -> Validation:
        return self.pilot(f"Trying {self.shape.layout}", PILOT_EFFORT)

    def other_encoders(self, test: Split) -> list[EncoderScore]:
        def score(design: Design) -> EncoderScore:
            (pilot := Encoder(self.windows, design)).short_run()
            return EncoderScore(pilot.shape, self.shape.channels, pilot.estimate(test))

        designs = (self.design._replace(size=round(self.shape.bytes * share)) for share in _REPORTED_SHARES)
        distinct = {self.windows.shape(each).bytes: each for each in designs}
        return in_parallel([partial(score, each) for each in distinct.values()], self.data.device)

    def networks(self) -> Networks:
        networks, windows, skipped = super().networks(), self.windows, self.shape.skipped
        to_levels, to_values = self.level_maps()
        assert isinstance(self.body, WindowNetwork)
        layers = integer_network(
            self.body, to_levels, windows.some_features, windows.some_bytes(skipped), networks.code.bits
        )
        encoder = nn.Sequential(Samples(windows.ramps, skipped), *layers, to_values)
        return replace(networks, encoder=encoder, integer=self.shape)
