"""Every entry point validates the same options and gets the same accuracy from the pipeline."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.fits import ignore_warnings

import betahat as bh
from betahat.sklearn import Basis, FormulaRegressor, LinearRegression, Ridge

TABLE = {"x": np.arange(12.0), "g": np.array(list("abc") * 4), "y": np.arange(12.0) ** 2}
FORMULA_FUNCTIONS = {
    "fit": lambda formula, **options: bh.fit(formula, TABLE, **options),
    "fit_by": lambda formula, **options: bh.fit_by(formula, TABLE, "g", **options),
    "compare": lambda formula, **options: bh.compare([formula], TABLE, folds=2, **options),
    "design": lambda formula, **options: bh.design(formula, TABLE, **options),
}


@pytest.mark.parametrize("name", FORMULA_FUNCTIONS)
def test_a_formula_needs_a_response(name):
    with pytest.raises(bh.BetahatError, match="needs a response"):
        FORMULA_FUNCTIONS[name]("~ x")


@pytest.mark.parametrize("name", FORMULA_FUNCTIONS)
@pytest.mark.parametrize(
    ("options", "message"),
    [({"missing": "keep"}, "'keep'"), ({"levels": {"g": "abc"}}, "lists"), ({"levels": {"g": ["a", "a"]}}, "twice")],
)
def test_invalid_options_are_rejected(name, options, message):
    with pytest.raises(bh.BetahatError, match=message):
        FORMULA_FUNCTIONS[name]("y ~ x", **options)


@pytest.mark.parametrize("formula", ["x0 + x1", "~ x0 + x1", " ~ .", "."])
def test_the_tilde_is_optional_in_estimators(formula):
    X = np.column_stack([TABLE["x"], np.sin(TABLE["x"])])
    assert_allclose(Basis(formula).fit_transform(X), X)
    assert_allclose(FormulaRegressor(formula).fit(X, TABLE["y"]).predict(X), bh.fit_arrays(X, TABLE["y"]).fitted())


def test_basis_rejects_a_response():
    with pytest.raises(bh.BetahatError, match="only the right side"):
        Basis("x0 ~ x1").fit(np.eye(2))


def test_each_target_of_ridge_keeps_its_own_alpha():
    X, y = TABLE["x"][:, None], np.column_stack([TABLE["y"]] * 3)
    model = Ridge([0.0, 10.0, 100.0]).fit(X[:6], y[:6]).partial_fit(X[6:], y[6:])
    centered = TABLE["x"] - TABLE["x"].mean()
    assert_allclose(model.coef_[:, 0], centered @ TABLE["y"] / (centered @ centered + np.array([0, 10, 100])))
    assert [fit.ridge for fit in model.result_.values()] == [None, 10, 100]


@ignore_warnings
def test_every_entry_point_retries_with_exact_sums():
    # The columns and the response are integers below 2**53, so the coefficients are exactly (1, 2, -3).
    rng = np.random.default_rng(0)
    base = rng.integers(0, 10**7, 80_000).astype(float)
    X = np.column_stack([base, base + rng.integers(-1, 2, len(base))])
    y = 1 + X @ [2, -3]
    first, second = bh.fit_arrays(X[:40_000], y[:40_000]), bh.fit_arrays(X[40_000:], y[40_000:])
    slopes = {
        "fit_arrays": np.asarray(bh.fit_arrays(X, y).coef)[1:],
        "update": np.asarray(first.update((X[40_000:], y[40_000:])).coef)[1:],
        "merge": np.asarray(bh.merge([first, second]).coef)[1:],
        "project": bh.project(y - 1, X).coef,
        "LinearRegression": LinearRegression().fit(X, y).coef_,
    }
    for name, actual in slopes.items():
        assert_allclose(actual, [2, -3], rtol=1e-10, err_msg=name)
