"""An embedder in the form that is served, which also embeds the training texts."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from dropneck.cores import usable_cores
from dropneck.model import Runtime
from dropneck.model.embedder import Embedder
from dropneck.model.folder import ModelFiles
from dropneck.model.inputs import Array, Notice, TextBlock, VectorBlock
from dropneck.model.inputs.batches import BATCH_COST, batches
from dropneck.model.inputs.text import Embedding
from dropneck_training.progress import report_progress


@dataclass(frozen=True)
class FrozenEmbedder:
    column: str
    """The one that holds the texts."""
    record: Embedder
    files: Mapping[str, bytes]

    @classmethod
    def of(cls, model: Runtime) -> Self | None:
        for block in model.inputs.blocks:
            if record := block.embedded_by:
                return cls(str(block.name), record, {name: model.files[name] for name in record.files})
        return None

    def block(self, vector: VectorBlock) -> TextBlock:
        """`vector` describes what it made of the training texts."""
        return TextBlock(name=self.column, embedder=self.record, vector=vector)

    @cached_property
    def embedding(self) -> Embedding:
        return Embedding(self.column, self.record, ModelFiles(self.files), "cpu", 1)

    def embed(self, texts: NDArray[Any], stage: str) -> tuple[Array, list[Notice]]:
        """Of (rows, 1) texts. Those with the same tokens are embedded once."""
        report_progress(stage, 0)
        tokens, seen = self.embedding.measure(texts), dict[bytes, int]()
        firsts = [seen.setdefault(ids.tobytes(), row) for row, ids in enumerate(tokens["ids"][:, 0])]
        rows, copies = np.unique(firsts, return_inverse=True)
        distinct, vectors = tokens[rows], []
        parts = [distinct[part] for part in batches(self.embedding.costs(distinct), len(rows), BATCH_COST)]
        with ThreadPoolExecutor(usable_cores()) as pool:
            for found in pool.map(self.embedding.prepare, parts):
                vectors.append(found)
                report_progress(stage, len(vectors) / len(parts))
        return np.concatenate(vectors)[copies], self.embedding.notices(tokens)
