"""Uses the HTML report in headless Chromium, as a reader would."""

import contextlib
import json
import os
import shutil

from selenium import webdriver
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys

_FLAGS = [
    "--headless",
    "--window-size=1500,950",
    "--disable-gpu",
    "--disable-software-rasterizer",
    "--disable-smooth-scrolling",
    "--disable-extensions",
    "--disable-dev-shm-usage",
    # The browser's own services stay off, and could resolve no name if they did not.
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--no-proxy-server",
]


@contextlib.contextmanager
def chromium(directory):
    options = webdriver.ChromeOptions()
    for flag in [*_FLAGS, f"--user-data-dir={directory}"]:
        options.add_argument(flag)
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")  # It does not start as root without this.
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    driver = webdriver.Chrome(service=Service(shutil.which("chromedriver")), options=options)
    try:
        driver.get("about:blank")
        yield driver
    finally:
        driver.quit()


@contextlib.contextmanager
def opened(driver, path):
    """Yields the Page, then checks that it logged nothing and asked for nothing but itself."""
    for log in ("browser", "performance"):
        driver.get_log(log)
    driver.get(path.as_uri())
    yield Page(driver)
    assert driver.get_log("browser") == []
    events = [json.loads(entry["message"])["message"] for entry in driver.get_log("performance")]
    requests = [e["params"] for e in events if e["method"] == "Network.requestWillBeSent"]
    ours = [each["request"]["url"] for each in requests if each["documentURL"] == path.as_uri()]
    assert ours == [path.as_uri()]


class Page:
    def __init__(self, driver):
        self.driver = driver

    def find(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)"
        return self.driver.execute_script(script, selector)

    def text(self, selector):
        [only] = self.texts(selector)
        return only

    def click(self, selector, containing=""):
        """Clicks the first match that contains the text."""
        index = [containing in text for text in self.texts(selector)].index(True)
        self.driver.find_elements(By.CSS_SELECTOR, selector)[index].click()

    def search(self, text):
        self.find("#search").send_keys(Keys.CONTROL, "a", Keys.NULL, Keys.BACKSPACE, text)

    def count(self, tab):
        return int(self.text(f"#tab-{tab} b").replace(",", ""))

    def listed(self, tab):
        if not self.texts(f"#tab-{tab}[aria-pressed=true]"):
            self.click(f"#tab-{tab}")
        return self.texts("#list .name")

    def chain(self):
        return list(zip(self.texts("#chain .name"), self.texts("#chain .position"), strict=True))
