"""Several worker processes: starting them, replacing one that dies, and stopping them all.

uvicorn's own supervisor pings its workers, so it either kills one that is slow to start or is slow to notice
one that could not.
"""

import logging
import multiprocessing
import os
import shutil
import signal
import tempfile
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

from uvicorn.config import STARTUP_FAILURE

from dropneck.errors import ModelError
from dropneck.server.logs import event
from dropneck.server.metrics import SHARED_FOLDER

_MEMORY_FOLDER = "/dev/shm"  # writable even in a container whose root is not
_RESTART_SECONDS = 0.5


def supervise(work: Callable[[], None], count: int, on_stop: Callable[[], None]) -> None:
    """Runs until an exception, such as the one from a signal's handler, or until a worker cannot start."""
    parent = _MEMORY_FOLDER if os.access(_MEMORY_FOLDER, os.W_OK) else None
    with tempfile.TemporaryDirectory(prefix="dropneck-metrics-", dir=parent) as folder:
        os.environ[SHARED_FOLDER] = folder
        workers: list[BaseProcess] = []
        try:
            _keep_running(workers, work, count)
        finally:
            on_stop()
            for worker in workers:
                worker.terminate()
            for worker in workers:
                worker.join()


def _keep_running(workers: list[BaseProcess], work: Callable[[], None], count: int) -> None:
    while True:
        while len(workers) < count:
            # Spawned, since neither CUDA nor onnxruntime's threads survive a fork.
            worker = multiprocessing.get_context("spawn").Process(target=_as_worker, args=(work,))
            worker.start()
            workers.append(worker)
        ended = wait([each.sentinel for each in workers])
        for dead in [each for each in workers if each.sentinel in ended]:
            dead.join()
            workers.remove(dead)
            if dead.exitcode == STARTUP_FAILURE:
                raise ModelError("a worker could not start; the log above has the cause")
            event("worker died", logging.ERROR, worker=dead.pid, exit_code=dead.exitcode)
        time.sleep(_RESTART_SECONDS)


def _as_worker(work: Callable[[], None]) -> None:
    threading.Thread(target=_stop_when_orphaned, daemon=True).start()
    work()


def _stop_when_orphaned() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
        shutil.rmtree(os.environ[SHARED_FOLDER], ignore_errors=True)
