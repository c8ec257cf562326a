"""Which files of a folder are data: its Parquet parts, or else its pictures."""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

PICTURE, LABEL = "picture", "label"
"""What a folder's pictures and its subfolders' names are called as columns."""

# This includes formats that cannot be decoded, so that such a file causes an error and is not skipped.
_PICTURES = frozenset(".jpg .jpeg .jfif .jpe .png .webp .bmp .gif .tif .tiff .heic .heif .avif .jxl".split())  # noqa: SIM905


def holds_pictures(data: Any) -> bool:
    """Whether it is the path of a picture, or of a folder that has pictures and no Parquet parts."""
    if not isinstance(data, str | os.PathLike):
        return False
    if not (path := Path(data)).is_dir():
        return path.suffix.lower() in _PICTURES
    return not any(_walk(path, [".parquet"])) and any(_walk(path, _PICTURES))


def picture_files(folder: Path) -> list[Path]:
    """The pictures at any depth in the folder, as paths relative to it."""
    return sorted(_walk(folder, _PICTURES), key=natural_order)


def natural_order(path: Path) -> tuple[list[list[int | str]], Path]:
    """`part.2` comes before `part.10`."""
    pieces = (re.split("([0-9]+)", name) for name in path.parts)
    return [[int(piece) if at % 2 else piece for at, piece in enumerate(each)] for each in pieces], path


def _walk(folder: Path, suffixes: Collection[str]) -> Iterator[Path]:
    """Files with these suffixes. It follows links, visits each folder once, and skips hidden files."""

    def fail(error: OSError) -> None:
        raise error

    seen = set[Path]()
    for place, folders, files in os.walk(folder, onerror=fail, followlinks=True):
        if (real := Path(place).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX", "@eaDir")))
        own = (Path(place, name).relative_to(folder) for name in files if not name.startswith("."))
        yield from (path for path in own if path.suffix.lower() in suffixes)
