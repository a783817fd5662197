"""Sliders, colours, standardized coefficients and headings."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import betahat as bh
from betahat.presentation.plots.headings import wrap_terms


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    x, z, codes = rng.uniform(1, 3, 60), rng.normal(size=60), np.arange(60) % 3
    columns = {"x": x, "z": z, "g": np.array(list("abc"))[codes], "k": codes, "w": rng.uniform(0.5, 2, 60)}
    return pl.DataFrame(columns | {"year": 2003.0 + np.arange(60) % 7, "y": x**2 + z + x * codes + rng.normal(size=60)})


def list_traces(figure, name):
    return [trace for trace in figure.data if trace.name == name]


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ year", "exp(y) ~ exp(3 * z)"])
def test_line_is_in_view_at_every_slider_position(table, formula):
    figure = bh.explore(formula, table)
    heights, slopes = (np.array([step.args[0]["y"][1] for step in slider.steps]) for slider in figure.layout.sliders)
    lines, (low, high) = np.linspace(*np.moveaxis(heights[:, None] + slopes, -1, 0), 101), figure.layout.yaxis.range
    assert ((lines > low) & (lines < high)).mean(axis=0).min() > 0.1


def test_sliders_start_away_from_the_optimum_and_can_reach_it(table):
    figure, fit = bh.explore("y ~ x", table), bh.fit("y ~ x", table)
    heights, slopes = figure.layout.sliders
    rss = np.array([[float(text.replace(",", "")) for text in step.args[1]["meta"][:-1]] for step in slopes.steps])
    assert rss.min() == pytest.approx(fit.rss, rel=1e-4) and rss[slopes.active, heights.active] > 1.5 * fit.rss
    assert list_traces(figure, "optimum")[0].x[0] == pytest.approx(fit.coef["x"])


@pytest.mark.parametrize(("vary", "term"), [("degree", "poly(x, {})"), ("bins", "bins(x, {})")])
def test_slider_shows_the_leave_one_out_error(table, vary, term):
    figure = bh.explore("y ~ x", table, vary, steps=[2, 4], weights="w")
    fits = [bh.fit(f"y ~ {term.format(step)}", table, weights="w") for step in (2, 4)]
    assert_allclose(list_traces(figure, "leave-one-out")[0].y, [fit.loo_rmse() for fit in fits])
    assert_allclose(list_traces(figure, "training")[0].y, [(fit.rss / table["w"].sum()) ** 0.5 for fit in fits])
    assert f"RMSE {fits[1].loo_rmse():.4g}" in figure.layout.sliders[0].steps[1].args[1]["annotations[0].text"]


def test_each_interacting_level_has_a_line_and_a_color(table):
    fit = bh.fit("y ~ x * g", table)
    figure = fit.plot("fit")
    for level, line, rows in zip("abc", list_traces(figure, "fit"), list_traces(figure, "rows"), strict=True):
        assert_allclose(line.y, fit.predict({"x": line.x, "g": [level] * len(line.x)}))
        assert_allclose(rows.y, table.filter(g=level)["y"])
        assert line.line.color == rows.marker.color
        assert f'{line.line.color}">● {level}' in figure.layout.annotations[0].text
    assert len({line.line.color for line in list_traces(figure, "fit")}) == 3
    for options in ({"color": False}, {"at": {"g": "b"}}):
        assert len(list_traces(fit.plot("fit", **options), "fit")) == 1


@pytest.mark.parametrize(
    ("formula", "color", "line_count"), [("y ~ x + g", "g", 3), ("y ~ x * k", "k", 3), ("y ~ x", "g", 1)]
)
def test_color_option(table, formula, color, line_count):
    figure = bh.fit(formula, table).plot("fit", color=color)
    assert [len(rows.x) for rows in list_traces(figure, "rows")] == [20] * 3
    assert len(list_traces(figure, "fit")) == line_count


@pytest.mark.parametrize(("color", "message"), [("z", "1 to 8"), ("x", "horizontal axis"), (3, "color must be")])
def test_bad_color(table, color, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.fit("y ~ x", table).plot("fit", color=color)


def standardize_columns(matrix, weights):
    centered = matrix - np.average(matrix, axis=0, weights=weights)
    return centered / np.sqrt(np.average(centered**2, axis=0, weights=weights))


@pytest.mark.parametrize("formula", ["y ~ x * g + year", "y ~ poly(x, 3, raw=True) + z"])
def test_standardized_coefficients_equal_a_fit_of_standardized_columns(table, formula):
    design = bh.design(formula, table)
    matrix = standardize_columns(np.column_stack([design.y, design.X[:, 1:]]), table["w"])
    columns = {f"c{index}": column for index, column in enumerate(matrix.T)} | {"w": table["w"]}
    expected = bh.fit("c0 ~ .", columns, weights="w").table()[1:]
    (points,) = bh.fit(formula, table, weights="w").plot("coef", standardize=True).data
    order = [list(design.names[1:]).index(name) for name in points.text]
    assert_allclose([points.x, points.x + points.error_x.array], expected["estimate", "upper"][order].to_numpy().T)


def test_standardizing_is_about_the_mean_or_within_absorbed_levels(table):
    within = table.with_columns(pl.col("x", "y") - pl.col("x", "y").mean().over("g"))
    for formula, rows in [("y ~ 0 + x", table), ("y ~ x | g", within)]:
        fit = bh.fit(formula, table)
        assert_allclose(fit.plot("coef", standardize=True).data[0].x, fit.coef["x"] * rows["x"].std() / rows["y"].std())


def test_equations_show_powers_and_years(table):
    heading = bh.fit("y ~ x + I(x**2) + year", table).plot("fit").layout.annotations[0].text
    assert " x² " in heading and "I(" not in heading and "year = 2006" in heading


def test_titles_break_between_terms():
    lines = wrap_terms("y ~ I(a + b) + `c + d` + log(e) + f", 12, 3)
    assert lines == ["y ~ I(a + b)", "+ `c + d`", "+ log(e) + f"]
    assert wrap_terms("y ~ first + second + third", 12, 2) == ["y ~ first", "+ second …"]


def test_geometry_of_an_instrumented_fit_names_other_plots(table):
    with pytest.raises(bh.BetahatError, match=r"two-stage least squares fit.*plot\('fit'\)"):
        bh.fit("y ~ 1 | x ~ I(x**2)", table).plot("geometry")
