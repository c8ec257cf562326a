"""Output files that appear whole or not at all."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from dropneck.errors import OutputError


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
