"""From a formula and a table to a fit."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from betahat.accumulation.panel.source import add_shifted_columns
from betahat.errors import BetahatError
from betahat.estimation.notes import issue_warnings
from betahat.execution.scan import Scan
from betahat.formula.terms import parse_formula
from betahat.inference.covariance import Vcov
from betahat.model.data import DataReference
from betahat.model.fit import Fit
from betahat.model.options import open_with_options
from betahat.model.types import TableLike
from betahat.options import FitOptions, MissingPolicy, build_options
from betahat.pipeline import run_fit
from betahat.sources.opening import get_column_names, open_arrays
lazy from betahat.model.merging import merge_results


def fit(
    formula: str,
    data: TableLike,
    *,
    weights: Any = None,
    freq: Any = None,
    entity: str | None = None,
    time: str | None = None,
    subset: str | None = None,
    vcov: Vcov = "classical",
    levels: Mapping[str, Sequence[Any]] | None = None,
    ridge: float | str | None = None,
    lasso: float | str | None = None,
    l1_ratio: float = 1.0,
    missing: MissingPolicy = "drop",
    threads: int | None = None,
    progress: bool | None = None,
) -> Fit:
    """Fit a formula to a table by least squares.

    Parameters
    ----------
    formula : str
        The model, such as "log(price) ~ bs(carat, df=5) + cut".
    data : TableLike
        A path, glob or list of paths; a frame, a dict of columns, records, a stream, or an iterable of frames.
    weights : str or array_like, optional
        Precision weights, as in R: a column name, or values.
    freq : str or array_like, optional
        The number of times that each row occurs.
    entity, time : str, optional
        The columns that identify a panel's units and periods. A single series needs only `time`.
    subset : str, optional
        A condition that selects the rows to fit, such as "year >= 1990". Lags are computed before it applies.
    vcov : str, Cluster, HAC or DriscollKraay
        "classical", "HC0" to "HC3", an instance of those classes, or its text form, such as "cluster:firm".
    levels : mapping, optional
        The level order of some categoricals, baseline first.
    ridge : float or "auto", optional
        A penalty on the squares of the standardized coefficients.
    lasso : float or "auto", optional
        A penalty on their absolute values, which sets some to zero. "auto" selects it by 10-fold cross-validation.
    l1_ratio : float
        The fraction of `lasso` that applies to absolute values. The rest applies to squares, as in the elastic net.
    missing : {"drop", "raise", "impute"}
        What to do with rows that have missing values. With "impute", a missing number is the training mean, with an
        indicator term; a missing category is a level; and an unseen level gets the training average of its term.
    threads : int, optional
        The default is one for each core. It does not change the result.
    progress : bool, optional
        Whether to show a progress bar. The default shows one for long jobs on a terminal.

    Returns
    -------
    Fit
        A formula with several responses, such as "y1 + y2 ~ x", gives a dict of fits by response. Indexing it
        type-checks; to iterate over it in typed code, cast it to `dict[str, Fit]`.

    Examples
    --------
    >>> iris = bh.datasets.iris()
    >>> round(bh.fit("petal_length ~ petal_width", iris).coef["petal_width"], 3)
    2.23
    >>> fits = bh.fit("petal_length + sepal_length ~ petal_width", iris)
    >>> round(fits["sepal_length"].r2, 3)
    0.669
    """
    source, options = open_with_options(
        data,
        weights,
        freq,
        entity=entity,
        time=time,
        subset=subset,
        levels=levels,
        missing=missing,
        vcov=vcov,
        ridge=ridge,
        lasso=lasso,
        l1_ratio=l1_ratio,
    )
    return _build_fits(formula, Scan(source, threads, progress), options)


def fit_arrays(
    X: Any,
    y: Any,
    intercept: bool = True,
    weights: Any = None,
    *,
    freq: Any = None,
    vcov: Vcov = "classical",
    ridge: float | str | None = None,
    lasso: float | str | None = None,
    l1_ratio: float = 1.0,
    missing: MissingPolicy = "drop",
    threads: int | None = None,
    progress: bool | None = None,
) -> Fit:
    """Regress a vector on the columns of a matrix.

    Parameters
    ----------
    X : array_like of shape (n, p)
        The predictors. Their coefficients are named x0, x1, and so on.
    y : array_like of shape (n,) or (n, 1)
        The response.
    intercept : bool
        Whether to add an intercept.
    weights, freq : array_like of shape (n,), optional
        As in `fit`.
    vcov, ridge, lasso, l1_ratio, missing, threads, progress
        As in `fit`.

    Returns
    -------
    Fit

    Examples
    --------
    >>> X, y = np.array([[0.0], [1.0], [2.0], [3.0]]), np.array([1.0, 3.0, 4.0, 8.0])
    >>> np.asarray(bh.fit_arrays(X, y).coef).round(2)
    array([0.7, 2.2])
    """
    if y is None:
        raise BetahatError("y is None, but a fit needs a response.")
    source = open_arrays(X, y=y, weights=weights, freq=freq)
    options = build_options(
        weights=None if weights is None else "weights",
        freq=None if freq is None else "freq",
        missing=missing,
        vcov=vcov,
        ridge=ridge,
        lasso=lasso,
        l1_ratio=l1_ratio,
        positional=True,
    )
    if column_names := get_column_names(X):
        options = replace(options, column_names=column_names)
    return _build_fits("y ~ ." if intercept else "y ~ 0 + .", Scan(source, threads, progress), options)


def merge(fits: Iterable[Fit]) -> Fit:
    """Combine fits of one model to disjoint rows.

    Parameters
    ----------
    fits : iterable of Fit
        The fits, which may have been loaded from files.

    Returns
    -------
    Fit
        The fit of all their rows.

    Examples
    --------
    >>> iris = bh.datasets.iris()
    >>> fits = [bh.fit("petal_length ~ petal_width", rows) for rows in (iris[:75], iris[75:])]
    >>> round(bh.merge(fits).coef["petal_width"], 3)
    2.23
    """
    fits = list(fits) if isinstance(fits, Iterable) else []
    if not fits or not all(isinstance(fit, Fit) for fit in fits):
        raise BetahatError("merge takes a list of one or more fits, as in merge([a, b]). Open saved ones with load().")
    return Fit(*merge_results([fit._result for fit in fits], [fit._data for fit in fits]))


def _build_fits(formula: str, scan: Scan, options: FitOptions) -> Any:
    scan = add_shifted_columns(scan, [parse_formula(formula)], options)
    results = run_fit(formula, scan, options)
    issue_warnings([note for result in results for note in result.notes])
    data = DataReference.from_scan(scan)
    fits = {result.estimate.response.label: Fit(result, data) for result in results}
    return fits if len(fits) > 1 else next(iter(fits.values()))
