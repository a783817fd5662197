"""Public functions other than a single fit, at three sizes. One without a peer is compared with the time of a fit."""

from collections.abc import Iterator
from dataclasses import replace
from pkgutil import resolve_name
from typing import Any

import numpy as np

import betahat as bh
from benchmarks import datasets
from benchmarks.data import Dataset, get_data_directory
from benchmarks.jobs import Job, Tool, Workload
from benchmarks.targets import DefaultSpeedup
from benchmarks.tools import baselines, features, peer_features, peers, subject
from benchmarks.tools.peer_features import build_array_reader, build_sklearn_post_fit_tool
from benchmarks.tools.peers import build_statsmodels_post_fit_tool
from benchmarks.tools.subject import build_post_fit_tool

TRIAL_COEFFICIENTS = np.array([3, 1, 1.5, 2])
NESTED_FORMULA = "y ~ x0"
HYPOTHESIS = "x0 = 2 * x1"
PLOTS = ["diagnostics", "fit", "residuals", "observed", "qq", "scale", "leverage", "coef", "loss", "geometry"]


def _build_job(name: str, data: Dataset, *tools: Tool, **options: Any) -> Job:
    if any(tool.role == "peer" for tool in tools):
        return Job(name, data, tools, [DefaultSpeedup()], **options)
    return Job(name, data, [*tools, features.one_fit], [])


def _split_in_half(data: Dataset) -> list[Any]:
    table = data.to_polars()
    return [table.head(data.row_count // 2), table.slice(data.row_count // 2)]


def _set_up_update(data: Dataset) -> Workload:
    first, second = _split_in_half(data)
    fit = bh.fit(data.formula, first)
    return Workload(lambda: subject.read_estimates(fit.update(second)), dict)


def _set_up_merge(data: Dataset) -> Workload:
    fits = [bh.fit(data.formula, half) for half in _split_in_half(data)]
    return Workload(lambda: subject.read_estimates(bh.merge(fits)), dict)


def _set_up_nested_anova(data: Dataset) -> Workload:
    table = data.to_polars()
    fits = bh.fit(NESTED_FORMULA, table), bh.fit(data.formula, table)
    return Workload(lambda: bh.anova(*fits), lambda tests: {"f": tests["f"][-1]})


def _set_up_statsmodels_nested(data: Dataset) -> Workload:
    fits = [peers.bind_statsmodels_model(dataset)().fit() for dataset in (data.replace(numeric=["x0"]), data)]
    anova = resolve_name("statsmodels.stats.anova:anova_lm")
    return Workload(lambda: anova(*fits), lambda tests: {"f": tests["F"].iloc[-1]})


def _save_and_load(fit: Any, table: Any) -> Any:
    fit.save(get_data_directory() / "model.json")
    return bh.load(get_data_directory() / "model.json")


def _compute_statsmodels_vif(result: Any, table: Any) -> list[float]:
    vif = resolve_name("statsmodels.stats.outliers_influence:variance_inflation_factor")
    return [vif(result.model.exog, column) for column in range(1, len(result.params))]


def _compute_statsmodels_anova(result: Any, table: Any) -> Any:
    return resolve_name("statsmodels.stats.anova:anova_lm")(result, typ=2)["sum_sq"]


def _compute_sklearn_loo(X: Any, y: Any) -> float:
    return np.sqrt(-resolve_name("sklearn.linear_model:RidgeCV")(alphas=[1e-9]).fit(X, y).best_score_)


def _build_inference_jobs(data: Dataset) -> Iterator[Job]:
    """These functions use only the sufficient statistics."""
    yield _build_job(
        "summary",
        data,
        build_post_fit_tool(lambda fit, _: str(fit)),
        build_statsmodels_post_fit_tool(lambda r, _: str(r.summary())),
    )
    yield _build_job(
        "table",
        data,
        build_post_fit_tool(lambda fit, _: fit.table(), lambda table: {"limits": table["lower", "upper"].to_numpy()}),
        build_statsmodels_post_fit_tool(
            lambda r, _: (r.tvalues, r.pvalues, r.conf_int()), lambda table: {"limits": table[2]}
        ),
    )
    yield _build_job(
        "test",
        data,
        build_post_fit_tool(lambda fit, _: fit.test(HYPOTHESIS).f, build_array_reader("f")),
        build_statsmodels_post_fit_tool(
            lambda result, _: result.f_test(HYPOTHESIS).fvalue, build_array_reader("f"), by_formula=True
        ),
    )
    yield _build_job(
        "anova",
        data,
        build_post_fit_tool(lambda fit, _: fit.anova()["ss"], build_array_reader("ss")),
        build_statsmodels_post_fit_tool(_compute_statsmodels_anova, build_array_reader("ss"), by_formula=True),
    )
    yield _build_job(
        "anova-nested",
        data,
        subject.build_tool(_set_up_nested_anova),
        Tool("statsmodels", "peer", _set_up_statsmodels_nested),
    )
    vif = build_post_fit_tool(lambda fit, _: fit.vif()["vif"], build_array_reader("vif"))
    yield _build_job(
        "vif", data, vif, build_statsmodels_post_fit_tool(_compute_statsmodels_vif, build_array_reader("vif"))
    )
    yield _build_job("effects", data, build_post_fit_tool(lambda fit, _: fit.effects()))
    yield _build_job(
        "save-load", data, build_post_fit_tool(_save_and_load, subject.read_estimates), peer_features.statsmodels_saving
    )
    yield _build_job("merge", data, subject.build_tool(_set_up_merge), baselines.qr)


def _build_post_fit_jobs(data: Dataset) -> Iterator[Job]:
    yield _build_job(
        "predict",
        data,
        features.predict,
        build_sklearn_post_fit_tool(lambda model, X, y: model.predict(X), build_array_reader("fit")),
    )
    yield _build_job(
        "fitted",
        data,
        build_post_fit_tool(lambda fit, _: fit.fitted(), build_array_reader("fit")),
        build_sklearn_post_fit_tool(lambda model, X, y: model.predict(X), build_array_reader("fit")),
    )
    yield _build_job(
        "residuals",
        data,
        build_post_fit_tool(lambda fit, _: fit.residuals(), build_array_reader("residuals")),
        build_sklearn_post_fit_tool(lambda model, X, y: y - model.predict(X), build_array_reader("residuals")),
    )
    yield _build_job(
        "interval", data, features.interval, peer_features.build_statsmodels_interval_tool(from_table=False)
    )
    yield _build_job("HC3", data, subject.build_fit_tool("Polars", vcov="HC3"), peers.polars_ds_hc3)
    yield _build_job(
        "cluster",
        datasets.add_groups(data, "firm", lambda row_count: max(10, row_count // 1000)),
        features.build_vcov_tool(bh.Cluster("firm")),
        peer_features.build_statsmodels_vcov_tool("cluster", lambda table: {"groups": table["firm"].to_numpy()}),
    )
    hac = peer_features.build_statsmodels_vcov_tool("HAC", lambda _: {"maxlags": 4, "use_correction": False})
    yield _build_job("HAC", data, features.build_vcov_tool(bh.HAC(lags=4)), hac)
    yield _build_job("influence", data, features.influence, peer_features.statsmodels_influence)
    yield _build_job(
        "loo_rmse",
        data,
        subject.build_table_tool(
            lambda data, table: bh.fit(data.formula, table).loo_rmse(), build_array_reader("rmse")
        ),
        peer_features.build_array_tool("RidgeCV", _compute_sklearn_loo, build_array_reader("rmse")),
    )
    yield _build_job(
        "with_coef",
        data,
        build_post_fit_tool(lambda fit, _: fit.with_coef(TRIAL_COEFFICIENTS).rss, build_array_reader("rss")),
        peer_features.build_array_tool(
            "NumPy",
            lambda X, y: np.sum((y - TRIAL_COEFFICIENTS[0] - X @ TRIAL_COEFFICIENTS[1:]) ** 2),
            build_array_reader("rss"),
        ),
    )
    functions = {
        "unusual": lambda fit, _: fit.unusual(10),
        "check": lambda fit, _: fit.check(),
        "report": lambda fit, _: fit.report(get_data_directory() / "report.html"),
        "plot_fits": lambda fit, _: bh.plot_fits([fit, fit.with_coef(TRIAL_COEFFICIENTS)]).to_json(),
        "explore": lambda _, table: bh.explore(NESTED_FORMULA, table, vary="degree").to_json(),
    }
    yield _build_job(
        "diagnostics",
        data,
        *(build_post_fit_tool(function).rename(f"betahat, {name}") for name, function in functions.items()),
    )
    yield _build_job("plots", data, *map(features.build_plot_tool, PLOTS))


def _build_fit_jobs(data: Dataset) -> Iterator[Job]:
    row_count = data.row_count
    yield _build_job("update", data, subject.build_tool(_set_up_update), baselines.qr)
    yield _build_job(
        "ridge",
        data,
        subject.build_fit_tool("NumPy F", lambda fit: {}, ridge="auto"),
        peer_features.build_array_tool("RidgeCV", _fit_ridge_cv),
    )
    yield _build_job("sklearn", data, *features.linear_regression, peers.ridge, baselines.qr)
    yield _build_job(
        "responses",
        datasets.add_second_response(data).replace(response="y + y2"),
        subject.build_table_tool(
            lambda data, table: [np.asarray(fit.coef) for fit in bh.fit(data.formula, table).values()],
            lambda coefficients: {"coef": coefficients},
        ),
        peer_features.polars_ds_responses,
    )
    stores = datasets.build_stores(row_count)
    yield _build_job("fit_by", stores, features.fit_by, peer_features.polars_ds_groups)
    yield _build_job("absorbed", stores.replace(absorbed=["store"]), subject.build_fit_tool("Polars"), peers.pyfixest)
    # The folds are not the same, which matters more the fewer the rows.
    yield _build_job("compare", data, features.compare, peer_features.cross_val_score, tolerance=0.5 / row_count**0.5)
    design = subject.build_table_tool(
        lambda data, table: bh.design(data.formula, table), lambda matrices: {"X": matrices.X}
    )
    yield _build_job("design", data, design, peer_features.formulaic_design)
    yield _build_job(
        "compare_solvers", data, subject.build_table_tool(lambda data, table: bh.compare_solvers(data.formula, table))
    )
    yield _build_job(
        "project",
        data,
        subject.build_array_tool(lambda X, y: bh.project(y, onto=X).fitted, build_array_reader("fit")),
        peer_features.build_array_tool("NumPy", lambda X, y: X @ np.linalg.lstsq(X, y)[0], build_array_reader("fit")),
    )
    bases = ["poly(x, 10)", "bs(x, df=10)", "ns(x, df=10)", "bins(x, 10)", "bins(x, 10, quantile=True)", "rbf(x, 10)"]
    yield _build_job("bases", datasets.build_curve(row_count, "x"), *map(_build_basis_tool, bases))


def _fit_ridge_cv(X: Any, y: Any) -> Any:
    return resolve_name("sklearn.linear_model:RidgeCV")().fit(X, y)


def _build_basis_tool(terms: str) -> Tool:
    return subject.build_table_tool(lambda _, table: bh.fit(f"y ~ {terms}", table).se).rename(f"betahat, {terms}")


def _build_jobs(row_count: int) -> Iterator[Job]:
    data = datasets.build_numeric(row_count, 3)
    if row_count <= 100_000:
        yield from _build_inference_jobs(data)
    yield from _build_post_fit_jobs(data)
    yield from _build_fit_jobs(data)


JOBS = [
    replace(job, name=f"{job.name}/{size}", is_default=size != "10M")
    for size, row_count in datasets.SWEEP_ROW_COUNTS.items()
    for job in _build_jobs(row_count)
]
