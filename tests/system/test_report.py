"""The report, in a real browser."""

import shutil

import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains
from selenium.webdriver.support.select import Select

MARKUP = "</script><img src=x onerror=alert(1)><!--"


class Page:
    def __init__(self, browser, herd, *jobs):
        self.browser = browser
        herd.call("report", "-o", "report.html", *jobs)
        browser.get((herd / "report.html").as_uri())

    def one(self, selector):
        return self.browser.find_element("css selector", selector)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)"
        return self.browser.execute_script(script, selector)

    def column(self, name):
        return self.texts(f"#results td:nth-child({self.texts('#results th').index(name) + 1})")

    def sort_by(self, name):
        self.one(f"#results th:nth-child({self.texts('#results th').index(name) + 1})").click()

    def has_colour(self, selector, colour):
        script = """
            const colour = arguments[1];
            return [...document.querySelectorAll(arguments[0])].some((canvas) => {
              const { width, height } = canvas;
              const { data } = canvas.getContext("2d").getImageData(0, 0, width, height);
              return data.some((_, at) => at % 4 === 0 && data[at + 3] > 0 &&
                colour.every((part, i) => Math.abs(data[at + i] - part) < 4));
            });"""
        return self.browser.execute_script(script, selector, colour)


@pytest.fixture(scope="module")
def chromium():
    driver = shutil.which("chromedriver")
    if not driver:
        pytest.skip("needs chromium and its driver")
    options = webdriver.ChromeOptions()
    for option in (
        "--headless",
        "--no-sandbox",
        "--disable-dev-shm-usage",
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE localhost , EXCLUDE 127.0.0.1",
        "--window-size=1280,1400",
    ):
        options.add_argument(option)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as own:
        yield own


@pytest.fixture
def browser(chromium):
    """A script's error, or a request that the page's policy stops, fails the test."""
    yield chromium
    assert chromium.get_log("browser") == []


def test_a_small_report_shows_everything_and_all_text_as_text(herd, browser):
    result = """echo '{"loss": {lr}, "acc": {seed}, "<b>": "<i>"}' > $GPUHERD_RESULT"""
    sweep = {"lr": [10, 0.01, 2], "seed": [1, 2, 3]}
    herd.run(
        {"name": "train", "command": "sleep 0.1; " + result, "sweep": sweep, "devices": "0,1"},
        {"name": MARKUP, "command": ["sh", "-c", f"echo '{MARKUP}'; false"], "devices": 0},
        code=1,
    )
    page = Page(browser, herd)
    assert page.texts("#summary .key") == ["9 succeeded", "1 failed"]
    assert page.texts("#failures pre") == [MARKUP] and page.column("name")[9] == MARKUP
    assert page.column("<b>")[0] == "<i>" and page.texts("img, i") == []

    uses = [int(text[:-1]) for text in page.texts("#use tbody td:last-child")]
    assert min(uses[:2]) > 30 and uses[2] == 0
    assert page.has_colour("#use canvas", [0xD1, 0x45, 0x3B])
    track = page.one("#use tbody canvas")
    ActionChains(browser).move_to_element(track).drag_and_drop_by_offset(track, 99, 0).perform()
    assert page.one("#zoom-out").is_displayed()

    page.sort_by("loss")
    assert page.column("loss") == [*["0.01"] * 3, *["2"] * 3, *["10"] * 3, ""]
    page.sort_by("loss")
    assert page.column("loss")[0] == "10" and page.column("loss")[9] == ""

    assert page.one("#plot").get_attribute("aria-label") == "loss against lr, 9 jobs"
    Select(page.one("#plot-y")).select_by_visible_text("acc")
    Select(page.one("#plot-x")).select_by_visible_text("seed")
    page.one("#filter").send_keys("lr=10,")
    assert page.one("#plot").get_attribute("aria-label") == "acc against seed, 3 jobs"
    assert page.has_colour("#plot", [0xE0, 0x81, 0x2B])


def test_a_report_of_ten_thousand_jobs_shows_a_page_at_a_time(herd, browser):
    herd.write("work.py", "def f(n):\n    return {'square': n * n}")
    herd.call("run", "--call", "work.py:f", "--sweep", "n=1..10000")
    page = Page(browser, herd, "f")
    page.sort_by("square")
    page.sort_by("square")
    page.one("#next").click()
    assert page.texts("#page-position") == ["51 to 100 of 10,000"]
    assert page.column("square")[0] == str(9950**2)
    jobs = page.texts("#use tbody td:nth-child(3)")
    assert sum(int(count.replace(",", "")) for count in jobs) == 10_000


def test_a_report_of_jobs_that_have_not_run(herd, browser):
    assert Page(browser, herd).texts("#page-position") == ["No jobs"]
    herd.submit("true", "--held")
    page = Page(browser, herd)
    assert page.column("state") == ["queued"] and not page.one("#plot").is_displayed()


def test_the_lines_of_a_result_file_are_drawn_as_curves(herd, browser):
    lines = """for i in 1 2 4; do echo "{\\"step\\": $i, \\"loss\\": $(({lr} * 8 / i))}"; done"""
    herd.run({"name": "t", "command": lines + " >> $GPUHERD_RESULT", "sweep": {"lr": [1, 2]}})
    page = Page(browser, herd)
    assert page.one("#curves").get_attribute("aria-label") == "loss against step, 2 jobs"
    assert page.texts("#curves-legend .key") == ["t[lr=1]", "t[lr=2]"]
    assert page.has_colour("#curves", [0xE0, 0x81, 0x2B])
    page.one("#filter").send_keys("lr=1")
    assert page.one("#curves").get_attribute("aria-label") == "loss against step, 1 job"
