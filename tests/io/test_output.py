import csv
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dropneck.errors import OutputError
from dropneck.io import whole_files
from dropneck.io.output import csv_cell, sole_writer, write_csv, write_jsonl, write_npy
from dropneck.io.parquet import write_parquet


def test_an_interrupted_file_leaves_the_old_one_and_nothing_else(tmp_path):
    out = tmp_path / "out.csv"
    out.write_text("old")

    def interrupted():
        with whole_files([out], force=True) as (partial,):
            partial.write_text("half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_replacing_takes_force_and_an_input_is_never_replaced(tmp_path):
    data, link = tmp_path / "data.csv", tmp_path / "link.csv"
    data.write_text("rows")
    link.symlink_to(data)
    with pytest.raises(OutputError, match="--force"), whole_files([data], force=False):
        pass
    with pytest.raises(OutputError, match="is an input"), whole_files([data], force=True, inputs=[link]):
        pass
    assert data.read_text() == "rows"


@pytest.mark.parametrize("text", ["=1+1", "+cmd", "-2+3", "@SUM(A1)", "\t=1", " =1"])
def test_text_that_would_start_a_formula_is_escaped(text):
    assert next(csv.reader([csv_cell(text)])) == [f"'{text}"]


@pytest.mark.parametrize("value", [-1, "-1", "+1", "-1.5e-3", "007", "a=b"])
def test_numbers_and_plain_text_are_not_escaped(value):
    assert csv_cell(value) == str(value)


@settings(max_examples=50)
@given(st.lists(st.tuples(st.text(), st.floats(width=32, allow_nan=False, allow_infinity=False)), min_size=1))
def test_every_format_gives_back_what_was_written(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "written"
    texts, numbers = [text for text, _ in rows], np.float32([number for _, number in rows])
    chunks = [{"id": pa.array(texts), "value": numbers}] * 2

    write_parquet(path, chunks)
    assert pq.read_table(path).to_pydict() == {"id": texts * 2, "value": numbers.tolist() * 2}
    write_jsonl(path, chunks)
    records = [json.loads(line) for line in path.read_bytes().splitlines()]
    assert [(record["id"], np.float32(record["value"])) for record in records] == rows * 2
    write_csv(path, chunks)
    with path.open(encoding="utf-8", newline="") as file:
        for record, (text, number) in zip(csv.DictReader(file), rows * 2, strict=True):
            assert record["id"] in (text, f"'{text}")
            assert np.float32(record["value"]) == number
    write_npy(path, [{"": numbers}] * 12)
    assert np.load(path).tolist() == numbers.tolist() * 12


@pytest.mark.parametrize("mode", [0o600, 0o400, 0o664])
def test_a_replaced_file_keeps_its_mode_and_its_link(tmp_path, mode):
    (tmp_path / "store").mkdir()
    target, link = tmp_path / "store" / "out.csv", tmp_path / "latest.csv"
    target.write_text("old")
    target.chmod(mode)
    link.symlink_to(target)
    with whole_files([link], force=True) as (partial,):
        partial.write_text("new")
        assert not partial.stat().st_mode & 0o077
    assert link.is_symlink()
    assert (target.read_text(), target.stat().st_mode & 0o777) == ("new", mode)


def test_what_a_killed_job_left_is_removed_but_not_a_running_jobs_file(tmp_path):
    out, left = tmp_path / "out[1].csv", tmp_path / ".out[1].csv.0123abcd.partial"
    left.write_text("half")
    with whole_files([out], force=True) as (running,):
        running.write_text("slow")
        with whole_files([out], force=True) as (other,):
            other.write_text("quick")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {out.name: "slow"}


def test_writers_of_the_same_files_take_turns_and_never_mix_them(tmp_path):
    paths, together = [tmp_path / "codes.npy", tmp_path / "codes.npy.json"], threading.Barrier(4)

    def write(text):
        for _ in range(10):
            with whole_files(paths, force=True) as partials:
                for partial in partials:
                    partial.write_text(text)
                together.wait(30)
            with sole_writer(paths[0]):
                assert paths[0].read_text() == paths[1].read_text()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, "abcd"))
    assert sorted(tmp_path.iterdir()) == paths
