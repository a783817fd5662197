import pickle
import pickletools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array
from sklearn import linear_model
from sklearn.model_selection import KFold, TimeSeriesSplit
from sklearn.utils.estimator_checks import parametrize_with_checks

from betahat.sklearn import ElasticNet, ElasticNetCV, Lasso, LassoCV, RidgeCV

CONVERGED = {"tol": 1e-14, "max_iter": 100_000}


def build_problem(row_count=80, column_count=6, targets=()):
    rng = np.random.default_rng(0)
    X = rng.normal(3, 1, (row_count, column_count)) * rng.uniform(0.3, 5, column_count)
    y = X[:, :3] @ rng.normal(size=(3, *targets)) + 3 * rng.normal(size=(row_count, *targets))
    return X, y, rng.uniform(0.2, 3, row_count)


def assert_same_attributes(estimator, X, y, weights, **reference_parameters):
    reference = getattr(linear_model, type(estimator).__name__)(**estimator.get_params() | reference_parameters)
    reference.fit(X, y, sample_weight=weights)
    estimator.fit(X, y, sample_weight=weights)
    for name in (name for name in vars(reference) if name.endswith("_")):
        actual, expected = getattr(estimator, name), getattr(reference, name)
        assert np.shape(actual) == np.shape(expected), name
        if name != "n_iter_":
            assert_allclose(actual, expected, rtol=1e-7, atol=1e-8, err_msg=name)


@parametrize_with_checks([Lasso(), ElasticNet(), LassoCV(alphas=5), ElasticNetCV(alphas=5), RidgeCV()])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", [Lasso, ElasticNet])
@pytest.mark.parametrize("targets", [(), (1,), (20,)])
@pytest.mark.parametrize("intercept", [True, False])
def test_fixed_penalty_agrees_with_sklearn(kind, targets, intercept):
    X, y, weights = build_problem(targets=targets)
    for each in (None, weights):
        assert_same_attributes(kind(alpha=0.5, fit_intercept=intercept), X, y, each, **CONVERGED)


@pytest.mark.parametrize(
    "estimator",
    [
        LassoCV(),
        LassoCV(alphas=[0.01, 1, 0.1], cv=TimeSeriesSplit(3), fit_intercept=False),
        ElasticNetCV(l1_ratio=[0.2, 0.9], alphas=10, cv=KFold(4, shuffle=True, random_state=0)),
    ],
)
def test_cross_validated_penalty_agrees_with_sklearn(estimator):
    X, y, weights = build_problem()
    for each in (None, weights):
        assert_same_attributes(estimator, X, y, each, **CONVERGED)
    assert estimator.result_.lasso == estimator.alpha_


@pytest.mark.parametrize("targets", [(), (1,), (3,)])
@pytest.mark.parametrize("parameters", [{}, {"fit_intercept": False}, {"alpha_per_target": True}])
def test_ridge_cv_agrees_with_sklearn(targets, parameters):
    X, y, weights = build_problem(targets=targets)
    estimator = RidgeCV(np.geomspace(0.1, 1000, 9), store_cv_results=True, **parameters)
    for each in (None, weights):
        assert_same_attributes(estimator, np.column_stack([X, X[:, 0]]), y, each)
    assert estimator.result_


@pytest.mark.parametrize(
    ("estimator", "column_count"),
    [(Lasso(positive=True), 6), (LassoCV(positive=True), 6), (RidgeCV(cv=3), 6), (Lasso(), 300)],
)
def test_unsupported_cases_use_sklearn(estimator, column_count):
    assert_same_attributes(estimator, *build_problem(column_count=column_count))
    assert not hasattr(estimator, "result_")


@pytest.mark.parametrize("estimator", [Lasso(), LassoCV(), RidgeCV()])
def test_sparse_input_equals_dense(estimator):
    X, y, _ = build_problem()
    expected = estimator.fit(X, y).coef_
    assert_allclose(estimator.fit(csr_array(X), y).coef_, expected, rtol=1e-9)


def test_partial_fit_equals_fit():
    X, y, _ = build_problem()
    estimator = ElasticNet(alpha=0.3).partial_fit(X[:30], y[:30]).set_params(l1_ratio=0.8).partial_fit(X[30:], y[30:])
    assert_allclose(estimator.coef_, ElasticNet(alpha=0.3, l1_ratio=0.8).fit(X, y).coef_, rtol=1e-10)


@pytest.mark.parametrize("estimator", [Lasso(), ElasticNet(), LassoCV(), ElasticNetCV(), RidgeCV()])
def test_pickle_has_a_record_and_no_internal_class(estimator):
    X, y, _ = build_problem()
    data = pickle.dumps(estimator.fit(X, y))
    strings = {argument for _, argument, _ in pickletools.genops(data) if isinstance(argument, str)}
    assert "_record" in strings
    assert {text for text in strings if text.startswith("betahat.")} == {"betahat.sklearn"}
    assert_allclose(pickle.loads(data).result_.predict(X), estimator.predict(X), rtol=1e-10)
