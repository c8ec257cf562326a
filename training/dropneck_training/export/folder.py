"""Writing a model folder, or a sweep's folder of them: whole or not at all, and never over others' files."""

import json
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from dropneck import Model
from dropneck.errors import OutputError
from dropneck.io.output import copy_permissions, sole_writer, writing
from dropneck.model.folder import FILES, MANIFEST, REPORT

SWEEP_TABLE = "sweep.csv"

_STAGE = "dropneck-stage"


class ReplacedError(OutputError):
    """The folder that a training wrote no longer holds its model."""


def save(model: Model, out: str | Path, force: bool = False) -> Model:
    """Write `model` to the folder `out`, and return it under that folder's name."""
    files = dict(model.files)  # first, since a loaded model reads its large files from its own folder
    write_folder(files, Path(out), force)
    return Model(Path(out).absolute().name, files)


def write_folder(files: Mapping[str, bytes], out: Path, force: bool, of_sweep: bool = False) -> None:
    _prepare(out)
    folder = out.resolve()
    with writing(out), _staging(folder) as stage:
        _check_replaceable(out, force, of_sweep)
        new = stage / "new"
        for name, content in files.items():
            _write(new / name, content)
        if folder.exists():
            _copy_modes(folder, new)
            folder.rename(stage / "old")
        new.rename(folder)


def add_report(files: Mapping[str, bytes], out: Path, page: str) -> dict[str, bytes]:
    """Put the page beside each manifest and sweep table of the `files` in `out`, and return all the files.

    Each copy is as private as the file beside it.
    """
    folder, content = out.resolve(), page.encode()
    beside = {name: Path(name).with_name(REPORT) for name in files if name.endswith((MANIFEST, SWEEP_TABLE))}
    with writing(out / REPORT), _staging(folder) as stage:
        if not all(
            (folder / name).is_file() and (folder / name).read_bytes() == files[name] for name in beside
        ):
            raise ReplacedError(
                f"{out} was replaced or removed while this training wrote its report, and no longer holds "
                "its result; give each training its own --out"
            )
        for name, report in beside.items():
            _write(stage / REPORT, content)
            copy_permissions(folder / name, stage / REPORT)
            (stage / REPORT).replace(folder / report)
    return {**files, **{report.as_posix(): content for report in beside.values()}}


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def _staging(folder: Path) -> Iterator[Path]:
    """A private folder to write in, while no other process may change `folder`.

    It is beside `folder`, so that a rename moves things there. A server skips it for its leading dot.
    """
    folder.parent.mkdir(parents=True, exist_ok=True)
    with sole_writer(folder):
        stage = folder.with_name(f".{folder.name}.{secrets.token_hex(4)}.{_STAGE}")
        stage.mkdir(0o700)
        try:
            yield stage
        finally:
            _remove_stage(stage, folder)


def _remove_stage(stage: Path, folder: Path) -> None:
    """Delete a staging folder. If a swap stopped between its two renames, restore the old model first."""
    if (stage / "old").exists() and (stage / "new").exists() and not folder.exists():
        (stage / "old").rename(folder)
    shutil.rmtree(stage)


def _remove_abandoned_stages(parent: Path) -> None:
    """Delete the staging folders of killed trainings. A running training is recognised by its lock."""
    for stage in parent.glob(f".?*.????????.{_STAGE}"):
        folder = parent / stage.name[1:].rsplit(".", 2)[0]
        with suppress(OSError), sole_writer(folder, wait=False) as is_abandoned:
            if is_abandoned:
                _remove_stage(stage, folder)


def _copy_modes(old: Path, new: Path) -> None:
    """A model that replaces a private one stays private. A new file gets the strictest old mode."""
    narrowest = min((path.stat().st_mode & 0o777 for path in old.rglob("*") if path.is_file()), default=None)
    for path in (*new.rglob("*"), new):
        if (twin := old / path.relative_to(new)).exists():
            copy_permissions(twin, path)
        elif path.is_file() and narrowest is not None:
            path.chmod(narrowest)


def check_destination(folder: Path, force: bool, of_sweep: bool = False) -> None:
    """Refuse before the training whatever would be refused after it."""
    _prepare(folder)
    _check_replaceable(folder, force, of_sweep)


def _prepare(folder: Path) -> None:
    """Check that a folder can be put there, and clear up after killed trainings."""
    if folder.resolve() == Path.cwd() or folder.is_mount():
        raise OutputError(
            f"{folder.resolve()} cannot be swapped for a new folder; name one inside it as --out"
        )
    nearest = next(parent for parent in folder.resolve().parents if parent.exists())
    _remove_abandoned_stages(folder.resolve().parent)
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise OutputError(f"cannot write in {nearest}: {error.strerror}") from None


def _check_replaceable(folder: Path, force: bool, of_sweep: bool) -> None:
    if folder.is_file():
        raise OutputError(f"{folder} is a file; --out names a folder")
    if not folder.exists() or not any(folder.iterdir()):
        return
    if strangers := _strangers_to_sweep(folder) if of_sweep else _strangers_to_model(folder):
        raise OutputError(
            f"{folder} holds {min(strangers)!r}, which this command did not write, so it is never replaced; "
            "choose another --out"
        )
    if not force:
        raise OutputError(
            f"{folder} already holds a model, and replacing it orphans any codes stored from it; "
            "pass --force, or choose another --out"
        )


def _strangers_to_model(folder: Path) -> list[str]:
    """The entries that dropneck did not write. Without our manifest in the folder, that is all of them."""
    try:
        stored = json.loads((folder / MANIFEST).read_bytes())
    except (OSError, ValueError):
        stored = None
    ours = FILES if isinstance(stored, dict) and {"format_version", "model_id"} <= stored.keys() else ()
    return [entry.name for entry in folder.iterdir() if entry.name not in ours or not entry.is_file()]


def _strangers_to_sweep(folder: Path) -> list[str]:
    """The entries that a sweep did not write. Its table starts each line with the name of a model folder."""
    table = folder / SWEEP_TABLE
    lines = table.read_text(errors="replace").splitlines() if table.is_file() else []
    if not lines or not lines[0].startswith("model,model_id,"):
        return [entry.name for entry in folder.iterdir()]
    models = {line.partition(",")[0] for line in lines[1:]}
    return [
        entry.name
        for entry in folder.iterdir()
        if entry.name not in (SWEEP_TABLE, REPORT)
        and not (entry.name in models and entry.is_dir() and not _strangers_to_model(entry))
    ]
