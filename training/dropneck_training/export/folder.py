"""Writing a model folder: whole or not at all, and never over anyone else's files."""

import json
import shutil
import tempfile
from pathlib import Path

from dropneck.errors import OutputError
from dropneck.model import Model
from dropneck.model.manifest import FILES, MANIFEST


def save(model: Model, out: str | Path, force: bool = False) -> Model:
    """Write `model` to the folder `out`, and return it as loaded from there."""
    folder = Path(out).resolve()
    check_destination(folder, force)
    folder.parent.mkdir(parents=True, exist_ok=True)
    # Beside the destination, so that a rename moves it; under a dot, so that a server passes over it.
    stage = Path(tempfile.mkdtemp(prefix=".dropneck-", dir=folder.parent))
    new, old = stage / "new", stage / "old"
    try:
        new.mkdir()
        for name, content in model.files.items():
            (new / name).write_bytes(content)
        if folder.exists():
            folder.rename(old)
        new.rename(folder)
    finally:
        if old.exists() and not folder.exists():
            old.rename(folder)
        shutil.rmtree(stage)
    return Model.load(folder)


def check_destination(folder: Path, force: bool) -> None:
    """Refuse now what `save` would refuse after the training."""
    nearest = next(parent for parent in folder.resolve().parents if parent.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise OutputError(f"cannot write in {nearest}: {error.strerror}") from None
    if folder.resolve() == Path.cwd():
        raise OutputError("--out is the current folder; name a new one, such as models/mine")
    if not folder.exists():
        return
    if not folder.is_dir():
        raise OutputError(f"{folder} is a file; --out names a folder")
    if not any(folder.iterdir()):
        return
    if strangers := _strangers(folder):
        raise OutputError(
            f"{folder} holds {strangers[0]!r}, which dropneck did not write, so it is never replaced; "
            "choose another --out"
        )
    if not force:
        raise OutputError(
            f"{folder} already holds a model, and replacing it orphans any codes stored from it; "
            "pass --force, or choose another --out"
        )


def _strangers(folder: Path) -> list[str]:
    """Files under our names are ours only beside a manifest of ours."""
    try:
        stored = json.loads((folder / MANIFEST).read_bytes())
    except (OSError, ValueError):
        stored = None
    ours = FILES if isinstance(stored, dict) and {"format_version", "model_id"} <= stored.keys() else ()
    return sorted(entry.name for entry in folder.iterdir() if entry.name not in ours or not entry.is_file())
