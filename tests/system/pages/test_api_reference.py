import json

from selenium.webdriver import Keys
from selenium.webdriver.support.select import Select

from dropneck import Model
from dropneck.http.routes import PAGES
from tests.server.process import DEMOS, serving
from tests.system.pages.browsing import KEY, NAME, card_of, find, find_all, text_of, type_into, until
from tests.system.table import QUOTED


def open_operation(browser, name):
    (operation := find(browser, f".opblock[id$='-{name}']")).click()
    return operation


def body_of(operation):
    until(lambda: "input" in text_of(operation, ".body-param__text"))
    return find(operation, ".body-param__text")


def execute(operation):
    """The status that Swagger UI shows, and the model that answered."""
    body_of(operation)
    find(operation, "button.execute").click()
    reply = find(operation, ".live-responses-table .response")
    return text_of(reply, ".response-col_status"), json.loads(text_of(reply, "pre"))["model"]


def execute_predict(browser):
    return execute(open_operation(browser, "predict"))


def test_another_model_can_be_chosen_and_the_page_links_back(browser, open_server):
    browser.get(f"{open_server.url}/docs")
    body_of(operation := open_operation(browser, "predict"))
    Select(find(operation, ".examples-select select")).select_by_visible_text("wine")
    until(lambda: "proline" in body_of(operation).text)
    assert "model_id" not in body_of(operation).text
    assert execute(operation) == ("200", "wine")
    assert execute(open_operation(browser, "embeddings")) == ("200", "queues")
    find(browser, "nav a").click()
    assert card_of(browser, "wine")


def test_a_route_that_no_model_can_answer_offers_no_trial(browser):
    with serving(DEMOS) as server:
        browser.get(f"{server.url}/docs")
        operation = open_operation(browser, "embeddings")
        assert "None of this server's models" in text_of(operation, ".opblock-description")
        assert not find_all(operation, "button.execute")


def test_authorising_keeps_a_typed_body(browser, keyed_server):
    browser.get(f"{keyed_server.url}/docs")
    typed = '{"model": "wine", "inputs": [{"flavanoids": 3, "color_intensity": 5, "proline": 777}]}'
    body = body_of(open_operation(browser, "predict"))
    body.send_keys(Keys.CONTROL, "a")
    body.send_keys(typed)
    assert body.get_property("value") == typed
    find(browser, "button.authorize").click()
    type_into(find(browser, ".auth-container input"), KEY + Keys.ENTER)
    find(browser, "button.authorize.locked")
    find(browser, ".close-modal").click()
    operation = find(browser, ".opblock[id$='-predict']")
    until(lambda: "churn" in text_of(operation, ".examples-select"))
    assert body_of(operation).get_property("value") == typed
    assert execute(operation) == ("200", "wine")


def test_it_runs_an_example_of_a_served_model_and_offers_no_key(browser, open_server):
    browser.get(f"{open_server.url}/docs")
    assert execute_predict(browser) == ("200", NAME)
    assert not find_all(browser, "button.authorize")


def test_it_takes_only_the_right_key(browser, keyed_server):
    browser.get(f"{keyed_server.url}/docs")
    find(browser, "button.authorize").click()
    for wrong, hint in (("wrong", "refused that key."), (f"“{KEY}”", "without quotes")):
        type_into(find(browser, ".auth-container input"), wrong + Keys.ENTER)
        until(lambda: hint in text_of(browser, ".auth-container .errors"))  # noqa: B023
        assert not find_all(browser, "button.authorize.locked")
    type_into(find(browser, ".auth-container input"), KEY + Keys.ENTER)
    find(browser, "button.authorize.locked")
    find(browser, ".close-modal").click()
    assert execute_predict(browser) == ("200", NAME)


def test_a_stored_key_that_no_longer_works_is_not_shown_as_authorised(browser, keyed_server):
    browser.get(f"{keyed_server.url}/docs")
    browser.execute_script("sessionStorage.setItem('dropneck-key', 'old')")
    browser.refresh()
    assert "unlocked" in find(browser, "button.authorize").get_attribute("class")


def test_what_needs_no_key_holds_no_data_of_a_model(keyed_server, own_model):
    model_id = Model.load(own_model).model_id
    for path in [*PAGES, "/openapi.json"]:
        reply = keyed_server.get(path)
        assert reply.status_code == 200
        assert not any(secret in reply.text for secret in (model_id, NAME, QUOTED))
    assert "default-src 'none'" in keyed_server.get("/").headers["content-security-policy"]
