import base64
import re
import shutil
import subprocess

import pytest
from selenium.webdriver import ActionChains, Keys

from tests.server.process import DEMOS, serving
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
    until,
)
from tests.system.table import MARKUP


def open_report(browser, server, name):
    browser.get(server.url)
    find(card_of(browser, name), ".report").click()
    return text_of(browser, ".verdict")


def smallest_letters(image):
    """In pixels on the screen."""
    svg = base64.b64decode(image.get_property("currentSrc").partition(",")[2]).decode()
    scale = image.size["width"] / float(re.search(r'viewBox="0 0 ([\d.]+)', svg)[1])
    return scale * min(map(float, re.findall(r"font(?:-size)?: (?:\d+ )?([\d.]+)px", svg)))


@pytest.mark.parametrize("width", [PHONE, DESKTOP])
@pytest.mark.parametrize("name", ["wine", "digits", NAME])
def test_every_number_and_chart_can_be_read(browser, open_server, name, width):
    resize(browser, width)
    assert "enough" in open_report(browser, open_server, name)
    assert not overflows(browser)
    assert all(cell.rect["x"] + cell.rect["width"] <= width for cell in find_all(browser, "td"))
    images = find_all(browser, "img")
    until(lambda: all(image.get_property("complete") for image in images))
    assert min(map(smallest_letters, images)) >= 10


def test_a_report_scrolls_by_keyboard_and_prints_whole(browser, open_server):
    open_report(browser, open_server, "wine")
    ActionChains(browser).send_keys(Keys.PAGE_DOWN).perform()
    until(lambda: browser.execute_script("return scrollY") > 100)
    pdf = base64.b64decode(browser.print_page())
    (file := open_server.log.parent / "report.pdf").write_bytes(pdf)
    assert "All scores" in subprocess.check_output(["pdftotext", file, "-"], text=True)


def test_in_a_new_tab_a_report_asks_for_the_key_and_links_back(browser, keyed_server):
    browser.get(f"{keyed_server.url}/static/report.html?model=wine")
    give_key(browser, KEY)
    assert "3 columns" in text_of(browser, ".verdict")
    find(browser, "nav a").click()
    find(card_of(browser, NAME), ".report").click()
    assert MARKUP in text_of(browser, "section table")


def test_a_missing_report_is_named(browser, open_server):
    browser.get(f"{open_server.url}/static/report.html?model=churn")
    assert "has no report.html" in text_of(browser, "#notice")


def test_a_foreign_report_keeps_only_its_text_and_pictures(browser, tmp_path):
    shutil.copytree(DEMOS / "wine", tmp_path / "wine")
    (tmp_path / "wine/report.html").write_text(
        '<meta http-equiv="refresh" content="0; url=/docs"><script>document.title = "run"</script>'
        '<h1 id="key" onclick="document.title = 1">Title</h1><img src="/models" onerror="document.title = 2">'
        '<a href="/docs">link</a><form><input></form><iframe src="/"></iframe><svg><style></style></svg>'
    )
    with serving(tmp_path) as server:
        browser.get(f"{server.url}/static/report.html?model=wine")
        find(browser, "h1")
        assert find(browser, "main").get_property("innerHTML") == "<h1>Title</h1><img>"
    if browser.name == "chrome":  # which logs the handlers as it parses them
        assert all("inline event handler" in each["message"] for each in browser.get_log("browser"))
