"""The bootstraps against refits from rows."""

from itertools import combinations_with_replacement, product

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from support.fits import ignore_warnings

import betahat as bh

pytestmark = ignore_warnings


def build_panel(row_count=70, firm_count=7):
    rng = np.random.default_rng(1)
    firm, year = rng.integers(firm_count, size=row_count), rng.integers(4, size=row_count)
    x, z, noise = rng.normal(size=(3, row_count))
    y = x / 2 + np.sin(firm) * z + noise * (1 + np.abs(x))
    return pl.DataFrame({"firm": firm, "year": year, "x": x, "z": z, "y": y, "w": rng.uniform(1, 3, row_count)})


PANEL = build_panel()


def enumerate_wild_p_value(absorbed, null_values):
    """Test the first coefficients of y ~ x + z, with a refit for every combination of signs."""
    count, roots, firm = len(null_values), np.sqrt(PANEL["w"].to_numpy()), PANEL["firm"].to_numpy()
    X = np.hstack(
        [PANEL["x", "z"], np.ones((len(PANEL), 1)), *(PANEL[n].to_dummies(drop_first=True) for n in absorbed)]
    )
    X = X * roots[:, None]
    y, solver = PANEL["y"].to_numpy() * roots - X[:, :count] @ null_values, np.linalg.pinv(X)
    residuals = y - X[:, count:] @ np.linalg.lstsq(X[:, count:], y)[0]
    statistics = []
    for signs in product([1, -1], repeat=7):
        sample = residuals * np.take(signs, firm)
        coefficients = solver @ sample
        scores = (solver[:count] * (sample - X @ coefficients)) @ np.eye(7)[firm]
        statistics.append(coefficients[:count] @ np.linalg.solve(scores @ scores.T, coefficients[:count]))
    return np.mean(np.array(statistics) >= statistics[0] * (1 - 1e-9))


@pytest.mark.parametrize("absorbed", [[], ["firm"], ["year"], ["firm", "year"]])
def test_wild_bootstrap_equals_refits(absorbed):
    formula = "y ~ x + z" + f" | {' + '.join(absorbed)}" * bool(absorbed)
    fit = bh.fit(formula, PANEL, weights="w", vcov="cluster:firm")
    test = fit.test("x = 0.1", method="wild", level=0.9)
    assert test.p == enumerate_wild_p_value(absorbed, [0.1])
    assert fit.test("x = 0.1, z = -0.3", method="wild").p == enumerate_wild_p_value(absorbed, [0.1, -0.3])
    for limit, step in ((test.lower, 1e-4), (test.upper, -1e-4)):
        inside, outside = (enumerate_wild_p_value(absorbed, [0.1 + limit + s]) for s in (step, -step))
        assert inside > 0.1 >= outside


def test_random_draws_approximate_enumeration_in_any_row_order():
    panel = build_panel(200, 13)
    fits = [bh.fit("y ~ x + z", data, vcov="cluster:firm") for data in (panel, list(panel.reverse().iter_slices(30)))]
    first, second = (fit.test("z", method="wild", draws=4000, seed=3).p for fit in fits)
    assert first == second == pytest.approx(fits[0].test("z", method="wild").p, abs=0.03)
    assert first != fits[0].test("z", method="wild", draws=4000, seed=4).p


@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ x + z | firm", "y ~ x + z | year"])
def test_pairs_bootstrap_draws_are_refits_of_resampled_clusters(formula):
    panel = build_panel(60, 3)
    firms = panel.partition_by("firm")
    refits = [bh.fit(formula, pl.concat(s), weights="w").coef for s in combinations_with_replacement(firms, 3)]
    draws = bh.fit(formula, panel, weights="w", vcov="cluster:firm").bootstrap_coefficients(300).to_numpy()
    distances = np.abs(draws[:, None] - np.array(refits)).max(axis=2)
    assert distances.min(axis=0).max() < 1e-9
    assert distances.min(axis=1).max() < 1e-9


@pytest.mark.parametrize(("row_count", "freq"), [(500, None), (500, "count"), (9000, None)])
def test_row_bootstrap_approximates_hc0_in_any_chunks(row_count, freq):
    panel = build_panel(row_count).with_columns(count=pl.col("year") + 1).sort("y")
    fit, chunked = (
        bh.fit("y ~ x | year", data, vcov="HC0", freq=freq) for data in (panel, list(panel.iter_slices(200)))
    )
    draws = fit.bootstrap_coefficients(600)
    assert draws["x"].std() == pytest.approx(fit.se["x"], rel=0.1)
    assert_allclose(chunked.bootstrap_coefficients(600), draws)


def test_resample_without_a_level_gives_nan():
    draws = bh.fit("y ~ x + I(firm == 2)", PANEL, vcov="cluster:firm").bootstrap_coefficients(500)
    assert np.isnan(draws.to_numpy()).mean(axis=0) == pytest.approx([0, 0, (6 / 7) ** 7], abs=0.06)


@pytest.mark.parametrize(
    ("vcov", "text", "options", "message"),
    [
        ("HC1", "x", {}, "resamples clusters"),
        ("cluster:firm,year", "x", {}, "one cluster column"),
        ("cluster:firm", "x / z", {}, "linear hypotheses"),
        ("cluster:firm", "x", {"draws": 0}, "draws must"),
        ("cluster:firm", "x", {"seed": 0.5}, "seed must"),
    ],
)
def test_wild_bootstrap_refuses_bad_input(vcov, text, options, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.fit("y ~ x + z", PANEL, vcov=vcov).test(text, method="wild", **options)


@pytest.mark.parametrize(("options", "message"), [({"vcov": "HAC:2"}, "independent rows"), ({"ridge": 1}, "ridge")])
def test_pairs_bootstrap_refuses_other_fits(options, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.fit("y ~ x", PANEL, **options).bootstrap_coefficients()
