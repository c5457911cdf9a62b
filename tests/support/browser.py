"""A page object for the report, driven in headless Chromium."""

import json
import os
from contextlib import contextmanager

from selenium import webdriver
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.select import Select

_CHROMIUM_FLAGS = (
    "headless",
    "disable-gpu",
    "disable-quic",
    "no-first-run",
    "disable-background-networking",
    "disable-component-update",
    "disable-sync",
    "disable-dev-shm-usage",
    "window-size=1440,1000",
)
_SCRIPT_HELPERS = """
const queryAll = (root, selector) => [
  ...root.querySelectorAll(selector),
  ...[...root.querySelectorAll("*")].flatMap(
    (element) => (element.shadowRoot ? queryAll(element.shadowRoot, selector) : [])),
];
const getTop = (row) => row.getBoundingClientRect().top;
const getRows = () => queryAll(document, ".slick-row").sort((a, b) => getTop(a) - getTop(b));
const getHeadings = () => queryAll(document, ".slick-header-column");
"""
"""Prepended to each script. `queryAll` also searches the shadow DOMs in which Bokeh renders."""


@contextmanager
def start_chromium(browser_path, driver_path):
    """Yield a WebDriver that records console messages and network requests."""
    options = webdriver.ChromeOptions()
    options.binary_location = browser_path
    for flag in _CHROMIUM_FLAGS:
        options.add_argument(f"--{flag}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")  # Chromium refuses to start as root without it
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver_path)) as driver:
        yield driver


class ReportPage:
    """The report at `path`, opened and loaded until its first gene is drawn."""

    def __init__(self, driver, path):
        self.driver = driver
        self.url = path.resolve().as_uri()
        driver.get("about:blank")
        # Discard the logs of the previous page.
        self.read_console_problems()
        self.read_external_requests()
        driver.get(self.url)
        self.load_time_ms = driver.execute_async_script(
            """const resolve = arguments[0];
            const waitForChart = () => document.getElementById("gene-name").textContent
              ? requestAnimationFrame(() => resolve(performance.now()))
              : setTimeout(waitForChart, 5);
            tsde.ready.then(waitForChart, (error) => resolve(String(error.stack)));"""
        )

    def run_script(self, script, *arguments):
        return self.driver.execute_script(_SCRIPT_HELPERS + script, *arguments)

    def get_text(self, element_id):
        script = "return document.getElementById(arguments[0]).textContent"
        return self.run_script(script, element_id)

    def get_column_cells(self, heading):
        """Return the text of the rendered cells under `heading`, from top to bottom."""
        return self.run_script(
            """const index = getHeadings().findIndex((cell) => cell.textContent === arguments[0]);
            return getRows().map((row) => row.querySelector(`.l${index}`).textContent)""",
            heading,
        )

    def get_source_data(self, source_name):
        """Return the columns of the Bokeh data source `source_name`."""
        return self.run_script(
            """const models = Bokeh.documents.map((doc) => doc.get_model_by_name(arguments[0]));
            return models.find(Boolean).data""",
            source_name,
        )

    def search_genes(self, query):
        search_box = self.driver.find_element("id", "search")
        search_box.send_keys(Keys.CONTROL, "a")
        search_box.send_keys(query or Keys.BACKSPACE)

    def select_option(self, menu_label, option_text):
        menu = self.driver.find_element("css selector", f"select[aria-label='{menu_label}']")
        Select(menu).select_by_visible_text(option_text)

    def sort_by_column(self, heading):
        script = "return getHeadings().find((cell) => cell.textContent === arguments[0])"
        self.run_script(script, heading).click()

    def click_row(self, row_index):
        self.run_script("return getRows()[arguments[0]].firstChild", row_index).click()

    def read_console_problems(self):
        """Return the console's warnings and errors since the last call."""
        entries = self.driver.get_log("browser")
        return [entry["message"] for entry in entries if entry["level"] in ("WARNING", "SEVERE")]

    def read_external_requests(self):
        """Return the URLs requested since the last call, except the page and its embedded data."""
        entries = self.driver.get_log("performance")
        events = (json.loads(entry["message"])["message"] for entry in entries)
        urls = (
            event["params"]["request"]["url"]
            for event in events
            if event["method"] == "Network.requestWillBeSent"
        )
        return [url for url in urls if not url.startswith(("data:", "blob:", self.url))]
