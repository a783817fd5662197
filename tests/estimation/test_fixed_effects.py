"""Absorbed effects against their indicator columns."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from support.tables import build_store_panel

import betahat as bh

# No absorbed factor is nested in `batch`, so the small-sample corrections of the two models are equal.
VCOVS = ["classical", "HC0", "HC1", "HC3", bh.Cluster("batch"), bh.HAC(2)]


@pytest.mark.parametrize("options", [{}, {"weights": "w"}])
@pytest.mark.parametrize(
    ("terms", "absorbed", "shape"),
    [
        ("x + t", "store", (500, 20)),
        ("g * x + poly(z, 2, raw=True)", "store + month", (500, 20)),
        ("x + z", "store + month", (2400, 200, 150)),
        ("x + z", "store", (140_000, 30)),
    ],
)
@pytest.mark.filterwarnings("ignore:The standard error of.*C.store.*single cluster")
def test_absorbing_equals_dummies(terms, absorbed, shape, options):
    data = build_store_panel(*shape).with_columns(batch=pl.int_range(pl.len()) % 37)
    fit = bh.fit(f"y ~ {terms} | {absorbed}", data, **options)
    dummies = bh.fit(f"y ~ 0 + {' + '.join(f'C({name})' for name in absorbed.split(' + '))} + {terms}", data, **options)
    assert (fit.rank, fit.df_resid) == (dummies.rank, dummies.df_resid)
    assert_allclose([fit.rss, fit.r2, fit.f, fit.aic], [dummies.rss, dummies.r2, dummies.f, dummies.aic], rtol=1e-10)
    assert_allclose(np.asarray(fit.coef), [dummies.coef[name] for name in fit.coef], rtol=1e-9)
    effects = {f"C({term})[{level}]": effect for term, level, effect in fit.absorbed().rows()}
    assert_allclose(list(effects.values()), [dummies.coef.get(name, 0) for name in effects], rtol=1e-8)
    tolerance = 1e-5 if "t" in fit.coef else 1e-9  # without an intercept, the dummies' model cannot centre t
    assert_allclose(fit.interval(data[:50]), dummies.interval(data[:50]), atol=tolerance)
    for vcov in VCOVS:
        robust, reference = fit.with_vcov(vcov), dummies.with_vcov(vcov)
        assert_allclose(np.asarray(robust.se), [reference.se[name] for name in fit.coef], rtol=tolerance)


@pytest.mark.parametrize("row_count", [500, 140_000])
def test_a_column_that_the_levels_determine_is_aliased(row_count):
    data = build_store_panel(row_count, 20).with_columns(
        size=(pl.col("store") * 0.37).sin() + 100, region=pl.col("store") % 3
    )
    with pytest.warns(bh.BetahatWarning, match="size is a linear combination of the absorbed levels"):
        fit = bh.fit("y ~ size + x | store + region", data)
    reference = bh.fit("y ~ x | store", data)
    assert (fit.aliased, fit.df_resid) == (("size",), reference.df_resid)
    assert fit.se["x"] == pytest.approx(reference.se["x"], rel=1e-10)
    with pytest.warns(bh.BetahatWarning, match="not estimable"):
        assert np.isnan(fit.predict(data[:1].with_columns(pl.col("size") + 0.5))).all()
    assert_allclose(fit.predict(data[:9]), reference.predict(data[:9]))


def test_a_level_that_was_not_absorbed_has_no_prediction():
    fit = bh.fit("y ~ x | store", build_store_panel(200, 5))
    with pytest.warns(bh.BetahatWarning, match="store has an unseen level"):
        assert np.isnan(fit.predict({"x": [1, 1], "store": [2, 77]})).tolist() == [False, True]


def test_a_categorical_too_wide_points_to_absorbing():
    with pytest.raises(bh.BetahatError, match=r"y ~ x \| store"):
        bh.fit("y ~ x + C(store)", build_store_panel(100_000, 20_000))
