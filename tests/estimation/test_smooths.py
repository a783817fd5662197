import json
import pickle
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import betahat as bh
from tests.support.random_numbers import draw_uniforms

RECORDED = json.loads(Path(__file__).with_name("smooths_r.json").read_text())
CURVES = {
    "line": lambda x: 2 * x,
    "sine": lambda x: np.sin(2 * np.pi * x),
    "bumps": lambda x: (0.2 * x**11 * (10 * (1 - x)) ** 6 + 10 * (10 * x) ** 3 * (1 - x) ** 10) / 4,
    "step": lambda x: np.tanh(20 * (x - 0.5)),
    "skewed": lambda x: 2 * np.sqrt(x),
}


def simulate_table(name="bumps", seed=1):
    x, z, group, noise = draw_uniforms(4, 400, seed)
    x = x**3 if name == "skewed" else x
    truth = CURVES[name](x)
    return pl.DataFrame({"x": x, "z": z, "g": group > 0.5, "truth": truth, "y": truth + 0.4 * stats.norm.ppf(noise)})


@pytest.mark.parametrize("name", CURVES)
def test_error_is_within_ten_percent_of_mgcv(name):
    tables = [simulate_table(name, seed) for seed in range(1, 11)]
    errors = [bh.fit("y ~ s(x)", table).fitted() - table["truth"].to_numpy() for table in tables]
    assert np.sqrt(np.mean(np.square(errors))) < 1.1 * RECORDED["errors"][name]


def test_weighted_additive_model_equals_mgcv_on_equal_knots():
    z, expected = pl.col("z"), RECORDED["additive"]
    table = simulate_table().with_columns(y=pl.col("y") + pl.when("g").then((5 * z).sin()).otherwise(z**2), w=0.5 + z)
    fit = bh.fit("y ~ s(x, k=12) + s(z, k=12, by=g)", table, weights="w")
    interval = fit.interval({"x": [-0.2, 0.3, 0.9], "z": [0.5, 0.1, 1.3], "g": [True, False, True]}, "confidence")
    fitted, _, upper = interval.to_numpy().T
    assert list(fit.edf.keys()) == ["s(x, k=12)", "s(z, k=12):g[False]", "s(z, k=12):g[True]"]
    assert_allclose(np.asarray(fit.edf), expected["edf"], rtol=1e-4)
    assert_allclose(fit.sigma, expected["sigma"], rtol=1e-5)
    assert_allclose(fitted, expected["fit"], rtol=1e-4)
    assert_allclose((upper - fitted) / stats.t.ppf(0.975, fit.df_resid), expected["se"], rtol=1e-4)


def test_prediction_intervals_cover_new_rows():
    fit, rows = (
        bh.fit("y ~ s(x, boundary=[0, 1])", simulate_table()),
        pl.concat(simulate_table(seed=seed) for seed in range(2, 7)),
    )
    interval = fit.interval(rows)
    assert 0.93 < rows["y"].is_between(interval["lower"], interval["upper"]).mean() < 0.97


@pytest.mark.parametrize(
    "formula", ["y ~ g + s(x):g", "y ~ g + g:s(x)", "y ~ s(x):g | g", "y ~ s(I(1e9 + 1e6 * x), by=g)"]
)
def test_equivalent_formulas_give_one_fit(formula):
    table = simulate_table()
    assert_allclose(bh.fit(formula, table).fitted(), bh.fit("y ~ s(x, by=g)", table).fitted(), atol=1e-6)


def test_counts_equal_repeated_rows():
    table = simulate_table().with_columns(count=1 + pl.col("g").cast(int))
    repeated = pl.concat([table, table.filter("g")])
    assert_allclose(bh.fit("y ~ s(x)", table, freq="count").coef, bh.fit("y ~ s(x)", repeated).coef, atol=1e-6)


def test_update_and_merge_select_the_penalty_again():
    table, formula = simulate_table(), "y ~ s(x, by=g, boundary=[0, 1])"
    expected, first = bh.fit(formula, table).coef, bh.fit(formula, table[:100])
    assert_allclose(first.update(table[100:]).coef, expected, atol=1e-6)
    assert_allclose(bh.merge([first, bh.fit(formula, table[100:].iter_slices(50))]).coef, expected, atol=1e-6)


def test_saved_and_pickled_fits_keep_their_intervals(tmp_path):
    table = simulate_table()
    fit = bh.fit("y ~ s(x, by=g) + z", table)
    fit.save(tmp_path / "model.json")
    for restored in (bh.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit))):
        assert_allclose(restored.interval(table), fit.interval(table), atol=1e-9)
        assert str(restored) == str(fit)


def test_summary_has_degrees_of_freedom_and_no_tests_of_basis_columns(tmp_path):
    fit = bh.fit("y ~ s(x) + z", simulate_table())
    assert f"{fit.edf['s(x)']:.2f}" in str(fit) and "s(x)[1]" not in str(fit)
    assert np.isnan(fit.p["s(x)[1]"]) and 0 < fit.p["z"] < 1 and np.isnan(fit.f)
    assert "confidence band" in [trace.name for trace in fit.plot("fit").data]
    assert f"{fit.edf['s(x)']:.2f}" in fit.report(tmp_path / "report.html").read_text()
    assert any("k=10" in note for note in bh.fit("y ~ s(x, k=5)", simulate_table()).notes)


def test_groups_that_cover_parts_of_the_range_print():
    assert "species[setosa]" in str(bh.fit("petal_length ~ s(sepal_length, by=species)", bh.datasets.iris()))


def test_compare_prefers_a_smooth_to_too_few_and_too_many_columns():
    table = bh.compare(["y ~ poly(x, 2)", "y ~ s(x)", "y ~ ns(x, df=60)"], simulate_table())
    assert table["rmse"].arg_min() == 1


@pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
@pytest.mark.parametrize(
    "x", [np.arange(60.0), np.arange(60) % 2, np.arange(60) % 3, np.arange(2.0), 1.5 ** np.arange(60)]
)
def test_straight_line_is_reproduced_whatever_the_spacing(x):
    fit = bh.fit("y ~ s(x)", {"x": x, "y": 3 * x + 1})
    assert_allclose(fit.fitted(), 3 * x + 1, atol=1e-9 * x.max())
    assert_allclose(fit.edf["s(x)"], 1, atol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda table: bh.fit("y ~ s(x, k=2)", table), "k must be"),
        (lambda table: bh.fit("y ~ s(x, by=1)", table), "one column as by"),
        (lambda table: bh.fit("y ~ s(x):s(z)", table), "two smooths"),
        (lambda table: bh.fit("y ~ s(x)", table, ridge=1), r"s\(\).*ridge"),
        (lambda table: bh.fit("y ~ s(x)", table, vcov="HC1"), r"s\(\).*vcov"),
        (lambda table: bh.fit("y ~ s(x)", table, vcov="CR2:g"), r"s\(\).*vcov"),
        (lambda table: bh.fit("y ~ s(x) | truth ~ z", table), "instruments"),
        (lambda table: bh.fit("y ~ s(x)", table).anova(), "penalised"),
        (lambda table: bh.fit("y ~ s(x)", table.iter_slices(50)), "boundary="),
        (lambda table: bh.fit_rolling("y ~ s(x, boundary=[0, 1])", table, window=50), "a penalty"),
        (lambda table: bh.fit_by("y ~ s(x)", table, "g"), "penalised term"),
    ],
)
def test_unsupported_uses_are_refused(call, message):
    with pytest.raises(bh.BetahatError, match=message):
        call(simulate_table())
