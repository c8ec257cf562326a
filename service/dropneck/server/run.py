"""Running the application under uvicorn, in one process or several."""

import logging
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Callable
from functools import partial

import uvicorn
from starlette.types import ASGIApp
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

from dropneck.errors import DropneckError, ModelError, OptionError
from dropneck.server.app import create_app
from dropneck.server.connection import Connection
from dropneck.server.cores import share_out, usable_cores
from dropneck.server.logs import configure_logs, event
from dropneck.server.metrics import SHARED_FOLDER
from dropneck.server.options import ServeOptions

_KEEP_ALIVE_SECONDS = 75  # longer than a proxy's usual 60, so that it is the proxy that closes
_SHUTDOWN_SECONDS = 25  # within the 30 that Kubernetes allows
_MEMORY_FOLDER = "/dev/shm"  # writable even in a container whose root is not


def serve(options: ServeOptions) -> None:
    configure_logs()
    workers, threads = share_out(options, usable_cores())
    # uvicorn raises the signal again once it has finished what was in flight; that is a clean exit.
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, lambda *_: sys.exit(0))
    with _bind(options.host, options.port) as listener:
        if workers == 1:
            app = create_app(options, threads)
            listener.listen()
            _announce(listener, threads)
            uvicorn.Server(_config(lambda: app, options, workers)).run([listener])
        else:
            start = partial(_start_worker, options, threads, listener)
            _supervise(_config(start, options, workers), listener)
    event("stopped")


def _bind(host: str, port: int) -> socket.socket:
    """Bound but not yet listening, so that a probe that only connects fails until the models are warm."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise OptionError(
            f"cannot listen on {host}:{port}: {error.strerror}; choose another --host or --port"
        ) from None
    return listener


def _announce(listener: socket.socket, threads: int) -> None:
    host, port = listener.getsockname()[:2]
    event("listening", url=f"http://{f'[{host}]' if ':' in host else host}:{port}", threads=threads)


def _config(factory: Callable[[], ASGIApp], options: ServeOptions, workers: int) -> uvicorn.Config:
    return uvicorn.Config(
        factory,
        factory=True,
        workers=workers,
        http=Connection,
        ws="none",
        lifespan="on",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_lame_duck=options.drain_seconds,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        timeout_worker_healthcheck=60,  # a worker answers no ping while it is still importing
    )


def _supervise(config: uvicorn.Config, listener: socket.socket) -> None:
    parent = _MEMORY_FOLDER if os.access(_MEMORY_FOLDER, os.W_OK) else None
    with tempfile.TemporaryDirectory(prefix="dropneck-metrics-", dir=parent) as folder:
        os.environ[SHARED_FOLDER] = folder
        supervisor = Multiprocess(config, [listener])
        supervisor.run()
    if any(process.exitcode == STARTUP_FAILURE for process in supervisor.processes):
        raise ModelError("a worker could not start; the log above has the cause")


def _start_worker(options: ServeOptions, threads: int, listener: socket.socket) -> ASGIApp:
    configure_logs()
    threading.Thread(target=_stop_when_orphaned, daemon=True).start()
    try:
        app = create_app(options, threads)
    except (DropneckError, OSError) as error:
        event("cannot start", logging.ERROR, cause=str(error))
        sys.exit(STARTUP_FAILURE)
    listener.listen()
    _announce(listener, threads)
    return app


def _stop_when_orphaned() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        signal.raise_signal(signal.SIGTERM)
