"""Every format and layout of a table gives the clean file's cells, or a message that names the cause."""

from datetime import datetime

import numpy as np
import pandas as pd
import pytest

from dropneck.errors import DataError
from dropneck.io import frame_cells, open_source, read_labels, read_whole, tables

KINDS = {"day": "date", "city": "category", "amount": "number", "member": "boolean"}
FRAME = pd.DataFrame(
    {
        "day": [datetime(2024, 3, 1), datetime(2024, 3, 14), datetime(2024, 11, 2)],
        "city": ["Zürich", "NA", "Paris, TX"],
        "amount": [1234.5, np.nan, -17.0],
        "member": [True, False, True],
    }
)
CLEAN = FRAME.to_csv(index=False)


def assert_is_the_frame(path):
    chunk = read_whole(path)
    for name, cells in frame_cells(FRAME, KINDS).items():
        np.testing.assert_array_equal(chunk.field(name).cells(KINDS[name]), cells)


def written(folder, name, content):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n\n  \n,,,\n"),
        CLEAN.replace("day,city", " DAY , City"),
        "Sales, first quarter\nExported:,2024-12-01\n\n" + CLEAN,
        "Where,,What,\n" + CLEAN,
        "sep=;\n" + FRAME.to_csv(index=False, sep=";", decimal=",", date_format="%d.%m.%Y"),
        FRAME.to_csv(index=False, sep="\t", na_rep="?"),
        FRAME.to_csv(index=False, quoting=1).replace('","', '", "'),
        FRAME.to_csv(),
    ],
)
def test_a_csv_file_in_any_layout(tmp_path, text):
    assert_is_the_frame(written(tmp_path, "t.CSV", text))


def test_parquet_json_lines_and_a_folder_of_parts(tmp_path):
    FRAME.to_json(tmp_path / "t.jsonl", orient="records", lines=True, date_format="iso")
    FRAME[:1].to_parquet(tmp_path / "a.parquet")
    FRAME[1:].to_parquet(tmp_path / "b.parquet")
    assert_is_the_frame(tmp_path / "t.jsonl")
    assert_is_the_frame(tmp_path)


def test_a_workbook_with_notes_and_a_table_away_from_the_corner(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame({"Read me": ["Exported today"]}).to_excel(book, sheet_name="Notes", index=False)
        FRAME.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)
    assert_is_the_frame(tmp_path / "t.xlsx")
    assert read_whole(tmp_path / "t.xlsx").origin.place(0) == "row 4"


def test_a_workbook_with_two_tables_is_refused(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        FRAME.to_excel(book, sheet_name="2023")
        FRAME.to_excel(book, sheet_name="2024")
    with pytest.raises(DataError, match="sheets '2023', '2024'"):
        read_whole(tmp_path / "t.xlsx")


def test_json_lines_may_change_keys_and_types_between_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "CELLS", 1)
    fields = read_whole(written(tmp_path, "t.jsonl", '{"a": 1}\n{"a": 2.5, "b": "x"}\n{"a": "3"}\n')).fields
    assert fields["a"].cells("number").tolist() == [1, 2.5, 3]
    assert fields["b"].cells("category").tolist() == [None, "x", None]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "", "is empty"),
        ("t.csv", "a,b\n", "has no rows"),
        (
            "t.csv",
            'a,b\n"two\nlines",1\n3,4\n5\n',
            r"line 5: the header \(line 1\) has 2 cells and this row has 1",
        ),
        ("t.csv", "a,b\n1,2\n1,2,3\n4,5\n6,7\n", "line 3: .* this row has 3"),
        ("t.csv", 'a,b\n1,"open\n2,x\n3,y\n', "line 2: .*quote"),
        ("t.csv", "a,b\nx,1\ny,2\nTotal,3\n", "line 4: this is a row of totals"),
        ("t.csv", "a,a\n1,2\n", "two columns named 'a'"),
        ("t.csv", "5.1,3.5,4.4\n4.9,3.0,1.4\n", "add a header row"),
        ("t.csv", "a,b\nZürich,1\n".encode("cp1252"), "not UTF-8"),
        ("t.jsonl", '{"a": 1}\n[1]\n', "line 2: expected one JSON object"),
        ("t.jsonl", "[" * 100_000, "line 1: expected one JSON object"),
        ("t.parquet", "a,b\n", "cannot be read as Parquet"),
        ("t.xlsx", "a,b\n", "cannot be read as a spreadsheet"),
        ("t.npy", "", "cut short"),
        ("t.npz", "a,b\n", "not an .npz file"),
        ("t.pkl", "", "cannot tell what"),
    ],
    ids=lambda value: value[:20],
)
def test_a_broken_file_is_refused_with_the_cause(tmp_path, name, content, message):
    with pytest.raises(DataError, match=message):
        read_whole(written(tmp_path, name, content))


def test_pickled_arrays_are_never_loaded(tmp_path):
    np.save(tmp_path / "t.npy", np.array([[{}]]))
    np.savez(tmp_path / "t.npz", X=np.ones((1, 1)), y=np.array([{}]))
    for name in ("t.npy", "t.npz"):
        with pytest.raises(DataError, match="Python objects"):
            open_source(tmp_path / name)


def test_a_pickled_extra_in_an_archive_is_passed_over(tmp_path):
    np.savez(tmp_path / "t.npz", X=np.ones((1, 1)), y=np.float16([1]), notes=np.array([{}]))
    assert {
        name: field.labels().tolist() for name, field in read_whole(tmp_path / "t.npz").fields.items()
    } == {"y": [1]}


def test_a_table_of_one_column_keeps_its_gaps(tmp_path):
    FRAME[["amount"]].to_csv(tmp_path / "t.csv", index=False)
    np.testing.assert_array_equal(
        read_whole(tmp_path / "t.csv").field("amount").cells("number"), FRAME.amount
    )


def test_half_an_emoji_in_json_lines_is_no_obstacle(tmp_path):
    assert read_whole(written(tmp_path, "t.jsonl", r'{"a": "cut \ud83d"}')).field("a").labels().tolist() == [
        "cut ?"
    ]


def test_a_mistyped_column_gets_a_suggestion():
    with pytest.raises(DataError, match="no column 'amuont'; did you mean 'amount'"):
        open_source(FRAME).find("amuont")


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("kind\ncat\ndog\ncat\n", ["cat", "dog", "cat"]),
        ("cat\ndog\ncat\n", ["cat", "dog", "cat"]),
        ("3\n1\n", [3, 1]),
    ],
)
def test_a_file_of_labels_needs_no_header(tmp_path, text, labels):
    assert read_labels(written(tmp_path, "y.txt", text)).labels().tolist() == labels
