import numpy as np
import pandas as pd
import pytest

from dropneck import Model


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
