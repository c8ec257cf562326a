"""`dropneck encode` and `dropneck predict`, from a file to a file."""

import json
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dropneck import Model
from dropneck.bulk import Encode, run
from tests.samples import clusters, customers, movements

TABLES = {
    "csv": lambda path: pd.read_csv(path, dtype={"id": str}),
    "jsonl": lambda path: pd.DataFrame(map(json.loads, Path(path).read_text().splitlines())),
    "parquet": pd.read_parquet,
}


def test_an_array_becomes_packed_codes_in_order(cli, demos, digits, pictures):
    np.save("rows.npy", pictures)
    assert "9,000 rows" in cli("encode", demos / "digits", "rows.npy", "--out", "codes.npy")
    np.testing.assert_array_equal(np.load("codes.npy"), digits.encode(pictures, format="packed"), strict=True)
    assert json.loads(Path("codes.npy.json").read_text())["model_id"] == digits.model_id


@pytest.mark.parametrize("suffix", ["npy", *TABLES])
@pytest.mark.parametrize("options", [(), ("--bytes", 2), ("--format", "float", "--bytes", 4)])
def test_predicting_from_stored_codes_equals_predicting_from_rows(
    cli, demos, digits, pictures, suffix, options
):
    rows = pictures[:500]
    np.savez("rows.npz", X=rows)
    cli("encode", demos / "digits", "rows.npz", "--out", f"codes.{suffix}", *options)
    cli("predict", demos / "digits", "--codes", f"codes.{suffix}", "--out", "found.npy")
    expected = digits.predict(rows, bytes=options[-1] if options else None)
    np.testing.assert_allclose(np.load("found.npy"), expected.probabilities, atol=1e-5)
    refusal = cli("predict", demos / "wine", "--codes", f"codes.{suffix}", "--out", "no.csv", code=1)
    assert f"from the model {digits.model_id}" in refusal


def test_codes_of_no_known_model_are_refused(cli, demos, pictures):
    np.save("rows.npy", pictures[:3])
    cli("encode", demos / "digits", "rows.npy", "--out", "codes.csv")
    Path("codes.csv").write_text(Path("codes.csv").read_text() + "AAAAAAAAAAA=,0123456789abcdef\n")
    predict = ("predict", demos / "digits", "--out", "no.csv", "--codes")
    assert "line 5: these codes are from the model 0123" in cli(*predict, "codes.csv", code=1)
    assert "nothing says which model" in cli(*predict, "rows.npy", code=1)


@pytest.mark.parametrize("suffix", TABLES)
def test_a_table_is_predicted_as_in_python_and_keeps_its_ids(cli, churn, suffix):
    table = customers(30, seed=1)
    expected = Model.load(churn).predict(table)
    table = table.assign(id=[f"{n:05}" for n in range(30)], big=2**63 - 1 - np.arange(30))
    table.rename(columns={"income": " Income"}).to_csv(
        "rows.csv", sep=";", decimal=",", date_format="%d.%m.%Y"
    )
    cli("predict", churn, "rows.csv", "--id", "id", "--id", "big", "--out", f"found.{suffix}")
    found = TABLES[suffix](f"found.{suffix}")
    assert list(found) == ["id", "big", "prediction", "probability_No", "probability_Yes"]
    assert (found.id.tolist(), list(map(int, found.big))) == (table.id.tolist(), table.big.tolist())
    assert found.prediction.tolist() == expected.predictions.tolist()
    np.testing.assert_allclose(found.iloc[:, 3:], expected.probabilities, atol=1e-6)


def test_ids_pass_through_codes_with_their_type_and_formulas_are_escaped_only_in_csv(cli, spend):
    table = customers(3).assign(key=np.uint64([2**64 - 1, 0, 7]), note=["=1+1", "-1", None])
    table.to_parquet("rows.parquet")
    ids = ("--id", "key", "--id", "note")
    cli("encode", spend, "rows.parquet", *ids, "--out", "codes.parquet")
    for suffix in TABLES:
        cli("predict", spend, "--codes", "codes.parquet", *ids, "--out", f"found.{suffix}")
    for found in (pd.read_parquet("found.parquet"), TABLES["jsonl"]("found.jsonl")):
        pd.testing.assert_frame_equal(found[["key", "note"]], table[["key", "note"]])
        np.testing.assert_allclose(found.prediction, Model.load(spend).predict(table).predictions, rtol=1e-6)
    lines = Path("found.csv").read_text().splitlines()
    assert [line.rpartition(",")[0] for line in lines] == ["key,note", f"{2**64 - 1},'=1+1", "0,-1", "7,"]


def test_an_unseen_category_is_answered_with_one_warning(cli, churn):
    table = customers(5_000)
    table.loc[[3, 4_500], "plan"] = "gold"
    table.to_csv("rows.csv", index=False)
    printed = cli("predict", churn, "rows.csv", "--out", "found.csv")
    assert printed.count("warning") == 1
    assert "rows.csv, line 5 and 1 more, column 'plan'" in printed


def test_a_bad_row_is_named_and_the_old_output_stays(cli, demos, pictures):
    np.save("rows.npy", pictures[:5])
    encode = ("encode", demos / "digits", "rows.npy", "--out", "codes.npy")
    cli(*encode)
    before = {path: path.read_bytes() for path in Path().glob("*codes*")}
    bad = pictures.copy()
    bad[8_500, 9] = np.nan
    np.save("rows.npy", bad)
    assert "add --force" in cli(*encode, code=1)
    assert "rows.npy, row 8500, column 'x9'" in cli(*encode, "--force", code=1)
    assert {path: path.read_bytes() for path in Path().glob("*codes*")} == before


def test_an_interrupt_leaves_nothing(tmp_path, digits, pictures):
    def interrupt(share):
        if share > 0.5:
            raise KeyboardInterrupt

    np.save(tmp_path / "rows.npy", pictures)
    with pytest.raises(KeyboardInterrupt):
        run(Encode(), digits, tmp_path / "rows.npy", tmp_path / "codes.csv", progress=interrupt)
    assert [path.name for path in tmp_path.iterdir()] == ["rows.npy"]


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("encode digits rows.npy --out rows.npy --force", 1, "is an input"),
        ("encode digits rows.npy --out codes.txt", 2, "--out ends in"),
        ("encode digits rows.npy --out none/codes.csv", 1, "there is no folder"),
        ("encode digits rows.npy --out codes.npy --id key", 2, "no room for --id"),
        ("encode digits rows.npy --out codes.npy --bytes 3", 2, "2 or 4 or 8 bytes"),
        ("encode digits rows.npy --out codes.npy --cluster inproc://none", 2, "is not one"),
        ("encode wine rows.npy --out codes.npy --format packed", 2, "no packed form"),
        ("encode digits rows.csv --out codes.npy", 1, "has no column 'x0'"),
        ("predict digits --out found.csv", 2, "either DATA or --codes"),
        ("predict digits --codes rows.csv --out found.csv", 1, "without --codes"),
    ],
)
def test_a_wrong_command_is_refused_and_writes_nothing(cli, demos, pictures, arguments, code, message):
    np.save("rows.npy", pictures[:3])
    Path("rows.csv").write_text("a,b\n1,2\n")
    command, model, *rest = arguments.split()
    assert message in cli(command, demos / model, *rest, code=code)
    assert sorted(path.name for path in Path().iterdir()) == ["rows.csv", "rows.npy"]


def test_a_codebook_model_predicts_the_rebuilt_rows_from_rows_or_codes(cli, neighbours):
    X = np.random.default_rng(0).normal(size=(9, 24))
    np.save("rows.npy", X)
    model = Model.load(neighbours)
    cli("predict", neighbours, "rows.npy", "--out", "found.npy")
    np.testing.assert_array_equal(np.load("found.npy"), model.encode(X))
    for codes in ("codes.npy", "codes.csv", "codes.parquet"):
        cli("encode", neighbours, "rows.npy", "--bytes", 3, "--out", codes)
        cli("predict", neighbours, "--codes", codes, "--out", "found.parquet", "--force")
        found = np.stack(pd.read_parquet("found.parquet").prediction)
        np.testing.assert_array_equal(found, model.encode(X, bytes=3))
    cli("predict", neighbours, "rows.npy", "--out", "found.csv")
    np.testing.assert_allclose(pd.read_csv("found.csv").prediction_23, model.encode(X)[:, 23], atol=1e-7)


def test_a_scalar_similarity_model_has_nothing_to_predict(cli, headless):
    np.save("rows.npy", clusters()[0])
    assert "nothing to predict" in cli("predict", headless, "rows.npy", "--out", "found.csv", code=2)


def test_arrays_need_no_table_library(tmp_path, demos, pictures):
    np.savez(tmp_path / "rows.npz", X=pictures[:3], y=np.arange(3))
    script = (
        "import sys; sys.modules.update(pandas=None, pyarrow=None); from dropneck.cli import main; main()"
    )
    arguments = ["predict", demos / "digits", tmp_path / "rows.npz", "--out", tmp_path / "found.csv"]
    subprocess.run([sys.executable, "-c", script, *arguments], check=True)
    assert len(pd.read_csv(tmp_path / "found.csv")) == 3


def test_memory_does_not_hold_the_file(tmp_path, digits):
    rows = np.lib.format.open_memmap(tmp_path / "rows.npy", "w+", np.float64, (400_000, 64))
    tracemalloc.start()
    run(Encode(format="float"), digits, tmp_path / "rows.npy", tmp_path / "codes.npy")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < rows.nbytes / 10


def test_a_far_value_is_flagged_and_a_column_in_other_units_stops_the_job(cli, demos):
    wines = pd.DataFrame({"flavanoids": 2.5, "color_intensity": 5.5, "proline": [700, 800, 900, 90_000]})
    predict = ("predict", demos / "wine", "rows.csv", "--out", "found.csv", "--force")
    wines.assign(proline=wines.proline * 1000).to_csv("rows.csv", index=False)
    assert "column 'proline': 4 of 4 rows hold values from 700,000 to 90,000,000" in cli(*predict, code=1)
    assert not Path("found.csv").exists()
    assert "line 2 and 3 more, column 'proline'" in cli(*predict, "--allow-drift")
    wines.to_csv("rows.csv", index=False)
    assert "line 5, column 'proline': the value is far outside" in cli(*predict)
    assert len(pd.read_csv("found.csv")) == 4


def test_a_huge_file_in_other_units_is_not_read_to_its_end(cli, demos):
    Path("rows.csv").write_text("flavanoids,color_intensity,proline\n" + "2.5,5.5,700000\n" * 200_000 + "cut")
    assert "of the first 5" in cli("predict", demos / "wine", "rows.csv", "--out", "found.csv", code=1)


def test_a_file_without_a_header_is_read_with_the_option(cli, demos, digits, pictures):
    np.savetxt("rows.csv", pictures[:20], "%d", ",")
    encode = ("encode", demos / "digits", "rows.csv", "--out", "codes.npy")
    assert "--no-header" in cli(*encode, code=1)
    cli(*encode, "--no-header")
    assert (np.load("codes.npy") == digits.encode(pictures[:20], format="packed")).all()


def test_codes_written_through_a_link_stay_private_and_beside_their_model_id(cli, demos, digits, pictures):
    np.save("rows.npy", pictures[:3])
    Path("target.npy").touch(0o600)
    Path("target.npy.json").write_text('{"model_id": "older"}')
    Path("link.npy").symlink_to("target.npy")
    cli("encode", demos / "digits", "rows.npy", "--out", "link.npy", "--force")
    for name in ("link.npy", "target.npy"):
        assert json.loads(Path(f"{name}.json").read_text())["model_id"] == digits.model_id
    assert [Path(name).stat().st_mode & 0o777 for name in ("target.npy", "link.npy.json")] == [0o600] * 2
    assert np.load("target.npy").shape == (3, 8)


def test_money_percentages_and_durations_get_the_answers_of_their_numbers(cli, trained):
    random = np.random.default_rng(0)
    plain = pd.DataFrame(
        random.integers(1, 100, (200, 3)) * [1000, 0.01, 1200], columns=["pay", "rate", "call"]
    )
    written = pd.DataFrame(
        {
            "pay": plain.pay.map("${:,.0f}".format),
            "rate": plain.rate.map("{:.0%}".format),
            "call": [f"{seconds // 3600:.0f}:{seconds % 3600 // 60:02.0f}:00" for seconds in plain.call],
        }
    )
    cost = plain.pay / 1000 + 100 * plain.rate + plain.call / 1200 + random.normal(size=200)
    model = trained("costs", written.assign(cost=cost), target="cost", keep=3)
    is_short = plain.call < 86_400  # alone, these would look like times of day
    written[is_short].to_csv("rows.csv", index=False)
    cli("predict", model, "rows.csv", "--out", "found.csv")
    found = pd.read_csv("found.csv").prediction
    np.testing.assert_allclose(found, Model.load(model).predict(plain[is_short]).predictions, rtol=1e-6)
    np.testing.assert_allclose(found, cost[is_short], atol=10)


def test_an_array_of_windows_names_recordings_that_are_dates(cli, moves):
    table = movements(people=1, samples=48)
    table.assign(take=pd.Timestamp("2024-03-01") + pd.to_timedelta(table["take"], "D")).to_parquet(
        "t.parquet"
    )
    cli("encode", moves, "t.parquet", "--out", "codes.npy")
    about = json.loads(Path("codes.npy.json").read_text())
    assert [each[:10] for each in about["takes"][::2]] == ["2024-03-01", "2024-03-02", "2024-03-03"]
    assert about["first_lines"] == [0, 16, 48, 64, 96, 112]
