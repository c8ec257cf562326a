import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

from dropneck.cli import main
from dropneck.io import open_source
from dropneck_training.theory import BinarySource, GaussianSource
from dropneck_training.theory.from_data import curve_of_numbers

BINARY_ROWS = "a,b\n" + "on,up\n" * 9 + "on,down\n" + "off,up\n" + "off,down\n" * 9


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run the command in an empty folder. Returns its exit code, and its output on one line."""
    monkeypatch.chdir(tmp_path)

    def run_curve(*arguments):
        monkeypatch.setattr(sys, "argv", ["dropneck", "curve", "--out", "curve.csv", *arguments])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, " ".join("".join(capsys.readouterr()).split())

    return run_curve


def assert_wrote_the_curve_of(source):
    points = pd.read_csv("curve.csv")
    assert len(points) > 20
    assert points.relevance_bits.tolist() == pytest.approx(source.relevance_at(points.rate_bits), abs=1e-8)


def test_two_columns_give_their_curve_and_a_plot(run, tmp_path):
    (tmp_path / "rows.csv").write_text(BINARY_ROWS.replace("on,down", "ON ,Down") + "on,\n")
    code, output = run("rows.csv", "--x", "a", "--y", "b")
    assert code == 0
    assert "20, without 1 with a missing value" in output
    assert_wrote_the_curve_of(BinarySource(0.1))
    assert imread("curve.png").std() > 0


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("up,down\n0.45,0.05\n0.05,0.45\n", []),
        ("up,state,down\n0.45,on,0.05\n0.05,off,0.45\n", []),
        ("state;0;1\n0;0,45;0,05\n1;0,05;0,45\n", ["--x", "state"]),
    ],
)
def test_a_table_of_probabilities_gives_its_curve(run, tmp_path, text, options):
    (tmp_path / "joint.csv").write_text(text)
    assert run("joint.csv", "--joint", *options)[0] == 0
    assert_wrote_the_curve_of(BinarySource(0.1))


def test_an_array_of_probabilities_gives_its_curve(run):
    np.save("joint.npy", BinarySource(0.2).joint)
    assert run("joint.npy", "--joint")[0] == 0
    assert_wrote_the_curve_of(BinarySource(0.2))


@pytest.mark.parametrize(
    ("arguments", "used"),
    [(["rows.csv"], [0, 1, 2]), (["rows.parquet"], [0, 1, 2]), (["rows.npz", "--x=x0", "--x=x2"], [0, 2])],
)
def test_numbers_give_the_curve_of_their_gaussian(run, arguments, used):
    random = np.random.default_rng(0)
    x = random.normal(size=(200, 3))
    y = x.sum(axis=1) + random.normal(size=200)
    pd.DataFrame(x, columns=["a", "b", "c"]).assign(y=y).to_csv("rows.csv", index=False)
    pd.DataFrame({"vector": list(x), "y": y}).to_parquet("rows.parquet")
    np.savez("rows.npz", X=x, y=y)
    assert run(*arguments, "--gaussian", "--y", "y")[0] == 0
    assert_wrote_the_curve_of(GaussianSource.from_samples(x[:, used], y))


def test_a_function_of_x_is_called_one_and_names_stay_text(run, tmp_path):
    name = r"$\nosuch{$ 都市"
    (tmp_path / "rows.csv").write_text(f"{name},odd\n0,0\n1,1\n2,0\n3,1\n", encoding="utf-8")
    code, output = run("rows.csv", "--x", name, "--y", "odd")
    assert code == 0
    assert "Y is a function of X" in output
    points = pd.read_csv("curve.csv")
    assert points[["rate_bits", "relevance_bits"]].to_numpy().tolist() == [[0, 0], [1, 1], [2, 1]]


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("a,b\n0.9,0.1\n0.1,0.9\n", ["--joint"], "sums to 2, not 1"),
        ("0.45,0.05\n0.05,0.45\n", ["--joint"], "header row"),
        ("a,b\n0.5,0\n,0.5\n", ["--joint"], "line 3, column 'a': expected a probability"),
        ("a\nlow\nhigh\n", ["--joint"], "matrix"),
        (
            "a,b,c\n1,2,5\n2,4,1\n3,6,2\n5,10,9\n",
            ["--gaussian", "--y=c"],
            "column 'a', column 'b' are linear",
        ),
        (BINARY_ROWS, ["--gaussian", "--y=b"], "column 'a': --gaussian needs numbers"),
        ("a,b\n" + "".join(f"{n},u\n" for n in range(300)), ["--x=a", "--y=b"], "300 different values"),
        ("a,b\n0.12,u\n0.57,v\n0.33,u\n", ["--x=a", "--y=b"], "are not categories"),
        ("a,b\nu,\n,v\n", ["--x=a", "--y=b"], "lacks a value"),
        (BINARY_ROWS, ["--x=a", "--y=c"], "no column 'c'"),
        (BINARY_ROWS, ["--x=a"], "give one --x and one --y"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_names_the_cause_and_writes_nothing(run, tmp_path, text, options, cause):
    (tmp_path / "rows.csv").write_text(text)
    code, output = run("rows.csv", *options)
    assert code != 0
    assert cause in output
    assert [path.name for path in tmp_path.iterdir()] == ["rows.csv"]


@pytest.mark.parametrize("existing", ["curve.csv", "curve.png"])
def test_replacing_either_output_takes_force(run, tmp_path, existing):
    (tmp_path / "rows.csv").write_text("a,b\nu,u\nv,v\n")
    (tmp_path / existing).write_bytes(b"mine")
    assert "--force" in run("rows.csv", "--x=a", "--y=b")[1]
    assert (tmp_path / existing).read_bytes() == b"mine"
    assert run("rows.csv", "--x=a", "--y=b", "--force")[0] == 0
    assert (tmp_path / existing).read_bytes() != b"mine"


def test_unrelated_numbers_show_about_the_information_that_chance_gives():
    rows = np.random.default_rng(0).normal(size=(150, 120))
    result = curve_of_numbers(open_source(rows), x=[], y=[f"x{position}" for position in range(50)])
    assert result.curve.information == pytest.approx(result.sample.chance, rel=0.1)
