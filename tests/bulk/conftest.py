import sys

import numpy as np
import pandas as pd
import pytest

from dropneck import Model
from dropneck.cli import main


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Runs a command in an empty folder, checks its exit code, and gives what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, code=0):
        monkeypatch.setattr(sys, "argv", ["dropneck", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            main()
        printed = capsys.readouterr().err
        assert exit.value.code == code, printed
        return printed

    return run


@pytest.fixture(scope="session")
def digits(demos):
    return Model.load(demos / "digits")


@pytest.fixture(scope="session")
def pictures():
    """Enough rows for several chunks."""
    return np.random.default_rng(0).integers(0, 17, (9_000, 64)).astype(np.float32)


@pytest.fixture
def parts(tmp_path, pictures):
    """A folder of 12 Parquet parts."""
    (tmp_path / "parts").mkdir()
    for number, rows in enumerate(np.array_split(np.arange(len(pictures)), 12)):
        part = pd.DataFrame({"key": rows, "vector": list(pictures[rows])})
        part.to_parquet(tmp_path / "parts" / f"part-{number:02}.parquet")
    return tmp_path / "parts"
