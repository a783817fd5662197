"""Estimators and a transformer for scikit-learn."""

from betahat.errors import import_extra

import_extra("sklearn", "sklearn")

from betahat.sklearn.crossvalidated import ElasticNetCV, LassoCV, RidgeCV  # noqa: E402
from betahat.sklearn.formulas import Basis, FormulaRegressor  # noqa: E402
from betahat.sklearn.lasso import ElasticNet, Lasso  # noqa: E402
from betahat.sklearn.linear import LinearRegression, Ridge  # noqa: E402

__all__ = [
    "Basis",
    "ElasticNet",
    "ElasticNetCV",
    "FormulaRegressor",
    "Lasso",
    "LassoCV",
    "LinearRegression",
    "Ridge",
    "RidgeCV",
]
