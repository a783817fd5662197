"""Fits on a Dask cluster of two processes on this machine, with the data already on the workers.

The memory shown is the client's.
"""

from functools import cache, partial
from typing import Any

import numpy as np

import betahat as bh
from benchmarks.data import Dataset, get_data_directory
from benchmarks.isolation import exit_stack
from benchmarks.jobs import Tool, Workload
from benchmarks.tools import subject
from benchmarks.tools.peers import define_peer

PARTITION_COUNT = 8


@cache
def _get_client() -> Any:
    from distributed import Client, LocalCluster

    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        local_directory=str(get_data_directory()),
        silence_logs="CRITICAL",
    )
    return exit_stack.enter_context(Client(exit_stack.enter_context(cluster)))


def _persist_on_workers(collection: Any) -> Any:
    from distributed import wait

    collection = _get_client().persist(collection)
    wait(collection)
    return collection


def _set_up_betahat(data: Dataset) -> Workload:
    import dask.dataframe as dd

    table = _persist_on_workers(dd.from_pandas(data.to_pandas(), npartitions=PARTITION_COUNT))
    return Workload(lambda: subject.read_estimates(bh.fit(data.formula, table)), dict)


def build_dask_ml_tool(name: str, **options: Any) -> Tool:
    def set_up(data: Dataset) -> Workload:
        import dask.array as da
        from dask_ml.linear_model import LinearRegression

        X, y, _ = data.to_arrays("C")
        chunk_row_count = -(-len(y) // PARTITION_COUNT)
        arrays = (
            _persist_on_workers(da.from_array(X, (chunk_row_count, -1))),
            _persist_on_workers(da.from_array(y, chunk_row_count)),
        )
        fit = partial(LinearRegression(**options).fit, *arrays)
        return Workload(fit, lambda model: {"coef": np.r_[model.intercept_, model.coef_]})

    return define_peer(name)(set_up)


betahat = subject.build_tool(_set_up_betahat)
