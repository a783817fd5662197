"""LassoCV, ElasticNetCV and RidgeCV. Each selects a penalty, and then holds the estimator that is fitted with it."""

from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from scipy.sparse import issparse
from sklearn import get_config, linear_model
from sklearn.model_selection import check_cv
from sklearn.utils import gen_batches
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from betahat.accumulation.statistics import SufficientStatistics, accumulate_statistics
from betahat.errors import BetahatError
from betahat.estimation.equations import NormalEquations
from betahat.estimation.solvers.lasso_path import build_problem, cross_validate_path
from betahat.estimation.splits import Split
from betahat.execution.scan import Scan, choose_chunk_rows
from betahat.linalg.types import Array
from betahat.model.fit import Fit
from betahat.sklearn.coefficients import compute_slope_root
from betahat.sklearn.lasso import ElasticNet, add_lasso_penalty
from betahat.sklearn.linear import _FLOATS, LinearRegression, Ridge, _open_matrix
from betahat.sklearn.wide import is_wide

type Rows = tuple[Any, Array, Array | None]  # X, y and the weights


class _CrossValidatedModel(linear_model._base.LinearModel):
    _model: Any  # the fit with the selected penalty, or None if scikit-learn's own method ran

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Select the penalty by cross-validation, and fit all rows with it.

        Parameters
        ----------
        X : array_like or sparse matrix of shape (n, p)
        y : array_like of shape (n,), or for RidgeCV (n, target_count)
        sample_weight : array_like of shape (n,), optional
        **params
            Metadata for scikit-learn to route to the splitter or the scorer.

        Returns
        -------
        self

        Examples
        --------
        >>> from betahat.sklearn import LassoCV
        >>> X = np.arange(20.0)[:, None]
        >>> LassoCV(alphas=[0.1, 10]).fit(X, 2 * X[:, 0]).result_.lasso
        0.1
        """
        self._validate_params()
        checks = {"accept_sparse": "csr", "dtype": _FLOATS, "multi_output": True, "y_numeric": True}
        matrix, targets = validate_data(self, X, y, ensure_all_finite=False, **checks)
        weights = None if sample_weight is None else _check_sample_weight(sample_weight, matrix, dtype=np.float64)
        is_routed = params or get_config()["enable_metadata_routing"]
        if is_routed or is_wide(matrix) or issparse(targets) or not self._is_supported(matrix, targets):
            self._model = None
            return super().fit(X, y, sample_weight=sample_weight, **params)
        self._model = self._fit_best_model((matrix, targets, weights))
        self.coef_, self.intercept_ = self._model.coef_, self._model.intercept_
        return self

    def _is_supported(self, X: Any, y: Array) -> bool:
        raise NotImplementedError

    def _fit_best_model(self, rows: Rows) -> Any:
        raise NotImplementedError

    @property
    def result_(self) -> Fit:
        """The betahat Fit with the selected penalty, or for several targets a dict of them."""
        check_is_fitted(self)
        if self._model is None:
            raise AttributeError("There is no result_, as scikit-learn's method fitted this X with these parameters.")
        return self._model.result_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.array_api_support = False
        return tags


class _ElasticNetCVModel(_CrossValidatedModel):
    def _is_supported(self, X: Any, y: Array) -> bool:
        """scikit-learn reports the invalid values among these."""
        l1_ratios, has_grid = np.atleast_1d(getattr(self, "l1_ratio", 1.0)), isinstance(self.alphas, Integral)
        has_valid_alphas = l1_ratios.all() if has_grid else np.size(self.alphas) and np.min(self.alphas) >= 0
        return y.ndim == 1 and not self.positive and bool(has_valid_alphas)

    def _fit_best_model(self, rows: Rows) -> ElasticNet:
        # With so large a penalty, this only validates and sums the rows.
        model = ElasticNet(alpha=1e100, fit_intercept=self.fit_intercept).fit(*rows)
        equations = model._results[0].estimate.equations
        splits = [_build_split(equations, rows, *indexes) for indexes in check_cv(self.cv).split(*rows[:2])]
        l1_ratios, grids, errors = np.atleast_1d(getattr(self, "l1_ratio", 1.0)), [], []
        for l1_ratio in l1_ratios:
            grids.append(self._list_alphas(equations, l1_ratio))
            ratio_splits = (replace(split, training=_set_l1_ratio(split.training, l1_ratio)) for split in splits)
            errors.append(cross_validate_path(ratio_splits, 0, grids[-1], thread_count=None).fold_errors.T)
        best_ratio, best_alpha = divmod(int(np.mean(errors, axis=2).argmin()), len(grids[0]))
        self.alpha_, self.mse_path_ = grids[best_ratio][best_alpha], np.squeeze(errors)
        self.alphas_ = np.array(grids) if len(grids) > 1 and isinstance(self.alphas, Integral) else grids[0]
        if hasattr(self, "l1_ratio"):
            self.l1_ratio_ = l1_ratios[best_ratio]
        model.set_params(alpha=float(self.alpha_), l1_ratio=float(l1_ratios[best_ratio])).fit(*rows)
        self.dual_gap_, self.n_iter_ = model.dual_gap_, model.n_iter_
        return model

    def _list_alphas(self, equations: NormalEquations, l1_ratio: float) -> Array:
        if not isinstance(self.alphas, Integral):
            return np.sort(np.asarray(self.alphas, dtype=np.float64))[::-1]
        max_alpha = np.abs(build_problem(equations, 0).moments[:-1, -1]).max() / l1_ratio
        if max_alpha <= (resolution := np.finfo(np.float64).resolution):
            return np.full(int(self.alphas), resolution)
        return np.geomspace(max_alpha, max_alpha * self.eps, int(self.alphas))


def _set_l1_ratio(equations: NormalEquations, l1_ratio: float) -> NormalEquations:
    options = add_lasso_penalty(equations.design.options, 1.0, l1_ratio)
    return replace(equations, design=replace(equations.design, options=options))


def _build_split(equations: NormalEquations, rows: Rows, training_indexes: Array, test_indexes: Array) -> Split:
    """`equations` are those of all `rows`."""
    test, total = _sum_rows(equations, rows, test_indexes), equations.sums
    if not test.n:
        raise BetahatError("A test fold of `cv` has no row with a positive sample_weight.", "Use other folds.")
    is_covered = np.zeros(len(rows[1]), dtype=bool)
    is_covered[training_indexes] = is_covered[test_indexes] = True
    if len(training_indexes) + len(test_indexes) == len(is_covered) and is_covered.all():
        gram = replace(total.gram, products=total.gram.products - test.gram.products)
        training = replace(total, gram=gram, n=total.n - test.n)
    else:
        training = _sum_rows(equations, rows, training_indexes)
    return Split(NormalEquations.from_statistics(equations.design, training), test.gram.products, None)


def _sum_rows(equations: NormalEquations, rows: Rows, indexes: Array) -> SufficientStatistics:
    is_range = len(indexes) and (np.diff(indexes) == 1).all()
    selection = slice(indexes[0], indexes[-1] + 1) if is_range else indexes
    X, y, weights = rows
    source = _open_matrix(X[selection], {"y": y[selection], "weights": None if weights is None else weights[selection]})
    return accumulate_statistics(equations.design, Scan(source), exact=False)


class ElasticNetCV(_ElasticNetCVModel, linear_model.ElasticNetCV):
    """The elastic net with cross-validated penalties, with the parameters and attributes of scikit-learn's.

    It adds `result_`. Paths are solved to convergence from each fold's cross-products. With a wide X, positive=True
    or metadata routing, scikit-learn's method runs instead; only then do its solver's parameters and `n_jobs` apply.

    Examples
    --------
    >>> from betahat.sklearn import ElasticNetCV
    >>> X = np.arange(20.0)[:, None]
    >>> float(ElasticNetCV(l1_ratio=[0.5, 1], alphas=[0.1, 10]).fit(X, 2 * X[:, 0]).l1_ratio_)
    1.0
    """

    __module__ = "betahat.sklearn"  # the stable name, for pickles


class LassoCV(_ElasticNetCVModel, linear_model.LassoCV):
    """The lasso with a cross-validated penalty, as in scikit-learn. It is `ElasticNetCV` with l1_ratio=1.

    Examples
    --------
    >>> from betahat.sklearn import LassoCV
    >>> X = np.arange(20.0)[:, None]
    >>> LassoCV().fit(X, 2 * X[:, 0]).coef_.round(2)
    array([2.])
    """

    __module__ = "betahat.sklearn"  # the stable name, for pickles


class RidgeCV(_CrossValidatedModel, linear_model.RidgeCV):
    """Ridge with a cross-validated penalty, with the parameters and attributes of scikit-learn's RidgeCV.

    It adds `result_`. Exact leave-one-out errors come from the cross-products and one pass. With `cv`, `scoring`,
    metadata routing, or fewer than two rows per column, scikit-learn's method runs instead.

    Examples
    --------
    >>> from betahat.sklearn import RidgeCV
    >>> X = np.arange(20.0)[:, None]
    >>> RidgeCV().fit(X, 2 * X[:, 0]).alpha_
    0.1
    """

    __module__ = "betahat.sklearn"  # the stable name, for pickles

    def _is_supported(self, X: Any, y: Array) -> bool:
        has_valid_alphas = np.size(self.alphas) and np.min(self.alphas) > 0
        return self.cv is None and self.scoring is None and X.shape[0] > 2 * X.shape[1] and bool(has_valid_alphas)

    def _fit_best_model(self, rows: Rows) -> Ridge:
        alphas, y = np.asarray(self.alphas, dtype=np.float64).ravel(), rows[1]
        blocks = _iter_loo_errors(LinearRegression(fit_intercept=self.fit_intercept).fit(*rows), rows, alphas)
        if self.store_cv_results:
            blocks = iter([errors := np.concatenate(list(blocks))])
            self.cv_results_ = errors.reshape(*y.shape, len(alphas))
        scores = -np.sum([block.sum(axis=0) for block in blocks], axis=0) / len(y)
        scores = scores if self.alpha_per_target and y.ndim == 2 else scores.mean(axis=0)
        best_alphas, self.best_score_ = alphas[scores.argmax(axis=-1)], scores.max(axis=-1)
        self.alpha_ = best_alphas.item() if best_alphas.size == 1 else best_alphas
        return Ridge(alpha=self.alpha_, fit_intercept=self.fit_intercept).fit(*rows)


def _iter_loo_errors(model: LinearRegression, rows: Rows, alphas: Array) -> Iterator[Array]:
    """Yield blocks of weighted squared leave-one-out errors, by row, target and penalty. `model` has no penalty."""
    X, y, weights = rows
    estimate, intercept = model._results[0].estimate, int(model.fit_intercept)
    _, singular_values, directions = np.linalg.svd(compute_slope_root(estimate, intercept), full_matrices=False)
    inverses = 1 / (singular_values[:, None] ** 2 + alphas)
    targets, means = y.reshape(len(y), -1).astype(np.float64), estimate.equations.column_shifts[intercept:]
    targets -= intercept * np.average(targets, axis=0, weights=weights)
    products = singular_values[:, None] ** 2 * (directions @ np.atleast_2d(model.coef_).T)
    coefficients = (products[:, :, None] * inverses[:, None]).reshape(len(inverses), targets.shape[1] * len(alphas))
    for block in gen_batches(len(y), choose_chunk_rows(None, X.shape[1] + coefficients.shape[1])):
        coordinates = ((X[block].toarray() if issparse(X) else X[block]) - means) @ directions.T
        residuals = targets[block, :, None] - (coordinates @ coefficients).reshape(len(coordinates), -1, len(alphas))
        block_weights = 1.0 if weights is None else weights[block, None]
        leverages = block_weights * (coordinates**2 @ inverses + intercept / estimate.equations.norms[0] ** 2)
        yield residuals**2 * (block_weights / (1 - leverages) ** 2)[:, None]
