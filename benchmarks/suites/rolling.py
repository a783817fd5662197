"""A fit in each window of 250 rows. betahat also computes standard errors and R², and polars-ds does not."""

from functools import partial
from typing import Any

import numpy as np

import betahat as bh
from benchmarks import datasets
from benchmarks.data import Dataset
from benchmarks.jobs import Job, Tool, Workload
from benchmarks.results import Answer
from benchmarks.targets import MinSpeedup
from benchmarks.tools import subject

WINDOW = 250
DATA = datasets.build_numeric(1_000_000, 3)
# The windows whose coefficients are compared.
SAMPLE = slice(WINDOW - 1, None, 997)


def _read_coefficients(table: Any) -> Answer:
    return {"coef": table[SAMPLE].select(*DATA.numeric, "Intercept").to_numpy()}


def _set_up_polars_ds(data: Dataset) -> Workload:
    from polars_ds import rolling_lin_reg

    fits = rolling_lin_reg(*data.numeric, target=data.response, window_size=WINDOW, add_bias=True).alias("fit")
    return Workload(
        partial(data.to_polars().select, fits),
        lambda table: {"coef": np.array(table["fit"].struct["coeffs"][SAMPLE].to_list())},
    )


fit_rolling = subject.build_table_tool(
    lambda data, table: bh.fit_rolling(data.formula, table, WINDOW), _read_coefficients
)
JOBS = [Job("1Mx3", DATA, [fit_rolling, Tool("polars-ds", "peer", _set_up_polars_ds)], [MinSpeedup(10)])]
