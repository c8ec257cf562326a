"""An embedder in the form that is served, which also embeds the training rows."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Generic, Self, TypeVar

import numpy as np

from dropneck.cores import usable_cores
from dropneck.model.embedder import Embedder, TextEmbedder, TokenIds
from dropneck.model.folder import WORDS, ModelFiles, digest
from dropneck.model.inputs import Array, PictureBlock, TextBlock, VectorBlock
from dropneck.model.inputs.batches import batches
from dropneck.model.inputs.block import Preparer
from dropneck.model.inputs.text import Embedding
from dropneck_training.progress import report_progress

_SELF_TEST_VALUES = 64
_TOKENS_A_TASK = 4096


R = TypeVar("R", bound=Embedder)


@dataclass(frozen=True)
class FrozenEmbedder(ABC, Generic[R]):
    column: str
    """The column of texts or of pictures."""
    record: R
    files: Mapping[str, bytes]
    source: Any = None
    """The torch model that it comes from, if that is at hand."""

    @classmethod
    def of(cls, column: str, record: R, files: Mapping[str, bytes]) -> Self:
        """Load the embedder from a model's `files`, without any word scores."""
        own = {name: files[name] for name in record.files}
        return cls(column, record, own).with_files({record.words_file or WORDS: None})

    @abstractmethod
    def block(self, vector: VectorBlock) -> TextBlock | PictureBlock:
        """The manifest's input block. `vector` describes the embeddings of the training rows."""

    @abstractmethod
    def opened(self) -> Preparer:
        """Open it for inference on one core, as a server would."""

    def expecting(self, vector: Array) -> Self:
        """A copy whose self-test expects this `vector` for the example input."""
        return replace(self, record=self.record.changed(self_test=tuple(vector[:_SELF_TEST_VALUES].tolist())))

    def with_files(self, files: Mapping[str, bytes | None], **fields: Any) -> Self:
        """A copy with these `files` added or replaced, and these `fields` changed. `None` removes a file."""
        kept = {name: content for name, content in {**self.files, **files}.items() if content is not None}
        hashes = {name: digest(content) for name, content in kept.items()}
        return replace(self, record=self.record.changed(files=hashes, **fields), files=kept)


@dataclass(frozen=True)
class FrozenText(FrozenEmbedder[TextEmbedder]):
    """Its `source` is the sentence-transformers model, if the graph is a plain export of that."""

    def block(self, vector: VectorBlock) -> TextBlock:
        return TextBlock(name=self.column, embedder=self.record, vector=vector)

    def opened(self) -> Embedding:
        return self.embedding

    @cached_property
    def embedding(self) -> Embedding:
        return Embedding(self.column, self.record, ModelFiles(self.files), "cpu", 1)

    def embed(self, texts: TokenIds, stage: str, device: str = "cpu", is_query: bool = False) -> Array:
        """The vectors, without word scores. Texts with the same tokens are embedded once.

        If `texts` has several columns, a row's vectors stand side by side.

        A GPU runs the `source`, since training does not need onnxruntime's build for it.
        """
        if texts.ndim > 1:
            return self.embed(texts.ravel(), stage, device, is_query).reshape(len(texts), -1)
        report_progress(stage, 0)
        seen = dict[bytes, int]()
        firsts = [seen.setdefault(ids.tobytes(), row) for row, ids in enumerate(texts)]
        rows, copies = np.unique(firsts, return_inverse=True)
        distinct = texts[rows]
        if device == "cpu" or self.source is None:
            return self._on_all_cores(distinct, stage, is_query)[copies]
        from dropneck_training.embedders.padding import Whole, embedded  # reading data does not import torch

        network, unpooled = deepcopy(Whole(self.source)).to(device), self.record.prompt_for(is_query).unpooled
        return np.asarray(embedded(network, distinct, unpooled, device, stage).numpy()[copies])

    def _on_all_cores(self, texts: TokenIds, stage: str, is_query: bool) -> Array:
        lengths, vectors = np.fromiter(map(len, texts), np.int64, len(texts)), []
        parts = [texts[rows] for rows in batches(lengths, len(texts), _TOKENS_A_TASK)]
        with ThreadPoolExecutor(usable_cores()) as pool:
            for found in pool.map(partial(self.embedding.embed, is_query=is_query), parts):
                vectors.append(found)
                report_progress(stage, len(vectors) / len(parts))
        return np.concatenate(vectors)
