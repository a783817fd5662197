"""CR2 and CR3 against clubSandwich and refits (see record_small_samples.R)."""

import json
import pickle
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from support.fits import ignore_warnings

import betahat as bh

pytestmark = ignore_warnings

RECORD = json.loads(Path(__file__).with_name("small_samples_r.json").read_text())
PANEL = pl.DataFrame(RECORD["panel"], strict=False)


@pytest.mark.parametrize("case", RECORD["cases"], ids=lambda c: f"{c['formula']} {c['cluster']} {c['weighted']}")
def test_errors_and_tests_agree_with_r(case):
    fit = bh.fit(case["formula"], PANEL, vcov=f"cr2:{case['cluster']}", weights="w" if case["weighted"] else None)
    table, joint = fit.table().tail(4), fit.test("g")
    assert_allclose(table["se"], case["se"], rtol=1e-7)
    assert_allclose(table["p"], case["p"], rtol=1e-6)
    assert_allclose([fit.test(name).df_resid for name in table["term"]], case["df"], rtol=1e-7)
    assert_allclose([joint.f, joint.df_resid, joint.p], case["joint"], rtol=1e-6)
    assert fit.anova()["p"][2] == pytest.approx(joint.p)
    assert fit.estimate_contrasts("g", adjust="none")["p"][2] == pytest.approx(case["contrast_p"])
    jackknife = fit.with_vcov(bh.Cluster(case["cluster"], kind="CR3"))
    assert_allclose([jackknife.se["x"], jackknife.se["z"]], case["cr3"], rtol=1e-7)


def test_every_interval_uses_its_own_df():
    fit = bh.fit("y ~ x + z", PANEL, vcov="CR2:state", weights="w")
    slope, mean = fit.test("x"), fit.test("Intercept + 9 * x")
    assert slope.df_resid != pytest.approx(mean.df_resid)
    for table in (fit.table()[1], fit.estimate_slopes("x"), fit.effects()[0]):
        assert_allclose(table.select("lower", "upper").row(0), [slope.lower, slope.upper])
    interval = fit.interval({"x": [9.0], "z": [0.0]}, kind="confidence")
    assert_allclose(interval.select("lower", "upper").row(0), [mean.lower, mean.upper])
    assert bh.anova(bh.fit("y ~ x", PANEL, weights="w"), fit)["p"][1] == pytest.approx(fit.p["z"])
    assert fit.f == pytest.approx(fit.test("x, z").f)
    assert "(CR2)" in str(fit)


@pytest.mark.parametrize("vcov", ["CR2:state", "CR3:state", "CR2:state^g", "cluster:state^g"])
def test_chunks_counts_and_saving_preserve_the_table(vcov, tmp_path):
    counted = PANEL.with_columns(count=1 + pl.col("year") % 3)
    repeated = counted[np.repeat(np.arange(len(counted)), counted["count"])]
    expected = bh.fit("y ~ x + g | firm", repeated, vcov=vcov, weights="w")
    counted.write_csv(tmp_path / "panel.csv")
    expected.save(tmp_path / "model.json")
    sources = list(counted.iter_slices(17)), tmp_path / "panel.csv"
    fits = [bh.fit(expected.formula, data, vcov=vcov, weights="w", freq="count") for data in sources]
    for fit in [*fits, bh.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(expected))]:
        assert fit.vcov == expected.vcov
        assert_allclose(fit.table().drop("term"), expected.table().drop("term"), rtol=1e-8)


def test_interaction_equals_a_column_of_combinations():
    panel = PANEL.with_columns(pl.format("{} {}", "state", "g").alias("a^b"))
    fits = [bh.fit("y ~ x | year", panel, vcov=bh.Cluster(text, "firm")) for text in ("state^g", "`a^b`")]
    assert fits[0].se["x"] == pytest.approx(fits[1].se["x"])


@pytest.mark.parametrize("vcov", ["CR2:state", "CR3:state"])
def test_nested_slopes_equal_their_columns(vcov):
    absorbed, explicit = (bh.fit(f, PANEL, vcov=vcov) for f in ("y ~ x | firm[z]", "y ~ x + C(firm) * z"))
    assert_allclose([absorbed.se["x"], absorbed.p["x"]], [explicit.se["x"], explicit.p["x"]], rtol=1e-7)


@pytest.mark.parametrize("vcov", ["CR2:firm", "CR3:firm"])
@pytest.mark.parametrize("weights", [None, "w"])
def test_single_treated_cluster_has_no_error(vcov, weights):
    fit = bh.fit("y ~ x + I((firm == 2) * (year > 6)) | firm", PANEL, vcov=vcov, weights=weights)
    assert np.isnan(fit.se).tolist() == [False, True]


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x | year[z]", {"vcov": "CR3:firm"}, "not nested in the clusters"),
        ("y ~ x | firm[z]", {"vcov": "CR2:firm", "weights": "w"}, "kind='CR3'"),
    ],
)
def test_unsupported_models_are_refused(formula, options, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.fit(formula, PANEL, **options)


def test_two_way_clustering_needs_cr1():
    with pytest.raises(bh.BetahatError, match="one cluster column"):
        bh.Cluster("firm", "year", kind="CR2")


def test_cr2_and_wild_bootstrap_hold_their_size_where_cr1_does_not():
    rng, rejections = np.random.default_rng(0), []
    firm = np.repeat(np.arange(14), [60, 30, 4, 4, 4, 4, 4, 4, 4, 4, 4, 4, 4, 4])
    for seed in range(400):
        x, y = rng.normal(size=(2, 14))[:, firm] + rng.normal(size=(2, len(firm)))
        fit = bh.fit("y ~ x", {"y": y, "x": x, "firm": firm}, vcov="cluster:firm")
        wild = fit.test("x", method="wild", draws=199, seed=seed)
        rejections.append(np.array([fit.p["x"], fit.with_vcov("CR2:firm").p["x"], wild.p]) <= 0.05)
    default, cr2, wild = np.mean(rejections, axis=0)
    assert default > 0.11
    assert 0.02 < cr2 < 0.08
    assert 0.02 < wild < 0.08


@pytest.mark.parametrize("formula", ["y ~ I(x + 1e6) + z", "y ~ x + I(x + z / 1e5)", "y ~ x + z + I(2 * z)"])
@pytest.mark.parametrize("vcov", ["CR2:firm", "CR3:firm"])
def test_numeric_models_in_any_basis_equal_one_with_a_constant_categorical(formula, vcov):
    panel = PANEL.with_columns(constant=pl.lit(1))
    fit, expected = (bh.fit(f, panel, vcov=vcov) for f in (formula, "y ~ x + z + C(constant)"))
    rows = panel.drop_nulls().head(5)
    assert_allclose(*(each.interval(rows, kind="confidence") for each in (fit, expected)), rtol=1e-7)


@pytest.mark.parametrize(("vcov", "weights"), [("CR2:firm", None), ("CR2:firm", "w"), ("CR3:region", "w")])
@pytest.mark.parametrize("firm_count", [450, 600])
def test_the_order_of_absorbed_effects_does_not_matter(vcov, weights, firm_count):
    rng = np.random.default_rng(0)
    firm, year = np.divmod(np.arange(4 * firm_count), 4)
    rows = {name: rng.random(len(firm)) + 0.1 for name in "yxzw"} | {"firm": firm, "year": year, "region": firm % 9}
    expected, actual = (
        bh.fit(f"y ~ x + I(x + z) | {effects}", rows, weights=weights, vcov=vcov)
        for effects in ("firm + year", "year + firm")
    )
    assert_allclose(actual.table().drop("term"), expected.table().drop("term"), rtol=1e-8)
    assert_allclose(actual.bootstrap_coefficients(5), expected.bootstrap_coefficients(5), rtol=1e-8)
    assert actual.test("x", method="wild", draws=99).p == expected.test("x", method="wild", draws=99).p
