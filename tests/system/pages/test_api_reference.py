import json

from selenium.webdriver import Keys

from dropneck import Model
from dropneck.http.routes import PAGES
from tests.system.pages.browsing import KEY, NAME, find, find_all, text_of, type_into, until
from tests.system.table import QUOTED


def execute_predict(browser):
    """The status and the body that Swagger UI shows for its first example."""
    find(browser, "[id$='-predict'] .opblock-summary-control").click()
    until(lambda: "inputs" in text_of(browser, ".body-param__text"))
    find(browser, "button.execute").click()
    reply = find(browser, ".live-responses-table .response")
    return text_of(reply, ".response-col_status"), json.loads(text_of(reply, "pre"))["model"]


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
