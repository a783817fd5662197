"""poly, bins, rbf, bs and ns."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline, CubicSpline

import betahat as bh

rng = np.random.default_rng(0)
X = rng.uniform(0, 10, 200)
DATA = {"x": X, "z": rng.normal(size=200), "g": rng.choice(list("abc"), 200), "y": np.sin(X) + rng.normal(size=200)}


def solve_with_numpy(columns, y=DATA["y"]):
    return np.linalg.lstsq(np.column_stack(columns), y)[0]


def test_diamonds_example(examples):
    example = examples["diamonds"]
    fit = bh.fit(example["formula"], bh.datasets.diamonds())
    assert_allclose([*fit.coef.values(), fit.loss, fit.r2], [*example["coef"], example["loss"], example["r2"]], 1e-13)


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("degree", [10, 15, 20])
def test_high_degrees_reach_the_true_minimum(examples, iris, degree, raw):
    fit = bh.fit(f"petal_length ~ poly(sepal_width, {degree}, raw={raw})", iris)
    minimum = examples["iris_jittered"]["rss_by_polynomial_degree"][str(degree)]
    assert_allclose([fit.rss, ((fit.predict(iris) - iris["petal_length"].to_numpy()) ** 2).sum()], minimum, rtol=1e-10)
    if raw and degree == 10:
        assert_allclose(np.asarray(fit.coef), examples["iris_jittered"]["raw_coef_degree_10"], rtol=1e-13)


@pytest.mark.parametrize("x", [X, np.exp(X), 1e9 + X.round(3)])
def test_poly_is_orthonormal(x):
    fit = bh.fit("y ~ poly(x, 8)", {"x": x, "y": DATA["y"]})
    assert_allclose(fit.covariance[1:, 1:] / fit.sigma**2, np.eye(8), atol=1e-7 if x[0] > 1e8 else 1e-11)


@pytest.mark.parametrize(
    "shape", ["g * P", "g / P", "0 + g + P", "0 + P", "g:P", "z:P", "z * P", "C(g, contrast='sum') * P", "0 + g + g:P"]
)
def test_raw_poly_equals_its_powers(shape):
    raw = bh.fit(f"y ~ {shape.replace('P', 'poly(x, 2, raw=True)')}", DATA)
    reference = bh.fit(f"y ~ {shape.replace('P', '(x + I(x**2))')}", DATA)
    for name, value in raw.coef.items():
        reference_name = name.replace("poly(x, 2, raw=True)[1]", "x").replace("poly(x, 2, raw=True)[2]", "I(x**2)")
        assert_allclose(
            [value, raw.se[name]], [reference.coef[reference_name], reference.se[reference_name]], rtol=1e-10
        )
    assert raw.rss == pytest.approx(reference.rss, rel=1e-13)


@pytest.mark.parametrize(("formula", "rounding"), [("x + poly(x, 3, raw=True)", 9), ("poly(x, 5, raw=True)", -1)])
def test_aliased_raw_powers(formula, rounding):
    x = (3 * X).round(rounding)
    with pytest.warns(bh.BetahatWarning, match="aliased"):
        fit = bh.fit(f"y ~ {formula}", {"x": x, "y": DATA["y"]})
    coefficients = np.asarray(fit.coef)
    assert_allclose(coefficients[~np.isnan(coefficients)], solve_with_numpy([x**0, x, x**2, x**3]), rtol=1e-8)


@pytest.mark.parametrize("has_explicit_edges", [False, True])
def test_ten_bins_predict_their_means(examples, iris, has_explicit_edges):
    example = examples["iris_jittered"]["ten_bins"]
    option = f"edges={example['edges']}" if has_explicit_edges else 10
    fit = bh.fit(f"petal_length ~ bins(sepal_width, {option})", iris)
    midpoints = np.convolve(example["edges"], [0.5, 0.5], "valid")
    assert_allclose(
        [*fit.predict({"sepal_width": midpoints}), fit.rss], [*example["means"], example["rss"]], rtol=1e-13
    )


def test_bins_are_closed_on_the_left_and_open_at_the_ends():
    fit = bh.fit("y ~ 0 + bins(x, edges=[2, 4])", {"x": [1, 1, 2, 3, 4, 5], "y": [1, 3, 10, 20, 100, 200]})
    assert list(fit.coef) == [f"bins(x, edges=[2, 4])[{name}]" for name in ("below 2", "2 to 4", "4 and up")]
    assert_allclose(fit.predict({"x": [-99, 2, 4, 99]}), [2, 15, 150, 150])


def test_an_empty_bin_is_said_and_has_no_prediction():
    with pytest.warns(bh.BetahatWarning, match=r"1 empty bin \(3 to 6\)"):
        fit = bh.fit("y ~ bins(x, 3)", {"x": [0, 1, 8, 9], "y": [1, 2, 3, 5]})
    with pytest.warns(bh.BetahatWarning, match="no training rows in this bin"):
        assert_allclose(fit.predict({"x": [2, 4, 7]}), [1.5, np.nan, 4])


@pytest.mark.parametrize("rows", [7, 1000, 300_000])
@pytest.mark.parametrize("kind", ["normal", "ties", "wild"])
def test_knots_are_exact_quantiles(rows, kind):
    local = np.random.default_rng(rows)
    x = local.normal(size=rows)
    x = {"normal": x, "ties": x.round(1), "wild": np.append(1 + 1e-9 * x[1:], -1e6)}[kind]
    counts = local.integers(1, 4, rows)
    fit = bh.fit("y ~ bins(x, 3, quantile=True)", {"x": x, "y": local.normal(size=rows), "n": counts}, freq="n")
    (state,) = fit._result.estimate.design.transform_state.values()
    assert_allclose(state["edges"], np.quantile(np.repeat(x, counts), [1 / 3, 2 / 3]), rtol=1e-15)


def test_rbf():
    centres = np.linspace(X.min(), X.max(), 5)
    radial_columns = [np.exp(-((X - centre) ** 2) / (2 * (centres[1] - centres[0]) ** 2)) for centre in centres]
    assert_allclose(
        np.asarray(bh.fit("y ~ rbf(x, 5)", DATA).coef), solve_with_numpy([X**0, *radial_columns]), rtol=1e-9
    )
    radial_columns = [np.exp(-((X - a) ** 2 + (DATA["z"] - b) ** 2) / 8) for a, b in [(2, -1), (7, 1)]]
    fit = bh.fit("y ~ 0 + rbf(x, z, centers=[[2, -1], [7, 1]], width=2)", DATA)
    assert_allclose(np.asarray(fit.coef), solve_with_numpy(radial_columns), rtol=1e-11)
    assert len(bh.fit("y ~ 0 + rbf(x, z, 3)", DATA).coef) == 9


@pytest.mark.filterwarnings("ignore:Some predictions extrapolate")
@pytest.mark.parametrize("degree", [1, 2, 3, 5])
def test_bs_continues_its_outer_polynomials(degree):
    inner = [2, 5, 5, 7] if degree > 1 else [2, 5, 7]
    knots, new = np.pad([X.min(), *inner, X.max()], degree, mode="edge"), np.linspace(-3, 13, 33)
    basis = BSpline(knots, np.eye(len(knots) - degree - 1)[:, 1:], degree)
    coefficients = solve_with_numpy([X**0, basis(X)])
    fit = bh.fit(f"y ~ bs(x, knots={inner}, degree={degree})", DATA)
    assert_allclose(np.asarray(fit.coef), coefficients, rtol=1e-9)
    assert_allclose(fit.predict({"x": new}), coefficients[0] + basis(new) @ coefficients[1:], rtol=1e-9)


def test_ns_is_natural_and_straight_outside():
    knots = np.quantile(X, np.linspace(0, 1, 5))
    basis = CubicSpline(knots, np.eye(5), bc_type="natural")
    curve = CubicSpline(knots, solve_with_numpy([basis(X)]), bc_type="natural")
    new = np.linspace(-4, 14, 37)
    edge = new.clip(knots[0], knots[-1])
    assert_allclose(bh.fit("y ~ ns(x, df=4)", DATA).predict({"x": new}), curve(edge) + curve(edge, 1) * (new - edge))


def test_only_the_rows_in_use_teach():
    extended = {"x": [*X, 1e6, -1e6], "y": [*DATA["y"], None, 0], "w": [1] * 201 + [0]}
    with pytest.warns(bh.BetahatWarning, match="Dropped 1 row"):
        fit = bh.fit("y ~ ns(scale(x), df=3)", extended, weights="w")
    assert_allclose(np.asarray(fit.coef), np.asarray(bh.fit("y ~ ns(scale(x), df=3)", DATA).coef), rtol=1e-12)
