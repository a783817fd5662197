"""Lasso and ElasticNet, solved from cross-products."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn import linear_model
from sklearn.utils.metadata_routing import UNUSED
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from betahat import limits
from betahat.estimation.solvers.lasso_path import build_problem
from betahat.linalg.types import Array
from betahat.options import FitOptions
from betahat.sklearn.linear import _LeastSquaresModel
from betahat.sklearn.wide import is_wide


def add_lasso_penalty(options: FitOptions, alpha: float, l1_ratio: float) -> FitOptions:
    return replace(options, lasso=alpha, l1_ratio=l1_ratio, lasso_unscaled=alpha > 0)


class _ElasticNetModel(_LeastSquaresModel):
    n_iter_: int | list[int]
    _max_joint_targets = limits.MAX_COLUMNS
    __metadata_request__fit = {"check_input": UNUSED}  # noqa: RUF012

    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        """Fit the model. X and y are not modified.

        Parameters
        ----------
        X : array_like or sparse matrix of shape (n, p)
        y : array_like of shape (n,) or (n, target_count)
        sample_weight : array_like of shape (n,), optional
        check_input : bool
            Accepted for compatibility. The inputs are always checked.

        Returns
        -------
        self

        Examples
        --------
        >>> from betahat.sklearn import Lasso
        >>> X, y = np.array([[0.0], [1.0], [2.0], [3.0]]), np.array([1.0, 3.0, 4.0, 8.0])
        >>> Lasso(alpha=1).fit(X, y).result_.lasso
        1.0
        """
        X, y, weights = self._validate_inputs(X, y, sample_weight, reset=True)
        if not (self.positive or is_wide(X)):
            return self._fit_rows(X, y, weights, None, exact=False)
        original = self._original(**self.get_params()).set_params(copy_X=True)
        if self.warm_start and hasattr(self, "coef_"):
            original.coef_ = self.coef_.astype(X.dtype)
        return self._adopt_original(original.fit(X, y, weights))

    partial_fit = available_if(lambda self: not self.positive)(_LeastSquaresModel.partial_fit)

    @property
    def dual_gap_(self) -> float | Array:
        """An upper bound on the distance of the objective from its minimum, for each target."""
        check_is_fitted(self)
        if self._wide:
            return self._wide.dual_gap_
        gaps = []
        for estimate in (result.estimate for result in self._results):
            slopes = estimate.coefficients[int(estimate.design.structure.intercept) :]
            problem = build_problem(estimate.equations, estimate.target)
            gaps.append(problem.compute_duality_gap(slopes, estimate.hyperparameters.get("lasso", 0.0)))
        return gaps[0] if len(gaps) == 1 else np.array(gaps)

    def _get_alphas(self, target_count: int) -> list[float]:
        return [float(self.alpha)] * target_count

    def _add_penalty(self, options: FitOptions, alpha: float) -> FitOptions:
        # An unpickled record has the ratio of its fit, which set_params may have changed since.
        return add_lasso_penalty(options, alpha, options.l1_ratio if options.lasso else self.l1_ratio)

    def _set_coefficients(self, table: Array) -> None:
        super()._set_coefficients(table)
        target_count = len(self._bounded)
        self.coef_, self.n_iter_ = (self.coef_.ravel(), 1) if target_count == 1 else (self.coef_, [1] * target_count)


class ElasticNet(_ElasticNetModel, linear_model.ElasticNet):
    """The elastic net, with the parameters and attributes of scikit-learn's ElasticNet.

    It adds `partial_fit` and `result_`, and always converges. With a wide X or positive=True, scikit-learn's solver
    runs instead; only then do `max_iter`, `tol`, `precompute`, `warm_start`, `selection` and `random_state` apply.

    Examples
    --------
    >>> from betahat.sklearn import ElasticNet
    >>> X, y = np.array([[0.0], [1.0], [2.0], [3.0]]), np.array([1.0, 3.0, 4.0, 8.0])
    >>> ElasticNet(alpha=1).fit(X, y).coef_.round(2)
    array([1.29])
    """

    __module__ = "betahat.sklearn"  # the stable name, for pickles
    _original = linear_model.ElasticNet


class Lasso(_ElasticNetModel, linear_model.Lasso):
    """The lasso, with the parameters and attributes of scikit-learn's Lasso. It is `ElasticNet` with l1_ratio=1.

    Examples
    --------
    >>> from betahat.sklearn import Lasso
    >>> X, y = np.array([[0.0], [1.0], [2.0], [3.0]]), np.array([1.0, 3.0, 4.0, 8.0])
    >>> Lasso(alpha=1).fit(X, y).coef_.round(2)
    array([1.4])
    """

    __module__ = "betahat.sklearn"  # the stable name, for pickles
    _original = linear_model.Lasso
