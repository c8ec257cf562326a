"""pandas DataFrames."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import pyarrow as pa

from dropneck.io.names import distinct_names
from dropneck.io.origin import Origin
from dropneck.io.tables import Block, Table
from dropneck.io.values import to_arrow

if TYPE_CHECKING:
    from pandas import DataFrame, Series


class FrameTable(Table):
    title = "the table"

    def __init__(self, frame: "DataFrame") -> None:
        self.names = distinct_names(map(str, frame.columns), self.title)
        self._frame = frame
        self._labels = dict(zip(self.names, frame.columns, strict=True))

    def _blocks(self, names: Sequence[str]) -> Iterator[Block]:
        if rows := len(self._frame):
            columns = [series_values(self._frame[self._labels[name]]) for name in names]
            yield Block(Origin(None, "row", range(rows)), columns, 1)


def series_values(series: "Series") -> pa.Array:
    if series.dtype != object:
        try:
            values = pa.array(series)
            return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
        except (pa.ArrowException, TypeError):
            pass  # such as sparse columns, and categories of mixed types
    return to_arrow([None if gap else cell for cell, gap in zip(series, series.isna(), strict=True)])
