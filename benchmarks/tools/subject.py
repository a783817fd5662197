"""Tools for betahat, the subject of the benchmarks. A fit's time includes its standard errors."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import betahat as bh
from benchmarks.data import Dataset
from benchmarks.jobs import Tool, Workload, read_nothing
from benchmarks.results import Answer

INPUT_CONVERTERS: dict[str, Callable[[Dataset], Any]] = {
    "pandas": Dataset.to_pandas,
    "pandas categorical": Dataset.to_pandas,
    "pandas string": lambda data: data.to_pandas("str"),
    "pandas object": lambda data: data.to_pandas("object"),
    "Polars": Dataset.to_polars,
    "Polars enum": Dataset.to_polars,
    "Polars categorical": lambda data: data.to_polars("categorical"),
    "Polars string": lambda data: data.to_polars("string"),
    "Polars lazy": lambda data: data.to_polars().lazy(),
    "Arrow": Dataset.to_arrow,
    "CSV": lambda data: data.to_file("csv"),
    "Parquet": lambda data: data.to_file("parquet"),
}


def read_estimates(build_fit_tool: Any) -> Answer:
    return {"coef": np.asarray(build_fit_tool.coef), "se": np.asarray(build_fit_tool.se)}


def build_tool(set_up: Callable[[Dataset], Workload], detail: str = "") -> Tool:
    return Tool(f"betahat, {detail}" if detail else "betahat", "betahat", set_up)


def _bind_fit(input_type: str, data: Dataset, **options: Any) -> Callable[[], Any]:
    if input_type.startswith("NumPy"):
        X, y, weights = data.to_arrays(order=input_type[-1])
        return partial(bh.fit_arrays, X, y, weights=weights, **options)
    return partial(bh.fit, data.formula, INPUT_CONVERTERS[input_type](data), weights=data.weights, **options)


def build_fit_tool(input_type: str, read: Callable[[Any], Answer] = read_estimates, **options: Any) -> Tool:
    """Fit to "NumPy C", "NumPy F", or a key of INPUT_CONVERTERS."""

    def set_up(data: Dataset) -> Workload:
        fit_model = _bind_fit(input_type, data, **options)

        def run_fit() -> Any:
            model = fit_model()
            read_estimates(model)
            return model

        return Workload(run_fit, read)

    return build_tool(set_up, input_type)


def build_fit_tools(*input_types: str) -> list[Tool]:
    return [build_fit_tool(input_type) for input_type in input_types]


NUMERIC_TOOLS = build_fit_tools("NumPy C", "NumPy F", "pandas", "Polars")


def build_table_tool(
    function: Callable[[Dataset, Any], Any], read: Callable[[Any], Answer] = read_nothing, input_type: str = "Polars"
) -> Tool:
    """Time function(data, table)."""
    return build_tool(
        lambda data: Workload(partial(function, data, INPUT_CONVERTERS[input_type](data)), read), input_type
    )


def build_post_fit_tool(
    function: Callable[[Any, Any], Any],
    read: Callable[[Any], Answer] = read_nothing,
    measure_output: Callable[[Any], float] | None = None,
) -> Tool:
    """Time function(fit, table), without the fit."""

    def set_up(data: Dataset) -> Workload:
        table = data.to_polars()
        return Workload(partial(function, bh.fit(data.formula, table), table), read, measure_output)

    return build_tool(set_up)


def build_array_tool(function: Callable[[Any, Any], Any], read: Callable[[Any], Answer] = read_nothing) -> Tool:
    """Time function(X, y)."""
    return build_tool(lambda data: Workload(partial(function, *data.to_arrays()[:2]), read))
