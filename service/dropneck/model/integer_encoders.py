"""The shapes of the encoders that compute in integers, and so can be written as C."""

from functools import cached_property

from pydantic import NonNegativeInt, PositiveInt

from dropneck.model.record import Record

UNIT_BYTES = 5
"""What a unit or a filter takes beside its weights: a bias and a shift."""


class IntegerEncoder(Record):
    """An encoder of rows, with one hidden layer."""

    features: int
    units: int
    bytes: int
    """The size of its weights, biases and scales."""
    stuck_after: tuple[NonNegativeInt, ...] = ()
    """For each kept column, how many equal readings in a row show a stuck sensor. 0 means that none do."""

    @property
    def layout(self) -> str:
        return f"{self.features:,} features × {self.units} units"


class Convolution(Record):
    kernel: PositiveInt
    stride: PositiveInt
    filters: PositiveInt


class WindowEncoder(Record):
    """An encoder of windows: summaries of segments, convolutions over those, and a mean over time."""

    samples: PositiveInt
    channels: PositiveInt
    segment: PositiveInt
    """How many consecutive samples are summarised at once."""
    lags: tuple[PositiveInt, ...]
    """Without lags, a segment's summary is its mean. Lags add its extremes and its change at each lag."""
    layers: tuple[Convolution, ...]
    bytes: int = 0
    """The size of its weights, biases and scales."""

    @cached_property
    def widths(self) -> tuple[int, ...]:
        """The number of channels in the summaries, and then in each layer's output."""
        statistics = 3 + len(self.lags) if self.lags else 1
        return statistics * self.channels, *(each.filters for each in self.layers)

    @cached_property
    def positions(self) -> tuple[int, ...]:
        """The number of time steps in the summaries, and then in each layer's output."""
        counts = [self.samples // self.segment]
        for each in self.layers:
            counts = [(counts[0] - each.kernel) // each.stride + 1]
        for each in reversed(self.layers):
            counts.insert(0, (counts[0] - 1) * each.stride + each.kernel)
        return tuple(counts)

    @property
    def segments(self) -> int:
        return self.positions[0]

    @property
    def skipped(self) -> int:
        """How many of a window's oldest samples are not read, since they would fill no further position."""
        return self.samples - self.segments * self.segment

    @property
    def layout(self) -> str:
        filters = " → ".join(str(each.filters) for each in self.layers)
        if self.segments == 1:
            return f"{self.widths[0]:,} window statistics → {filters} units"
        source = f"{'statistics' if self.lags else 'means'} of {self.segment:,} samples"
        return f"{source if self.segment > 1 else 'samples'} → {filters} filters"


IntegerShape = IntegerEncoder | WindowEncoder
