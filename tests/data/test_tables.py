"""From a table to a dataset."""

import numpy as np
import pandas as pd
import pytest

from dropneck.errors import DataError, OptionError
from dropneck_training.data import load_dataset
from dropneck_training.plan import make_plan
from tests.findings import notes_of, warnings_of

ROWS = 200


@pytest.fixture
def table():
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "weight": random.normal(70, 10, ROWS),
            "city": random.choice(["Oslo", "Lima", "NA"], ROWS, p=[0.6, 0.3, 0.1]),
            "label": random.choice(["no", "yes"], ROWS, p=[0.7, 0.3]),
        }
    )


def load(table, y=None, test=None, **options):
    return load_dataset(table, make_plan(y=y, test=test, **{"target": "label", **options}))


def test_a_fifth_of_each_class_is_held_out_until_the_final_refit(table):
    whole = load(table)
    (data,) = whole.holdouts
    assert (len(whole.train), load(table, bytes=1).holdouts) == (ROWS, ())
    assert sorted([*data.train.rows, *data.test.rows]) == list(range(ROWS))
    assert np.abs(np.bincount(data.test.strata) - table.label.value_counts().to_numpy() / 5).max() < 1
    assert (np.array(data.heads[0].classes)[data.train.strata] == table.label[data.train.rows]).all()
    assert data.train.array()[:, 0].tolist() == np.float32(table.weight[data.train.rows]).tolist()
    assert all(part in whole.split for part in ("refitted on all 200 rows", "--group-by", "--order-by"))


def test_nothing_is_fitted_on_test_rows(table):
    (before,) = load(table).holdouts
    table.loc[before.test.rows, ["weight", "city"]] = [1e6, "Quito"]
    table.loc[before.test.rows, "weight"] += before.test.rows
    table.loc[before.test.rows[0], "weight"] = np.nan
    (after,) = load(table).holdouts
    assert after.inputs == before.inputs
    assert (after.test.array()[:, 1] == -1).all()


def test_a_manifest_holds_no_value_of_one_row(table):
    table.loc[:3, "city"] = ["OSLO", " oslo", "Ada Lovelace", ""]
    weight, city = load(table, test=table).inputs.kept
    assert weight.low < table.weight.min() < weight.typical < table.weight.max() < weight.high
    assert not {weight.low, weight.typical, weight.high} & set(table.weight)
    assert (city.categories, city.has_gaps) == (("Oslo", "Lima", "NA"), True)


def test_useless_columns_are_left_out_with_a_note(table):
    table = table.assign(
        site="A",
        row=np.arange(ROWS) + 1000,
        customer_id=np.arange(ROWS) * 7919,
        code=[f"C-{n}" for n in range(ROWS)],
        remark=[f"the caller asked about invoice {n}" for n in range(ROWS)],
        nothing=None,
        tags=[["a"]] * ROWS,
    )
    data = load(table)
    assert data.inputs.kept_names == ("weight", "city")
    assert data.inputs.names == tuple(table.columns.drop("label"))
    assert notes_of(data) == (
        "Left out as constant: 'site'. --require site keeps it.",
        "Left out as ID-like: 'row', 'customer_id'. If it is a quantity, --kind COLUMN=number keeps it.",
        "Left out as ID-like, since no value repeats: 'code'. If it is text to learn from, use --text code.",
        "Left out as free text: 'remark'. To learn from the text instead, use --text remark.",
        "Left out as empty: 'nothing'.",
        "Left out as made of lists or objects: 'tags'. To use it, give each value a column of its own.",
    )


def test_a_long_column_of_ids_is_left_out(table):
    table = table.sample(12_000, replace=True, random_state=0)
    (note,) = notes_of(load(table.assign(key=[f"k{n}" for n in range(12_000)])))
    assert note.startswith("Left out as ID-like, since no value repeats: 'key'.")


def test_measurements_and_timestamps_are_no_ids_and_keep_their_precision(table):
    assert load(table).inputs.dtype == "float32"
    table = table.assign(income=np.arange(ROWS) * 311, stamp=1_700_000_000 + 7 * np.arange(ROWS))
    data = load(table)
    assert data.inputs.kept_names == ("weight", "city", "income", "stamp")
    assert data.train.array()[:, 3].tolist() == table.stamp[data.train.rows].tolist()


def test_require_overrides_and_ignore_spares_a_column_from_being_read(table):
    table = table.assign(
        row=np.arange(ROWS), dirty=["?!", *map(str, range(1, ROWS))], code=table.weight.map("c{}".format)
    )
    with pytest.raises(DataError, match=r"row 0, column 'dirty': '\?!' is not a number.*--ignore"):
        load(table)
    data = load(table, require="ROW", ignore="dirty")
    assert [data.inputs.kept_names[position] for position in data.required] == ["row"]
    with pytest.raises(DataError, match="--require names 'code', which is ID-like"):
        load(table, require="code", ignore="dirty")
    with pytest.raises(OptionError, match="--require names 'city', which is no input"):
        load(table, require="city", ignore="city")


def test_numbers_never_become_categories_in_silence(table):
    data = load(table.assign(children=["0", "1", "2", "3+"] * 50))
    assert notes_of(data) == ("The column 'children' is read as categories, because '3+' is not a number.",)


@pytest.mark.parametrize("option", ["target", "ignore", "require", "group_by", "order_by"])
def test_a_mistyped_column_gets_a_suggestion(table, option):
    with pytest.raises(DataError, match="did you mean 'weight'"):
        load(table, **{option: "wieght"})


def test_a_column_that_gives_the_target_away_is_called_out(table):
    assert warnings_of(load(table.sort_values("label"))) == ()
    (note,) = warnings_of(load(table.assign(refund=(table.label == "yes") * table.weight)))
    assert "'refund' alone gives the target away" in note
    (note,) = warnings_of(load(table.assign(label=np.exp(table.weight / 9))))
    assert "'weight' alone" in note


def test_labels_given_beside_a_table_that_holds_them_are_no_input(table):
    assert load(table, table.label, target=None).inputs.names == ("weight", "city")
    assert "y" in load(table.assign(y=table.weight), list(table.label), target=None).inputs.names


def test_rows_without_a_label_are_left_out_and_counted(table):
    table.loc[:2, "label"] = [None, " ", "?"]
    data = load(table)
    assert len(data.train) == ROWS - 3
    assert notes_of(data) == ("Left out for want of a label: 3 rows.",)


def test_the_only_row_of_a_class_trains(table):
    table.loc[7, "label"] = "maybe"
    for seed in range(6):
        assert 7 in load(table, seed=seed, bytes=1).train.rows


def test_a_class_that_only_the_test_rows_have_counts_as_wrong(table):
    table.loc[ROWS - 1, "label"] = "absent"
    data = load(table[:100], test=table[100:])
    assert data.heads[0].classes == ("no", "yes")
    assert data.test.strata.tolist() == [{"no": 0, "yes": 1}.get(each, -1) for each in table.label[100:]]
    assert "training never saw: 1 row" in notes_of(data)[-1]


def test_a_class_that_only_the_latest_rows_have_is_learned_by_the_refit(table):
    table.loc[ROWS - 9 :, "label"] = "new"
    data = load(table.assign(day=np.arange(ROWS) // 7), order_by="day")
    assert data.heads[0].classes == ("new", "no", "yes")
    assert (0 in data.train.y, 0 in data.holdouts[0].train.y) == (True, False)


@pytest.mark.parametrize(
    ("common", "rare", "positive"),
    [
        (1, 0, 1),
        (True, False, True),
        ("Yes", "No", "Yes"),
        ("Y", "N", "Y"),
        (1.0, -1.0, 1.0),
        ("ok", "bad", "bad"),
    ],
)
def test_the_positive_class_is_one_true_or_yes_and_otherwise_the_rarer(table, common, rare, positive):
    (head,) = load(table.assign(label=np.where(table.label == "no", common, rare))).heads
    assert head.classes[head.positive] == positive


def test_groups_stay_on_one_side_and_are_no_input(table):
    patient = np.arange(ROWS) % 40
    (data,) = load(table.assign(patient=patient), group_by="patient").holdouts
    assert not set(patient[data.train.rows]) & set(patient[data.test.rows])
    assert len(set(data.train.groups)) == 32
    assert "patient" not in data.inputs.kept_names


@pytest.mark.parametrize("spelling", ["%d/%m/%Y", "%Y-%m"])
def test_the_latest_rows_are_held_out_and_a_day_is_not_cut(table, spelling):
    days = pd.Series(pd.date_range("2020-01-20", periods=23, freq="31D")).sample(
        ROWS, replace=True, random_state=0
    )
    (data,) = load(table.assign(day=days.dt.strftime(spelling).to_numpy()), order_by="day").holdouts
    assert days.iloc[data.train.rows].max() < days.iloc[data.test.rows].min()
    assert days.iloc[data.train.rows[data.train.times.argsort()]].is_monotonic_increasing
    assert ("day" in data.inputs.kept_names) == (spelling == "%d/%m/%Y")


@pytest.mark.parametrize(
    ("labels", "task"),
    [
        (np.arange(ROWS) % 77, "classify"),
        (np.arange(ROWS) % 26 + 1, "classify"),
        ([-1, 1] * 100, "classify"),
        ([2, 4] * 100, "classify"),
        ([True, False] * 100, "classify"),
        (np.arange(ROWS) * 500 + 90_000, "regress"),
        (np.linspace(0, 1, ROWS), "regress"),
        (np.arange(ROWS) % 7 + 3, None),
        (np.arange(ROWS) % 50 + 18, None),
        (np.random.default_rng(0).poisson(2, ROWS), None),
    ],
)
def test_the_task_is_inferred_unless_the_target_could_be_either(table, labels, task):
    table = table.assign(label=labels)
    if task is None:
        with pytest.raises(OptionError, match="--task classify or --task regress"):
            load(table)
        assert load(table, task="regress").train.y.dtype == np.float64
    else:
        data = load(table)
        assert data.heads[0].kind == task
        assert {type(label) for label in data.heads[0].classes or ()} <= {type(table.label.tolist()[0])}


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda table: table[:9], {}, "at least 10 rows"),
        (lambda table: table.assign(label="no"), {}, "must vary"),
        (lambda table: table.assign(label=None), {}, "there are 0"),
        (lambda table: table.assign(label=table.weight), {"task": "classify"}, "200 classes in 200 rows"),
        (lambda table: table.assign(weight=1, city="x"), {}, "no column is left"),
        (lambda table: table, {"task": "regress"}, "row 0, column 'label': 'no' is not a number"),
        (lambda table: table, {"order_by": "city"}, "--order-by needs"),
    ],
)
def test_what_cannot_be_learned_from_is_refused(table, change, options, message):
    with pytest.raises(DataError, match=message):
        load(change(table), **options)


def test_one_large_period_does_not_take_the_training_rows_into_the_test(table):
    (data,) = load(table.assign(year=[2021] * 10 + [2022] * 170 + [2023] * 20), order_by="year").holdouts
    assert (len(data.train), len(data.test)) == (180, 20)


def test_a_column_stores_its_floor_and_its_style(tmp_path):
    lines = [f"{13 + n % 9}/0{1 + n % 7}/2024;{2345 + n},5;{n - 3},25;{'ab'[n % 2]}" for n in range(60)]
    (tmp_path / "t.csv").write_text("\n".join(["day;income;balance;label", *lines]))
    day, income, balance = load(tmp_path / "t.csv").inputs.kept
    assert (day.style, income.style) == ("day-first", "comma")
    assert (income.floor, balance.floor) == (200, 0)


def test_times_of_day_are_read_as_times(table):
    minutes = np.random.default_rng(1).integers(1440, size=ROWS)
    data = load(table.assign(at=[f"{each // 60:02}:{each % 60:02}" for each in minutes]))
    assert data.inputs.kept[2].kind == "time"
    assert (data.train.array()[:, 2] == 60 * minutes[data.train.rows]).all()


@pytest.mark.parametrize(
    "kind", [{"Grade": "category", "a=b": "boolean"}, ["grade=category", "a=b = Boolean"]]
)
def test_kind_overrules_a_guess(table, kind):
    table = table.assign(
        grade=np.arange(ROWS) % 4, shop_id=np.arange(ROWS) % 9, **{"a=b": np.arange(ROWS) % 2}
    )
    assert [each.kind for each in load(table, kind=kind).inputs.kept[2:]] == [
        "category",
        "category",
        "boolean",
    ]
    assert load(table, kind="shop_id=number").inputs.kept[3].kind == "number"


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("city", "expected COLUMN=number"),
        ("city=text", "expected COLUMN=number"),
        (["city=date", "city=time"], "both date and time"),
        ("citty=date", "did you mean 'city'"),
        ("label=date", "a target is a number or a category"),
        ("city=number", "row 0, column 'city'"),
    ],
)
def test_a_kind_that_cannot_apply_is_refused(table, kind, message):
    with pytest.raises((OptionError, DataError), match=message):
        load_dataset(table, make_plan(target="label", kind=kind))


def test_no_header_and_sheet_apply_to_the_test_file_and_the_labels(table, tmp_path):
    for name, rows in [("a", table[:150]), ("b", table[150:])]:
        rows.to_csv(tmp_path / f"{name}.csv", header=False, index=False)
        with pd.ExcelWriter(tmp_path / f"{name}.xlsx") as book:
            table.assign(weight=0).to_excel(book, sheet_name="old", index=False)
            rows.to_excel(book, sheet_name="new", index=False)
    for suffix, options in [("csv", {"no_header": True, "target": "x2"}), ("xlsx", {"sheet": "new"})]:
        data = load(tmp_path / f"a.{suffix}", test=tmp_path / f"b.{suffix}", **options)
        assert data.test.array()[:, 0] == pytest.approx(table.weight[150:])
        data = load(np.eye(150), labels=tmp_path / f"a.{suffix}", **options)
        assert sorted(data.heads[0].classes) == ["no", "yes"]


@pytest.mark.parametrize("width", [3, 300])
@pytest.mark.parametrize("formula", ["a + b", "3 * a - 7 * b + 1", "a * b", "a / b"])
def test_two_columns_that_give_an_amount_away_are_called_out(width, formula):
    table = pd.DataFrame(np.random.default_rng(0).lognormal(0, 0.5, (300, width))).add_prefix("n")
    table = table.rename(columns={"n1": "a", f"n{width - 1}": "b"})
    (warning,) = warnings_of(load(table.assign(label=table.eval(formula))))
    assert "'a' and 'b' together" in warning
    assert warnings_of(load(table.assign(label=table.eval(f"({formula}) * (1 + n0 / 2)")))) == ()


@pytest.mark.parametrize("rule", ["paid > due", "(paid > 0.5) != (side == 'left')"])
def test_two_columns_that_give_a_class_away_are_called_out(rule):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.random((900, 3)), columns=["noise", "paid", "due"])
    table["side"] = random.choice(["left", "right"], 900)
    (warning,) = warnings_of(load(table.assign(label=table.eval(rule))))
    assert "'paid' and" in warning


def test_many_unusual_names_in_lower_case_stay_out_of_the_model():
    random = np.random.default_rng(0)
    names = [f"oluwa{first}n oka{last}r" for first in "abcdefghij" for last in "klmnopqrst"]
    rows = pd.DataFrame({"who": names * 6, "x": random.normal(size=600), "y": random.random(600) < 0.5})
    assert load_dataset(rows, make_plan(target="y")).inputs.kept_names == ("x",)
