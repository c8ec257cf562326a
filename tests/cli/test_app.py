"""What every command shares."""

import signal
import subprocess
import sys

import numpy as np
import pytest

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
