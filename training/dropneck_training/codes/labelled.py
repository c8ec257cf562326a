"""A code for labels, from a linear model or a network.

If one of the two is clearly better on the validation rows, it wins. A tie goes to the one that keeps more
information about a row besides its label. That is the linear code, whose spare values hold principal
components, unless the linear model has more scores than the code has values.
"""

from collections.abc import Iterator

from dropneck.train_options import TrainOptions
from dropneck_training.codes.compressor import Compressor
from dropneck_training.codes.linear import LinearCode, linear_code
from dropneck_training.codes.network import NetworkMethod
from dropneck_training.compute import seeded
from dropneck_training.learners.probe import best_probe, suits_probe
from dropneck_training.learners.validation import OutOfFold
from dropneck_training.progress import report_progress
from dropneck_training.training_data import TrainingData

_GAIN_AFTER_PILOT = 0.1  # the share by which a full training usually lowers a pilot's loss, at most
_TIED_NATS = 0.02
"""Validation overestimates a distilled code's lead over the network by about this much."""


class LabelledMethod(NetworkMethod):
    def __init__(self, data: TrainingData, options: TrainOptions) -> None:
        super().__init__(data, options)
        report_progress("Fitting a linear model", 0)
        self._probe = best_probe(data)
        self._linear_codes: dict[tuple[int, ...], LinearCode] = {}

    @staticmethod
    def suits(data: TrainingData, options: TrainOptions) -> bool:
        trains_own_module = data.module is not None and not data.freeze
        asks_for_network = options.bottleneck != "drop" or options.beta is not None or trains_own_module
        return bool(data.heads) and not asks_for_network and suits_probe(data)

    def fit(self, widths: tuple[int, ...]) -> Compressor:
        def candidates() -> Iterator[OutOfFold]:
            """The linear model, and then its code. Packing takes time and cannot improve the model, so a
            comparison that the unpacked model loses needs no packing."""
            yield self._probe.validation.repeated(len(widths))
            yield self._linear(widths).validation

        if not all(self._is_out_of_reach(linear, widths) for linear in candidates()):
            network = super().fit(widths)
            is_better = any(self._beats(network.validation, linear, len(widths)) for linear in candidates())
            if is_better or self._wins_tie(network.validation, self._linear(widths)):
                return network
        return self._linear(widths).on_all_rows()

    def _wins_tie(self, network: OutOfFold, code: LinearCode) -> bool:
        """The network wins a tie if the linear model has more scores than its code has values."""
        is_crowded = self.data.labels.width - len(self.data.heads) > code.bottleneck.budget.dims[0]
        return is_crowded and not code.validation.beats(network, self.data, margin=_TIED_NATS)

    def _beats(self, network: OutOfFold, linear: OutOfFold, widths: int) -> bool:
        """Whether the network is clearly better at one of the widths, and better on their average."""
        pairs, data = list(zip(network.parts(widths), linear.parts(widths), strict=True)), self.data
        gain = sum(other.nats(data) - own.nats(data) for own, other in pairs)
        return gain > 0 and any(own.beats(other, data) for own, other in pairs)

    def _is_out_of_reach(self, linear: OutOfFold, widths: tuple[int, ...]) -> bool:
        """Whether `linear` leads the network's pilot by so much that a full training would be wasted."""
        if self.data.extractor.is_heavy:  # a convolution gains much more after its pilot than a perceptron
            return False
        rows = linear.rows[: len(linear.rows) // len(widths)]
        own = self.data.labels.validation(linear.outputs.view(len(widths), len(rows), -1), rows)
        (pilot,) = self._pilots(self._design_at(widths))
        return own.score >= pilot.score and own.loss < pilot.loss - _GAIN_AFTER_PILOT - 2 / len(rows) ** 0.5

    def _reference_score(self) -> float:
        return max(super()._reference_score(), self._probe.validation.score(self.data).score)

    def _score_at(self, size: int, reference: float) -> float:
        goal = reference - self.options.tolerance
        if self._probe.validation.score(self.data).score < goal:
            return super()._score_at(size, reference)
        linear = self._linear((size,)).validation.score(self.data).score
        return linear if linear >= goal else max(linear, super()._score_at(size, reference))

    def _linear(self, widths: tuple[int, ...]) -> LinearCode:
        if widths not in self._linear_codes:
            with seeded(self.data.seed, self.data.device):
                self._linear_codes[widths] = linear_code(self._probe, widths, self.options.bits)
        return self._linear_codes[widths]
