"""The training rows in the form that every fit uses: in memory, scaled, and on the training device."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, pairwise, starmap
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from dropneck.arrays import Positions, Values
from dropneck.errors import ExportError
from dropneck.evaluation.recall import MAX_QUERIES, MAX_SEARCHED, Recall, query_count
from dropneck.model.codes import Distance
from dropneck.model.columns import CategoryColumn, Column, NumberColumn, level_count
from dropneck.model.heads import Head
from dropneck.model.inputs import Array, ColumnsBlock, Inputs
from dropneck_training.compute import all_threads
from dropneck_training.data import Dataset, Split, Unit, folds
from dropneck_training.data.splits import looking_ahead, start_of_last
from dropneck_training.heads.base import HeadLoss, Objective
from dropneck_training.heads.calibration import Calibration
from dropneck_training.heads.multilabel import LabelCalibration
from dropneck_training.heads.similarity import Similarity
from dropneck_training.heads.supervised import LOSSES, Supervised
from dropneck_training.nn import extractors
from dropneck_training.nn.features import FeatureEncoder, Reader
from dropneck_training.nn.graph import HeldOut, Networks
from dropneck_training.nn.layers import in_chunks
from dropneck_training.nn.scaler import Scaler

Columns = tuple[int, ...]
"""Positions among the usable columns, in rising order."""

QUICK_ROWS = 9000
"""How many rows a quick comparison trains on."""
MAX_VALIDATION_ROWS = 3000
"""A larger validation set would cost training rows and time, and hardly change the step at which a fit
stops."""

_LATE_SHARES = 0.45, 0.3, 0.15
"""Where each late fold starts, as the share of the rows that come after that point. A single late fold would
be too noisy to choose by."""
_MIN_EARLY_ROWS = 10
_MAX_CELLS = 64_000_000  # 256 MB of features
_MIN_TEST_ROWS_SEARCHED = 100  # among fewer rows, any code finds most of the ten nearest


@dataclass(frozen=True, eq=False)
class Folds:
    """Masks of (members, rows): what each member of a cross-validation trains on and is validated on."""

    trains: Tensor
    validates: Tensor
    late_count: int = 0
    """How many members, at the end, train on earlier rows and are validated on later ones."""

    def __len__(self) -> int:
        return len(self.trains)

    @property
    def random(self) -> "Folds":
        count = len(self) - self.late_count
        return Folds(self.trains[:count], self.validates[:count])

    @property
    def late(self) -> "Folds":
        start = len(self) - self.late_count
        return Folds(self.trains[start:], self.validates[start:], self.late_count)


@dataclass(frozen=True, eq=False)
class TrainingData:
    """Training rows with their scaling and their heads' losses. Its tensors are computed when first used.

    It is immutable. `only`, `sample` and `for_head` return a smaller one that keeps the same scaling.
    """

    split: Split
    scaler: Scaler
    heads: tuple[Head, ...]
    losses: tuple[HeadLoss, ...]
    stored: Columns
    """The positions of its columns in the split's store."""
    units: tuple[Unit, ...]
    """What a selection keeps or drops as a whole: a column, or a group of columns. Each has a cost."""
    required: Columns
    """The columns that every selection keeps. If one is in a unit, so is the rest of that unit."""
    seed: int
    device: torch.device
    module: nn.Module | None = None
    """The user's own extractor."""
    freeze: bool = False
    notes: tuple[str, ...] = ()
    """What to tell the user about how it was prepared."""
    fold: Tensor | None = None
    """If it is set, this mask of rows replaces the default `validates`."""

    @classmethod
    def of(cls, dataset: Dataset, seed: int, device: torch.device) -> Self:
        return cls._of(dataset.inputs, dataset.heads, dataset.train, seed, device).with_units(dataset)

    def with_units(self, dataset: Dataset) -> Self:
        """A copy with the dataset's units. One required column makes its whole unit required."""
        required = (unit.columns for unit in dataset.units if set(unit.columns) & set(dataset.required))
        return replace(self, units=dataset.units, required=tuple(sorted(chain(*required))))

    @classmethod
    def of_numbers(
        cls,
        rows: Array,
        like: Split,
        heads: tuple[Head, ...],
        seed: int,
        device: torch.device,
        names: Sequence[str] = (),
        categories: Mapping[int, int] | None = None,
    ) -> Self:
        """From a float array with NaN for missing values, and the labels and groups of `like`.

        `categories` maps the position of each column of category numbers to its count of categories.
        """

        def column(at: int, has_gaps: bool) -> Column:
            name = names[at] if names else f"x{at}"
            if categories and at in categories:
                return CategoryColumn(
                    name=name, has_gaps=has_gaps, categories=tuple(map(str, range(categories[at])))
                )
            return NumberColumn(name=name, has_gaps=has_gaps, low=0, high=0, typical=0)

        kept = tuple(starmap(column, enumerate(np.isnan(rows).max(axis=0).tolist())))
        inputs = Inputs(blocks=(ColumnsBlock.model_validate({"columns": kept, "dtype": rows.dtype.name}),))
        return cls._of(
            inputs,
            heads,
            replace(like, store=rows, rows=np.arange(len(rows)), dtype=inputs.dtype, cells={}, whole=None),
            seed,
            device,
        )

    @classmethod
    def _of(
        cls, inputs: Inputs, heads: tuple[Head, ...], split: Split, seed: int, device: torch.device
    ) -> Self:
        split = split.sample(rows_that_fit(inputs), seed)
        scaler = Scaler.by_column(inputs, split.array())
        losses = tuple(LOSSES[head.kind](head, y) for head, y in zip(heads, split.y.T, strict=True))
        stored = tuple(range(inputs.width))
        return cls(
            split, scaler, heads, losses, stored, tuple(Unit((at,)) for at in stored), (), seed, device
        )

    @property
    def inputs(self) -> Inputs:
        return self.scaler.inputs

    @property
    def rows(self) -> int:
        return len(self.split)

    @property
    def columns(self) -> int:
        return len(self.stored)

    @cached_property
    def optional(self) -> tuple[Unit, ...]:
        """The units that a selection may drop."""
        return tuple(unit for unit in self.units if unit.columns[0] not in self.required)

    @property
    def takes_noise(self) -> bool:
        """Whether a compressor may be regularised by noise on its features."""
        return self.objective.takes_noise and self.extractor.takes_noise

    @cached_property
    def unit_of_column(self) -> Positions:
        """Each column's unit, as a position in `optional`. A required column gets `len(optional)`."""
        found = np.full(self.columns, len(self.optional))
        for at, unit in enumerate(self.optional):
            found[list(unit.columns)] = at
        return found

    @property
    def is_priced(self) -> bool:
        """Whether the cost of a set of columns can differ from their number."""
        return any(unit.size > 1 or unit.cost != 1 for unit in self.units)

    def size(self, columns: Iterable[int]) -> int:
        """How many of the user's columns these features come from."""
        return len({self.inputs.owners[at] for at in columns})

    def cost(self, columns: Iterable[int]) -> float:
        chosen = set(columns)
        return math.fsum(unit.cost for unit in self.units if unit.columns[0] in chosen)

    def with_required(self, units: Iterable[Unit]) -> Columns:
        """The columns of these units, together with the required columns."""
        return tuple(sorted([*self.required, *(at for unit in units for at in unit.columns)]))

    def only(self, columns: Columns) -> Self:
        """The same rows with fewer columns."""
        if len(columns) == self.columns:
            return self
        new = {old: at for at, old in enumerate(columns)}

        def moved(old: Columns) -> Columns:
            return tuple(new[at] for at in old if at in new)

        return replace(
            self,
            scaler=self.scaler.only(columns),
            stored=tuple(self.stored[at] for at in columns),
            units=tuple(
                Unit(left, unit.cost, min(unit.size, len(left)))
                for unit in self.units
                if (left := moved(unit.columns))
            ),
            required=moved(self.required),
        )

    def with_features(self, dataset: Dataset) -> Self:
        """The same rows, labels and folds, with the other features that the `dataset` has for them."""
        inputs, train = dataset.inputs, dataset.train
        split = replace(self.split, store=train.store, dtype=train.dtype, whole=train.whole)
        scaler = Scaler.by_column(inputs, split.array())
        return replace(self, split=split, scaler=scaler, stored=tuple(range(inputs.width))).with_units(
            dataset
        )

    def named(self, names: Collection[str]) -> Columns:
        """The positions of the features that come from the user's columns with these names."""
        return tuple(at for at, name in enumerate(self.inputs.owners) if name in names)

    def for_head(self, at: int) -> Self:
        """The same rows with one target."""
        if len(self.heads) == 1:
            return self
        split = replace(self.split, y=self.split.y[:, [at]])
        return replace(self, split=split, heads=(self.heads[at],), losses=(self.losses[at],))

    def sample(self, most: int) -> Self:
        return (
            self if self.rows <= most else replace(self, split=self.split.sample(most, self.seed), fold=None)
        )

    def raw(self, split: Split | None = None) -> Array:
        """These columns of the training rows, or of another split of the same data."""
        return (self.split if split is None else split).array(self.stored)

    def through(self, network: nn.Module, split: Split | None = None) -> Tensor:
        """The outputs of `network` for the raw training rows, or for those of another split."""
        with all_threads(self.freeze):  # a frozen extractor may be large
            return in_chunks(network, torch.from_numpy(self.raw(split))).to(self.device)

    def searches_test_rows(self, test: Split) -> bool:
        """Whether recall is measured among the test rows alone.

        A search code does better on the rows that it was fitted to, so those are avoided if there are enough
        others.
        """
        return not self.heads and len(test) >= _MIN_TEST_ROWS_SEARCHED

    def recall(self, test: Split, distance: Distance | None = None) -> Recall:
        """The search that measures recall. Test rows query other test rows, or else training rows."""
        most = max(_MIN_TEST_ROWS_SEARCHED, min(MAX_SEARCHED, _MAX_CELLS // 4 // self.columns))
        if self.searches_test_rows(test):
            rows = test.sample(most, self.seed)
            rows = rows.take(np.random.default_rng(self.seed).permutation(len(rows)))
            count = query_count(len(rows))
            sides = rows.take(slice(count)), rows.take(slice(count, None))
        else:
            sides = test.sample(min(most, MAX_QUERIES), self.seed), self.sample(most).split
        truth_from = [side.whole[side.rows] for side in sides if side.whole is not None]
        return Recall(self.inputs, self.raw(sides[0]), self.raw(sides[1]), distance, truth_from)

    def folds(self, members: int, share: float = 1.0) -> Folds:
        """The `random_folds`, followed by the `late_folds`."""
        random, late = self.random_folds(members, share), self.late_folds()
        return Folds(
            torch.cat([random.trains, late.trains]), torch.cat([random.validates, late.validates]), len(late)
        )

    def random_folds(self, members: int, share: float = 1.0) -> Folds:
        """Each member holds out a different random fold, of at most `share` of the rows."""
        fold = torch.tensor(folds(self.split, max(members, round(1 / share)), self.seed), device=self.device)
        held = fold == torch.arange(members, device=self.device)[:, None] % (fold.max() + 1)
        return Folds(~held, held)

    def late_folds(self) -> Folds:
        """A member for each of the last few periods, trained on earlier rows. Rows without times get none."""
        times, pairs = self.split.times, []
        if times is not None:
            starts = sorted({start_of_last(times, share) for share in _LATE_SHARES})
            drawn = folds(self.split, len(_LATE_SHARES), self.seed)
            pairs = [
                looking_ahead(self.split, (start <= times) & (times < stop), times < start, drawn == at)
                for at, (start, stop) in enumerate(pairwise([*starts, math.inf]))
            ]
        usable = [pair for pair in pairs if pair[0].sum() >= _MIN_EARLY_ROWS and pair[1].any()]
        masks = torch.tensor(np.array(usable, bool).reshape(-1, 2, self.rows), device=self.device)
        return Folds(masks[:, 0], masks[:, 1], len(usable))

    def answers(self, rows: Tensor, codes: Tensor, outputs: Tensor) -> dict[str, HeldOut]:
        """Each head's answers by name, from a network's `outputs` for `rows` that it did not train on."""
        return {
            head.name: HeldOut(rows.cpu().numpy(), codes.cpu().numpy(), own)
            for head, own in zip(self.heads, self.labels.answers(outputs), strict=True)
        }

    def predictions(self, served: nn.Module, rows: Array) -> list[Values]:
        """Each head's answers for raw `rows`. `served` maps the scaled columns to all heads' outputs."""
        heads: list[nn.Module] = [nn.Sequential(served, link) for link in self.labels.links()]
        if self.split.times is not None:  # later rows lie past the training range
            heads = list(map(self.extrapolating, heads, self.losses))
        return [in_chunks(nn.Sequential(self.scaler, head), torch.from_numpy(rows)).numpy() for head in heads]

    def extrapolating(self, head: nn.Module, loss: HeadLoss) -> nn.Module:
        return loss.extrapolating(head, self.scaler, self._ranges, self.scaled)

    @cached_property
    def _ranges(self) -> FeatureEncoder:
        return self.encoded(range(self.columns), 0)[0].cpu()

    def calibrated(self, networks: Networks, flat: Collection[str] = ()) -> Networks:
        """The networks with each classifier, and its held-out answers, calibrated.

        The heads that `flat` names showed no signal, so their probabilities are pulled to the base rate.
        """
        heads, held_out = dict(networks.heads), dict(networks.held_out)
        if absent := [head.name for head in self.heads if head.name not in held_out]:
            raise ExportError(
                f"`Networks.held_out` has no answers for {absent[0]!r}, so it cannot be calibrated"
            )
        every = zip(self.heads, np.nan_to_num(self.split.y.T), self.labels.weights.cpu().numpy(), strict=True)
        for head, y, weights in every:
            held = held_out[head.name]
            if head.kind == "multilabel":
                by_label = LabelCalibration(held.answers, head.indicators(y[held.rows]), weights[held.rows])
                heads[head] = by_label.in_place_of_link(heads[head])
                held_out[head.name] = held._replace(answers=by_label.answers)
            elif head.classes:
                base_rate = np.bincount(y.astype(int), weights, head.width) / len(y)
                calibration = Calibration(
                    held.answers, y[held.rows], base_rate, weights[held.rows], head.name in flat
                )
                heads[head] = nn.Sequential(heads[head], calibration)
                held_out[head.name] = held._replace(answers=calibration(torch.tensor(held.answers)).numpy())
        return replace(networks, heads=heads, held_out=held_out)

    def encoded(
        self, columns: Sequence[int], bins: int | None, reader: Reader = "network"
    ) -> tuple[FeatureEncoder, Tensor]:
        """Features of some scaled columns, for a network that reads them directly."""
        is_all = len(columns) == self.columns
        scaled = self.scaled if is_all else self.scaled[:, list(columns)]
        scaler = self.scaler if is_all else self.scaler.only(columns)
        encoder = FeatureEncoder(scaler, scaled, bins, reader)
        return encoder, in_chunks(encoder.to(self.device), scaled)

    def encoded_sets(
        self, sets: Sequence[Columns], bins: int, reader: Reader = "network"
    ) -> tuple[FeatureEncoder, Tensor, Tensor]:
        """`encoded` for the union of several sets, and a (sets, 1, features) mask of each set's features."""
        columns = sorted(set().union(*sets))
        encoder, features = self.encoded(columns, bins, reader)
        reads = torch.from_numpy(np.array([np.isin(columns, each) for each in sets]))
        return encoder, features, reads.to(self.device)[:, None, encoder.owner].float()

    @cached_property
    def scaled(self) -> Tensor:
        return self.through(self.scaler)

    @cached_property
    def labels(self) -> Supervised:
        return Supervised(self.heads, self.losses, self.split.y, self.device, self.split.weights)

    @cached_property
    def objective(self) -> Objective:
        if self.heads:
            return self.labels
        if self.module is None:  # our own extractor's features are the rows in the search space already
            return Similarity(self.features, self.validates)
        return Similarity(self.through(extractors.search_space(self.scaler, self.raw())), self.validates)

    @cached_property
    def extractor(self) -> extractors.Extractor:
        if self.module is not None:
            return extractors.custom(self.module, self.freeze, self.inputs, self.raw())
        if self.heads:
            return extractors.for_labels(self.scaler, self.raw())
        return extractors.for_similarity(self.scaler, self.raw())

    @cached_property
    def features(self) -> Tensor:
        """What the extractor's trainable part reads."""
        return self.through(self.extractor.front)

    @cached_property
    def validates(self) -> Tensor:
        """A mask of the rows on which a code is validated: a fifth of small data, and less of large."""
        share = min(max(0.1, 200 / self.rows), 0.2, MAX_VALIDATION_ROWS / self.rows)
        return self.random_folds(1, share).validates[0] if self.fold is None else self.fold


def rows_that_fit(inputs: Inputs) -> int:
    """How many rows training holds in memory. A category counts once for each value."""
    features = sum(max(1, level_count(column)) for column in inputs.features)
    return max(1000, _MAX_CELLS // max(features, 500))  # bins widen a narrow table to about 500 features
