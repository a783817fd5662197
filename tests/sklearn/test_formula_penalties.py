"""FormulaRegressor passes its penalties to `fit`."""

import pickle

import pytest
from sklearn.base import clone

import betahat as bh
from betahat.sklearn import FormulaRegressor

FORMULA = "petal_length ~ petal_width + sepal_length + sepal_width"


@pytest.mark.parametrize("l1_ratio", [1.0, 0.4])
def test_lasso_matches_fit_after_pickle_and_clone(l1_ratio):
    iris = bh.datasets.iris()
    model = clone(pickle.loads(pickle.dumps(FormulaRegressor(FORMULA, lasso=0.3, l1_ratio=l1_ratio))))
    assert dict(model.fit(iris).result_.coef) == dict(bh.fit(FORMULA, iris, lasso=0.3, l1_ratio=l1_ratio).coef)


def test_pickle_without_lasso_parameters_can_be_cloned():
    model = FormulaRegressor(FORMULA, ridge=2.0)
    expected = model.get_params()
    del model.lasso, model.l1_ratio
    assert clone(pickle.loads(pickle.dumps(model))).get_params() == expected
