import json
import os
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from selenium.webdriver import ActionChains
from selenium.webdriver.support.select import Select

from dropneck import Model
from tests.samples import movements
from tests.server.process import DEMOS, serving, suspended
from tests.system.pages.browsing import (
    DESKTOP,
    KEY,
    NAME,
    PHONE,
    card_of,
    find,
    find_all,
    give_key,
    overflows,
    resize,
    text_of,
    type_into,
    until,
)
from tests.system.table import CLASSES, MARKUP, QUOTED, TARGET


@pytest.fixture
def page(browser, open_server):
    browser.get(open_server.url)
    return browser


def content(card, selector):
    return find(card, selector).get_property("textContent")


def press(card, route="predict"):
    """The reply, as the page shows it under JSON."""
    find(card, f"button[value={route}]").click()
    return json.loads(until(lambda: content(card, ".reply")))


def sent(card):
    return json.loads(find(card, ".request").get_property("value"))


def write_json(card, text):
    find(card, ".raw summary").click()
    type_into(find(card, ".request"), text)


def field(card, name):
    return find(card, f"[data-column={name}] :is(input, select, textarea)")


def run_curl(card):
    shell = ["sh", "-c", content(card, ".curl")]
    return json.loads(subprocess.check_output(shell, env={**os.environ, "DROPNECK_API_KEY": KEY}))


def test_a_card_shows_what_its_model_keeps_and_scores(page, models):
    card, info = card_of(page, "churn"), Model.load(models / "churn").info
    assert [each.text for each in find_all(card, ".fields label > :first-child")] == list(info.kept_columns)
    assert text_of(card, ".size") == f"{info.input_bytes} → {info.code.bytes}"
    assert float(text_of(card, ".score")) == pytest.approx(info.scores["roc_auc"], abs=1e-3)
    assert text_of(card, ".score-name") == "ROC AUC"


def test_every_form_and_its_curl_get_the_same_answers(page):
    field(card_of(page, "queues"), "body").send_keys("it's my invoice")
    for name in ("wine", "digits", "churn", "spend", "both", "neighbours", "queues", NAME):
        card = card_of(page, name)
        for route in ("predict", "encode"):
            reply = press(card, route)
            assert (content(card, ".status"), reply) == (f"200 from /{route}", run_curl(card)), name
            assert find_all(card, ".answer .prediction, .answer .values"), name


def test_each_kind_of_column_has_a_field_and_the_answer_is_a_label_with_bars(page, models):
    card = card_of(page, "churn")
    plans = Select(field(card, "plan"))
    assert {each.text for each in plans.options} == {"basic", "plus", "NA", "020", "(missing)"}
    plans.select_by_visible_text("020")
    Select(field(card, "active")).select_by_visible_text("false")
    type_into(field(card, "income"), "31000.5")
    press(card)
    (row,) = sent(card)["inputs"]
    assert row == {"income": 31000.5, "plan": "020", "active": False, "joined": row["joined"]}
    expected = Model.load(models / "churn").predict([row])
    assert text_of(card, ".prediction") == expected.predictions[0]
    bars = {text_of(each, "th"): text_of(each, "td:last-child") for each in find_all(card, ".classes tr")}
    shown = [float(bars[label].strip("<>%")) / 100 for label in expected.classes]
    assert shown == pytest.approx(expected.probabilities[0], abs=2e-3)


def test_a_typed_number_is_sent_as_it_was_meant(page):
    card = card_of(page, "wine")
    for typed, value in {"0,6": 0.6, " 1065 ": 1065, "0,125": 0.125, "-1.5e2": -150, " ": None}.items():
        type_into(field(card, "proline"), typed)
        assert "predictions" in press(card)
        assert sent(card)["inputs"][0]["proline"] == value


def test_what_is_not_a_number_is_named_and_gets_no_answer(page):
    card = card_of(page, "wine")
    for typed in ("1O65", "1,065", "1.0.5", "1 065", "0x10", "1e999", "12 kg"):
        type_into(proline := field(card, "proline"), typed)
        find(card, "button[value=predict]").click()
        assert page.switch_to.active_element == proline  # the browser sent the user back to the field
        assert f"“{typed}” is not a plain number" in proline.get_property("validationMessage")
        assert (content(card, ".answer"), run_curl(card)["error"]["column"]) == ("", "proline")
    type_into(proline, "1065")
    assert "predictions" in press(card)


def test_a_regression_shows_its_value_and_interval(page):
    card = card_of(page, "spend")
    reply = press(card)
    assert float(text_of(card, ".prediction").replace(",", "")) == pytest.approx(
        reply["predictions"][0], abs=0.5
    )
    low, high = text_of(card, ".interval").removeprefix("90% interval: ").replace(",", "").split(" to ")
    assert [float(low), float(high)] == pytest.approx(reply["lower"] + reply["upper"], rel=1e-3)


def draw(browser, card, start, *moves):
    """One stroke on an empty pad, in shares of its side. `start` is measured from its middle."""
    find(card, ".pad button").click()
    pad = find(card, "canvas")
    browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", pad)
    side = pad.size["width"]
    pen = ActionChains(browser, 20).move_to_element_with_offset(pad, *(side * each for each in start))
    pen.click_and_hold()
    for across, down in moves:
        pen.move_by_offset(side * across, side * down)
    pen.release().perform()


@pytest.mark.parametrize("width", [PHONE, DESKTOP])
def test_a_digit_is_read_wherever_it_is_drawn_and_nothing_overflows(page, width):
    resize(page, width)
    card = card_of(page, "digits")
    assert max(press(card)["probabilities"][0]) > 0.9  # the example is a clear digit
    for digit, stroke in (
        (7, [(-0.2, -0.42), (0.42, 0), (-0.3, 0.85)]),
        (7, [(0.1, 0), (0.25, 0), (-0.16, 0.4)]),
        (1, [(-0.15, -0.35), (0, 0.7)]),
    ):
        draw(page, card, *stroke)
        reply = press(card)
        assert (reply["predictions"], reply.get("warnings")) == ([digit], None)
        assert max(sent(card)["inputs"][0]) <= 16
    for each in find_all(page, ".raw summary"):
        each.click()
    assert not overflows(page)


def test_a_warning_is_shown_above_the_answer_and_marks_its_field(page):
    card = card_of(page, "churn")
    write_json(card, json.dumps(sent(card)).replace(json.dumps(sent(card)["inputs"][0]["plan"]), '"pluss"'))
    press(card)
    assert "the nearest is 'plus'" in text_of(card, ".answer > .warning:first-child")
    assert text_of(card, ".doubted span") == "plan"


def test_an_edit_removes_the_answer_even_one_that_is_on_its_way(page, open_server):
    card = card_of(page, "wine")
    press(card)
    field(card, "proline").send_keys("1")
    assert (content(card, ".answer"), content(card, ".reply")) == ("", "")
    with suspended(open_server.process.pid):
        find(card, "button[value=predict]").click()
        assert find(card, ".answer").get_attribute("aria-busy") == "true"
        field(card, "proline").send_keys("2")
        assert find(card, ".answer").get_attribute("aria-busy") == "false"
    press(card_of(page, "churn"))
    assert content(card, ".answer") == ""


@pytest.mark.parametrize(
    ("request_text", "cause"),
    [('{"model": "wine", "inputs": [{}]}', "needed and absent"), ("{\n'model': 1}", "line 2, column 1")],
)
def test_a_refusal_is_shown_with_its_cause(page, request_text, cause):
    card = card_of(page, "wine")
    write_json(card, request_text)
    press(card)
    assert cause in text_of(card, ".error")


def test_edited_json_is_kept_and_can_go_to_either_route(page):
    card = card_of(page, "spend")
    find(card, ".raw summary").click()
    find(card, ".request").send_keys(" ")
    assert not find(card, ".packed input").is_enabled()
    assert "lower" in press(card)
    assert "codes" in press(card, "encode")


def test_markup_in_names_stays_text(page):
    card = card_of(page, NAME)
    press(card)
    assert {each.text for each in find_all(card, ".classes th")} == set(CLASSES)
    assert [each.text for each in find_all(card, ".fields span")] == [MARKUP, QUOTED]
    assert TARGET in text_of(card, ".job")
    assert not find_all(card, "img, u, b:not(.status), i:not(.bar i)")


def test_an_answer_shows_its_reasons(page):
    reply = press(card := card_of(page, "churn"))
    (reasons,) = reply["contributions"]
    shown = [each.text for each in find_all(card, ".reasons th")]
    assert shown == sorted(reasons, key=lambda name: -abs(reasons[name]))
    assert f"{100 * abs(reasons[shown[0]]):.1f}" in text_of(card, ".reasons tr")


def test_a_window_can_be_pasted_with_its_header(browser, moves):
    window = movements(people=1, seed=1).query("move == 'sway'")[["ax", "ay"]][:32]
    with serving(moves) as server:
        browser.get(server.url)
        card = card_of(browser, "moves")
        box = find(card, "label[data-column=Window] textarea")
        type_into(box, window[1:].to_csv(index=False))
        assert box.get_property("validationMessage") == "There are 31 samples, not 32."
        type_into(box, window.to_csv(index=False, sep=";", decimal=","))
        assert press(card)["predictions"] == ["sway"]
        assert sent(card)["inputs"] == [window[Model.load(moves).kept_columns].to_dict("list")]


def test_what_was_typed_and_drawn_outlasts_a_visit_to_a_report(page):
    type_into(field(card_of(page, "wine"), "proline"), "777")
    Select(field(card_of(page, "churn"), "plan")).select_by_visible_text("020")
    draw(page, card_of(page, "digits"), (0, -0.3), (0, 0.6))
    names = "wine", "churn", "digits"
    before = [sent(card_of(page, name)) for name in names]
    find(card_of(page, "wine"), ".report").click()
    find(page, "nav a").click()
    assert [sent(card_of(page, name)) for name in names] == before


def test_only_a_model_with_a_report_links_to_one(page):
    assert find(card_of(page, "wine"), ".report").is_displayed()
    assert not find(card_of(page, "churn"), ".report").is_displayed()


def test_a_date_needs_no_time(page):
    card = card_of(page, "churn")
    assert not find_all(card, "input[type=time]")
    assert "warnings" not in press(card)
    assert re.fullmatch(r"\d{4}-\d\d-\d\d", sent(card)["inputs"][0]["joined"])


LINES = "const all = new Range(); all.selectNodeContents(arguments[0]); return all.getClientRects().length"


def test_sets_of_labels_are_shown_in_whole_words_on_a_phone(browser, trained):
    sizes = np.random.default_rng(0).normal(size=(300, 2))
    names = np.array(["wrong_exchange_rate_for_cash_withdrawal", "Uncharacteristically"])
    table = pd.DataFrame(
        {"a": sizes[:, 0], "b": sizes[:, 1], "tags": [list(names[row > -1]) for row in sizes]}
    )
    with serving(trained("tagged", table, target="tags", keep=2)) as server:
        resize(browser, PHONE)
        browser.get(server.url)
        press(card := card_of(browser, "tagged"))
        assert {each.text for each in find_all(card, ".tag")} == set(names)
        word = next(each for each in find_all(card, ".classes th") if each.text == names[1])
        assert browser.execute_script(LINES, word) == 1
        assert not overflows(browser)


DROP = """
const files = new DataTransfer();
files.items.add(new File([Uint8Array.from(arguments[1])], "dropped"));
arguments[0].dispatchEvent(new DragEvent("drop", {dataTransfer: files}));
"""


def test_a_picture_can_be_chosen_or_dropped(browser, landscapes, scenes):
    with serving(landscapes) as server:
        browser.get(server.url)
        card = card_of(browser, "landscapes")
        example = sent(card)
        find(card, "input[type=file]").send_keys(str(min((scenes / "sea").iterdir())))
        until(lambda: sent(card) != example)
        assert press(card)["predictions"] == ["sea"]
        other, chosen = min(each for each in scenes.iterdir() if each.name != "sea"), sent(card)
        browser.execute_script(DROP, find(card, ".picture"), list(min(other.iterdir()).read_bytes()))
        until(lambda: sent(card) != chosen)
        assert press(card)["predictions"] == [other.name]
        assert find(card, ".picture img").is_displayed()


def test_new_replaced_and_removed_models_need_no_reload(browser, tmp_path, churn):
    shutil.copytree(DEMOS / "wine", tmp_path / "wine")
    with serving(tmp_path) as server:
        browser.get(server.url)
        typed = field(card_of(browser, "wine"), "proline")
        type_into(typed, "123")
        shutil.copytree(DEMOS / "digits", tmp_path / "new")
        find(card_of(browser, "new"), "canvas")
        shutil.rmtree(tmp_path / "new")
        shutil.copytree(churn, tmp_path / "new")
        until(lambda: find_all(card_of(browser, "new"), "select"))
        shutil.rmtree(tmp_path / "new")
        until(lambda: len(find_all(browser, "article")) == 1)
        assert (browser.switch_to.active_element, typed.get_property("value")) == (typed, "123")


def test_the_page_asks_for_the_key_and_again_when_it_changes(browser):
    with serving(DEMOS, DROPNECK_API_KEY=KEY) as server:
        browser.get(server.url)
        give_key(browser, f"“{KEY}”")
        assert "without quotes" in text_of(browser, "#unlock .failed")
        give_key(browser, KEY)
        card = card_of(browser, "wine")
        assert press(card) == run_curl(card)
        assert KEY not in content(card, ".curl")
    with serving(DEMOS, DROPNECK_API_KEY="another", DROPNECK_HTTP_PORT=str(server.port)):
        assert text_of(browser, "#unlock .failed") == "The key has changed."
        give_key(browser, "another")
        until(card.is_displayed)
        assert "codes" in press(card, "encode")
