"""Numbers, dates, times and missing values as people write them."""

from datetime import date, datetime, time, timedelta

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dropneck.errors import DataError, RowError
from dropneck.io import delimited, open_source, read_whole
from dropneck.io.field import infer_kind

quick = settings(max_examples=60)
GERMAN = str.maketrans(",.", ".,")


def column(*cells):
    return read_whole(pd.DataFrame({"a": cells})).fields["a"]


def stopwatch(span, mark="."):
    minutes, microseconds = divmod(abs(span) // timedelta(microseconds=1), 60_000_000)
    seconds = f"{microseconds / 1e6:09.6f}".replace(".", mark)
    return f"{'-' if span.days < 0 else ''}{minutes // 60}:{minutes % 60:02}:{seconds}"


@pytest.fixture
def csv(tmp_path):
    def write(text):
        (tmp_path / "t.csv").write_text(text, encoding="utf-8")
        return tmp_path / "t.csv"

    return write


@quick
@given(
    st.lists(st.integers(-(10**12), 10**12), min_size=1, max_size=8),
    st.sampled_from(
        [
            "{:.2f}".format,
            " {:,.2f} ".format,
            "{:+.14e}".format,
            lambda number: f"{number:.2f}".translate(GERMAN),
            lambda number: f"{number:,.2f}".translate(GERMAN),
            lambda number: f"{number:,.2f}".replace(",", "\N{NARROW NO-BREAK SPACE}").replace(".", ","),
            lambda number: f"{number:,.2f}".replace(",", "'").replace("-", "−"),
            lambda number: f"({-number:,.2f})" if number < 0 else f"{number:,.2f}",
            "${:,.2f}".format,
            "CHF {:.2f}".format,
            lambda number: f"-US${-number:,.2f}" if number < 0 else f"US${number:,.2f}",
            lambda number: f"(£{-number:,.2f})" if number < 0 else f"£{number:,.2f}",
            lambda number: f" $ ({-number:,.2f})" if number < 0 else f" $ {number:,.2f} ",
            lambda number: f"{number:,.2f}\N{NO-BREAK SPACE}€".translate(GERMAN),
            "{:.1%}".format,
            lambda number: f"{100 * number:.1f} %".translate(GERMAN),
        ]
    ),
)
def test_every_spelling_of_a_number_gives_its_value(cents, spell):
    numbers = [each / 100 for each in cents]
    assert column(*map(spell, numbers)).cells("number").tolist() == numbers


@quick
@given(
    st.lists(st.datetimes(datetime(1900, 1, 1), datetime(2200, 1, 1)), max_size=6),
    st.sampled_from(["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y", "%B %d, %Y"]),
    st.sampled_from([" %H:%M:%S", "T%H:%M:%SZ", " %I:%M:%S %p"]),
)
def test_every_spelling_of_a_date_gives_its_moment(moments, day, clock):
    moments = [moment.replace(microsecond=0) for moment in [*moments, datetime(2024, 3, 31)]]
    assert column(*(moment.strftime(day + clock) for moment in moments)).cells("date").tolist() == moments


@quick
@given(st.lists(st.text("0123456789.,-/: eEnaT($€%)", max_size=12), min_size=1, max_size=5))
def test_any_text_is_read_or_refused_with_its_row(cells):
    field = column(*cells)
    for kind in {"number", "date", "time", "boolean", "category", infer_kind(field).kind}:
        try:
            found = len(field.cells(kind))
        except RowError as error:
            found = len(cells) if error.row in range(len(cells)) else None
        assert found == len(cells)


@quick
@given(
    st.lists(st.times(), min_size=1, max_size=6),
    st.sampled_from(["%H:%M:%S", "%H:%M:%S.%f", "%I:%M:%S %p", "%I:%M:%S%p"]),
)
def test_every_spelling_of_a_time_of_day_gives_its_seconds(times, spelling):
    times = [each.replace(microsecond=0) for each in times]
    since_midnight = [timedelta(hours=each.hour, minutes=each.minute, seconds=each.second) for each in times]
    for cells in (times, since_midnight, [each.strftime(spelling) for each in times]):
        assert column(*cells).cells("time").tolist() == since_midnight


@pytest.mark.parametrize(
    ("text", "kind", "style"),
    [
        ("a;b\n1,5;x\n", "number", "comma"),
        ("a;b\n1.500;2,5\n", "number", "comma"),
        ("a,b\n1.500,x\n", "number", "point"),
        ("a;b\n15;2,5\n", "number", None),
        ("a,b\n01/02/2024,x\n13/02/2024,x\n", "date", "day-first"),
        ("a,b\n2/13/24,x\n", "date", "month-first"),
        ("a,b\n2024-02-13,x\n", "date", None),
    ],
)
def test_a_column_tells_the_style_that_it_was_read_in(csv, text, kind, style):
    field = read_whole(csv(text)).fields["a"]
    field.cells(kind)
    assert field.style(kind) == style


@quick
@given(
    st.lists(st.timedeltas(timedelta(days=-40), timedelta(days=40)), min_size=1, max_size=6),
    st.sampled_from(
        [str, lambda span: str(pd.Timedelta(span)), stopwatch, lambda span: stopwatch(span, ",")]
    ),
)
def test_every_spelling_of_a_duration_gives_its_seconds(spans, spell):
    assert column(*map(spell, spans)).cells("number").tolist() == [span.total_seconds() for span in spans]


@pytest.mark.parametrize(
    ("cells", "values", "unit"),
    [
        (["$65,000", "$70,500"], [65_000, 70_500], "$"),
        (["65.000 €", "1.500 €"], [65_000, 1500], "€"),
        (["1,859 €", "1,9 €"], [1.859, 1.9], "€"),
        (["-$5", "($5)", "$-5", "$ -", "0", "7"], [-5, -5, -5, 0, 0, 7], "$"),
        (["₹1,25,000"], [125_000], "₹"),
        (["1.1%", "(5%)", "150%", 0.125], [0.011, -0.05, 1.5, 0.125], "%"),
        (["1:02:03.5", "2:03.5", "100:00:00"], [3723.5, 123.5, 360_000], "h:mm:ss"),
        (["37:30", "8:00"], [135_000, 28_800], "h:mm"),
        ([time(12, 34, 40), timedelta(hours=25)], [45_280, 90_000], "h:mm:ss"),
        ([time(12, 34, 40)], [45_280], None),
        (["(5)", "1"], [-5, 1], None),
    ],
)
def test_money_percentages_and_durations_are_numbers(cells, values, unit):
    field = column(*cells)
    assert (field.cells("number").tolist(), field.unit) == (values, unit)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["$5", "7", "€5"], r"row 2, .*'€5' is in another unit, as earlier cells are in '\$'"),
        (["$5", "A$5"], "another unit"),
        (["5%", "$5"], "another unit"),
        (["1:02:03", "45:30"], "row 1, .*another unit"),
        (["5%", "7"], "row 1, .*'7' has no unit, unlike '5%'"),
        (["8:35", "0", "835"], "row 2, .*'835' has no unit"),
        (["$3.459"], "could hold thousands or decimals"),
        (["65,000 €"], "could hold thousands or decimals"),
        *(
            ([cell], "is not a number")
            for cell in ("$5%", "$5€", "5$5", "$", "$5k", "--$5", "1:60:00", "5%%")
        ),
    ],
)
def test_a_number_whose_unit_is_in_doubt_is_named(cells, message):
    with pytest.raises(RowError, match=message):
        column(*cells).cells("number")


def test_a_currency_holds_from_chunk_to_chunk(csv, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 2)
    chunks = open_source(csv("a,b\n$5,x\n£5,x\n")).chunks(["a"])
    assert next(chunks).fields["a"].cells("number").tolist() == [5]
    with pytest.raises(DataError, match=r"line 3, .*another unit"):
        next(chunks).fields["a"].cells("number")


def test_a_stored_number_among_text_keeps_its_value():
    assert column(1.125, "n/a").cells("number")[0] == 1.125
    with pytest.raises(RowError, match="another style"):
        column(1.125, "1,5", "2,5").cells("number")


def test_a_year_of_two_digits_is_read_as_spreadsheets_write_it():
    assert column("3/31/24", "31-Mar-24").cells("date").tolist() == [datetime(2024, 3, 31)] * 2


def test_time_zones_become_utc():
    aware = pd.DataFrame({"a": pd.to_datetime(["2024-03-31T12:00+02:00"])})
    assert column("2024-03-31T12:00+02:00").cells("date")[0] == np.datetime64("2024-03-31T10:00")
    assert read_whole(aware).fields["a"].cells("date")[0] == np.datetime64("2024-03-31T10:00")


def test_words_for_a_gap_are_gaps_among_numbers_and_categories_among_text():
    assert np.isnan(column("1", "NA", "?", " ", "n/a", "#DIV/0!", None).cells("number")[1:]).all()
    assert column("Gd", "NA", "None", " ").cells("category").tolist() == ["Gd", "NA", "None", None]


@pytest.mark.parametrize(
    ("text", "kind", "message"),
    [
        ('a,b\n7,x\n"1,234",y\n', "number", r"line 3, column 'a': '1,234' could hold thousands or decimals"),
        ("a;b\n1.234;x\n", "number", r"line 2, column 'a': '1.234' could hold thousands or decimals"),
        ("a,b\n01/02/2024,x\n", "date", r"line 2, column 'a': '01/02/2024' could have the day or the month"),
        ("a;b\n1,5;x\n2,5;x\n3.25;x\n", "number", r"line 4, column 'a': '3.25' is a number in another style"),
        ("a,b\n13/01/2024,x\n01/13/2024,x\n", "date", "in another style"),
        ("a,b\n2024-02-30,x\n", "date", "'2024-02-30' is not a date"),
        ("a,b\ntrue,x\nmaybe,x\n", "boolean", "line 3, column 'a': 'maybe' is neither true nor false"),
    ],
)
def test_a_doubtful_cell_is_named(csv, text, kind, message):
    with pytest.raises(DataError, match=message):
        read_whole(csv(text)).fields["a"].cells(kind)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("a,b\n1.234,x\n", 1.234),
        ("a;b\n1.234;0,5\n", 1234),
        ("a;b\n1,234;0,5\n", 1.234),
        ("a;b\n1.234;0.5\n", 1.234),
        ("a,b\n1.234,12.345.678\n", 1.234),
        ("a\n1,5\n", 1.5),
    ],
)
def test_a_column_of_fractions_settles_another_but_an_id_does_not(csv, text, value):
    assert read_whole(csv(text)).fields["a"].cells("number").tolist() == [value]


def test_a_late_chunk_settles_an_early_one(csv, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 2)
    chunks = open_source(csv("a,b\n01/02/2024,x\n03/04/2024,x\n05/31/2024,x\n")).chunks(["a"])
    days = [chunk.fields["a"].cells("date")[0].item().date() for chunk in chunks]
    assert days == [date(2024, 1, 2), date(2024, 3, 4), date(2024, 5, 31)]


def test_a_style_holds_from_chunk_to_chunk(csv, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 2)
    chunks = open_source(csv("a;b\n0,5;x\n1.234;x\n0.25;x\n")).chunks(["a"])
    assert [next(chunks).fields["a"].cells("number")[0] for _ in range(2)] == [0.5, 1234]
    with pytest.raises(DataError, match="line 4"):
        next(chunks).fields["a"].cells("number")


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (["1", "2.5", "NA"], "number"),
        (["020", "120", "060"], "category"),
        (["TRUE", "false", ""], "boolean"),
        (["yes", "no"], "category"),
        (["2024-01-31", "NA"], "date"),
        (["08:35", "8:35:10 pm", "-"], "time"),
        ([time(8, 35), None], "time"),
        ([f"{n}:30" for n in range(27)], "number"),
        (["17:34:40"] * 2000 + ["24:33:40"], "number"),
        (["$65,000", "$70,500"] * 10, "number"),
        (["12,5 %", "7 %"], "number"),
        (["$", "$$", "$$$"], "category"),
        (["0", "1", "2", "3+"] * 10, "category"),
        ([*map(str, range(100)), "unknown", "unknown"], "number"),
        ([f"{n} kg" for n in range(30)], "number"),
        (["36 months", "60 months"] * 10, "category"),
        (pd.Categorical([1, 2, 3]), "category"),
    ],
)
def test_the_kind_of_a_column(cells, kind):
    assert infer_kind(read_whole(pd.DataFrame({"a": cells})).fields["a"]).kind == kind


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        ("1 -1 NA", [1, -1, None]),
        ("+1 -1", ["+1", "-1"]),
        ("1.1 1.10", ["1.1", "1.10"]),
        ("a A", ["a", "A"]),
        ("07 10", ["07", "10"]),
        ("true false", [True, False]),
        ("True False", ["True", "False"]),
        ("EU NA ?", ["EU", "NA", None]),
    ],
)
def test_labels_in_a_text_file_are_typed_only_where_no_spelling_is_lost(csv, cells, labels):
    found = read_whole(csv("a,b\n" + "".join(f"{cell},x\n" for cell in cells.split()))).fields["a"].labels()
    assert [(type(each), each) for each in found] == [(type(each), each) for each in labels]


def test_a_frame_gives_cells_whatever_its_types():
    frame = pd.DataFrame(
        {
            "Nullable ": pd.array([1, None], "Int64"),
            "mixed": [1.5, "2"],
            "flag": [True, np.nan],
            "level": pd.Categorical(["a", None]),
            "wait": pd.to_timedelta([90, None], "s"),
            "dropped": [object(), {}],
        }
    )
    kinds = {
        "nullable": "number",
        "mixed": "number",
        "flag": "boolean",
        "level": "category",
        "wait": "number",
    }
    chunk = read_whole(frame)
    np.testing.assert_equal(
        {name: chunk.field(name).cells(kind).tolist() for name, kind in kinds.items()},
        {
            "nullable": [1, np.nan],
            "mixed": [1.5, 2],
            "flag": [True, None],
            "level": ["a", None],
            "wait": [90, np.nan],
        },
    )
