from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import betahat as bh

RNG = np.random.default_rng(0)
DATA = pl.DataFrame(
    {"d": pl.date_range(date(2019, 1, 1), date(2021, 12, 31), eager=True), "x": RNG.normal(size=1096)}
).with_columns(y=pl.Series(RNG.normal(size=1096)) + pl.col("x") + pl.col("d").dt.month())


@pytest.mark.parametrize("field", ["year", "quarter", "month", "weekday", "hour"])
def test_field_matches_polars_on_both_sides_of_1970(field):
    hours = RNG.integers(0, 900_000, 300).tolist()
    data = pl.DataFrame({"d": [datetime(1930, 1, 1) + timedelta(hours=hour) for hour in hours], "y": 1.0})
    assert bh.design(f"y ~ 0 + I({field}(d))", data).X[:, 0].tolist() == getattr(data["d"].dt, field)().to_list()


def test_dates_from_text_files_and_saved_models_agree(tmp_path):
    formula = "y ~ year(d) + weekday(d) + I(d >= '2020-03-01') + I(d in ['2020-01-01', '2020-12-25']) | month(d)"
    fit = bh.fit(formula, DATA)
    DATA.write_csv(tmp_path / "data.csv")
    fit.save(tmp_path / "model.json")
    for data in (DATA.with_columns(pl.col("d").cast(str)), tmp_path / "data.csv"):
        assert_allclose(bh.fit(formula, data).fitted(), bh.load(tmp_path / "model.json").predict(DATA))
    assert not fit.aliased
    assert not any("1970" in note for note in bh.fit("y ~ month(d)", DATA).notes)


@pytest.mark.parametrize("terms", ["month(x)", "I(x > '2020-01-01')"])
def test_number_is_not_read_as_a_date(terms):
    with pytest.raises(bh.BetahatError, match="'x' is used as a date, but it holds numbers"):
        bh.fit(f"y ~ {terms}", DATA)


def test_bins_of_dates_are_named_by_their_first_date(tmp_path):
    fit = bh.fit("y ~ bins(d, 2)", DATA)
    assert list(fit.coef)[1] == "bins(d, 2)[2020-07-02 and up]"
    typed = bh.fit("y ~ bins(d, edges=['2020-07-02'])", DATA)
    assert_allclose(typed.fitted(), fit.fitted())
    fit.save(tmp_path / "model.json")
    assert bh.load(tmp_path / "model.json").coef == fit.coef


def test_warning_prints_dates():
    with pytest.warns(bh.BetahatWarning, match="training range of 2019-01-01 to 2021-12-31"):
        bh.fit("y ~ d", DATA).predict({"d": [date(2030, 1, 1)]})


def test_fourier_aliases_the_sine_that_is_zero_on_every_day():
    with pytest.warns(bh.BetahatWarning):
        assert bh.fit("y ~ fourier(d, 4, 2)", DATA).aliased == ("fourier(d, 4, 2)[3]",)


@pytest.mark.parametrize(
    "terms",
    ["asinh(x)", "pmin(x, 0.5) + pmax(x, -1)", "ifelse(x > 0, log(x + 1), x^2)", "I(x %% 2)", "fourier(x, 0.7, 2)"],
)
def test_slope_matches_finite_difference(terms):
    fit = bh.fit(f"y ~ {terms}", DATA)
    upper, lower = (fit.predict(DATA.with_columns(pl.col("x") + step)) for step in (1e-7, -1e-7))
    assert_allclose(fit.estimate_slopes("x")["estimate"][0], np.mean(upper - lower) / 2e-7, rtol=1e-5)


@pytest.mark.parametrize(("terms", "name"), [("year(d) + month(d)", "d"), ("ifelse(x > 0, 2, 1)", "x")])
def test_step_function_has_no_slope(terms, name):
    with pytest.raises(bh.BetahatError, match="only through jumps"):
        bh.fit(f"y ~ {terms}", DATA).estimate_slopes(name)


def test_effects_separate_trend_season_and_jump():
    fit = bh.fit("y ~ d + weekday(d) + fourier(d) + I(d >= '2020-03-01')", DATA)
    effects = {row["term"]: row for row in fit.effects().to_dicts()}
    for term in ("d", "weekday(d)[7]", "I(d >= '2020-03-01')"):
        assert_allclose(effects[term]["effect"], fit.coef[term])
    assert "jump at d = 2020-03-01" in effects["I(d >= '2020-03-01')"]["text"]
    assert "periodic in fourier(d)" in effects["d[periodic]"]["text"]


def test_means_of_one_season_average_over_the_other():
    fit = bh.fit("y ~ d + month(d) + weekday(d)", DATA)
    weekday_mean = sum(fit.coef[f"weekday(d)[{day}]"] for day in range(2, 8)) / 7
    january = fit.coef["Intercept"] + fit.coef["d"] * DATA["d"].cast(int).mean() + weekday_mean
    assert_allclose(fit.estimate_means("month(d)")["estimate"][:2], [january, january + fit.coef["month(d)[2]"]])


def test_column_with_masked_missing_values_is_held_at_its_observed_mean():
    data = DATA.with_columns(x=pl.when(pl.col("x") > -1).then("x"))
    fit = bh.fit("y ~ quarter(d) + ifelse(is.na(x), 0, x) + is.na(x)", data)
    expected = fit.predict({"d": [date(2020, 1, 1)], "x": [data["x"].mean()]})
    assert_allclose(fit.estimate_means("quarter(d)")["estimate"][0], expected[0])
    assert f"x = {data['x'].mean():.4g}" in fit.plot("fit", by="d").to_json()
