"""The small-sample methods for clusters, relative to one plain fit."""

from benchmarks import datasets
from benchmarks.jobs import Job
from benchmarks.targets import MaxTimeRatio
from benchmarks.tools import features

CLUSTERED = datasets.add_groups(datasets.build_numeric(1_000_000, 10), "firm", lambda row_count: 50)


JOBS = [
    Job(name, CLUSTERED, [tool, features.one_fit], [MaxTimeRatio(5, "one fit")])
    for name, tool in (
        ("CR3", features.build_vcov_tool("CR3:firm")),
        ("wild", features.wild_bootstrap),
    )
]
