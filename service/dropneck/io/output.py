"""Output files, which appear whole or not at all, in the format that their extension names.

Writers take chunks of named columns. A column is a vector with one value a row, an Arrow array, or a matrix.
The rows of a `uint8` matrix are packed codes, which text formats spell in base64.
"""

import base64
import glob
import os
import re
import secrets
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from dropneck.errors import OptionError, OutputError

Columns = Mapping[str, Any]
Writer = Callable[[Path, Iterable[Columns]], None]

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]|^ ')
_PLAIN_CELLS = re.compile(r"(?:\0\w[\w .:/+=@-]*+)*+", re.ASCII)


def check_output(path: Path, *, force: bool, inputs: Iterable[Path] = ()) -> None:
    """Refuse to replace an input, and anything else without `force`."""
    folder = Path(os.path.realpath(path)).parent if path.is_symlink() else path.parent
    if not folder.is_dir():
        raise OutputError(f"cannot write {path}: there is no folder {folder}")
    if not path.exists():
        return
    if any(each.exists() and path.samefile(each) for each in inputs):
        raise OutputError(f"{path} is an input of this command; write to another file")
    if not path.is_file():
        raise OutputError(f"{path} exists and is not a plain file; write to another name")
    if not force:
        raise OutputError(f"{path} exists; add --force to replace it")


@contextmanager
def whole_file(
    path: Path, *, force: bool, inputs: Iterable[Path] = (), like: Path | None = None
) -> Iterator[Path]:
    """`replacing`, with `check_output`, and without what killed jobs left of the same file."""
    inputs = list(inputs)
    check_output(path, force=force, inputs=inputs)
    target = Path(os.path.realpath(path))
    for partial in target.parent.glob(f".{glob.escape(target.name)}.{'[0-9a-f]' * 8}.partial"):
        with suppress(OSError), partial.open("r+b") as file:
            _lock(file.fileno())
            partial.unlink()
    with replacing(target, like=target if target.exists() else like) as partial:
        yield partial
        check_output(path, force=force, inputs=inputs)  # a long job leaves time for a file to appear


@contextmanager
def replacing(path: Path, like: Path | None) -> Iterator[Path]:
    """A hidden file to write to, which becomes `path` only if the block ends without an error.

    If `like` exists, the file is private until it is whole, and then gets the permissions of `like`.
    """
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    mode = 0o600 if like and like.exists() else 0o666
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            with suppress(OSError):  # some network drives have no locks
                _lock(file.fileno())
            yield partial
            os.fsync(file.fileno())  # or a power cut could leave the name with half the content
        if like and like.exists():
            copy_permissions(like, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def copy_permissions(old: Path, new: Path) -> None:
    """Owner, group, mode and access list. A group that cannot be kept takes its rights with it."""
    status = old.stat()
    for owner in (status.st_uid, -1) if sys.platform != "win32" else ():
        with suppress(OSError):
            os.chown(new, owner, status.st_gid)
    shutil.copystat(old, new)
    os.utime(new)
    if new.stat().st_gid != status.st_gid:
        new.chmod(status.st_mode & 0o707)


def _lock(descriptor: int) -> None:
    """A lock ends with its process, and so tells a running job's file from a killed one's."""
    if sys.platform != "win32":  # which never deletes an open file
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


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
            rows = zip(*_csv_cells(columns.values()), strict=True)
            file.write("\n".join(map(",".join, rows)) + "\n")


def csv_cell(value: Any) -> str:
    """An apostrophe goes before text that a spreadsheet would run as a formula, but not before a number."""
    text = _text(value)
    if _FORMULA.match(text) and not _NUMBER.fullmatch(text):
        text = f"'{text}"
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _is_float(column: Any) -> bool:
    return isinstance(column, np.ndarray) and column.dtype.kind == "f"


def _values(column: Any) -> list[Any]:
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


def _csv_cells(columns: Iterable[Any]) -> Iterator[Iterable[str]]:
    """The text of each column. Neighbouring columns of floats are spelled together, which is quicker."""
    for dtype, run in groupby(columns, lambda column: column.dtype.name if _is_float(column) else None):
        if dtype is None:
            yield from (_csv_texts(_values(column)) for column in run)
        else:
            matrix = np.ascontiguousarray(np.column_stack(list(run)))
            yield orjson.dumps(matrix, option=orjson.OPT_SERIALIZE_NUMPY).decode()[2:-2].split("],[")


def _csv_texts(values: list[Any]) -> Iterable[str]:
    types = set(map(type, values))
    if types == {int}:
        return map(str, values)
    if types != {str}:
        return map(csv_cell, values)
    distinct = set(values)
    if _PLAIN_CELLS.fullmatch("\0".join(["", *distinct])):  # one test for a whole column of IDs
        return values
    return map({value: csv_cell(value) for value in distinct}.__getitem__, values)
