"""The front page, the reports and /docs, in headless Chromium."""

import json
import os
import shutil
import subprocess

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

from dropneck import Model
from dropneck.http.routes import PAGES
from tests.server.process import DEMOS, serving
from tests.system.table import CLASSES, MARKUP, QUOTED, TARGET

KEY = "a-test-key"
NAME = "<u>50% #1?"


@pytest.fixture(scope="module")
def models(tmp_path_factory, own_model):
    folder = tmp_path_factory.mktemp("pages")
    for name, model in {NAME: own_model, "digits": DEMOS / "digits", "wine": DEMOS / "wine"}.items():
        shutil.copytree(model, folder / name)
    return folder


@pytest.fixture(scope="module")
def open_server(models):
    with serving(models) as server:
        yield server


@pytest.fixture(scope="module")
def keyed_server(models):
    with serving(models, DROPNECK_API_KEY=KEY) as server:
        yield server


@pytest.fixture(scope="module")
def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in (
        "headless",
        "disable-gpu",
        "disable-quic",
        "disable-component-update",
        "window-size=1200,900",
    ):
        options.add_argument(f"--{flag}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")  # no internet
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    service = webdriver.ChromeService(shutil.which("chromedriver"))
    with webdriver.Chrome(options, service) as browser:
        browser.implicitly_wait(30)
        yield browser


@pytest.fixture
def browser(chromium):
    """A new tab, which knows no key. A script error, a failed load or a breach of policy fails the test."""
    chromium.switch_to.new_window("tab")
    yield chromium
    errors = [entry["message"] for entry in chromium.get_log("browser")]
    assert [error for error in errors if "status of 401" not in error and "status of 422" not in error] == []


def find(within, selector):
    return within.find_element(By.CSS_SELECTOR, selector)


def text_of(within, selector):
    """Waits until there is some."""
    return WebDriverWait(within, 30, 0.05).until(lambda _: find(within, selector).text)


def card_of(browser, name):
    return browser.find_element(By.XPATH, f"//article[.//h2='{name}']")


def press(card, route):
    find(card, f"button[value={route}]").click()
    return text_of(card, ".status"), json.loads(find(card, ".reply").text)


def run_curl(card):
    shell = ["sh", "-c", find(card, ".curl").text]
    return json.loads(subprocess.check_output(shell, env={**os.environ, "DROPNECK_API_KEY": KEY}))


def give_key(browser, key):
    text_of(browser, "#unlock label")
    find(browser, "#key").clear()
    find(browser, "#key").send_keys(key + "\n")


def report_text(browser, name):
    find(card_of(browser, name), ".report").click()
    browser.switch_to.frame(find(browser, "iframe"))
    return text_of(browser, "body")


def execute_predict(browser):
    """The status and the body that Swagger UI shows for its first example."""
    find(browser, "[id$='-predict'] .opblock-summary-control").click()
    WebDriverWait(browser, 30, 0.05).until(lambda _: "inputs" in text_of(browser, ".body-param__text"))
    find(browser, "button.execute").click()
    reply = find(browser, ".live-responses-table .response")
    return text_of(reply, ".response-col_status"), text_of(reply, "pre")


def test_a_card_shows_what_its_model_keeps_and_scores(browser, open_server):
    browser.get(open_server.url)
    card, info = card_of(browser, "wine"), Model.load(DEMOS / "wine").info
    assert [item.text for item in card.find_elements(By.TAG_NAME, "li")] == list(info.kept_columns)
    assert text_of(card, ".size") == f"{info.input_bytes} → {info.code.bytes}"
    assert float(text_of(card, ".score")) == pytest.approx(next(iter(info.scores.values())), abs=1e-3)


@pytest.mark.parametrize("name", ["wine", "digits", NAME])
def test_the_form_and_its_curl_get_the_same_answers(browser, open_server, name):
    browser.get(open_server.url)
    card = card_of(browser, name)
    for route, field in (("predict", "predictions"), ("encode", "codes")):
        status, reply = press(card, route)
        assert status == f"200 from /{route}"
        assert len(reply[field]) == 1
        assert run_curl(card) == reply


def test_a_compress_model_can_answer_with_packed_codes(browser, open_server):
    browser.get(open_server.url)
    card = card_of(browser, "digits")
    find(card, ".packed input").click()
    assert isinstance(press(card, "encode")[1]["codes"][0], str)


def test_a_refusal_is_shown_with_its_cause(browser, open_server):
    browser.get(open_server.url)
    card = card_of(browser, "wine")
    find(card, "textarea").clear()
    find(card, "textarea").send_keys('{"model": "wine", "inputs": [{}]}')
    status, reply = press(card, "predict")
    assert status == "422 from /predict"
    assert reply["error"]["column"] in Model.load(DEMOS / "wine").kept_columns


def test_markup_in_names_stays_text(browser, open_server):
    browser.get(open_server.url)
    card = card_of(browser, NAME)
    assert press(card, "predict")[1]["classes"] == CLASSES
    assert [item.text for item in card.find_elements(By.TAG_NAME, "li")] == [MARKUP, QUOTED]
    assert TARGET in text_of(card, ".job")
    assert browser.execute_script("return arguments[0].querySelector('img, b, i, u')", card) is None
    assert browser.title == "dropneck"
    assert MARKUP in report_text(browser, NAME)


def test_with_a_key_the_page_asks_for_it_and_then_everything_works(browser, keyed_server):
    browser.get(keyed_server.url)
    give_key(browser, "wrong")
    assert "refused" in text_of(browser, "#notice")
    give_key(browser, KEY)
    card = card_of(browser, "wine")
    assert press(card, "predict")[1] == run_curl(card)
    assert KEY not in find(card, ".curl").text
    assert QUOTED in report_text(browser, NAME)


def test_the_docs_run_an_example_of_a_served_model(browser, open_server):
    browser.get(f"{open_server.url}/docs")
    status, body = execute_predict(browser)
    assert status == "200"
    assert json.loads(body)["model"] == NAME


def test_the_docs_take_the_key(browser, keyed_server):
    browser.get(f"{keyed_server.url}/docs")
    find(browser, "button.authorize").click()
    find(browser, ".auth-container input").send_keys(KEY + "\n")
    find(browser, "button.authorize.locked")
    status, body = execute_predict(browser)
    assert status == "200"
    assert json.loads(body)["model"] == NAME


def test_what_needs_no_key_holds_no_data_of_a_model(keyed_server, own_model):
    model_id = Model.load(own_model).model_id
    for path in [*PAGES, "/openapi.json"]:
        reply = keyed_server.get(path)
        assert reply.status_code == 200
        assert not any(secret in reply.text for secret in (model_id, NAME, QUOTED))
    assert "default-src 'none'" in keyed_server.get("/").headers["content-security-policy"]
