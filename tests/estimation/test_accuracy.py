"""The promise on digits, against exact arithmetic."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.exact import count_correct_digits, solve_least_squares, solve_normal_equations

import betahat as bh

# These designs are ill-conditioned on purpose.
pytestmark = pytest.mark.filterwarnings("ignore:The columns .* are nearly collinear")


def build_conditioned_matrix(rng, row_count, column_count, condition):
    rotation = np.linalg.qr(rng.normal(size=(column_count, column_count)))[0]
    return rng.normal(size=(row_count, column_count)) * np.geomspace(1, 1 / condition, column_count) @ rotation


def assert_accurate_fit(X, y, **options):
    fit = bh.fit_arrays(X, y, **options)
    design = np.column_stack([np.ones(len(y)), X]) if options.get("intercept", True) else X
    coefficients, errors, rss = solve_least_squares(design, y)
    digits = count_correct_digits(fit.coef, coefficients, design)
    assert digits >= 10
    assert 10 <= fit.digits <= digits + 0.5
    assert_allclose(np.asarray(fit.se), errors, rtol=1e-10)
    assert fit.rss == pytest.approx(rss, rel=1e-10)
    return fit


@pytest.mark.parametrize("row_count", [30, 400, 20_000])
@pytest.mark.parametrize("condition", [1, 30, 1e2, 1e3, 1e4, 1e6, 1e8, 1e10])
@pytest.mark.parametrize("noise", [1e-9, 1e-3, 1, 1e3])
def test_any_condition_and_noise(row_count, condition, noise):
    rng = np.random.default_rng([row_count, int(condition)])
    X = build_conditioned_matrix(rng, row_count, 6, condition)
    y = X @ rng.normal(size=6) + noise * rng.normal(size=row_count)
    assert_accurate_fit(X * 10.0 ** rng.integers(-8, 8, 6), y, intercept=noise != 1)


def sort_rows(rng, X):
    return X[np.argsort(X[:, 0])] + [1e6, 0, 0]


def add_drift(rng, X):
    return X + np.linspace(0, 1e8, len(X))[:, None]


def add_level_shift(rng, X):
    return X + 1e7 * (np.arange(len(X)) > 0.7 * len(X))[:, None]


def make_late_rows_collinear(rng, X):
    X[-1000:] = 1e9 * rng.normal(size=(1000, 1)) + rng.normal(size=(1000, 3))
    return X


def add_outlier(rng, X):
    X[123_456] = 1e11
    return X


def repeat_rows(rng, X):
    return np.round(X) * 0.1 + 0.3


@pytest.mark.parametrize(
    "shape", [sort_rows, add_drift, add_level_shift, make_late_rows_collinear, add_outlier, repeat_rows]
)
def test_a_million_rows_whose_start_misleads(shape):
    rng = np.random.default_rng(1)
    X = shape(rng, rng.normal(size=(1_000_003, 3)))
    assert_accurate_fit(X, X @ [1, -2, 0.5] + rng.normal(size=len(X)))


@pytest.mark.parametrize("condition", [1, 1e2, 1e3, 1e10])
def test_a_million_rows_at_any_condition(condition):
    rng = np.random.default_rng(2)
    X = build_conditioned_matrix(rng, 1_000_000, 4, condition)
    assert_accurate_fit(X, X @ rng.normal(size=4) + 0.01 * rng.normal(size=len(X)))


def test_digits_are_not_overstated_beyond_the_guaranteed_range():
    rng = np.random.default_rng(3)
    X = build_conditioned_matrix(rng, 400, 6, 1e13)
    y = X @ rng.normal(size=6) + rng.normal(size=400)
    with pytest.warns(bh.BetahatWarning, match="digits"):
        fit = bh.fit_arrays(X, y, intercept=False)
    assert 3 < fit.digits <= count_correct_digits(fit.coef, solve_least_squares(X, y)[0], X) + 0.5


@pytest.mark.parametrize("row_count", [50, 200_000])
@pytest.mark.parametrize("unit", [1e-100, 1, 1e100])
def test_rank_is_free_of_units(row_count, unit):
    rng = np.random.default_rng(4)
    x, z = rng.normal(size=(2, row_count))
    data = {"x": x * unit, "t": 1.7e9 + z, "thrice": 3 * x, "sum": 0.1 * x + 1.7e9 + z, "y": rng.normal(size=row_count)}
    with pytest.warns(bh.BetahatWarning, match="thrice is a linear combination of x; sum is .* of x, t"):
        assert bh.fit("y ~ .", data).aliased == ("thrice", "sum")


def test_condition_is_that_of_the_scaled_design():
    X = build_conditioned_matrix(np.random.default_rng(5), 200, 4, 1e5) * [1, 1e6, 1e-6, 1]
    design = np.column_stack([np.ones(200), X])
    fit = bh.fit_arrays(X, np.arange(200.0))
    assert fit.condition == pytest.approx(np.linalg.cond(design / np.linalg.norm(design, axis=0)), rel=1e-6)


@pytest.mark.parametrize(
    ("formula", "powers"), [("y ~ poly(x, 6, raw=True)", range(7)), ("y ~ 0 + poly(x, 4, raw=True)", range(1, 5))]
)
def test_raw_powers_are_exact(formula, powers):
    rng = np.random.default_rng(6)
    x, y = 2000 + 30 * rng.random(60), rng.normal(size=60)
    columns = [[Fraction(value) ** power for value in x] for power in powers] + [list(map(Fraction, y))]
    coefficients, _, rss = solve_normal_equations(
        [[sum(map(Fraction.__mul__, a, b, strict=False)) for b in columns] for a in columns]
    )
    fit = bh.fit(formula, {"x": x, "y": y})
    assert_allclose(np.asarray(fit.coef), np.array(coefficients, dtype=float), rtol=1e-13)
    assert fit.rss == pytest.approx(float(rss), rel=1e-13)
