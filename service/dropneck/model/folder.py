"""The files of a model folder: their names, and access to them that keeps no large file in memory."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, Self

from dropneck.errors import ModelError

MANIFEST, ENCODER, DECODER, SPREAD = "manifest.json", "encoder.onnx", "decoder.onnx", "spread.onnx"
EXAMPLE, REPORT = "example.json", "report.html"
EMBEDDER, TOKENIZER, WORDS, DETECTOR = "embedder.onnx", "tokenizer.json", "words.npy", "detector.onnx"
HEADS, PICTURE_EMBEDDER = "heads.onnx", "picture-embedder.onnx"
MAX_SUMMARIES = 8

_MAX_HELD_BYTES = 2**20


def numbered_files(number: int) -> tuple[str, str]:
    """The files for the word scores and the summary of one of several inputs. `number` counts from 1."""
    return f"words-{number}.npy", f"summary-{number}.npy"


FILES = (
    *(MANIFEST, EMBEDDER, TOKENIZER, WORDS, PICTURE_EMBEDDER),
    *(DETECTOR, ENCODER, DECODER, HEADS, SPREAD, EXAMPLE, REPORT),
    *(name for number in range(MAX_SUMMARIES) for name in numbered_files(number + 1)),
)


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def file_stamp(status: os.stat_result) -> tuple[int, ...]:
    """A value that changes whenever the file does."""
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class _OnDisk(NamedTuple):
    path: Path
    digest: str
    stamp: tuple[int, ...]


class ModelFiles(Mapping[str, bytes]):
    """Each file's content by its name.

    A large graph or tokeniser stays on disk, since the library that runs it makes a copy of its own. It is
    read again when it is asked for, and refused if it has changed since.
    """

    def __init__(self, files: Mapping[str, bytes | _OnDisk]) -> None:
        self._files = files

    @classmethod
    def in_folder(cls, folder: Path) -> Self:
        files: dict[str, bytes | _OnDisk] = {}
        folder = folder.resolve()  # a symlink may be swapped while its files are read
        for name in FILES:
            if not (path := folder / name).exists():
                continue
            if name in (MANIFEST, REPORT) or (status := path.stat()).st_size <= _MAX_HELD_BYTES:
                files[name] = path.read_bytes()
            else:
                with path.open("rb") as file:
                    found = hashlib.file_digest(file, "sha256").hexdigest()
                files[name] = _OnDisk(path, found, file_stamp(status))
        return cls(files)

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)

    def __contains__(self, name: object) -> bool:
        return name in self._files

    def __getitem__(self, name: str) -> bytes:
        if isinstance(file := self._files[name], bytes):
            return file
        try:
            if digest(content := file.path.read_bytes()) == file.digest:
                return content
        except FileNotFoundError:
            pass
        raise ModelError(f"{file.path} was changed or removed after the model was loaded; load it again")

    def size(self, name: str) -> int:
        file = self._file(name)
        return len(file) if isinstance(file, bytes) else file.stamp[1]

    def digest(self, name: str) -> str:
        file = self._file(name)
        return digest(file) if isinstance(file, bytes) else file.digest

    def check(self, name: str, hashes: Mapping[str, str]) -> str:
        """The file's hash, which must be the one in `hashes`."""
        if (found := self.digest(name)) != hashes.get(name):
            raise ModelError(f"{name} does not match its hash in {MANIFEST}: it is damaged or half copied")
        return found

    @contextmanager
    def opening(self, name: str) -> Iterator[bytes | Path]:
        """The content or the path, for a library that can read either without a further copy."""
        if isinstance(file := self._file(name), bytes):
            yield file
            return
        yield file.path
        if file_stamp(file.path.stat()) != file.stamp:
            raise ModelError(f"{name} changed while it was being loaded")

    def _file(self, name: str) -> bytes | _OnDisk:
        if name not in self._files:
            raise ModelError(f"{name} is missing")
        return self._files[name]
