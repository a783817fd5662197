"""R's lm and sandwich on real files, read straight from their paths."""

import json
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import betahat as bh

CASES = 29


@pytest.fixture(scope="module", params=range(CASES))
def case(request, shared):
    cases = json.loads((shared / "reference/lm.json").read_text())
    assert len(cases) == CASES
    case = cases[request.param]
    path = shared / "data" / case["data"]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit = bh.fit(case["formula"], path, weights=case.get("weights"))
    return fit, case["expected"], path, caught


def assert_named(actual, expected, rtol):
    assert_allclose([actual[name] for name in expected], list(expected.values()), rtol=rtol, atol=1e-300)


def test_counts_and_statistics(case):
    fit, expected, _, caught = case
    for name in {"n", "n_dropped", "rank", "df_resid"} & set(expected):
        assert getattr(fit, name) == expected[name], name
    for name in {"rss", "sigma", "r2", "adj_r2", "f", "aic", "bic"} & set(expected):
        assert getattr(fit, name) == pytest.approx(expected[name], rel=1e-8), name
    assert list(fit.aliased) == expected.get("aliased", list(fit.aliased))
    assert len(caught) == bool(fit.n_dropped) + bool(fit.aliased)


def test_coefficients(case):
    fit, expected, _, _ = case
    assert len(fit.coef) == expected["rank"] + len(fit.aliased)
    if "coef" in expected:
        assert [name for name in fit.coef if name not in fit.aliased] == list(expected["coef"])
    for name, rtol in (("coef", 1e-8), ("se", 1e-8), ("p", 1e-6)):
        assert_named(getattr(fit, name), expected.get(name, {}), rtol)


@pytest.mark.filterwarnings("ignore:The standard error of.*single cluster")
def test_robust_errors(case):
    fit, expected, _, _ = case
    kinds = list(expected.get("robust_se", {}).items())
    kinds += [(bh.Cluster(*entry["by"]), entry["se"]) for entry in expected.get("cluster_se", [])]
    if "hac_se" in expected:
        kinds.append((bh.HAC(expected["hac_se"]["lags"]), expected["hac_se"]["se"]))
    for kind, errors in [("classical", expected.get("se", {})), *kinds]:
        actual = fit.with_vcov(kind).se
        if dummies := [c for c in getattr(kind, "columns", ()) if any(name.startswith(f"{c}[") for name in errors)]:
            # R gives a number for the clusters' own dummies, each of which rests on a single cluster.
            prefixes = ("Intercept", *(f"{column}[" for column in dummies))
            errors = {name: np.nan if name.startswith(prefixes) else value for name, value in errors.items()}
        assert_named(actual, errors, 1e-6)


@pytest.mark.filterwarnings("ignore:Some rows have no prediction")
def test_fitted_values_and_intervals(case):
    fit, expected, path, _ = case
    rows = expected["rows"]
    assert_allclose(fit.fitted()[rows["index"]], rows["fitted"], rtol=1e-8)
    assert_allclose(fit.predict(path)[rows["index"]], rows["fitted"], rtol=1e-8)
    assert np.isnan(fit.residuals()).sum() == fit.n_dropped
    for kind in ("confidence", "prediction"):
        if f"{kind}_upper" in rows:
            upper = fit.interval(path, kind)["upper"].to_numpy()
            assert_allclose(upper[rows["index"]], rows[f"{kind}_upper"], rtol=1e-8)
