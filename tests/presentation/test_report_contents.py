"""What the report leads with, its sections for each kind of fit, and its advice."""

import re
from html import unescape

import numpy as np
import polars as pl
import pytest

import betahat as bh

pytestmark = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    z, u, index = rng.uniform(1, 5, 600), rng.normal(size=600), np.arange(600)
    columns = {"x": z + rng.normal(0, 0.2, 600), "z": z, "u": u, "w": rng.uniform(1, 2, 600), "unit": index // 6}
    columns |= {"period": index % 6, "treated": index // 6 % 2, "partial": np.where(index % 9, z, np.nan)}
    return pl.DataFrame(columns | {"y": 3 * z + u + z**2 * rng.standard_t(3, 600) / 10})


def read_report(fit, directory):
    page = fit.report(directory / "report.html").read_text(encoding="utf-8").partition("<main>")[2]
    return unescape(re.sub(r'data-figure="[^"]*"', "", page.partition("</main>")[0]))


def test_wide_model_leads_with_its_strongest_predictor(tmp_path):
    X = np.random.default_rng(0).normal(size=(300, 81))
    columns = {f"c{j}": X[:, j] for j in range(80)} | {"y": 5 * X[:, 70] + 2 * X[:, 55] + X[:, 80]}
    page = read_report(bh.fit("y ~ .", columns), tmp_path)
    unfolded = re.sub(r"<details.*?</details>", "", page, flags=re.DOTALL)
    effects = re.findall(r"<li>(c\d+): ", unfolded)
    assert effects[:2] == ["c70", "c55"] and len(effects) == 12 and "<table" not in unfolded
    assert len(re.findall(r"<li>(c\d+): ", page)) == 80
    assert re.search(r"<figcaption><b>(.*?)</b>", page)[1] == "y against c70"


@pytest.mark.parametrize(
    ("formula", "options", "expected", "has_intervals"),
    [
        ("y ~ u | x ~ z", {}, "First-stage F (x)", True),
        ("y ~ x | u ~ w", {}, "y against u", True),
        ("y ~ x | unit + period", {}, "y against x", True),
        ("y ~ i(period, treated, ref=2) | unit + period", {}, "relative to period = 2", True),
        ("y ~ x + lag(x)", {"entity": "unit", "time": "period"}, "lag(x)", True),
        ("y ~ partial + u", {"missing": "impute"}, "y against partial", True),
        ("y ~ x + u", {"lasso": 0.1}, "lasso penalty", False),
        ("y ~ s(x) + s(u)", {}, "y against u", True),
    ],
)
def test_report_covers_each_kind_of_fit(table, tmp_path, formula, options, expected, has_intervals):
    page = read_report(bh.fit(formula, table, **options), tmp_path)
    assert expected in page and "<h2>The fit" in page and "<h2>Effects" in page
    assert ("confidence" in page) == has_intervals


def test_report_of_selected_terms_has_no_intervals(table, tmp_path):
    page = read_report(bh.select_terms("y ~ z + u + w", table, criterion="bic"), tmp_path)
    assert "y against z" in page and "confidence" not in page


def test_advice_fits_the_model(table):
    def get_advice(**options):
        return " ".join(bh.fit("y ~ z + u", table.sort("y"), **options).check()["advice"])

    assert all(text in get_advice() for text in ("give the rows weights", "prediction intervals", "vcov="))
    assert "give the rows weights" not in (advice := get_advice(weights="w")) and "revise the weights in w" in advice
    assert "interval" not in (advice := get_advice(ridge=1.0)) and "vcov" not in advice and "unusual()" in advice
