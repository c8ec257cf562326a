"""Raw readings to the bytes that an integer encoder's first layer reads.

Every feature starts from trunc(reading · 2^exponent) − offset. A power of two scales a float exactly, and the
cut is towards zero, so no rounding mode, fused multiply-add or flushed denormal can change the result.
export/encoder.c.jinja holds the same arithmetic in C.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from dropneck.model.columns import ROWS_FOR_STATISTICS, Column, level_count
from dropneck.model.inputs import Array, Inputs
from dropneck_training.graphs.scaling import Scaling
from dropneck_training.nn.features import periods
from dropneck_training.nn.graph import Graph
from dropneck_training.nn.integer_layers import TOP, Tables, power_of_two
from dropneck_training.nn.scaler import Scaler

_FLAG = 64  # about two standard deviations of a number's feature, so that both need weights of one size
_KNEE, _CROWDED = 16, 0.25  # a ramp is bent if over a quarter of the values fall in its first 16 steps
_MAX_EXPONENT = 126
_TICK_EXPONENT = -6  # a cycle counts in ticks of 64 seconds
_MAX_RANGE_RATIO = 4  # sharing one scale may cost an array's median column two of its eight bits
_WHOLE: dict[str, tuple[type, float]] = {"float32": (np.int32, 2.0**30), "float64": (np.int64, 2.0**62)}
"""For each type of reading, its integer type and the value at which that saturates. An offset is at most
about half of that value."""


class Feature(NamedTuple):
    column: int
    exponent: int
    offset: int
    fill: int
    """Its value where the reading is missing."""
    speed: int = 0


class _IntegerBlock(ABC):
    """Features of one kind."""

    kind: ClassVar[str]

    def __init__(self, features: Sequence[Feature]) -> None:
        self.features = features
        self.column, self.exponent, self.offset, self.fill, self.speed = torch.tensor(features).T

    def tables(self, has_columns: bool, has_gaps: bool) -> Tables:
        """The block's constants, each in the narrowest type, and as a scalar if all features share it."""
        fields = dict(zip(Feature._fields, zip(*self.features, strict=True), strict=True))
        tables = {name: _narrowest(each if len(set(each)) > 1 else each[0]) for name, each in fields.items()}
        tables["column"] = _narrowest(fields["column"])
        unused = {"column": not has_columns, "fill": not has_gaps, "speed": not self.speed.any()}
        return {f"{self.kind}_{name}": table for name, table in tables.items() if not unused.get(name)}

    @abstractmethod
    def levels(self, whole: Tensor) -> Tensor: ...

    @abstractmethod
    def write(self, graph: Graph, whole: str, dtype: type, tables: Tables) -> str: ...


class _Ramp(_IntegerBlock):
    """A number, clipped to a window of 256 steps."""

    kind = "ramp"

    def levels(self, whole: Tensor) -> Tensor:
        return whole.clamp(0, TOP)

    def write(self, graph: Graph, whole: str, dtype: type, tables: Tables) -> str:
        return graph.op("Clip", whole, np.array(0, dtype), np.array(TOP, dtype))


class _Bend(_Ramp):
    """A ramp that gives half its height to its first 16 steps, for values that crowd there."""

    kind = "bend"

    def levels(self, whole: Tensor) -> Tensor:
        steps = super().levels(whole)
        return (steps >> 1) + 8 * steps.clamp(max=_KNEE)

    def write(self, graph: Graph, whole: str, dtype: type, tables: Tables) -> str:
        steps = graph.cast(super().write(graph, whole, dtype, tables), np.uint8)
        zero, one, eight, knee = (np.array(each, np.uint8) for each in (0, 1, 8, _KNEE))
        steep = graph.op("Mul", graph.op("Clip", steps, zero, knee), eight)
        return graph.op("Add", graph.op("BitShift", steps, one, direction="RIGHT"), steep)


class _Match(_IntegerBlock):
    """One value of a category or a boolean."""

    kind = "match"

    def levels(self, whole: Tensor) -> Tensor:
        return (whole == 0) * _FLAG

    def write(self, graph: Graph, whole: str, dtype: type, tables: Tables) -> str:
        is_same = graph.op("Equal", whole, np.array(0, dtype))
        return graph.op("Mul", graph.cast(is_same, dtype), np.array(_FLAG, dtype))


class _Cycle(_IntegerBlock):
    """A triangle wave over the day, the week or the year. Its phase is ticks · speed, modulo 2³²."""

    kind = "cycle"

    def levels(self, whole: Tensor) -> Tensor:
        phase = whole % 2**32 * self.speed % 2**32 >> 23
        return torch.minimum(phase, 2 * TOP + 1 - phase)

    def write(self, graph: Graph, whole: str, dtype: type, tables: Tables) -> str:
        ticks = graph.op("Mod", graph.cast(whole, np.int64), [2**32])
        turns = graph.op("Mul", ticks, graph.cast(graph.table("cycle_speed", tables), np.int64))
        phase = graph.cast(graph.op("Div", graph.op("Mod", turns, [2**32]), [2**23]), np.int32)
        return graph.op("Min", phase, graph.op("Sub", np.array(2 * TOP + 1, np.int32), phase))


class IntegerFeatures(nn.Module):
    """(rows, columns) of raw values to (rows, features) from 0 to 255. `owner` holds each one's column."""

    def __init__(self, inputs: Inputs, features: Sequence[tuple[type[_IntegerBlock], Feature]]) -> None:
        super().__init__()
        self.inputs = inputs
        kinds = _Ramp, _Bend, _Match, _Cycle
        by_kind = {kind: [each for own, each in features if own is kind] for kind in kinds}
        self.is_bent = bool(by_kind[_Bend])
        self._blocks = [kind(each) for kind, each in by_kind.items() if each]
        self.owner = torch.cat([block.column for block in self._blocks])
        is_plain = (
            self.owner.tolist()
            == self._blocks[0].column.tolist()
            == list(range(len(inputs.kept) if inputs.window else inputs.width))
        )
        by_block = [block.tables(not is_plain, inputs.takes_missing) for block in self._blocks]
        self.tables = {name: table for tables in by_block for name, table in tables.items()}
        self.sizes = torch.tensor(
            [
                sum(table.itemsize for table in tables.values() if table.ndim)
                for block, tables in zip(self._blocks, by_block, strict=True)
                for _ in block.features
            ]
        )
        """The bytes of the tables that each feature takes. Dropping other features never raises them."""

    @classmethod
    def candidates(cls, scaler: Scaler, rows: Array, may_bend: bool = True) -> Self:
        """All the features that gates may choose among. Values in one unit, such as pixels, share a scale."""
        sample = rows[:: 1 + len(rows) // ROWS_FOR_STATISTICS].T.astype(np.float64)
        values = [cells[~np.isnan(cells)] for cells in sample]
        inputs = scaler.inputs
        limit = _WHOLE[inputs.dtype][1]
        if inputs.has_one_unit:
            lows, highs = np.array([_usual_range(each) for each in values]).T
            if highs.max() - lows.min() <= _MAX_RANGE_RATIO * np.median(highs - lows):
                (exponent, offset), kind = _window(lows.min(), highs.max(), limit), _Ramp
                if may_bend and np.mean((sample - lows.min()) * 2.0**exponent < _KNEE) > _CROWDED:
                    offset, kind = int(lows.min() * 2.0**exponent), _Bend
                return cls(inputs, [(kind, Feature(at, exponent, offset, 0)) for at in range(len(values))])
        bins = min(8, 400 // len(values), len(rows) // 60)
        features = (
            _features(at, each, scaler.scalings[at], values[at], bins, limit)
            for at, each in enumerate(inputs.features)
        )
        return cls(inputs, [each for own in features for each in dict.fromkeys(own)])

    @classmethod
    def of_channels(cls, inputs: Inputs, samples: Array) -> Self:
        """A ramp for each channel of a window. It is applied to (samples, channels)."""
        limit = _WHOLE[inputs.dtype][1]
        ramps = (_window(*_usual_range(each), limit) for each in samples.T.astype(np.float64))
        return cls(inputs, [(_Ramp, Feature(at, *each, 0)) for at, each in enumerate(ramps)])

    def only(self, positions: Sequence[int]) -> tuple[Self, tuple[int, ...]]:
        """These features alone, and the positions of the columns that they read."""
        every = [(type(block), each) for block in self._blocks for each in block.features]
        kept = [every[at] for at in sorted(positions)]
        place = {old: new for new, old in enumerate(sorted({each.column for _, each in kept}))}
        inputs = self.inputs.keeping(list(place))
        renumbered = [(kind, each._replace(column=place[each.column])) for kind, each in kept]
        return type(self)(inputs, renumbered), tuple(place)

    def forward(self, raw: Tensor) -> Tensor:
        limit, levels = _WHOLE[self.inputs.dtype][1], []
        for block in self._blocks:
            readings = raw.index_select(1, block.column).double()
            scaled = readings * torch.tensor(
                [2.0**each.exponent for each in block.features], dtype=torch.double
            )
            whole = scaled.nan_to_num_().clamp_(-limit, limit).long() - block.offset
            levels.append(torch.where(readings.isnan(), block.fill, block.levels(whole)))
        return torch.cat(levels, dim=1).to(torch.uint8)

    def emit(self, graph: Graph, x: str) -> str:
        levels = [self._write(graph, x, block) for block in self._blocks]
        return levels[0] if len(levels) == 1 else graph.op("Concat", *levels, axis=1)

    def _write(self, graph: Graph, x: str, block: _IntegerBlock) -> str:
        def table(field: str) -> str:
            return graph.table(f"{block.kind}_{field}", self.tables)

        real, (integer, limit) = self.inputs.dtype, _WHOLE[self.inputs.dtype]
        if f"{block.kind}_column" in self.tables:
            x = graph.columns(x, graph.cast(table("column"), np.int64))
        scaled, offset = x, table("offset")
        if block.exponent.any():
            scaled = graph.op("Mul", x, power_of_two(graph, table("exponent"), real))
        if isinstance(block, _Ramp) and not block.offset.any():  # a shortcut for pixels, four times as quick
            integer = np.uint8
            whole = graph.cast(
                graph.op("Clip", scaled, graph.cast(offset, real), np.array(TOP, real)), integer
            )
        else:
            cut = graph.cast(graph.op("Clip", scaled, np.array(-limit, real), np.array(limit, real)), integer)
            whole = graph.op("Sub", cut, graph.cast(offset, integer))
        levels = graph.cast(block.write(graph, whole, integer, self.tables), np.uint8)
        if not self.inputs.takes_missing:
            return levels
        return graph.op("Where", graph.op("IsNaN", x), table("fill"), levels)


def _features(
    at: int, column: Column, scaling: Scaling, values: NDArray[np.float64], bins: int, limit: float
) -> Iterator[tuple[type[_IntegerBlock], Feature]]:
    """A column's features: its categories, or else its whole range, its quantile bins and its cycles."""
    if levels := level_count(column):
        yield from ((_Match, Feature(at, 0, level, 0)) for level in range(levels - column.has_gaps))
    elif len(values):
        low, high = _usual_range(values)
        edges = np.unique(np.quantile(values, np.linspace(0, 1, bins + 1)).clip(low, high))
        ramps = {"fine": [(low, high), *pairwise(edges)], "coarse": [(low, high)], "none": []}
        for ends in ramps[scaling.detail]:
            exponent, offset = _window(*ends, limit)
            median = int(np.clip(np.median(values) * 2.0**exponent, -limit, limit)) - offset
            yield _Ramp, Feature(at, exponent, offset, min(max(median, 0), TOP))
        for period in periods(scaling):
            ticks = period * 2.0**_TICK_EXPONENT
            for offset in (0, round(ticks / 4)):
                yield _Cycle, Feature(at, _TICK_EXPONENT, offset, TOP // 2, round(2**32 / ticks))
    if column.has_gaps:  # an indicator: this ramp is 0 for every reading, and its fill if missing
        yield _Ramp, Feature(at, -_MAX_EXPONENT, 8, _FLAG)


def _usual_range(values: NDArray[np.float64]) -> tuple[float, float]:
    """The values' range without outliers. If only the outliers vary, they are included."""
    low, high = np.quantile(values, [0.02, 0.98], method="nearest")
    reach = (high - low) or math.inf
    return max(values.min(), low - reach), min(values.max(), high + reach)


def _window(low: float, high: float, limit: float) -> tuple[int, int]:
    """The exponent and offset of the finest 256 steps that cover this range, with the range centred."""
    middle = (low + high) / 2
    scale = min(TOP / max(high - low, 1e-60), limit / 2 / max(abs(middle), 1e-60))
    exponent = min(max(math.floor(math.log2(scale)), -_MAX_EXPONENT), _MAX_EXPONENT)
    return exponent, math.ceil(middle * 2.0**exponent) - (TOP + 1) // 2


def _narrowest(values: int | Sequence[int]) -> NDArray[Any]:
    array = np.array(values, np.int64)
    types = (np.uint8, np.int8, np.uint16, np.int16, np.int32, np.int64)
    return array.astype(next(each for each in types if np.array_equal(array.astype(each), array)))
