from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import betahat as bh


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    x, z = rng.uniform(1, 3, (2, 60))
    g, w, k = np.array(list("abc"))[np.arange(60) % 3], rng.uniform(0.5, 2, 60), rng.integers(1, 4, 60)
    return {"x": x, "z": z, "g": g, "w": w, "k": k, "y": x - z + rng.normal(size=60)}


def test_diamonds_matrix_and_guess(examples):
    expected, diamonds = examples["diamonds"], bh.datasets.diamonds()
    design = bh.design(expected["formula"], diamonds)
    assert design.names == ("Intercept", "carat", "depth", "table")
    assert_array_equal(design.X[:5], expected["first_rows_of_X"])
    assert_array_equal(design.y, diamonds["price"])
    fit = bh.fit(expected["formula"], diamonds)
    guess = fit.with_coef(np.array(expected["guess"]["coef"])[:, None])
    assert guess.loss == pytest.approx(expected["guess"]["loss"], rel=1e-12)
    assert guess.predict()[2] == pytest.approx(expected["guess"]["prediction_for_row_2"], rel=1e-12)
    assert guess.predict(diamonds[2]) == pytest.approx(expected["guess"]["prediction_for_row_2"], rel=1e-12)
    assert_allclose(guess.gradient, expected["guess"]["gradient_of_rss"], rtol=1e-11)
    assert_allclose(fit.with_coef(fit.coef).gradient / guess.gradient, 0, atol=1e-12)


def test_iris_guess(examples, iris):
    expected = examples["iris_jittered"]
    guess = bh.fit(expected["formula"], iris).with_coef(expected["guess"]["coef"])
    assert guess.rss == pytest.approx(expected["guess"]["rss"], rel=1e-13)
    assert "RSS 428.9" in repr(guess)


@pytest.mark.parametrize("degree", [3, 10])
def test_guess_of_raw_powers_against_rationals(iris, degree):
    fit = bh.fit(f"petal_length ~ poly(sepal_width, {degree}, raw=True)", iris)
    theta = [float(f"{value:.12g}") for value in fit.coef.values()]
    exact = [Fraction(y) - sum(Fraction(t) * Fraction(x) ** k for k, t in enumerate(theta)) for x, y in iris.rows()]
    guess = fit.with_coef(theta)
    assert guess.rss == pytest.approx(float(sum(e * e for e in exact)), rel=1e-10)
    assert_allclose(guess.residuals(), np.array(exact, dtype=float), atol=1e-9)


def test_design_is_the_textbook_matrix(table):
    x, z, g = table["x"], table["z"], table["g"]
    design = bh.design("log(w) ~ poly(x, 2, raw=True) + C(g, contrast='sum') + g:z + offset(z)", table)
    a, b, c = (1.0 * (g == level) for level in "abc")
    assert_array_equal(design.X, np.column_stack([x**0, x, x * x, a - c, b - c, a * z, b * z, c * z]))
    assert_array_equal(design.y, np.log(table["w"]) - z)
    assert bh.design("y + w ~ 0 + x", table).y.shape == (60, 2)


def test_design_drops_missing_values_and_keeps_aliased_columns(table):
    table["x"][4] = np.nan
    with pytest.warns(bh.BetahatWarning, match="missing"):
        design = bh.design("y ~ x + I(2 * x)", table)
    assert_array_equal(design.X[:, 2], 2 * np.delete(table["x"], 4))


@pytest.mark.parametrize(
    ("formula", "ridge"),
    [
        *((formula, None) for formula in ("y ~ x * g + offset(z)", "y ~ 0 + x + z", "y ~ g * poly(x, 2, raw=True)")),
        # With these formulas, a ridge fit has the columns of design().
        *((formula, 0.5) for formula in ("y ~ x + offset(z)", "y ~ 0 + x + z", "y ~ 0 + g + g:poly(x, 2, raw=True)")),
    ],
)
def test_guess_follows_the_textbook_with_weights(table, formula, ridge):
    design, weights = bh.design(formula, table), table["w"] * table["k"]
    theta = np.random.default_rng(1).normal(size=len(design.names))
    guess, residuals = (
        bh.fit(formula, table, weights="w", freq="k", ridge=ridge).with_coef(theta),
        design.y - design.X @ theta,
    )
    assert_allclose(guess.residuals(), residuals, atol=1e-12)
    assert guess.loss == pytest.approx(weights @ residuals**2 / table["k"].sum(), rel=1e-12)
    assert_allclose(guess.gradient, -2 * design.X.T @ (weights * residuals), rtol=1e-10)


def test_guess_may_use_an_aliased_column_or_name_a_few(table):
    with pytest.warns(bh.BetahatWarning):
        fit = bh.fit("y ~ x + I(2 * x)", table)
    assert_allclose(fit.with_coef([1, 2, 3]).predict(table), 1 + 8 * table["x"])
    assert fit.with_coef(fit.coef).rss == pytest.approx(fit.rss)
    assert list(fit.with_coef({"x": 5}).coef.values()) == [fit.coef["Intercept"], 5, 0]


@pytest.mark.parametrize(
    ("theta", "message"),
    [
        ([1], "2 coefficients"),
        ([1, np.nan], "of x is nan"),
        (["a", 1], "numbers"),
        ({"X": 1}, "'x'"),
        ([1e300, 1], "large"),
    ],
)
def test_bad_guesses(table, theta, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.fit("y ~ x", table).with_coef(theta)


def test_absorbed_levels_have_no_matrix_and_no_guess(table):
    for call in (lambda: bh.design("y ~ x | g", table), lambda: bh.fit("y ~ x | g", table).with_coef([1])):
        with pytest.raises(bh.BetahatError, match="Absorbed"):
            call()


def test_solvers_lose_the_digits_that_theory_predicts(examples, iris):
    expected = examples["iris_jittered"]
    well_conditioned = bh.compare_solvers(expected["formula"], iris)
    assert well_conditioned["solver"].to_list() == ["inv", "solve", "QR", "SVD", "betahat"]
    assert_allclose(well_conditioned["rss"], expected["rss"], rtol=1e-12)
    formula = "petal_length ~ poly(sepal_width, 10, raw=True)"
    ill_conditioned = bh.compare_solvers(formula, iris).rows_by_key("solver", named=True, unique=True)
    assert (
        ill_conditioned["inv"]["digits"] < 1
        and ill_conditioned["QR"]["digits"] > 2
        and ill_conditioned["betahat"]["digits"] > 13
    )
    assert ill_conditioned["inv"]["rss"] > ill_conditioned["betahat"]["rss"] + 0.1
    assert ill_conditioned["betahat"]["rss"] == pytest.approx(expected["rss_by_polynomial_degree"]["10"], rel=1e-12)


def test_a_solver_failure_is_reported():
    rows = bh.compare_solvers("y ~ x", {"x": [1.0, 1, 1, 1], "y": [1.0, 2, 3, 6]})
    assert "singular" in rows["note"][0] and rows["digits"].is_nan().all()
    assert_allclose(rows["rss"][3:], 14)


def test_worked_projections(examples):
    for case in examples["projections"]:
        X, y = np.array(case["columns"]).T, np.array(case["y"])
        projection = bh.project(y, onto=X)
        assert projection.rank == case["rank"]
        for fitted in (projection.fitted, X @ projection.coef, projection.hat_matrix() @ y, y - projection.residual):
            assert_allclose(fitted, case["fitted"], atol=1e-13)


@pytest.mark.parametrize(("n", "k"), [(1, 1), (2, 5), (30, 4), (200_000, 2)])
def test_projection_in_any_dimension(n, k):
    rng = np.random.default_rng(n)
    X, y = rng.normal(size=(n, k)), rng.normal(size=n)
    projection, basis = bh.project(y[:, None], X), np.linalg.qr(X).Q
    assert projection.rank == min(n, k)
    assert_allclose(projection.fitted, basis @ (basis.T @ y), atol=1e-12)
    cosine = np.linalg.norm(basis.T @ y) / np.linalg.norm(y)
    assert np.cos(np.radians(projection.angle)) == pytest.approx(cosine)
    if n > 100_000:
        with pytest.raises(bh.BetahatError, match="hat matrix"):
            projection.hat_matrix()


def test_projection_onto_nothing_and_of_nothing():
    onto_zero, of_zero = bh.project([1, 2], [0, 0]), bh.project([0, 0, 0], [1, 2, 3])
    assert (onto_zero.rank, onto_zero.angle) == (0, 90) and not onto_zero.hat_matrix().any()
    assert np.isnan(of_zero.angle) and not of_zero.fitted.any()
    assert "the origin" in onto_zero.plot().layout.annotations[0].text
    assert "y 0, ŷ 0" in of_zero.plot().layout.annotations[0].text


@pytest.mark.parametrize(
    ("y", "onto", "message"),
    [
        ([1, 2, 3], [[1, 2, 3]], "transpose"),
        ([1, np.nan], [1, 2], "y is nan at row 1"),
        ([1, 2], ["a", "b"], "real numbers"),
        ([[1, 2], [3, 4]], [1, 2], "one vector"),
        ([], [], "some entries"),
    ],
)
def test_bad_projections(y, onto, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.project(y, onto)


def get_arrow_vectors(figure):
    lines = (trace for trace in figure.data if trace.type == "scatter3d" and trace.mode == "lines")
    return {trace.name: np.diff([trace.x, trace.y, trace.z])[:, 0] for trace in lines}


@pytest.mark.parametrize("formula", ["y ~ 1", "y ~ x", "y ~ x + z + g", "y ~ poly(x, 3, raw=True)"])
def test_geometry_of_a_fit_keeps_lengths_and_angles(table, formula):
    fit, root = bh.fit(formula, table, weights="w"), np.sqrt(table["w"])
    figure = fit.plot("geometry")
    vectors = get_arrow_vectors(figure)
    actual = np.array([vectors[name] for name in ("y", "ŷ", "residual", "Intercept")])
    expected = np.array([table["y"], fit.fitted(), fit.residuals(), np.ones(60)]) * root
    assert_allclose(actual @ actual.T, expected @ expected.T, atol=1e-9)
    scene = figure.layout.scene
    scales = [scene.aspectratio[key] / np.ptp(scene[f"{key}axis"].range) for key in "xyz"]
    assert_allclose(scales, scales[0])


def test_three_rows_are_the_axes():
    vectors = get_arrow_vectors(bh.project([0.2, 0.2, 0.8], [[0.5, 1], [0.5, 1], [0.5, 1]]).plot())
    assert_allclose([vectors["y"], vectors["ŷ"], vectors["x₂"]], [[0.2, 0.2, 0.8], [0.4] * 3, [1] * 3])
    assert vectors["right angle"] @ vectors["residual"] == pytest.approx(0, abs=1e-15)
