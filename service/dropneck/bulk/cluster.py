"""Parts on Dask distributed. Every worker needs dropneck, and the same files under the same paths."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from distributed import Client, Future, KilledWorker, as_completed

from dropneck.bulk.stream import Outcome
from dropneck.errors import ClusterError
from dropneck.model import Runtime

Task = Callable[[Runtime, int], Outcome]

_CONNECT_SECONDS = 10


def run_on_cluster(tasks: Sequence[Task], model: Runtime, address: str) -> Iterator[Outcome]:
    """Outcomes as they come. When a worker dies, the scheduler gives its parts to another."""
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise ClusterError(f"no Dask scheduler answers at {address}: {error}") from None
    with client:
        # A task, unlike scattered data, can be run again if the worker that held the model is lost.
        files: Future[dict[str, bytes]] = client.submit(dict, list(model.files.items()))
        futures = [client.submit(_run, task, model.name, files, pure=False) for task in tasks]
        try:
            for _, outcome in as_completed(futures, with_results=True, loop=client.loop):  # type: ignore[no-untyped-call]
                yield outcome
        except KilledWorker as error:
            raise ClusterError(
                f"one part killed worker after worker; give them more memory ({error})"
            ) from None


def _run(task: Task, name: str, files: Mapping[str, bytes]) -> Outcome:
    return task(Runtime(name, files), 1)
