"""betahat's tools that several suites share."""

from typing import Any

import numpy as np

import betahat as bh
from benchmarks.data import Dataset
from benchmarks.jobs import Tool, Workload
from benchmarks.results import Answer
from benchmarks.tools import peer_features, peers, subject


def read_columns(table: Any) -> Answer:
    return {name: table[name].to_numpy() for name in table.columns}


def build_vcov_tool(vcov: Any) -> Tool:
    return subject.build_post_fit_tool(
        lambda fit, _: np.asarray(fit.with_vcov(vcov).se), lambda se: {"se": np.sort(se)}
    )


def build_plot_tool(kind: str, **options: Any) -> Tool:
    """Draw, and turn the figure into the JSON that a page or a notebook gets."""
    draw = subject.build_post_fit_tool(
        lambda fit, _: fit.plot(kind, **options).to_json(), measure_output=lambda text: len(text) / 1e6
    )
    return draw.rename(f"betahat, {kind}")


def _set_up_wild_bootstrap(data: Dataset) -> Workload:
    fit = bh.fit(data.formula, data.to_polars(), vcov="cluster:firm")
    return Workload(lambda: fit.test("x0 = 0", method="wild", draws=9999), lambda test: {"p": np.array([test.p])})


def _set_up_compare(data: Dataset) -> Workload:
    table = data.to_polars()
    return Workload(lambda: bh.compare([data.formula], table, folds=10), lambda models: {"rmse": models["rmse"]})


curve = subject.build_fit_tool(
    "Polars", read=lambda fit: {"curve": fit.predict({"x": peer_features.EVALUATION_POINTS})}
)
predict = subject.build_post_fit_tool(lambda fit, table: fit.predict(table), peer_features.build_array_reader("fit"))
interval = subject.build_post_fit_tool(lambda fit, table: fit.interval(table), read_columns)
influence = subject.build_post_fit_tool(lambda fit, _: fit.influence(), read_columns)
compare = subject.build_tool(_set_up_compare)
wild_bootstrap = subject.build_tool(_set_up_wild_bootstrap)
one_fit = subject.build_fit_tool("Polars").as_baseline("one fit")
fit_by = subject.build_table_tool(
    lambda data, table: bh.fit_by(data.formula, table, by="store"),
    lambda fits: {"coef": fits.sort("store", maintain_order=True)["estimate"].to_numpy()},
)
linear_regression = [
    peers.build_estimator_tool(f"betahat.sklearn, NumPy {order}", "betahat.sklearn:LinearRegression", "betahat", order)
    for order in "CF"
]
