"""`dropneck serve`: the socket, uvicorn, and with several workers, the process that supervises them.

uvicorn's own supervisor is not used. It pings its workers with one timeout, so it either kills a worker that
is slow to load its models, or is slow to notice one that failed.
"""

import asyncio
import logging
import multiprocessing
import os
import shutil
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing.connection import Connection as Pipe
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from typing import Any

import uvicorn
from prometheus_client.multiprocess import mark_process_dead

from dropneck import heap
from dropneck.cores import usable_cores
from dropneck.engine.logs import event, logging_to_stderr
from dropneck.engine.metrics import SHARED_FOLDER
from dropneck.engine.repository import Files, KeptModels, ModelPath, Repository
from dropneck.errors import DropneckError, ModelError, OptionError
from dropneck.http.app import service_for
from dropneck.http.asgi import Application
from dropneck.http.connection import Connection, Connections
from dropneck.http.options import ServeOptions
from dropneck.model.folder import ModelFiles

_SHUTDOWN_SECONDS = 25  # within the 30 that Kubernetes allows
_RESTART_SECONDS, _RETRY_START_SECONDS = 0.5, 5
_CANNOT_START = 3  # a worker's exit code
_SPARE_FILES = 128  # for models, metrics and pages
_MEMORY_FOLDER = "/dev/shm"  # writable even in a container whose root is not


def serve(options: ServeOptions) -> None:
    workers, threads = options.share_out(usable_cores())
    with _as_server_process(), _bind(options.host, options.port) as listener:
        where = ModelPath.at(options.path)
        if workers == 1:
            _run(Repository(where, options.device, threads).open(), options, listener)
        else:
            _Supervisor(partial(_work, where, options, threads, listener)).run(workers, listener)


@contextmanager
def _as_server_process() -> Iterator[None]:
    # uvicorn takes these over while it runs, and raises them again once it has finished what was in flight.
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, lambda *_: sys.exit(0))
    with logging_to_stderr():
        yield


def _bind(host: str, port: int) -> socket.socket:
    """The socket does not listen yet, so a probe that only connects fails until the models are warmed up."""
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


def _run(repository: Repository, options: ServeOptions, listener: socket.socket) -> None:
    service = service_for(repository, options)
    connections = Connections(service, _allow_connections(options.max_connections), options.body_timeout)
    protocol: Any = partial(Connection, connections)
    config = uvicorn.Config(Application(service), http=protocol, ws="none", lifespan="off", log_config=None)
    heap.tune()
    _Server(config, connections, listener, options.drain_seconds).run([listener])


def _allow_connections(wanted: int) -> int:
    """Raise the limit on open files, which is often 1,024, and return how many connections fit in it."""
    if sys.platform == "win32":
        return wanted
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):  # twice as many, as a burst is accepted before any is shed
        files = max(soft, 2 * wanted + _SPARE_FILES)
        resource.setrlimit(resource.RLIMIT_NOFILE, (files if hard < 0 else min(files, hard), hard))
    return max(1, min(wanted, resource.getrlimit(resource.RLIMIT_NOFILE)[0] - _SPARE_FILES))


class _Server(uvicorn.Server):
    def __init__(
        self, config: uvicorn.Config, connections: Connections, listener: socket.socket, drain_seconds: float
    ) -> None:
        super().__init__(config)
        self._connections, self._listener, self._drain_seconds = connections, listener, drain_seconds

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        self._connections.tick()
        await super().startup(sockets)
        host, port = self._listener.getsockname()[:2]
        event("listening", url=f"http://{f'[{host}]' if ':' in host else host}:{port}")

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        event("stopping")
        self._connections.is_draining = True
        finishing = asyncio.create_task(self._finish())
        while not (finishing.done() or self.force_exit):  # a second Ctrl-C sets `force_exit`
            await asyncio.wait([finishing], timeout=0.1)
        finishing.cancel()

    async def _finish(self) -> None:
        await asyncio.sleep(self._drain_seconds)
        # Closing the listener resets the connections that the kernel has accepted and we have not.
        backlog = []
        with suppress(OSError):
            while True:
                backlog.append(self._listener.accept()[0])
        for server in self.servers:
            server.close()
        self._listener.close()
        for client in backlog:
            with suppress(OSError):
                await asyncio.get_running_loop().connect_accepted_socket(
                    partial(Connection, self._connections), client
                )
        with suppress(TimeoutError):
            await asyncio.wait_for(self._connections.close(), _SHUTDOWN_SECONDS)


class _Supervisor:
    """It keeps the files of the models in service, so that a new worker serves what the others do."""

    def __init__(self, work: Callable[[Pipe], None]) -> None:
        self._work = work
        self._workers: dict[Pipe, BaseProcess] = {}
        self._models = KeptModels()

    def run(self, count: int, listener: socket.socket) -> None:
        """Keep `count` workers running, until a signal comes or one of the first workers cannot start."""
        parent = _MEMORY_FOLDER if os.access(_MEMORY_FOLDER, os.W_OK) else None
        with tempfile.TemporaryDirectory(prefix="dropneck-metrics-", dir=parent) as folder:
            os.environ[SHARED_FOLDER] = folder
            try:
                self._keep_running([self._start(None) for _ in range(count)])
            finally:
                listener.close()  # left open, it would queue connections that no worker will accept
                for pipe, worker in self._workers.items():
                    pipe.close()
                    worker.terminate()
                for worker in self._workers.values():
                    worker.join()

    def _start(self, inherited: dict[str, Files] | None) -> BaseProcess:
        context = multiprocessing.get_context("spawn")  # CUDA and onnxruntime do not work after a fork
        ours, theirs = context.Pipe()
        with theirs:
            worker = context.Process(target=self._work, args=(theirs,))
            worker.start()
        with suppress(OSError):  # if the worker has died already, `_keep_running` finds out
            ours.send(inherited)
        self._workers[ours] = worker
        return worker

    def _keep_running(self, first: list[BaseProcess]) -> None:
        while True:
            ready = wait(list(self._workers))
            for pipe in [each for each in self._workers if each in ready]:
                try:
                    name, files = pipe.recv()
                except (EOFError, OSError):
                    pipe.close()
                    self._replace(dead := self._workers.pop(pipe), is_first=dead in first)
                    continue
                self._models.update(name, files)

    def _replace(self, dead: BaseProcess, is_first: bool) -> None:
        dead.join()
        mark_process_dead(dead.pid)  # type: ignore[no-untyped-call]
        could_not_start = dead.exitcode == _CANNOT_START
        if could_not_start and is_first:
            raise ModelError("a worker could not start; the log above has the cause")
        event("worker died", logging.ERROR, worker=dead.pid, exit_code=dead.exitcode)
        time.sleep(_RETRY_START_SECONDS if could_not_start else _RESTART_SECONDS)
        self._start(self._models.files())


def _work(
    where: ModelPath, options: ServeOptions, threads: int, listener: socket.socket, supervisor: Pipe
) -> None:
    def report(name: str, files: ModelFiles | None) -> None:
        with suppress(OSError):  # the supervisor is stopping
            supervisor.send((name, files))

    threading.Thread(target=_stop_when_orphaned, daemon=True).start()
    with _as_server_process():
        try:
            repository = Repository(where, options.device, threads, report).open(supervisor.recv())
        except (DropneckError, EOFError, OSError) as error:
            event("cannot start", logging.ERROR, cause=str(error))
            sys.exit(_CANNOT_START)
        _run(repository, options, listener)


def _stop_when_orphaned() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
        shutil.rmtree(os.environ[SHARED_FOLDER], ignore_errors=True)
