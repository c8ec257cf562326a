"""Small networks that each leave out one fold. They compare sets of columns, and become a model's heads."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from dropneck.evaluation.metrics import Estimate
from dropneck.model.codes import FloatCode
from dropneck.model.heads import AnyHead
from dropneck.model.preprocessing import Array
from dropneck_training.nn.features import FeatureEncoder
from dropneck_training.nn.fitting import Learner, Settings, fit
from dropneck_training.nn.graph import Networks
from dropneck_training.nn.layers import BatchedMLP, Mean, in_chunks
from dropneck_training.search.settings import between, for_comparing, for_heads
from dropneck_training.search.training_data import MAX_VALIDATION_ROWS, Columns, TrainingData

_MAX_VALIDATION_OUTPUTS = 3_000_000  # rows × outputs; more would take longer than the training
_MAX_OUTPUTS = 5000  # members × outputs; with thousands of classes, one long training beats five short ones


class Ensemble(Learner):
    """Member m reads the columns `sets[m]`, and stops by its loss on the rows `held_out[m]`."""

    def __init__(
        self, data: TrainingData, sets: Sequence[Columns], held_out: Tensor, settings: Settings
    ) -> None:
        super().__init__()
        self.data, self.settings = data, settings
        columns = sorted(set().union(*sets))
        encoder, self.features = data.encoded(columns, settings.bins)
        self._encoder = (encoder,)  # in a tuple, to keep it out of the state that is saved member by member
        reads = torch.tensor([[column in each for column in columns] for each in map(set, sets)])
        self.reads = None if reads.all() else reads.to(data.device)[:, None, encoder.owner].float()
        sizes = [encoder.width, *settings.hidden, data.labels.width]
        self.network = BatchedMLP(len(sets), sizes, settings.dropout).to(data.device)
        self._batches = data.labels.batches(self.features, ~held_out, settings)
        rows = [mask.nonzero()[:, 0] for mask in held_out]
        most = min(MAX_VALIDATION_ROWS, _MAX_VALIDATION_OUTPUTS // data.labels.width)
        rows = [each[:: 1 + (len(each) - 1) // most] for each in rows]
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

    def cross_validated(self) -> Estimate:
        """The main score, each row being answered by the member that left it out."""
        return self.data.labels.score(*self.out_of_fold())

    @torch.no_grad()
    def out_of_fold(self) -> tuple[Tensor, Tensor]:
        """Each member's outputs for the rows that it left out, and those rows."""
        outputs = torch.cat(
            [self(self.features[rows]) for rows in torch.split(self._validation, 256, dim=1)], dim=1
        )
        return outputs[self._is_row], self._validation[self._is_row]

    @property
    def encoder(self) -> FeatureEncoder:
        return self._encoder[0]

    def served(self) -> list[nn.Module]:
        """For each head, the mean of the members' answers, from the scaled columns."""
        shared = nn.Sequential(self.encoder, self.network).cpu()
        return [nn.Sequential(shared, link, Mean()) for link in self.data.labels.links()]


def fit_heads(data: TrainingData) -> Networks:
    """A model whose code is its scaled columns."""
    members = max(1, min(round(between(data, 5, 6)), _MAX_OUTPUTS // data.labels.width))
    folds = data.held_out(members, min(0.2, MAX_VALIDATION_ROWS / data.rows))
    ensemble = Ensemble(data, [tuple(range(data.columns))] * members, folds, for_heads(data, members))
    outputs, rows = ensemble.learn("Fitting the heads").out_of_fold()
    held_out = data.answers(rows, data.scaled[rows], outputs)
    heads: dict[AnyHead, nn.Module] = {
        head: loss.extrapolating(module, data.scaler, ensemble.encoder, data.scaled)
        for head, loss, module in zip(data.heads, data.losses, ensemble.served(), strict=True)
    }
    return Networks(data.inputs, FloatCode.of(data.columns), data.scaler, heads=heads, held_out=held_out)


def best_of(data: TrainingData, candidates: Sequence[Columns]) -> Columns:
    """The set with the lowest three-fold loss."""
    candidates = list(dict.fromkeys(candidates))
    if len(candidates) == 1:
        return candidates[0]
    sets = [each for each in candidates for _ in range(3)]
    held_out = data.held_out(3).repeat(len(candidates), 1)
    ensemble = Ensemble(data, sets, held_out, for_comparing(data, len(sets[0]), len(sets)))
    losses = ensemble.learn("Comparing candidates").validation_loss()
    return candidates[int(losses.view(-1, 3).mean(dim=1).argmin())]


def quick_outputs(data: TrainingData, rows: Array, effort: float = 1.0) -> list[NDArray[Any]]:
    """What each head of a quick ensemble on all of the data's columns answers for other raw rows."""
    sets, settings = [tuple(range(data.columns))] * 2, for_comparing(data, data.columns, 2, effort)
    heads = (
        Ensemble(data, sets, data.held_out(2, 0.2), settings).learn("Comparing with other choices").served()
    )
    return [in_chunks(nn.Sequential(data.scaler, head), torch.from_numpy(rows)).numpy() for head in heads]
