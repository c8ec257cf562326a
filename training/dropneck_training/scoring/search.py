"""How well codes serve a search for nearest neighbours."""

from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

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
        self.places = places = [
            in_chunks(space, torch.from_numpy(rows)).numpy() for rows in (queries, collection)
        ]
        self.truth = self._nearest(places[0], places[1])

    @classmethod
    def of(cls, dataset: Dataset, seed: int) -> Self:
        """Test rows query training rows."""
        most = max(1000, min(MOST_SEARCHED, _MOST_CELLS // len(dataset.inputs.kept)))
        queries, collection = (
            dataset.test.sample(min(most, MOST_QUERIES), seed),
            dataset.train.sample(most, seed),
        )
        return cls(dataset.inputs, queries.tensor(), collection.tensor())

    def recall(self, queries: NDArray[Any], collection: NDArray[Any], hamming: bool = False) -> float:
        """recall@10 of any codes for the two sets of rows."""
        return overlap(self._nearest(queries, collection, hamming), self.truth)

    def recall_of(self, model: Model, bytes: int | None = None) -> float:
        def codes(rows: Tensor) -> NDArray[Any]:
            pieces = np.array_split(rows, 1 + len(rows) // 1024)
            return np.concatenate([model.run_encoder(piece, "float", bytes) for piece in pieces])

        return self.recall(
            codes(self.queries), codes(self.collection), model.manifest.code.metric == "hamming"
        )

    def _nearest(
        self, queries: NDArray[Any], collection: NDArray[Any], hamming: bool = False
    ) -> torch.Tensor:
        count = min(NEIGHBOURS, len(collection))
        return nearest(torch.from_numpy(queries), torch.from_numpy(collection), count, hamming)
