"""Each test runs in Chromium and in Firefox."""

import re
import shutil

import pytest

from tests.server.process import DEMOS, serving
from tests.system.pages.browsing import DESKTOP, KEY, NAME, chromium, firefox, resize


@pytest.fixture(scope="session")
def models(tmp_path_factory, own_model, churn, spend, both, neighbours, queues):
    folder = tmp_path_factory.mktemp("pages")
    named = {
        model.name: model
        for model in (churn, spend, both, neighbours, queues, DEMOS / "digits", DEMOS / "wine")
    }
    for name, model in {NAME: own_model, **named}.items():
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


@pytest.fixture(scope="module", params=[chromium, firefox])
def driver(request):
    with request.param() as browser:
        yield browser


@pytest.fixture
def browser(driver):
    """A new tab, which knows no key. In Chromium, a script error or a breach of policy fails the test."""
    first = driver.current_window_handle
    driver.switch_to.new_window("tab")
    resize(driver, DESKTOP)
    yield driver
    errors = [entry["message"] for entry in driver.get_log("browser")] if driver.name == "chrome" else []
    driver.close()
    driver.switch_to.window(first)
    assert [error for error in errors if not re.search("status of 4[02][0-4]|ERR_CONNECTION", error)] == []
