"""The rows of a compress job, prepared once, from which any number of compressors are trained."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from dropneck_training.bottlenecks.channel import Channel
from dropneck_training.compression.compressor import Compressor
from dropneck_training.data import Dataset, folds
from dropneck_training.extractors import extractor_for
from dropneck_training.networks.apply import in_chunks
from dropneck_training.networks.scaler import rows_that_fit
from dropneck_training.networks.space import search_space
from dropneck_training.objectives import labelled_objective
from dropneck_training.objectives.examples import Examples
from dropneck_training.objectives.goal import Goal
from dropneck_training.objectives.predict import Predict
from dropneck_training.objectives.similarity import Neighbourhoods, Similarity

_MOST_ROWS_WITHOUT_LABELS = 30_000  # finding every row's neighbours is quadratic
_MOST_VALIDATION_ROWS = 3000


class Workshop:
    def __init__(
        self,
        dataset: Dataset,
        seed: int,
        device: torch.device,
        module: nn.Module | None = None,
        freeze: bool = False,
    ) -> None:
        self.dataset, self.device = dataset, device
        most = rows_that_fit(dataset.inputs)
        self.part = part = dataset.train.sample(
            most if dataset.target else min(most, _MOST_ROWS_WITHOUT_LABELS), seed
        )
        raw = part.tensor()
        self.extractor = extractor_for(dataset, raw, module, freeze)
        fold = folds(part, max(5 if len(part) < 2000 else 10, len(part) // _MOST_VALIDATION_ROWS), seed)
        held_out = torch.tensor(fold == 0, device=device)
        features = in_chunks(self.extractor.front, torch.from_numpy(raw)).to(device)
        self.features = features.shape[1]
        self.can_regularise = dataset.target is not None and self.extractor.takes_noise
        if dataset.target:
            self._goal = self._prediction(features, held_out)
        else:
            places = (
                features
                if module is None
                else in_chunks(search_space(dataset.inputs, raw), torch.from_numpy(raw))
            )
            rows = Neighbourhoods(features, places.to(device), held_out)
            self._goal = lambda regularised: Similarity(rows)

    def compressor(self, channel: Channel, regularised: bool = False) -> Compressor:
        return Compressor(self.extractor, channel, self._goal(regularised), self.device)

    def _prediction(self, features: Tensor, held_out: Tensor) -> Callable[[bool], Goal]:
        objective = labelled_objective(self.dataset)
        targets = objective.targets(np.asarray(self.part.y)).to(self.device)
        train, validation = (Examples(features[rows], targets[rows]) for rows in (~held_out, held_out))
        size = min(self.extractor.batch, max(32, len(train.targets)))
        return lambda regularised: Predict(objective, train, validation, size, regularised)
