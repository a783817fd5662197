"""Seeded simulations: intervals cover what they claim, each fault is found, and a sound model is left in peace."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import betahat as bh

DRAW_COUNT = 600
# Three standard errors of a share near 95%.
COVERAGE_TOLERANCE = 3 * np.sqrt(0.95 * 0.05 / DRAW_COUNT)


def build_ar1_series(shocks, correlation):
    return np.convolve(shocks, correlation ** np.arange(30))[: len(shocks)]


def simulate_slope_fit(rng, vcov, n=400):
    x, e, firm = rng.normal(size=n), rng.normal(size=n), np.arange(n) // 5
    if vcov == "HC3":
        e *= np.abs(x)
    elif isinstance(vcov, bh.Cluster):
        x, e = x + rng.normal(size=n)[firm], e + rng.normal(size=n)[firm]
    elif isinstance(vcov, bh.HAC):
        x, e = build_ar1_series(x, 0.5), build_ar1_series(e, 0.5)
    return {"x": x, "y": 1 + 2 * x + e, "firm": firm}


@pytest.mark.parametrize(("vcov", "n"), [("classical", 8), ("HC3", 400), (bh.Cluster("firm"), 400), (bh.HAC(15), 2000)])
def test_coefficient_intervals_cover(vcov, n):
    rng = np.random.default_rng(1)
    fits = [bh.fit("y ~ x", simulate_slope_fit(rng, vcov, n), vcov=vcov) for _ in range(DRAW_COUNT)]

    def compute_coverage(fits):
        return np.mean([row[-2] < 2 < row[-1] for row in (fit.table().row(1) for fit in fits)])

    assert compute_coverage(fits) == pytest.approx(0.95, abs=COVERAGE_TOLERANCE)
    if vcov != "classical":
        assert compute_coverage(fit.with_vcov("classical") for fit in fits) < 0.95 - COVERAGE_TOLERANCE


def test_intervals_for_new_rows_cover_in_original_units():
    rng, x, covered = np.random.default_rng(2), np.linspace(0, 1, 10), []
    for _ in range(DRAW_COUNT):
        fit = bh.fit("log(y) ~ x", {"x": x, "y": np.exp(x + rng.normal(size=10) / 2)})
        for kind, true_value in (("confidence", np.exp(0.9)), ("prediction", np.exp(0.9 + rng.normal() / 2))):
            _, lower, upper = fit.interval({"x": [0.9]}, kind, original_scale=True).row(0)
            covered.append(lower < true_value < upper)
    assert_allclose(np.reshape(covered, (-1, 2)).mean(axis=0), 0.95, atol=COVERAGE_TOLERANCE)


@pytest.mark.parametrize(("function", "inverse"), [("log", np.exp), ("log10", lambda v: 10**v), ("sqrt", np.square)])
def test_medians_and_means_in_original_units(function, inverse):
    y = inverse(3 + np.random.default_rng(3).normal(size=200_000) / 3)
    fit, row = bh.fit(f"{function}(y) ~ 1", {"y": y}), {"y": [1.0]}
    assert fit.predict(row, original_scale=True)[0] == pytest.approx(np.median(y), rel=0.004)
    assert fit.predict(row, original_scale="mean")[0] == pytest.approx(y.mean(), rel=0.004)


def simulate_table(seed, n, violation=None):
    rng = np.random.default_rng(seed)
    x, z, e, g = rng.uniform(0, 4, n), rng.normal(size=n), rng.normal(size=n), rng.integers(0, 3, n)
    match violation:
        case "curvature":
            e += 0.5 * (x - 2) ** 2
        case "unequal variance":
            e *= 0.3 + x / 2
        case "heavy tails":
            e = rng.standard_t(3, n)
        case "serial correlation":
            e = build_ar1_series(e, 0.5)
        case "collinearity":
            z = x + z / 5
        case "influential rows":
            x[17], e[17] = 25, -15
    return pl.DataFrame({"y": 1 + x + z + g + e, "x": x, "z": z, "g": np.array(list("abc"))[g]})


def list_failed_checks(data, formula="y ~ x + z + g"):
    return bh.fit(formula, data).check().filter("found")


@pytest.mark.parametrize(
    "violation",
    ["curvature", "unequal variance", "heavy tails", "serial correlation", "collinearity", "influential rows"],
)
def test_each_violation_is_detected(violation):
    verdicts = [list_failed_checks(simulate_table(seed, 600, violation)).filter(check=violation) for seed in range(30)]
    assert sum(map(len, verdicts)) >= 28
    assert all(pl.concat(verdicts)["advice"])


@pytest.mark.parametrize(("n", "draw_count"), [(40, 200), (300, 200), (50_000, 4)])
def test_a_correct_model_passes_the_checks(n, draw_count):
    assert sum(len(list_failed_checks(simulate_table(seed, n))) for seed in range(draw_count)) <= 0.03 * draw_count


def test_a_significant_but_trivial_fault_is_let_go():
    data = simulate_table(0, 50_000).with_columns(pl.col("y") + 0.05 * pl.col("x") ** 2)
    assert bh.fit("y ~ x + I(x**2) + z + g", data).p["I(x**2)"] < 1e-20
    assert list_failed_checks(data).is_empty()


def test_the_advice_cures_the_curvature():
    data = simulate_table(0, 600, "curvature")
    assert "poly(x, 3)" in list_failed_checks(data)["advice"][0]
    assert list_failed_checks(data, "y ~ poly(x, 3) + z + g").is_empty()
    assert list_failed_checks(data, "y ~ x * g + I(x**2) + z").is_empty()


def test_small_absorbed_groups_are_not_serial_correlation():
    data = simulate_table(0, 601).with_columns(pair=pl.int_range(601) // 2)
    assert list_failed_checks(data, "y ~ x + z + g | pair").is_empty()


def test_sizes_are_the_textbook_ones_however_the_rows_are_cut():
    data = simulate_table(0, 600, "curvature")
    fit = bh.fit("y ~ x + z", data)
    X, e, influence = bh.design("y ~ x + z", data).X, fit.residuals(), fit.influence()
    hat, r = X @ np.linalg.pinv(X), influence["standardized"].to_numpy()
    expected = [
        1 - bh.fit("y ~ poly(x, 3) + z", data).rss / fit.rss,
        (r**4).mean() / (r**2).mean() ** 2 - 3,
        e[1:] @ e[:-1] / fit.rss + np.trace(hat, 1) / fit.df_resid,
        fit.vif()["vif"].max(),
        influence["cooks_d"].max(),
    ]
    assert_allclose(fit.check()["size"][[0, 2, 3, 4, 5]], expected)
    assert_allclose(fit.check([data[:1], data[1:250], data[250:]])["size"], fit.check()["size"])
