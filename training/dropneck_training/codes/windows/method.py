"""Training an encoder of windows whose tables fit a budget in bytes.

Pilot runs choose how it reads time, how training varies the windows, and the bits of the code. Gates then
choose the channels, and share the bytes among the layers. A new network of that shape is trained in full.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from dropneck.model.manifest import KB
from dropneck.train_options import TrainOptions
from dropneck_training.bottlenecks.base import Budget
from dropneck_training.codes.base import CodeMethod, SizeSearch, check_encoder_size
from dropneck_training.codes.windows.encoder import Design, Encoder, Windows
from dropneck_training.codes.windows.gates import channels_within, shape_within_size
from dropneck_training.codes.windows.pilots import Pilots
from dropneck_training.codes.windows.shapes import Outline
from dropneck_training.nn.window_layers import Variation
from dropneck_training.select.budget import ColumnBudget
from dropneck_training.smallest import doubling
from dropneck_training.training_data import TrainingData

_DEFAULT_SIZE = 32 * KB
_OTHER_BITS = 2, 8
_TYPICAL_WIDTHS, _MOST_BYTES = (4,), 32
_USUAL_VARIATION = Variation(mixing=0.17, stretching=0.25)
_FILTERS_FOR_STATISTICS = 16
"""If a segment's statistics leave room for fewer filters a layer than this, the default is its mean alone."""
_TIED_NATS = 0.005
_MARGIN = 0.2  # a change must lower a quick pilot's loss by this share


class WindowMethod(CodeMethod):
    def __init__(self, data: TrainingData, options: TrainOptions) -> None:
        super().__init__(data, options)
        self._columns = ColumnBudget.of(options)
        if self._columns:
            data = data.only(self._columns.affordable(data))
        self._windows = Windows(data)
        self._pilots = Pilots(self._windows)
        self._design = self._best_design(self._usual_design(options.widths or _TYPICAL_WIDTHS))

    @staticmethod
    def suits(data: TrainingData, options: TrainOptions) -> bool:
        return data.inputs.window is not None

    def fit(self, widths: tuple[int, ...]) -> Encoder:
        design, windows = self._at(widths), self._windows
        if self._columns:
            data = windows.data.only(channels_within(self._columns, windows, design))
            windows = Windows(replace(data, required=tuple(range(data.columns))))
            _refuse_if_too_small(windows, design)
        columns, proportions = shape_within_size(windows, design)
        if len(columns) < windows.data.columns:
            fewer = Windows(windows.data.only(columns))
            windows = fewer if self._needs_no_more(fewer, design) else windows
        return Encoder(windows, design._replace(proportions=proportions)).learn("Training the encoder")

    def _needs_no_more(self, fewer: Windows, design: Design) -> bool:
        """Whether the `fewer` channels cross-validate as well as all of them, or not all would fit.

        Gates see only the training windows. A channel that is redundant there may still help with new people.
        """
        if self._windows.least_size(design, self._windows.channels) > design.size:
            return True
        own, of_all = (each.out_of_fold(design).nats(fewer.data) for each in (Pilots(fewer), self._pilots))
        return own <= of_all + _TIED_NATS

    def size_search(self) -> SizeSearch:
        def score(size: int) -> float:
            return self._pilots.quick(self._at((size,)))[0].score

        sizes = doubling(1, _MOST_BYTES)
        return SizeSearch(sizes, score, score(_MOST_BYTES), f"a code of {_MOST_BYTES} bytes")

    def _at(self, widths: tuple[int, ...]) -> Design:
        return self._design._replace(budget=replace(self._design.budget, widths=widths))

    def _usual_design(self, widths: tuple[int, ...]) -> Design:
        options, windows = self.options, self._windows
        budget = Budget.of(options.bits, widths)
        usual = Design(Outline.usual(windows.samples), _USUAL_VARIATION, budget, 0)
        roomy = max(_DEFAULT_SIZE, 4 * windows.least_size(usual, windows.channels))
        usual = usual._replace(size=int(options.encoder_kb * KB) if options.encoder_kb else roomy)
        if min(windows.shape(usual).widths[1:]) < _FILTERS_FOR_STATISTICS:
            usual = usual._replace(outline=usual.outline._replace(has_statistics=False))
        _refuse_if_too_small(windows, usual)
        return usual

    def _best_design(self, usual: Design) -> Design:
        """Quick pilots change one thing each. The changes that helped must then win a cross-validation."""
        options, windows, budget = self.options, self._windows, usual.budget
        mixing, stretching = _USUAL_VARIATION
        changes: dict[str, Sequence[Any]] = {
            "outline": usual.outline.others(windows.samples),
            "variation": [Variation(0, stretching), Variation(mixing, 0), Variation(0, 0)],
            "budget": [] if budget.is_fixed else [replace(budget, bits=bits) for bits in _OTHER_BITS],
        }
        channels = options.keep or max(1, windows.data.size(windows.data.required))

        def changed(name: str) -> list[Design]:
            others = (usual._replace(**{name: each}) for each in changes[name])
            return [each for each in others if windows.least_size(each, channels) <= each.size]

        first, *_ = self._pilots.quick(usual, *chain.from_iterable(map(changed, changes)))
        challenger = usual
        for name in changes:
            losses = {each: self._pilots.quick(each)[0].loss for each in changed(name)}
            best = min(losses, key=losses.__getitem__, default=usual)
            if losses.get(best, first.loss) < first.loss - _MARGIN:
                both = challenger._replace(**{name: getattr(best, name)})
                challenger = both if windows.least_size(both, channels) <= both.size else challenger
        incumbent = self._pilots.with_mirrors(usual)
        wins = challenger != usual and self._pilots.beats(challenger, incumbent, errors=2)
        return self._pilots.with_mirrors(challenger) if wins else incumbent


def _refuse_if_too_small(windows: Windows, design: Design) -> None:
    data = windows.data
    channels = data.size(data.required) or min(unit.size for unit in data.units)
    least = windows.least_size(design, channels)
    check_encoder_size(design.size, least, design.budget, f"{channels} of these channels")
