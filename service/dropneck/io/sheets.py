"""Spreadsheets. A workbook is read whole, as its format demands."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from dropneck.errors import DataError
from dropneck.io.field import to_arrow
from dropneck.io.grid import HEAD_ROWS, Row, find_header
from dropneck.io.places import Origin, listed
from dropneck.io.source import ReadOptions
from dropneck.io.tables import Block, Table

_NOTES_ROWS = 30


class SheetTable(Table):
    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.title = str(path)
        try:
            with CalamineWorkbook.from_path(path) as workbook:
                rows = _data_sheet(workbook, path, options.sheet)
        except CalamineError as error:
            raise DataError(f"{path} cannot be read as a spreadsheet: {error}") from None
        self._header = find_header(rows[:HEAD_ROWS], self.title, "row", options.no_header)
        self._body = list(self._header.body(rows))
        self.names = self._header.names

    def _blocks(self, names: Sequence[str]) -> Iterator[Block]:
        if self._body:
            positions = [self._header.positions[name] for name in names]
            columns = [to_arrow([cells[position] for _, cells in self._body]) for position in positions]
            yield Block(Origin(self.title, "row", np.array([number for number, _ in self._body])), columns, 1)


def _data_sheet(workbook: CalamineWorkbook, path: Path, name: str | None) -> list[Row]:
    """The rows of the one sheet that holds a table. Short sheets beside a larger one are taken for notes."""
    sheets = [
        workbook.get_sheet_by_name(sheet.name, load_merged_cells=False)
        for sheet in workbook.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet
        and (sheet.name == name if name else sheet.visible == SheetVisibleEnum.Visible)
    ]
    if name and not sheets:
        raise DataError(f"{path} has no sheet {name!r}; it has {listed(workbook.sheet_names)}")
    largest = max(sheets, key=lambda sheet: sheet.height * sheet.width, default=None)
    if largest is None or largest.start is None:
        raise DataError(f"{path} is empty")
    tables = [
        sheet.name
        for sheet in sheets
        if sheet is largest
        or sheet.width == largest.width
        or (sheet.height > _NOTES_ROWS and sheet.width > 3)
    ]
    if len(tables) > 1:
        raise DataError(f"{path} has tables on the sheets {listed(tables)}; pick one with --sheet")
    rows = enumerate(largest.to_python(empty_as_none=True), largest.start[0] + 1)
    return [(number, list(map(_whole, cells))) for number, cells in rows if cells.count(None) < len(cells)]


def _whole(cell: Any) -> Any:
    """A spreadsheet stores 7 as 7.0."""
    return int(cell) if type(cell) is float and cell.is_integer() and abs(cell) < 2**53 else cell
