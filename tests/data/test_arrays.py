"""From an array to a dataset."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest

from dropneck.errors import DataError, OptionError
from dropneck_training.data import load_dataset
from dropneck_training.plan import make_plan

X = np.random.default_rng(0).normal(size=(60, 6)).astype(np.float32)
Y = np.arange(60) % 3


def test_images_keep_their_shape_and_constant_pixels_and_are_not_copied():
    images = np.zeros((60, 4, 5), np.uint8)
    data = load_dataset(images, make_plan(y=Y, test=(images[:7], Y[:7])))
    assert (data.inputs.array_shape, len(data.inputs.kept), len(data.train), len(data.test)) == (
        (4, 5),
        20,
        60,
        7,
    )
    assert np.shares_memory(data.train.store, images)


def test_an_npy_file_is_mapped_and_never_read_whole(tmp_path):
    rows = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float32, (150_000, 256))
    rows[100_000:, 3] = 0.77
    tracemalloc.start()
    data = load_dataset(tmp_path / "x.npy", make_plan(task="similarity"))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < rows.nbytes / 5
    assert (data.heads, data.train.y.size, data.inputs.kept[3].high) == ((), 0, 0.77)
    assert 18_000 < len(data.test) <= 20_000


def test_every_way_to_give_an_array_gives_the_same_dataset(tmp_path):
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "y.npy", Y)
    np.savez(tmp_path / "xy.npz", X=X, y=Y)
    pd.DataFrame({"y": Y}).to_csv(tmp_path / "y.csv", index=False)
    table = pd.DataFrame({"title": "t", "vector": list(X), "y": Y})
    table.to_parquet(tmp_path / "xy.parquet")
    expected = load_dataset(X, make_plan(y=Y))
    for name, options in [
        ("x.npy", {"labels": tmp_path / "y.npy"}),
        ("x.npy", {"labels": tmp_path / "y.csv"}),
        ("xy.npz", {"target": "y"}),
        ("xy.parquet", {"target": "y"}),
    ]:
        data = load_dataset(tmp_path / name, make_plan(**options))
        assert (data.inputs.kept, data.heads) == (expected.inputs.kept, expected.heads)
        assert data.inputs.array_name == ("vector" if name == "xy.parquet" else None)
        assert (data.test.array() == expected.test.array()).all()


def test_a_point_does_not_displace_the_other_columns():
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "at": map(str, X[:, 2:4].tolist()), "y": Y})
    assert load_dataset(table, make_plan(target="y")).inputs.kept_names == ("a", "b")
    assert load_dataset(table, make_plan(target="y", ignore=["a"])).inputs.array_name == "at"


def test_columns_of_an_array_can_be_ignored_required_and_grouped_by():
    rows = np.column_stack([X, np.arange(60) // 6])
    data = load_dataset(rows, make_plan(y=Y, ignore=["x1"], require=["x2"], group_by="x6"))
    assert (data.inputs.kept_names, data.required) == (("x0", "x2", "x3", "x4", "x5"), (1,))
    assert (data.test.array() == X[data.test.rows][:, [0, 2, 3, 4, 5]]).all()
    assert [len(set(each.test.rows // 6)) for each in data.holdouts] == [2] * 5


def test_a_gap_is_named_in_training_and_in_test_rows():
    bad = X.copy()
    bad[41, 2] = np.nan
    for data, test in [(bad, None), (X, (bad, Y))]:
        with pytest.raises(DataError, match="row 41, column 'x2'"):
            load_dataset(data, make_plan(y=Y, test=test))


@pytest.mark.parametrize(
    ("data", "y", "test", "message"),
    [
        (X, Y[:-1], None, "60 rows, and there are 59 labels"),
        (X, np.eye(3)[Y], None, "one label a row"),
        (X, None, None, "--labels"),
        (X[0], Y, None, r"the shape \(6,\)"),
        (X.astype(str), Y, None, "not numbers"),
        (X, Y, (X[:, :5], Y), "takes 6 values a row"),
        (X, Y, (X, Y + 10), "no label .* is a class from training"),
        (pd.DataFrame({"v": [*X[:59], X[59, :5]]}), Y, None, "row 59, column 'v': expected 6 numbers, got 5"),
    ],
)
def test_arrays_that_do_not_fit_are_refused(data, y, test, message):
    with pytest.raises((DataError, OptionError), match=message):
        load_dataset(data, make_plan(y=y, test=test))


def test_reading_data_does_not_import_torch():
    script = "import sys, dropneck_training.data; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
