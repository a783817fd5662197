"""R's car, sandwich and MASS on the shipped diamonds (see record_inference.R), R on real files, and NIST's ANOVA."""

import json
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import betahat as bh

R = json.loads(Path(__file__).with_name("inference_r.json").read_text())
DATA = bh.datasets.diamonds().gather_every(100).with_columns(heavy=pl.col("carat") > 0.7)
LARGE = "price ~ carat + depth + table + cut"
COVARIANCES = {"HAC": bh.HAC(3), "Cluster": bh.Cluster("color")}


@pytest.fixture(scope="module", params=R["models"], ids=lambda model: model["formula"])
def model(request):
    return bh.fit(request.param["formula"], DATA, weights=request.param["weights"]), request.param


def assert_columns(table, expected):
    for name, values in expected.items():
        # Below the smallest normal float a p-value has no digits to compare.
        rtol, atol = (1e-5, np.finfo(float).tiny) if name == "p" else (1e-7, 0)
        assert_allclose(table[name], values, rtol=rtol, atol=atol, err_msg=name)


@pytest.mark.parametrize("kind", [1, 2, 3])
def test_anova(model, kind):
    fit, expected = model
    table = fit.anova(kind)
    assert_columns(table[:-1], expected["anova"][kind - 1])
    assert table.row(-1)[:3] == ("Residual", fit.df_resid, fit.rss)


@pytest.mark.parametrize("kind", [2, 3])
def test_robust_anova(model, kind):
    fit, expected = model
    assert_columns(fit.with_vcov("HC3").anova(kind)[:-1], expected["hc3_anova"][kind - 2])


def test_vif(model):
    fit, expected = model
    assert_allclose(fit.vif()["vif"], expected["vif"], rtol=1e-7)


def test_influence(model):
    fit, expected = model
    table = fit.influence(dfbetas=True)[R["rows"]]
    assert_columns(table, expected["influence"])
    # A natural spline spans what R's does, with columns of its own.
    is_comparable = [not name.startswith(("ns(", "Intercept")) or "ns(" not in fit.formula for name in fit.coef]
    assert_allclose(
        table[:, 5:].to_numpy()[:, is_comparable],
        np.array(expected["dfbetas"])[:, is_comparable],
        rtol=1e-6,
        atol=1e-12,
    )


@pytest.mark.parametrize("kind", R["hypotheses"])
def test_hypotheses(kind):
    fit = bh.fit(LARGE, DATA, vcov=COVARIANCES.get(kind, kind))
    tests = [fit.test("carat = 2 * depth"), fit.test("cut[Very Good] = cut[Good], depth - 3 * table = 10")]
    assert_allclose([test.f for test in tests], R["hypotheses"][kind], rtol=1e-7)
    assert [(test.df, test.df_resid) for test in tests] == [(df, 6 if kind == "Cluster" else 532) for df in (1, 2)]


def test_nested_fits():
    fits = [bh.fit(formula, DATA) for formula in ("price ~ carat", "price ~ carat + depth + table", LARGE)]
    assert_columns(bh.anova(*fits)[1:], R["nested"])


def test_ridge():
    """lm.ridge standardises the treatment contrasts of cut, as it does numeric columns."""
    dummies = {f"cut{j}": 1.0 * (DATA["cut"] == cut) for j, cut in enumerate(["Good", "Very Good", "Premium", "Ideal"])}
    table = DATA["price", "carat", "depth", "x"].with_columns(**dummies)
    assert_allclose(np.asarray(bh.fit("price ~ .", table, ridge=25).coef), R["ridge"], rtol=1e-9)


@pytest.mark.filterwarnings("ignore:Dropped", "ignore:.*with leverage 1")
@pytest.mark.parametrize("number", range(29))
def test_real_files(shared, number):
    case = json.loads((shared / "reference/lm.json").read_text())[number]
    fit, expected = (
        bh.fit(case["formula"], shared / "data" / case["data"], weights=case.get("weights")),
        case["expected"],
    )
    for kind in (1, 2):
        if sums := expected.get(f"anova{kind}_ss"):
            assert_allclose(fit.anova(kind)["ss"][:-1], sums, rtol=1e-8)
    if "loo_rmse" in expected:
        assert fit.loo_rmse() == pytest.approx(expected["loo_rmse"], rel=1e-8)
    table = fit.influence()[expected["rows"]["index"]]
    for name in set(table.columns) & set(expected["rows"]):
        assert_allclose(table[name], expected["rows"][name], rtol=1e-8, err_msg=name)


# The digits of F that are left once the data is rounded to float64.
LIMITS = {"SiRstv": 13.1, "AtmWtAg": 10.2} | {f"SmLs0{i + 1}": (15, 10.2, 4.2)[i // 3] for i in range(9)}


@pytest.mark.parametrize("name", LIMITS)
def test_nist(shared, name):
    path = shared / f"data/nist/anova/{name}.dat"
    certified = float(re.search(r"^Between.* (\S+)\s*$", path.read_text(), re.MULTILINE)[1])
    group, y = np.loadtxt(path, skiprows=60).T
    fit = bh.fit("y ~ C(group)", {"y": y, "group": group})
    actual = [fit.f, *(fit.anova(kind)["f"][0] for kind in (1, 2, 3))]
    assert_allclose(actual, certified, rtol=10 ** (0.5 - LIMITS[name]))
