"""Several inputs in one row: a table's columns, texts, pictures, and columns of vectors."""

from collections.abc import Mapping, Sequence
from functools import cached_property, reduce
from itertools import groupby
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
from dropneck_training.data.copies import joined_groups
from dropneck_training.data.description import VisibleRows
from dropneck_training.data.embedded import EmbeddedSchema
from dropneck_training.data.pictures import PictureSchema
from dropneck_training.data.schema import ArraySchema, Schema, TableSchema
from dropneck_training.data.splits import Split


class JoinedSchema(Schema):
    """The features are the table's, then each text's and picture's embedding, and then each vector."""

    def __init__(
        self,
        table: TableSchema,
        embedded: Sequence[EmbeddedSchema],
        vectors: Sequence[Field],
        names: tuple[str, ...],
    ) -> None:
        self._table, self._embedded, self._names = table, embedded, names
        self._vectors = {each.name: ArraySchema(each.matrix(), each.origin) for each in vectors}

    @cached_property
    def values(self) -> NDArray[Any]:
        """Each text or picture is numbered like a category, so a shared job title alone makes no copy."""
        numbers = (_numbered(each.column_cells[:, 0]) for each in self._embedded)
        return np.column_stack(
            [self._table.values, *numbers, *(each.values for each in self._vectors.values())]
        )

    @property
    def cells(self) -> Mapping[str, NDArray[Any]]:
        by_kind = groupby(self._embedded, lambda each: each.kind)
        return {kind: np.hstack([each.column_cells for each in own]) for kind, own in by_kind}

    def copies(self, rows: Split) -> Positions | None:
        """Rows that share a picture are copies too, since a model could memorise their labels by it."""
        pictures = (each.copies(rows) for each in self._embedded if isinstance(each, PictureSchema))
        return reduce(joined_groups, pictures, super().copies(rows))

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
        for each in self._embedded:
            blocks += each.describe(train)[0].blocks
        for name, schema in self._vectors.items():
            vector = schema.block(train.rows)
            blocks.append(VectorColumnBlock(name=name, vector=vector, dtype=vector.dtype))
        inputs = Inputs(blocks=tuple(blocks), columns=self._names)
        stores += [each.values for each in (*self._embedded, *self._vectors.values())]
        return inputs, np.hstack(stores, dtype=inputs.dtype), notes

    def read_test(self, inputs: Inputs, rows: Rows, origin: Origin, findings: list[Finding]) -> NDArray[Any]:
        with origin.located():
            parts = parts_of(inputs.read(rows), len(inputs.blocks))
        embedded = {each.embedder.column: each for each in self._embedded}
        features = [
            embedded[block.name].embed_test(part, origin, findings) if block.name in embedded else part
            for block, part in zip(inputs.blocks, parts, strict=True)
        ]
        return np.hstack(features, dtype=inputs.dtype)


def _numbered(cells: NDArray[Any]) -> list[int]:
    numbers = dict[object, int]()
    return [numbers.setdefault(cell, len(numbers)) for cell in cells]


def check_summaries(summarised: Sequence[str]) -> None:
    if len(summarised) > MAX_SUMMARIES:
        raise DataError(
            f"a model reads at most {MAX_SUMMARIES} texts, pictures and vectors, not {len(summarised)}"
        )
