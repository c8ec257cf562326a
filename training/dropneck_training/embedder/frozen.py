"""An embedder in the form that is served, which also embeds the training texts."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from dropneck.cores import usable_cores
from dropneck.model import Runtime
from dropneck.model.inputs import Array, Embedder, Notice
from dropneck.model.manifest import EMBEDDER, TOKENIZER
from dropneck.model.session import Session
from dropneck.model.text import Embedding, batches
from dropneck_training.progress import report_progress


@dataclass(frozen=True)
class FrozenEmbedder:
    record: Embedder
    files: Mapping[str, bytes]

    @classmethod
    def of(cls, model: Runtime) -> Self | None:
        record = model.manifest.inputs.embedder
        return cls(record, {name: model.files[name] for name in record.files}) if record else None

    def changed(self, **fields: Any) -> Self:
        return replace(self, record=self.record.model_copy(update=fields))

    @cached_property
    def embedding(self) -> Embedding:
        return Embedding(self.record, self.files[TOKENIZER], Session(self.files[EMBEDDER], "cpu", 1))

    def embed(self, texts: NDArray[Any], stage: str) -> tuple[Array, list[Notice]]:
        """Of (rows, 1) texts. Those with the same tokens are embedded once."""
        report_progress(stage, 0)
        tokens, seen = self.embedding.tokenise(texts), dict[bytes, int]()
        firsts = [seen.setdefault(ids.tobytes(), row) for row, ids in enumerate(tokens["ids"][:, 0])]
        rows, copies = np.unique(firsts, return_inverse=True)
        parts, vectors = [tokens[rows[part]] for part in batches(tokens[rows], len(rows))], []
        with ThreadPoolExecutor(usable_cores()) as pool:
            for found in pool.map(self.embedding.embed, parts):
                vectors.append(found)
                report_progress(stage, len(vectors) / len(parts))
        return np.concatenate(vectors)[copies], self.embedding.notices(tokens)
