"""A folder of Parquet parts to another, one part for each.

Finished parts wait in `OUT.partial` until all are there, so that OUT never looks whole when it is not. Each
records what made it, and a rerun does only the rest.
"""

import json
import shutil
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from dropneck.bulk.jobs import BulkJob
from dropneck.bulk.stream import Outcome, Progress, Stream
from dropneck.errors import ClusterError, OutputError
from dropneck.io.features import FarValues, Findings
from dropneck.io.output import copy_permissions, replacing, sole_writer, writing
from dropneck.io.parquet import parquet_parts, stored_metadata, write_parquet
from dropneck.model import Runtime

_STAMP, _DRIFT = "dropneck", "dropneck.drift"


@dataclass(frozen=True)
class PartTask:
    job: BulkJob
    source: Path
    target: Path
    replaces: Path
    stamp: str
    """The model, the job, and the size and time of the source."""

    def run(self, model: Runtime, threads: int) -> Outcome:
        stream = Stream(self.job, model, self.source, threads, lambda share: None)
        outcome = stream.outcome
        self.target.parent.mkdir(parents=True, exist_ok=True)
        with replacing(self.target, like=self.replaces) as partial:
            write_parquet(
                partial,
                stream.tables(),
                lambda: {_STAMP: self.stamp, _DRIFT: json.dumps([outcome.rows, outcome.far])},
            )
        return outcome


@contextmanager
def only_job(out: Path) -> Iterator[None]:
    """Two jobs with one `out` would take each other's waiting parts, so the second is refused."""
    folder = out.resolve()
    if not folder.parent.is_dir():
        raise OutputError(f"cannot make the folder {folder}: its parent is missing")
    with writing(out), ExitStack() as stack:
        try:
            stack.enter_context(sole_writer(folder, wait=False))
        except BlockingIOError:
            raise OutputError(f"another job is writing {out}; wait for it, or choose another --out") from None
        yield


def run_parts(
    job: BulkJob,
    model: Runtime,
    data: Path,
    out: Path,
    force: bool,
    cluster: str | None,
    threads: int,
    progress: Progress,
) -> Outcome:
    data, out = data.resolve(), out.resolve()  # workers have a working directory of their own
    waiting = out.with_name(f"{out.name}.partial")
    stamps = {part.relative_to(data): _stamp(job, model, part) for part in parquet_parts(data)}
    stale = _stale_parts(out, stamps, data)
    if stale and not force:
        raise OutputError(f"{stale[0]} is from another model, job or input; add --force to replace it")
    _stale_parts(waiting, stamps, data)
    tasks, unpublished = [], Findings()
    for name, stamp in stamps.items():
        if stored_metadata(waiting / name, _STAMP) == stamp:
            unpublished.add(_stored_drift(waiting / name))  # so a rerun refuses the same drift
        elif stored_metadata(out / name, _STAMP) != stamp:
            tasks.append(PartTask(job, data / name, waiting / name, out / name, stamp))
    if tasks and out.exists():
        waiting.mkdir(0o700, exist_ok=True)
        copy_permissions(out, waiting)
    outcome = Outcome(skipped_parts=len(stamps) - len(tasks))
    with closing(_outcomes(tasks, model, cluster, threads)) as outcomes:
        for done, part in enumerate(outcomes, 1):
            outcome.add(part)
            unpublished.add(part)
            if not job.allow_drift:
                unpublished.check_drift(model.inputs, str(data), finished=False)
            progress(done / len(tasks))
    if not job.allow_drift:
        unpublished.check_drift(model.inputs, str(data), finished=True)
    if lost := [task.target for task in tasks if stored_metadata(task.target, _STAMP) != task.stamp]:
        raise ClusterError(f"a worker wrote {lost[0]}, but not where this machine sees it; share that folder")
    _publish(waiting, out, stale + _stale_parts(waiting, stamps, data))
    return outcome


def _stamp(job: BulkJob, model: Runtime, part: Path) -> str:
    status = part.stat()
    return f"{model.model_id} {job} {status.st_size} {status.st_mtime_ns}"


def _stored_drift(part: Path) -> Findings:
    rows, far = json.loads(stored_metadata(part, _DRIFT) or "[0, {}]")
    return Findings(rows, far={name: FarValues(*values) for name, values in far.items()})


def _stale_parts(folder: Path, stamps: dict[Path, str], data: Path) -> list[Path]:
    """Our files in `folder` that this job would not write. A file that dropneck did not write is an error."""
    if data.is_relative_to(folder):
        raise OutputError(f"{folder} holds the input of this command; write to another folder")
    if folder.is_file():
        raise OutputError(f"cannot make the folder {folder}: a file has that name")
    stale = []
    for path in _files(folder):
        if path.name.startswith("."):
            continue
        stamp = stored_metadata(path, _STAMP)
        if stamp is None:
            raise OutputError(f"{folder} holds {path.name}, which dropneck did not write; use another folder")
        if stamps.get(path.relative_to(folder)) != stamp:
            stale.append(path)
    return stale


def _outcomes(tasks: list[PartTask], model: Runtime, cluster: str | None, threads: int) -> Generator[Outcome]:
    if cluster is None or not tasks:
        return (task.run(model, threads) for task in tasks)
    from dropneck.bulk.cluster import run_on_cluster

    return run_on_cluster([task.run for task in tasks], model, cluster)


def _publish(waiting: Path, out: Path, stale: list[Path]) -> None:
    for path in (*stale, *waiting.rglob(".*.partial")):  # the latter are from killed jobs and workers
        path.unlink(missing_ok=True)
    if not out.exists():
        waiting.rename(out)
    elif waiting.exists():
        for path in _files(waiting):
            target = out / path.relative_to(waiting)
            target.parent.mkdir(parents=True, exist_ok=True)
            path.replace(target)
        shutil.rmtree(waiting)


def _files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())
