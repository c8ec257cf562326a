"""The block of a column of vectors that stands beside other columns."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue

from dropneck.errors import RowError
from dropneck.model.columns import Cells, Column, NumberColumn, VectorColumn
from dropneck.model.inputs.block import Block, columns_of
from dropneck.model.inputs.columns import ColumnsBlock
from dropneck.model.inputs.notices import Drift, Notice
from dropneck.model.inputs.rows import Array, Layout
from dropneck.model.inputs.vector import VectorBlock


class VectorColumnBlock(Block):
    """A row holds the whole vector in one cell. Its values have no names of their own."""

    kind: Literal["vector column"] = "vector column"
    name: str
    vector: VectorBlock

    @property
    def kept(self) -> tuple[Column, ...]:
        return (VectorColumn(name=self.name, size=self.vector.size),)

    def example(self) -> dict[str, JsonValue]:
        return {self.name: self.vector.example_alone()}

    @property
    def features(self) -> tuple[Column, ...]:
        return self.vector.features

    @property
    def numbered(self) -> Block:
        values = (
            NumberColumn(name=f"{self.name}[{at}]", low=0, high=0, typical=0) for at in range(self.width)
        )
        return _Values(columns=tuple(values), dtype=self.dtype)

    def read_table(self, table: Mapping[str, Cells]) -> NDArray[Any]:
        return self.read_cells(columns_of(table, self.kept_names))

    def read_cells(self, cells: Sequence[Cells]) -> Array:
        (vectors,) = cells
        try:
            if isinstance(vectors, np.ndarray) and vectors.shape[1:] == self.vector.shape:
                return self.vector.read_array(vectors, self._layout)
            return self._named.read_table({self.name: vectors})
        except RowError as error:
            raise RowError(error.problem, error.row, self.name) from None

    def notices(self, part: Array) -> list[Notice]:
        return [notice.changed(column=self.name) for notice in self.vector.notices(part)]

    def drift(self, part: Array) -> Drift:
        return Drift(outside=round(self.vector.drift(part).outside / self.width))

    @cached_property
    def _named(self) -> VectorBlock:
        return self.vector.changed(name=self.name)

    @cached_property
    def _layout(self) -> Layout:
        return Layout(self.vector.names, is_named_by_caller=False)


class _Values(ColumnsBlock):
    """The vector's values, each sent in a cell of its own."""

    takes_missing: ClassVar[bool] = False
