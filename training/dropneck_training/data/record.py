"""What a model records of its making: the release, the date, and which data it was given."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from dropneck.io import Chunk, rows_for
from dropneck.io.field import Field
from dropneck.io.folders import holds_pictures, picture_files
from dropneck.io.parquet import parquet_parts
from dropneck.model.manifest import Training

_BLOCK_BYTES = 1 << 20


def training_record(data: Any, chunk: Chunk, labels: Any, targets: Sequence[Field]) -> Training:
    """Record the release, the date, and a hash of the data and of any separate `labels`.

    A file counts with its bytes, so that `sha256sum` gives the same hash. Data in memory counts with the
    values that were read.
    """
    found = hashlib.sha256()
    parts = [_file_bytes(Path(data)) if isinstance(data, str | os.PathLike) else _values(chunk)]
    if labels is not None:
        parts.append(_file_bytes(Path(labels)) if isinstance(labels, str | os.PathLike) else _cells(targets))
    for block in (block for part in parts for block in part):
        found.update(block)
    today = datetime.now(UTC).date().isoformat()
    return Training(dropneck=version("dropneck"), date=today, rows=len(chunk), data_hash=found.hexdigest())


def _file_bytes(path: Path) -> Iterator[bytes]:
    """The bytes of a file, or of a folder's files in order. Pictures' paths count, as they hold labels."""
    has_pictures = path.is_dir() and holds_pictures(path)
    pictures = [path / name for name in picture_files(path)] if has_pictures else []
    yield from (os.fsencode(each.relative_to(path).as_posix()) + b"\n" for each in pictures)
    for each in pictures or (parquet_parts(path) if path.is_dir() else [path]):
        with each.open("rb") as file:
            while block := file.read(_BLOCK_BYTES):
                yield block


def _values(chunk: Chunk) -> Iterator[Any]:
    if (array := chunk.array) is not None:
        yield f"{array.dtype.str}{array.shape}".encode()
        step = rows_for(_BLOCK_BYTES, array[0].size)
        yield from (np.ascontiguousarray(array[at : at + step]).data for at in range(0, len(array), step))
    yield from _cells(list(chunk.fields.values()))


def _cells(fields: Sequence[Field]) -> Iterator[Any]:
    for field in fields:
        values = field.values
        plain = values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
        yield field.name.encode(errors="replace")
        yield pa.record_batch([plain], [""]).serialize()
