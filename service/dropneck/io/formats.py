"""Opening data by what it is: a path by its extension, a DataFrame, or an array."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from dropneck.errors import DataError
from dropneck.io.arrays import ArraySource, open_npy, open_npz
from dropneck.io.source import Chunk, Kind, Source

if TYPE_CHECKING:
    from pandas import DataFrame


def open_source(data: Any) -> Source:
    if isinstance(data, str | os.PathLike):
        return _open_file(Path(data))
    if hasattr(data, "iloc") and hasattr(data, "columns"):
        from dropneck.io.frames import FrameTable

        return FrameTable(data)
    try:
        return ArraySource(np.asarray(data))
    except DataError:
        raise
    except ValueError:
        raise DataError("the rows differ in length") from None


def read_whole(data: Any) -> Chunk:
    source = open_source(data)
    return source.whole(source.names)


def frame_cells(frame: "DataFrame", kinds: Mapping[str, Kind]) -> dict[str, NDArray[Any]]:
    """Cells for each column in `kinds` that the frame has. Its other columns are not looked at."""
    source = open_source(frame)
    matches = {name: source.names.match(name) for name in kinds}
    found = {
        name: own for name, own in matches.items() if own is not None and (own == name or own not in kinds)
    }
    fields = source.whole(list(found.values())).fields
    return {name: fields[own].cells(kinds[name]) for name, own in found.items()}


def _open_file(path: Path) -> Source:
    if not path.exists():
        raise DataError(f"there is no file {path}")
    if not (path.is_file() or path.is_dir()):
        raise DataError(f"{path} is a pipe or a device, which cannot be read twice; save it to a file")
    match ".parquet" if path.is_dir() else path.suffix.lower():
        case ".npy":
            return open_npy(path)
        case ".npz":
            return open_npz(path)
        case ".csv" | ".tsv" | ".txt":
            from dropneck.io.delimited import DelimitedTable

            return DelimitedTable(path)
        case ".parquet" | ".pq":
            from dropneck.io.parquet import ParquetTable

            return ParquetTable(path)
        case ".jsonl" | ".ndjson":
            from dropneck.io.jsonl import JsonLinesTable

            return JsonLinesTable(path)
        case ".xlsx" | ".xlsm" | ".xls" | ".ods":
            from dropneck.io.sheets import SheetTable

            return SheetTable(path)
    raise DataError(
        f"cannot tell what {path} is; data ends in .csv, .tsv, .parquet, .xlsx, .jsonl, .npy or .npz"
    )
