"""More numeric tables in memory, with the hardware's lower bound, and an ill-conditioned table."""

from benchmarks import datasets
from benchmarks.jobs import Job
from benchmarks.targets import MaxTimeRatio, MinSpeedup, PerformanceTarget, limit_memory
from benchmarks.tools import baselines, peers, subject

TOOLS = [*subject.NUMERIC_TOOLS, peers.polars_ds, peers.ridge, baselines.qr]


def _build_job(name: str, row_count: int, column_count: int, *targets: PerformanceTarget) -> Job:
    return Job(
        name,
        datasets.build_numeric(row_count, column_count),
        [*TOOLS, baselines.gram_product if column_count >= 50 else baselines.memory_scan],
        [*targets, limit_memory(100)],
        slow_peers=[peers.sklearn, peers.glum, peers.statsmodels],
    )


JOBS = [
    _build_job("10Mx3", 10_000_000, 3, MinSpeedup(2), MaxTimeRatio(1.5, baselines.memory_scan.name)),
    _build_job("4Mx10", 4_000_000, 10, MinSpeedup(2.5)),
    _build_job("1Mx50", 1_000_000, 50, MinSpeedup(4)),
    _build_job("200kx300", 200_000, 300, MinSpeedup(2)),
    Job(
        "ill-conditioned",
        datasets.build_ill_conditioned(4_000_000, 10),
        [*TOOLS, peers.sklearn, peers.sklearn_low_tolerance, baselines.memory_scan],
        [MinSpeedup(4), limit_memory(100)],
    ),
]
