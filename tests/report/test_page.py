"""The page's interactions and layouts, in Chromium."""

import re
import shutil
from xml.etree import ElementTree

import pytest

from seqbench.report.blocks import Row, Section, Table
from seqbench.report.explanation import Answer, Explanation, ModelTrace
from seqbench.report.rendering import render_html
from seqbench.report.styles import get_series_key
from seqbench.store.records import InfluenceMap

pytestmark = pytest.mark.slow

CHROMIUM_FLAGS = ["--disable-gpu", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
KEY = get_series_key("constructor")
LEARNING_FIGURE = 'figure[data-name^="learning-"]'


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)


@pytest.fixture
def page(browser, results):
    """The report. The test fails if the page logs anything, opens a dialog or requests another file."""
    page, unexpected_events, requested_urls = browser.new_page(viewport={"width": 1280, "height": 800}), [], set()
    for event_name in ("console", "pageerror", "dialog"):
        page.on(event_name, lambda event: unexpected_events.append(event))
    page.on("request", lambda request: requested_urls.add(request.url))
    page.goto(results.page.as_uri())
    yield page
    page.close()
    assert unexpected_events == [] and requested_urls == {results.page.as_uri()}


def download_file(page, button):
    with page.expect_download() as download:
        button.click()
    return download.value.suggested_filename, download.value.path().read_text(encoding="utf-8")


def list_visible_keys(page):
    script = "all => all.filter(mark => getComputedStyle(mark).opacity > 0.1).map(mark => mark.dataset.series)"
    return set(page.eval_on_selector_all("path[data-series]", script))


def test_legend_isolates_engine_in_every_chart_and_table(page):
    all_keys, entries = list_visible_keys(page), page.locator(f"{LEARNING_FIGURE} [role=button]")
    page.evaluate("document.querySelector('#sweeps').remove()")  # its series is a family of engines
    entries.filter(has_text="constructor").click()
    assert list_visible_keys(page) == {KEY} and page.is_hidden("#tooltip")
    assert set(page.eval_on_selector_all("tr[data-series]:not(.dimmed)", "all => all.map(r => r.dataset.series)")) == {
        KEY
    }
    entries.filter(has_text="학교").click(modifiers=["Shift"])
    assert list_visible_keys(page) == {KEY, get_series_key("나는 학교에 간다")}
    page.click("#show-all")
    assert list_visible_keys(page) == all_keys - {get_series_key("f")}


def test_tooltip_shows_nearest_point(page):
    points = page.locator(f'{LEARNING_FIGURE} path[aria-label*="step: 25"]')
    points.first.scroll_into_view_if_needed()
    page.evaluate("new Promise(requestAnimationFrame)")
    assert points.count() == 6
    for point in points.all():
        box = point.bounding_box()
        page.mouse.move(box["x"] + box["width"] / 2 + 6, box["y"] + box["height"] / 2)
        assert page.text_content("#tooltip") == point.get_attribute("aria-label")


def test_header_sorts_by_value_with_missing_cells_last(browser):
    values = ["1.20 kB", "–", "996 B", "-3.5 ± 1", "12,000 (9–20)", "1e-05"]
    table = Table("", ["Name", "Value"], "lr", [Row([str(index), value]) for index, value in enumerate(values)])
    page = browser.new_page()
    page.set_content(render_html(Section("", [Section("Tables", [table])]), ""))
    for expected in ("352041", "402531", "012345"):
        page.click("th:has-text('Value')")
        assert "".join(page.locator("td:first-child").all_text_contents()) == expected


def test_buttons_download_tables_and_figures(page, results):
    table = page.locator('[data-name^="scores-"]')
    for label in ("CSV", "LaTeX"):
        name, text = download_file(page, table.get_by_text(label, exact=True))
        assert text == (results.directory / "tables" / name).read_text(encoding="utf-8")
    name, text = download_file(page, page.locator(f"{LEARNING_FIGURE} [data-format=svg]"))
    assert (results.directory / "figures" / name).is_file()
    assert "constructor" in "".join(ElementTree.fromstring(text).itertext())


def test_pdf_button_prints_one_figure_at_its_own_size(page):
    page.evaluate("() => { window.print = () => {} }")
    page.click(f"{LEARNING_FIGURE} [data-format=pdf]")
    (media_box,) = re.findall(rb"/MediaBox \[0 0 ([\d.]+) ", page.pdf(prefer_css_page_size=True))
    assert float(media_box) == pytest.approx(360 * 0.75, abs=3)
    assert page.locator(".printed-figure").count() == 0


def test_navigation_is_sticky_and_back_returns_to_previous_section(page):
    page.click("nav a[href='#evidence']")
    page.click("nav a[href='#why']")
    page.click("nav a[href='#gradient-reach']")
    assert page.locator("nav").bounding_box()["y"] == 0
    assert 72 <= page.locator("#gradient-reach").bounding_box()["y"] < 130
    page.go_back()
    page.go_back()
    page.wait_for_selector("nav a[href='#evidence'][aria-current]")


def test_phone_shows_every_table_cell_and_legible_labels(page):
    page.set_viewport_size({"width": 390, "height": 800})
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert page.eval_on_selector_all("td", "all => Math.max(...all.map(td => td.getBoundingClientRect().right))") <= 390
    font_size = "text => parseFloat(getComputedStyle(text).fontSize) * Math.hypot(text.getCTM().a, text.getCTM().b)"
    assert min(page.eval_on_selector_all("svg text", f"all => all.map({font_size})")) > 10.5


def test_dark_mode_recolors_charts_and_print_is_light_and_complete(page):
    def get_brightness(selector, style):
        color = page.eval_on_selector(selector, f"element => getComputedStyle(element).{style}")
        return max(map(int, re.findall(r"\d+", color)))

    page.emulate_media(color_scheme="dark")
    assert get_brightness("body", "backgroundColor") < 50 < 150 < get_brightness("svg text", "fill")
    page.emulate_media(media="print")
    assert get_brightness("body", "backgroundColor") == 255 and get_brightness("svg text", "fill") < 150
    closed_count = page.locator("details:not([open])").count()
    page.evaluate("addEventListener('beforeprint', () => window.closedCount = selectAll('details:not([open])').length)")
    page.pdf(page_ranges="1")
    assert page.evaluate("closedCount") == 0 < closed_count == page.locator("details:not([open])").count()


def test_selecting_output_shades_input_of_every_engine(browser):
    maps = {
        "a": InfluenceMap(["x", "<y>"], ["X", "Y"], [[90, 10], [20, 80]]),
        "b": InfluenceMap(["x", "<y>"], ["X"], [[60, 40]]),
    }
    traces = [ModelTrace(label, label, "", 1, [], [], Answer("X"), influence, []) for label, influence in maps.items()]
    page = browser.new_page()
    page.set_content(Explanation("x <y>", traces).render_html())
    assert page.locator("h2").all_text_contents() == ["Answers", "Influence", "Stages"]
    assert page.locator(".inputs small").all_text_contents() == ["90", "10", "60", "40"]
    page.click(".outputs button:has-text('Y')")
    assert page.locator(".inputs > span").all_text_contents() == ["x20", "<y>80", "x60", "<y>40"]
