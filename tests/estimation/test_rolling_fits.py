"""fit_rolling against a separate fit of each window."""

from datetime import UTC, date, datetime, timedelta
from fractions import Fraction

import dask.dataframe as dd
import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from support.exact import solve_normal_equations
from support.tables import build_store_panel

import betahat as bh
from betahat.cli import main
from betahat.estimation import rolling

pytestmark = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")


def assert_window_equals_fit(row, formula, window_rows, **options):
    fit = bh.fit(formula, window_rows, **options)
    actual = [*(row[name] for name in fit.coef), *(row[f"se_{name}"] for name in fit.coef), row["n"]]
    assert_allclose(actual, [*fit.coef.values(), *fit.se.values(), fit.n], rtol=1e-10)
    assert row["r2"] == pytest.approx(fit.r2, abs=1e-12)


def build_dated_panel(row_count):
    """Return shuffled rows with tied and skipped days, and missing values."""
    rng = np.random.default_rng(1)
    return build_store_panel(row_count, 2).with_columns(
        day=pl.Series(rng.integers(19_000, 19_000 + row_count, row_count)).cast(pl.Date),
        x=pl.when(pl.Series(rng.random(row_count) > 0.05)).then("x"),
        w=pl.col("w") * (rng.random(row_count) > 0.05),
    )


@pytest.mark.parametrize("options", [{}, {"weights": "w", "freq": "k"}])
@pytest.mark.parametrize(
    "formula",
    ["y ~ x + t", "y ~ 0 + x", "y ~ 1", "y ~ 0 + g + x", "y ~ g * x + poly(z, 3, raw=True)", "y ~ x + offset(z)"],
)
def test_each_window_equals_its_own_fit(formula, options):
    data = build_store_panel(150, 4)
    table = bh.fit_rolling(formula, data, 47, **options)
    assert table["r2"].is_nan().to_list() == [True] * 46 + [False] * 104
    for stop in range(47, 151, 3):
        assert_window_equals_fit(table.row(stop - 1, named=True), formula, data[stop - 47 : stop], **options)


@pytest.mark.parametrize("by", [None, ["store"], ["store", "g"]])
@pytest.mark.parametrize("window", [12, "60d", timedelta(hours=1000), "2mo", None])
def test_windows_by_time_and_group_are_returned_in_input_order(window, by):
    data = build_dated_panel(160).with_row_index()
    table = bh.fit_rolling("y ~ x", data, window, time="day", by=by, min_rows=4, weights="w")
    keys = [*(by or ()), "day"]
    assert table.columns == [*keys, "Intercept", "x", "se_Intercept", "se_x", "n", "r2"]
    assert_frame_equal(table.select(keys), data.select(keys))
    for row, result in zip(data[::3].iter_rows(named=True), table[::3].iter_rows(named=True), strict=True):
        rows = data.filter(pl.col("day") <= row["day"], **{name: row[name] for name in by or ()})
        if isinstance(window, int):
            rows = rows.filter((pl.col("day") < row["day"]) | (pl.col("index") <= row["index"]))
            rows = rows.sort("day", "index").tail(window)
        elif window is not None:
            end = pl.lit(row["day"]).cast(pl.Datetime)
            rows = rows.filter(
                pl.col("day") > (end.dt.offset_by(f"-{window}") if isinstance(window, str) else end - window)
            )
        rows = rows.filter(pl.col("x").is_not_null(), pl.col("w") > 0)
        if len(rows) >= 4:
            assert_window_equals_fit(result, "y ~ x", rows, weights="w")
        else:
            assert (np.isnan(result["x"]), result["n"]) == (True, len(rows))


@pytest.mark.parametrize("column", ["y", "x"])
def test_an_outlier_leaves_no_error_behind(column):
    data = build_store_panel(120, 4).with_columns(t=1.7e9 + pl.int_range(120))
    data[40, column] = 1e9
    table = bh.fit_rolling("y ~ x + t", data, 25)
    for stop in range(39, 95):
        assert_window_equals_fit(table.row(stop - 1, named=True), "y ~ x + t", data[stop - 25 : stop])


def test_a_timestamp_slope_equals_the_exact_rational():
    data = build_store_panel(60, 4).with_columns(t=1.7e12 + 7 * pl.int_range(60))
    t, y = (np.array(list(map(Fraction, data[name][-20:]))) for name in "ty")
    t -= t.sum() / 20
    assert bh.fit_rolling("y ~ t", data, 20)["t"][-1] == pytest.approx(float(t @ y / (t @ t)), rel=1e-10, abs=0)


@pytest.mark.parametrize("window", [250, None])
def test_threads_and_task_boundaries_change_nothing(window):
    data = build_store_panel(40_001, 4)
    table = bh.fit_rolling("y ~ x + z", data, window)
    assert_frame_equal(table, bh.fit_rolling("y ~ x + z", data, window, threads=1), check_exact=True)
    for stop in (16_384, 16_385, 32_769, 40_001):
        assert_window_equals_fit(table.row(stop - 1, named=True), "y ~ x + z", data[stop - (window or stop) : stop])


def test_a_window_may_exceed_the_suffix_workspace(monkeypatch):
    data = build_store_panel(200, 4)
    expected = bh.fit_rolling("y ~ x", data, 50)
    monkeypatch.setattr(rolling, "_MAX_SUFFIX_FLOATS", 200)
    assert_frame_equal(bh.fit_rolling("y ~ x", data, 50), expected, rel_tol=1e-13, abs_tol=0)


def test_singular_perfect_and_saturated_windows():
    data = {"x": [0.1, 0.1, 0.1, 0.2, 0.3, 0.4, 0.5], "y": [1, 2, 3, 0.6, 0.9, 1.2, 1.2]}
    table = bh.fit_rolling("y ~ x", data, 3)
    assert table["x"].is_nan().to_list() == [True] * 3 + [False] * 4
    assert table.row(5, named=True) == pytest.approx(
        {"Intercept": 0, "x": 3, "se_Intercept": 0, "se_x": 0, "n": 3, "r2": 1}
    )
    assert_allclose(bh.fit_rolling("y ~ x", data, 2).select("x", "se_x").row(5), [3, np.nan])
    collinear = build_store_panel(50_000, 4).with_columns(total=pl.col("x") + pl.col("t"), constant=0.1)
    for formula in ("y ~ x + t + total", "y ~ x + constant"):
        assert bh.fit_rolling(formula, collinear, None)["x"].is_nan().all()


def test_a_missing_value_makes_its_windows_incomplete():
    data = {"x": [1, 2, 4, None, 3, 5, 9], "y": [1, 3, 2, 4, 8, 7, 6]}
    with pytest.warns(bh.BetahatWarning, match="Dropped 1 row"):
        table = bh.fit_rolling("y ~ x", data, 3)
    assert table["n"].to_list() == [1, 2, 3, 2, 2, 2, 3]
    assert table["x"].is_finite().arg_true().to_list() == [2, 6]


def test_rows_without_a_key_or_outside_the_subset_are_in_no_window():
    data = build_store_panel(90, 2).with_columns(period=pl.int_range(90))
    data[5, "store"], data[9, "period"] = None, None
    table = bh.fit_rolling("y ~ x", data, 6, time="period", by="store", subset="k < 3")
    is_used = (data["store"].is_not_null() & data["period"].is_not_null()) & (data["k"] < 3)
    assert_frame_equal(
        table.filter(is_used), bh.fit_rolling("y ~ x", data.filter(is_used), 6, time="period", by="store")
    )
    assert table.filter(~is_used).select("n", pl.col("x").is_nan()).unique().rows() == [(0, True)]
    assert_frame_equal(table.select("store", "period"), data.select("store", "period"))


def test_lags_stay_within_each_group():
    data = build_store_panel(80, 2).with_columns(period=pl.int_range(pl.len()).over("store"))
    table = bh.fit_rolling("y ~ lag(y)", data, 10, time="period", by="store")
    lagged = data.with_columns(previous=pl.col("y").shift().over("store"))
    assert_allclose(table["lag(y)"], bh.fit_rolling("y ~ previous", lagged, 10, by="store")["previous"])


def test_names_that_collide_get_an_underscore():
    data = build_store_panel(30, 2).with_columns(n="x", day=pl.date_range(date(2024, 1, 1), date(2024, 1, 30)))
    tables = bh.fit_rolling("y + z ~ n + day", data, "1w", time="day")
    assert tables["z"].columns == ["day_", "Intercept", "n_", "day", "se_Intercept", "se_n", "se_day", "n", "r2"]
    assert_allclose(tables["z"]["day"][-1], bh.fit("z ~ n + day", data[-7:]).coef["day"], rtol=1e-10)


@pytest.mark.parametrize("time_zone", [None, "Asia/Tokyo"])
def test_a_duration_excludes_its_start_exactly(time_zone):
    start = datetime(2024, 3, 1, tzinfo=UTC)
    times = pl.datetime_range(start, start + timedelta(seconds=49.9), "100ms", eager=True)
    times = times.dt.convert_time_zone(time_zone) if time_zone else times.dt.replace_time_zone(None)
    table = bh.fit_rolling("y ~ x", build_store_panel(500, 2).with_columns(at=times), "1s", time="at")
    assert table["n"][9:].unique().to_list() == [10]
    assert_frame_equal(table.select("at"), times.to_frame("at"))


@pytest.mark.parametrize(("time_zone", "expected"), [("Europe/Berlin",) * 2, ("UTC",) * 2, ("+05:30", "UTC")])
def test_times_keep_their_zone(time_zone, expected):
    times = pl.datetime_range(date(2024, 3, 20), date(2024, 4, 8), "1d", time_zone="UTC", eager=True)
    data = build_store_panel(20, 2).with_columns(at=times).to_pandas()
    data["at"] = data["at"].dt.tz_convert(time_zone)
    table = bh.fit_rolling("y ~ x", data, 5, time="at")
    assert_frame_equal(table.select("at"), times.dt.convert_time_zone(expected).to_frame("at"))


def test_every_kind_of_table_and_the_command(tmp_path):
    data, path = build_dated_panel(200), tmp_path / "data.csv"
    data.write_csv(path)
    expected = bh.fit_rolling("y ~ x", data, "90d", time="day", by="g")
    for source in (path, data.lazy(), data.iter_slices(30), dd.from_pandas(data.to_pandas(), 3)):
        assert_frame_equal(bh.fit_rolling("y ~ x", source, "90d", time="day", by="g"), expected)
    result = CliRunner().invoke(main, ["roll", str(path), "y ~ x", "--window", "90d", "--time", "day", "--by", "g"])
    assert_frame_equal(pl.read_csv(result.stdout.encode(), try_parse_dates=True), expected.fill_nan(None))


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        *(
            ("y ~ x", {"window": window}, "positive row count")
            for window in (0, 2.5, True, "0d", "3 days", timedelta(-1))
        ),
        ("y ~ x", {"window": "9d", "time": "month"}, "column of dates"),
        ("y ~ x", {"window": "9d"}, "column of dates"),
        ("y ~ x", {"window": "999999999y", "time": "day"}, "range of dates"),
        ("y ~ x", {"window": 1}, "fewer rows"),
        ("y ~ x", {"window": 9, "min_rows": 10}, "exceeds"),
        ("y ~ x", {"window": 9, "min_rows": 0.5}, "whole number"),
        ("y ~ x", {"window": 9, "time": "g"}, "chronological"),
        ("y ~ x", {"window": 9, "missing": "raise"}, "missing value"),
        ("y ~ x", {"window": 9, "subset": "k > 5"}, "no usable rows"),
        ("y ~ log(x)", {"window": 9}, "not a finite number"),
        ("y ~ scale(x)", {"window": 9}, "later ones"),
        ("y ~ bs(x, df=4)", {"window": 9}, "later ones"),
        ("y ~ x", {"window": 9, "missing": "impute"}, "later rows"),
        ("y ~ C(g, min_count=5)", {"window": 9}, "later rows"),
        ("y ~ s(x, boundary=[-9, 9])", {"window": 30}, "penalty"),
        ("y ~ x | store", {"window": 9}, "absorb"),
        ("y ~ 1 | x ~ z", {"window": 9}, "instruments"),
    ],
)
def test_invalid_input_is_rejected(formula, options, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.fit_rolling(formula, build_dated_panel(100), **options)


@pytest.mark.parametrize(
    ("terms", "step", "powers"),
    [
        ("poly(t, 2, raw=True)", 1, [(0, 0), (1, 0), (2, 0)]),
        ("poly(t, 3, raw=True)", 60, [(0, 0), (1, 0), (2, 0), (3, 0)]),
        ("g * poly(t, 2, raw=True)", 60, [(0, 0), (0, 1), (1, 0), (2, 0), (1, 1), (2, 1)]),
        ("0 + poly(t, 2, raw=True)", 60, [(1, 0), (2, 0)]),
    ],
)
def test_powers_of_a_timestamp_equal_exact_rationals(terms, step, powers):
    rng, index = np.random.default_rng(0), np.arange(600)
    rows = pl.DataFrame({"t": 1_700_000_001 + step * index, "g": index % 3 == 0, "y": rng.normal(size=len(index))})
    table = bh.fit_rolling(f"y ~ {terms}", rows, window=30)
    for stop in (30, 301, 600):
        window = rows[stop - 30 : stop].rows()
        matrix = np.array([[*(t**i * g**j for i, j in powers), Fraction(y)] for t, g, y in window], dtype=object)
        coefficients, inverse, rss = solve_normal_equations((matrix.T @ matrix * Fraction(1)).tolist())
        errors = [float(rss / (30 - len(powers)) * value) ** 0.5 for value in inverse]
        assert_allclose(table.row(stop - 1)[:-2], [*map(float, coefficients), *errors], rtol=1e-10)


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ poly(x, 2, raw=True)"])
def test_no_usable_rows_does_not_suggest_imputation(formula):
    with pytest.raises(bh.BetahatError, match="no usable rows") as error:
        bh.fit_rolling(formula, {"x": [1, None, 3, None], "y": [None, 2, None, 4]}, window=3)
    assert "impute" not in str(error.value)
