"""Several inputs in one row: a table's columns, texts, and columns of vectors."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dropneck.arrays import Floats, Positions
from dropneck.errors import DataError
from dropneck.io import Origin
from dropneck.io.field import Field
from dropneck.model.findings import Finding
from dropneck.model.folder import MAX_SUMMARIES
from dropneck.model.inputs import Inputs, Rows, VectorColumnBlock, parts_of
from dropneck_training.data.description import VisibleRows
from dropneck_training.data.schema import ArraySchema, Schema, TableSchema
from dropneck_training.data.text import TextSchema


class JoinedSchema(Schema):
    """The features are the table's, then each text's embedding, and then each vector."""

    def __init__(
        self,
        table: TableSchema,
        texts: Sequence[TextSchema],
        vectors: Sequence[Field],
        names: tuple[str, ...],
    ) -> None:
        self._table, self._texts, self._names = table, texts, names
        self._vectors = {each.name: ArraySchema(each.matrix(), each.origin, None, None) for each in vectors}

    @cached_property
    def values(self) -> NDArray[Any]:
        """A text counts as a category, so that rows which share a job title by chance are no copies."""
        texts = (np.unique(each.texts, return_inverse=True)[1].reshape(-1, 1) for each in self._texts)
        return np.hstack([self._table.values, *texts, *(each.values for each in self._vectors.values())])

    @property
    def texts(self) -> NDArray[Any] | None:
        return np.hstack([each.texts for each in self._texts]) if self._texts else None

    @property
    def stamps(self) -> Mapping[str, int]:
        return self._table.stamps

    def identifier(self, rows: Positions, targets: Floats) -> Field | None:
        return self._table.identifier(rows, targets)

    def date(self, rows: Positions, y: Floats) -> tuple[str, Floats] | None:
        return self._table.date(rows, y)

    def describe(self, train: VisibleRows) -> tuple[Inputs, NDArray[Any], list[Finding]]:
        table, notes = self._table.usable(train)
        blocks, stores = ([*table[0].blocks], [table[1]]) if table else ([], [])
        for text in self._texts:
            blocks += text.describe(train)[0].blocks
        for name, schema in self._vectors.items():
            vector = schema.block(train.rows)
            blocks.append(VectorColumnBlock(name=name, vector=vector, dtype=vector.dtype))
        inputs = Inputs(blocks=tuple(blocks), columns=self._names)
        stores += [each.values for each in (*self._texts, *self._vectors.values())]
        return inputs, np.hstack(stores, dtype=inputs.dtype), notes

    def read_test(self, inputs: Inputs, rows: Rows, origin: Origin, findings: list[Finding]) -> NDArray[Any]:
        with origin.located():
            parts = parts_of(inputs.read(rows), len(inputs.blocks))
        texts = {each.embedder.column: each for each in self._texts}
        features = [
            texts[block.name].embedded(part, origin, findings) if block.name in texts else part
            for block, part in zip(inputs.blocks, parts, strict=True)
        ]
        return np.hstack(features, dtype=inputs.dtype)


def check_summaries(summarised: Sequence[str]) -> None:
    if len(summarised) > MAX_SUMMARIES:
        raise DataError(
            f"a model reads at most {MAX_SUMMARIES} texts and vectors, and these are {len(summarised)}"
        )
