"""What every kind of input block provides.

A block's part of a row goes through three steps:

1. `read` checks the cells, and gives an array with one entry a row. It must be cheap, and has no files.
2. `measure` does what it takes to know each row's cost, such as tokenising a text. It is called only if
   `has_costs` is true.
3. `prepare` gives the encoder's features, such as the text's embedding. It may be slow.

If the features are cheap to compute, `read` can give them at once, and the other two steps then do nothing.
`notices` sees only what `read` and `measure` kept of a row. `is_query` says that the rows are search queries,
which an embedder may read with another prompt.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, JsonValue

from dropneck.errors import OptionError, RowError
from dropneck.model.codes import Distance
from dropneck.model.columns import Cells, Column, type_name
from dropneck.model.embedder import Embedder
from dropneck.model.folder import ModelFiles
from dropneck.model.inputs.notices import Drift, FarColumn, Notice
from dropneck.model.inputs.numbers import Precision
from dropneck.model.inputs.rows import ABSENT, Array, Layout, Rows
from dropneck.model.inputs.summary import Summary
from dropneck.model.record import Record, is_none


class Preparer:
    """Steps 2 and 3. A block is its own preparer, unless it needs files: then `Block.open` makes one."""

    has_costs: ClassVar[bool] = False
    """Whether `prepare` is slow, so that rows must be measured before they are scheduled."""

    def measure(self, part: NDArray[Any], is_query: bool) -> NDArray[Any]:
        """Add what decides each row's cost to the array from `read`. The methods below take the result."""
        return part

    def costs(self, part: NDArray[Any]) -> NDArray[np.int64]:
        """(rows,): the work of preparing each row, in tokens or in steps that take about as long."""
        return np.zeros(len(part), np.int64)

    def prepare(self, part: NDArray[Any], is_query: bool) -> Array:
        """(rows, `Block.width`) features."""
        return part

    def notices(self, part: NDArray[Any]) -> list[Notice]:
        """What is odd about the rows. The number of notices must not grow with the number of rows."""
        return []

    def drift(self, part: NDArray[Any]) -> Drift:
        """Counts of odd cells, for the server's metrics."""
        return Drift()

    def is_exempt(self, part: NDArray[Any]) -> NDArray[np.bool_]:
        """(rows,): the rows that get no `unfamiliar_row` warning, whatever the detector says of them."""
        return np.zeros(len(part), bool)


class Block(Record, Preparer, ABC):
    """One part of a model's input, as the manifest stores it.

    A new kind must define `kind`, `kept` and `read_cells`, and be named in `AnyBlock`. If it turns one column
    into several features, it also defines `features`. The rest have defaults.
    """

    takes_missing: ClassVar[bool] = False
    """Whether its features may be NaN."""
    has_one_unit: ClassVar[bool] = False
    """Whether its features are the coordinates of one vector, which is scaled and compared as a whole."""
    has_near_copies: ClassVar[bool] = False
    """Whether rows whose features are almost equal are copies, as a picture and its resized twin are."""

    kind: str
    name: str | None = Field(None, exclude_if=is_none)
    """The column that holds the whole block, if one does."""
    dtype: Precision = "float32"
    """The precision of its features."""
    summary: Summary | None = Field(None, exclude_if=is_none)
    """If the block has a summary, the encoder reads that in place of the block's features."""

    # What a user sends.

    @property
    @abstractmethod
    def kept(self) -> tuple[Column, ...]:
        """The columns that it reads. Their kinds tell files and JSON how to parse the cells."""

    @cached_property
    def kept_names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.kept)

    @property
    def names(self) -> tuple[str, ...]:
        """What it contributes to a list row, if the model does not list its input columns."""
        return self.kept_names

    @property
    def is_numeric(self) -> bool:
        return all(column.kind == "number" for column in self.kept)

    @property
    def array_shape(self) -> tuple[int, ...] | None:
        """If its part of a row can be sent as one array of numbers, the shape of that."""
        return None

    @property
    def samples(self) -> int:
        """How many values of each column a row holds."""
        return 1

    @property
    def described(self) -> tuple[Column, ...]:
        """The columns that a description of the model lists."""
        return self.kept

    def example(self) -> dict[str, JsonValue]:
        """Its cells of a synthetic row."""
        return {column.name: column.example for column in self.kept}

    def example_alone(self) -> JsonValue:
        """A synthetic row for a model that has no other block."""
        return self.example()

    # What the encoder reads.

    @property
    def features(self) -> tuple[Column, ...]:
        """The name, kind and training range of each number that `prepare` gives."""
        return self.kept

    @property
    def width(self) -> int:
        return len(self.features)

    @property
    def given(self) -> tuple[Column, ...]:
        """What the encoder gets: its features, or their summary."""
        return self.summary.features if self.summary else self.features

    @property
    def given_width(self) -> int:
        return len(self.summary.features) if self.summary else self.width

    @property
    def owners(self) -> tuple[str, ...]:
        """The column that each of `given` comes from. Options and messages name that column."""
        names, count = self.kept_names, self.given_width
        return names if len(names) == count else names[:1] * count

    @property
    def files(self) -> tuple[str, ...]:
        """The files of the model folder that it needs."""
        return tuple(name for each in (self.embedded_by, self.summary) if each for name in each.files)

    @property
    def distance(self) -> Distance:
        """The distance by which codebooks compare its features, unless the user names another."""
        return "cosine" if self.has_one_unit else "l2"

    @property
    def embedded_by(self) -> Embedder | None:
        return None

    def keeping(self, positions: Sequence[int]) -> Self:
        """The block of a model that reads only these of its features. By default it cannot be split."""
        if len(positions) < self.given_width:
            raise OptionError(f"the features of {self.kept_names[0]!r} can only be kept or dropped together")
        return self

    @property
    def numbered(self) -> "Block":
        """A block that takes what this one's `read` gives, such as a category's number."""
        return self

    @property
    def with_paths(self) -> "Block":
        """The block for a Python program's own rows, in which a text may name a file."""
        return self

    def open(self, files: ModelFiles, device: str, threads: int) -> Preparer:
        return self

    # Reading.

    def read(self, rows: Rows, layout: Layout) -> NDArray[Any]:
        """Its part of the rows, with the rows on the first axis. A bad cell raises `RowError`."""
        if isinstance(rows, np.ndarray):
            return self.read_array(rows, layout)
        if isinstance(rows, Mapping):
            return self.read_table(rows)
        picked = [self.pick(row, index, layout) for index, row in enumerate(rows)]
        return self.read_cells(list(zip(*picked, strict=True)))

    @abstractmethod
    def read_cells(self, cells: Sequence[Cells]) -> NDArray[Any]:
        """Read a sequence of cells for each kept column. By default, every other reader calls this."""

    def read_array(self, array: NDArray[Any], layout: Layout) -> NDArray[Any]:
        return self.read_cells(list(layout.take(array, self.kept_names).T))

    def read_table(self, table: Mapping[str, Cells]) -> NDArray[Any]:
        cells = columns_of(table, self.kept_names)
        for name, own in zip(self.kept_names, cells, strict=True):
            if getattr(own, "ndim", 1) > 1:
                raise RowError(f"expected one value a row, got the shape {np.shape(own)}", column=name)
        return self.read_cells(cells)

    def pick(self, row: object, index: int, layout: Layout) -> Sequence[Any]:
        """The cells of the kept columns in one row."""
        if isinstance(row, Mapping):
            try:
                return [row[name] for name in self.kept_names]
            except KeyError as error:
                raise RowError(ABSENT, index, error.args[0]) from None
        cells = row.tolist() if isinstance(row, np.ndarray) else row
        if not isinstance(cells, list | tuple):
            raise RowError(f"a row is an object or a list, not {type_name(cells)}", index)
        positions = layout.positions(self.kept_names)
        layout.check_width(len(cells), index)
        return [cells[position] for position in positions]

    def is_usual(self, array: NDArray[Any]) -> bool:
        """`True` only if a quick test shows that `read` and `notices` would have nothing to do."""
        return False

    # Sending what `read` gave to a server.

    def as_sent(self, part: NDArray[Any]) -> NDArray[Any]:
        """The part, with each cell in a form that JSON can hold."""
        return part

    def sent_bytes(self, part: NDArray[Any]) -> NDArray[np.int64]:
        """(rows,): about how much of a request's body each row takes."""
        return np.full(len(part), part[:1].nbytes)

    # Explaining what was odd.

    def explained(self, notices: list[Notice], rows: Rows, layout: Layout) -> list[Notice]:
        """The same notices, with any advice that needs the cells as they were written."""
        return notices

    @property
    def usual_range(self) -> tuple[Array, Array]:
        """For each kept column of numbers, the lowest and the highest value that is not `out_of_range`."""
        raise NotImplementedError

    def far_columns(self, part: NDArray[Any]) -> list[FarColumn]:
        """The columns with values far outside their training range. Too many such values stop a bulk job."""
        return []


def columns_of(table: Mapping[str, Cells], names: Sequence[str]) -> list[Cells]:
    for name in names:
        if name not in table:
            raise RowError(ABSENT, column=name)
        if not isinstance(table[name], list | tuple | np.ndarray) or getattr(table[name], "ndim", 1) == 0:
            raise RowError("expected a list of rows; put a single row in a list")
    if len({len(table[name]) for name in names}) > 1:
        raise RowError("the columns differ in length")
    return [table[name] for name in names]
