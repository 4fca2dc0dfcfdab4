"""From one example clip to a detection history, by mouse and keyboard."""

import os
import shutil
import threading

import pytest
from selenium import webdriver
from selenium.common import WebDriverException
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.wait import WebDriverWait

from birdnd.serving.server import Server
from tests import small_birdnet, tone_birdnet
from tests.visiting import NIGHTJAR, history_in, plant, planted_at, planted_history

RUN = Server.run
DURATION = """const sound = new Audio(document.querySelector(".play").dataset.sound);
sound.onloadeddata = sound.onerror = () => arguments[0](sound.duration);"""


def chromium(program, driver):
    options = webdriver.ChromeOptions()
    options.binary_location = program
    for flag in ["--headless", "--disable-component-update"] + ["--no-sandbox"] * (
        not os.geteuid()
    ):
        options.add_argument(flag)
    return webdriver.Chrome(options, webdriver.ChromeService(driver))


def firefox(program, driver):
    options = webdriver.FirefoxOptions()
    # conda-forge's `firefox` is a script that starts the one in this folder.
    inner = shutil.which("firefox", path=f"{program.removesuffix('firefox')}FirefoxApp")
    options.binary_location = inner or program
    options.add_argument("--headless")
    return webdriver.Firefox(options, webdriver.FirefoxService(driver))


# Playwright, which tests the written reports, needs a Firefox of its own making.
@pytest.fixture(
    params=[(chromium, "chromedriver"), (firefox, "geckodriver")], ids=["chromium", "firefox"]
)
def browser(request):
    start, driver = request.param
    if not all(programs := [shutil.which(each) for each in (start.__name__, driver)]):
        pytest.skip(f"needs {start.__name__} and {driver}")
    with start(*programs) as started:
        started.set_window_size(1280, 900)
        yield Browser(started)


class Browser:
    def __init__(self, driver):
        self.driver, self.run = driver, driver.execute_script

    def until(self, found):
        return WebDriverWait(self.driver, 40, 0.05, [WebDriverException]).until(lambda _: found())

    def all(self, selector):
        return self.driver.find_elements("css selector", selector)

    def says(self, words):
        self.until(
            lambda: (
                words
                in self.run(
                    "return document.readyState == 'complete' ? document.body.innerText : ''"
                )
            )
        )

    def press(self, words, within=None):
        path = f'.//*[self::a or self::button][contains(., "{words}")]'
        found = self.until(lambda: (within or self.driver).find_element("xpath", path))
        self.run("arguments[0].scrollIntoView({block: 'center'})", found)
        found.click()

    def follow(self, words):
        self.run("window.isFormer = true")
        self.press(words)
        self.until(lambda: self.run("return !window.isFormer && document.readyState == 'complete'"))

    def type(self, *keys):
        ActionChains(self.driver).send_keys(*keys).perform()

    def mark_by_keys(self, count):
        """From the first card on. Each key plays the next card."""
        self.all(".play")[0].click()
        for card in self.all(".card")[:count]:
            file, start, species = (
                card.get_attribute(f"data-{each}") for each in ("file", "start", "species")
            )
            self.type("r" if planted_at(file, start) == species else "w")

    def fits_a_phone(self):
        # A window cannot be made as narrow as the page.
        self.driver.set_window_size(600, 900)
        self.until(lambda: self.run("return innerWidth <= 600"))
        self.run("document.body.style.width = '360px'")
        parts = "[document.body, ...document.querySelectorAll('.scrolls, .card, .tile')]"
        fits = self.run(f"return {parts}.every((each) => each.scrollWidth <= each.clientWidth)")
        self.run("document.body.style.width = ''")
        self.driver.set_window_size(1280, 900)
        return fits


def test_one_example_leads_to_a_history_of_the_planted_calls(browser, birdnd, serve, monkeypatch):
    small_birdnet.publish(monkeypatch)
    tone_birdnet.install()
    plant()
    said = birdnd("search", "input=cards", "like=nightjar.wav", "model=birdnet").out

    def visit(server):
        threading.Thread(target=RUN, args=[server], daemon=True).start()
        browser.driver.get(server.one_time_address)
        browser.follow("Check the search")
        browser.all("[name=species]")[0].clear()
        browser.all("[name=species]")[0].send_keys(NIGHTJAR)
        browser.follow("Start marking")
        browser.mark_by_keys(4)
        browser.says("4 of 24 marked")
        assert browser.driver.execute_async_script(DURATION) > 4.9
        browser.until(lambda: browser.run("return document.images[0].naturalWidth > 50"))
        assert browser.fits_a_phone()
        browser.type("o", "Rook", Keys.ENTER)
        browser.says("Rook (new to the model)")
        browser.type("u")
        browser.says("4 of 24 marked")
        browser.press("Unsure", browser.all(".card")[4])
        browser.follow("Retrain")
        browser.says("added 6 detections")
        assert browser.fits_a_phone()

        browser.follow("Check each day")
        browser.says("Left to check")
        while count := len(browser.all(".card")):
            browser.mark_by_keys(count)
            browser.follow("Go on with the unmarked")
        browser.follow("Overview")
        browser.follow("Write the tables")
        browser.says("The tables are up to date")
        assert browser.fits_a_phone()

    serve(visit, *said.rpartition("birdnd serve ")[2].split())
    assert history_in("outputs/default/results/cards") == planted_history()
