"""How well codes serve a search for nearest neighbours."""

from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from dropneck.model import Model
from dropneck.model.inputs import Inputs, Tensor
from dropneck_training.data import Dataset
from dropneck_training.networks.apply import in_chunks
from dropneck_training.networks.space import search_space
from dropneck_training.scoring.neighbours import NEIGHBOURS, nearest, overlap

MOST_QUERIES = 3000
MOST_SEARCHED = 20_000
_MOST_CELLS = 16_000_000


class Search:
    """Rows that query a collection, and the ten nearest to each under the full rows."""

    def __init__(self, inputs: Inputs, queries: Tensor, collection: Tensor) -> None:
        self.queries, self.collection = queries, collection
        space = search_space(inputs, collection)
        self.places = tuple(
            in_chunks(space, torch.from_numpy(rows)).numpy() for rows in (queries, collection)
        )
        self.truth = self._nearest(*self.places)

    @classmethod
    def of(cls, dataset: Dataset, seed: int) -> Self:
        """Test rows query training rows."""
        most = max(1000, min(MOST_SEARCHED, _MOST_CELLS // len(dataset.inputs.kept)))
        queries, collection = (
            dataset.test.sample(min(most, MOST_QUERIES), seed),
            dataset.train.sample(most, seed),
        )
        return cls(dataset.inputs, queries.tensor(), collection.tensor())

    def recall(self, queries: NDArray[Any], collection: NDArray[Any]) -> float:
        """recall@10 of any two sets of codes, under Euclidean distance."""
        return overlap(self._nearest(queries, collection), self.truth)

    def recall_of(self, model: Model, bytes: int | None = None) -> float:
        return self.recall(*(euclidean(model, rows, bytes) for rows in (self.queries, self.collection)))

    def _nearest(self, queries: NDArray[Any], collection: NDArray[Any]) -> torch.Tensor:
        return nearest(
            torch.from_numpy(queries), torch.from_numpy(collection), min(NEIGHBOURS, len(collection))
        )


def euclidean(model: Model, rows: Tensor, bytes: int | None = None) -> NDArray[Any]:
    """Codes in a form whose Euclidean distances order rows as the model's own metric does."""
    codes = np.concatenate(
        [model.run_encoder(rows[at : at + 1024], "float", bytes) for at in range(0, len(rows), 1024)]
    )
    code = model.manifest.code
    if code.metric != "hamming":
        return codes
    return functional.one_hot(torch.tensor(codes).long() - 1, 2**code.bits).flatten(1).float().numpy()
