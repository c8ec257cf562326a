"""A model's input, as a list of blocks. Each kind of block has a file here, and `block` says what one is."""

import operator
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, JsonValue, model_validator

from dropneck.errors import RowError
from dropneck.model.codes import Distance
from dropneck.model.columns import Column, type_name
from dropneck.model.embedder import Embedder, TextEmbedder
from dropneck.model.inputs.block import Block
from dropneck.model.inputs.columns import ColumnsBlock
from dropneck.model.inputs.notices import Drift, FarColumn, Notice
from dropneck.model.inputs.numbers import Precision
from dropneck.model.inputs.picture import PictureBlock
from dropneck.model.inputs.rows import EMPTY, Array, Layout, Rows
from dropneck.model.inputs.summary import Summary
from dropneck.model.inputs.text import TextBlock
from dropneck.model.inputs.vector import Ranges, VectorBlock
from dropneck.model.inputs.vector_column import VectorColumnBlock
from dropneck.model.inputs.window import WindowBlock
from dropneck.model.record import Record, is_none
from dropneck.model.shapley import MAX_COLUMNS

__all__ = [
    "EMPTY",
    "Array",
    "ColumnsBlock",
    "Drift",
    "Inputs",
    "Notice",
    "PictureBlock",
    "Ranges",
    "Rows",
    "Summary",
    "TextBlock",
    "VectorBlock",
    "VectorColumnBlock",
    "WindowBlock",
    "joined",
    "parts_of",
]

AnyBlock = Annotated[
    ColumnsBlock | VectorBlock | TextBlock | PictureBlock | VectorColumnBlock | WindowBlock,
    Field(discriminator="kind"),
]


class Inputs(Record):
    """What a user sends (`names`, `kept`, `read`), and what the encoder reads (`features`, `dtype`)."""

    blocks: tuple[AnyBlock, ...] = Field(min_length=1)
    """The encoder reads their features in this order."""
    columns: tuple[str, ...] | None = Field(None, exclude_if=is_none)
    """For a table: every column of the training data but the targets, with those that no block reads."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.blocks) > 1 and len(set(self.kept_names)) < len(self.kept_names):
            raise ValueError("two blocks read a column of the same name")
        if self.columns is not None and not set(self.kept_names) <= set(self.columns):
            raise ValueError("a kept column is not among the input columns")
        return self

    # What a user sends.

    @cached_property
    def names(self) -> tuple[str, ...]:
        """What a list row holds, in order."""
        return self.columns or self._of_all("names")

    @cached_property
    def kept(self) -> tuple[Column, ...]:
        """The columns that the model reads."""
        return self._of_all("kept")

    @cached_property
    def kept_names(self) -> tuple[str, ...]:
        return self._of_all("kept_names")

    @property
    def kept_positions(self) -> list[int]:
        """Where each kept column stands in a list row."""
        return self._layout.positions(self.kept_names)

    @cached_property
    def keeps_all(self) -> bool:
        return self.kept_names == self.names

    @cached_property
    def is_numeric(self) -> bool:
        return all(block.is_numeric for block in self.blocks)

    @cached_property
    def array_shape(self) -> tuple[int, ...] | None:
        """If a whole row is one array of numbers, the shape of that."""
        return self.blocks[0].array_shape if len(self.blocks) == 1 and self.columns is None else None

    @property
    def nested_shape(self) -> tuple[int, ...] | None:
        """`array_shape` if it has several axes, in which case a row may also be sent as nested lists."""
        return self.array_shape if len(self.array_shape or ()) > 1 else None

    def row_shapes(self, columns: Sequence[str] | None = None) -> tuple[tuple[int, ...], ...]:
        """The shapes that a list row may have, the flat one first. It holds `columns`, or else all."""
        count, samples = len(self.names if columns is None else columns), self.blocks[0].samples
        nested = (samples, count) if samples > 1 else self.nested_shape if columns is None else None
        return ((count * samples,), nested) if nested else ((count,),)

    @cached_property
    def why_unexplained(self) -> str | None:
        """Why a prediction cannot be split among the kept columns, or `None` if it can."""
        if self.files or self.window:
            return "it reads a text, a picture, a vector in a column or a window, and not only plain columns"
        if self.width > MAX_COLUMNS:
            return f"it reads {self.width:,} columns, and at most {MAX_COLUMNS} are explained"
        return None

    @property
    def noun(self) -> str:
        """What a summary calls one of its columns."""
        return "channel" if self.window else "column"

    @property
    def window(self) -> WindowBlock | None:
        """The window block, if the model has one. It is then the only block."""
        return block if isinstance(block := self.blocks[0], WindowBlock) else None

    @cached_property
    def array_name(self) -> str | None:
        """If a row is one array that came from a column of vectors, the name of that column."""
        return self.blocks[0].name if self.array_shape else None

    @property
    def raw_bytes(self) -> int:
        """A row's size before encoding, at four bytes for each column, embedded value or sample."""
        dropped = (len(self.names) - len(self.kept_names)) * self.blocks[0].samples
        return 4 * (dropped + sum(block.width for block in self.blocks))

    def example(self) -> JsonValue:
        """A synthetic row, as a request would have it."""
        if len(self.blocks) == 1 and self.columns is None:
            return self.blocks[0].example_alone()
        return {name: cell for block in self.blocks for name, cell in block.example().items()}

    def read(self, rows: Rows, columns: Sequence[str] | None = None) -> NDArray[Any]:
        """The checked rows, for the `Preprocessor`. Training, files, Python and HTTP all read by this.

        A list row holds every input column in order, or else those that `columns` names. The cells of
        dropped columns are not looked at. An array that needs no change comes back without a copy.
        """
        if not isinstance(rows, np.ndarray | Mapping):
            if isinstance(rows, str | bytes) or not isinstance(rows, Sequence):
                raise RowError(f"expected a list of rows, got {type_name(rows)}")
            if not rows:
                raise RowError(EMPTY)
        layout = self._layout_of(columns)
        return joined([block.read(rows, layout) for block in self.blocks])

    @cached_property
    def numbered(self) -> Self:
        """The inputs for `cells=numbers`, where a client has applied `read` itself and sends the result."""
        blocks = tuple(block.numbered for block in self.blocks)
        has_same_cells = all(
            new.kept_names == old.kept_names for new, old in zip(blocks, self.blocks, strict=True)
        )
        return self.changed(blocks=blocks, columns=self.columns if has_same_cells else None)

    @cached_property
    def with_paths(self) -> Self:
        """The inputs of a Python program's own rows, in which a text may name a picture's file."""
        blocks = tuple(block.with_paths for block in self.blocks)
        return self if all(map(operator.is_, blocks, self.blocks)) else self.changed(blocks=blocks)

    def is_usual(self, array: NDArray[Any]) -> bool:
        """Whether `read` would return the array as it is, and no block would have a notice about it."""
        return self.array_shape is not None and self.blocks[0].is_usual(array)

    def explained(
        self, notices: list[Notice], rows: Rows, columns: Sequence[str] | None = None
    ) -> list[Notice]:
        """The notices of `rows`, with advice such as the nearest spelling of an unseen category."""
        for block in self.blocks if notices else ():
            notices = block.explained(notices, rows, self._layout_of(columns))
        return notices

    def parts(self, array: NDArray[Any]) -> Iterator[tuple[Block, NDArray[Any]]]:
        """Each block with its own part of the array that `read` gave."""
        return zip(self.blocks, parts_of(array, len(self.blocks)), strict=True)

    def far_columns(self, array: NDArray[Any]) -> list[FarColumn]:
        """The columns that hold values far outside their training range, in the array that `read` gave."""
        return [column for block, part in self.parts(array) for column in block.far_columns(part)]

    # What the encoder reads.

    @cached_property
    def features(self) -> tuple[Column, ...]:
        return self._of_all("given")

    @cached_property
    def feature_names(self) -> tuple[str, ...]:
        return tuple(feature.name for feature in self.features)

    @cached_property
    def owners(self) -> tuple[str, ...]:
        """For each feature, the column that it comes from."""
        return self._of_all("owners")

    @cached_property
    def width(self) -> int:
        return sum(block.given_width for block in self.blocks)

    @cached_property
    def dtype(self) -> Precision:
        return "float64" if any(block.dtype == "float64" for block in self.blocks) else "float32"

    @property
    def takes_missing(self) -> bool:
        return any(block.takes_missing for block in self.blocks)

    @property
    def has_one_unit(self) -> bool:
        """Whether all the features are the coordinates of one vector."""
        return len(self.blocks) == 1 and self.blocks[0].has_one_unit and self.blocks[0].summary is None

    @property
    def distance(self) -> Distance:
        """The distance by which codebooks compare rows, unless the user names another."""
        return self.blocks[0].distance if len(self.blocks) == 1 else "l2"

    @property
    def embedders(self) -> dict[str, Embedder]:
        """The embedders, by the kind of column that each reads. All columns of one kind share one."""
        return {block.kind: block.embedded_by for block in reversed(self.blocks) if block.embedded_by}

    @property
    def text_embedder(self) -> TextEmbedder | None:
        return next((block.embedder for block in self.blocks if isinstance(block, TextBlock)), None)

    def names_of(self, kind: str) -> list[str]:
        """The kept columns of one kind, such as `picture`."""
        if self.is_numeric and kind != "number":  # `kept` is slow to build for a wide array
            return []
        return [each.name for each in self.kept if each.kind == kind]

    @property
    def files(self) -> tuple[str, ...]:
        return self._of_all("files")

    def keeping(self, positions: Sequence[int]) -> Self:
        """The inputs of a model that reads only these features. A block that has none of them is left out."""
        starts, blocks = accumulate((block.given_width for block in self.blocks), initial=0), []
        for block, start in zip(self.blocks, starts, strict=False):
            if own := [at - start for at in positions if 0 <= at - start < block.given_width]:
                blocks.append(block.keeping(own))
        return self.changed(blocks=tuple(blocks))

    @cached_property
    def _layout(self) -> Layout:
        return Layout(self.names, is_named_by_caller=False)

    def _layout_of(self, columns: Sequence[str] | None) -> Layout:
        return self._layout if columns is None else Layout(columns, is_named_by_caller=True)

    def _of_all(self, attribute: str) -> tuple[Any, ...]:
        first, *others = (getattr(block, attribute) for block in self.blocks)
        return sum(others, first)  # type: ignore[no-any-return]


def joined(parts: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """The blocks' parts as one array that can be sliced and concatenated by row, whatever they hold.

    One part stays as it is. Several become the fields of (rows, 1) records.
    """
    if len(parts) == 1:
        return parts[0]
    if len(set(map(len, parts))) > 1:
        raise RowError("the columns differ in length")
    fields = [(str(at), part.dtype, part.shape[1:]) for at, part in enumerate(parts)]
    records = np.empty((len(parts[0]), 1), fields)
    for at, part in enumerate(parts):
        records[str(at)][:, 0] = part
    return records


def parts_of(array: NDArray[Any], blocks: int) -> list[NDArray[Any]]:
    """The reverse of `joined`."""
    return [array] if blocks == 1 else [array[str(at)][:, 0] for at in range(blocks)]
