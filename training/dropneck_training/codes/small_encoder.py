"""An encoder of one hidden layer whose tables fit a budget in bytes, and that is served in integers.

Gates on the features and on the hidden units share the budget. A new network of the shape that they leave is
then trained in floats, and rounded.
"""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from dropneck.errors import OptionError
from dropneck.model.manifest import KB, IntegerEncoder
from dropneck.train_options import TrainOptions
from dropneck_training.bottlenecks.base import Budget
from dropneck_training.bottlenecks.drop import BUDGET_TEMPERATURE, DropBottleneck
from dropneck_training.bottlenecks.scalar import ScalarBottleneck
from dropneck_training.codes.compressor import Compressor
from dropneck_training.compute import Remembered
from dropneck_training.heads.base import Validation
from dropneck_training.network_sizes import between
from dropneck_training.nn.extractors import Extractor
from dropneck_training.nn.fitting import Settings
from dropneck_training.nn.graph import Networks
from dropneck_training.nn.integer_features import IntegerFeatures
from dropneck_training.nn.integer_layers import MAX_INPUTS, UNIT_BYTES, integer_layers
from dropneck_training.nn.layers import Affine, in_chunks
from dropneck_training.training_data import TrainingData

_USUAL_BITS, _FEWER_BITS, _MORE_BITS = 4, (2, 1), (8,)
_MIN_FEATURES, _MIN_UNITS, _MAX_UNITS = 4, 4, 256
_MAX_NOISE = 1.2
_NOISE_MARGIN = 0.1
"""The share of its loss by which less noise must win in a pilot that ends long before overfitting sets in."""
_PILOT_STEPS = 1000
_ROWS_FOR_SCALES = 20_000
_GOAL_AT, _LAST_SHARE = 0.7, 1 / 16
"""The gates meet the budget after this share of their steps, and go on closing, which ranks the survivors."""
_MIN_SPREAD = 32  # of a feature's 255 steps; stretched further, a rare one's weights would swamp the others


class Design(NamedTuple):
    """It takes the first `features` of `ranking`, and as many hidden units as the rest leaves room for."""

    size: int
    """The most bytes that the encoder's tables may take."""
    budget: Budget
    noise: float
    ranking: tuple[int, ...]
    features: int

    @property
    def kept(self) -> list[int]:
        return sorted(self.ranking[: self.features])


def fit_small_encoder(data: TrainingData, options: TrainOptions) -> "SmallEncoder":
    """Gates propose a design, and pilot runs try others near it."""
    size = int((options.encoder_kb or 0) * KB)
    budget = Budget(options.bits or _USUAL_BITS, options.widths, is_fixed=bool(options.bits))
    required = range(data.columns) if options.selects(data.inputs.source) else data.required
    search = Search(data, required)
    search.refuse_below_least(size, budget)
    noisy = search.by_gates(size, budget, usual_noise(size, data.rows))
    if search.candidates.is_bent:
        straight = Search(data, required, may_bend=False)
        search = straight if straight.losses(noisy)[0] < search.losses(noisy)[0] - search.margin else search
    quieter = [noisy._replace(noise=noisy.noise * share) for share in (1 / 3, 0)]
    margin = _NOISE_MARGIN * (1 - _pilot_effort(for_encoder(data, 0)))
    if (best := search.walk(noisy, quieter, margin)) != noisy:  # it hid detail from the gates too
        best = search.walk(best, [search.by_gates(size, budget, best.noise)])
    best = search.walk(best, [best._replace(features=best.features // 3**power) for power in range(1, 6)])
    for depths in (_FEWER_BITS, _MORE_BITS):
        if best.budget == budget and not budget.is_fixed:
            best = search.walk(best, [best._replace(budget=replace(budget, bits=bits)) for bits in depths])
    return SmallEncoder(search, best).learn("Training the encoder")


class Search:
    """Every feature that an encoder could read, standardised, and what is known of each design."""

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
        """The share of its loss by which a pilot may win by chance."""
        self.losses = Remembered(self._loss, data.device)
        """Of some designs on the validation rows, after a pilot run of each."""

    def refuse_below_least(self, size: int, budget: Budget) -> None:
        least = _size(self._fewest, _MIN_UNITS, budget) + self._fewest * int(self.candidates.sizes.max())
        if size < least:
            raise OptionError(
                f"--encoder-kb is too small for a {budget.widths[-1]}-byte code from {self._fewest} "
                f"features; the least that would do is {math.ceil(100 * least / KB) / 100:g}"
            )

    def by_gates(self, size: int, budget: Budget, noise: float) -> Design:
        gates = _Gates(self, size, budget, noise)
        gates.fit_bottleneck("Choosing features and units")
        order, owner = gates.order(), self.candidates.owner.tolist()
        best_of_required = {owner[at]: at for at in reversed(order) if owner[at] in self._required}
        ranking = tuple(dict.fromkeys([*best_of_required.values(), *order]))
        return self._filled(Design(size, budget, noise, ranking, 0), gates.units)

    def scaled(self, design: Design, share: float) -> Design:
        """Of about the same proportions, at another size."""
        size, rows = round(design.size * share), self.data.rows
        noise = design.noise * (usual_noise(size, rows) / usual_noise(design.size, rows))
        return self._filled(
            design._replace(size=size, noise=noise), round(self.units(design) * math.sqrt(share))
        )

    def units(self, design: Design) -> int:
        tables = int(self.candidates.sizes[design.kept].sum())
        room = design.size - tables - _size(design.features, 0, design.budget)
        return min(_MAX_UNITS, room // (design.features + design.budget.dims[-1] + UNIT_BYTES))

    def fits(self, design: Design) -> bool:
        return design.features >= self._fewest and self.units(design) >= _MIN_UNITS

    def walk(self, best: Design, steps: list[Design], margin: float = 0.0) -> Design:
        """Try the steps until one is worse. A step is taken if it wins by more than chance would."""
        for other in filter(self.fits, steps):
            before, after = self.losses(best, other)
            if after > before:
                break
            best = other if before - after > max(margin, self.margin) else best
        return best

    def _filled(self, design: Design, units: int) -> Design:
        """With as many features as leave room for these units."""
        units = max(_MIN_UNITS, units)
        spent = (self.candidates.sizes[list(design.ranking)] + units).cumsum(dim=0)
        features = int((spent <= design.size - _size(0, units, design.budget)).sum())
        return design._replace(features=min(max(features, self._fewest), MAX_INPUTS))

    def _loss(self, design: Design) -> float:
        return SmallEncoder(self, design).rehearse().loss


class SmallEncoder(Compressor):
    """Its `data` has only the columns that its features read."""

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

    def rehearse(self) -> Validation:
        """A short training, to compare designs by."""
        stage = f"Trying {self.shape.features} features × {self.shape.units} units"
        return self.pilot(stage, _pilot_effort(self.settings))

    def networks(self) -> Networks:
        networks, code = super().networks(), self.bottleneck.deterministic().code
        features, scaling, hidden = self._layers
        sample = in_chunks(features, torch.from_numpy(self.data.sample(_ROWS_FOR_SCALES).raw()))
        low, step = torch.tensor([code.quantiser.low, code.quantiser.step])
        to_levels = nn.Sequential(self.projection.cpu(), Affine(1 / step, -low / step))
        layers = integer_layers(nn.Sequential(scaling, hidden), to_levels, sample, code.bits)
        return replace(
            networks, encoder=nn.Sequential(features, *layers, Affine(step, low)), integer=self.shape
        )


class _GatedLayer(nn.Module):
    def __init__(self, features: int, units: int) -> None:
        super().__init__()
        self.layer, self.counts = nn.Linear(features, units), [features, units]
        self.gate = DropBottleneck(features + units, BUDGET_TEMPERATURE)

    def forward(self, x: Tensor) -> Tensor:
        features, units = self.gate.relaxed_masks((len(x),), self.counts)
        hidden: Tensor = self.layer(x * features)
        return hidden.relu() * units


class _Gates(Compressor):
    """Each gate's price is the bytes that it adds: a feature has a weight in every unit that is open."""

    def __init__(self, search: Search, size: int, budget: Budget, noise: float) -> None:
        data, tables = search.data, search.candidates.sizes
        features, units = len(tables), min(_MAX_UNITS, round(1.2 * math.sqrt(size)))
        body, settings = _GatedLayer(features, units), for_pruning(data, noise, features)
        body.gate.slow_down_for(settings.steps)
        extractor = Extractor(search.candidates, lambda: body, units)
        super().__init__(data, ScalarBottleneck(budget), extractor, search.features, settings)
        self._validates, self._gate, self._counts = False, body.gate, body.counts
        self._tables, self._unit_bytes = tables.to(data.device), budget.dims[-1] + UNIT_BYTES
        self._start = (features / 2 + self._unit_bytes) * units / 2 + float(tables.sum()) / 2
        self._goal = min(size - _size(0, 0, budget), self._start)
        self.units = units
        """How many were open when the budget was met."""

    def loss(self, progress: float) -> Tensor:
        """The size is bilinear in the two counts, so the gates are held to its present tangent."""
        kept = torch.split(1 - self._gate.drop_probabilities.detach(), self._counts)
        features, units = (float(each.sum()) for each in kept)
        if progress <= _GOAL_AT:
            size, self.units = (
                self._goal * (self._start / self._goal) ** (1 - progress / _GOAL_AT),
                round(units),
            )
        else:
            size = self._goal * _LAST_SHARE ** ((progress - _GOAL_AT) / (1 - _GOAL_AT))
        self._gate.prices.fill_(features + self._unit_bytes)[: len(self._tables)] = self._tables + units
        self._gate.set_budget(size + features * units)
        return super().loss(progress)

    def order(self) -> list[int]:
        """The features, the last to close first."""
        return [at for at in self._gate.order.tolist() if at < len(self._tables)]


def usual_noise(size: int, rows: int) -> float:
    """Noise on the features makes up for rows that are few beside the weights."""
    return min(_MAX_NOISE, math.sqrt(size / rows))


def for_encoder(data: TrainingData, noise: float) -> Settings:
    steps, batch = min(6000, 300 + data.rows // 2), round(between(data, 128, 256))
    layers, smoothing = round(between(data, 1, 2)), 0.1 * (noise == _MAX_NOISE)
    return Settings(
        steps, 1e-2, 0.05, batch, head_layers=layers, noise=noise, label_smoothing=smoothing, patience=8
    )


def for_pruning(data: TrainingData, noise: float, features: int) -> Settings:
    steps = min(round(between(data, 1400, 4000)), 200 + data.rows + 2 * features)
    return replace(for_encoder(data, noise), steps=steps, learning_rate=5e-3, batch=128, head_layers=1)


def _pilot_effort(settings: Settings) -> float:
    return min(1, _PILOT_STEPS / settings.steps)


def _size(features: int, units: int, budget: Budget) -> int:
    """The bytes of the two layers."""
    return units * (features + UNIT_BYTES) + budget.dims[-1] * (units + UNIT_BYTES)
