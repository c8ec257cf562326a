"""Folders of Parquet parts, in one process and on Dask."""

import os
import signal
import socket
import threading
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from distributed import LocalCluster

from dropneck.bulk import Encode, run
from dropneck.errors import ClusterError, DataError, OutputError


def times(folder):
    return {path.name: path.stat().st_mtime_ns for path in Path(folder).iterdir()}


def spoil(part):
    """Puts a gap in row 3, and gives the part as it was."""
    table = pd.read_parquet(part)
    table.assign(vector=[row * np.nan if at == 3 else row for at, row in enumerate(table.vector)]).to_parquet(
        part
    )
    return table


def local_cluster(workers, folder):
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        local_directory=str(folder),
        silence_logs=50,
    )


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with local_cluster(2, tmp_path_factory.mktemp("dask")) as cluster:
        yield cluster


def test_parts_give_one_file_or_a_folder_of_the_same_rows(cli, demos, digits, parts, pictures):
    cli("encode", demos / "digits", parts, "--id", "key", "--out", "codes.parquet")
    cli("encode", demos / "digits", parts, "--id", "key", "--out", "codes")
    assert times("codes").keys() == times(parts).keys()
    assert pq.read_table("codes").equals(pq.read_table("codes.parquet"))
    assert (np.stack(pd.read_parquet("codes").code) == digits.encode(pictures, format="packed")).all()


def test_a_failed_job_does_not_look_whole_and_a_rerun_does_only_the_rest(cli, demos, parts):
    encode = ("encode", demos / "digits", parts, "--out", "codes")
    mended = spoil(parts / "part-07.parquet")
    assert "part-07.parquet, row 3" in cli(*encode, code=1)
    assert not Path("codes").exists()
    finished = times("codes.partial")
    mended.to_parquet(parts / "part-07.parquet")
    assert "finished before: 7." in cli(*encode)
    assert finished.items() < times("codes").items()
    mended.to_parquet(parts / "part-12.parquet")
    assert "750 rows" in cli(*encode)
    assert len(times("codes")) == 13
    assert not Path("codes.partial").exists()


def test_parts_of_another_job_are_replaced_only_with_force_and_strangers_never(cli, demos, parts):
    encode = ("encode", demos / "digits", parts, "--out")
    cli(*encode, "codes")
    (parts / "part-00.parquet").unlink()
    assert "add --force" in cli(*encode, "codes", "--bytes", 2, code=1)
    cli(*encode, "codes", "--bytes", 2, "--force")
    assert np.stack(pd.read_parquet("codes").code).shape == (8_250, 2)
    Path("codes/notes.txt").write_text("mine")
    assert "did not write" in cli(*encode, "codes", "--force", code=1)
    assert "part of the input" in cli(*encode, parts, "--force", code=1)


def test_a_second_job_leaves_a_running_ones_parts_alone(tmp_path, digits, parts):
    def start_another(share):
        with pytest.raises(OutputError, match="another job is writing"):
            run(Encode(bytes=2), digits, parts, tmp_path / "codes", force=True)

    (tmp_path / "codes.partial").mkdir()
    (tmp_path / "codes.partial/.part-00.parquet.0123abcd.partial").write_text("from a killed job")
    run(Encode(), digits, parts, tmp_path / "codes", progress=start_another)
    assert times(tmp_path / "codes").keys() == times(parts).keys()
    assert np.stack(pd.read_parquet(tmp_path / "codes").code).shape[1] == 8


def test_a_scheduler_that_does_not_answer_is_named(cli, demos, parts, monkeypatch):
    monkeypatch.setattr("dropneck.bulk.cluster._CONNECT_SECONDS", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        printed = cli("encode", demos / "digits", parts, "--out", "codes", "--cluster", address, code=1)
    assert f"no Dask scheduler answers at {address}" in printed


def test_a_bad_row_on_a_worker_is_named(cluster, tmp_path, digits, parts):
    spoil(parts / "part-00.parquet")
    with pytest.raises(DataError, match=r"part-00\.parquet, row 3"):
        run(Encode(), digits, parts, tmp_path / "codes", cluster=cluster.scheduler_address)
    assert not (tmp_path / "codes").exists()


def test_a_cluster_that_loses_a_worker_writes_what_one_process_does(cluster, tmp_path, digits, parts):
    killed = []

    def kill_a_busy_worker(share):
        busy = {worker.name for worker in list(cluster.scheduler.workers.values()) if worker.processing}
        if busy and not killed:
            killed.append(share)
            os.kill(cluster.workers[min(busy)].pid, signal.SIGKILL)

    job = Encode(ids=("key",))
    run(job, digits, parts, tmp_path / "alone")
    run(
        job,
        digits,
        parts,
        tmp_path / "shared",
        cluster=cluster.scheduler_address,
        progress=kill_a_busy_worker,
    )
    assert killed[0] < 1
    assert times(tmp_path / "shared").keys() == times(parts).keys()
    assert pq.read_table(tmp_path / "shared").equals(pq.read_table(tmp_path / "alone"))


def test_replaced_parts_keep_their_mode(cli, demos, parts):
    cli("encode", demos / "digits", parts, "--out", "codes")
    Path("codes/part-03.parquet").chmod(0o600)
    cli("encode", demos / "digits", parts, "--out", "codes", "--bytes", 2, "--force")
    assert Path("codes/part-03.parquet").stat().st_mode & 0o777 == 0o600


def test_small_parts_in_other_units_stop_a_job_and_its_rerun(cli, cluster, demos):
    Path("parts").mkdir()
    for number in range(4):
        wine = {"flavanoids": [2.5], "color_intensity": [5.5], "proline": [700_000]}
        pd.DataFrame(wine).to_parquet(f"parts/{number}.parquet")
    predict = ("predict", demos / "wine", "parts", "--out", "found")
    assert "4 of 4 rows" in cli(*predict, "--cluster", cluster.scheduler_address, code=1)
    assert "4 of 4 rows" in cli(*predict, code=1)
    assert not Path("found").exists()
    assert "finished before: 4." in cli(*predict, "--allow-drift")


@pytest.mark.parametrize(
    ("closes", "message"), [(False, "has had no workers"), (True, "lost the Dask scheduler")]
)
def test_a_cluster_that_cannot_work_ends_the_job(tmp_path, digits, parts, monkeypatch, closes, message):
    for name, seconds in {"CONNECT": 2, "POLL": 0.1, "IDLE": 60 if closes else 0.2}.items():
        monkeypatch.setattr(f"dropneck.bulk.cluster._{name}_SECONDS", seconds)
    with dask.config.set({"distributed.comm.timeouts.connect": "1s"}), local_cluster(0, tmp_path) as idle:
        if closes:
            close = threading.Thread(target=idle.sync, args=[idle.scheduler.close])
            monkeypatch.setattr("dropneck.bulk.cluster._log.warning", lambda *_: close.start())
        with pytest.raises(ClusterError, match=message):
            run(Encode(), digits, parts, tmp_path / "codes", cluster=idle.scheduler_address)
    assert not (tmp_path / "codes").exists()
