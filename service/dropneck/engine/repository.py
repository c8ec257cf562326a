"""The set of loaded models, kept in step with a folder.

The folder is polled, because change events do not cross NFS, object-store mounts or Docker Desktop's shares,
and do not follow a symlink that is swapped.
"""

import errno
import logging
import math
import os
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from dropneck import heap
from dropneck.engine import metrics
from dropneck.engine.logs import event, log
from dropneck.engine.served import ServedModel
from dropneck.errors import DropneckError, ModelError, OptionError, WrongModelError
from dropneck.model import Runtime
from dropneck.model.folder import FILES, ModelFiles, file_stamp

_POLL_SECONDS = 0.5
_SETTLE_SECONDS = 15  # without a change to its files, after which a folder is no longer being copied
_RETRY_SECONDS = 30  # a load can also fail for a passing cause, such as a full GPU
_TRIM_SECONDS = 30  # an old model is freed with its last request, so memory is given back for this long
_SCANS_BEFORE_REMOVAL = 3  # replacing a folder leaves a moment in which it is absent
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)

Files = Mapping[str, bytes]
Stamp = tuple[tuple[str | int | None, ...], ...]


class UnknownModelError(DropneckError):
    def __init__(self, name: str) -> None:
        super().__init__(f"no model is called {name[:80]!r}; GET /models lists those that are served")


def demo_folder() -> Path:
    """Inside an installed wheel, or else in the checkout of an editable install."""
    package = Path(__file__).parents[1]
    return package / "demos" if (package / "demos").is_dir() else package.parents[1] / "models"


@dataclass(frozen=True)
class ModelPath:
    """One model's folder, or a folder of models."""

    path: Path
    is_single: bool

    @classmethod
    def at(cls, path: Path | None) -> Self:
        folder = Path(os.path.abspath(path or demo_folder()))  # noqa: PTH100 (resolving would pin a symlink)
        if not folder.is_dir():
            raise ModelError(f"{path} is not a folder; give a model's folder, or a folder of models")
        return cls(folder, bool(_stamp(folder)))

    def scan(self) -> dict[str, tuple[Path, Stamp]]:
        folders = [self.path] if self.is_single else sorted(filter(_may_be_model, self.path.iterdir()))
        return {folder.name: (folder, stamp) for folder in folders if (stamp := _stamp(folder))}


class KeptModels:
    """The files of the models in service, from which a new process can serve what the running ones do.

    It holds each distinct file once, however many models have it.
    """

    def __init__(self) -> None:
        self._digests: dict[str, dict[str, str]] = {}
        self._contents: dict[str, bytes] = {}

    def update(self, name: str, files: ModelFiles | None) -> None:
        """Record a model's files, or with `None` its removal, as `Repository` reports to `on_change`."""
        if files is None:
            self._digests.pop(name, None)
        else:
            digests = {file: files.digest(file) for file in files}
            # If the folder has changed again, the repository is about to report that too.
            with suppress(ModelError, OSError):
                self._contents |= {
                    key: files[file] for file, key in digests.items() if key not in self._contents
                }
                self._digests[name] = digests
        self._contents = {key: self._contents[key] for own in self._digests.values() for key in own.values()}

    def files(self) -> dict[str, Files]:
        return {
            name: {file: self._contents[key] for file, key in digests.items()}
            for name, digests in self._digests.items()
        }


class Repository:
    """`models` is replaced whole and never changed, so a request needs no lock to read it.

    `on_change` hears of each model's files once it is served, and gets `None` when it is removed.
    """

    def __init__(
        self,
        where: ModelPath,
        device: str,
        threads: int,
        on_change: Callable[[str, ModelFiles | None], None] = lambda name, files: None,
    ) -> None:
        self.models: dict[str, ServedModel] = {}
        self._where, self._device, self._threads, self._on_change = where, device, threads, on_change
        self._only_name = where.path.name
        self._stamps: dict[str, Stamp] = {}
        self._retry_at: dict[str, float] = {}
        self._absences: dict[str, int] = {}
        self._trim_until = 0.0
        self._closed = threading.Event()
        self._watcher = threading.Thread(target=self._watch, name="models", daemon=True)

    def open(self, inherited: Mapping[str, Files] | None = None) -> Self:
        """Load the models, and watch for changes until `close`.

        A process that joins running ones starts with the models that it has `inherited` from them, since the
        folder may by now be damaged.
        """
        if inherited is None:
            errors = self.refresh()
            if not self.models:
                empty = ModelError(f"{self._where.path} holds no model; `dropneck train` makes one")
                raise errors[0] if errors else empty
        else:
            self._try_refresh()
            for name in inherited.keys() - self.models.keys():
                self._stamps.setdefault(name, ())
                self._add(Runtime(name, inherited[name], self._device, self._threads))
        self._watcher.start()
        return self

    def close(self) -> None:
        self._closed.set()
        if threading.current_thread() is not self._watcher:  # the garbage collector may call from there
            self._watcher.join(1)

    def named(self, name: str) -> ServedModel:
        if model := self.models.get(name):
            return model
        raise UnknownModelError(name)

    def find(self, name: str | None, model_id: str | None) -> ServedModel:
        if name is None and model_id is not None:
            for model in self.models.values():
                if model.runtime.model_id == model_id:
                    return model
            raise WrongModelError(
                f"no model with the model_id {model_id[:80]!r} is served; it may have been replaced"
            )
        if name is None and not self._where.is_single:
            raise OptionError("say which model with `model` or `model_id`; GET /models lists them")
        model = self.named(self._only_name if name is None else name)
        model.check_pin(model_id)
        return model

    def for_codes(self, name: str | None, model_id: str) -> ServedModel:
        """The model that answers for codes which were stored under `model_id`.

        Without a name it is the one with that id. If that is not served, it is one that extends it: the one
        that has replaced the fewest of its heads, then the nearest descendant, then the first by name.
        """
        if (model := self.models.get(name or "")) and model_id in model.runtime.known_ids:
            return model
        heirs = [each for each in self.models.values() if model_id in each.runtime.known_ids]
        if name is None and heirs:
            return min(heirs, key=lambda each: _changes_since(each.runtime, model_id))
        if model and heirs and heirs[0].runtime.code_id == model.runtime.code_id:
            return model
        return self.find(name, model_id)

    def refresh(self) -> list[DropneckError]:
        """Load what has changed and drop what is gone. A failed load leaves the model before it in place."""
        found = self._where.scan()
        errors = [self._load(*found[name]) for name in found if self._is_due(name, found[name][1])]
        self._absences = {name: self._absences.get(name, 0) + 1 for name in self._stamps.keys() - found}
        for name, scans in self._absences.items():
            if scans >= _SCANS_BEFORE_REMOVAL:
                self._remove(name)
        return [error for error in errors if error]

    def _watch(self) -> None:
        pause = _POLL_SECONDS
        while not self._closed.wait(pause):
            pause = _POLL_SECONDS if self._try_refresh() else 10 * _POLL_SECONDS
            if time.monotonic() < self._trim_until:
                heap.trim()

    def _try_refresh(self) -> bool:
        try:
            self.refresh()
        except Exception:  # noqa: BLE001 (whatever it was, the next scan may succeed)
            log.exception("cannot scan the models; those that are loaded stay")
            return False
        return True

    def _is_due(self, name: str, stamp: Stamp) -> bool:
        return stamp != self._stamps.get(name) or time.monotonic() > self._retry_at.get(name, math.inf)

    def _load(self, folder: Path, stamp: Stamp) -> DropneckError | None:
        """A folder that is being copied cannot be loaded, so a failure counts only once it stops changing."""
        name = folder.name
        has_settled, self._stamps[name] = stamp == self._stamps.get(name), stamp
        # Both series exist from the first attempt on, so that Prometheus sees a failure as an increase.
        loaded, failed = (metrics.model_loads.labels(name, result) for result in ("loaded", "failed"))
        try:
            self._add(Runtime.load(folder, self._device, self._threads))
        except DropneckError as error:
            self._retry_at[name] = time.monotonic() + (_RETRY_SECONDS if has_settled else _SETTLE_SECONDS)
            if has_settled:
                failed.inc()
                event("model refused", logging.ERROR, model=name, cause=str(error))
            else:
                event("model incomplete", logging.WARNING, model=name, cause=str(error))
            return error
        loaded.inc()
        self._retry_at.pop(name, None)
        return None

    def _add(self, runtime: Runtime) -> None:
        model = ServedModel(runtime)
        self._on_change(model.name, runtime.files)
        self._put(model.name, model)
        if runtime.gpu_failure:
            event("gpu unusable", logging.WARNING, model=model.name, cause=runtime.gpu_failure)
        routing = {"gpu_from": runtime.gpu_from} if runtime.gpu_from else {}
        event("model loaded", model=model.name, model_id=runtime.model_id, device=runtime.device, **routing)

    def _remove(self, name: str) -> None:
        del self._stamps[name]
        self._on_change(name, None)
        self._put(name, None)
        event("model removed", model=name)

    def _put(self, name: str, model: ServedModel | None) -> None:
        if name in self.models:
            self._trim_until = time.monotonic() + _TRIM_SECONDS
        models = {**self.models, name: model}
        self.models = {name: model for name, model in sorted(models.items()) if model}
        metrics.models_loaded.set(len(self.models))


def _changes_since(runtime: Runtime, model_id: str) -> tuple[int, int]:
    """How many heads of that ancestor have been replaced, and in how many steps it was extended."""
    steps = runtime.known_ids.index(model_id)
    return len(runtime.manifest.extends[steps - 1].replaced) if steps else 0, steps


def _may_be_model(folder: Path) -> bool:
    return not folder.name.startswith(".") and folder.name.isprintable() and folder.name != "lost+found"


def _stamp(folder: Path) -> Stamp:
    """Changes whenever one of a model's files does. It is empty only if they are known to be absent."""
    stamp: list[tuple[str | int | None, ...]] = []
    for name in FILES:
        try:
            stamp.append((name, *file_stamp((folder / name).stat())))
        except OSError as error:
            if error.errno not in _ABSENT:
                stamp.append((name, error.errno))
    return tuple(stamp)
