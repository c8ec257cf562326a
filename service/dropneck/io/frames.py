"""Tables in memory: a data frame of any library, or Python rows that are to be read as one."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import narwhals.stable.v2 as nw
import pyarrow as pa
from narwhals.dependencies import is_pandas_dataframe, is_pandas_series

from dropneck.errors import DataError
from dropneck.io.field import to_arrow
from dropneck.io.places import Names, Origin
from dropneck.io.tables import RowBlock, TableSource, in_one_piece, series_values


class FrameTable(TableSource):
    """`column` gives the cells at a position. It is called only for the columns that are read."""

    title = "the table"

    def __init__(self, names: Iterable[Any], rows: int, column: Callable[[int], pa.Array]) -> None:
        self.names = Names(map(str, names))
        self._rows, self._column = rows, column
        self._positions = {name: position for position, name in enumerate(self.names)}

    @classmethod
    def of(cls, frame: Any) -> Self:
        """pandas and Arrow are read directly, since they allow a name twice and narwhals does not."""
        if is_pandas_dataframe(frame):
            return cls(frame.columns, len(frame), lambda at: series_values(frame.iloc[:, at]))
        if isinstance(frame, pa.Table | pa.RecordBatch):
            return cls(frame.column_names, len(frame), lambda at: in_one_piece(frame.column(at)))
        found = nw.from_native(frame, pass_through=True)
        if not isinstance(found, nw.DataFrame | nw.LazyFrame):
            raise DataError(f"a {type(frame).__name__} cannot be read; convert it to pandas, polars or Arrow")
        table = found.collect() if isinstance(found, nw.LazyFrame) else found
        return cls(table.columns, len(table), lambda at: in_one_piece(table[:, at].to_arrow()))

    @classmethod
    def of_cells(cls, names: Iterable[Any], rows: int, cells: Callable[[int], Sequence[Any]]) -> Self:
        return cls(names, rows, lambda at: to_arrow(cells(at)))

    def renamed(self, names: Sequence[str], apart: Mapping[str, pa.Array] | None = None) -> Self:
        """The table with other names for its columns, followed by the separately given columns in `apart`."""
        more = list((apart or {}).values())

        def column(at: int) -> pa.Array:
            return self._column(at) if at < len(names) else more[at - len(names)]

        table = type(self)([*names, *(apart or ())], self._rows, column)
        table.apart = tuple(apart or ())
        return table

    def _blocks(self, names: Sequence[str]) -> Iterator[RowBlock]:
        if self._rows:
            columns = [self._column(self._positions[name]) for name in names]
            yield RowBlock(Origin(None, "row", range(self._rows)), columns, 1)


def named_series(series: Any) -> tuple[str | None, pa.Array] | None:
    """The name and the cells of one column of a data frame, or `None` for anything else."""
    if is_pandas_series(series):
        return None if series.name is None else str(series.name), series_values(series)
    if isinstance(series, pa.Array | pa.ChunkedArray):
        return None, in_one_piece(series)
    found = nw.from_native(series, series_only=True, pass_through=True)
    return (found.name, in_one_piece(found.to_arrow())) if isinstance(found, nw.Series) else None
