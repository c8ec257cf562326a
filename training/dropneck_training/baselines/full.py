"""A model with no budget, which shows whether the budget was enough."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from dropneck.arrays import Values
from dropneck.evaluation.metrics import Estimate, Influenced, mean_measure, mean_score
from dropneck.model.heads import Head
from dropneck_training.codes.network import uncompressed
from dropneck_training.data import Split
from dropneck_training.heads.threshold import as_peer
from dropneck_training.learners.probe import best_probe, suits_probe
from dropneck_training.training_data import TrainingData


class Shortfall(NamedTuple):
    full_model: str
    full_score: float
    difference: Estimate
    """The full model's main score minus our model's, on the same test rows."""


class FullModel(NamedTuple):
    name: str
    score: Influenced

    @classmethod
    def of(cls, name: str, heads: Sequence[Head], outputs: Sequence[Values], test: Split) -> Self:
        return cls(name, _measure_as_peer(heads, outputs, test))

    def against(self, heads: Sequence[Head], outputs: Sequence[Values], test: Split, folds: int) -> Shortfall:
        """How far our model's `outputs` fall short of this one's.

        Our stored threshold may serve another goal, such as a recall, so both models get their best
        threshold.
        """
        bare = [own[:, : head.width] for head, own in zip(heads, outputs, strict=True)]
        lead = self.score.minus(_measure_as_peer(heads, bare, test))
        return Shortfall(
            self.name, self.score.score, Estimate(lead.score, lead.error(test.groups)).over_folds(folds)
        )


def full_model(data: TrainingData, test: Split) -> FullModel:
    """A linear model or a network with no bottleneck, with or without noise: whichever validates best."""
    choices = [False, True] if data.takes_noise else [False]
    pilots = (uncompressed(data, regularised) for regularised in choices)
    network, validation = max(pilots, key=lambda pilot: pilot[1].score)
    probe = best_probe(data) if suits_probe(data) else None
    if probe is None or validation.score > probe.validation.score(data).score:
        name, answers = "a quickly trained network with no bottleneck", network.outputs(test)
    else:
        outputs = probe.on_all_rows()(data.through(data.extractor.front, test))
        name, answers = "a linear model with no bottleneck", data.labels.answers(outputs)
    return FullModel.of(name, data.heads, answers, test)


def peer_score(heads: Sequence[Head], outputs: Sequence[Values], test: Split) -> Estimate:
    """The main score of a peer's `outputs` for the test rows, at its best threshold."""
    return mean_score(as_peer(heads, outputs, test), outputs, test.y, test.groups, test.weights)


def _measure_as_peer(heads: Sequence[Head], outputs: Sequence[Values], test: Split) -> Influenced:
    return mean_measure(as_peer(heads, outputs, test), outputs, test.y, test.weights)
