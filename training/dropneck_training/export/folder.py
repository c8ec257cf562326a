"""Writing a model folder, or a sweep's folder of them: whole or not at all, and never over others' files."""

import json
import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from dropneck import Model
from dropneck.errors import OutputError
from dropneck.io import whole_file
from dropneck.io.output import copy_permissions
from dropneck.model.manifest import FILES, MANIFEST, REPORT

SWEEP_TABLE = "sweep.csv"


def save(model: Model, out: str | Path, force: bool = False) -> Model:
    """Write `model` to the folder `out`, and return it as loaded from there."""
    write_folder(model.files, Path(out), force)
    return Model.load(out)


def add_report(folder: Path, page: str) -> None:
    """It is as private as the manifest beside it."""
    with whole_file(folder / REPORT, force=True) as partial:
        copy_permissions(folder / (MANIFEST if (folder / MANIFEST).exists() else SWEEP_TABLE), partial)
        partial.write_text(page, encoding="utf-8")


def write_folder(files: Mapping[str, bytes], out: Path, force: bool, of_sweep: bool = False) -> None:
    check_destination(out, force, of_sweep)
    folder = out.resolve()
    folder.parent.mkdir(parents=True, exist_ok=True)
    # Beside the destination, so that a rename moves it. Its name starts with a dot, which a server skips.
    stage = Path(tempfile.mkdtemp(prefix=".dropneck-", dir=folder.parent))
    new, old = stage / "new", stage / "old"
    try:
        for name, content in files.items():
            (new / name).parent.mkdir(parents=True, exist_ok=True)
            with (new / name).open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        if folder.exists():
            _copy_modes(folder, new)
            folder.rename(old)
        new.rename(folder)
    finally:
        if old.exists() and not folder.exists():
            old.rename(folder)
        shutil.rmtree(stage)


def _copy_modes(old: Path, new: Path) -> None:
    """What replaces a private model stays private. A new file gets the narrowest mode of the old ones."""
    narrowest = min((path.stat().st_mode & 0o777 for path in old.rglob("*") if path.is_file()), default=None)
    for path in (*new.rglob("*"), new):
        if (twin := old / path.relative_to(new)).exists():
            copy_permissions(twin, path)
        elif path.is_file() and narrowest is not None:
            path.chmod(narrowest)


def check_destination(folder: Path, force: bool, of_sweep: bool = False) -> None:
    """Refuse before the training whatever would be refused after it."""
    if folder.resolve() == Path.cwd() or folder.is_mount():
        raise OutputError(
            f"{folder.resolve()} cannot be swapped for a new folder; name one inside it as --out"
        )
    nearest = next(parent for parent in folder.resolve().parents if parent.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise OutputError(f"cannot write in {nearest}: {error.strerror}") from None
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
    """Files under our names are ours only beside a manifest of ours."""
    try:
        stored = json.loads((folder / MANIFEST).read_bytes())
    except (OSError, ValueError):
        stored = None
    ours = FILES if isinstance(stored, dict) and {"format_version", "model_id"} <= stored.keys() else ()
    return [entry.name for entry in folder.iterdir() if entry.name not in ours or not entry.is_file()]


def _strangers_to_sweep(folder: Path) -> list[str]:
    """A sweep's table starts each line with the name of a model folder that it wrote."""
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
