"""Many targets are summed and solved together. Fits of one target at a time are the reference."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array
from sklearn import linear_model
from sklearn.base import clone

from betahat import BetahatError
from betahat.sklearn import LinearRegression, Ridge

pytestmark = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")

TARGET_COUNT = 20
ESTIMATORS = [
    LinearRegression(),
    LinearRegression(fit_intercept=False),
    LinearRegression(positive=True),
    Ridge(alpha=2.0),
    Ridge(alpha=2.0, fit_intercept=False),
]


def build_arrays(kind="plain"):
    generator = np.random.default_rng(0)
    X, y = generator.normal(size=(60, 5)), generator.normal(size=(60, TARGET_COUNT))
    if kind == "aliased":
        X[:, 3] = 2 * X[:, 1]
    elif kind == "ill-conditioned":
        X = np.vander(np.linspace(10, 11, 60), 6)[:, :-1]
        y += 1e6
    return X, y, generator.integers(4, size=60) / 3


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=str)
@pytest.mark.parametrize("kind", ["plain", "aliased", "ill-conditioned", "sparse"])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_coefficients_match_separate_fits(estimator, kind, is_weighted):
    X, y, weights = build_arrays(kind)
    X, weights = csr_array(X) if kind == "sparse" else X, weights if is_weighted else None
    model = clone(estimator).fit(X, y, weights)
    for target in (0, 7, TARGET_COUNT - 1):
        expected = clone(estimator).fit(X, y[:, target], weights)
        tolerance = 1e-12 if kind == "ill-conditioned" else 1e-13
        assert_allclose(model.coef_[target], expected.coef_, rtol=tolerance, atol=1e-15)
        assert_allclose(np.broadcast_to(model.intercept_, TARGET_COUNT)[target], expected.intercept_, rtol=tolerance)


def test_each_target_has_a_result():
    X, y, weights = build_arrays()
    actual = LinearRegression().fit(X, y, weights).result_["y7"]
    expected = LinearRegression().fit(X, y[:, 7], weights).result_
    assert_allclose(list(actual.se.values()), list(expected.se.values()), rtol=1e-13)
    assert_allclose(actual.residuals(), expected.residuals(), atol=1e-13)


def test_modified_targets_are_detected():
    X, y, _ = build_arrays()
    model = LinearRegression().fit(X, y)
    y[:, 7] *= 2
    with pytest.raises(BetahatError, match="changed"):
        model.result_["y7"].residuals()


def test_partial_fit_continues_from_a_pickle_with_a_penalty_for_each_target():
    (X, y, _), alphas = build_arrays(), np.arange(TARGET_COUNT) % 3 * 1.5
    model = pickle.loads(pickle.dumps(Ridge(alpha=alphas).fit(X[:30], y[:30]))).partial_fit(X[30:], y[30:])
    assert_allclose(model.coef_, linear_model.Ridge(alpha=alphas).fit(X, y).coef_, atol=1e-13)
    for target, fit in enumerate(pickle.loads(pickle.dumps(model)).result_.values()):
        assert_allclose(list(fit.coef.values())[1:], model.coef_[target], atol=1e-13)
    with pytest.raises(BetahatError, match="number of targets"):
        model.partial_fit(X, y[:, 1:])


def test_memory_is_linear_in_targets():
    X, y = build_arrays()[0], np.random.default_rng(1).normal(size=(60, 4000))
    tracemalloc.start()
    try:
        model = Ridge().fit(X, y)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert_allclose(model.coef_, linear_model.Ridge().fit(X, y).coef_, atol=1e-13)
    assert peak_bytes < 10 * y.nbytes
