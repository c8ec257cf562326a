"""A server's whole process tree on one core, with the load on another."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

SERVER_CORE, LOAD_CORE = sorted(os.sched_getaffinity(0))[:2]
_START_SECONDS = 90


@dataclass(frozen=True)
class Server:
    port: int
    process: psutil.Process

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    @property
    def tree(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)]

    def megabytes(self) -> float:
        return sum(each.memory_info().rss for each in self.tree) / 1e6

    def freeze(self) -> None:
        """Some servers poll while they are idle, which would take time from the one under test."""
        for each in self.tree:
            each.suspend()

    def thaw(self) -> None:
        for each in self.tree:
            each.resume()

    def idle_share(self, seconds: float) -> float:
        """Of one core, from the scheduler's own count of nanoseconds."""
        before = self._nanoseconds()
        time.sleep(seconds)
        return (self._nanoseconds() - before) / 1e9 / seconds

    def _nanoseconds(self) -> int:
        threads = Path(f"/proc/{self.process.pid}/task").glob("*/schedstat")
        return sum(int(thread.read_text().split()[0]) for thread in threads)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def dropneck_command(path: Path | None, port: int) -> list[str]:
    where = [str(path)] if path else []
    return [str(Path(sys.executable).with_name("dropneck")), "serve", *where, "--port", str(port)]


@contextmanager
def running(command: list[str], port: int, variables: Mapping[str, str] | None = None) -> Iterator[Server]:
    with TemporaryDirectory() as folder, (log := Path(folder, "log")).open("w") as stream:
        pinned = ["taskset", "-c", str(SERVER_CORE), *command]
        process = subprocess.Popen(
            pinned, env=variables, cwd=folder, stdout=stream, stderr=stream, start_new_session=True
        )
        try:
            if not _listens_in_time(process, port):
                raise RuntimeError(f"{' '.join(command)} did not start:\n{log.read_text()[-4000:]}")
            yield Server(port, psutil.Process(process.pid))
        finally:
            _stop(process)


def _listens_in_time(process: subprocess.Popen[bytes], port: int) -> bool:
    deadline = time.monotonic() + _START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
            return True
        time.sleep(0.01)
    return False


def _stop(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is not None:
        return
    tree = psutil.Process(process.pid).children(recursive=True)
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(2)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    for child in tree:  # some peers give their workers a process group of their own
        with suppress(psutil.NoSuchProcess):
            child.kill()
    process.wait()
