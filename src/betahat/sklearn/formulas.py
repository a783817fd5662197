"""Formulas in pipelines: a regressor, and a transformer that gives a formula's columns."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin, TransformerMixin
from sklearn.utils import check_array
from sklearn.utils.validation import (
    _check_feature_names_in,
    _check_sample_weight,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from betahat.errors import BetahatError
from betahat.execution.scan import Scan
from betahat.formula.parser import parse_expression
from betahat.formula.syntax import quote_name
from betahat.formula.terms import parse_formula
from betahat.inference.covariance import Vcov
from betahat.inference.original_scale import strip_transform
from betahat.linalg.types import Array
from betahat.model.fitting import fit
from betahat.options import FitOptions
from betahat.pipeline import fit_features
from betahat.prediction.features import encode_features
from betahat.sources.memory import MemorySource
from betahat.sources.opening import open_arrays, open_source
lazy from betahat.serialization.pickling import pack_state, unpack_state

# The response of a formula that names none.
_TARGET = "(target)"


class _TableEstimator(BaseEstimator):
    def _open_table(self, X: Any, reset: bool) -> MemorySource:
        """Open a frame by its names, and a matrix as x0, x1, ... or by the names seen in fit."""
        if hasattr(X, "columns") and all(isinstance(name, str) for name in getattr(X, "column_names", X.columns)):
            if reset:
                validate_data(self, X, skip_check_array=True)
            source = open_source(X)
            if not isinstance(source, MemorySource):
                raise BetahatError(f"{type(self).__name__} needs a table in memory. For any other, use betahat.fit.")
            return source
        X = validate_data(self, X, reset=reset, ensure_all_finite="allow-nan")
        names = getattr(self, "feature_names_in_", None)
        return open_arrays(X) if names is None else MemorySource(dict(zip(names, X.T, strict=True)), len(X))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


class FormulaRegressor(RegressorMixin, _TableEstimator):
    """A regressor that fits a formula to the columns of a frame, or of a matrix as x0, x1, ...

    Parameters
    ----------
    formula : str
        The left side is optional. y is the column that it names, and predictions are in that column's units:
        "log(price) ~ carat" takes prices and predicts prices.
    vcov, levels, ridge, lasso, l1_ratio, missing
        As in `betahat.fit`.

    Attributes
    ----------
    result_ : Fit
        The fitted model.

    Examples
    --------
    >>> from betahat.sklearn import FormulaRegressor
    >>> iris = bh.datasets.iris()
    >>> model = FormulaRegressor("~ petal_width + species").fit(iris, iris["petal_length"])
    >>> round(model.score(iris, iris["petal_length"]), 3)
    0.955
    """

    __module__ = "betahat.sklearn"  # the stable name, for pickles

    def __init__(
        self,
        formula: str = "~ .",
        *,
        vcov: Vcov = "classical",
        levels: Mapping[str, Sequence[Any]] | None = None,
        ridge: float | str | None = None,
        lasso: float | str | None = None,
        l1_ratio: float = 1.0,
        missing: str = "drop",
    ) -> None:
        self.formula = formula
        self.vcov = vcov
        self.levels = levels
        self.ridge = ridge
        self.lasso = lasso
        self.l1_ratio = l1_ratio
        self.missing = missing

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Pickles of release 0.1.0 lack these parameters.
        super().__setstate__({"lasso": None, "l1_ratio": 1.0} | state)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the formula.

        Parameters
        ----------
        X : frame or array_like of shape (n, p)
        y : array_like of shape (n,), optional
            Without it, the response is read from X, and predictions are on the scale of the formula's left side.
        sample_weight : array_like of shape (n,), optional

        Returns
        -------
        self

        Examples
        --------
        >>> from betahat.sklearn import FormulaRegressor
        >>> iris = bh.datasets.iris()
        >>> round(FormulaRegressor("petal_length ~ petal_width").fit(iris).result_.r2, 3)
        0.927
        """
        table, formula = self._open_table(X, reset=True), _add_response(self.formula)
        response, *others = parse_formula(formula).responses
        if others:
            raise BetahatError("FormulaRegressor takes one response. Use one regressor for each.")
        if y is not None:
            column = strip_transform(response)
            if column.kind != "name":
                raise BetahatError(
                    f"With y given, the left side must be a name, its log or its sqrt: {response.label}."
                )
            table = _add_target_column(table, column.value, y, transformed=column is not response)
        elif _TARGET in response.list_columns():
            raise BetahatError(
                "This formula has no left side, so fit requires y to be passed, but the target y is None."
            )
        if sample_weight is not None:
            sample_weight = _check_sample_weight(
                sample_weight, np.empty((table.row_count, 0)), ensure_non_negative=True
            )
        options = {name: getattr(self, name) for name in ("vcov", "levels", "ridge", "lasso", "l1_ratio", "missing")}
        self.result_ = fit(formula, table, weights=sample_weight, **options)
        self._original_scale = y is not None
        return self

    def predict(self, X: Any) -> Array:
        """Predict the response.

        Parameters
        ----------
        X : frame or array_like of shape (n, p)

        Returns
        -------
        ndarray of shape (n,)
            NaN, with a warning, where a prediction is undefined.

        Examples
        --------
        >>> from betahat.sklearn import FormulaRegressor
        >>> iris = bh.datasets.iris()
        >>> FormulaRegressor("petal_length ~ petal_width").fit(iris).predict(iris[:2]).round(2)
        array([1.53, 1.53])
        """
        check_is_fitted(self)
        return self.result_.predict(self._open_table(X, reset=False), original_scale=self._original_scale)


def _add_tilde(formula: str) -> str:
    tree = parse_expression(formula)
    return formula if tree.kind == "binary" and tree.value == "~" else f"~ {formula}"


def _add_response(formula: str) -> str:
    formula = _add_tilde(formula)
    return formula if parse_formula(formula).responses else f"{quote_name(_TARGET)} {formula.lstrip()}"


def _add_target_column(table: MemorySource, name: str, y: Any, transformed: bool) -> MemorySource:
    y = column_or_1d(check_array(y, ensure_2d=False, input_name="y"), warn=True)
    if len(y) != table.row_count:
        raise BetahatError(f"X has {table.row_count:,} rows, but y has {len(y):,}.")
    if transformed and name in table.names and not np.array_equal(y, table.get_raw_column(name)):
        raise BetahatError(f"y differs from the column {name!r} of X. Give y as it is: the formula transforms it.")
    return table.with_column(name, y)


class Basis(TransformerMixin, _TableEstimator):
    """A transformer that encodes the right side of a formula as columns, without the intercept.

    Parameters
    ----------
    formula : str
        Terms, such as "bs(carat, df=5) + cut". The columns of a matrix are named x0, x1, ...
    levels : mapping, optional
        As in `betahat.fit`.

    Examples
    --------
    >>> from betahat.sklearn import Basis
    >>> iris = bh.datasets.iris()
    >>> Basis("bs(petal_width, df=4) + species").fit_transform(iris).shape
    (150, 6)
    """

    __module__ = "betahat.sklearn"  # the stable name, for pickles

    def __init__(self, formula: str = ".", *, levels: Mapping[str, Sequence[Any]] | None = None) -> None:
        self.formula = formula
        self.levels = levels

    def fit(self, X: Any, y: Any = None) -> Self:
        """Determine the knots, bin edges and levels.

        Parameters
        ----------
        X : frame or array_like of shape (n, p)
        y : ignored

        Returns
        -------
        self

        Examples
        --------
        >>> from betahat.sklearn import Basis
        >>> iris = bh.datasets.iris()
        >>> Basis("species").fit(iris).n_features_in_
        5
        """
        table, formula = self._open_table(X, reset=True), _add_tilde(self.formula)
        if parse_formula(formula).responses:
            raise BetahatError("Basis takes only the right side of a formula, as in Basis('poly(x, 3)').")
        self._equations = fit_features(formula, Scan(table), FitOptions(levels=self.levels or {}))
        return self

    def transform(self, X: Any) -> Array:
        """Encode rows.

        Parameters
        ----------
        X : frame or array_like of shape (n, p)

        Returns
        -------
        ndarray
            A row with a missing value or an unseen level is NaN, with a warning.

        Examples
        --------
        >>> from betahat.sklearn import Basis
        >>> iris = bh.datasets.iris()
        >>> Basis("species").fit(iris).transform(iris[-1:])
        array([[0., 1.]])
        """
        check_is_fitted(self)
        return encode_features(self._equations, Scan(self._open_table(X, reset=False)))

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Get the names of the encoded columns.

        Parameters
        ----------
        input_features : array_like of str, optional
            Must match the columns seen in `fit`.

        Returns
        -------
        ndarray of str

        Examples
        --------
        >>> from betahat.sklearn import Basis
        >>> iris = bh.datasets.iris()
        >>> Basis("species").fit(iris).get_feature_names_out().tolist()
        ['species[versicolor]', 'species[virginica]']
        """
        check_is_fitted(self)
        _check_feature_names_in(self, input_features, generate_names=False)
        layout = self._equations.layout
        return np.array(layout.names[layout.structure.intercept :], dtype=object)

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in super().__getstate__().items() if name != "_equations"}
        return pack_state(state, self._equations) if self.__sklearn_is_fitted__() else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        attributes, equations = unpack_state(state)
        super().__setstate__(attributes)
        if equations is not None:
            self._equations = equations

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_equations")
