"""Every kind of input and shape of model, at three sizes, beside the peers that could be the fastest."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from benchmarks import datasets
from benchmarks.data import Dataset
from benchmarks.jobs import Job, Tool
from benchmarks.results import Answer
from benchmarks.targets import DefaultSpeedup
from benchmarks.tools import baselines, peers, subject

CATEGORICAL_TOOLS = subject.build_fit_tools(
    "pandas categorical", "pandas string", "pandas object", "Polars enum", "Polars categorical", "Polars string"
)
TRANSFORMS = {"log(x0)": lambda column: np.log(column("x0")), "I(x1**2)": lambda column: column("x1") ** 2}
PRODUCTS = {f"{a}:{b}": lambda column, a=a, b=b: column(a) * column(b) for a, b in [("x0", "x1"), ("x1", "x2")]}


def _combine_aliased(answer: Answer) -> Answer:
    """Tools split the coefficient between x0 and 2 * x0 differently, and every split is correct."""
    coefficients = np.array(answer["coef"], float)
    if len(coefficients) > 1:
        coefficients[1] += 2 * np.nan_to_num(coefficients[-1])
    return {"coef": coefficients[:-1]}


def _build_job(name: str, data: Dataset, tools: list[Tool], **options: object) -> Job:
    return Job(name, data, [*tools, baselines.memory_scan], [DefaultSpeedup()], **options)


def _build_input_jobs(row_count: int) -> Iterator[Job]:
    numeric, diamonds = datasets.build_numeric(row_count, 5), datasets.build_diamonds(max(row_count, 200))
    fast_peers = [peers.polars_ds, peers.ridge, baselines.qr]
    yield _build_job(
        "numbers", numeric, [*subject.NUMERIC_TOOLS, *subject.build_fit_tools("Arrow", "Polars lazy"), *fast_peers]
    )
    # scikit-learn computes in float32.
    yield _build_job(
        "float32", datasets.cast_to_float32(numeric), [*subject.NUMERIC_TOOLS, *fast_peers], tolerance=1e-3
    )
    yield _build_job(
        "categoricals", diamonds, [*CATEGORICAL_TOOLS, subject.build_fit_tool("Arrow"), peers.glum, peers.polars_ds]
    )
    for input_type in ["CSV", "Parquet"]:
        kind = input_type.lower()
        tools = [
            subject.build_fit_tool(input_type),
            peers.build_polars_ds_file_tool(kind),
            baselines.build_file_read_tool(kind),
            baselines.qr_of_file,
        ]
        yield Job(kind, numeric, tools, [DefaultSpeedup()])


def _build_model_jobs(row_count: int) -> Iterator[Job]:
    numeric, fit = datasets.build_numeric(row_count, 5), subject.build_fit_tool("Polars")
    default_tools = [fit, peers.polars_ds, baselines.qr]
    yield _build_job("weights", datasets.add_weights(numeric), [*default_tools, peers.ridge])
    yield _build_job("missing", datasets.add_missing_values(numeric), default_tools)
    yield _build_job("transforms", numeric.replace(numeric=["x2", "x3"], derived=TRANSFORMS), default_tools)
    yield _build_job("interactions", numeric.replace(derived=PRODUCTS), default_tools)
    grouped = datasets.add_groups(numeric, "g", lambda _: 5, is_categorical=True)
    yield _build_job("slopes-by-level", grouped.replace(categorical=["g"], crossed=[("x0", "g")]), default_tools)
    yield _build_job("near-perfect", datasets.build_near_perfect(row_count, 5), default_tools)
    aliased = [fit, peers.sklearn, peers.ridge, peers.polars_ds]
    yield _build_job("aliased", datasets.add_aliased_column(numeric), aliased, normalize=_combine_aliased)
    if row_count >= 100_000:
        levels = datasets.add_groups(numeric, "g", lambda _: 1000, is_categorical=True).replace(categorical=["g"])
        yield _build_job("1000-levels", levels, [fit, peers.glum])
    if row_count == 100_000:
        wide = [subject.build_fit_tool("NumPy F"), peers.ridge, peers.polars_ds, baselines.gram_product]
        yield Job("2000-columns", datasets.build_numeric(row_count, 2000), wide, [DefaultSpeedup()])


JOBS = [
    replace(job, name=f"{job.name}/{size}", is_default=size != "10M")
    for size, row_count in datasets.SWEEP_ROW_COUNTS.items()
    for job in [*_build_input_jobs(row_count), *_build_model_jobs(row_count)]
]
