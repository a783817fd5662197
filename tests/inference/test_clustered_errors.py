"""Clustered errors: fixest's corrections (see record_clustered_errors.R), test size, and undefined variances."""

import json
import pickle
import re
import tracemalloc
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from support.fits import ignore_warnings

import betahat as bh

pytestmark = ignore_warnings

FIXEST = json.loads(Path(__file__).with_name("clustered_errors_r.json").read_text())
UNBALANCED = pl.DataFrame(FIXEST["panel"])


def build_panel(firm_count=12, year_count=4, seed=0):
    rng = np.random.default_rng(seed)
    firm, year = np.divmod(np.arange(firm_count * year_count), year_count)
    x, noise = rng.normal(size=(2, len(firm)))
    treated = 1.0 * ((firm == 3) & (year >= year_count // 2))
    return pl.DataFrame({"firm": firm, "year": year, "x": x, "treated": treated, "y": x + np.sin(firm) + noise})


@pytest.mark.parametrize(
    "case", FIXEST["cases"], ids=lambda case: f"{case['formula']} {case['vcov']} {case['weighted']}"
)
def test_errors_agree_with_fixest(case):
    fit = bh.fit(case["formula"], UNBALANCED, vcov=case["vcov"], weights="w" if case["weighted"] else None)
    assert_allclose(np.asarray(fit.se), case["se"], rtol=1e-7)
    assert_allclose(np.asarray(fit.p), case["p"], rtol=1e-5)
    assert fit.n == np.isfinite(fit.residuals()).sum() == len(UNBALANCED)


@pytest.mark.parametrize("vcov", ["HC1", "cluster:firm", "cluster:state,shift"])
def test_frequencies_and_chunks_equal_repeated_rows(vcov):
    counts = 1 + (np.arange(len(UNBALANCED)) % 3 == 0)
    table = UNBALANCED.with_columns(pl.format("s{}", "state").alias("state"), count=counts)
    repeated, formula = table[np.repeat(np.arange(len(table)), counts)], "y ~ x * C(shift > 3) | firm + year"
    expected = np.asarray(bh.fit(formula, repeated, vcov=vcov).se)
    assert np.isfinite(expected).all()
    assert_allclose(np.asarray(bh.fit(formula, table, freq="count", vcov=vcov).se), expected, rtol=1e-9)
    from_stream = bh.fit(formula, repeated).with_vcov(vcov, data=repeated.iter_slices(25))
    assert_allclose(np.asarray(from_stream.se), expected, rtol=1e-9)


def test_wage_panel(shared):
    table = pl.read_csv(shared / "data/real/wagepan.csv").filter(pl.col("year").is_in([1980, 1987]))
    fit = bh.fit("lwage ~ union + married | nr + year", table, vcov=bh.Cluster("nr"))
    assert fit.se["union"] == pytest.approx(0.0547754, abs=5e-8)


def test_size_with_two_periods():
    fits = (bh.fit("I(y - x) ~ x | firm + year", build_panel(100, 2, seed), vcov="cluster:firm") for seed in range(600))
    # Three binomial standard deviations. Counting the firms in K rejects under 1% of the time.
    assert np.mean([fit.p["x"] < 0.05 for fit in fits]) == pytest.approx(0.05, abs=0.027)


def test_no_placebo_state_has_a_p_value(shared):
    table = pl.read_csv(shared / "data/real/organ_donations.csv").filter(pl.col("State") != "California")
    states = table["State"].unique()
    assert len(states) == 26
    for state in states:
        placebo = table.with_columns(treated=((pl.col("State") == state) & (pl.col("Quarter_Num") > 3)).cast(float))
        fit = bh.fit("Rate ~ treated | State + Quarter", placebo, vcov="cluster:State")
        assert np.isnan(fit.p["treated"]) and any("single cluster" in note for note in fit.notes)


def find_inestimable_columns(matrix, clusters):
    """Return, by brute force, whether each coefficient is lost when some cluster is left out."""
    remainders = [matrix[clusters != cluster] for cluster in np.unique(clusters)]
    return np.any([(np.linalg.pinv(rest, rtol=1e-10) @ rest).diagonal() < 1 - 1e-8 for rest in remainders], axis=0)


@pytest.mark.parametrize("absorbed", [[], ["firm"], ["year"], ["firm", "year"], ["year", "firm"]])
@pytest.mark.parametrize("clusters", [["firm"], ["year"], ["firm", "year"]])
def test_undefined_errors_match_leaving_out_each_cluster(absorbed, clusters):
    rng, firm, year = np.random.default_rng(1), pl.col("firm"), pl.col("year")
    table = build_panel(30, 20).filter(rng.random(600) < 0.9)
    table = table.with_columns(
        w=rng.uniform(1, 3, len(table)),
        one_control=1.0 * ((firm != 5) & (year > 7)),
        two_treated=1.0 * (firm.is_in([7, 8]) & (year > 11)),
        one_year=firm.sqrt() + pl.col("x").exp() * (year == 4),
        pair=pl.col("x") + (firm == 9) * year.sin(),
    )
    names = ["x", "treated", "one_control", "two_treated", "one_year", "pair"]
    formula = f"y ~ {' + '.join(names)}" + (f" | {' + '.join(absorbed)}" if absorbed else "")
    dummies = [table[name].to_dummies().to_numpy() for name in absorbed]
    matrix = np.column_stack([table[names].to_numpy(), np.ones(len(table)), *dummies])
    expected = np.any([find_inestimable_columns(matrix, table[name].to_numpy())[:6] for name in clusters], axis=0)
    fit = bh.fit(formula, table, weights="w")
    for data in (None, table.iter_slices(100)):
        notes = fit.with_vcov(bh.Cluster(clusters), data=data).notes
        expected_text = re.findall(r"\w+", " ".join(note for note in notes if "single cluster" in note))
        assert [name in expected_text for name in names] == list(expected)


@pytest.mark.parametrize("terms", ["+ C(year)", "| firm + year", "| year + firm", "| year"])
def test_one_treated_cluster_among_many(terms):
    fit = bh.fit(f"y ~ treated + x {terms}", build_panel(300), vcov="cluster:firm")
    assert np.isnan(fit.se["treated"]) and np.isfinite(fit.se["x"])


def test_one_treated_cluster_with_a_large_crossed_factor():
    fit = bh.fit("y ~ treated + x | year + firm", build_panel(6, 1200), vcov="cluster:firm")
    assert np.isnan(fit.se["treated"]) and np.isfinite(fit.se["x"])


def test_results_that_need_an_undefined_variance_give_the_reason(tmp_path):
    with pytest.warns(bh.BetahatWarning, match="treated is NaN, because it rests on a single cluster"):
        original = bh.fit("y ~ treated + x", build_panel(), vcov="cluster:firm")
    original.save(tmp_path / "model.json")
    for fit in (original, bh.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(original))):
        assert np.isnan(fit.table().row(1)[2:]).all() and np.isfinite(fit.table().row(2)[1:]).all()
        with pytest.warns(bh.BetahatWarning, match="test of treated = x is NaN.*single cluster"):
            assert np.isnan(fit.test("treated = x").p)
        with pytest.warns(bh.BetahatWarning, match="test of treated is NaN.*single cluster"):
            assert np.isnan(fit.anova()["p"][:2].to_numpy()).tolist() == [True, False]
        with pytest.warns(bh.BetahatWarning, match="interval of some rows is NaN.*single cluster"):
            assert fit.interval({"treated": [0, 1], "x": [0, 0]})["lower"].is_nan().to_list() == [False, True]
        with pytest.warns(bh.BetahatWarning, match="test of 'y ~ treated . x' is NaN.*single cluster"):
            assert np.isnan(bh.anova(bh.fit("y ~ x", build_panel()), fit)["p"][1])
        with pytest.warns(bh.BetahatWarning, match="interval of some estimates is NaN.*single cluster"):
            assert fit.effects()["lower"].is_nan().to_list() == [True, False]
        assert fit.test("x = 0").p == pytest.approx(fit.p["x"])


@pytest.mark.parametrize("vcov", ["HC1", "cluster:firm", "HAC:1"])
def test_zero_variance_is_undefined(vcov, tmp_path):
    table = build_panel().with_columns(y=pl.when(pl.col("year") == 0).then(0.3).otherwise("y"))
    bh.fit("y ~ 0 + C(year)", table, vcov=vcov).save(tmp_path / "model.json")
    fit = bh.load(tmp_path / "model.json")
    assert np.isnan(np.asarray(fit.se)).tolist() == [True, False, False, False]
    assert np.isnan(fit.covariance[0]).all() and any("variance is zero" in note for note in fit.notes)


def test_memory_does_not_grow_with_clusters_times_levels():
    rng, row_count = np.random.default_rng(0), 100_000
    table = {"firm": np.arange(row_count) // 2, "g": rng.integers(0, 300, row_count), "y": rng.normal(size=row_count)}
    fit = bh.fit("y ~ C(g)", table)
    tracemalloc.start()
    try:
        errors = np.asarray(fit.with_vcov("cluster:firm").se)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert_allclose(errors, np.asarray(fit.se), rtol=0.2)
    assert peak_bytes < 8 * 50_000 * 300


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Classical", "classical"),
        ("hc3", "HC3"),
        ("CLUSTER:firm", bh.Cluster(["firm"])),
        ("cluster:firm, year", bh.Cluster(("firm", "year"))),
        ("hac:2", bh.HAC(2)),
    ],
)
def test_text_forms(text, expected):
    fit = bh.fit("y ~ x", build_panel(), vcov=text)
    assert fit.vcov == fit.with_vcov(text).vcov == expected


@pytest.mark.parametrize("vcov", ["HC4", "HC1:2", "cluster", "cluster:a,b,c", "HAC", "HAC:-1", "HAC:x", None, ["firm"]])
def test_invalid_vcov(vcov):
    with pytest.raises(bh.BetahatError, match="vcov must be one of"):
        bh.fit("y ~ x", build_panel(), vcov=vcov)


@pytest.mark.parametrize("columns", [[], ["a", "a"], ["a", "b", "c"], [["a"]], [1]])
def test_invalid_cluster_lists(columns):
    with pytest.raises(bh.BetahatError, match="one or two different columns"):
        bh.Cluster(columns)
