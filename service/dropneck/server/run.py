"""Running the application under uvicorn, in one process or several."""

import logging
import os
import signal
import socket
import sys
from functools import partial

import uvicorn
from starlette.types import ASGIApp
from uvicorn.config import STARTUP_FAILURE

from dropneck.cores import usable_cores
from dropneck.errors import DropneckError, OptionError
from dropneck.server.app import create_app
from dropneck.server.connection import Connection
from dropneck.server.logs import configure_logs, event
from dropneck.server.options import ServeOptions, share_out
from dropneck.server.workers import supervise

_KEEP_ALIVE_SECONDS = 75  # longer than a proxy's usual 60, so that it is the proxy that closes
_SHUTDOWN_SECONDS = 25  # within the 30 that Kubernetes allows


def serve(options: ServeOptions) -> None:
    _prepare_process()
    workers, threads = share_out(options, usable_cores())
    with _bind(options.host, options.port) as listener:
        if workers == 1:
            _run(create_app(options, threads), options, listener)
        else:
            # A listener left open here would queue connections that no worker is going to accept.
            supervise(partial(_work, options, threads, listener), workers, on_stop=listener.close)


def _work(options: ServeOptions, threads: int, listener: socket.socket) -> None:
    _prepare_process()
    try:
        app = create_app(options, threads)
    except (DropneckError, OSError) as error:
        event("cannot start", logging.ERROR, cause=str(error))
        sys.exit(STARTUP_FAILURE)
    _run(app, options, listener)


def _prepare_process() -> None:
    configure_logs()
    # uvicorn takes these over while it runs, and raises them again once it has finished what was in flight.
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, lambda *_: sys.exit(0))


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


def _run(app: ASGIApp, options: ServeOptions, listener: socket.socket) -> None:
    config = uvicorn.Config(
        app,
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
    )
    _Server(config).run([listener])


class _Server(uvicorn.Server):
    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        for listener in sockets or []:
            host, port = listener.getsockname()[:2]
            event("listening", url=f"http://{f'[{host}]' if ':' in host else host}:{port}")

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        event("stopping")
        await super().shutdown(sockets)
