"""LinearRegression and Ridge. They inherit scikit-learn's parameters and `predict`, and replace its fitting."""

import operator
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self, cast

import numpy as np
from scipy.sparse import issparse
from sklearn import linear_model
from sklearn.utils import assert_all_finite
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from betahat.accumulation.statistics import accumulate_statistics
from betahat.encoding.design import Design
from betahat.errors import BetahatError, format_count, issue_warning
from betahat.estimation.equations import NormalEquations
from betahat.estimation.estimate import Estimate
from betahat.execution.scan import Scan, add_optional, choose_chunk_rows
from betahat.inference.result import FitResult
from betahat.linalg.types import Array
from betahat.model.data import DataReference
from betahat.model.fit import Fit
from betahat.options import FitOptions
from betahat.pipeline import build_result, plan_design, solve_target, solve_with_retry
from betahat.sklearn.coefficients import compute_minimum_norm, compute_slope_root, solve_non_negative
from betahat.sklearn.targets import TargetSums
from betahat.sklearn.wide import fit_wide, is_wide
from betahat.sources.opening import open_arrays
from betahat.sources.source import Source
from betahat.sources.streams import StreamSource
lazy from betahat.serialization.pickling import pack_state, unpack_state

_NO_SUMS = "X had too many columns for its rows, or a lasso had positive=True, so fit kept no cross-products."
_CHANGED_MODEL = "The number of targets or fit_intercept has changed since the last call. Use fit to restart."
_UNPICKLED = ("_data", "_results", "_arrays", "_target_sums", "_alphas")
_FLOATS = (np.float64, np.float32)


class _LeastSquaresModel(linear_model._base.LinearModel):
    # scikit-learn's own class, which fits wide matrices.
    _original: type
    # Up to this many targets are the responses of one model, whose sums include their products with each other.
    _max_joint_targets = 16
    # The fitted state, besides the public attributes. Either `_wide` is None or `_results` is empty.
    _wide: Any  # a fitted `_original`
    _results: list[FitResult]  # for each target, without the bounds of positive=True
    _bounded: list[Array | None]  # for each target, the coefficients under positive=True
    _data: DataReference
    # With many targets, `_results` has only the first, and the others are built from these on demand.
    _target_sums: TargetSums | None = None
    _alphas: Array
    _arrays: tuple[Any, Array, Array | None] | None = None  # X, y and the weights

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. X and y are not modified.

        Parameters
        ----------
        X : array_like or sparse matrix of shape (n, p)
        y : array_like of shape (n,) or (n, target_count)
        sample_weight : array_like of shape (n,), optional

        Returns
        -------
        self

        Examples
        --------
        >>> from betahat.sklearn import LinearRegression
        >>> X, y = np.array([[0.0], [1.0], [2.0], [3.0]]), np.array([1.0, 3.0, 4.0, 8.0])
        >>> round(LinearRegression().fit(X, y).result_.r2, 3)
        0.931
        """
        X, y, weights = self._validate_inputs(X, y, sample_weight, reset=True)
        if not is_wide(X):
            return self._fit_rows(X, y, weights, None, exact=False)
        return self._adopt_original(fit_wide(self._original(**self.get_params()), X, y, weights))

    def _adopt_original(self, wide: Any) -> Self:
        self._wide, self._results, self._bounded, self._data = wide, [], [], DataReference()
        self._target_sums = self._arrays = None
        for name in {"coef_", "intercept_", "n_iter_", "solver_"} & vars(wide).keys():
            setattr(self, name, getattr(wide, name))
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows. The result is the fit of all rows so far.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.

        Returns
        -------
        self

        Examples
        --------
        >>> from betahat.sklearn import LinearRegression
        >>> X, y = np.array([[0.0], [1.0], [2.0], [3.0]]), np.array([1.0, 3.0, 4.0, 8.0])
        >>> LinearRegression().partial_fit(X[:2], y[:2]).partial_fit(X[2:], y[2:]).coef_.round(2)
        array([2.2])
        """
        if getattr(self, "_wide", None):
            raise BetahatError(f"{_NO_SUMS} Use partial_fit from the first rows on.")
        earlier = self._results[0].estimate if hasattr(self, "_results") else None
        # These rows cannot be read again, so their sums are exact from the start.
        return self._fit_rows(*self._validate_inputs(X, y, sample_weight, reset=earlier is None), earlier, exact=True)

    @property
    def result_(self) -> Fit:
        """The betahat Fit, or for several targets a dict of them. With positive=True, each is a Guess."""
        check_is_fitted(self)
        if self._wide:
            raise AttributeError(f"There is no result_. {_NO_SUMS} Use betahat.fit_arrays.")
        fits: dict[str, Any] = {}
        for (result, data), bounded in zip(self._iter_results(), self._bounded, strict=True):
            fit = Fit(result, data)
            fits[result.estimate.response.label] = fit if bounded is None else fit.with_coef(bounded)
        return cast(Fit, fits if len(fits) > 1 else fits["y"])

    def _iter_results(self) -> Iterator[tuple[FitResult, DataReference]]:
        if self._target_sums is None:
            yield from ((result, self._data) for result in self._results)
            return
        first, arrays = self._results[0].estimate, self._arrays if self._data.is_available() else None
        for target, options in self._build_target_options(first.design.options, self._alphas.tolist()).items():
            data = DataReference()
            if arrays:
                X, y, weights = arrays
                data = DataReference.from_scan(Scan(_open_matrix(X, {f"y{target}": y[:, target], "weights": weights})))
            estimate = solve_target(self._target_sums.build_equations(first.equations, target), 0, options)
            yield build_result(estimate, data.open_training_rows), data

    def _solve_many_targets(self, target_sums: TargetSums) -> Array:
        """Return a row of minimum-norm coefficients for each target. Those with equal penalties are solved together."""
        first = self._results[0].estimate
        table = np.empty((len(self._alphas), len(first.kept)))
        for index, alpha in enumerate(dict.fromkeys(self._alphas.tolist())):
            options = self._build_target_options(first.design.options, [alpha])[0]
            estimate = solve_target(first.equations, 0, options) if index else first
            targets = slice(None) if (is_equal := self._alphas == alpha).all() else np.flatnonzero(is_equal)
            table[targets] = compute_minimum_norm(estimate, target_sums.solve_targets(estimate, targets)).T
        return table

    def _get_alphas(self, target_count: int) -> list[float]:
        return [0.0] * target_count

    def _add_penalty(self, options: FitOptions, alpha: float) -> FitOptions:
        return replace(options, ridge=alpha, ridge_unscaled=alpha > 0) if alpha or options.ridge else options

    def _build_target_options(self, options: FitOptions, alphas: list[float]) -> dict[int, FitOptions]:
        return {target: self._add_penalty(options, alpha) for target, alpha in enumerate(alphas)}

    def _fit_rows(self, X: Any, y: Array, weights: Array | None, earlier: Estimate | None, exact: bool) -> Self:
        target_count = y.size // len(y)
        if earlier is not None and target_count != len(self._bounded):
            raise BetahatError(_CHANGED_MODEL)
        has_many_targets = target_count > self._max_joint_targets if earlier is None else self._target_sums is not None
        joint_targets = range(1 if has_many_targets else target_count)
        responses = {"y": y.ravel()} if target_count == 1 else {f"y{j}": y[:, j] for j in joint_targets}
        scan = Scan(_open_matrix(X, responses | {"weights": weights}))
        options = FitOptions(weights=None if weights is None else "weights", missing="raise", positional=True)
        design = plan_design(f"{' + '.join(responses)} ~ {'' if self.fit_intercept else '0 + '}.", scan.source, options)
        try:
            statistics = accumulate_statistics(design, scan, exact or has_many_targets)
        except BetahatError:
            assert_all_finite(X, estimator_name=type(self).__name__, input_name="X")
            raise
        target_sums = TargetSums.from_arrays(X, y, weights) if has_many_targets else None
        if earlier is not None:
            design, statistics = _merge_designs(earlier.design, design), earlier.equations.sums + statistics
            target_sums = add_optional(operator.add, self._target_sums, target_sums)
        alphas = self._get_alphas(target_count)
        target_options = self._build_target_options(design.options, alphas[: len(responses)])
        get_scan = (lambda: scan) if earlier is None else _warn_rows_unavailable
        estimates = solve_with_retry(NormalEquations.from_statistics(design, statistics), target_options, get_scan)
        self._data = DataReference.from_scan(scan) if earlier is None else DataReference()
        self._results = [build_result(estimate, self._data.open_training_rows) for estimate in estimates]
        self._wide, self._target_sums, self._alphas = None, target_sums, np.array(alphas)
        self._arrays = (X, y, weights) if has_many_targets and earlier is None else None
        self._bounded = [None] * target_count
        if self.positive:
            self._bounded = [solve_non_negative(result.estimate) for result, _ in self._iter_results()]
            table = np.array(self._bounded, dtype=X.dtype)
        elif target_sums:
            table = self._solve_many_targets(target_sums).astype(X.dtype, copy=False)
        else:
            table = np.array([compute_minimum_norm(each, each.coefficients) for each in estimates], dtype=X.dtype)
        self._set_coefficients(table[0] if y.ndim == 1 else table)
        return self

    def _validate_inputs(self, X: Any, y: Any, weights: Any, reset: bool) -> tuple[Any, Array, Array | None]:
        """Missing and infinite values in X are detected in its sums, which saves a pass."""
        self._validate_params()
        if reset and _is_valid_array(X, 2) and _is_valid_array(y, 1, 2) and len(X) == len(y) and np.isfinite(y).all():
            # All that validate_data would do for such arrays, in a fraction of its time.
            self.n_features_in_ = X.shape[1]
            self.__dict__.pop("feature_names_in_", None)
        else:
            checks = {"accept_sparse": "csr", "dtype": _FLOATS, "multi_output": True, "y_numeric": True}
            X, y = validate_data(self, X, y, reset=reset, ensure_all_finite=False, **checks)
        if weights is not None:
            weights = _check_sample_weight(weights, X, dtype=np.float64, ensure_non_negative=True)
        return X, y.toarray() if issparse(y) else y, weights

    def _set_coefficients(self, table: Array) -> None:
        self.coef_ = np.ascontiguousarray(table[..., int(self.fit_intercept) :])
        self.intercept_ = table.take(0, axis=-1) if self.fit_intercept else 0.0

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the sums, but not the rows."""
        state = {name: value for name, value in super().__getstate__().items() if name not in _UNPICKLED}
        if not (estimates := [result.estimate for result in getattr(self, "_results", ())]):
            return state
        alphas = [estimate.design.options.ridge or estimate.design.options.lasso or 0.0 for estimate in estimates]
        if self._target_sums:
            alphas, state["_target_matrix"] = self._alphas.tolist(), self._target_sums.to_matrix()
        return pack_state(state | {"_alphas": alphas}, estimates[0].equations)

    def __setstate__(self, state: dict[str, Any]) -> None:
        attributes, equations = unpack_state(state)
        alphas = attributes.pop("_alphas", ())
        if (matrix := attributes.pop("_target_matrix", None)) is not None:
            self._target_sums, self._alphas, alphas = TargetSums.from_matrix(matrix), np.array(alphas), alphas[:1]
        super().__setstate__(attributes)
        if hasattr(self, "_wide"):
            self._data, self._results = DataReference(), []
        if equations is not None:
            for target, options in self._build_target_options(equations.design.options, alphas).items():
                estimate = solve_target(equations, target, options)
                self._results.append(build_result(estimate, self._data.open_training_rows))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.array_api_support = True, False
        return tags


class LinearRegression(_LeastSquaresModel, linear_model.LinearRegression):
    """Least squares, with the parameters and attributes of scikit-learn's LinearRegression.

    It adds `partial_fit` and `result_`. Collinear columns get the minimum-norm coefficients. `tol` and `n_jobs`
    apply only to a wide X.

    Examples
    --------
    >>> from betahat.sklearn import LinearRegression
    >>> X, y = np.array([[0.0], [1.0], [2.0], [3.0]]), np.array([1.0, 3.0, 4.0, 8.0])
    >>> LinearRegression().fit(X, y).coef_.round(2)
    array([2.2])
    """

    __module__ = "betahat.sklearn"  # the stable name, for pickles
    _original = linear_model.LinearRegression

    @property
    def rank_(self) -> int:
        """The rank of X, centred if there is an intercept."""
        check_is_fitted(self)
        if self._wide:
            return self._wide.rank_
        estimate = self._results[0].estimate
        return estimate.rank - estimate.design.structure.intercept

    @property
    def singular_(self) -> Array:
        """The singular values of X, centred if there is an intercept."""
        check_is_fitted(self)
        if self._wide:
            return self._wide.singular_
        estimate = self._results[0].estimate
        root = compute_slope_root(estimate, int(estimate.design.structure.intercept))
        values = np.linalg.svd(root, compute_uv=False)
        return np.pad(values, (0, min(estimate.n, self.n_features_in_) - len(values)))


class Ridge(_LeastSquaresModel, linear_model.Ridge):
    """Minimizes RSS + alpha |coef|², with the parameters and attributes of scikit-learn's Ridge.

    It adds `partial_fit` and `result_`. The solution is direct, so `max_iter`, `tol`, `solver` and `random_state`
    apply only to a wide X.

    Examples
    --------
    >>> from betahat.sklearn import Ridge
    >>> X, y = np.array([[0.0], [1.0], [2.0], [3.0]]), np.array([1.0, 3.0, 4.0, 8.0])
    >>> Ridge(alpha=5).fit(X, y).coef_.round(2)
    array([1.1])
    """

    __module__ = "betahat.sklearn"  # the stable name, for pickles
    _original = linear_model.Ridge

    def _get_alphas(self, target_count: int) -> list[float]:
        alphas = np.asarray(self.alpha, dtype=np.float64).ravel().tolist()
        if len(alphas) not in (1, target_count) or not all(0 <= alpha < np.inf for alpha in alphas):
            raise BetahatError(
                f"alpha must be a number of 0 or more, or one for each target. It is {self.alpha!r}, "
                f"for {format_count(target_count, 'target')}."
            )
        return alphas * (target_count // len(alphas))

    def _set_coefficients(self, table: Array) -> None:
        super()._set_coefficients(table)
        target_count = len(self._bounded)
        # Unlike its LinearRegression, scikit-learn's Ridge gives a single column of y a flat coef_.
        self.coef_ = self.coef_.ravel() if target_count == 1 else self.coef_
        self.n_iter_, self.solver_ = np.ones(target_count, dtype=np.int32), "cholesky"


def _is_valid_array(values: Any, *ndims: int) -> bool:
    """Return whether scikit-learn's checks would pass an array through as it is."""
    return type(values) is np.ndarray and values.ndim in ndims and values.dtype in _FLOATS and values.size > 0


def _open_matrix(X: Any, other_columns: dict[str, Array | None]) -> Source:
    if not issparse(X):
        return open_arrays(X, **other_columns)

    def iter_chunks(_: object) -> Iterator[Source]:
        step = choose_chunk_rows(*X.shape)
        for start in range(0, X.shape[0], step):
            rows = slice(start, start + step)
            columns = {name: column[rows] for name, column in other_columns.items() if column is not None}
            yield open_arrays(X[rows].toarray(), **columns)

    return StreamSource(iter_chunks, single_pass=False)


def _merge_designs(earlier: Design, design: Design) -> Design:
    """Return the design, without a penalty, of the rows of both."""
    if design.structure.formula.text != earlier.structure.formula.text:
        raise BetahatError(_CHANGED_MODEL)
    merged = earlier if design.options.weights is None else design
    merged = replace(
        merged, options=replace(merged.options, ridge=None, ridge_unscaled=False, lasso=None, l1_ratio=1.0)
    )
    return merged.with_float32(earlier.float32_columns | design.float32_columns)


def _warn_rows_unavailable() -> None:
    issue_warning("With these rows, the sums taken by fit may leave under 10 digits. Use partial_fit for all parts.")
