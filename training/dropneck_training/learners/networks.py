"""Small networks that each leave out one fold. They compare sets of columns, and can be a model's heads."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from dropneck.model.inputs import Array
from dropneck_training.learners.validation import OutOfFold, validation_rows
from dropneck_training.network_sizes import for_comparing
from dropneck_training.nn.fitting import Learner, Settings, fit
from dropneck_training.nn.layers import BatchedMLP, Mean
from dropneck_training.training_data import Columns, Folds, TrainingData


class Ensemble(Learner):
    """Member m reads the columns `sets[m]`, and keeps the weights that did best on its validation rows."""

    def __init__(self, data: TrainingData, sets: Sequence[Columns], folds: Folds, settings: Settings) -> None:
        super().__init__()
        self.data, self.settings = data, settings
        encoder, self.features, reads = data.encoded_sets(sets, settings.bins)
        # The tuple hides the encoder from `state_dict`, whose tensors must all have an axis of members.
        self._encoder = (encoder,)
        self.reads = None if reads.all() else reads
        sizes = [encoder.width, *settings.hidden, data.labels.width]
        self.network = BatchedMLP(len(sets), sizes, settings.dropout).to(data.device)
        self._batches = data.labels.batches(self.features, folds.trains, settings)
        rows = validation_rows(data, folds)
        padded = nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-1)
        self._validation, self._is_row = padded.clamp(min=0), padded >= 0

    def forward(self, features: Tensor) -> Tensor:
        outputs: Tensor = self.network(features if self.reads is None else features * self.reads)
        return outputs

    def loss(self, progress: float) -> Tensor:
        self.network.dropout = self.settings.dropout if progress < self.settings.dropout_until else 0.0
        batch = next(self._batches)
        return batch.loss(self(batch.features)).sum()

    @torch.no_grad()
    def validation_loss(self) -> Tensor:
        labels, chunks = self.data.labels, torch.split(self._validation, 256, dim=1)
        losses = torch.cat([labels.row_losses(self(self.features[rows]), rows) for rows in chunks], dim=1)
        return labels.nats(losses, self._is_row)

    def learn(self, stage: str) -> Self:
        fit(self, self.settings, stage)
        return self

    @torch.no_grad()
    def out_of_fold(self) -> OutOfFold:
        outputs = torch.cat(
            [self(self.features[rows]) for rows in torch.split(self._validation, 256, dim=1)], dim=1
        )
        return OutOfFold(outputs[self._is_row], self._validation[self._is_row])

    def served(self) -> nn.Module:
        """From the scaled columns to the mean of the members' outputs."""
        return nn.Sequential(*self._encoder, self.network, Mean()).cpu()


def compared(data: TrainingData, candidates: Sequence[Columns], folds: Folds) -> dict[Columns, OutOfFold]:
    """For each set of columns, the out-of-fold outputs of quick networks. All sets train as one ensemble."""
    sets = [each for each in candidates for _ in range(len(folds))]
    settings = for_comparing(data, len(sets[0]), len(sets))
    repeated = Folds(folds.trains.repeat(len(candidates), 1), folds.validates.repeat(len(candidates), 1))
    found = Ensemble(data, sets, repeated, settings).learn("Comparing candidates").out_of_fold()
    return dict(zip(candidates, found.parts(len(candidates)), strict=True))


def quick_outputs(data: TrainingData, rows: Array, effort: float = 1.0) -> list[NDArray[Any]]:
    """Train a quick ensemble on all of the data's columns, and return each head's answers for raw `rows`."""
    sets, settings = [tuple(range(data.columns))] * 2, for_comparing(data, data.columns, 2, effort)
    ensemble = Ensemble(data, sets, data.random_folds(2, 0.2), settings).learn("Comparing with other choices")
    return data.predictions(ensemble.served(), rows)
