"""The shapes that an encoder of windows may take, and what they cost in bytes and in multiplications."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from dropneck.model.integer_encoders import UNIT_BYTES, Convolution, WindowEncoder

_MIN_FILTERS, _MAX_FILTERS = 4, 128

_KERNEL = 3
_USUAL_SEGMENTS = 32
_MAX_HALVINGS, _MAX_PLAIN_LAYERS = 4, 2
_SHORTEST_HALVED = 12  # a sequence with fewer positions gets no further layer of stride 2
_MAX_LAGS = 4


class Outline(NamedTuple):
    """How an encoder reads time. The numbers of channels and of filters are still open."""

    segment: int
    has_statistics: bool = False
    is_aligned: bool = False
    """Whether the last layer spans the whole window, so that an event's position in the window matters."""

    @classmethod
    def usual(cls, samples: int) -> "Outline":
        segment = max(1, samples // _USUAL_SEGMENTS)
        return cls(segment, has_statistics=segment > 1)

    def others(self, samples: int) -> list["Outline"]:
        """The outlines to try against this one: other summaries and segment lengths, and an aligned one."""
        means = [Outline(self.segment), Outline(max(1, self.segment // 4)), Outline(1)]
        others = [*means, self.usual(samples), self._replace(is_aligned=True), Outline(samples, True)]
        return [each for each in dict.fromkeys(others) if each != self]

    def shape(self, samples: int, channels: int) -> WindowEncoder:
        """The narrowest shape. Layers of stride 2 shorten the sequence, and layers of stride 1 follow."""
        positions, layers = samples // self.segment, list[tuple[int, int]]()
        while positions >= _SHORTEST_HALVED and len(layers) < _MAX_HALVINGS:
            positions, layers = (positions - _KERNEL) // 2 + 1, [*layers, (_KERNEL, 2)]
        if self.is_aligned:
            layers.append((positions, 1))
        else:
            layers += [(_KERNEL, 1)] * min(_MAX_PLAIN_LAYERS, (positions - 2) // (_KERNEL - 1))
        lags = [4**power for power in range(8) if 2 * 4**power <= self.segment]
        return WindowEncoder(
            samples=samples,
            channels=channels,
            segment=self.segment,
            lags=tuple(lags[:_MAX_LAGS]) if self.has_statistics else (),
            layers=tuple(
                Convolution(kernel=kernel, stride=stride, filters=_MIN_FILTERS)
                for kernel, stride in layers or [(1, 1)]
            ),
        )


def table_bytes(shape: WindowEncoder, counts: Sequence[float], dims: int) -> float:
    """The bytes of the weights, biases and shifts, for these `counts` of channels and of layers' filters."""
    widths = [counts[0] * shape.widths[0] / shape.channels, *counts[1:]]
    layers = zip(shape.layers, widths, widths[1:], strict=False)
    weights = sum(filters * (layer.kernel * inputs + UNIT_BYTES) for layer, inputs, filters in layers)
    return widths[0] + weights + widths[-1] + dims * (widths[-1] + UNIT_BYTES)


def products(shape: WindowEncoder) -> int:
    """How many multiplications one window takes."""
    layers = zip(shape.layers, shape.widths, shape.positions[1:], strict=False)
    return sum(positions * layer.kernel * inputs * layer.filters for layer, inputs, positions in layers)


def grown(filters: Sequence[float], fits: Callable[[Sequence[int]], bool]) -> list[int]:
    """The most filters in these proportions that fit, or else the fewest that a layer may have."""
    counts = [_MIN_FILTERS] * len(filters)
    while True:
        for layer in sorted(range(len(counts)), key=lambda at: counts[at] / filters[at]):
            counts[layer] += 1
            if counts[layer] <= _MAX_FILTERS and fits(counts):
                break
            counts[layer] -= 1
        else:
            return counts
