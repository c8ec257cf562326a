"""A job from a file to a file, or from a folder of parts to a folder of parts."""

import json
from pathlib import Path

from dropneck.bulk.jobs import Job
from dropneck.bulk.stored_codes import sidecar
from dropneck.bulk.stream import Outcome, Progress, Stream
from dropneck.cores import MOST_THREADS, usable_cores
from dropneck.errors import OptionError, OutputError
from dropneck.io import open_source, whole_file
from dropneck.io.output import check_output, write_npy, writer_for
from dropneck.model import Runtime


def run(
    job: Job,
    model: Runtime,
    data: Path,
    out: Path,
    *,
    force: bool = False,
    cluster: str | None = None,
    progress: Progress = lambda share: None,
) -> Outcome:
    """`out` appears whole or not at all. It is a folder of parts if `data` is one and `out` names no file."""
    job.check(model)
    if data.is_dir() and out.resolve().is_relative_to(data.resolve()):
        raise OutputError(f"{out} would be read as part of the input {data}; write outside that folder")
    if data.is_dir() and (cluster or out.is_dir() or not out.suffix):
        from dropneck.bulk.parts import run_parts

        return run_parts(job, model, data, out, force, cluster, _threads(), progress)
    if cluster:
        raise OptionError(f"--cluster shares out a folder of Parquet parts, and {data} is not a folder")
    return _run_file(job, model, data, out, force, progress)


def _run_file(job: Job, model: Runtime, data: Path, out: Path, force: bool, progress: Progress) -> Outcome:
    write = writer_for(out)
    if write is write_npy and job.ids:
        raise OptionError("an .npy file has no room for --id; write .parquet, .csv or .jsonl")
    check_output(out, force=force, inputs=[data])
    stream = Stream(job, model, open_source(data), _threads(), progress)
    if write is not write_npy:
        with whole_file(out, force=force, inputs=[data]) as partial:
            write(partial, stream.tables())
        return stream.outcome
    # A note that outlived its array is no reason to refuse.
    is_orphan = sidecar(out).is_file() and sidecar(out).read_bytes().startswith(b'{"model_id"')
    with (
        whole_file(sidecar(out), force=force or is_orphan) as note,
        whole_file(out, force=force, inputs=[data]) as partial,
    ):
        write(partial, stream.arrays())
        note.write_text(json.dumps(job.about(model)) + "\n")
        sidecar(out).unlink(missing_ok=True)  # so that the new array is never beside the old model_id
    return stream.outcome


def _threads() -> int:
    return min(usable_cores(), MOST_THREADS)
