"""Fits from CSV and Parquet files."""

from benchmarks import datasets
from benchmarks.jobs import Job
from benchmarks.targets import MaxTimeRatio, limit_memory
from benchmarks.tools import baselines, peers, subject

MAX_READ_RATIO = MaxTimeRatio(2, "Polars reading")


JOBS = [
    Job(
        "csv-2M",
        datasets.build_diamonds(2_000_000),
        [
            subject.build_fit_tool("CSV"),
            peers.build_polars_ds_file_tool("csv"),
            baselines.build_file_read_tool("csv"),
            baselines.qr_of_file,
        ],
        [MAX_READ_RATIO],
    ),
    Job(
        "parquet-20M",
        datasets.build_diamonds(20_000_000),
        [
            subject.build_fit_tool("Parquet"),
            peers.build_polars_ds_file_tool("parquet"),
            baselines.build_file_read_tool("parquet"),
            baselines.qr_of_file,
        ],
        [MAX_READ_RATIO, limit_memory(500)],
    ),
]
