"""fit_by against separate fits."""

from datetime import date

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from support.tables import build_store_panel

import betahat as bh


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"weights": "w", "freq": "k"}])
@pytest.mark.parametrize("formula", ["y ~ x + t", "y ~ 0 + x", "y ~ 0 + g + x", "y ~ g * poly(x, 2, raw=True)"])
@pytest.mark.parametrize("row_count", [600, 140_000])
def test_fit_by_equals_separate_fits(formula, options, row_count):
    data = build_store_panel(row_count, 4)
    table = bh.fit_by(formula, data, by="store", **options)
    assert table.columns == ["store", "term", "estimate", "se", "t", "p", "n", "r2", "reason"]
    assert table["store"].unique(maintain_order=True).to_list() == [0, 1, 2, 3]
    for (store,), group_rows in table.group_by("store"):
        fit = bh.fit(formula, data.filter(store=store), **options)
        assert group_rows["term"].to_list() == list(fit.coef)
        columns = ["estimate", "se", "t", "p"]
        assert_allclose(group_rows.select(columns), fit.table().select(columns), rtol=1e-8, atol=1e-290)
        assert (group_rows["n"][0], group_rows["r2"][0]) == (fit.n, pytest.approx(fit.r2, rel=1e-10))


def test_degenerate_groups_get_a_reason_and_affect_no_other():
    data = {
        "s": ["valid"] * 4 + ["small"] + ["flat"] * 3 + ["exact"] * 2 + ["line"] * 3 + ["missing"],
        "x": [1, 2, 3, 4, 1, 0.1, 0.1, 0.1, 1, 2, 1, 2, 3, None],
        "y": [1, 3, 2, 4, 1, 1, 2, 3, 5, 7, 0.1, 0.2, 0.3, 1],
    }
    with pytest.warns(bh.BetahatWarning, match="Dropped 1 row"), pytest.warns(bh.BetahatWarning, match="collinear"):
        slopes = bh.fit_by("y ~ x", data, by="s").filter(term="x")
    assert dict(slopes.select("s", "reason").rows()) == {
        "exact": "no residual degrees of freedom",
        "flat": "collinear columns",
        "line": "perfect fit",
        "small": "too few rows for the coefficients",
        "valid": None,
        "missing": "no usable rows",
    }
    assert_allclose(slopes["estimate"], [2, np.nan, 0.1, np.nan, 0.8, np.nan])
    assert slopes["p"].is_nan().to_list() == [True, True, True, True, False, True]


def test_a_level_that_one_group_lacks():
    data = build_store_panel(300, 2).filter((pl.col("store") == 0) | (pl.col("g") != "c"))
    with pytest.warns(bh.BetahatWarning, match="no rows at this level in 1 group"):
        second = bh.fit_by("y ~ g + x", data, by="store").filter(store=1)
    separate_fit = bh.fit("y ~ g + x", data.filter(store=1))
    assert_allclose(second["se"], np.insert(separate_fit.se, 2, np.nan))


def test_several_by_columns_keep_their_types():
    data = build_store_panel(900, 2).with_columns(day=pl.date(2024, 1, 1 + pl.col("store")))
    table = bh.fit_by("y ~ x", data, by=["day", "g"])
    assert table.select("day", "g").rows()[::2] == [(date(2024, 1, day), g) for day in (1, 2) for g in "abc"]
    assert_allclose(table["estimate"][-2:], np.asarray(bh.fit("y ~ x", data.filter(store=1, g="c")).coef))


def test_many_groups_in_batches():
    data = build_store_panel(400_000, 20_000).filter(pl.len().over("store") > 3)
    table = bh.fit_by("y ~ x", data, by="store").filter(term="x")
    slopes = data.group_by("store").agg(slope=pl.cov("x", "y") / pl.var("x")).sort("store")
    assert_allclose(table["estimate"], slopes["slope"], rtol=1e-8)


def assert_group_equals_fit(group_rows, fit):
    """Terms that the separate fit lacks must be NaN."""
    group_rows = group_rows.with_columns(pl.col("term").str.replace(r" \(baseline .*", ""))
    is_fitted, columns = pl.col("term").is_in(list(fit.coef)), ["estimate", "se", "t", "p"]
    assert_allclose(group_rows.filter(is_fitted).select(columns), fit.table().select(columns), rtol=1e-8)
    assert group_rows.filter(~is_fitted)["estimate"].is_nan().all()
    assert (group_rows["n"][0], group_rows["r2"][0]) == (fit.n, pytest.approx(fit.r2, rel=1e-10))


@pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + t | month", {}),
        ("y ~ x | month + g", {"weights": "w", "freq": "k", "vcov": "HC1"}),
        ("y ~ x | month[z] + store", {"vcov": "cluster:month", "subset": "k < 3"}),
        ("y ~ x + g", {"vcov": "HC3", "weights": "w"}),
        ("y ~ . - t", {"vcov": "CR2:month"}),
        ("y ~ poly(x, 2, raw=True)", {"vcov": "HAC:2"}),
        ("y ~ lag(x)", {"vcov": "DK:2", "entity": "store", "time": "period"}),
        ("y ~ z", {"vcov": "DK:2", "time": "period", "subset": "k < 3"}),
        ("y ~ g | month | x ~ z", {"vcov": "HC1"}),
    ],
)
def test_absorbed_effects_instruments_and_covariances_equal_separate_fits(formula, options):
    data = build_store_panel(600, 4)
    data[7, "x"], data[8, "store"] = None, None
    data = data.with_columns(period=pl.int_range(pl.len()).over("store"))
    table = bh.fit_by(formula, data, by="store", **options)
    assert table["store"].unique(maintain_order=True).to_list() == [0, 1, 2, 3]
    for (store,), group_rows in table.group_by("store"):
        rows = data.filter(store=store).drop(["store"] if "." in formula else [])
        assert_group_equals_fit(group_rows, bh.fit(formula, rows, **options))


@pytest.mark.parametrize("vcov", ["classical", "HC1"])
@pytest.mark.parametrize(
    ("formula", "renamed_terms"),
    [
        ("y ~ g + x + C(k)", ["Intercept", "g[b]", "g[c]"]),
        ("y ~ g * x + z", ["Intercept", "g[b]", "g[c]", "x", "g[b]:x", "g[c]:x"]),
        ("y ~ 0 + C(k) + g", ["C(k)[1]", "C(k)[2]", "C(k)[3]", "g[b]", "g[c]"]),
        ("y ~ C(k) * g", None),
        ("y ~ g * poly(x, 2, raw=True)", None),
    ],
)
def test_a_group_without_the_baseline_has_its_own(formula, renamed_terms, vcov):
    data = build_store_panel(600, 2).filter((pl.col("store") == 0) | (pl.col("g") != "a"))
    with pytest.warns(bh.BetahatWarning, match="own baseline in 1 group"):
        table = bh.fit_by(formula, data, by="store", vcov=vcov)
    names = table.filter(store=0)["term"].to_list()
    expected = [f"{name} (baseline g[b])" if name in (renamed_terms or names) else name for name in names]
    assert table.filter(store=1)["term"].to_list() == expected
    for (store,), group_rows in table.group_by("store"):
        assert_group_equals_fit(group_rows, bh.fit(formula, data.filter(store=store), vcov=vcov))


@pytest.mark.parametrize("vcov", ["classical", "HC1"])
def test_a_group_without_the_requested_baseline(vcov):
    data = build_store_panel(300, 2).filter((pl.col("store") == 0) | (pl.col("g") != "c"))
    with pytest.warns(bh.BetahatWarning, match="own baseline"):
        row = bh.fit_by("y ~ C(g, ref='c')", data, by="store", vcov=vcov).row(-1, named=True)
    assert row["term"] == "C(g, ref='c')[b] (baseline C(g, ref='c')[a])"
    assert row["estimate"] == pytest.approx(bh.fit("y ~ g", data.filter(store=1)).coef["g[b]"])
    for formula in ("y ~ i(g, ref='c')", "y ~ C(g, Sum)"):
        with pytest.warns(bh.BetahatWarning, match="NaN"):
            table = bh.fit_by(formula, data, by="store", vcov=vcov)
        assert table["estimate"].is_nan().to_list() == [False] * 3 + [True] * 3


@pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
def test_the_covariance_changes_no_estimate_or_reason():
    data = {
        "s": ["valid"] * 4 + ["small"] + ["flat"] * 3 + ["exact"] * 2 + ["line"] * 3 + ["missing"],
        "x": [1, 2, 3, 4, 1, 0.1, 0.1, 0.1, 1, 2, 1, 2, 3, None],
        "y": [1, 3, 2, 4, 1, 1, 2, 3, 5, 7, 0.1, 0.2, 0.3, 1],
    }
    tables = (bh.fit_by("y ~ x", data, by="s", vcov=vcov).drop("se", "t", "p") for vcov in ("classical", "HC1"))
    assert_frame_equal(*tables)


@pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
def test_a_failure_in_one_group_affects_no_other(tmp_path):
    data = build_store_panel(300, 3).with_columns(
        month=pl.when(store=0).then(0).otherwise("month"), z=pl.when(store=1).then("month").otherwise("z")
    )
    data.write_parquet(tmp_path / "data.parquet")
    table = bh.fit_by("y ~ x + z | month", tmp_path / "data.parquet", by="store", vcov="cluster:month")
    assert "cluster" in table["reason"][0]
    assert table["reason"][2:].to_list() == [None, "collinear columns", None, None]
    assert table["estimate"].is_nan().arg_true().to_list() == [3]
    with pytest.raises(bh.BetahatError, match="cluster"):
        bh.fit_by("y ~ x", data, by="store", vcov="cluster:store")


@pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
@pytest.mark.parametrize(
    "formula",
    ["y ~ bins(z, 6)", "y ~ x + bins(month, edges=[0, 2, 5])", "y ~ bs(z, df=4) + g", "y ~ C(month, min_count=100)"],
)
def test_groups_share_fitted_state_under_any_covariance(formula):
    data = build_store_panel(600, 5).filter((pl.col("store") != 1) | pl.col("month").is_between(2, 4))
    data[list(range(0, 80, 2)), "x"], data[list(range(0, 80, 3)), "g"], data[5, "store"] = None, None, None
    tables = (bh.fit_by(formula, data, by="store", missing="impute", vcov=vcov) for vcov in ("classical", "HC1"))
    assert_frame_equal(*(table.drop("se", "t", "p", "reason") for table in tables))


def test_a_penalised_term_is_rejected():
    with pytest.raises(bh.BetahatError, match="penalised"):
        bh.fit_by("y ~ s(x)", build_store_panel(100, 2), by="store")
