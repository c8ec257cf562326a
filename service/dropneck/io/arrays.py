"""Arrays: in memory, in an `.npz` archive, or mapped from an `.npy` file. Nothing is ever unpickled."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dropneck.errors import DataError
from dropneck.io.places import Names, Origin, listed
from dropneck.io.source import Chunk, Source, rows_for

_CELLS = 400_000  # few enough to stay in the processor's cache from being checked to being encoded


class ArraySource(Source):
    array: NDArray[Any]

    def __init__(
        self, array: NDArray[Any], file: Path | None = None, columns: Mapping[str, NDArray[Any]] | None = None
    ) -> None:
        self._file = None if file is None else str(file)
        self._columns = columns or {}
        self.title = self._file or "the array"
        self.names = Names(self._columns)
        if array.dtype.kind not in "fiub":
            raise DataError(f"{self.title} holds {array.dtype}, not numbers; give such data as a table")
        if not 2 <= array.ndim <= 4 or not array.size:
            raise DataError(
                f"{self.title} has the shape {array.shape}; expected rows × columns, or rows × height × "
                "width (× channels), with at least one of each"
            )
        self.array = array.view(np.uint8) if array.dtype.kind == "b" else array

    def chunks(self, names: Sequence[str]) -> Iterator[Chunk]:
        rows, step = len(self.array), rows_for(_CELLS, self.array[0].size)
        return (self._rows(start, min(rows, start + step), names) for start in range(0, rows, step))

    def whole(self, names: Sequence[str]) -> Chunk:
        return self._rows(0, len(self.array), names)

    def _rows(self, start: int, stop: int, names: Sequence[str]) -> Chunk:
        origin = Origin(self._file, "row", range(start, stop))
        fields = {}
        for name in names:
            from dropneck.io.field import Field

            fields[name] = Field.of(name, self._columns[name][start:stop], origin)
        return Chunk(origin, fields, self.array[start:stop], stop / len(self.array))


def unmasked(array: Any) -> NDArray[Any]:
    """`np.asarray`, except that a masked cell becomes a missing value, and not the value behind the mask."""
    if not np.ma.is_masked(array):
        return np.asarray(array)
    missing: Any = np.nan if array.dtype.kind in "fiu" else None
    return np.asarray(np.where(array.mask, missing, array.data))


def map_npy(path: Path) -> NDArray[Any]:
    with _readable(path):
        return np.asarray(np.lib.format.open_memmap(path, mode="r"))


def open_npz(path: Path) -> ArraySource:
    """The rows are the array `X`, and every other array with one value a row is a named column."""
    with _readable(path), path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        arrays = dict(_arrays(archive))
    name = next(iter(arrays)) if len(arrays) == 1 else Names(arrays).match("X")
    if name is None:
        raise DataError(
            f"{path} has no array named X, only {listed(arrays)}; write it as savez(file, X=rows, y=labels)"
        )
    rows = arrays.pop(name)
    column_shapes = rows.shape[:1], (*rows.shape[:1], 1)
    if "y" in arrays and arrays["y"].shape not in column_shapes:
        raise DataError(
            f"{path}: X has the shape {rows.shape} and y {arrays['y'].shape}; give one label a row"
        )
    columns = {name: array.ravel() for name, array in arrays.items() if array.shape in column_shapes}
    return ArraySource(rows, path, columns)


def _arrays(archive: Mapping[str, Any]) -> Iterator[tuple[str, NDArray[Any]]]:
    for name in archive:
        try:
            yield name, np.asarray(archive[name])
        except ValueError:  # a pickled extra, such as a list of texts, need not stand in the way
            if name.lower() in ("x", "y"):
                raise


@contextmanager
def _readable(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        if "object" in str(error).lower():
            raise DataError(
                f"{path} holds Python objects, which are never loaded; save numbers, or text as dtype str"
            ) from None
        raise DataError(f"{path} is cut short, or not an {path.suffix} file: {error}") from None
