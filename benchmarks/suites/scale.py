"""Tables that need not fit in memory."""

import betahat as bh
from benchmarks import datasets
from benchmarks.data import Dataset
from benchmarks.jobs import Job, Tool, Workload
from benchmarks.targets import MaxTimeRatio, MinSpeedup, limit_memory
from benchmarks.tools import baselines, cluster, spark, subject


def _set_up_ten_fits(data: Dataset) -> Workload:
    path = data.resize(data.row_count // 10).to_file("parquet")
    return Workload(lambda: [bh.fit(data.formula, path) for _ in range(10)])


JOBS = [
    Job(
        "dask",
        datasets.build_numeric(4_000_000, 10),
        [
            cluster.betahat,
            cluster.build_dask_ml_tool("dask-ml"),
            cluster.build_dask_ml_tool("dask-ml, newton", solver="newton"),
            baselines.qr,
        ],
        [MinSpeedup(5)],
        tolerance=0.01,  # dask-ml iterates, and by default it adds a penalty. The table shows its error.
    ),
    Job("spark", datasets.build_diamonds(4_000_000), [spark.betahat, spark.mllib], [MinSpeedup(4)]),
    Job(
        "parquet-200M",
        datasets.build_diamonds(200_000_000),
        [
            subject.build_fit_tool("Parquet"),
            Tool("ten fits of a tenth", "baseline", _set_up_ten_fits),
            baselines.qr_of_file,
        ],
        [MaxTimeRatio(1.2, "ten fits of a tenth"), limit_memory(500)],
        is_default=False,
    ),
]
