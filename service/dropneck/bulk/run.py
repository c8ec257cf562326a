"""A job from a file to a file, or from a folder of parts to a folder of parts."""

import json
from pathlib import Path

from dropneck.bulk.jobs import BulkJob
from dropneck.bulk.stream import Outcome, Progress, Stream
from dropneck.cores import MAX_THREADS, usable_cores
from dropneck.errors import OptionError, OutputError
from dropneck.io.codes import sidecars
from dropneck.io.folders import holds_pictures
from dropneck.io.output import whole_files, write_npy, writer_for
from dropneck.model import Runtime


def run(
    job: BulkJob,
    model: Runtime,
    data: Path,
    out: Path,
    *,
    force: bool = False,
    cluster: str | None = None,
    progress: Progress = lambda share: None,
) -> Outcome:
    """`out` appears whole or not at all. It is a folder of parts if `data` is one and `out` names no file."""
    plan = job.plan(model)
    threads = min(usable_cores(), MAX_THREADS)
    has_parts = data.is_dir() and not holds_pictures(data)
    if has_parts and out.resolve().is_relative_to(data.resolve()):
        raise OutputError(f"{out} would be read as part of the input {data}; write outside that folder")
    if has_parts and (cluster or out.is_dir() or not out.suffix):
        from dropneck.bulk.parts import only_job, run_parts

        with only_job(out):
            return run_parts(job, model, data, out, force, cluster, threads, progress)
    if cluster:
        raise OptionError(f"--cluster shares out a folder of Parquet parts, and {data} is not one")
    write = writer_for(out)
    if write is write_npy and job.ids:
        raise OptionError("an .npy file has no room for --id; write .parquet, .csv or .jsonl")
    if write is write_npy and (name := plan.options.needs_labels):
        raise OptionError(
            f"an .npy file has no room for the labels of --{name.replace('_', '-')}; write .parquet, "
            ".csv or .jsonl"
        )
    notes = sidecars(out) if write is write_npy else []
    outdated = list(filter(_is_sidecar, notes))
    with whole_files([out, *notes], force=force, inputs=[data], outdated=outdated) as (partial, *beside):
        stream = Stream(job, model, data, threads, progress)
        write(partial, stream.arrays() if notes else stream.tables())
        stream.check_drift(finished=True)
        for note in beside:
            note.write_text(json.dumps(job.about(model) | stream.row_names, default=str) + "\n")
    return stream.outcome


def _is_sidecar(path: Path) -> bool:
    """Whether dropneck wrote this file beside an array. If so, it may be replaced without --force."""
    return path.is_file() and path.read_bytes().startswith(b'{"model_id"')
