"""Output files, which appear whole or not at all, in the format that their extension names."""

import base64
import os
import re
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from dropneck.errors import OptionError, OutputError


def check_output(path: Path, *, force: bool, inputs: Iterable[Path] = ()) -> None:
    """Refuse to replace an input, and anything else without `force`."""
    if not path.parent.is_dir():
        raise OutputError(f"cannot write {path}: there is no folder {path.parent}")
    if not path.exists():
        return
    if any(each.exists() and path.samefile(each) for each in inputs):
        raise OutputError(f"{path} is an input of this command; write to another file")
    if not path.is_file():
        raise OutputError(f"{path} exists and is not a plain file; write to another name")
    if not force:
        raise OutputError(f"{path} exists; add --force to replace it")


@contextmanager
def whole_file(path: Path, *, force: bool, inputs: Iterable[Path] = ()) -> Iterator[Path]:
    """A hidden path to write to, which becomes `path` only if the block ends without an error."""
    inputs = list(inputs)
    check_output(path, force=force, inputs=inputs)
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())  # or a power cut could leave the name with half the content
        check_output(path, force=force, inputs=inputs)  # a long job leaves time for a file to appear
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


Columns = Mapping[str, Any]
Writer = Callable[[Path, Iterable[Columns]], None]

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]|^ ')


def writer_for(path: Path) -> Writer:
    match path.suffix.lower():
        case ".npy":
            return write_npy
        case ".csv":
            return write_csv
        case ".jsonl":
            return write_jsonl
        case ".parquet":
            from dropneck.io.parquet import write_parquet

            return write_parquet
    raise OptionError(f"cannot tell what to write to {path}; --out ends in .npy, .parquet, .csv or .jsonl")


def write_npy(path: Path, chunks: Iterable[Columns]) -> None:
    """Each chunk has one column. numpy pads a header so that its row count can grow in place."""
    rows, header = 0, None
    with path.open("wb") as file:
        for columns in chunks:
            (array,) = map(np.ascontiguousarray, columns.values())
            if header is None:
                header = np.lib.format.header_data_from_array_1_0(array)
                np.lib.format.write_array_header_1_0(file, header)
            file.write(array.data)
            rows += len(array)
        if header is not None:
            file.seek(0)
            np.lib.format.write_array_header_1_0(file, header | {"shape": (rows, *header["shape"][1:])})


def write_jsonl(path: Path, chunks: Iterable[Columns]) -> None:
    option = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE
    with path.open("wb") as file:
        for columns in chunks:
            for row in zip(*map(_values, columns.values()), strict=True):
                file.write(orjson.dumps(dict(zip(columns, row, strict=True)), _text, option))


def write_csv(path: Path, chunks: Iterable[Columns]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        for index, columns in enumerate(chunks):
            if not index:
                names = [each for name, column in columns.items() for each in _csv_names(name, column)]
                file.write(",".join(map(csv_cell, names)) + "\n")
            rows = zip(*map(_csv_cells, columns.values()), strict=True)
            file.write("\n".join(map(",".join, rows)) + "\n")


def csv_cell(value: Any) -> str:
    """An apostrophe goes before text that a spreadsheet would run as a formula, but not before a number."""
    text = _text(value)
    if _FORMULA.match(text) and not _NUMBER.fullmatch(text):
        text = f"'{text}"
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _is_float(column: Any) -> bool:
    return isinstance(column, np.ndarray) and column.dtype.kind == "f"


def _values(column: Any) -> Iterable[Any]:
    """Floats stay numpy's, which orjson writes with no more digits than their type holds."""
    if _is_float(column):
        return list(np.ascontiguousarray(column))
    if not isinstance(column, np.ndarray):
        return list(column.to_pylist())
    return [row.tobytes() for row in column] if column.ndim == 2 else list(column.tolist())


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value)


def _csv_names(name: str, column: Any) -> list[str]:
    is_spread = _is_float(column) and column.ndim == 2
    return [f"{name}_{position}" for position in range(column.shape[1])] if is_spread else [name]


def _csv_cells(column: NDArray[Any]) -> Iterable[str]:
    if not _is_float(column):
        return map(csv_cell, _values(column))
    matrix = np.ascontiguousarray(column).reshape(len(column), -1)
    return orjson.dumps(matrix, option=orjson.OPT_SERIALIZE_NUMPY).decode()[2:-2].split("],[")
