"""Output files, which appear whole or not at all, in the format that their extension names.

Writers take chunks of named columns. A column is a vector with one value a row, an Arrow array, or a matrix.
The rows of a `uint8` matrix are packed codes, which text formats spell in base64.
"""

import base64
import errno
import glob
import os
import re
import secrets
import shutil
import stat
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from dropneck.errors import OptionError, OutputError

Columns = Mapping[str, Any]
Writer = Callable[[Path, Iterable[Columns]], None]

_NO_ROOM = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]|^ ')
_PLAIN_CELLS = re.compile(r"(?:\0\w[\w .:/+=@-]*+)*+", re.ASCII)


def check_output(path: Path, *, force: bool, inputs: Iterable[Path] = ()) -> None:
    """Refuse to replace an input, and anything else without `force`."""
    folder = Path(os.path.realpath(path)).parent if path.is_symlink() else path.parent
    if not folder.is_dir():
        raise OutputError(f"cannot write {path}: there is no folder {folder}")
    try:
        status = path.stat()  # once, since another job may be replacing the file
    except FileNotFoundError:
        return
    if any(each.exists() and os.path.samestat(status, each.stat()) for each in inputs):
        raise OutputError(f"{path} is an input of this command; write to another file")
    if not stat.S_ISREG(status.st_mode):
        raise OutputError(f"{path} exists and is not a plain file; write to another name")
    if not force:
        raise OutputError(f"{path} exists; add --force to replace it")


@contextmanager
def whole_files(
    paths: Sequence[Path], *, force: bool, inputs: Collection[Path] = (), outdated: Collection[Path] = ()
) -> Iterator[list[Path]]:
    """Hidden files to write to, which become `paths` only if the block ends without an error.

    The files belong together, so the old ones go before the new ones come: a kill can leave one missing,
    but never a new one beside an old one. Those in `outdated` are replaced without `force`.
    """

    def check() -> None:
        for path in paths:
            check_output(path, force=force or path in outdated, inputs=inputs)

    check()
    targets = [Path(os.path.realpath(path)) for path in paths]
    likes = [target if target.exists() else targets[0] for target in targets]
    with writing(" and ".join(map(str, paths))), ExitStack() as stack:
        for target in targets:
            _remove_abandoned(target)
        partials = [stack.enter_context(_partial(*each)) for each in zip(targets, likes, strict=True)]
        yield partials
        with sole_writer(targets[0]):
            check()  # a long job leaves time for a file to appear
            for partial, like in zip(partials, likes, strict=True):
                _finish(partial, like)
            for target in targets[1:]:
                target.unlink(missing_ok=True)
            for partial, target in zip(partials, targets, strict=True):
                partial.replace(target)


@contextmanager
def replacing(path: Path, like: Path) -> Iterator[Path]:
    """Like `whole_files` for one file, but without the checks, for a job that has the folder to itself."""
    with writing(path), _partial(path, like) as partial:
        yield partial
        _finish(partial, like)
        partial.replace(path)


@contextmanager
def writing(name: Path | str) -> Iterator[None]:
    """Names what was being written when the disk fills up, which the system's own error does not."""
    try:
        yield
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        raise OutputError(f"cannot write {name}: {os.strerror(error.errno)}") from None


@contextmanager
def sole_writer(path: Path, wait: bool = True) -> Iterator[bool]:
    """Keeps other dropneck processes from replacing `path`. It yields what `_locked` does."""
    lock = path.with_name(f".{path.name}.dropneck-lock")
    with _locked(lock, wait) as is_locked:
        try:
            yield is_locked
        finally:
            lock.unlink(missing_ok=True)


@contextmanager
def _locked(path: Path, wait: bool, mode: int = 0o666) -> Iterator[bool]:
    """Locks a file, which it creates if need be, and yields false on a drive that has no locks.

    A lock ends with its process, and so tells a running job's file from a killed one's. Without `wait`, a
    file that is locked already raises `BlockingIOError`.
    """
    while True:
        with open(path, "ab", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if not _lock(file.fileno(), wait):
                break
            if _is_still_at(path, file.fileno()):  # whoever had the lock before may have removed the file
                yield True
                return
    yield False


def _lock(descriptor: int, wait: bool) -> bool:
    if sys.platform == "win32":
        return False
    import fcntl

    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise
    except OSError:  # some network drives have no locks
        return False
    return True


def _is_still_at(path: Path, descriptor: int) -> bool:
    try:
        return os.path.samestat(path.stat(), os.fstat(descriptor))
    except FileNotFoundError:
        return False


@contextmanager
def _partial(path: Path, like: Path) -> Iterator[Path]:
    """If `like` exists, the file is private until `_finish` gives it the permissions of `like`."""
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with _locked(partial, wait=True, mode=0o600 if like.exists() else 0o666):
            yield partial
    finally:
        partial.unlink(missing_ok=True)


def _finish(partial: Path, like: Path) -> None:
    with partial.open("ab") as file:
        os.fsync(file.fileno())  # or a power cut could leave the name with half the content
    if like.exists():
        copy_permissions(like, partial)


def _remove_abandoned(path: Path) -> None:
    """Remove the partial copies of this file that killed jobs have left."""
    for partial in path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 8}.partial"):
        with suppress(OSError), _locked(partial, wait=False) as is_abandoned:
            if is_abandoned:
                partial.unlink()


def copy_permissions(old: Path, new: Path) -> None:
    """Copy the owner, group, mode and access list. If that fails for the group, clear the group's bits."""
    status = old.stat()
    for owner in (status.st_uid, -1) if sys.platform != "win32" else ():
        with suppress(OSError):
            os.chown(new, owner, status.st_gid)
    shutil.copystat(old, new)
    os.utime(new)
    if new.stat().st_gid != status.st_gid:
        new.chmod(status.st_mode & 0o707)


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
    if isinstance(value, list):
        return ";".join(map(_text, value))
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
