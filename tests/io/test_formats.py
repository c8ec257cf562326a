"""Every format and layout of a table gives the clean file's cells, or a message that names the cause."""

import csv
import io
import zipfile
from datetime import datetime, time

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from dropneck.errors import DataError
from dropneck.io import ReadOptions, delimited, open_source, read_labels, read_whole, tables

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
    for name, field in read_whole(FRAME).fields.items():
        np.testing.assert_array_equal(chunk.field(name).cells(KINDS[name]), field.cells(KINDS[name]))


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
        CLEAN.replace("\n", "\n\n  \n"),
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


def test_a_workbook_with_two_tables_needs_one_named(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        FRAME.to_excel(book, sheet_name="2023")
        FRAME[:1].to_excel(book, sheet_name="2024")
    with pytest.raises(DataError, match="sheets '2023', '2024'; pick one with --sheet"):
        read_whole(tmp_path / "t.xlsx")
    assert len(read_whole(tmp_path / "t.xlsx", ReadOptions(sheet="2024"))) == 1
    with pytest.raises(DataError, match="no sheet '2025'; it has '2023', '2024'"):
        read_whole(tmp_path / "t.xlsx", ReadOptions(sheet="2025"))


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
        ("t.csv", 'a,b\n1,"open\n2,x\n3,"y"\n', "line 2: .*quote"),
        ("t.csv", "a,b\n" + "1,x\n" * 99 + '2,"cut', "line 101: .*quote"),
        ("t.tsv", 'id\tbody\n1\t"Urgent\n2\tHello\n\n3\tIt is 27"\n4\tBye\n', "line 2: .*closes on line 5"),
        ("t.tsv", "a\tb\n" + "x\ty\n" * 99 + '"Urgent\tx\nIt is 27"\ty\n', "line 101: .*closes on line 102"),
        ("t.csv", 'id,body\n1,"Urgent\n2,Hello\n3,It is 27"\n4,Bye\n', "line 2: .*closes on line 4"),
        ("t.csv", "a,b\n,\n,\n", "has no rows"),
        ("t.csv", "a,b\nx,1\ny,2\nSum,1.5\n,\n", "line 4: this is a row of totals"),
        ("t.csv", "id,a,b\n,-,-\nx,1,2\ny,3,4\n", "line 2: this looks like a row of units"),
        ("t.csv", "id,a,b\n,kg,kg\nx,1,2\ny,3,4\n", "line 2: this looks like a row of units"),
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


@pytest.mark.parametrize("separator", ",\t")
@pytest.mark.parametrize("text", ["Dear Jo\nthanks", "Hello\nBest, Jo", "def f():\n\treturn 1"])
def test_a_quoted_text_may_have_several_lines(tmp_path, separator, text):
    frame = pd.DataFrame({"id": [1, 2, 3], "body": ["a", text, "b"]})
    frame.to_csv(tmp_path / "t.txt", index=False, sep=separator)
    assert read_whole(tmp_path / "t.txt").field("body").cells("text").tolist() == ["a", text, "b"]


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


@settings(max_examples=100)
@given(
    st.lists(st.tuples(*[st.text('ab ,"\n', max_size=4)] * 2, st.sampled_from([0, 0, 0, 1])), min_size=1),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from([1, 9, 1000]),
)
def test_a_csv_file_gives_its_cells_and_lines_wherever_blocks_end(tmp_path_factory, rows, end, quoting, size):
    text, lines = io.StringIO(), []
    writer = csv.writer(text, lineterminator=end, quoting=quoting)
    writer.writerow(["p", "q"])
    for *cells, blank_lines in rows:
        lines.append(text.getvalue().count("\n") + 1)
        writer.writerow(cells)
        text.write(end * blank_lines)
    while rows and not "".join(rows[-1][:2]).strip():  # empty rows at the end are no rows
        del rows[-1], lines[-1]
    assume(rows)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "BLOCK_CHARACTERS", size)
        path = written(tmp_path_factory.getbasetemp(), "t.csv", text.getvalue())
        chunk = open_source(path, expected=["p", "q"]).whole(["p", "q"])
    assert chunk.origin.numbers.tolist() == lines
    for at, name in enumerate("pq"):
        assert chunk.fields[name].text.to_pylist() == [row[at].strip() for row in rows]


@pytest.mark.parametrize(
    ("suffix", "rows"), [("csv", 4), ("tsv", 4), ("jsonl", 5), ("parquet", 5), ("xlsx", 4)]
)
def test_a_row_of_empty_cells_is_a_row_except_at_the_end_of_a_sheet_or_a_csv_file(tmp_path, suffix, rows):
    frame = pd.DataFrame({"a": [None, 1, None, 2, None], "b": [None, 3, None, 4, None]})
    path = tmp_path / f"t.{suffix}"
    {
        "csv": lambda: frame.to_csv(path, index=False),
        "tsv": lambda: frame.to_csv(path, index=False, sep="\t"),
        "jsonl": lambda: frame.to_json(path, orient="records", lines=True),
        "parquet": lambda: frame.to_parquet(path),
        "xlsx": lambda: frame.to_excel(path, index=False),
    }[suffix]()
    np.testing.assert_array_equal(read_whole(path).field("a").cells("number"), frame.a[:rows])


@pytest.mark.parametrize(
    "text",
    [
        "39, Clerk, 77516, no\n50, Farmer, 83311, yes\n38, Clerk, 215646, no\n",
        "ann,34,1.62\nbob,51,1.80\ncy,27,1.75\n",
        "5.1,3.5,1.4,0.2\n4.9,3.0,1.4,0.2\n4.7,3.2,1.3,0.2\n",
        "2024-01-01,7\n2024-01-02,9\n",
        "ann,?,1.62\nbob,51,1.80\ncy,27,1.75\n",
        "red,small,yes\nblue,small,no\nred,large,yes\n",
        "0,0,0,1\n0,3,0,2\n0,0,9,1\n",
    ],
)
def test_a_file_without_a_header_takes_the_option(tmp_path, text):
    path = written(tmp_path, "t.csv", text)
    with pytest.raises(DataError, match=r"line 1: .*--no-header"):
        read_whole(path)
    fields = read_whole(path, ReadOptions(no_header=True)).fields
    assert list(fields)[:2] == ["x0", "x1"]
    assert fields["x0"].text.to_pylist() == [line.partition(",")[0] for line in text.splitlines()]


@pytest.mark.parametrize(
    "text",
    [
        "country,2019,2020\nPeru,2011,2040\nChad,1980,2100\n",
        "country,2000,2005,2012\nPeru,900,40,2500\nChad,3000,2100,10\n",
        "country,2020\nPeru,3.5\nChad,1.5\n",
        "0,1,2\n0.5,1.5,2.5\n0.1,0.2,2.7\n",
        "400.2,401.9,403.1,405,406.6,kind\n390,800,120,950,300,a\n700,100,640,200,500,b\n",
        "sample,7157,672,1956\na,0.1,2.5,3\nb,0.4,1.5,2\n",
        "place,1/22/20,1/23/20\nPeru,0,1\nChad,2,3\n",
        "text,kind\nhello,greeting\nbye,other\n",
    ],
)
def test_years_and_wavelengths_are_names(tmp_path, text):
    assert list(open_source(written(tmp_path, "t.csv", text)).names) == text.partition("\n")[0].split(",")


@pytest.mark.parametrize(
    "head",
    [",Before,,After,\nid,w,h,w,h", "id,Before,,After,\n,w,h,w,h", ",Before,Before,After,After\nid,w,h,w,h"],
)
def test_group_names_tell_equal_names_apart(tmp_path, head):
    chunk = read_whole(written(tmp_path, "t.csv", f"{head}\na,1,2,3,4\nb,5,6,7,8\n"))
    assert list(chunk.fields) == ["id", "Before w", "Before h", "After w", "After h"]
    assert chunk.field("After w").cells("number").tolist() == [3, 7]


def test_parts_are_read_in_the_order_of_their_numbers_and_without_their_index(tmp_path):
    for number in range(12):
        index = {"__null_dask_index__": [0], "__index_level_1__": [0]}
        pq.write_table(pa.table({"a": [number], **index}), tmp_path / f"part.{number}.parquet")
    fields = read_whole(tmp_path).fields
    assert {name: field.values.to_pylist() for name, field in fields.items()} == {"a": list(range(12))}


def test_an_int96_timestamp_keeps_its_year(tmp_path):
    table = pa.table({"end": [datetime(9999, 12, 31)]})
    pq.write_table(table, tmp_path / "t.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert read_whole(tmp_path / "t.parquet").field("end").cells("date").tolist() == [datetime(9999, 12, 31)]


def test_periods_and_intervals_match_their_text(tmp_path):
    frame = pd.DataFrame(
        {"month": pd.PeriodIndex(["2024-01", "2024-02"], freq="M"), "span": pd.interval_range(0, 2)}
    )
    frame.to_parquet(tmp_path / "t.parquet")
    for data in (frame, frame.astype("category"), frame.astype(object), tmp_path / "t.parquet"):
        cells = [field.cells("category").tolist() for field in read_whole(data).fields.values()]
        assert cells == [["2024-01", "2024-02"], ["(0, 1]", "(1, 2]"]]


@pytest.mark.parametrize("stored", [b"<v />", b"<v>0</v>", b"<v>4</v>"])
def test_a_formula_without_a_value_is_named_if_its_column_is_read(tmp_path, stored):
    book, saved = openpyxl.Workbook(), io.BytesIO()
    for row in (["a", "twice", "at"], [1, 2, time(8, 35)], [2, "=A3*2", time(20)]):
        book.active.append(row)
    book.save(saved)
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(tmp_path / "t.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"<v />", stored).replace(b"<v></v>", stored))
    source = open_source(tmp_path / "t.xlsx")
    assert source.whole(["at"]).field("at").cells("time").astype("m8[m]").astype(int).tolist() == [515, 1200]
    if b"4" in stored:
        assert source.whole(["twice"]).field("twice").cells("number").tolist() == [2, 4]
    else:
        with pytest.raises(DataError, match="row 3: the formula in B3 has no stored value"):
            source.whole(["twice"])


@pytest.mark.parametrize(
    "spell",
    [
        str,
        lambda row: str(row).replace(" ", ""),
        lambda row: str(np.array(row)),
        lambda row: str(list(np.array(row))),
        lambda row: "{" + ",".join(map(str, row)) + "}",
    ],
)
def test_vectors_written_as_text_are_an_array(tmp_path, spell):
    rows = (np.random.default_rng(0).integers(-999, 999, (5, 30)) / 100).tolist()
    pd.DataFrame({"vector": map(spell, rows), "y": range(5)}).to_csv(tmp_path / "t.csv", index=False)
    field = read_whole(tmp_path / "t.csv").field("vector")
    assert (field.vector_length, field.matrix().tolist()) == (30, rows)


def test_a_header_of_words_is_told_from_a_row_of_words(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("cash,member,label\n" + "cash,member,won\ncard,guest,lost\n" * 10)
    assert open_source(path).names == ("cash", "member", "label")
    path.write_text("".join(f"k{n},item {n},{'ab'[n % 2]},{'uvw'[n % 3]}\n" for n in range(20)))
    with pytest.raises(DataError, match="--no-header"):
        open_source(path)


def test_a_vector_that_was_cut_short_in_print_is_named():
    field = read_whole(pd.DataFrame({"a": ["[1 2 3]", "[1 ... 3]"]})).field("a")
    with pytest.raises(DataError, match=r"row 1, column 'a': '\.\.\.' is not a number"):
        field.matrix()
