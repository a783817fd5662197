"""Lags, subsets and i(), against fixest and against columns that Polars computes."""

import json
import pickle
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal

import betahat as bh
from betahat.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")

RECORDED = json.loads(Path(__file__).with_name("lags.json").read_text())
PANEL = pl.DataFrame(RECORDED["panel"], strict=False)
KEYS = {"entity": "firm", "time": "year"}
EVENT_STUDY = "y ~ x + i(period, treated, ref=-1) | firm + year"


def join_lag(table, name, expression, steps=1):
    shifted = table.select("firm", pl.col("year") + steps, expression.alias(name))
    return table.join(shifted, on=["firm", "year"], how="left", maintain_order="left")


def assert_same_fit(actual, expected):
    assert actual.n == expected.n
    assert_allclose(np.asarray(actual.coef), np.asarray(expected.coef), rtol=1e-9)


@pytest.fixture(params=["frame", "csv", "parquet", "query", "frames", "dask"])
def table(request, tmp_path, monkeypatch):
    monkeypatch.setattr("betahat.execution.scan._CHUNK_ROWS", 64)
    if request.param in ("csv", "parquet"):
        path = tmp_path / f"panel.{request.param}"
        getattr(PANEL, f"write_{request.param}")(path)
        return path
    if request.param == "dask":
        return dd.from_pandas(PANEL.to_pandas(), npartitions=3)
    return {"frame": PANEL, "query": PANEL.lazy(), "frames": [PANEL[:90], PANEL[90:]]}[request.param]


def test_fits_match_fixest(table):
    for expected in RECORDED["fits"]:
        fit = bh.fit(expected["formula"], table, weights="w", subset=expected["subset"], vcov="cluster:firm", **KEYS)
        assert fit.n == expected["n"]
        assert_allclose(np.asarray(fit.coef), expected["coef"], rtol=1e-8)
        assert_allclose(np.asarray(fit.se), expected["se"], rtol=1e-6)


def test_nested_shifts_and_predictions_match_joined_columns(table):
    joined = join_lag(join_lag(PANEL, "a", pl.col("x").log()), "b", pl.col("x").log(), 2)
    joined = join_lag(joined, "c", pl.col("period"), -1)
    expected = bh.fit("y ~ I(a - b) + bs(a, df=4) + C(c)", joined)
    formula = "y ~ lag(diff(log(x))) + bs(lag(log(x)), df=4) + C(lead(period))"
    fit = pickle.loads(pickle.dumps(bh.fit(formula, table, **KEYS)))
    assert_same_fit(fit, expected)
    assert_allclose(np.asarray(fit.predict(table)), expected.predict(joined), rtol=1e-9)


@pytest.mark.parametrize(
    "time",
    [
        pl.col("year") ** 2,
        pl.date("year", 1, 1),
        pl.format("{}Q1", "year"),
        pl.format("w{}", pl.col("year") - 2000).cast(pl.Enum([f"w{index}" for index in range(1, 11)])),
    ],
)
def test_steps_follow_the_distinct_times_in_any_row_order(time):
    other = PANEL.with_columns(year=time, firm=pl.format("f{}", "firm")).reverse()
    assert_same_fit(bh.fit("y ~ lag(x)", other, **KEYS), bh.fit("y ~ a", join_lag(PANEL, "a", pl.col("x"))))


def test_series_lags_text_and_predicts_from_stated_lags():
    series = {"t": [3, 1, 2, 4, 5, None], "y": [5.0, 1, 2, 3, 7, 9], "g": list("babaab")}
    assert dict(bh.fit("y ~ lag(g)", series, time="t").coef) == pytest.approx({"Intercept": 4.5, "lag(g)[b]": -0.5})
    fit = bh.fit("y ~ lag(y)", series, time="t")
    assert fit.predict({"lag(y)": [2.0]}) == pytest.approx([fit.coef["Intercept"] + 2 * fit.coef["lag(y)"]])


def test_dot_excludes_keys_and_a_differenced_response():
    assert list(bh.fit("diff(y) ~ .", PANEL.select("y", "x", "firm", "year"), **KEYS).coef) == ["Intercept", "x"]


def test_subset_equals_filtered_rows(table, tmp_path):
    is_selected = (PANEL["year"] > 2003).to_numpy()
    fit = bh.fit("y ~ bs(x, df=4) + C(year)", table, subset="year > 2003")
    expected = bh.fit("y ~ bs(x, df=4) + C(year)", PANEL.filter(is_selected))
    assert_same_fit(fit, expected)
    assert np.isnan(fit.residuals()[~is_selected]).all()
    assert_allclose(fit.residuals()[is_selected], expected.residuals(), atol=1e-10)
    fit.save(tmp_path / "model.json")
    loaded = bh.load(tmp_path / "model.json")
    assert (loaded.n_dropped, loaded.n_excluded) == (expected.n_dropped, (~is_selected).sum())


def test_subset_ignores_invalid_values_in_excluded_rows():
    rows = {"y": [1.0, 2, 4, None, 3], "x": [1.0, 2, 3, -1, 0], "w": [1, 1, 2, -1, 0], "use": [True] * 3 + [False] * 2}
    fit = bh.fit("y ~ log(x)", rows, weights="w", subset="use", missing="raise")
    assert (fit.n, fit.n_dropped, fit.n_excluded) == (3, 0, 2)


def test_unknown_condition_counts_as_missing():
    fit = bh.fit("w ~ year", PANEL, subset="x > 1")
    assert (fit.n_dropped, fit.n_excluded) == (PANEL["x"].null_count(), (PANEL["x"] <= 1).sum())


def test_condition_with_logic_and_dates_keeps_rows_that_it_decides(table):
    fit = bh.fit("w ~ year", table, subset="x > 1 | firm %in% c(1, 2, 3, 4, 5, 6, 7, 8, 9)")
    assert_same_fit(fit, bh.fit("w ~ year", PANEL.filter((pl.col("x") > 1) | (pl.col("firm") < 10))))
    assert np.isfinite(fit.residuals()).sum() == fit.n
    dated = PANEL.with_columns(day=pl.date("year", 6, 1))
    assert bh.fit("w ~ firm", dated, subset="day > '2004-01-01'").n == (PANEL["year"] >= 2004).sum()


def test_subset_in_large_fit_update_groups_and_comparison():
    large = pl.concat([PANEL] * 300)
    assert_same_fit(bh.fit("y ~ x", large, subset="x > 1"), bh.fit("y ~ x", large.filter(pl.col("x") > 1)))
    selected, subset = PANEL.filter(pl.col("year") > 2003), "year > 2003"
    fit = bh.fit("y ~ x", PANEL[:100], subset=subset).update(PANEL[100:])
    assert_same_fit(fit, bh.fit("y ~ x", selected))
    grouped = bh.fit_by("y ~ x", PANEL, "year", subset=subset)
    assert_allclose(grouped["estimate"], bh.fit_by("y ~ x", selected, "year")["estimate"])
    formulas = ["y ~ x", "y ~ x + year"]
    expected = bh.compare(formulas, selected, folds=3, groups="firm")
    assert_allclose(bh.compare(formulas, PANEL, folds=3, groups="firm", subset=subset)["rmse"], expected["rmse"])
    assert bh.compare([fit])["n"][0] == fit.n


def test_lags_in_subset_groups_and_comparison():
    joined = join_lag(PANEL, "a", pl.col("x"))
    assert_same_fit(bh.fit("y ~ x", PANEL, subset="lag(x) > 1", **KEYS), bh.fit("y ~ x", joined, subset="a > 1"))
    grouped = bh.fit_by("y ~ lag(x)", PANEL, "treated", **KEYS)
    assert_allclose(grouped["estimate"], bh.fit_by("y ~ a", joined, "treated")["estimate"])
    compared = bh.compare(["y ~ lag(x)"], PANEL, folds=3, **KEYS)
    assert_allclose(compared["rmse"], bh.compare(["y ~ a"], joined, folds=3, time="year")["rmse"])
    fit = bh.fit("y ~ lag(x)", PANEL, **KEYS)
    assert bh.compare([fit, "y ~ x"])["n"][0] == len(joined.drop_nulls(["y", "x", "a"]))


def test_command_fits_and_predicts_lags(tmp_path):
    data, model, output = (str(tmp_path / name) for name in ("panel.csv", "model.json", "output.csv"))
    PANEL.write_csv(data)
    flags = ["--entity", "firm", "--time", "year", "--subset", "year > 2003", "--save", model]
    for arguments in (["fit", data, "y ~ lag(x)", *flags], ["predict", model, data, "-o", output]):
        assert CliRunner().invoke(main, arguments).exit_code == 0
    expected = bh.fit("y ~ lag(x)", PANEL, subset="year > 2003", **KEYS).predict(PANEL)
    assert_allclose(pl.read_csv(output)["prediction"].to_numpy(), expected)


def test_indicator_keeps_its_reference_out_of_every_coding():
    periods = [period for period in range(-5, 5) if period != -1]
    table = PANEL.with_columns(pl.col("treated") == 1)
    fit = bh.fit("y ~ i(period, treated, -1)", table)
    assert list(fit.coef)[1:] == [f"period[{period}]:treated" for period in periods]
    assert list(bh.fit(fit.formula, table, ridge=1).coef) == list(fit.coef)
    assert fit.anova(kind=3).filter(term="period:treated")["f"][0] == pytest.approx(fit.f)


def test_event_study_plot_has_the_reference_at_zero():
    fit = bh.fit(EVENT_STUDY, PANEL)
    estimates, reference = fit.plot("coef", terms="period:treated").data
    assert (list(reference.x), list(reference.y)) == ([-1], [0])
    assert_array_equal(estimates.y, [fit.coef[f"period[{period:.0f}]:treated"] for period in estimates.x])
    assert list(fit.plot("coef", terms=["x"]).data[0].x) == [fit.coef["x"]]


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ lag(x)", {}, "needs the column of periods"),
        ("y ~ lag(x)", {"time": "year"}, "several rows have year 2001"),
        ("y ~ lag(x)", {"entity": "treated", "time": "year"}, "several rows have treated"),
        ("y ~ lag(x, 1.5)", KEYS, "whole number"),
        ("y ~ lag()", KEYS, "takes a column"),
        ("y ~ lag(z)", KEYS, "no column 'z'"),
        ("y ~ lag(scale(x))", KEYS, r"scale\(lag\(x\)\)"),
        ("y ~ lag(log(period))", KEYS, r"lag\(log\(period\)\) is not a finite number"),
        ("y ~ I(lag(log(-x)) > 1)", KEYS, "undefined or infinite"),
        ("y ~ pmin(lead(sqrt(-x)), 1)", KEYS, "undefined or infinite"),
        ("y ~ I(1 / diff(log(-x)))", KEYS, "undefined or infinite"),
        ("y ~ x", KEYS | {"subset": "lag(log(-x)) > 0"}, "must be true or false"),
        ("y ~ x", {"subset": "year"}, "true or false"),
        ("y ~ x", {"subset": [True]}, "must be a condition"),
        ("y ~ x", {"subset": "year > 3000"}, "outside the subset"),
        ("y ~ i(period, treated, ref=9)", {}, "no level '9'"),
    ],
)
def test_invalid_input_raises(formula, options, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.fit(formula, PANEL, **options)


def test_lagged_fits_cannot_be_combined():
    fit = bh.fit("y ~ lag(x)", PANEL, **KEYS)
    for combine in (lambda: fit.update(PANEL), lambda: bh.merge([fit, fit])):
        with pytest.raises(bh.BetahatError, match="all the rows at once"):
            combine()
