"""A code from a network with a bottleneck. Short pilot runs choose its size, its bits and its noise."""

from dataclasses import replace
from typing import NamedTuple

from dropneck.train_options import MAX_BYTES, TrainOptions
from dropneck_training.bottlenecks import BOTTLENECKS, Budget
from dropneck_training.bottlenecks.scalar import ScalarBottleneck
from dropneck_training.codes.base import CodeMethod, SizeSearch
from dropneck_training.codes.compressor import Compressor
from dropneck_training.compute import Remembered
from dropneck_training.heads import similarity
from dropneck_training.heads.base import Validation
from dropneck_training.smallest import doubling
from dropneck_training.training_data import TrainingData

_FEWER_BITS, _MORE_BITS = (3, 2, 1), (6, 8)
_BITS_MARGIN = 0.02
"""Pilots are noisy, so another number of bits must lower the loss by this share before it is taken."""
_NOISE_MARGIN = 0.2
"""Training without noise must lower the loss by this share, because a pilot ends before it would overfit."""
_TYPICAL_WIDTHS = (8,)  # when the size is searched for, noise is tried once, at this size
_TOLERANCES_TO_TUNE = 5  # a size that scores further below the reference is not worth more pilots
_UNCOMPRESSED = Budget(8, (128,))


class _Design(NamedTuple):
    budget: Budget
    regularised: bool
    """Whether it trains with noise on the features and with label smoothing."""

    def at_bits(self, bits: int) -> "_Design":
        return _Design(replace(self.budget, bits=bits), self.regularised)


class NetworkMethod(CodeMethod):
    def __init__(self, data: TrainingData, options: TrainOptions) -> None:
        super().__init__(data if data.heads else data.sample(similarity.MAX_ROWS), options)
        self._usual = Budget.of(options.bits)
        # This also computes the features, once, before any pilot is forked.
        self._most_bytes = min(MAX_BYTES, self.data.features.shape[1])
        self._pilots = Remembered(self._pilot, data.device)
        self._regularised: bool | None = None

    @staticmethod
    def suits(data: TrainingData, options: TrainOptions) -> bool:
        return True

    def fit(self, widths: tuple[int, ...]) -> Compressor:
        design = self._with_best_bits(self._design_at(widths)) if widths else self._design_for_beta()
        return self._compressor(design).learn("Training the code")

    def size_search(self) -> SizeSearch | None:
        if self.options.beta is not None:
            return None
        reference = self._reference_score()
        return SizeSearch(
            doubling(1, self._most_bytes),
            lambda size: self._score_at(size, reference),
            reference,
            "the uncompressed model",
        )

    def _reference_score(self) -> float:
        regularised = self._design_at(_TYPICAL_WIDTHS).regularised
        # Without labels the score is a recall, and the full rows find all of their own neighbours.
        return uncompressed(self.data, regularised)[1].score if self.data.heads else 1.0

    def _score_at(self, size: int, reference: float) -> float:
        design = self._design_at((size,))
        worth_tuning = reference - _TOLERANCES_TO_TUNE * self.options.tolerance
        if size == self._most_bytes or self._pilots(design)[0].score >= worth_tuning:
            design = self._with_best_bits(design)
        return self._pilots(design)[0].score

    def _design_for_beta(self) -> _Design:
        """No noise is added, so that the objective is exactly the one that β defines."""
        needs_precision = any(head.kind == "regress" for head in self.data.heads)
        bits = 8 if needs_precision and not self._usual.is_fixed else self._usual.bits
        return _Design(replace(self._usual, bits=bits, beta=self.options.beta), regularised=False)

    def _design_at(self, widths: tuple[int, ...]) -> _Design:
        """The design with the usual bits. Whether noise helps is decided once, at the first size tried."""
        budget = replace(self._usual, widths=widths)
        if self._regularised is None:
            self._regularised = self.data.takes_noise and self._noise_helps(budget)
        return _Design(budget, self._regularised)

    def _noise_helps(self, budget: Budget) -> bool:
        plain, noisy = self._pilots(_Design(budget, regularised=False), _Design(budget, regularised=True))
        return plain.loss >= noisy.loss - _NOISE_MARGIN

    def _with_best_bits(self, usual: _Design) -> _Design:
        """Try ever fewer bits a value while that helps. If the first step does not help, try more bits."""
        if usual.budget.is_fixed:
            return usual
        # The first step in each direction runs now, so that the three pilots can share the cores.
        self._pilots(usual, usual.at_bits(_FEWER_BITS[0]), usual.at_bits(_MORE_BITS[0]))
        for depths in (_FEWER_BITS, _MORE_BITS):
            best = usual
            for other in map(usual.at_bits, depths):
                before, after = self._pilots(best, other)
                if after.loss > before.loss - _BITS_MARGIN:
                    break
                best = other
            if best != usual:
                return best
        return usual

    def _pilot(self, design: _Design) -> Validation:
        stage = f"Trying {design.budget.dims[-1]} × {design.budget.bits} bits"
        return self._compressor(design, is_pilot=True).pilot(stage)

    def _compressor(self, design: _Design, is_pilot: bool = False) -> Compressor:
        bottleneck = BOTTLENECKS[self.options.bottleneck](design.budget)
        return Compressor.of(self.data, bottleneck, design.regularised, is_pilot)


def uncompressed(data: TrainingData, regularised: bool) -> tuple[Compressor, Validation]:
    """A pilot run with a code so wide that it limits nothing, and its result on validation rows."""
    wide = Compressor.of(data, ScalarBottleneck(_UNCOMPRESSED), regularised, is_pilot=True)
    return wide, wide.pilot("Training without a bottleneck")
