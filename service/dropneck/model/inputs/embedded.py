"""What the blocks of texts and of pictures share."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue

from dropneck.errors import RowError
from dropneck.model.codes import Distance
from dropneck.model.columns import Column
from dropneck.model.embedder import Embedder
from dropneck.model.inputs.block import Block
from dropneck.model.inputs.rows import Layout
from dropneck.model.inputs.vector import VectorBlock


class EmbeddedBlock(Block):
    """One column whose cells an embedder turns into vectors. `read` gives (rows, 1) of objects.

    If the cell is all that a row holds, the row may be the bare cell.
    """

    has_one_unit: ClassVar[bool] = True

    name: str
    vector: VectorBlock
    """What the embedder gives."""

    @property
    @abstractmethod
    def embedded_by(self) -> Embedder: ...

    def example_alone(self) -> JsonValue:
        return self.kept[0].example

    @property
    def features(self) -> tuple[Column, ...]:
        return self.vector.features

    @property
    def width(self) -> int:
        return self.vector.width

    @property
    def distance(self) -> Distance:
        return self.embedded_by.distance

    def read_array(self, array: NDArray[Any], layout: Layout) -> NDArray[Any]:
        if not array.ndim:
            raise RowError(f"expected a list of rows, got one {self.kind}; put it in a list")
        if array.dtype.kind in "fiub":
            raise RowError(f"this model takes {self.kind}s, not an array of numbers", 0)
        return self.read_cells(
            [[self.pick(row, index, layout)[0] for index, row in enumerate(array.tolist())]]
        )

    def pick(self, row: object, index: int, layout: Layout) -> Sequence[Any]:
        if layout.names == (self.name,) and not isinstance(row, Mapping):
            if not isinstance(row, list | tuple | np.ndarray) or getattr(row, "ndim", 1) > 1:
                return [row]
            if len(row) != 1:
                raise RowError(f"this model takes a {self.kind}, not a list of {len(row)} values", index)
        return super().pick(row, index, layout)
