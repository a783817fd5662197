"""Effects, adjusted means, contrasts and slopes, against R's recorded answers and differences of predictions."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from support.fits import detach_rows, ignore_warnings

import betahat as bh

pytestmark = ignore_warnings

RECORDED = json.loads(Path(__file__).with_name("marginal_effects_r.json").read_text())
ROWS = pl.DataFrame(RECORDED["rows"], strict=False)
COMPLETE = ROWS.drop_nulls()


@pytest.fixture(params=RECORDED["cases"], ids=lambda case: case["formula"])
def case(request):
    return request.param


def fit_case(case):
    vcov = bh.Cluster("firm") if case["vcov"] == "cluster" else case["vcov"]
    return bh.fit(case["formula"], ROWS, weights=case["weights"], vcov=vcov)


def assert_matches_r(table, expected):
    expected = np.array(expected)
    assert_allclose(table["estimate"], expected[:, 0], rtol=1e-8)
    assert_allclose(table["se"], expected[:, 1], rtol=1e-6)
    assert_allclose(table["p", "lower", "upper"], expected[:, 2:], rtol=1e-6, atol=1e-6)


def assert_same_numbers(first, second):
    assert_allclose(*(table.select(pl.selectors.float()) for table in (first, second)), rtol=1e-7, atol=1e-10)


def get_effects(fit, column="effect"):
    return dict(fit.effects()["term", column].rows())


def predict_at(fit, rows, **values):
    return fit.predict(rows.with_columns(**{name: pl.lit(value) for name, value in values.items()}))


# Against R


def test_means_match_emmeans(case):
    fit = fit_case(case)
    assert_matches_r(fit.estimate_means("g"), case["means"])
    means = fit.estimate_means("g", by="h")
    assert_matches_r(means, case["means_by"])
    assert means.columns == ["g", "h", "estimate", "se", "t", "p", "lower", "upper"]
    assert means["g", "h"].rows() == [(g, h) for h in "uv" for g in "abc"]


@pytest.mark.parametrize("adjust", ["tukey", "holm", "none"])
def test_contrasts_match_emmeans(case, adjust):
    contrasts = fit_case(case).estimate_contrasts("g", by="h", adjust=adjust)
    assert_matches_r(contrasts, case["contrasts"][adjust])
    assert contrasts["contrast", "h"].rows() == [(pair, h) for h in "uv" for pair in ("b - a", "c - a", "c - b")]


def test_slopes_match_marginaleffects(case):
    fit = fit_case(case)
    assert_matches_r(fit.estimate_slopes("x"), case["slopes"])
    assert_matches_r(fit.estimate_slopes("x", by="g"), case["slopes_by"])
    assert_matches_r(fit.estimate_slopes("x", at={"z": [-1, 2]}), case["slopes_at"])
    assert_matches_r(fit.estimate_slopes("g"), case["effects"]["g"])


def test_effects_match_marginaleffects(case):
    effects = {term: numbers for term, *numbers in fit_case(case).effects()["term", "effect", "lower", "upper"].rows()}
    expected = np.concatenate([case["effects"][name] for name in "gdz"])
    actual = np.array([effects[term] for term in ("g[b]", "g[c]", "d", "z")])
    assert_allclose(actual[:, 0], expected[:, 0], rtol=1e-8)
    assert_allclose(actual[:, 1:], expected[:, 3:], atol=1e-6)


# Means, contrasts and slopes


@pytest.mark.parametrize("absorbed", ["firm", "firm + h"])
def test_absorbed_levels_act_as_dummies(absorbed):
    first, second = (bh.fit(f"y ~ g * x + z {sign} {absorbed}", ROWS, weights="w") for sign in "|+")
    for method, name in (("estimate_means", "g"), ("estimate_contrasts", "g"), ("estimate_slopes", "x")):
        assert_same_numbers(getattr(first, method)(name), getattr(second, method)(name))
    assert_same_numbers(first.estimate_slopes("x", by="firm"), second.estimate_slopes("x", by="firm"))
    with pytest.warns(bh.BetahatWarning, match="Absorbed levels have no errors"):
        assert first.with_vcov("HC1").estimate_means("g")["se"].is_nan().all()


def test_counts_act_as_repeated_rows():
    rows = COMPLETE.with_columns(count=pl.col("w").ceil().cast(int))
    frequency_fit = bh.fit("y ~ g * ns(x, df=2) + z * log(w)", rows, freq="count")
    repeated = bh.fit(frequency_fit.formula, rows[np.repeat(np.arange(len(rows)), rows["count"])])
    for call in (bh.Fit.effects, lambda fit: fit.estimate_means("g"), lambda fit: fit.estimate_slopes("x", by="h")):
        assert_same_numbers(call(frequency_fit), call(repeated))


def test_partitions_give_the_same_numbers():
    dask_frame = pytest.importorskip("dask.dataframe").from_pandas(ROWS.to_pandas(), npartitions=3)
    fits = [bh.fit("y ~ g * ns(x, df=2) + z:d", rows, weights="w") for rows in (ROWS, dask_frame)]
    for call in (bh.Fit.effects, lambda fit: fit.estimate_means("g"), lambda fit: fit.estimate_slopes("x", by="h")):
        assert_same_numbers(*map(call, fits))


@pytest.mark.parametrize("formula", ["y ~ g * h * x + z + I(z**2)", "y ~ g * center(x) + h + poly(z, 2) | firm"])
def test_sums_replace_rows(formula):
    fit = bh.fit(formula, ROWS)
    loaded = detach_rows(fit)
    from_rows = bh.fit(formula, ROWS.with_columns(one=1), weights="one")
    for call in (
        lambda fit: fit.estimate_means("g", by="h"),
        lambda fit: fit.estimate_contrasts("h"),
        lambda fit: fit.estimate_slopes("x", by="g"),
        lambda fit: fit.estimate_slopes("z"),
        lambda fit: fit.effects().filter(~pl.col("term").str.starts_with("z")),
    ):
        assert_same_numbers(call(loaded), call(from_rows))


def test_loaded_fit_asks_for_rows_that_it_needs():
    fit = bh.fit("y ~ g * log(x)", ROWS, weights="w")
    loaded = detach_rows(fit)
    with pytest.raises(bh.BetahatError, match="data="):
        loaded.estimate_slopes("x")
    assert_same_numbers(loaded.estimate_slopes("x", data=ROWS), fit.estimate_slopes("x"))
    assert_same_numbers(loaded.effects(data=ROWS), fit.effects())
    assert "weighted average over g" in get_effects(loaded, "text")["log(x)"]


@pytest.mark.parametrize(
    "right",
    [
        "I(z / x - x * z) + exp(-x) + log2(x):log10(x + 1)",
        "sin(x):g + cos(2 * x) + abs(x - 2.005) + log1p(x) + I(2**x)",
        "bs(sqrt(x), df=5) + scale(x):z",
        "rbf(x, z, 2) + I(x > 2.005) + I(1.505 < x < 3.005) + I(x**-1.5)",
    ],
)
def test_slopes_are_limits_of_differences(right):
    fit = bh.fit(f"y ~ {right}", COMPLETE)
    upper, lower = (fit.predict(COMPLETE.with_columns(pl.col("x") + step)) for step in (1e-5, -1e-5))
    slopes = COMPLETE.with_columns(slope=(upper - lower) / 2e-5).group_by("d").agg(pl.mean("slope")).sort("d")
    assert_allclose(fit.estimate_slopes("x", by="d")["d", "estimate"], slopes, rtol=1e-6)


def test_means_with_aliased_columns():
    rows = COMPLETE.filter((pl.col("g") != "c") | (pl.col("h") != "v")).with_columns(double=2 * pl.col("x") + 0.1)
    means = bh.fit("y ~ g * h + x + double", rows).estimate_means("g", by="h")
    assert means["estimate"].is_nan().to_list() == [False] * 5 + [True]
    assert_same_numbers(means, bh.fit("y ~ g * h + x", rows).estimate_means("g", by="h"))


def test_codes_in_a_file(tmp_path):
    rows = COMPLETE.with_columns(dose=pl.col("w").ceil() / 2)
    rows.write_csv(tmp_path / "rows.csv")
    fits = [bh.fit("y ~ C(dose) * x + I(dose * z)", data) for data in (rows, tmp_path / "rows.csv")]
    fits += [bh.fit("y ~ C(dose) * x", data) for data in (rows, tmp_path / "rows.csv")]
    for call in (lambda fit: fit.estimate_means("dose"), lambda fit: fit.estimate_slopes("x", "d", {"dose": [1, 1.5]})):
        tables = [call(fit).drop("dose") for fit in fits]
        assert_same_numbers(*tables[:2])
        assert_same_numbers(*tables[2:])


def test_ridge_means_are_predictions():
    fit = bh.fit("y ~ g * x", COMPLETE, ridge=5)
    means = fit.estimate_means("g")
    assert_allclose(means["estimate"], fit.predict({"g": list("abc"), "x": [COMPLETE["x"].mean()] * 3}))
    assert means["se"].is_nan().all()


def test_key_columns():
    fit = bh.fit("y ~ C(t) * x + d", ROWS.with_columns(t=pl.col("w").ceil().cast(int)))
    assert fit.estimate_means("t", by="d")["t_key", "d"].rows() == [(t, d) for d in (0, 1) for t in (1, 2, 3)]
    assert fit.estimate_contrasts("d")["contrast", "estimate"].row(0) == ("1 - 0", approx(fit.coef["d"]))
    assert fit.estimate_slopes("x", at={"t": 1})["term", "t_key", "estimate"].row(0) == ("x", 1, approx(fit.coef["x"]))


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("estimate_means", ["x"], "not a categorical"),
        ("estimate_means", ["gg"], "not a predictor"),
        ("estimate_means", ["firm"], "absorbed"),
        ("estimate_means", ["g", "g"], "repeats"),
        ("estimate_contrasts", ["g", None, "sidak"], "adjust"),
        ("estimate_slopes", ["z"], "jumps"),
        ("estimate_slopes", ["x", 3], "by must be"),
        ("estimate_slopes", ["x", "absent"], "no column"),
        ("estimate_slopes", ["x", None, 3], "at must map"),
        ("estimate_slopes", ["x", None, {"g": "q"}], "no level"),
        ("estimate_slopes", ["x", None, {"x": "q"}], "needs number"),
    ],
)
def test_bad_arguments(method, arguments, message):
    with pytest.raises(bh.BetahatError, match=message):
        getattr(bh.fit("y ~ g * x + I(z > 0) | firm", ROWS), method)(*arguments)


# Effects


@pytest.mark.parametrize("has_rows", [True, False])
def test_empty_level_combination_averages_over_the_other_rows(has_rows):
    rows = COMPLETE.filter((pl.col("g") != "a") | (pl.col("firm") != "k"))
    fit = bh.fit("y ~ g * firm", rows)
    effects = (fit if has_rows else detach_rows(fit)).effects().filter(term="g[b]")
    firms_with_both_levels = rows.filter(
        pl.col("g").eq("a").any().over("firm") & pl.col("g").eq("b").any().over("firm")
    )
    assert effects["effect"][0] == approx(
        np.mean(predict_at(fit, firms_with_both_levels, g="b") - predict_at(fit, firms_with_both_levels, g="a"))
    )
    assert f"only the {100 * len(firms_with_both_levels) / len(rows):.3g}% of rows" in effects["text"][0]


def test_difference_in_differences():
    fit = bh.fit("y ~ d * C(g, contrast='sum') * x", COMPLETE)
    group_means = {(d, g): predict_at(fit, COMPLETE, d=d, g=g).mean() for d in (0, 1) for g in "ac"}
    row = fit.effects().filter(term="d:C(g, contrast='sum')[c]")
    assert row["effect"][0] == approx(
        group_means[1, "c"] - group_means[0, "c"] - group_means[1, "a"] + group_means[0, "a"]
    )
    assert "difference in differences" in row["text"][0]
    assert "against 0" in get_effects(detach_rows(fit), "text")["d"]


def test_difference_in_differences_without_main_effects():
    fit = bh.fit("y ~ d:late | firm", COMPLETE.with_columns(late=pl.col("z").gt(0).cast(int)))
    assert get_effects(fit)["d:late"] == approx(fit.coef["d:late"])


def test_steps_are_within_the_data():
    rows = COMPLETE.with_columns(rate=pl.col("z") / 100, year=2000 + pl.col("w"))
    fit = bh.fit("y ~ rate + log(year)", rows)
    assert_allclose(fit.effects()["effect"], [0.01 * fit.coef["rate"], np.log(1.001) * fit.coef["log(year)"]])
    assert "for each 0.01 units more, 90% confidence interval" in fit.effects(0.9)["text"][0]
    assert "for each 0.1% more" in fit.effects()["text"][1]


def test_curve_is_cut_at_quartiles():
    fit = bh.fit("y ~ poly(x, 3)", COMPLETE)
    ends = np.array(fit.effects()["term"].str.extract_all(r"[\d.]+").cast(pl.List(float)).to_list())
    assert_allclose([*ends[:, 0], ends[-1, 1]], np.quantile(COMPLETE["x"].to_numpy(), np.linspace(0, 1, 5)), atol=0.02)
    assert detach_rows(fit).effects()["effect"].is_finite().to_list() == [True] * 4


def test_dates_print_as_dates():
    dates = np.datetime64("2020-01-01") + np.arange(101)
    fit = bh.fit("y ~ poly(date, 2)", {"date": dates, "y": np.arange(101.0) ** 2})
    assert fit.effects()["term", "effect"].row(0) == ("date[2020-01-01 to 2020-01-26]", approx(625))
    slope = fit.estimate_slopes("date", at={"date": "2020-01-11"})
    assert slope["date", "estimate"].row(0) == ("2020-01-11", approx(20))


def test_jumps_and_periodic_terms_are_named():
    fit = bh.fit("y ~ x * I(x > 2) + z + sin(z) + cos(z)", ROWS)
    effects, texts = get_effects(fit), get_effects(fit, "text")
    assert effects["I(x > 2)"] == approx(np.diff(fit.predict({"x": [2, 2 + 1e-9], "z": [0, 0]}))[0])
    assert texts["I(x > 2)"].startswith("jump at x = 2") and "apart from the jump" in texts["x"]
    assert effects["z"] == approx(fit.coef["z"]) and "apart from the periodic part" in texts["z"]
    assert "periodic in sin(z)" in texts["z[periodic]"]


def test_interval_indicator_is_named_as_a_jump():
    assert "jumps in I(2 < x < 3)" in bh.fit("y ~ x + I(2 < x < 3)", ROWS).effects()["text"][0]


def test_unit_of_shifted_logarithm():
    assert bh.fit("log(x + 1) ~ z", ROWS).effects()["unit"][0] == "% of x + 1"
