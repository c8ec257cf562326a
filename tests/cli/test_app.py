"""What every command shares."""

import resource
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from dropneck_training import save
from tests.integer import random_encoder
from tests.samples import customers

# Sends itself the signal once its output is half written.
STOPPED = """
import os, sys
from dropneck.bulk.stream import Stream
from dropneck.cli import main

tables, number = Stream.tables, int(sys.argv.pop())

def stopped(self):
    for columns in tables(self):
        yield columns
        os.kill(os.getpid(), number)

Stream.tables = stopped
main()
"""


@pytest.mark.parametrize(
    ("arguments", "option"),
    [
        ("train t.csv --out m --seed 1 --seed 2", "--seed"),
        ("train t.csv --out m --keep=2 --keep 2", "--keep"),
        ("sweep t.csv --out m --keep 1,2 --keep 3", "--keep"),
        ("predict m t.csv --out a.csv --out b.csv", "--out"),
        ("serve --port 1 --port 2", "--port"),
    ],
)
def test_an_option_that_takes_one_value_cannot_be_repeated(cli, arguments, option):
    assert f"{option} is given 2 times" in cli(*arguments.split(), code=2)


def test_flags_and_lists_may_be_repeated(cli):
    printed = cli(*["encode", "m", "t.csv", "--out=a.csv", "--id=a", "--id=b", "--force", "--force"], code=1)
    assert "cannot load the model" in printed


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGHUP])
def test_a_stopped_command_leaves_no_file(tmp_path, demos, stop):
    np.save(tmp_path / "rows.npy", np.zeros((9_000, 64), np.float32))
    arguments = ["encode", demos / "digits", "rows.npy", "--out", "codes.csv", str(int(stop))]
    done = subprocess.run(
        [sys.executable, "-c", STOPPED, *arguments],
        cwd=tmp_path,
        preexec_fn=lambda: signal.signal(stop, signal.SIG_DFL),
    )
    assert done.returncode == 128 + stop
    assert [path.name for path in tmp_path.iterdir()] == ["rows.npy"]


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("predict churn t.csv --out a.csv", "a.csv"),
        ("predict churn t.csv --out a.jsonl", "a.jsonl"),
        ("predict churn t.csv --out a.parquet", "a.parquet"),
        ("encode churn t.csv --out a.npy", "a.npy"),
        ("encode churn parts --out codes", "codes.partial/0.parquet"),
        ("export tiny --out src", "src/encoder.c"),
        ("curve t.csv --x plan --y churn --out c.csv", "c.png"),
        ("train t.csv --target spend --keep 1 --require income --no-report --out model", "model"),
        ("sweep t.csv --target spend --keep 1 --require income --resamples 0 --out sweep", "sweep"),
    ],
)
def test_a_full_disk_names_the_output_and_leaves_no_file(cli, churn, tmp_path, monkeypatch, arguments, named):
    import matplotlib.font_manager  # noqa: F401 (it writes a cache the first time)

    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # the limit would cut a .pyc file short
    Path("parts").mkdir()
    Path("churn").symlink_to(churn)
    customers(100).to_csv("t.csv", index=False)
    customers(100).to_parquet("parts/0.parquet")
    if "tiny" in arguments:
        save(random_encoder("pixels", 4)[0], "tiny")
    before, limits = set(filter(Path.is_file, tmp_path.rglob("*"))), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))
    try:
        printed = cli(*arguments.split(), code=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert named in printed.partition("error: cannot write ")[2].partition(": File too large")[0]
    assert set(filter(Path.is_file, tmp_path.rglob("*"))) == before


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("options", [[], ["--json"]])
def test_a_full_disk_under_the_standard_output_is_named(demos, monkeypatch, options):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    command = [sys.executable, "-c", "from dropneck.cli import main; main()", "inspect", demos / "wine"]
    with Path("/dev/full").open("w") as full:
        done = subprocess.run([*command, *options], stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.stderr == "error: cannot write the standard output: No space left on device\n"
    assert done.returncode == 1
