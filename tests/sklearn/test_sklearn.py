import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import linear_model
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks
from support.fits import ignore_warnings

import betahat as bh
from betahat.sklearn import Basis, FormulaRegressor, LinearRegression, Ridge


def build_problem(row_count=60, column_count=4, targets=()):
    rng = np.random.default_rng(0)
    X = rng.normal(2, 1, (row_count, column_count)) * np.linspace(1, 3, column_count)
    y = X @ rng.normal(size=(column_count, *targets)) + rng.normal(5, 1, (row_count, *targets))
    return X, y, rng.integers(0, 4, row_count) / 2


def assert_same_coefficients(actual, expected, tolerance=1e-9):
    for name in ("coef_", "intercept_"):
        assert np.shape(getattr(actual, name)) == np.shape(getattr(expected, name))
        assert_allclose(getattr(actual, name), getattr(expected, name), rtol=tolerance, atol=tolerance)


@parametrize_with_checks([LinearRegression(), LinearRegression(positive=True), Ridge()])
def test_estimator_checks(estimator, check):
    check(estimator)


@ignore_warnings
@parametrize_with_checks([FormulaRegressor(), Basis()])
def test_estimator_checks_of_formulas(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", [LinearRegression, Ridge])
@pytest.mark.parametrize("targets", [(), (1,), (3,)])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("positive", [False, True])
def test_agrees_with_scikit_learn(kind, targets, intercept, positive):
    X, y, weights = build_problem(targets=targets)
    options = {"fit_intercept": intercept, "positive": positive, "tol": 1e-12}
    for w in (None, weights):
        actual, expected = kind(**options).fit(X, y, w), getattr(linear_model, kind.__name__)(**options).fit(X, y, w)
        # scikit-learn's bounded ridge is iterative.
        assert_same_coefficients(actual, expected, 1e-3 if positive and kind is Ridge else 1e-9)
        assert actual.predict(X).shape == expected.predict(X).shape


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("shape", ["full", "collinear", "wide"])
def test_minimum_norm_rank_and_singular_values(shape, intercept):
    X, y, _ = build_problem(6, 15) if shape == "wide" else build_problem()
    if shape == "collinear":
        X = np.column_stack([X, np.eye(3)[np.arange(60) % 3], 3 * X[:, 0], np.full(60, 7.0), np.zeros(60)])
    actual = LinearRegression(fit_intercept=intercept).fit(X, y)
    centred = X - intercept * X.mean(0)
    assert_allclose(actual.coef_, np.linalg.pinv(centred, 1e-10) @ y, atol=1e-10)
    assert_allclose(actual.intercept_, intercept * (y.mean() - X.mean(0) @ actual.coef_), atol=1e-10)
    assert actual.rank_ == np.linalg.matrix_rank(centred)
    assert_allclose(actual.singular_, np.linalg.svd(centred, compute_uv=False), atol=1e-10)


def test_wide_matrices_are_solved_from_their_rows():
    X, y, _ = build_problem(20, 12_000)
    X[:, 0] *= 1e9
    model = LinearRegression().fit(X, y)
    assert_allclose(model.predict(X), y, rtol=1e-6)
    assert model.rank_ == 19
    assert not hasattr(model, "result_")
    with pytest.raises(bh.BetahatError, match="from the first rows on"):
        model.partial_fit(X, y)
    assert model.fit(X[:, :3], y).result_.rank == 4
    assert_same_coefficients(Ridge().fit(sparse.csr_array(X[:, 1:]), y), linear_model.Ridge().fit(X[:, 1:], y), 1e-7)


def test_float32_columns_that_are_collinear_to_their_own_precision():
    X, y, _ = build_problem()
    X = np.column_stack([X, X[:, 0] + X[:, 1]])
    narrow = LinearRegression().fit(X.astype(np.float32), y)
    assert narrow.coef_.dtype == np.float32
    assert_same_coefficients(narrow, LinearRegression().fit(X, y), 1e-5)


def test_float32_columns_with_an_offset_stay():
    year = np.arange(1990, 2030, dtype=np.float32)
    assert_allclose(LinearRegression().fit(year[:, None], 2 * year).coef_, [2])


def test_mixed_units_are_kept():
    i = np.arange(40)
    X = np.column_stack([5e5 * (i * 17 % 41) / 4, i % 2])
    assert_allclose(LinearRegression().fit(X, X @ [2e-6, 5] + (i * 37 % 23 - 11) / 10).coef_[1], 5.050881, rtol=1e-6)


def test_a_large_ill_conditioned_fit_is_summed_again():
    x, z = np.random.default_rng(0).integers(-1000, 1000, (2, 30_000)).astype(float)
    X = np.column_stack([x, x + z / 2**25])
    assert_allclose(LinearRegression().fit(X, X @ [3, -2]).coef_, [3, -2], rtol=1e-10)


def test_positive_with_every_slope_at_its_bound():
    X = build_problem()[0][:, :1]
    for intercept in (True, False):
        model = LinearRegression(positive=True, fit_intercept=intercept).fit(X, -X[:, 0])
        assert_allclose([*model.coef_, model.intercept_], [0, -intercept * X.mean()])


def test_a_penalty_for_each_target():
    X, y, _ = build_problem(targets=(2,))
    assert_same_coefficients(Ridge([0.0, 30.0]).fit(X, y), linear_model.Ridge(np.array([0.0, 30.0])).fit(X, y))
    with pytest.raises(bh.BetahatError, match="one for each target"):
        Ridge([1, 2, 3]).fit(X, y)


@pytest.mark.parametrize("kind", [LinearRegression, Ridge])
def test_sparse_rows_in_several_chunks(kind, monkeypatch):
    monkeypatch.setattr("betahat.sklearn.linear.choose_chunk_rows", lambda rows, columns: 25)
    X, y, weights = build_problem()
    X[X < 3] = 0
    assert_same_coefficients(
        kind().fit(sparse.csc_array(X), y, weights), getattr(linear_model, kind.__name__)().fit(X, y, weights)
    )


@pytest.mark.parametrize("kind", [LinearRegression, Ridge])
def test_partial_fit_equals_one_fit(kind):
    X, y, weights = build_problem(targets=(2,))
    weights[:2] = weights[40:] = 1
    model = kind().partial_fit(X[:2], y[:2]).partial_fit(X[2:40], y[2:40], weights[2:40])
    model = pickle.loads(pickle.dumps(model)).partial_fit(X[40:], y[40:])
    assert_same_coefficients(model, kind().fit(X, y, weights), 1e-12)
    assert model.result_["y1"].n == np.count_nonzero(weights)
    with pytest.raises(bh.BetahatError, match="number of targets"):
        model.partial_fit(X, y[:, 0])


def test_result_is_the_full_fit():
    X, y, weights = build_problem()
    result, expected = LinearRegression().fit(X, y, weights).result_, bh.fit_arrays(X, y, weights=weights)
    assert result.se == expected.se
    assert_array_equal(result.residuals(), expected.residuals())


def test_result_of_ridge_keeps_its_penalty_when_pickled():
    X, y, _ = build_problem()
    model = Ridge(20).fit(X, y)
    for result in (model.result_, pickle.loads(pickle.dumps(model.result_))):
        assert_allclose(np.asarray(result.coef), [model.intercept_, *model.coef_])


def test_result_of_a_bounded_fit_has_its_coefficients():
    X, y, _ = build_problem()
    model = LinearRegression(positive=True).fit(X, y)
    assert 0 in model.coef_
    assert_allclose(model.result_.rss, ((y - model.predict(X)) ** 2).sum())


def test_a_pickle_contains_no_rows():
    X, y, _ = build_problem(5000)
    assert len(pickle.dumps(LinearRegression().fit(X, y))) < X.nbytes / 10


@pytest.fixture(scope="module")
def diamonds():
    return bh.datasets.diamonds().sample(600, seed=0).to_pandas()


def test_formula_regressor_predicts_in_the_units_of_y(diamonds):
    X, y, formula = diamonds.drop(columns="price"), diamonds["price"], "log(price) ~ log(carat) + cut"
    logs = bh.fit(formula, diamonds).predict(X)
    assert_allclose(FormulaRegressor(formula).fit(X, y).predict(X), np.exp(logs))
    assert_allclose(FormulaRegressor(formula).fit(diamonds).predict(X), logs)
    for right in ("log(carat) + cut", "~ log(carat) + cut"):
        assert_allclose(FormulaRegressor(right).fit(X, np.log(y)).predict(X), logs)
    with pytest.raises(bh.BetahatError, match="formula transforms it"):
        FormulaRegressor(formula).fit(diamonds, np.log(y))


@pytest.mark.filterwarnings("ignore:Some predictions extrapolate")
def test_grid_search_over_formulas_and_bases():
    x = np.random.default_rng(0).uniform(-2, 2, 200)
    X, y = pd.DataFrame({"x": x}), x**3 + np.sin(50 * x) / 10
    formulas = ["x", "poly(x, 3)", "poly(x, 2)"]
    for model, name in ((FormulaRegressor(), "formula"), (make_pipeline(Basis(), Ridge(1e-9)), "basis__formula")):
        search = GridSearchCV(model, {name: formulas}, cv=KFold(3), error_score="raise").fit(X, y)
        assert search.best_params_[name] == "poly(x, 3)"
        assert search.best_score_ > 0.99


def test_basis_gives_named_columns():
    table = pd.DataFrame({"x": [1.0, 2, 3, 4], "g": list("abab")}, index=[7, 8, 9, 10])
    basis = Basis("poly(x, 2, raw=True) + g + x:g").set_output(transform="pandas").fit(table)
    columns = basis.transform(table)
    assert columns.index.tolist() == [7, 8, 9, 10]
    assert columns.iloc[:, :2].to_numpy().tolist() == [[1, 1], [2, 4], [3, 9], [4, 16]]
    assert columns["g[b]"].tolist() == [0, 1, 0, 1]
    with pytest.warns(bh.BetahatWarning, match="unseen level"):
        unseen = basis.transform(pd.DataFrame({"x": [2.0, 2.0], "g": ["z", "b"]}))
    assert unseen.isna().all(axis=1).tolist() == [True, False]


def test_basis_in_a_pipeline_fits_like_the_formula(diamonds):
    columns = make_column_transformer((Basis("bs(carat, df=5)"), ["carat"]), (Basis("cut"), ["cut"]))
    model = make_pipeline(columns, LinearRegression()).fit(diamonds, diamonds["price"])
    assert_allclose(model.predict(diamonds), bh.fit("price ~ bs(carat, df=5) + cut", diamonds).fitted(), rtol=1e-8)
    assert model[0].get_feature_names_out()[0] == "basis-1__bs(carat, df=5)[1]"
