"""Which spellings are one category, which numbers are codes, and which values stay out of a model."""

import numpy as np
import pandas as pd
import pytest

from dropneck_training.data import load_dataset
from dropneck_training.plan import make_plan
from tests.findings import notes_of

ROWS = 600
NOISE = np.random.default_rng(0).normal(size=ROWS)


def load(y, options=None, **columns):
    table = pd.DataFrame({**columns, "noise": np.random.default_rng(9).normal(size=len(y)), "y": y})
    return load_dataset(table, make_plan(target="y", **options or {}))


def drawn(values, rows=ROWS):
    return np.array(values)[np.random.default_rng(1).integers(len(values), size=rows)]


@pytest.mark.parametrize(
    ("spellings", "count"),
    [
        (["a", "A", "b", "B", "7"], 5),
        (["AA", "Aa", "aa"], 3),
        (["AaBb", "AABB", "aabb"], 3),
        (["1.1", "1.10", "1.2", "2.0"], 4),
        (["Yes", "yes", "YES", "No", "no", "NO"], 2),
        (["Y", "y", "N", "n"], 2),
        (["New York", "new york", "NEW  YORK", "Oslo", "OSLO "], 2),
        (["A"] * 9 + ["a"] + ["B"] * 9 + ["b"], 2),
    ],
)
def test_spellings_differ_only_where_they_are_meant_to(spellings, count):
    cells = drawn(spellings)
    data = load(cells)
    assert len(data.heads[0].classes) == len(set(data.train.strata)) == count
    assert (data.test.strata >= 0).all()
    assert set(load(NOISE, text=cells).train.array()[:, 0]) == set(range(count))


def test_words_in_two_cases_differ_if_their_rows_do():
    words = drawn(["Polish", "polish", "wax"])
    amount = NOISE + 3 * (words == "Polish")
    assert load(words, amount=amount).heads[0].classes == ("Polish", "polish", "wax")
    assert sorted(load(amount, word=words).inputs.kept[0].categories) == ["Polish", "polish", "wax"]
    assert "count as one" in notes_of(load(words))[0]


def test_a_class_that_looks_like_a_slip_is_named():
    assert "'won' and 'won.' count as two" in notes_of(load(["won.", *drawn(["won", "lost"])]))[0]


@pytest.mark.parametrize(("codes", "rows"), [(15, 300), (40, 400), (150, 9000)])
@pytest.mark.parametrize("first", [1, 10_000])
def test_numbers_whose_order_means_nothing_are_categories(codes, rows, first):
    random = np.random.default_rng(0)
    shop = drawn(range(codes), rows)
    y = random.normal(size=codes)[shop] + random.normal(0, 0.3, rows)
    data = load(y, x=shop + first)
    assert len(data.inputs.kept[0].categories) > 0.85 * codes
    assert (data.test.array()[:, 0] >= 0).mean() > 0.85
    assert data.inputs.kept[0].read([first + 3, first + 3.0, str(first + 3)]).std() == 0


def test_codes_are_found_for_classes_and_a_name_breaks_a_tie():
    shop = drawn(range(100, 140))
    assert (
        load(np.random.default_rng(2).integers(3, size=140)[shop], x=shop).inputs.kept[0].kind == "category"
    )
    assert [each.kind for each in load(NOISE, ShopID=shop, PAID=shop).inputs.kept[:2]] == [
        "category",
        "number",
    ]


@pytest.mark.parametrize(
    "shape", [lambda x: 0 * x, np.sqrt, lambda x: np.sin(x / 4), lambda x: x > 30, lambda x: x == 40]
)
@pytest.mark.parametrize("noise", [0.01, 1])
def test_numbers_with_a_smooth_effect_or_none_stay_numbers(shape, noise):
    x = drawn(range(18, 70))
    assert load(shape(x) + noise * NOISE, x=x).inputs.kept[0].kind == "number"


def test_a_number_recurs_only_in_another_group():
    person, shop = np.arange(ROWS) // 10, drawn(range(100, 130))
    weight = (70 + 15 * NOISE[person]).round()
    data = load(NOISE[person + 99] + NOISE / 9, {"group_by": "g"}, x=weight, g=person)
    assert data.inputs.kept[0].kind == "number"
    data = load(NOISE[shop] + NOISE / 9, {"group_by": "g"}, x=shop, g=person % 6)
    assert data.inputs.kept[0].kind == "category"


def test_a_skewed_count_with_a_noisy_smooth_effect_stays_a_number():
    random = np.random.default_rng(0)
    seconds = random.lognormal(5, 0.9, 3600).round()
    assert (
        load(random.random(3600) < seconds**2 / (seconds**2 + 800**2), x=seconds).inputs.kept[0].kind
        == "number"
    )


def test_years_stay_numbers_whatever_their_effect():
    x = drawn(range(30))
    assert load(NOISE[x] + NOISE / 9, x=x + 1990).inputs.kept[0].kind == "number"


def test_a_column_that_tells_nothing_keeps_only_its_128_commonest_categories():
    shop = drawn([f"s{n}" for n in range(150)], 4500)
    assert len(load(drawn(["a", "b"], 9000)[4500:], shop=shop).inputs.kept[0].categories) == 128


GIVEN = ["Maria", "John", "Aisha", "Lars", "Wei", "Zbigniew"]
FAMILY = ["Okafor", "Berg", "O'Neil", "Silva", "Tanaka", "Novak", "Haddad", "Roy", "Klein", "Diaz"]
CONTACTS = {
    "e-mail": lambda n: f"p{n}@example.org",
    "phone": lambda n: f"+44 7700 900{n:03}",
    "phone in two styles": lambda n: f"(415) 555-0{n:03}" if n % 20 == 0 else f"4155550{n:03}",
    "short phone": lambda n: f"555-0{n:03}",
    "account": lambda n: f"ACC-00{n + 4_000_000}",
    "card": lambda n: f"4111 1111 1111 1{n:03}",
    "IBAN": lambda n: f"DE89 3704 0044 0532 0130 {n:02}",
    "IPv6": lambda n: f"2001:db8::{n + 4000:x}",
    "handle": lambda n: f"@night_owl{n}",
}


@pytest.mark.parametrize("spell", CONTACTS.values(), ids=CONTACTS)
@pytest.mark.parametrize(("people", "dtype"), [(12, None), (60, "category")])
def test_contacts_stay_out_however_many_rows_share_them_unless_required(spell, people, dtype):
    person = drawn(range(people))
    cells = pd.Series(map(spell, person.tolist()), dtype=dtype)
    data = load(NOISE[person] + NOISE / 9, {"kind": "x=category"}, x=cells)
    assert data.inputs.kept_names == ("noise",)
    assert notes_of(data) == (
        "Left out as e-mail addresses, phone or account numbers: 'x'. --require x stores those that repeat.",
    )
    assert load(NOISE[person] + NOISE / 9, x=cells).inputs.kept_names == ("noise",)
    assert load(NOISE, {"require": "x"}, x=cells).inputs.kept_names == ("x", "noise")


def test_phone_numbers_that_are_read_as_numbers_never_become_categories():
    person = drawn(range(12))
    assert load(NOISE[person] + NOISE / 9, x=4_155_550_000 + 37 * person).inputs.kept[0].kind == "number"


def test_text_is_stored_only_if_five_rows_share_it():
    cells = np.r_[drawn(["web", "shop"], ROWS - 9), ["Ada Okafor"] * 4, ["post"] * 5]
    assert set(load(NOISE, x=cells).inputs.kept[0].categories) == {"web", "shop", "post"}
    assert "Ada Okafor" in load(NOISE, {"kind": "x=category"}, x=cells).inputs.kept[0].categories


def test_text_of_one_group_is_not_stored_however_many_rows_it_has():
    person = np.arange(ROWS) // 20
    names = [f"{GIVEN[n % 6]} {FAMILY[n // 6]}" for n in person]
    assert load(NOISE, {"group_by": "g"}, x=names, g=person).inputs.kept_names == ("noise",)


def test_a_stray_address_is_no_category():
    cells = drawn(["web", "shop", "post", "fair", "radio"] * 20 + ["ada@example.org"] * 3)
    assert len(load(NOISE, source=cells).inputs.kept[0].categories) == 5


def test_ordinary_categories_stay():
    columns = {
        "a": drawn(["New York", "San Jose", "Oslo", "Charlotte", "St. Louis", "Lima", "Porto"]),
        "b": drawn([f"{n}000-{n}999" for n in range(10, 40)]),
        "neighbourhood": drawn([f"{side} {name}" for side in ("East", "West", "Old") for name in FAMILY]),
        "product": drawn([f"{name} {thing}" for thing in ("Lamp", "Desk", "Sofa") for name in FAMILY]),
        "c": drawn([f"{side} {name}" for side in ("East", "West", "Santa") for name in GIVEN + FAMILY]),
        "d": pd.Categorical(drawn([f"2024-03-{day}" for day in range(10, 30)])),
        "item": drawn([f"{size} GB flash drive" for size in (8, 16, 32)]),
        "owner": drawn(["First Owner", "Second Owner", "Test Drive Car"]),
        "phone": drawn(["Yes", "No"]),
        "customer_type": drawn([f"type {n}" for n in range(15)]),
        "seen": drawn(1_700_000_000 + 3607 * np.arange(90)),
        "budget": drawn(100_000_000 + 5_000_000 * np.arange(90)),
    }
    assert load(NOISE, **columns).inputs.kept_names == (*columns, "noise")


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("drivetrain", ["2 Wheel Drive", "4 Wheel Drive", "All Wheel Drive"]),
        ("surname", FAMILY),
        ("x", ["Jan 2023", "Jan 2024", "Feb 2024"]),
        ("x", ["Mr", "Mrs", "Ms"]),
        ("x", ["10001-20000", "20001-30000"]),
        ("x", ["25.000 - 50.000", "50.000 - 75.000"]),
        ("x", ["120.0.6099.109", "119.0.6045.199"]),
        ("x", [f"{kind} {thing}" for kind in FAMILY for thing in ("Equipment", "Services", "Food", "Oil")]),
        (
            "diagnosis",
            [f"{name} {thing}" for name in FAMILY for thing in ("Fever", "Disease", "Ulcer", "Flu")],
        ),
        ("name", [f"widget{n}" for n in range(15)]),
        ("user_agent", [f"Chrome {n}" for n in range(100, 115)]),
        ("caused_by", [f"cause {n}" for n in range(15)]),
        *(
            (name, range(40))
            for name in ("tenure_customer", "created_by", "staff", "last_contact", "lines_of_code")
        ),
    ],
)
def test_a_column_that_only_resembles_people_or_codes_stays_as_it_is(name, values):
    assert notes_of(load(NOISE, **{name: drawn(values)})) == ()


@pytest.mark.parametrize("blank", [None, "n/a"])
@pytest.mark.parametrize("text", ["the caller asked about invoice {}", "p{}@example.org"])
def test_text_whose_presence_predicts_keeps_that_and_nothing_else(text, blank):
    cells = [text.format(n) if NOISE[n] > 1 else blank for n in range(ROWS)]
    inputs = load(NOISE + drawn([-1, 0, 1]), note=cells).inputs
    assert text[-9:-3] not in inputs.model_dump_json()
    rows = inputs.read({"note": [cells[NOISE.argmax()], "never seen", blank], "noise": [0, 0, 0]})
    assert rows[0, 0] == rows[1, 0] != rows[2, 0]
    assert inputs.blocks[0].notices(rows) == []
    assert load(drawn(["a", "b"]), note=cells).inputs.kept_names == ("noise",)
