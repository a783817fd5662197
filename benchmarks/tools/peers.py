"""Other libraries' fits, each from its fastest input type.

Times include building dummies and transforms, as betahat's do. polars-ds, scikit-learn and glum compute only
coefficients unless the tool's name says otherwise, which favours them.
"""

from collections.abc import Callable
from functools import partial
from pkgutil import resolve_name
from typing import Any

import numpy as np

from benchmarks.data import Dataset
from benchmarks.jobs import Tool, Workload, read_nothing
from benchmarks.results import Answer
from benchmarks.tools.external import build_script_tool


def define_peer(name: str) -> Callable[[Callable[[Dataset], Workload]], Tool]:
    return partial(Tool, name, "peer")


def build_regressor_expressions(data: Dataset) -> list[Any]:
    """Return the design as Polars expressions."""
    import polars as pl

    sample = data.resize(min(data.row_count, 50_000)).columns if data.categorical else {}

    def build_dummies(name: str) -> list[pl.Expr]:
        return [(pl.col(name) == level).cast(pl.UInt8) for level in sample[name].levels[1:]]

    return [expression.alias(f"term{i}") for i, expression in enumerate(data.build_regressors(pl.col, build_dummies))]


def build_lin_reg(data: Dataset, **options: Any) -> Any:
    import polars_ds as pds

    policy = "skip" if data.has_missing else "raise"
    defaults = {"target": data.response, "add_bias": data.intercept, "weights": data.weights, "null_policy": policy}
    # With the default tolerance it returns null for ten full-rank, uncentred columns, and would not be compared.
    defaults["singular_x_tol"] = 0.0
    return pds.lin_reg(*build_regressor_expressions(data), **defaults | options).alias("coef")


def _read_lin_reg(data: Dataset, result: Any) -> Answer:
    coefficients = result["coef"][0]
    # polars-ds returns null for a design that it finds singular, and puts the intercept last.
    return {"coef": [np.nan] if coefficients is None else np.roll(coefficients.to_numpy(), int(data.intercept))}


def _set_up_polars_ds(data: Dataset) -> Workload:
    return Workload(partial(data.to_polars().select, build_lin_reg(data)), partial(_read_lin_reg, data))


def build_polars_ds_file_tool(kind: str) -> Tool:
    def set_up(data: Dataset) -> Workload:
        import polars as pl

        scan, path, fit = getattr(pl, f"scan_{kind}"), data.to_file(kind), build_lin_reg(data)
        return Workload(lambda: scan(path).select(fit).collect(), partial(_read_lin_reg, data))

    return define_peer("polars-ds")(set_up)


def _set_up_polars_ds_report(error_type: str, error_column: str, data: Dataset) -> Workload:
    from polars_ds import lin_reg_report

    def read_report(result: Any) -> Answer:
        columns = result.unnest("report")["beta", error_column]
        return {name: np.roll(column.to_numpy(), 1) for name, column in zip(["coef", "se"], columns, strict=True)}

    report = lin_reg_report(*build_regressor_expressions(data), target=data.response, add_bias=True, std_err=error_type)
    return Workload(partial(data.to_polars().select, report.alias("report")), read_report)


polars_ds = Tool("polars-ds", "peer", _set_up_polars_ds)
polars_ds_report = Tool("polars-ds with errors", "peer", partial(_set_up_polars_ds_report, "se", "std_err"))
polars_ds_hc3 = Tool("polars-ds", "peer", partial(_set_up_polars_ds_report, "hc3", "hc3_se"))


def build_estimator_tool(name: str, path: str, role: Any = "peer", order: str = "F", **options: Any) -> Tool:
    """Fit the class at "module:name", which has scikit-learn's interface."""

    def set_up(data: Dataset) -> Workload:
        model = partial(resolve_name(path), fit_intercept=data.intercept, **options)
        prebuilt_arrays = data.to_arrays(order)
        get_arrays = (lambda: prebuilt_arrays) if data.is_numeric_matrix else data.to_arrays
        return Workload(lambda: model().fit(*get_arrays()), partial(_read_estimator, data))

    return Tool(name, role, set_up)


def _read_estimator(data: Dataset, model: Any) -> Answer:
    return {"coef": np.r_[model.intercept_, model.coef_] if data.intercept else model.coef_}


sklearn = build_estimator_tool("scikit-learn", "sklearn.linear_model:LinearRegression")
# By default LinearRegression treats singular values below 1e-6 of the largest as zero.
sklearn_low_tolerance = build_estimator_tool(
    "scikit-learn, tol=1e-12", "sklearn.linear_model:LinearRegression", tol=1e-12
)
ridge = build_estimator_tool("Ridge(alpha=0)", "sklearn.linear_model:Ridge", alpha=0)


def bind_statsmodels_model(data: Dataset, by_formula: bool = False) -> Callable[[], Any]:
    """Return a function that builds the model: from a matrix if data.is_numeric_matrix."""
    import statsmodels.regression.linear_model as sm

    if by_formula or not data.is_numeric_matrix:
        return partial(sm.OLS.from_formula, data.formula, data.to_pandas())
    X, y, weights = data.to_arrays()
    X = np.vstack([np.ones(len(y)), X.T]).T if data.intercept else X
    return partial(sm.OLS, y, X) if weights is None else partial(sm.WLS, y, X, weights)


def _read_statsmodels(data: Dataset, result: Any) -> Answer:
    # statsmodels formulas put categoricals before numbers.
    coefficient_count = len(result.params)
    order = (
        np.r_[0, np.roll(np.arange(1, coefficient_count), len(data.numeric))]
        if data.categorical
        else np.arange(coefficient_count)
    )
    return {"coef": np.asarray(result.params)[order], "se": np.asarray(result.bse)[order]}


def build_statsmodels_tool(
    by_formula: bool = False, read: Callable[[Dataset, Any], Answer] = _read_statsmodels
) -> Tool:
    def set_up(data: Dataset) -> Workload:
        model = bind_statsmodels_model(data, by_formula)

        def run_workload() -> Any:
            result = model().fit()
            result.bse  # noqa: B018 (computed on first use)
            return result

        return Workload(run_workload, partial(read, data))

    return define_peer("statsmodels")(set_up)


statsmodels = build_statsmodels_tool()


def build_statsmodels_post_fit_tool(
    function: Callable[[Any, Any], Any], read: Callable[[Any], Answer] = read_nothing, by_formula: bool = False
) -> Tool:
    """Time function(result, table), without the fit."""

    def set_up(data: Dataset) -> Workload:
        result, table = bind_statsmodels_model(data, by_formula)().fit(), data.to_pandas()

        def run_workload() -> Any:
            result._results._cache = {}  # Otherwise every run after the first would return a cached result.
            return function(result, table)

        return Workload(run_workload, read)

    return define_peer("statsmodels")(set_up)


glum = build_script_tool("glum", "glum_regressor.py")
pyfixest = build_script_tool("pyfixest", "pyfixest_feols.py")
fixest = build_script_tool("fixest", "fixest_feols.R")
r_lm = build_script_tool("R lm", "lm.R")
