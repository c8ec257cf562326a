"""A folder of pictures as a table: each file's name, its picture, and its subfolder as its label."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from copy import copy
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

from dropneck.errors import DataError
from dropneck.io.folders import LABEL, PICTURE, picture_files
from dropneck.io.places import Names, Origin, listed
from dropneck.io.tables import RowBlock, TableSource

FILE = "file"


class PictureFolder(TableSource):
    """A folder of pictures, or a single picture's file."""

    untyped = True
    ids = (FILE,)

    def __init__(self, path: Path) -> None:
        self.title = str(path)
        self._folder, self._files = (
            (path, picture_files(path)) if path.is_dir() else (path.parent, [Path(path.name)])
        )
        self._picture, self._label = PICTURE, LABEL

    @property
    def names(self) -> Names:  # type: ignore[override]
        has_labels = any(len(file.parts) > 1 for file in self._files)
        return Names(dict.fromkeys([FILE, self._picture, *([self._label] if has_labels else [])]))

    def calling(self, picture: str | None = None, label: str | None = None) -> Self:
        renamed = copy(self)
        renamed._picture, renamed._label = picture or self._picture, label or self._label
        return renamed

    def find(self, name: str) -> str:
        if name == self._label and name not in self.names:
            raise DataError(
                f"{self.title} has no subfolders, so its pictures have no labels; put each class in a folder "
                "of its own, or train with --task similarity"
            )
        return super().find(name)

    def _blocks(self, names: Sequence[str]) -> Iterator[RowBlock]:
        # A file's name need not be valid Unicode. Its picture's cell therefore holds the path's own bytes.
        files = [os.fsencode(file.as_posix()).decode(errors="replace") for file in self._files]
        columns = {FILE: pa.array(files)}
        if self._label in names:
            columns[self._label] = pa.array(self._labels(files), pa.string())
        if self._picture in names and self._picture != FILE:
            columns[self._picture] = pa.array([{"path": os.fsencode(file)} for file in self._files])
        origin = Origin(self.title, FILE, np.array(files, object), self._folder)
        yield RowBlock(origin, [columns[name] for name in names], 1)

    def _labels(self, files: list[str]) -> list[str | None]:
        """The first folder in which the paths differ, or the last if they never do."""
        folders = [tuple(file.split("/")[:-1]) for file in files]
        level, deepest = 0, max(map(len, folders)) - 1
        while level < deepest and len({each[: level + 1] for each in folders}) == 1:
            level += 1
        pairs = {each[level : level + 2] for each in folders if len(each) > level + 1}
        shared = sorted(name for name, count in Counter(name for _, name in pairs).items() if count > 1)
        if len(shared) > 1:
            outer = sorted({name for name, _ in pairs})
            raise DataError(
                f"in {self.title}, several of the folders {listed(outer)} hold {listed(shared)}, so it is "
                "unclear which are the classes; name the folder that directly holds one folder for each class"
            )
        return [each[level] if len(each) > level else None for each in folders]
