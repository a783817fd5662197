"""Two-stage least squares, against the answers of record_instruments.R and explicit regressions."""

import json
import pickle
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import betahat as bh

pytestmark = pytest.mark.filterwarnings("ignore:Dropped .* with missing values")

RECORD = json.loads(Path(__file__).with_name("instruments_r.json").read_text())
TABLE = pl.DataFrame(RECORD["table"], strict=False)
COMPLETE = TABLE.drop_nulls()
FORMULA = "y ~ x | d + d2 ~ z1 + z2 + g"


def assert_same_fit(actual, expected):
    names = list(actual.coef.keys())
    assert_allclose(actual.coef, [expected.coef[name] for name in names], rtol=1e-9)
    assert_allclose(actual.se, [expected.se[name] for name in names], rtol=1e-8)


def simulate_weak_design(seed, strength=0.05):
    z1, z2, z3, u, noise = np.random.default_rng(seed).normal(size=(5, 100))
    d = strength * z1 + u + 0.2 * noise
    return {"y": d + u, "d": d, "z1": z1, "z2": z2, "z3": z3}


@pytest.mark.filterwarnings("ignore:The instruments are weak")
@pytest.mark.parametrize("case", RECORD["fixest"], ids=lambda case: f"{case['formula']} {case['vcov']}")
def test_agrees_with_fixest(case):
    fit = bh.fit(case["formula"], TABLE, vcov=case["vcov"], weights="w" if case["weighted"] else None)
    assert_allclose(fit.coef, case["coef"], rtol=1e-8)
    assert_allclose(fit.se, case["se"], rtol=1e-6)


def test_agrees_with_aer():
    fit, expected = bh.fit(FORMULA, TABLE), RECORD["aer"]
    for vcov, row_count in ("classical", 4), ("HC1", 3):
        actual = fit.with_vcov(vcov).diagnose_instruments()[[0, 1, 3, 2]].select("df1", "df2", "statistic", "p")
        assert_allclose(actual.to_numpy()[:row_count], np.array(expected[vcov], float)[:row_count], rtol=1e-6)
    assert_allclose([fit.r2, fit.f], [expected["r2"], expected["f"]])
    assert_allclose(fit.with_vcov("HAC:3").se, expected["hac"])
    with pytest.warns(bh.BetahatWarning, match="d2 is NaN.*negative variance"):
        assert_allclose(fit.with_vcov("cluster:firm,year").se, np.array(expected["two_way"], float))


@pytest.mark.parametrize("first_stage", ["| educ ~ nearc4", "+ [educ ~ nearc4]"])
def test_card(shared, first_stage):
    fit = bh.fit(f"lwage ~ exper + I(exper^2) + black + smsa + south {first_stage}", shared / "data/real/card.csv")
    assert fit.table()["term"].to_list()[:3] == ["Intercept", "educ", "exper"]
    assert (round(fit.coef["educ"], 7), round(fit.se["educ"], 8)) == (0.1322888, 0.04923324)


def test_hansen_j_is_the_minimum_of_the_gmm_criterion():
    fit = bh.fit("y ~ x | d ~ z1 + z2", COMPLETE, vcov="HC0")
    X, Z = (COMPLETE.select(pl.lit(1.0), *names).to_numpy() for names in (["x", "d"], ["x", "z1", "z2"]))
    scores = Z * fit.residuals()[:, None]
    whitened = np.linalg.solve(np.linalg.cholesky(scores.T @ scores), Z.T)
    expected = np.linalg.lstsq(whitened @ X, whitened @ COMPLETE["y"].to_numpy())[1].item()
    assert fit.diagnose_instruments().row(1)[:3] == ("Hansen J", pytest.approx(expected), 1)


@pytest.mark.parametrize("vcov", ["classical", "HC1", "HC2", "HC3", "cluster:firm", "CR2:firm", "CR3:firm", "HAC:2"])
@pytest.mark.parametrize("absorbed", ["", "| firm + year", "| year + firm", "| firm[d2]"])
def test_anderson_rubin_and_first_stage_equal_explicit_regressions(vcov, absorbed):
    options = {"data": COMPLETE, "vcov": vcov, "weights": "w"}
    if (vcov, absorbed) == ("CR2:firm", "| firm[d2]"):
        del options["weights"]  # CR2 supports weights or absorbed slopes, but not both
    fit = bh.fit(f"y ~ x + [d ~ z1 + z2] {absorbed}", **options)

    def test_instruments(response):
        return bh.fit(f"{response} ~ x + z1 + z2 {absorbed}", **options).test(["z1 = 0", "z2 = 0"])

    test, expected = fit.test("d = 0.9", "anderson-rubin", level=0.999), test_instruments("I(y - 0.9 * d)")
    assert_allclose([test.f, test.p, test.df_resid], [expected.f, expected.p, expected.df_resid])
    assert_allclose(fit.diagnose_instruments()["statistic"][0], test_instruments("d").f)
    if absorbed == "| firm[d2]":
        assert_allclose([test_instruments(f"I(y - {0.9 + limit} * d)").p for limit in (test.lower, test.upper)], 0.001)


@pytest.mark.filterwarnings("ignore:The instruments are weak")
def test_anderson_rubin_holds_its_size_where_wald_does_not():
    fits = [bh.fit("y ~ 1 | d ~ z1 + z2 + z3", simulate_weak_design(seed)) for seed in range(200)]
    wald, robust = (np.mean([fit.test("d = 1", name).p < 0.05 for fit in fits]) for name in ("wald", "anderson-rubin"))
    assert wald > 0.3
    assert 0.02 <= robust <= 0.08


@pytest.mark.parametrize("vcov", ["classical", "HC1"])
def test_weak_instruments_warn_and_the_saved_summary_has_the_interval(vcov):
    with pytest.warns(bh.BetahatWarning, match="weak.*Anderson-Rubin interval for d is .*unbounded") as caught:
        fit = bh.fit("y ~ 1 | d ~ z1", simulate_weak_design(0, strength=0), vcov=vcov)
    assert f"effective F is {fit.diagnose_instruments()['statistic'][0]:.3g} " in str(caught[0].message)
    assert "unbounded" in str(pickle.loads(pickle.dumps(fit)))
    assert "Confidence interval: -inf to inf" in repr(fit.test("d = 0", "anderson-rubin"))


def test_effective_f_equals_its_definition():
    data = simulate_weak_design(1, strength=0.3)
    first_stage = bh.fit("d ~ z1 + z2 + z3", data, vcov="HC1")
    slopes, products = np.asarray(first_stage.coef)[1:], np.cov([data["z1"], data["z2"], data["z3"]])
    expected = slopes @ products @ slopes / np.trace(np.asarray(first_stage.covariance)[1:, 1:] @ products)
    with pytest.warns(bh.BetahatWarning, match=f"effective F is {expected:.3g} "):
        bh.fit("y ~ 1 | d ~ z1 + z2 + z3", data, vcov="HC1")
    assert f"{expected:.3g}" != f"{first_stage.f:.3g}"


def test_robust_errors_from_a_stream_equal_those_from_a_frame():
    assert_same_fit(bh.fit(FORMULA, COMPLETE).with_vcov("HC1", iter([COMPLETE])), bh.fit(FORMULA, COMPLETE, vcov="HC1"))


def test_instruments_that_indicate_clusters_have_undefined_strength():
    with pytest.warns(bh.BetahatWarning, match="instruments for d is undefined"):
        bh.fit("y ~ x | d ~ C(firm)", COMPLETE, vcov="cluster:firm")


def test_large_absorbed_effects_equal_dummy_columns():
    rng = np.random.default_rng(0)
    z, u, noise = rng.normal(size=(3, 3000))
    table = {
        "y": z + noise + 2 * u,
        "d": z + u + noise,
        "z": z,
        "a": rng.integers(9, size=3000),
        "b": np.arange(3000) % 520,
    }
    assert_same_fit(bh.fit("y ~ 1 | a + b | d ~ z", table), bh.fit("y ~ C(a) | b | d ~ z", table))


@pytest.mark.parametrize("vcov", ["classical", "HC1", "HC3", "cluster:firm", "CR2:firm", "CR3:firm"])
def test_counts_equal_repeated_rows(vcov):
    repeated = COMPLETE[np.repeat(np.arange(len(COMPLETE)), COMPLETE["year"])]
    actual, expected = bh.fit(FORMULA, COMPLETE, freq="year", vcov=vcov), bh.fit(FORMULA, repeated, vcov=vcov)
    assert_same_fit(actual, expected)
    assert_allclose(actual.diagnose_instruments()["statistic"], expected.diagnose_instruments()["statistic"])


@pytest.mark.parametrize("vcov", ["classical", "HC1", "CR2:firm"])
def test_saved_model_predicts_without_instruments(tmp_path, vcov):
    fit = bh.fit("y ~ x | d ~ I(z1 + 100) + bs(z2, df=4) + g", COMPLETE, vcov=vcov)
    fit.save(tmp_path / "model.json")
    loaded, rows = bh.load(tmp_path / "model.json"), COMPLETE.select("d", "x")
    assert_same_fit(loaded, fit)
    assert_allclose(loaded.predict(rows), fit.coef["Intercept"] + rows.to_numpy() @ np.asarray(fit.coef)[1:])
    assert_allclose(loaded.diagnose_instruments(COMPLETE)["statistic"], fit.diagnose_instruments()["statistic"])


def test_update_and_merge_equal_one_fit():
    formula = "y ~ x | firm | d ~ poly(z1, 2) + g"
    first, expected = bh.fit(formula, TABLE[:200]), bh.fit(formula, TABLE)
    assert_same_fit(first.update(TABLE[200:]), expected)
    assert_same_fit(bh.merge([first, bh.fit(formula, TABLE[200:])]), expected)
    with pytest.raises(bh.BetahatError, match="different models"):
        bh.merge([first, bh.fit("y ~ x | firm | d ~ poly(z1, 2)", TABLE[200:])])


def test_endogenous_column_that_exogenous_terms_determine_is_aliased():
    with pytest.warns(bh.BetahatWarning, match="aliased column"):
        fit = bh.fit("y ~ x | I(2 * x) + d ~ z1 + I(3 * z1)", COMPLETE)
    assert_same_fit(bh.fit("y ~ x | d ~ z1", COMPLETE), fit)
    assert "aliased instrument: I(3 * z1)" in " ".join(str(fit).split())


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x | d + d2 ~ z1", r"under-identified.*\(d, d2\).*\(z1\) add 1 column"),
        ("y ~ x | firm | d ~ sin(firm)", "under-identified.*add 0 columns"),
        ("y ~ x + d | d ~ z1", "d is both exogenous and endogenous"),
        ("y ~ x | d ~ x", "x is both exogenous and an instrument"),
        ("y ~ x | d ~ 1", "at least one term"),
        ("y ~ x | d ~ z1 | firm", "before the instruments"),
        ("y ~ [d ~ z1] + [d2 ~ z2]", "at most one first stage"),
    ],
)
def test_invalid_formula_is_refused(formula, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.fit(formula, COMPLETE)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.influence(), "Two-stage"),
        (lambda fit: fit.check(), "no leverage"),
        (lambda fit: fit.anova(), "no analysis of variance"),
        (lambda fit: fit.test("d = 0", "anderson-rubin"), r"every endogenous coefficient \(d, d2\)"),
        (lambda fit: bh.fit(FORMULA, COMPLETE, ridge=1), "instruments.*ridge="),
        (lambda fit: bh.compare_solvers(FORMULA, COMPLETE), "compare_solvers.*instruments"),
        (lambda fit: bh.fit("y ~ x", COMPLETE).diagnose_instruments(), "no instruments"),
    ],
)
def test_undefined_analysis_is_refused(call, message):
    with pytest.raises(bh.BetahatError, match=message):
        call(bh.fit(FORMULA, COMPLETE))
