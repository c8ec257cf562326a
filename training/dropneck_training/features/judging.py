"""How well an embedder's vectors serve the task, by a quick measure that is the same for every candidate."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from dropneck.arrays import Values
from dropneck.evaluation.metrics import mean_score
from dropneck.evaluation.recall import MAX_QUERIES, Recall, unit
from dropneck.model.inputs import Array
from dropneck_training.data import Split
from dropneck_training.heads.threshold import as_peer
from dropneck_training.learners.probe import LinearProbe
from dropneck_training.learners.validation import OutOfFold
from dropneck_training.training_data import TrainingData

_HARMLESS_NATS, _HARMLESS_RECALL = 0.005, 0.01
_MANY_NATS, _POOR_RECALL = 0.03, 0.6
_MAX_SEARCHED = 10_000


class Vectors(NamedTuple):
    """Some features of the training rows and of the test rows."""

    train: NDArray[Any]
    test: NDArray[Any]

    def beside(self, other: "Vectors") -> "Vectors":
        return Vectors(*(np.hstack(pair) for pair in zip(self, other, strict=True)))


class Probed(NamedTuple):
    layer: nn.Linear
    """The linear probe, fitted without the validation rows."""
    validation: OutOfFold
    test_outputs: list[Values]


@dataclass(frozen=True)
class Judgement:
    loss: float
    """The validation loss. The lowest wins."""
    score: float
    test_score: float
    """The test score is reported, and plays no part in the choice."""
    has_words: bool = False
    probed: Probed | None = None


class Judge(ABC):
    def __init__(self, data: TrainingData, test: Split, whole: Vectors) -> None:
        self.data, self.test, self.whole = data, test, whole
        self.validates = data.validates.cpu().numpy()

    @abstractmethod
    def __call__(self, vectors: Vectors) -> Judgement: ...

    @abstractmethod
    def is_harmless(self, validation_vectors: Array, whole: Judgement) -> bool:
        """Whether these can replace the whole embedder's vectors of the validation rows, with no refit."""

    def clearly_beats(self, one: Judgement, other: Judgement) -> bool:
        return one.loss < other.loss

    @abstractmethod
    def is_far_behind(self, one: Judgement, whole: Judgement) -> bool:
        """Whether a candidate is so much worse than the whole embedder that fine-tuning is worth trying."""

    def best(self, judgements: Sequence[Judgement]) -> int:
        """The best one's position. The first wins unless clearly beaten, as a small lead may be noise."""
        at = min(range(len(judgements)), key=lambda at: judgements[at].loss)
        return at if at and self.clearly_beats(judgements[at], judgements[0]) else 0

    def label_loss(self, whole: Judgement, count: int) -> Callable[[Tensor, Tensor], Tensor] | None:
        """The task loss to add to a `Distillation`, or `None`. Each row has `count` cells to embed."""
        return None


class ByLabels(Judge):
    """A linear model predicts the labels. It also gets any word scores, if they lower its loss."""

    def __init__(self, data: TrainingData, test: Split, whole: Vectors, words: Vectors | None = None) -> None:
        super().__init__(data, test, whole)
        self.words = words

    def __call__(self, vectors: Vectors) -> Judgement:
        if self.words is None:
            return self.probe(vectors)
        plain, with_words = self.probe(vectors), self.probe(vectors.beside(self.words))
        return replace(with_words, has_words=True) if with_words.loss < plain.loss else plain

    @torch.no_grad()
    def probe(self, vectors: Vectors) -> Judgement:
        data, test = self.data, self.test
        probe = LinearProbe(data, self._tensor(vectors.train))
        found = probe.on_all_rows()(self._tensor(vectors.test))
        outputs = [link(found).cpu().numpy() for link in data.labels.links()]
        return Judgement(
            probe.validation.nats(data),
            probe.validation.score(data).score,
            mean_score(as_peer(data.heads, outputs, test), outputs, test.y, weights=test.weights).score,
            probed=Probed(probe.layer, probe.validation, outputs),
        )

    def clearly_beats(self, one: Judgement, other: Judgement) -> bool:
        assert one.probed
        assert other.probed
        return one.probed.validation.beats(other.probed.validation, self.data)

    def is_far_behind(self, one: Judgement, whole: Judgement) -> bool:
        assert one.probed
        assert whole.probed
        return whole.probed.validation.beats(one.probed.validation, self.data, margin=_MANY_NATS)

    @torch.no_grad()
    def is_harmless(self, validation_vectors: Array, whole: Judgement) -> bool:
        assert whole.probed
        exact = whole.probed.validation
        rounded = exact._replace(outputs=self._head(whole)(self._tensor(validation_vectors), exact.rows))
        return not exact.beats(rounded, self.data, margin=_HARMLESS_NATS)

    def label_loss(self, whole: Judgement, count: int) -> Callable[[Tensor, Tensor], Tensor]:
        """The loss of the whole embedder's probe, so that a cut learns what the word scores miss."""
        head, labels = self._head(whole), self.data.labels
        others = self._tensor(self.whole.train).reshape(self.data.rows, count, -1)
        length = float(others.norm(dim=2).mean())  # a cut's vectors have length 1

        def loss(vectors: Tensor, places: Tensor) -> Tensor:
            """A row's other cells keep the whole embedder's vectors."""
            rows = places // count
            is_own = (places % count)[:, None] == torch.arange(count, device=places.device)
            features = torch.where(is_own[..., None], vectors[:, None] * length, others[rows]).flatten(1)
            return labels.nats(labels.row_losses(head(features, rows)[None], rows))[0]

        return loss

    def _head(self, whole: Judgement) -> Callable[[Tensor, Tensor], Tensor]:
        assert whole.probed
        layer = whole.probed.layer
        if self.words is None or not whole.has_words:
            return lambda vectors, rows: layer(vectors)
        words = self._tensor(self.words.train)
        return lambda vectors, rows: layer(torch.cat([vectors, words[rows]], dim=1))

    def _tensor(self, values: Array) -> Tensor:
        return torch.from_numpy(values).to(self.data.device)


class ByNeighbours(Judge):
    """Held-out rows search the other training rows, and should find what the whole embedder finds."""

    def __call__(self, vectors: Vectors) -> Judgement:
        score = self._recall(self.whole.train[self.validates], vectors.train[self.validates], vectors.train)
        return Judgement(1 - score, score, self._recall(self.whole.test, vectors.test, vectors.train))

    def is_harmless(self, validation_vectors: Array, whole: Judgement) -> bool:
        recall = self._recall(self.whole.train[self.validates], validation_vectors, self.whole.train)
        return recall >= 1 - _HARMLESS_RECALL

    def is_far_behind(self, one: Judgement, whole: Judgement) -> bool:
        return one.score < _POOR_RECALL

    def _recall(self, whole_queries: Array, queries: Array, train: Array) -> float:
        searched = np.flatnonzero(~self.validates)[:_MAX_SEARCHED]
        some = slice(None, None, 1 + len(queries) // MAX_QUERIES)
        truth = Recall(self.data.inputs, whole_queries[some], self.whole.train[searched])
        return truth.of_codes(unit(queries[some]), unit(train[searched])).recall.score
