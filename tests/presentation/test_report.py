"""The report, and figures saved as pages, as a browser shows them."""

import os
import re
import shutil
import warnings
from itertools import pairwise

import numpy as np
import polars as pl
import pytest

import betahat as bh

NAME = "</script><b>%{x}$a$"
LEVELS = ["<b>", "</script>", '<img src="none.png">', "&amp;"]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        reason = "chromium is not on the PATH"
        pytest.fail(reason) if os.environ.get("CI") else pytest.skip(reason)
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])


@pytest.fixture
def open_page(browser):
    """Open a local page, and fail the test if it logs an error or asks for anything else."""
    context, page_errors = browser.new_context(offline=True), []

    def open_page(path, width=1100):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 900})
        page.on("console", lambda message: message.type == "error" and page_errors.append(message.text))
        page.on("pageerror", lambda error: page_errors.append(error))
        page.on("request", lambda r: r.url.startswith((path.as_uri(), "data:", "blob:")) or page_errors.append(r.url))
        page.goto(path.as_uri())
        page.wait_for_selector(".js-plotly-plot .main-svg")
        return page

    yield open_page
    context.close()
    assert not page_errors


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 3, 80)
    return pl.DataFrame({"x": x, NAME: LEVELS * 20, "y": x**2 + rng.normal(0, 0.1, 80)})


def write_figure(figure, directory):
    figure.write_html(directory / "figure.html")
    return directory / "figure.html"


@pytest.mark.parametrize("width", [1100, 360])
def test_report_draws_every_plot_and_fits_the_screen(open_page, tmp_path, width):
    fit = bh.fit("log(price) ~ log(carat) + cut", bh.datasets.diamonds())
    page = open_page(fit.report(tmp_path / "report.html"), width)
    headings = ["The fit", "Effects", "Checks", "Coefficients", "Residuals", "Unusual rows"]
    assert page.locator("h2").all_inner_texts() == headings
    assert page.locator(".plot").count() == page.locator(".plot:has(.point)").count() == 9
    assert page.evaluate("document.documentElement.scrollWidth") == width
    text = page.inner_text("main")
    assert f"{fit.coef['log(carat)']:.5f}" in text and fit.effects()["text"][1] in text
    assert fit.check()["finding"][0] in text and f"Row {fit.unusual()['row'][0]}." in text


def test_names_stay_text_in_the_report(open_page, table, tmp_path):
    page = open_page(bh.fit(f"y ~ x + `{NAME}`", table).report(tmp_path / "report.html"))
    assert page.title() == page.inner_text("h1") == f"y ~ x + `{NAME}`"
    assert f"{NAME}[<b>]" in page.locator("td").all_inner_texts()
    assert set(LEVELS) <= set(page.locator(".xtick text").all_text_contents())
    assert NAME in page.locator(".xtitle").all_text_contents() and not page.locator("img").count()


def test_names_stay_text_in_a_saved_figure(open_page, table, tmp_path):
    page = open_page(write_figure(bh.explore(f"y ~ `{NAME}`", table.select("y", pl.col("x").alias(NAME))), tmp_path))
    assert page.text_content(".xtitle") == NAME


def move_slider(page, index, fraction):
    box = page.locator(".slider-rail-touch-rect").nth(index).bounding_box()
    before = page.text_content(".annotation-text")
    page.mouse.click(box["x"] + fraction * box["width"], box["y"] + box["height"] / 2)
    page.wait_for_function("text => document.querySelector('.annotation-text').textContent != text", arg=before)
    return page.text_content(".annotation-text").replace("−", "-").replace(",", "")


def test_both_sliders_move_the_line_and_the_rss(open_page, table, tmp_path):
    page, (x, y) = open_page(write_figure(bh.explore("y ~ x", table), tmp_path)), table["x", "y"].to_numpy().T
    for index, fraction in [(0, 0.6), (1, 0.35), (0, 0.4)]:
        words = re.match(r"ŷ = (\S+) (\S \S+) \(x - (\S+)\)RSS (\S+)\. ", move_slider(page, index, fraction))
        height, slope, pivot, rss = (float(word.replace(" ", "")) for word in words.groups())
        intercept, point = (
            height - slope * pivot,
            page.evaluate("document.querySelector('.js-plotly-plot').layout.shapes[0]"),
        )
        assert (point["xanchor"], point["yanchor"]) == pytest.approx((slope, height), rel=1e-3)
        assert rss == pytest.approx(((y - intercept - slope * x) ** 2).sum(), rel=5e-3)
        plotted = page.evaluate("document.querySelector('.js-plotly-plot').calcdata.map(t => t.map(p => [p.x, p.y]))")
        path, line = np.array(plotted[1]), np.array(plotted[3])
        assert line[:, 1] == pytest.approx(intercept + slope * line[:, 0], abs=0.01)
        assert path[::3, 1] == pytest.approx(intercept + slope * np.sort(x), abs=0.01)
        assert path[1::3, 1] == pytest.approx(y[np.argsort(x)])


def test_saved_figure_stacks_its_panels_on_a_phone(open_page, table, tmp_path):
    page = open_page(write_figure(bh.fit("y ~ x", table).plot(), tmp_path), 390)
    page.wait_for_function("document.querySelector('.js-plotly-plot').layout.xaxis2.domain[0] == 0")
    boxes = [heading.bounding_box() for heading in page.locator(".annotation-text").all()]
    assert len(boxes) == 4 and all(0 <= box["x"] <= 390 - box["width"] for box in boxes)
    assert all(upper["y"] + upper["height"] < lower["y"] for upper, lower in pairwise(boxes))


def test_bins_slider(open_page, table, tmp_path):
    page = open_page(write_figure(bh.explore("y ~ x", table, vary="bins", steps=[1, 2, 5]), tmp_path))
    assert f"bins(x 5)RSS {bh.fit('y ~ bins(x, 5)', table).rss:.3f}" in move_slider(page, 0, 0.97)


def test_projection_in_space_is_drawn(open_page, tmp_path):
    page = open_page(write_figure(bh.project([0.2, 0.2, 0.8], [[0.8, 0.3], [0.3, 0.8], [0.5, 0.5]]).plot(), tmp_path))
    page.wait_for_selector("#scene canvas", state="attached")
    labels = " ".join(page.locator(".annotation-text").all_text_contents())
    assert not page.locator(".no-webgl").count() and "onto a plane" in labels and "x₁" in labels


def read_page_text(path):
    return path.read_text(encoding="utf-8").partition("</main>")[0]


def test_report_without_rows_lists_omitted_sections(table, tmp_path):
    bh.fit("y ~ x", table).save(tmp_path / "model.json")
    for fit in (bh.load(tmp_path / "model.json"), bh.fit("y ~ x", iter([table]))):
        text = read_page_text(fit.report(tmp_path / "report.html"))
        assert "<h2>Left out" in text and "data=" in text and "<h2>Effects" in text and "<h2>Checks" not in text
        assert "<h2>Checks" in read_page_text(fit.report(tmp_path / "report.html", data=table))


def test_wrong_rows_leave_the_old_report_alone(table, tmp_path):
    (path := tmp_path / "report.html").write_text("old")
    with pytest.raises(bh.BetahatError, match="not the rows"):
        bh.fit("y ~ x", table).report(path, data=table[1:])
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"


@pytest.mark.parametrize(
    ("formula", "options"),
    [("y ~ 1", {}), ("I(2 * x) ~ x", {}), ("y ~ x", {"ridge": 1.0}), (f"y ~ x | `{NAME}`", {"vcov": "HC1"})],
)
def test_report_of_any_kind_of_fit(table, tmp_path, formula, options):
    with warnings.catch_warnings(action="ignore", category=bh.BetahatWarning):
        fit = bh.fit(formula, table, **options)
    text = read_page_text(fit.report(tmp_path / "report.html"))
    assert "<h2>Residuals" in text and "<h2>Unusual rows" in text and "<h2>Left out" not in text
