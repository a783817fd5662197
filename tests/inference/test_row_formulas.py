"""Robust errors, leverages and intervals against the explicit matrix formulas."""

from contextlib import nullcontext

import numpy as np
import pytest

import betahat as bh


@pytest.mark.parametrize(
    ("separation", "unit", "tolerance"), [(1, 1e120, 1e-13), (1e-2, 1, 1e-10), (1e-5, 1e-120, 1e-8)]
)
def test_robust_errors_keep_their_digits_among_collinear_columns(separation, unit, tolerance):
    rng = np.random.default_rng(0)
    x, direction, g = rng.normal(size=300), rng.normal(size=300), rng.integers(0, 3, 300)
    y = x + g + rng.normal(size=300) * (1 + g)
    data = {"x": (x + 100) * unit, "z": (x + 100 + separation * direction) * unit, "g": g, "y": y * unit}
    # The same model in columns that are well conditioned.
    X = np.column_stack([np.ones(300), x, direction, g == 1, g == 2])
    expected = np.linalg.norm(np.linalg.pinv(X) * (y - X @ np.linalg.lstsq(X, y)[0]), axis=1)
    with pytest.warns(bh.BetahatWarning, match="collinear") if separation < 1e-3 else nullcontext():
        se = np.asarray(bh.fit("y ~ x + z + C(g)", data, vcov="HC0").se)
    np.testing.assert_allclose(se[2:] * [separation, 1 / unit, 1 / unit], expected[2:], rtol=tolerance)


@pytest.mark.filterwarnings("ignore:Dropped", "ignore:The standard error of.*single cluster")
@pytest.mark.parametrize("formula", ["y ~ x + C(g) + x:C(g) + C(h)", "y ~ x + x:C(g) | h + g"])
def test_large_tables_give_the_explicit_formulas(formula):
    """Several chunks, each large enough for compiled code, with weights and missing values."""
    rng, n = np.random.default_rng(1), 200_003
    x, w, g, h = rng.normal(5, 1, n), rng.uniform(1, 3, n), rng.integers(0, 3, n), rng.integers(0, 9, n)
    y = np.where(rng.random(n) < 0.01, np.nan, x * g + h + rng.normal(size=n) * x)
    data = {"x": x, "w": w, "g": g, "h": h, "y": y}
    fit, used = bh.fit(formula, data, weights="w"), ~np.isnan(y)
    X = np.column_stack([x, g == 1, g == 2, x * (g == 1), x * (g == 2), np.eye(9)[h]])
    basis, triangle = np.linalg.qr((X * np.sqrt(w)[:, None])[used])
    scaled = (y * np.sqrt(w))[used]
    residuals, leverage = scaled - basis @ (basis.T @ scaled), (basis**2).sum(axis=1)
    scores = basis @ np.linalg.inv(triangle)[0] * residuals
    np.testing.assert_allclose(fit.influence()["leverage"].to_numpy()[used], leverage, rtol=1e-9)
    np.testing.assert_allclose((fit.residuals() * np.sqrt(w))[used], residuals, atol=1e-9)
    limits = fit.interval(data, "confidence").filter(used)
    half_width = (limits["upper"] - limits["fit"]).to_numpy()
    np.testing.assert_allclose(half_width, 1.95998 * fit.sigma * np.sqrt(leverage / w[used]), rtol=1e-5)
    cluster_df = fit.df_resid + 8 * ("|" in formula)  # absorbed levels that are nested in clusters do not count
    for vcov, variance in [
        ("HC0", scores @ scores),
        ("HC3", ((scores / (1 - leverage)) ** 2).sum()),
        (bh.HAC(lags=1), scores @ scores + scores[1:] @ scores[:-1]),
        (bh.Cluster("h"), (np.bincount(h[used], scores) ** 2).sum() * 9 / 8 * (fit.n - 1) / cluster_df),
    ]:
        assert fit.with_vcov(vcov).se["x"] == pytest.approx(np.sqrt(variance), rel=1e-9)
