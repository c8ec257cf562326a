"""The set of loaded models, kept in step with a folder.

The folder is polled, because change events do not cross NFS, object-store mounts or Docker Desktop's shares,
and do not follow a symlink that is swapped.
"""

import asyncio
import logging
import math
import os
import time
from pathlib import Path

from dropneck.errors import DropneckError, ModelError, OptionError, WrongModelError
from dropneck.model import Runtime
from dropneck.model.manifest import FILES
from dropneck.server import metrics
from dropneck.server.failures import UnknownModelError, quote
from dropneck.server.logs import event, log
from dropneck.server.served import Served

_POLL_SECONDS = 0.5
_RETRY_SECONDS = 30  # a load can also fail for a passing cause, such as a full GPU
_SCANS_BEFORE_REMOVAL = 3  # replacing a folder leaves a moment in which it is absent

Stamp = tuple[tuple[str, int, int, int, int], ...]


def demo_folder() -> Path:
    """Inside an installed wheel, or else in the checkout of an editable install."""
    package = Path(__file__).parents[1]
    return package / "demos" if (package / "demos").is_dir() else package.parents[1] / "models"


class Repository:
    """`models` is replaced whole and never changed, so a request needs no lock to read it."""

    def __init__(self, path: Path, device: str, threads: int, batch_rows: int) -> None:
        self._root = Path(os.path.abspath(path))  # noqa: PTH100 (resolving would pin a symlink's target)
        self._device, self._threads, self._batch_rows = device, threads, batch_rows
        self._is_single = bool(_stamp(self._root))
        self._stamps: dict[str, Stamp] = {}
        self._retry_at: dict[str, float] = {}
        self._absences: dict[str, int] = {}
        self.models: dict[str, Served] = {}
        if not self._root.is_dir():
            raise ModelError(f"{path} is not a folder; give a model's folder, or a folder of models")
        errors = self.refresh()
        if not self.models:
            raise errors[0] if errors else ModelError(f"{path} holds no model; `dropneck train` makes one")

    def named(self, name: str) -> Served:
        if served := self.models.get(name):
            return served
        raise UnknownModelError(f"no model is called {quote(name)}; GET /models lists those that are served")

    def find(self, name: str | None, model_id: str | None) -> Served:
        if name is None and model_id is not None:
            return self._with_id(model_id)
        if name is None and not self._is_single:
            raise OptionError("say which model with `model` or `model_id`; GET /models lists them")
        served = self.named(self._root.name if name is None else name)
        served.check_id(model_id)
        return served

    async def watch(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            try:
                await asyncio.to_thread(self.refresh)
            except Exception:  # noqa: BLE001 (whatever it was, the next scan may succeed)
                log.exception("cannot scan the models; those that are loaded stay")
                await asyncio.sleep(10 * _POLL_SECONDS)

    def refresh(self) -> list[DropneckError]:
        """Load what has changed and drop what is gone. A failed load leaves the model before it in place."""
        found = {folder.name: (folder, stamp) for folder in self._folders() if (stamp := _stamp(folder))}
        errors = [self._load(*found[name]) for name in found if self._is_due(name, found[name][1])]
        self._absences = {name: self._absences.get(name, 0) + 1 for name in self._stamps.keys() - found}
        for name, scans in self._absences.items():
            if scans >= _SCANS_BEFORE_REMOVAL:
                self._remove(name)
        metrics.models_loaded.set(len(self.models))
        return [error for error in errors if error]

    def _is_due(self, name: str, stamp: Stamp) -> bool:
        return stamp != self._stamps.get(name) or time.monotonic() > self._retry_at.get(name, math.inf)

    def _with_id(self, model_id: str) -> Served:
        for served in self.models.values():
            if served.model.model_id == model_id:
                return served
        raise WrongModelError(
            f"no model with the model_id {quote(model_id)} is served; it may have been replaced"
        )

    def _folders(self) -> list[Path]:
        if self._is_single:
            return [self._root]
        names = sorted(entry.name for entry in self._root.iterdir())
        return [self._root / name for name in names if not name.startswith(".") and name.isprintable()]

    def _load(self, folder: Path, stamp: Stamp) -> DropneckError | None:
        name = folder.name
        self._stamps[name] = stamp
        loaded, failed = (metrics.model_loads.labels(name, result) for result in ("loaded", "failed"))
        try:
            model = Runtime.load(folder, self._device, self._threads)
            self.models = dict(sorted({**self.models, name: Served(model, self._batch_rows)}.items()))
        except DropneckError as error:
            failed.inc()
            self._retry_at[name] = time.monotonic() + _RETRY_SECONDS
            event("model refused", logging.ERROR, model=name, cause=str(error))
            return error
        loaded.inc()
        self._retry_at.pop(name, None)
        event("model loaded", model=name, model_id=model.model_id, device=model.device)
        return None

    def _remove(self, name: str) -> None:
        del self._stamps[name]
        self.models = {other: served for other, served in self.models.items() if other != name}
        event("model removed", model=name)


def _stamp(folder: Path) -> Stamp:
    """Changes whenever one of a model's files does. Empty for what is no model folder."""
    stamp = []
    for name in FILES:
        try:
            status = (folder / name).stat()
        except OSError:
            continue
        stamp.append((name, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return tuple(stamp)
