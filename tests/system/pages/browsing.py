"""Headless browsers that cannot reach the internet, and what a user does on the pages."""

import os
import shutil

from selenium import webdriver
from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver import Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

KEY = "a-test-kéy"
NAME = "<u>50% #1?"
PHONE, DESKTOP = 390, 1200


def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location, options.enable_bidi = shutil.which("chromium"), True
    for flag in ("headless", "disable-gpu", "disable-quic", "disable-component-update"):
        options.add_argument(f"--{flag}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    return webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver")))


def firefox():
    options = webdriver.FirefoxOptions()
    options.binary_location, options.enable_bidi = (
        shutil.which("firefox-esr") or shutil.which("firefox"),
        True,
    )
    options.add_argument("--headless")
    options.set_preference("network.dns.disabled", True)
    return webdriver.Firefox(options, webdriver.FirefoxService(shutil.which("geckodriver")))


def resize(browser, width):
    viewport = {"width": width, "height": 850}
    browser.browsing_context.set_viewport(context=browser.current_window_handle, viewport=viewport)


def until(condition):
    return WebDriverWait(None, 30, 0.05, [StaleElementReferenceException]).until(lambda _: condition())


def find_all(within, selector):
    return within.find_elements(By.CSS_SELECTOR, selector)


def find(within, selector):
    """Waits until there is one."""
    return until(lambda: find_all(within, selector))[0]


def text_of(within, selector):
    """Waits until there is some."""
    return until(lambda: find(within, selector).text)


def card_of(browser, name):
    return until(lambda: browser.find_elements(By.XPATH, f"//article[.//h2='{name}']"))[0]


def type_into(field, text):
    field.clear()
    field.send_keys(text)


def give_key(browser, key):
    type_into(find(browser, "#key"), key + Keys.ENTER)


def overflows(browser):
    return browser.execute_script(
        "const page = document.documentElement; return page.scrollWidth > page.clientWidth"
    )
