"""A folder of Parquet parts to another, one part for each.

Finished parts wait in `OUT.partial` until all are there, so that OUT never looks whole when it is not. Each
records what made it, and a rerun does only the rest.
"""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from dropneck.bulk.jobs import Job
from dropneck.bulk.stream import Outcome, Progress, Stream
from dropneck.errors import ClusterError, OutputError
from dropneck.io import whole_file
from dropneck.io.parquet import ParquetTable, parquet_parts, stored_note, write_parquet
from dropneck.model import Runtime

_STAMP = "dropneck"


@dataclass(frozen=True)
class PartTask:
    job: Job
    source: Path
    target: Path
    stamp: str
    """The model, the job, and the size and time of the source."""

    def run(self, model: Runtime, threads: int) -> Outcome:
        stream = Stream(self.job, model, ParquetTable(self.source), threads, lambda share: None)
        self.target.parent.mkdir(parents=True, exist_ok=True)
        with whole_file(self.target, force=True) as partial:
            write_parquet(partial, stream.tables(), {_STAMP: self.stamp})
        return stream.outcome


def run_parts(
    job: Job,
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
    tasks = [
        PartTask(job, data / name, waiting / name, stamp)
        for name, stamp in stamps.items()
        if stamp not in (stored_note(out / name, _STAMP), stored_note(waiting / name, _STAMP))
    ]
    outcome = Outcome(skipped_parts=len(stamps) - len(tasks))
    for done, part in enumerate(_outcomes(tasks, model, cluster, threads), 1):
        outcome.add(part)
        progress(done / len(tasks))
    if lost := [task.target for task in tasks if stored_note(task.target, _STAMP) != task.stamp]:
        raise ClusterError(f"a worker wrote {lost[0]}, but not where this machine sees it; share that folder")
    _publish(waiting, out, stale + _stale_parts(waiting, stamps, data))
    return outcome


def _stamp(job: Job, model: Runtime, part: Path) -> str:
    status = part.stat()
    return f"{model.model_id} {job} {status.st_size} {status.st_mtime_ns}"


def _stale_parts(folder: Path, stamps: dict[Path, str], data: Path) -> list[Path]:
    """Our files in `folder` that this job would not write. Anyone else's file is a refusal."""
    if data.is_relative_to(folder):
        raise OutputError(f"{folder} holds the input of this command; write to another folder")
    if folder.is_file() or not folder.parent.is_dir():
        raise OutputError(f"cannot make the folder {folder}: a file has that name, or its parent is missing")
    stale = []
    for path in _files(folder):
        stamp = stored_note(path, _STAMP)
        if stamp is None and not path.name.startswith("."):
            raise OutputError(f"{folder} holds {path.name}, which dropneck did not write; use another folder")
        if (stamp or path.match(".*.partial")) and stamps.get(path.relative_to(folder), "") != stamp:
            stale.append(path)
    return stale


def _outcomes(tasks: list[PartTask], model: Runtime, cluster: str | None, threads: int) -> Iterator[Outcome]:
    if cluster is None or not tasks:
        return (task.run(model, threads) for task in tasks)
    from dropneck.bulk.cluster import run_on_cluster

    return run_on_cluster([task.run for task in tasks], model, cluster)


def _publish(waiting: Path, out: Path, stale: list[Path]) -> None:
    for path in stale:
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
