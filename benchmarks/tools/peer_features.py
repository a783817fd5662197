"""Peers' tools for workloads other than a single fit."""

import pickle
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.data import Dataset, get_data_directory
from benchmarks.jobs import Tool, Workload, read_nothing
from benchmarks.results import Answer
from benchmarks.tools.peers import build_lin_reg, build_statsmodels_post_fit_tool, build_statsmodels_tool, define_peer

# Curves are compared by their values here, since each library has its own basis.
EVALUATION_POINTS = np.linspace(-0.95, 0.95, 20)


def build_array_reader(name: str) -> Callable[[Any], Answer]:
    return lambda values: {name: np.asarray(values, float).ravel()}


def build_array_tool(
    name: str, function: Callable[[Any, Any], Any], read: Callable[[Any], Answer] = read_nothing
) -> Tool:
    """Time function(X, y)."""
    return define_peer(name)(lambda data: Workload(partial(function, *data.to_arrays()[:2]), read))


def build_sklearn_post_fit_tool(
    function: Callable[[Any, Any, Any], Any], read: Callable[[Any], Answer] = read_nothing
) -> Tool:
    """Time function(model, X, y), without the fit."""

    def set_up(data: Dataset) -> Workload:
        from sklearn.linear_model import Ridge

        X, y, _ = data.to_arrays()
        return Workload(partial(function, Ridge(alpha=0).fit(X, y), X, y), read)

    return define_peer("scikit-learn")(set_up)


def build_sklearn_basis(kind: str) -> Any:
    """Return scikit-learn's form of bs(x, df=10) or poly(x, 10)."""
    from sklearn.preprocessing import PolynomialFeatures, SplineTransformer

    if kind == "bs":
        return SplineTransformer(n_knots=9, knots="quantile", include_bias=False)
    return PolynomialFeatures(10, include_bias=False)


def build_sklearn_curve_tool(kind: str) -> Tool:
    def fit_pipeline(X: Any, y: Any) -> Any:
        from sklearn.linear_model import LinearRegression
        from sklearn.pipeline import make_pipeline

        return make_pipeline(build_sklearn_basis(kind), LinearRegression()).fit(X, y)

    return build_array_tool(
        "scikit-learn pipeline", fit_pipeline, lambda model: {"curve": model.predict(EVALUATION_POINTS[:, None])}
    )


def build_statsmodels_curve_tool(terms: str) -> Tool:
    tool = build_statsmodels_tool(
        by_formula=True, read=lambda _, result: {"curve": result.predict({"x": EVALUATION_POINTS})}
    )
    return define_peer("statsmodels")(lambda data: tool.set_up(data.replace(terms=terms)))


statsmodels_predict = build_statsmodels_post_fit_tool(
    lambda result, table: result.predict(table), build_array_reader("fit")
)


def build_statsmodels_interval_tool(from_table: bool) -> Tool:
    return build_statsmodels_post_fit_tool(
        lambda result, table: result.get_prediction(table if from_table else None).conf_int(obs=True),
        lambda limits: {"lower": limits[:, 0], "upper": limits[:, 1]},
    )


def build_statsmodels_vcov_tool(kind: str, options: Callable[[Any], dict[str, Any]] = lambda table: {}) -> Tool:
    """The errors are sorted, because statsmodels orders terms differently."""
    return build_statsmodels_post_fit_tool(
        lambda result, table: result.get_robustcov_results(kind, **options(table)).bse,
        lambda errors: {"se": np.sort(errors)},
    )


def _compute_influence(result: Any, table: Any) -> Answer:
    # Externally studentized residuals and DFFITS refit once for each row, so they are left out.
    influence = result.get_influence()
    return {
        "leverage": influence.hat_matrix_diag,
        "standardized": influence.resid_studentized_internal,
        "cooks_d": influence.cooks_distance[0],
    }


statsmodels_influence = build_statsmodels_post_fit_tool(_compute_influence, dict)


def _set_up_cross_val_score(data: Dataset) -> Workload:
    from sklearn.linear_model import LinearRegression
    from sklearn.model_selection import KFold, cross_val_score

    X, y, _ = data.to_arrays()
    folds = KFold(10, shuffle=True, random_state=0)
    score = partial(cross_val_score, LinearRegression(), X, y, cv=folds, scoring="neg_mean_squared_error")
    return Workload(score, lambda scores: {"rmse": [np.sqrt(-scores.mean())]})


def _set_up_polars_ds_groups(data: Dataset) -> Workload:
    table, fit = data.to_polars(), build_lin_reg(data)

    def read_coefficients(fits: Any) -> Answer:
        return {"coef": np.roll(np.array(fits.sort("store")["coef"].to_list()), 1, axis=1).ravel()}

    return Workload(lambda: table.group_by("store").agg(fit), read_coefficients)


def _set_up_formulaic_design(data: Dataset) -> Workload:
    from formulaic import model_matrix

    build = partial(model_matrix, data.formula, data.to_pandas(), output="numpy")
    return Workload(build, lambda matrices: {"X": np.asarray(matrices.rhs)})


def _set_up_polars_ds_responses(data: Dataset) -> Workload:
    fit = build_lin_reg(data, target=["y", "y2"])
    return Workload(
        partial(data.to_polars().select, fit),
        lambda fits: {"coef": np.roll(list(fits["coef"][0].values()), 1, axis=1)},
    )


def _save_and_load(result: Any, table: Any) -> Any:
    path = get_data_directory() / "model.pickle"
    result.save(path)
    return pickle.loads(path.read_bytes())


statsmodels_saving = build_statsmodels_post_fit_tool(_save_and_load, lambda result: {"coef": result.params})
cross_val_score = Tool("scikit-learn", "peer", _set_up_cross_val_score)
polars_ds_groups = Tool("polars-ds", "peer", _set_up_polars_ds_groups)
formulaic_design = Tool("formulaic", "peer", _set_up_formulaic_design)
polars_ds_responses = Tool("polars-ds", "peer", _set_up_polars_ds_responses)
