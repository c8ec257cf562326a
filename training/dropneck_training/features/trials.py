"""What the choice of an embedder gives, for texts and pictures alike, and how its speed is measured."""

from collections.abc import Sequence
from dataclasses import dataclass
from time import thread_time
from typing import Any, NamedTuple

from numpy.typing import NDArray

from dropneck.arrays import Values
from dropneck.model.findings import Finding
from dropneck.model.manifest import EmbedderTrial
from dropneck_training.embedders.frozen import FrozenEmbedder
from dropneck_training.features.judging import Judgement, Vectors

_TIMED_ROUNDS = 2
_NEAR_ENOUGH = 0.8  # of the speed that was asked for


@dataclass(frozen=True)
class Choice:
    trials: tuple[EmbedderTrial, ...] = ()
    findings: tuple[Finding, ...] = ()
    whole_outputs: list[Values] | None = None
    """The test outputs of a linear probe on the whole embedder, if another embedder was chosen."""

    def beside(self, other: "Choice") -> "Choice":
        outputs = self.whole_outputs or other.whole_outputs
        return Choice(self.trials + other.trials, self.findings + other.findings, outputs)


class ScoredWords(NamedTuple):
    file: bytes
    scores: Vectors


class Chosen(NamedTuple):
    embedder: FrozenEmbedder[Any]
    vectors: Vectors
    words: list[ScoredWords]
    """The word scores of each text column. It is empty if they are not used."""
    choice: Choice


class Entry(NamedTuple):
    """One embedder that competed."""

    name: str
    shape: str
    judgement: Judgement


def recorded(
    reads: str,
    entries: Sequence[Entry],
    at: int,
    speeds: Sequence[float] = (),
    goal: float | None = None,
    limit: str = "",
) -> Choice:
    """Record the comparison for the manifest, and warn if the speed `goal` was missed.

    The first entry is the whole embedder, and the one `at` was chosen. `speeds` are those two's, in rows a
    second. `limit` is a sentence that says why the chosen one could not be made any faster.
    """
    timed = dict(zip((at, 0), reversed(speeds), strict=False))
    trials = tuple(
        EmbedderTrial.model_validate(
            {
                "reads": reads,
                "name": name,
                "shape": shape,
                "has_words": judgement.has_words,
                "score": judgement.score,
                "test_score": judgement.test_score,
                "per_second": float(f"{timed[own]:.4g}") if own in timed else None,
                "is_chosen": own == at,
            }
        )
        for own, (name, shape, judgement) in enumerate(entries)
    )
    findings = []
    if goal and at and (gain := timed[at] / timed[0]) < _NEAR_ENOUGH * goal:
        message = f"The embedder is {gain:.3g} times as fast as the whole one, not {goal:g}. {limit}"
        findings.append(Finding.warning("speedup_missed", message.strip()))
    probed = entries[0].judgement.probed
    return Choice(trials, tuple(findings), probed.test_outputs if at and probed else None)


def per_second(embedders: Sequence[FrozenEmbedder[Any]], cells: NDArray[Any]) -> list[float]:
    """Each embedder's rows a second on one core. Runs alternate, so that other load slows all equally."""

    def seconds(embedding: Any) -> float:
        start = thread_time()
        embedding.prepare(embedding.measure(cells))
        return max(thread_time() - start, 1e-6)

    # A turn has two runs, since the first finds the processor's caches full of another embedder's weights.
    opened = [each.opened() for each in embedders]
    rounds = [[min(seconds(each), seconds(each)) for each in opened] for _ in range(_TIMED_ROUNDS)]
    return [len(cells) / min(own) for own in zip(*rounds, strict=True)]
