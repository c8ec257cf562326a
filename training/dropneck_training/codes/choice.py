"""Choosing a code's size, its bits a value and its regulariser, by short pilot runs on validation rows."""

from dataclasses import replace
from typing import NamedTuple

from dropneck.train_options import MAX_BYTES, TrainOptions
from dropneck_training.bottlenecks import BOTTLENECKS, Budget
from dropneck_training.bottlenecks.scalar import ScalarBottleneck
from dropneck_training.codes.codebooks import Codebooks, fit_codebooks
from dropneck_training.codes.compressor import Compressor
from dropneck_training.codes.projection import Projection, fit_projection
from dropneck_training.codes.small_encoder import fit_small_encoder
from dropneck_training.compute import Remembered
from dropneck_training.heads.base import Validation
from dropneck_training.smallest import bytes_note, doubling, smallest_enough
from dropneck_training.training_data import TrainingData

_USUAL_BITS = 4
_FEWER_BITS, _MORE_BITS = (3, 2, 1), (6, 8)
_MARGIN = 0.02
"""A pilot must win by this much of its loss to move a choice, since pilots are noisy."""
_NOISE_MARGIN = 0.2
"""A pilot ends before overfitting sets in, so it flatters training without noise."""
_UNCOMPRESSED = Budget(8, (128,))
_MAX_ROWS_WITHOUT_LABELS = 20_000  # finding every row's neighbours is quadratic


class _Choice(NamedTuple):
    budget: Budget
    regularised: bool

    def at_bits(self, bits: int) -> "_Choice":
        return _Choice(replace(self.budget, bits=bits), self.regularised)


def fit_code(
    data: TrainingData, options: TrainOptions
) -> tuple[Compressor | Codebooks | Projection, list[str]]:
    """The trained code, and a note if its size was searched for."""
    if options.encoder_kb:
        return fit_small_encoder(data, options), []
    if options.bottleneck == "codebook":
        return fit_codebooks(data, options)
    data = data if data.heads else data.sample(_MAX_ROWS_WITHOUT_LABELS)
    is_linear = (
        options.bottleneck == "drop" and options.beta is None and not data.heads and data.module is None
    )
    return (fit_projection if is_linear else _fit_network)(data, options)


def uncompressed(data: TrainingData, regularised: bool) -> tuple[Compressor, Validation]:
    """A pilot run whose code is so wide that it is no bottleneck."""
    wide = Compressor.of(data, ScalarBottleneck(_UNCOMPRESSED), regularised, is_pilot=True)
    return wide, wide.pilot("Training without a bottleneck")


def _fit_network(data: TrainingData, options: TrainOptions) -> tuple[Compressor, list[str]]:
    pilots, notes = _Pilots(data, options.bottleneck, options.bits), list[str]()
    if options.beta is not None:  # the objective is then β's alone, with no noise added
        is_precise = any(head.kind == "regress" for head in data.heads)
        bits = options.bits or (8 if is_precise else _USUAL_BITS)
        choice = _Choice(replace(pilots.usual, bits=bits, beta=options.beta), False)
    elif options.bytes:
        choice = pilots.best_bits(pilots.best_regulariser(options.widths))
    else:
        choice, notes = pilots.fewest_bytes(options.tolerance)
    compressor = Compressor.of(data, BOTTLENECKS[options.bottleneck](choice.budget), choice.regularised)
    return compressor.learn("Training the code"), notes


class _Pilots:
    def __init__(self, data: TrainingData, bottleneck: str, bits: int | None) -> None:
        self.data, self.bottleneck = data, bottleneck
        self.usual = Budget(bits or _USUAL_BITS, is_fixed=bool(bits))
        self.features = data.features.shape[1]
        self._run = Remembered(self._pilot, data.device)

    def best_regulariser(self, widths: tuple[int, ...]) -> _Choice:
        plain, noisy = (
            _Choice(replace(self.usual, widths=widths), regularised) for regularised in (False, True)
        )
        if not self.data.takes_noise:
            return plain
        without, with_noise = self._run(plain, noisy)
        return plain if without.loss < with_noise.loss - _NOISE_MARGIN else noisy

    def best_bits(self, usual: _Choice) -> _Choice:
        """Walk from the usual depth towards fewer bits, or else towards more, for as long as that helps."""
        if usual.budget.is_fixed:
            return usual
        self._run(usual, usual.at_bits(_FEWER_BITS[0]), usual.at_bits(_MORE_BITS[0]))
        for depths in (_FEWER_BITS, _MORE_BITS):
            best = usual
            for other in map(usual.at_bits, depths):
                before, after = self._run(best, other)
                if after.loss > before.loss - _MARGIN:
                    break
                best = other
            if best != usual:
                return best
        return usual

    def fewest_bytes(self, tolerance: float) -> tuple[_Choice, list[str]]:
        most = min(MAX_BYTES, self.features)
        regularised = self.best_regulariser((8,)).regularised
        reference = 1.0  # without labels: the full rows find all their own neighbours
        if self.data.heads:
            reference = uncompressed(self.data, regularised)[1].score

        def at(size: int) -> tuple[_Choice, float]:
            choice = _Choice(replace(self.usual, widths=(size,)), regularised)
            if size == most or self._run(choice)[0].score >= reference - 5 * tolerance:  # near enough to tune
                choice = self.best_bits(choice)
            return choice, self._run(choice)[0].score

        size = smallest_enough(doubling(1, most), lambda size: at(size)[1] >= reference - tolerance, 1 / 4)
        choice, score = at(size)
        is_enough = score >= reference - tolerance
        scores = f"{score:.3f} against {reference:.3f} on validation rows"
        return choice, [bytes_note(size, is_enough, tolerance, "the uncompressed model", scores)]

    def _pilot(self, choice: _Choice) -> Validation:
        budget, regularised = choice
        stage = f"Trying {budget.dims[-1]} × {budget.bits} bits"
        return Compressor.of(
            self.data, BOTTLENECKS[self.bottleneck](budget), regularised, is_pilot=True
        ).pilot(stage)
