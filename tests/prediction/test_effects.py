"""Effects against differences of predictions."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from support.tables import build_log_linear_table

import betahat as bh

DATA = build_log_linear_table()


def test_effects_in_original_units():
    fit = bh.fit("log(y) ~ log(x) + z + C(g, contrast='sum')", DATA)
    limits = bh.fit("log(y) ~ log(x) + z + g", DATA).table(0.9)[1:]["estimate", "lower", "upper"].to_numpy()
    effects = fit.effects(0.9)
    assert_allclose(effects["effect", "lower", "upper"], 100 * np.expm1(limits * [[np.log(1.01)], [1], [1], [1]]))
    _, effect, lower, upper, unit, text = effects.row(3)
    assert (unit, text) == ("%", f"g c: {effect:+.3g}% against a, 90% confidence interval {lower:.3g} to {upper:.3g}")


@pytest.mark.parametrize("curve", ["x + I(x**2)", "poly(x, 3, raw=True)", "ns(log(x), df=3)", "bs(x, df=4)"])
def test_effects_of_curves_are_differences_of_predictions(curve):
    fit = bh.fit(f"y ~ ({curve}) * g", DATA)
    rows = fit.effects().filter(pl.col("term").str.ends_with("at g[c]"))
    ends = rows["term"].str.extract_all(r"[\d.]+").cast(pl.List(float)).to_list()
    assert len(ends) == 4
    assert_allclose(rows["effect"], [np.diff(fit.predict({"x": pair, "g": ["c", "c"]}))[0] for pair in ends])


def test_effects_under_interactions():
    fit = bh.fit("y ~ x * z + x * g", DATA)
    effects, coef = dict(fit.effects()["term", "effect"].rows()), fit.coef
    assert effects["x at g[b]"] == pytest.approx(coef["x"] + coef["x:g[b]"] + coef["x:z"] * DATA["z"].mean())
    assert effects["g[c]"] == pytest.approx(coef["g[c]"] + coef["x:g[c]"] * DATA["x"].mean())
    wide_fit = bh.fit("y ~ x * (g + s)", DATA)
    slopes = [wide_fit.coef.get(f"x:{name}[{level}]", 0) / len(DATA) for name in "gs" for level in DATA[name]]
    assert wide_fit.effects()["effect"][0] == pytest.approx(wide_fit.coef["x"] + sum(slopes))


@pytest.mark.parametrize("formula", ["y ~ x + I(x * z)", "y ~ x + offset(x)", "y ~ x + bins(x, 2)"])
def test_an_undefined_effect_is_nan(formula):
    effects = bh.fit(formula, DATA).effects()
    assert effects["effect"].is_nan().all()
    assert "no single effect" in effects["text"][0]
