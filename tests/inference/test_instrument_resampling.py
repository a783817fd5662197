"""Small-sample errors and bootstraps of two-stage fits, against record_instrument_errors.R and refits from rows."""

import json
from itertools import combinations_with_replacement, product
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import orth
from support.dense_models import build_indicators
from support.fits import ignore_warnings

import betahat as bh

pytestmark = ignore_warnings

RECORD = json.loads(Path(__file__).with_name("instrument_errors_r.json").read_text())
TABLE = pl.DataFrame(json.loads(Path(__file__).with_name("instruments_r.json").read_text())["table"], strict=False)
SEVEN_FIRMS = TABLE.drop_nulls().filter(pl.col("firm") <= 7)


def get_errors(fit):
    return [fit.se[name] for name in ("d", "d2", "x")]


@pytest.mark.parametrize("case", RECORD["cases"], ids=lambda case: f"{case['formula']} {case['weighted']}")
def test_errors_and_tests_agree_with_r(case):
    fit = bh.fit(case["formula"], TABLE, vcov="CR2:firm", weights="w" if case["weighted"] else None)
    joint = fit.test("d, d2")
    assert_allclose(fit.table()["p"].tail(3), case["p"], rtol=1e-6)
    assert_allclose([joint.f, joint.df_resid, joint.p], case["joint"], rtol=1e-6)
    for vcov in "HC2", "HC3", "CR2:firm", "CR3:firm":
        assert_allclose(get_errors(fit.with_vcov(vcov)), case[vcov[:3]], rtol=1e-8)


@pytest.mark.parametrize("vcov", ["HC3", "CR2:firm", "CR3:firm"])
def test_errors_and_diagnostics_do_not_depend_on_offsets_or_units(vcov):
    table = TABLE.with_columns(pl.col("z1") * 1e-9, pl.col("z2") + 1e6, pl.col("d", "y") * 1e12 + 1e15)
    actual, expected = (bh.fit("y ~ x | d + d2 ~ z1 + z2 + z1:x", data, vcov=vcov) for data in (table, TABLE))
    assert_allclose(get_errors(actual), np.multiply(get_errors(expected), [1, 1e12, 1e12]), rtol=1e-7)
    assert_allclose(actual.diagnose_instruments()["p"], expected.diagnose_instruments()["p"], rtol=1e-6)


def test_hansen_j_under_the_jackknife_equals_a_test_of_the_residuals():
    table = TABLE.drop_nulls()
    fit = bh.fit("y ~ 1 | d ~ z1 + z2", table, vcov="CR3:firm")
    moments = bh.fit("e ~ z1 + z2", table.with_columns(e=fit.residuals()), vcov="CR3:firm")
    _, first, second = bh.fit("d ~ z1 + z2", table).coef.values()
    expected = moments.test(f"{second} * z1 - {first} * z2 = 0").f
    assert fit.diagnose_instruments().row(1)[:2] == ("Hansen J", pytest.approx(expected))


def test_fit_whose_endogenous_column_is_aliased_resamples_as_least_squares():
    table = TABLE.drop_nulls()
    actual, expected = (bh.fit(f, table, vcov="CR3:firm") for f in ("y ~ x | I(2 * x) ~ z1", "y ~ x"))
    assert actual.se["x"] == pytest.approx(expected.se["x"])
    assert_allclose(actual.bootstrap_coefficients(9)["x"], expected.bootstrap_coefficients(9)["x"])


def test_jackknife_is_undefined_if_one_cluster_has_all_of_the_instrument():
    table = TABLE.with_columns(pl.col("z1") * (pl.col("firm") == 1))
    assert np.isnan(bh.fit("y ~ 1 | firm | d ~ z1", table, vcov="CR3:firm").se["d"])
    assert np.isfinite(bh.fit("y ~ 1 | firm | d ~ z1 + z2", table, vcov="CR3:firm").se["d"])


@pytest.mark.parametrize("absorbed", ["", "| firm", "| year"])
def test_pairs_bootstrap_refits_both_stages(absorbed):
    formula, table = f"y ~ x {absorbed} | d ~ z1 + z2", SEVEN_FIRMS.filter(pl.col("firm") <= 3)
    samples = combinations_with_replacement(table.partition_by("firm"), 3)
    refits = [bh.fit(formula, pl.concat(sample), weights="w").coef for sample in samples]
    draws = bh.fit(formula, table, weights="w", vcov="cluster:firm").bootstrap_coefficients(300).to_numpy()
    distances = np.abs(draws[:, None] - np.array(refits)).max(axis=2)
    assert distances.min(axis=0).max() < 1e-9
    assert distances.min(axis=1).max() < 1e-9


def test_row_bootstrap_approximates_hc0():
    fit = bh.fit("y ~ x | d ~ z1 + z2 + g", TABLE, vcov="HC0")
    assert_allclose(fit.bootstrap_coefficients(2000).to_numpy().std(axis=0), fit.se, rtol=0.1)


def enumerate_wild_p_value(absorbed, null_values):
    """Test coefficients of y ~ x | d + d2 ~ z1 + z2 + g, with a refit of both stages for every combination of signs."""
    rows = {name: SEVEN_FIRMS[name].to_numpy() for name in SEVEN_FIRMS.columns}
    roots, firms = np.sqrt(rows["w"])[:, None], build_indicators(rows["firm"])
    effects = orth(roots * np.hstack([np.ones_like(roots), *(build_indicators(rows[name]) for name in absorbed)]))
    names = [*null_values, *(name for name in ("d", "d2", "x") if name not in null_values)]
    X, y, count = np.hstack([roots * SEVEN_FIRMS[names], effects]), roots[:, 0] * rows["y"], len(null_values)
    Z = np.hstack([roots * SEVEN_FIRMS["z1", "z2", "x"], roots * build_indicators(rows["g"])[:, 1:], effects])
    projection = Z @ np.linalg.pinv(Z)
    y -= X[:, :count] @ list(null_values.values())
    residuals = y - X[:, count:] @ np.linalg.lstsq(projection @ X[:, count:], y)[0]
    explained, statistics = Z @ np.linalg.lstsq(np.column_stack([Z, residuals]), X)[0][:-1], []
    for signs in product([1, -1], repeat=7):
        regressors, response = explained + (X - explained) * (firms @ signs)[:, None], residuals * (firms @ signs)
        solver = np.linalg.pinv(projection @ regressors)
        coefficients = solver @ response
        scores = (solver[:count] * (response - regressors @ coefficients)) @ firms
        statistics.append(coefficients[:count] @ np.linalg.solve(scores @ scores.T, coefficients[:count]))
    return np.mean(np.array(statistics) >= statistics[0] * (1 - 1e-9))


@pytest.mark.parametrize("absorbed", [[], ["firm"], ["year"], ["year", "firm"]])
def test_wild_bootstrap_equals_refits(absorbed):
    formula = "y ~ x" + f" | {' + '.join(absorbed)}" * bool(absorbed) + " | d + d2 ~ z1 + z2 + g"
    fit = bh.fit(formula, SEVEN_FIRMS, weights="w", vcov="cluster:firm")
    for null_values in {"d": 0.8}, {"x": 1.2}, {"d2": -0.4, "x": 0.8}, {"d": 1.1, "d2": -0.7}:
        test = fit.test([f"{name} = {value}" for name, value in null_values.items()], method="wild")
        assert test.p == enumerate_wild_p_value(absorbed, null_values)
    test = fit.test("d", method="wild", level=0.9)
    for limit, step in ((test.lower, 1e-4), (test.upper, -1e-4)):
        inside, outside = (enumerate_wild_p_value(absorbed, {"d": limit + s}) for s in (step, -step))
        assert inside > 0.1 >= outside


def test_wild_interval_is_unbounded_if_the_instrument_is_irrelevant():
    table = TABLE.with_columns(noise=np.random.default_rng(0).normal(size=len(TABLE)))
    test = bh.fit("y ~ x | d ~ noise", table, vcov="cluster:firm").test("d", method="wild", draws=199)
    assert (test.lower, test.upper) == (-np.inf, np.inf)


def test_corrections_reduce_the_excess_rejections_of_cr1():
    rng, rejections = np.random.default_rng(0), []
    firm = np.repeat(np.arange(14), [60, 30, 4, 4, 4, 4, 4, 4, 4, 4, 4, 4, 4, 4])
    for seed in range(300):
        z, u, v = rng.normal(size=(3, 14))[:, firm] + rng.normal(size=(3, len(firm)))
        fit = bh.fit("y ~ 1 | d ~ z", {"y": u, "d": z + (u + v) / 2, "z": z, "firm": firm}, vcov="cluster:firm")
        wild = fit.test("d", method="wild", draws=99, seed=seed)
        corrected = [fit.with_vcov(vcov).p["d"] for vcov in ("CR2:firm", "CR3:firm")]
        rejections.append(np.array([fit.p["d"], *corrected, wild.p]) <= 0.05)
    default, cr2, cr3, wild = np.mean(rejections, axis=0)
    assert default > 0.11
    assert 0.02 < cr2 < 0.08
    assert 0.02 < cr3 < 0.08
    # With instruments, the wild bootstrap removes most of the excess, but not all: its size here is 7.4%.
    assert 0.02 < wild < default / 2
