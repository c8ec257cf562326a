"""An encoder of one hidden layer that is served in integers, and whose tables fit a budget in bytes.

Gates on the input features and on the hidden units share that budget, and so propose a shape. Pilot runs try
shapes near it. A new network of the best shape is then trained in floats, and rounded.
"""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from dropneck.model.inputs import Array
from dropneck.model.integer_encoders import UNIT_BYTES, IntegerEncoder
from dropneck.model.manifest import KB
from dropneck.train_options import TrainOptions
from dropneck_training.bottlenecks.base import Budget
from dropneck_training.bottlenecks.drop import BUDGET_TEMPERATURE, DropBottleneck
from dropneck_training.bottlenecks.scalar import ScalarBottleneck
from dropneck_training.codes.base import CodeMethod, EncoderScore, check_encoder_size
from dropneck_training.codes.compressor import Compressor
from dropneck_training.compute import Remembered, in_parallel
from dropneck_training.data import Split
from dropneck_training.heads.base import Validation
from dropneck_training.network_sizes import between
from dropneck_training.nn.extractors import Extractor
from dropneck_training.nn.fitting import Settings
from dropneck_training.nn.graph import Networks
from dropneck_training.nn.integer_features import IntegerFeatures
from dropneck_training.nn.integer_layers import MAX_INPUTS, integer_layers
from dropneck_training.nn.layers import Affine, in_chunks
from dropneck_training.training_data import TrainingData

_FEWER_BITS, _MORE_BITS = (2, 1), (8,)
_MIN_FEATURES, _MIN_UNITS, _MAX_UNITS = 4, 4, 256
_MAX_NOISE = 1.2
_NOISE_MARGIN = 0.1
"""Less noise must lower a pilot's loss by up to this share, because a pilot ends before it would overfit."""
_PILOT_STEPS = 1000
_ROWS_FOR_SCALES = 20_000
_FEWEST_STUCK, _STUCK_BY_CHANCE = 32, 1e-9
_GOAL_AT, _LAST_SHARE = 0.7, 1 / 16
"""The gates meet the budget after the share `_GOAL_AT` of their steps. The budget then goes on falling, to
`_LAST_SHARE` of itself, so that the order in which the remaining gates close ranks their features."""
_MIN_SPREAD = 32
"""A feature's standard deviation counts as at least this many of its 255 steps. Otherwise a rare feature
would get weights so large that rounding the layer to 8 bits would erase the others."""
_REPORTED_SHARES = 1 / 8, 1 / 4, 1 / 2, 1, 2, 4  # the sizes that the report plots, as multiples of the budget


class Design(NamedTuple):
    """An encoder that reads the first `features` of `ranking`. Hidden units fill the rest of its `size`."""

    size: int
    """The most bytes that the encoder's tables may take."""
    budget: Budget
    noise: float
    ranking: tuple[int, ...]
    """Positions among the candidate features, the most useful first."""
    features: int

    @property
    def kept(self) -> list[int]:
        return sorted(self.ranking[: self.features])


class SmallEncoderMethod(CodeMethod):
    @staticmethod
    def suits(data: TrainingData, options: TrainOptions) -> bool:
        return bool(options.encoder_kb)

    def fit(self, widths: tuple[int, ...]) -> "SmallEncoder":
        data, options = self.data, self.options
        size = int((options.encoder_kb or 0) * KB)
        budget = Budget.of(options.bits, widths)
        # Columns that were selected under a budget of their own must all stay.
        required = range(data.columns) if options.keep or options.max_cost else data.required
        search = Search(data, required)
        search.refuse_if_too_small(size, budget)
        design = search.by_gates(size, budget, usual_noise(size, data.rows))
        if search.candidates.is_bent:
            straight = Search(data, required, may_bend=False)
            if straight.losses(design)[0] < search.losses(design)[0] - search.margin:
                search = straight
        design = search.with_best_noise(design)
        design = search.with_fewer_features(design)
        design = search.with_best_bits(design)
        return SmallEncoder(search, design).learn("Training the encoder")


class Search:
    """The search for a design. It holds every candidate feature, standardised, and each pilot run's loss."""

    def __init__(self, data: TrainingData, required: Iterable[int], may_bend: bool = True) -> None:
        self.data, self._required = data, set(required)
        self.candidates = IntegerFeatures.candidates(data.scaler, data.raw(), may_bend)
        values = data.through(self.candidates).float()
        mean, spread = values.mean(dim=0), values.std(dim=0)
        spread = spread.clamp(min=min(_MIN_SPREAD, float(spread.max()) / 2 + 1))
        self.features = values.sub_(mean).div_(spread)
        self.scale, self.shift = 1 / spread.cpu(), (-mean / spread).cpu()
        self._fewest = min(max(_MIN_FEATURES, len(self._required)), len(mean))
        self.margin = max(0.02, float(data.validates.sum().rsqrt()))
        """The share by which two pilots' losses may differ by chance."""
        self.losses = Remembered(self._loss, data.device)
        """Gives the validation loss of each design that it is called with, after a pilot run."""

    def refuse_if_too_small(self, size: int, budget: Budget) -> None:
        least = _size(self._fewest, _MIN_UNITS, budget) + self._fewest * int(self.candidates.sizes.max())
        check_encoder_size(size, least, budget, f"{self._fewest} features")

    def by_gates(self, size: int, budget: Budget, noise: float) -> Design:
        """Train gates under the budget, and return the design that they leave."""
        gates = _Gates(self, size, budget, noise)
        gates.fit_bottleneck("Choosing features and units")
        order, owner = gates.order(), self.candidates.owner.tolist()
        # The best feature of each required column goes first, so that every design reads that column.
        best_of_required = {owner[at]: at for at in reversed(order) if owner[at] in self._required}
        ranking = tuple(dict.fromkeys([*best_of_required.values(), *order]))
        return self._filled(Design(size, budget, noise, ranking, 0), gates.units)

    def with_best_noise(self, design: Design) -> Design:
        quieter = [design._replace(noise=design.noise * share) for share in (1 / 3, 0)]
        margin = _NOISE_MARGIN * (1 - _pilot_effort(for_encoder(self.data, 0)))
        best = self._walk(design, quieter, margin)
        if best == design:
            return design
        # The noise also hid detail from the gates, so they choose again with less of it.
        return self._walk(best, [self.by_gates(design.size, design.budget, best.noise)])

    def with_fewer_features(self, design: Design) -> Design:
        """Trade features for hidden units, for as long as that helps."""
        return self._walk(
            design, [design._replace(features=design.features // 3**power) for power in range(1, 6)]
        )

    def with_best_bits(self, design: Design) -> Design:
        """Try fewer bits a value, and if that does not help, more."""
        if design.budget.is_fixed:
            return design
        for depths in (_FEWER_BITS, _MORE_BITS):
            others = [design._replace(budget=replace(design.budget, bits=bits)) for bits in depths]
            if (best := self._walk(design, others)) != design:
                return best
        return design

    def scaled(self, design: Design, share: float) -> Design:
        """A design of about the same proportions, at `share` times the size."""
        size, rows = round(design.size * share), self.data.rows
        noise = design.noise * (usual_noise(size, rows) / usual_noise(design.size, rows))
        return self._filled(
            design._replace(size=size, noise=noise), round(self.units(design) * math.sqrt(share))
        )

    def units(self, design: Design) -> int:
        """How many hidden units fit beside the design's features."""
        tables = int(self.candidates.sizes[design.kept].sum())
        room = design.size - tables - _size(design.features, 0, design.budget)
        return min(_MAX_UNITS, room // (design.features + design.budget.dims[-1] + UNIT_BYTES))

    def fits(self, design: Design) -> bool:
        return design.features >= self._fewest and self.units(design) >= _MIN_UNITS

    def _walk(self, best: Design, steps: list[Design], margin: float = 0.0) -> Design:
        """Try the designs in `steps` until one is worse. One replaces `best` only by winning clearly."""
        for other in filter(self.fits, steps):
            before, after = self.losses(best, other)
            if after > before:
                break
            if before - after > max(margin, self.margin):
                best = other
        return best

    def _filled(self, design: Design, units: int) -> Design:
        """The design with as many features as leave room for `units` hidden units."""
        units = max(_MIN_UNITS, units)
        spent = (self.candidates.sizes[list(design.ranking)] + units).cumsum(dim=0)
        features = int((spent <= design.size - _size(0, units, design.budget)).sum())
        return design._replace(features=min(max(features, self._fewest), MAX_INPUTS))

    def _loss(self, design: Design) -> float:
        return SmallEncoder(self, design).short_run().loss


class SmallEncoder(Compressor):
    """A compressor of one design. Its `data` has only the columns that the design's features read."""

    def __init__(self, search: Search, design: Design) -> None:
        data, kept, units = search.data, design.kept, search.units(design)
        features, columns = search.candidates.only(kept)
        scaling, hidden = Affine(search.scale[kept], search.shift[kept]), nn.Linear(len(kept), units)
        super().__init__(
            data.only(columns),
            ScalarBottleneck(design.budget),
            Extractor(nn.Sequential(features, scaling), lambda: nn.Sequential(hidden, nn.ReLU()), units),
            search.features[:, kept],
            for_encoder(data, design.noise),
        )
        self.search, self.design, self._layers = search, design, (features, scaling, hidden)
        tables = sum(table.nbytes for table in features.tables.values() if table.ndim)
        self.shape = IntegerEncoder(
            features=len(kept), units=units, bytes=tables + _size(len(kept), units, design.budget)
        )

    def short_run(self) -> Validation:
        """A pilot run of a fixed number of steps, to compare designs by."""
        stage = f"Trying {self.shape.features} features × {self.shape.units} units"
        return self.pilot(stage, _pilot_effort(self.settings))

    def other_encoders(self, test: Split) -> list[EncoderScore]:
        """Pilot runs with this encoder's ranking of the features and its proportions, the smallest first."""
        search = self.search

        def score(design: Design) -> EncoderScore:
            pilot = SmallEncoder(search, design)
            pilot.short_run()
            return EncoderScore(pilot.shape, pilot.data.columns, pilot.estimate(test))

        designs = filter(search.fits, (search.scaled(self.design, share) for share in _REPORTED_SHARES))
        distinct = {(each.features, search.units(each)): each for each in designs}
        return in_parallel([partial(score, each) for each in distinct.values()], self.data.device)

    def networks(self) -> Networks:
        networks, (to_levels, to_values) = super().networks(), self.level_maps()
        features, scaling, hidden = self._layers
        sample = in_chunks(features, torch.from_numpy(self.data.sample(_ROWS_FOR_SCALES).raw()))
        layers = integer_layers(nn.Sequential(scaling, hidden), to_levels, sample, networks.code.bits)
        shape = self.shape.changed(stuck_after=tuple(map(stuck_after, self.data.raw().T)))
        return replace(networks, encoder=nn.Sequential(features, *layers, to_values), integer=shape)


class _GatedLayer(nn.Module):
    """A hidden layer with a gate on each input feature and on each unit."""

    def __init__(self, features: int, units: int) -> None:
        super().__init__()
        self.layer, self.counts = nn.Linear(features, units), [features, units]
        self.gate = DropBottleneck(features + units, BUDGET_TEMPERATURE)

    def forward(self, x: Tensor) -> Tensor:
        features, units = self.gate.relaxed_masks((len(x),), self.counts)
        hidden: Tensor = self.layer(x * features)
        return hidden.relu() * units


class _Gates(Compressor):
    """A compressor whose gates are held to the encoder's size, each priced at the bytes that it adds.

    A feature adds its own table and a weight in every open unit. A unit adds a weight for every open feature.
    """

    def __init__(self, search: Search, size: int, budget: Budget, noise: float) -> None:
        data, tables = search.data, search.candidates.sizes
        features, units = len(tables), min(_MAX_UNITS, round(1.2 * math.sqrt(size)))
        body, settings = _GatedLayer(features, units), for_pruning(data, noise, features)
        body.gate.slow_down_for(settings.steps)
        extractor = Extractor(search.candidates, lambda: body, units)
        super().__init__(data, ScalarBottleneck(budget), extractor, search.features, settings)
        self._validates = False
        self._gate, self._counts = body.gate, body.counts
        self._tables, self._unit_bytes = tables.to(data.device), budget.dims[-1] + UNIT_BYTES
        # Training starts from the size that half of the features and half of the units would take.
        self._start = (features / 2 + self._unit_bytes) * units / 2 + float(tables.sum()) / 2
        self._goal = min(size - _size(0, 0, budget), self._start)
        self.units = units
        """How many hidden units were open when the budget was met."""

    def loss(self, progress: float) -> Tensor:
        kept = torch.split(1 - self._gate.drop_probabilities.detach(), self._counts)
        features, units = (float(each.sum()) for each in kept)
        if progress <= _GOAL_AT:
            size = self._goal * (self._start / self._goal) ** (1 - progress / _GOAL_AT)
            self.units = round(units)
        else:
            size = self._goal * _LAST_SHARE ** ((progress - _GOAL_AT) / (1 - _GOAL_AT))
        first_unit = len(self._tables)
        self._gate.prices[:first_unit] = self._tables + units
        self._gate.prices[first_unit:] = features + self._unit_bytes
        # These prices count each weight twice, for its feature and for its unit, so the budget does too.
        self._gate.set_budget(size + features * units)
        return super().loss(progress)

    def order(self) -> list[int]:
        """The features, starting with the one whose gate closed last."""
        return [at for at in self._gate.order.tolist() if at < len(self._tables)]


def stuck_after(readings: Array) -> int:
    """After how many equal readings in succession this column's sensor counts as stuck.

    The count is too long to occur by chance, and well above the longest run in the training rows, which may
    be in time order. It is 0, which turns the check off, if it does not fit the C code's 16-bit counter.
    """
    _, values, counts = np.unique(readings, return_inverse=True, return_counts=True)
    by_chance = math.log(_STUCK_BY_CHANCE) / math.log(counts.max() / (len(readings) + 1))
    longest = np.diff(np.flatnonzero(np.diff(values, prepend=-1, append=-1))).max()
    count = max(_FEWEST_STUCK, math.ceil(by_chance), 4 * int(longest))
    return count if count < 2**16 else 0


def usual_noise(size: int, rows: int) -> float:
    """How much noise to add to the features. The fewer rows there are for each weight, the more it takes."""
    return min(_MAX_NOISE, math.sqrt(size / rows))


def for_encoder(data: TrainingData, noise: float) -> Settings:
    steps, batch = min(6000, 300 + data.rows // 2), round(between(data, 128, 256))
    layers = round(between(data, 1, 2))
    smoothing = 0.1 if noise == _MAX_NOISE else 0.0
    return Settings(
        steps, 1e-2, 0.05, batch, head_layers=layers, noise=noise, label_smoothing=smoothing, patience=8
    )


def for_pruning(data: TrainingData, noise: float, features: int) -> Settings:
    steps = min(round(between(data, 1400, 4000)), 200 + data.rows + 2 * features)
    return replace(for_encoder(data, noise), steps=steps, learning_rate=5e-3, batch=128, head_layers=1)


def _pilot_effort(settings: Settings) -> float:
    return min(1, _PILOT_STEPS / settings.steps)


def _size(features: int, units: int, budget: Budget) -> int:
    """The bytes that the weights of the two layers take."""
    return units * (features + UNIT_BYTES) + budget.dims[-1] * (units + UNIT_BYTES)
