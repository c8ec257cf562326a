"""What every kind of data file offers: named columns, perhaps an array, and its rows in chunks."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import pydantic
from numpy.typing import NDArray

from dropneck.io.places import Names, Origin
from dropneck.model.columns import Column

if TYPE_CHECKING:
    from dropneck.io.field import Field

_MAX_ROWS = 4_096  # in a chunk, since even a narrow file may give the model wide activations and outputs


class ReadOptions(pydantic.BaseModel):
    """Options for reading a file. Each is ignored by the formats that it does not concern."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid")

    no_header: bool = pydantic.Field(
        False, description="The CSV file or sheet has no row of names; call its columns x0, x1, …"
    )
    sheet: str | None = pydantic.Field(None, description="The sheet to read from a workbook.")


@dataclass(frozen=True, eq=False)
class Chunk:
    """Consecutive rows, at least one."""

    origin: Origin
    fields: dict[str, "Field"]
    array: NDArray[Any] | None = None
    progress: float = 1.0
    """The share of the source that has been read, with these rows."""

    def __len__(self) -> int:
        return len(self.origin.numbers)

    def take(self, rows: slice, progress: float) -> "Chunk":
        origin = self.origin[rows]
        fields = {
            name: replace(each, values=each.values[rows], origin=origin) for name, each in self.fields.items()
        }
        return Chunk(origin, fields, None if self.array is None else self.array[rows], progress)

    def field(self, name: str) -> "Field":
        return self.fields[Names(self.fields).find(name, self.origin.file or "the data")]


class Source(ABC):
    title: str
    """What messages call it."""
    names: Names
    """A name may be there twice, which is an error only when that column is asked for."""
    array: NDArray[Any] | None = None
    """The rows of an array source. Its named columns, if any, are labels and the like."""
    apart: tuple[str, ...] = ()
    """The columns that were given separately from the rows, such as weights. They are not input columns."""
    ids: tuple[str, ...] = ()
    """The columns that name each row. They go into every output, and are never an input."""

    def calling(self, picture: str | None = None, label: str | None = None) -> Self:
        """Rename the columns of a folder of pictures, which has no header. Other sources stay unchanged."""
        return self

    def find(self, name: str) -> str:
        """A column's name as this source spells it."""
        return self.names.find(name, self.title)

    def styles(self, names: Sequence[str], trained: Mapping[str, Column]) -> Any:
        """For a table, the `Styles` of these columns. The columns that are not read never affect them."""
        return None

    @abstractmethod
    def chunks(self, names: Sequence[str]) -> Iterator[Chunk]:
        """Every row in order, with the named columns. Memory does not grow with the number of rows."""

    @abstractmethod
    def whole(self, names: Sequence[str]) -> Chunk:
        """Every row at once. An array that is mapped into memory stays so."""

    def column(self, name: str) -> "Field":
        """Every cell of one column, which is named as this source spells it."""
        return self.whole([name]).fields[name]


def rows_for(cells: int, width: int) -> int:
    """How many rows of this width make a chunk of about `cells` cells."""
    return max(1, min(_MAX_ROWS, cells // max(1, width)))
