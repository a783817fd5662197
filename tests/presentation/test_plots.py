import warnings

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import betahat as bh

KINDS = ["diagnostics", "fit", "residuals", "observed", "qq", "scale", "leverage", "coef", "basis", "loss", "geometry"]


def build_table(row_count, seed=0):
    rng = np.random.default_rng(seed)
    x, z, codes = rng.uniform(1, 3, row_count), rng.normal(size=row_count), rng.choice(3, row_count, p=[0.2, 0.6, 0.2])
    columns = {"x": x, "z": z, "g": np.array(list("abc"))[codes], "w": rng.uniform(0.5, 2, row_count)}
    return pl.DataFrame(
        columns | {"k": rng.integers(1, 4, row_count), "y": x**2 + z + codes + rng.normal(size=row_count)}
    )


def get_trace(figure, name):
    return next(trace for trace in figure.data if trace.name == name)


def get_heading(figure):
    return figure.layout.annotations[0].text


def test_fit_plot_shows_rows_line_band_and_residuals():
    data = build_table(50)
    fit, (x, y) = bh.fit("y ~ x", data), data["x", "y"].to_numpy().T
    figure, line = fit.plot("fit", level=0.9), stats.linregress(x, y)
    assert_array_equal([get_trace(figure, "rows").x, get_trace(figure, "rows").y], [x, y])
    curve, band = get_trace(figure, "fit"), get_trace(figure, "confidence band")
    assert_allclose(curve.y, line.intercept + line.slope * curve.x)
    half_width = stats.t.ppf(0.95, 48) * line.stderr * np.sqrt(x.var() + (curve.x - x.mean()) ** 2)
    assert_allclose(band.y[: len(half_width)], curve.y - half_width)
    ends = get_trace(figure, "residuals").y.reshape(-1, 3)
    assert_allclose(ends[:, 0] - ends[:, 1], y - line.intercept - line.slope * x)
    assert f"+ {line.slope:.3f} x" in get_heading(figure) and f"RSS {fit.rss:.1f}" in get_heading(figure)


@pytest.mark.parametrize("formula", ["y ~ x + z + g", "y ~ x + z | g"])
def test_other_predictors_are_fixed(formula):
    data = build_table(80)
    fit = bh.fit(formula, data, weights="w")
    curve = get_trace(fit.plot("fit", by="x"), "fit")
    fixed_rows = pl.DataFrame({"x": curve.x}).with_columns(z=np.average(data["z"], weights=data["w"]), g=pl.lit("b"))
    assert_allclose(curve.y, fit.predict(fixed_rows))
    figure = fit.plot("fit", by="x", at={"z": 1, "g": "c"}, adjusted=True)
    adjusted = fit.predict(data.with_columns(z=1, g=pl.lit("c"))) + fit.residuals()
    assert_allclose(get_trace(figure, "rows").y, adjusted)
    assert "z = 1, g = c" in get_heading(figure)


def test_bins_are_sharp_steps_with_nan_where_empty():
    with pytest.warns(bh.BetahatWarning):
        fit = bh.fit("y ~ bins(x, 3)", {"x": [0, 0.5, 2.5, 3], "y": [1, 2, 5, 7]})
    curve = get_trace(fit.plot("fit"), "fit")
    assert_allclose(curve.y, np.select([curve.x < 1, curve.x < 2], [1.5, np.nan], 6))
    assert {1.0, np.nextafter(1, 0)} <= set(curve.x)


def test_diagnostics_follow_the_textbook():
    data = build_table(40)
    fit, root = bh.fit("y ~ x + z", data, weights="w"), np.sqrt(data["w"].to_numpy())
    basis = np.linalg.qr(bh.design("y ~ x + z", data).X * root[:, None]).Q
    leverage = (basis**2).sum(axis=1)
    standardized = fit.residuals() * root / fit.sigma / np.sqrt(1 - leverage)
    points = get_trace(fit.plot("leverage"), "rows")
    assert_allclose([points.x, points.y], [leverage, standardized])
    assert_allclose(get_trace(fit.plot("scale"), "rows").y, np.abs(standardized) ** 0.5)
    points = get_trace(fit.plot("qq"), "quantiles")
    assert_allclose([points.x, points.y], [stats.norm.ppf((np.arange(40) + 0.5) / 40), np.sort(standardized)])
    points = get_trace(fit.plot("observed"), "rows")
    assert_allclose([points.x, points.y], [fit.fitted(), data["y"]])
    points, table = get_trace(fit.plot("coef", level=0.8), "estimate"), fit.table(0.8)[1:]
    assert_allclose(points.x + points.error_x.array, table["upper"])


def test_a_row_with_leverage_one_is_reported():
    data = build_table(30).with_columns(alone=pl.int_range(30) == 4)
    figure = bh.fit("y ~ x + alone", data).plot("leverage")
    assert 4 not in get_trace(figure, "rows").customdata and "1 row with leverage 1" in get_heading(figure)


def test_binned_means_show_curvature_and_levels():
    data = build_table(20_000)
    means = get_trace(bh.fit("y ~ x + z + g", data).plot("residuals", by="x"), "binned mean")
    assert_allclose(means.y, (means.x - 2) ** 2 - 1 / 3, atol=0.15)
    fit = bh.fit("y ~ x", data, weights="w")
    figure, weighted = fit.plot("residuals", by="g"), data.with_columns(r=fit.residuals() * data["w"])
    expected = weighted.group_by("g").agg(pl.sum("r") / pl.sum("w")).sort("g")
    assert_allclose(get_trace(figure, "binned mean").y, expected["r"])
    assert figure.layout.xaxis.ticktext == ("a", "b", "c")


def test_a_large_plot_counts_every_row_keeps_outliers_and_stays_small():
    data = build_table(400_000)
    data[7, "y"], data[9, "x"], data[11, "z"] = 40.0, 3.5, None
    with pytest.warns(bh.BetahatWarning):
        fit = bh.fit("y ~ x + z", data, freq="k")
    figure = fit.plot("fit")
    rows = get_trace(figure, "rows").customdata
    assert {7, 9} <= set(rows)
    assert get_trace(figure, "density").customdata.sum() + data["k"][rows].sum() == fit.n
    assert len(fit.plot().to_json()) < 1e6


def test_quantiles_of_many_rows():
    rng = np.random.default_rng(0)
    fit = bh.fit_arrays(rng.normal(size=100_000), rng.standard_t(4, 100_000))
    points, ordered = get_trace(fit.plot("qq"), "quantiles"), np.sort(fit.residuals() / fit.sigma)
    ranks = stats.norm.cdf(points.x) * 100_000 - 0.5
    assert_allclose(points.y, np.interp(ranks, np.arange(100_000), ordered), rtol=0.01, atol=0.005)
    assert_allclose(points.y[[0, -1]], ordered[[0, -1]], rtol=1e-3)


@pytest.mark.parametrize("row_count", [300, 9000])
def test_splitting_the_rows_changes_no_plot(row_count, tmp_path):
    data = build_table(row_count).sort("x")
    for index, chunk in enumerate(data.iter_slices(row_count // 7)):
        chunk.write_parquet(tmp_path / f"{index}.parquet")
    unsplit, split = (bh.fit("y ~ x + g", rows).plot("fit") for rows in (data, str(tmp_path / "*.parquet")))
    assert_array_equal(get_trace(unsplit, "rows").customdata, get_trace(split, "rows").customdata)
    if row_count > 3000:
        assert_array_equal(get_trace(unsplit, "density").customdata, get_trace(split, "density").customdata)


def test_dask_gives_the_same_plots():
    dask, dd = pytest.importorskip("dask"), pytest.importorskip("dask.dataframe")
    data = build_table(6000)
    with dask.config.set(scheduler="synchronous"):
        fits = [bh.fit("y ~ x + z", rows) for rows in (data, dd.from_pandas(data.to_pandas(), npartitions=3))]
        for kind, options in [("fit", {"adjusted": True}), ("residuals", {"by": "g"}), ("leverage", {})]:
            unsplit, split = (fit.plot(kind, **options) for fit in fits)
            assert_array_equal(get_trace(unsplit, "rows").customdata, get_trace(split, "rows").customdata)
            assert_array_equal(get_trace(unsplit, "density").customdata, get_trace(split, "density").customdata)


def test_basis_plot_draws_the_columns():
    data = build_table(50)
    figure = bh.fit("y ~ z + poly(x, 3, raw=True)", data).plot("basis")
    assert_allclose([line.y for line in figure.data], [figure.data[0].x ** k for k in (1, 2, 3)])


def test_loss_surface_is_the_mean_square_error():
    data = build_table(50)
    fit, design = bh.fit("y ~ x + z", data), bh.design("y ~ x + z", data)
    figure = fit.plot("loss", terms=["z", "x"], guess=[0, 9, -4])
    surface = get_trace(figure, "loss")
    theta = [fit.coef["Intercept"], surface.y[100], surface.x[3]]
    assert surface.customdata[100, 3] == pytest.approx(np.mean((design.y - design.X @ theta) ** 2))
    assert (get_trace(figure, "guess").x, get_trace(figure, "guess").y) == ((-4,), (9,))
    assert get_trace(fit.with_coef([0, 9, -4]).plot("loss"), "optimum").y[0] == pytest.approx(fit.coef["x"])


def test_fits_side_by_side_share_a_scale():
    data = build_table(50)
    fits = [bh.fit(f"y ~ I(x**{k})", data) for k in (1, 2)]
    figure = bh.plot_fits([*fits, fits[0].with_coef([1, 20])])
    curves = [line for line in figure.data if line.name == "fit"]
    assert [line.xaxis for line in curves] == ["x", "x2", "x3"]
    assert_allclose(curves[2].y, 1 + 20 * curves[2].x)
    assert figure.layout.yaxis.range == figure.layout.yaxis3.range


def test_degree_slider_contains_each_fit():
    data = build_table(50)
    figure = bh.explore("y ~ x", data, vary="degree", steps=[1, 4], weights="w")
    traces, _, _ = figure.layout.sliders[0].steps[1].args
    curve = np.polynomial.Polynomial.fit(data["x"], data["y"], 4, w=np.sqrt(data["w"]))
    assert_allclose(traces["y"][-1], curve(np.array(traces["x"][-1])), atol=1e-3)


def test_dates_are_drawn_as_dates():
    days = np.datetime64("2025-03-01") + np.arange(30)
    figure = bh.fit("y ~ day", {"day": days, "y": np.arange(30) % 7}).plot("fit")
    assert figure.layout.xaxis.type == "date" and get_trace(figure, "rows").x[0].startswith("2025-03-01")


@pytest.mark.parametrize(
    ("formula", "options", "unsupported_kinds"),
    [
        ("y ~ bs(x, df=4) * g + offset(z)", {"weights": "w", "freq": "k", "vcov": "HC1"}, []),
        ("y ~ 0 + x + I(2 * x)", {}, []),
        ("y ~ C(k) + I(g == 'a')", {}, []),
        ("y ~ rbf(x, z, 3)", {}, []),
        ("y ~ x | g + k", {"vcov": "HC1"}, []),
        ("y ~ x + I(x == 2)", {}, []),
        ("y ~ 1", {}, ["fit", "basis"]),
        ("y ~ x + z", {"ridge": 1.0}, ["geometry"]),
        ("I(2 * x) ~ x", {}, ["qq", "scale", "leverage"]),
    ],
)
def test_every_kind_draws_or_raises(formula, options, unsupported_kinds):
    data = build_table(60)
    data[3, "x"], data[5, "y"] = 2.0, None
    with warnings.catch_warnings(action="ignore", category=bh.BetahatWarning):
        fit = bh.fit(formula, data, **options)
    for kind in KINDS:
        if kind in unsupported_kinds:
            with pytest.raises(bh.BetahatError):
                fit.plot(kind)
        else:
            assert any(np.isfinite(trace.y).any() for trace in fit.plot(kind).data), kind


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit, data: fit.plot("qqq"), "kind= must be"),
        (lambda fit, data: fit.plot("qq", by="x"), "no option 'by'"),
        (lambda fit, data: fit.plot("fit", by="z"), "does not use 'z'"),
        (lambda fit, data: fit.plot("residuals", by="zz"), "no column 'zz'"),
        (lambda fit, data: fit.plot("fit", at={"g": "q"}), "no prediction where g = q"),
        (lambda fit, data: fit.plot("fit", at={"z": 1}), "not one of the other"),
        (lambda fit, data: fit.plot("fit", level=95), "between 0 and 1"),
        (lambda fit, data: fit.plot("loss", terms=["x", "x"]), "different"),
        (lambda fit, data: fit.plot("fit", data=data[1:]), "not the rows"),
        (lambda fit, data: bh.plot_fits(fit), "list of"),
        (lambda fit, data: bh.explore("y ~ x + z", data), "one numeric predictor"),
        (lambda fit, data: bh.explore("y ~ x", data, "bins", steps=5), "whole numbers"),
    ],
)
def test_bad_requests(call, message):
    data = build_table(30)
    with pytest.raises(bh.BetahatError, match=message):
        call(bh.fit("y ~ x + g", data), data)
