"""Spreadsheets. A workbook is read whole, as its format demands."""

import io
import re
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from dropneck.errors import DataError
from dropneck.io.field import to_arrow
from dropneck.io.grid import HEAD_ROWS, GridTable, Row, holds
from dropneck.io.places import Names, Origin, listed
from dropneck.io.source import ReadOptions
from dropneck.io.tables import RowBlock

_MAX_NOTES_ROWS = 30


class SheetTable(GridTable):
    unit = "row"

    def __init__(self, path: Path, options: ReadOptions, expected: Sequence[str] = ()) -> None:
        self.title = str(path)
        try:
            with CalamineWorkbook.from_path(path) as workbook:
                sheet = _data_sheet(workbook, path, options.sheet, expected)
                self._grid = sheet.to_python(False, preserve_errors=True, empty_as_none=True)
            self._uncalculated = (
                _uncalculated(path, sheet.name) if path.suffix.lower() in (".xlsx", ".xlsm") else []
            )
        except (CalamineError, KeyError, zipfile.BadZipFile, ElementTree.ParseError) as error:
            raise DataError(f"{path} cannot be read as a spreadsheet: {error}") from None
        self._filled = [number for number, cells in enumerate(self._grid, 1) if any(map(_text, cells))]
        self._read_head(
            [self._row(number) for number in self._filled[:HEAD_ROWS]], options.no_header, expected
        )

    def _row(self, number: int) -> Row:
        return number, list(map(_text, self._grid[number - 1]))

    def _body(self, positions: Sequence[int]) -> Iterator[tuple[RowBlock, Row | None]]:
        first, read = max(self._header.number + 1, self._filled[0]), set(positions)
        for number, position, cell in self._uncalculated:
            if number >= first and position in read:
                self._refuse(
                    number,
                    f"the formula in {cell} has no stored value; open the workbook in a spreadsheet program "
                    "and save it, so that its formulas are calculated",
                )
        numbers = np.arange(first, self._filled[-1] + 1)
        if len(numbers):
            rows = self._grid[first - 1 : self._filled[-1]]
            columns = [to_arrow([_value(cells[position]) for cells in rows]) for position in positions]
            yield RowBlock(Origin(self.title, "row", numbers), columns, 1), self._row(self._filled[-1])


def _value(cell: Any) -> Any:
    if type(cell) is float and cell.is_integer() and abs(cell) < 2**53:  # a spreadsheet stores 7 as 7.0
        return int(cell)
    return None if isinstance(cell, CellError) else cell


def _text(cell: Any) -> str:
    return "" if cell is None else cell.value if isinstance(cell, CellError) else str(_value(cell)).strip()


def _data_sheet(
    workbook: CalamineWorkbook, path: Path, name: str | None, expected: Sequence[str]
) -> CalamineSheet:
    """The one sheet that holds a table. Short sheets beside a larger one are taken for notes."""
    listing = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in listing if name or sheet.visible == SheetVisibleEnum.Visible]
    if name and (found := Names(names).match(name)):
        names = [found]
    elif name:
        raise DataError(f"{path} has no sheet {name!r}; it has {listed(names)}")
    sheets = [workbook.get_sheet_by_name(each, load_merged_cells=False) for each in names]
    largest = max(sheets, key=lambda sheet: sheet.height * sheet.width, default=None)
    if largest is None or largest.start is None:
        raise DataError(f"{path} is empty")
    tables = [
        sheet
        for sheet in sheets
        if any(holds(list(map(_text, cells)), expected) for cells in sheet.to_python(nrows=HEAD_ROWS))
    ] or [
        sheet
        for sheet in sheets
        if sheet is largest
        or sheet.width == largest.width
        or (sheet.height > _MAX_NOTES_ROWS and sheet.width > 3)
    ]
    if len(tables) > 1:
        raise DataError(
            f"{path} has tables on the sheets {listed(each.name for each in tables)}; pick one with --sheet"
        )
    return tables[0]


def _uncalculated(path: Path, sheet: str) -> list[tuple[int, int, str]]:
    """The row, column and address of each formula without a value, which calamine reads as an empty cell."""
    with zipfile.ZipFile(path) as archive:
        book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        entry = next(each for each in book.iterfind(".//{*}sheet") if each.get("name") == sheet)
        link = next(value for key, value in entry.items() if key.endswith("}id"))
        target = next(each.attrib["Target"] for each in links if each.get("Id") == link)
        content = archive.read(target[1:] if target.startswith("/") else f"xl/{target}")
    if not re.search(rb"[<:]f[ >]", content):
        return []
    # XlsxWriter stores 0 for every formula, and asks for a calculation on opening.
    placeholders = ("", "0") if book.find("{*}calcPr[@fullCalcOnLoad='1']") is not None else ("",)
    found = []
    for _, cell in ElementTree.iterparse(io.BytesIO(content)):
        if cell.tag.endswith("}row"):
            cell.clear()
        elif cell.find("{*}f") is not None and cell.get("t", "n") == "n":  # text may be stored as empty
            address = re.fullmatch(r"([A-Z]+)(\d+)", cell.get("r", ""))
            if address and cell.findtext("{*}v", "") in placeholders:
                column = sum((ord(letter) - 64) * 26**power for power, letter in enumerate(address[1][::-1]))
                found.append((int(address[2]), column - 1, address[0]))
    return found
