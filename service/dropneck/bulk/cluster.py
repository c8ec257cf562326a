"""Parts on Dask distributed. Every worker needs dropneck, and the same files under the same paths."""

import logging
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import CancelledError
from queue import Empty, SimpleQueue
from typing import Any

from distributed import Client, KilledWorker

from dropneck.bulk.stream import Outcome
from dropneck.errors import ClusterError
from dropneck.model import Runtime

Task = Callable[[Runtime, int], Outcome]

_log = logging.getLogger(__name__)

_CONNECT_SECONDS = 10
_POLL_SECONDS = 2
_ANSWER_SECONDS = 60  # a scheduler that is merely busy answers sooner
_IDLE_SECONDS = 30  # time for a worker to start, or to restart
_RESUME = "the finished parts are kept, so run the same command again"


def run_on_cluster(tasks: Sequence[Task], model: Runtime, address: str) -> Generator[Outcome]:
    """Outcomes as they come. When a worker dies, the scheduler gives its parts to another."""
    try:
        client: Any = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise ClusterError(f"no Dask scheduler answers at {address}: {error}") from None
    lost = ClusterError(f"lost the Dask scheduler at {address}; {_RESUME} once it is back")
    finished: SimpleQueue[Any] = SimpleQueue()
    with client:
        try:
            # A task, unlike scattered data, can be run again if the worker that held the model is lost.
            files = client.submit(dict, list(model.files.items()))
            futures = client.map(_run, tasks, name=model.name, files=files, pure=False)
            for future in futures:
                future.add_done_callback(finished.put)
            for _ in futures:
                yield _next_finished(finished, client, address, lost).result(_ANSWER_SECONDS)
        except KilledWorker as error:
            raise ClusterError(
                f"one part killed worker after worker; give them more memory ({error})"
            ) from None
        except (CancelledError, OSError) as error:
            if client.status == "running" and not isinstance(error, CancelledError | TimeoutError):
                raise  # a task's own error, such as a full disk
            raise lost from None


def _next_finished(finished: SimpleQueue[Any], client: Any, address: str, lost: ClusterError) -> Any:
    """Dask itself waits for good, both for a worker and for a scheduler that has gone silent."""
    idle_since = None
    while True:
        try:
            return finished.get(timeout=_POLL_SECONDS)
        except Empty:
            if client.status != "running":
                raise lost from None
        if client.nthreads(callback_timeout=_ANSWER_SECONDS):
            idle_since = None
        elif idle_since is None:
            idle_since = time.monotonic()
            _log.warning("warning: %s has no workers; waiting for one", address)
        elif time.monotonic() - idle_since > _IDLE_SECONDS:
            raise ClusterError(
                f"the Dask cluster at {address} has had no workers for {_IDLE_SECONDS} s; "
                f"start one with `dask worker {address}`; {_RESUME}"
            )


def _run(task: Task, name: str, files: Mapping[str, bytes]) -> Outcome:
    return task(Runtime(name, files), 1)
