"""The most common fits, from 200 rows to 10 million."""

from benchmarks import datasets
from benchmarks.jobs import Job
from benchmarks.targets import MaxTimeRatio, MinSpeedup, limit_memory
from benchmarks.tools import baselines, commands, peers, subject

ARRAY_TOOLS = subject.build_fit_tools("NumPy C", "NumPy F")
DIAMONDS = datasets.build_diamonds(2_500_000)
CODED_TOOLS = subject.build_fit_tools("pandas categorical", "Polars enum", "Polars categorical")
STRING_TOOLS = subject.build_fit_tools("pandas string", "pandas object", "Polars string", "Arrow")


def _build_dense_job(name: str, row_count: int, column_count: int, speedup: float) -> Job:
    return Job(
        name,
        datasets.build_numeric(row_count, column_count),
        [*subject.NUMERIC_TOOLS, peers.polars_ds, peers.ridge, baselines.qr],
        [MinSpeedup(speedup), limit_memory(100)],
        slow_peers=[peers.sklearn, peers.glum, peers.statsmodels],
    )


JOBS = [
    Job(
        "200x4",
        datasets.build_numeric(200, 4),
        [*ARRAY_TOOLS, peers.sklearn, peers.polars_ds_report, peers.polars_ds, baselines.qr],
        [MinSpeedup(3, peers.sklearn.name), MinSpeedup(1, peers.polars_ds_report.name)],
        slow_peers=[peers.statsmodels],
    ),
    Job(
        "200-formula",
        datasets.build_numeric(200, 4),
        [*subject.build_fit_tools("pandas", "Polars"), peers.build_statsmodels_tool(by_formula=True), baselines.qr],
        [MinSpeedup(20, "statsmodels")],
    ),
    Job(
        "200-formula-categorical",
        datasets.build_diamonds(200),
        [*subject.build_fit_tools("pandas string", "Polars string"), peers.statsmodels, baselines.qr],
        [MinSpeedup(20, "statsmodels")],
    ),
    *(
        Job(
            name,
            datasets.build_numeric(row_count, 4),
            [*ARRAY_TOOLS, subject.build_fit_tool("Polars"), peers.polars_ds_report, peers.polars_ds, baselines.qr],
            [MinSpeedup(1, peer.name)],
            slow_peers=[peers.ridge, peers.sklearn],
        )
        for name, row_count, peer in [("5kx4", 5_000, peers.polars_ds_report), ("100kx4", 100_000, peers.polars_ds)]
    ),
    _build_dense_job("3Mx13", 3_000_000, 13, speedup=4),
    _build_dense_job("800kx61", 800_000, 61, speedup=4),
    _build_dense_job("150kx333", 150_000, 333, speedup=2),
    Job(
        "diamonds",
        DIAMONDS,
        [*CODED_TOOLS, peers.polars_ds, baselines.qr],
        [MinSpeedup(12), limit_memory(100)],
        slow_peers=[peers.glum, peers.ridge, peers.sklearn, peers.fixest, peers.r_lm, peers.statsmodels],
    ),
    Job(
        "diamonds-strings",
        DIAMONDS,
        [*STRING_TOOLS, peers.polars_ds, baselines.qr],
        [MinSpeedup(8), limit_memory(100)],
    ),
    Job(
        "10M-missing",
        datasets.add_missing_values(datasets.build_numeric(10_000_000, 5)),
        [subject.build_fit_tool("Polars"), peers.polars_ds, baselines.qr],
        [MinSpeedup(2)],
    ),
    Job(
        "10M-parquet",
        datasets.build_numeric(10_000_000, 5),
        [subject.build_fit_tool("Parquet"), peers.build_polars_ds_file_tool("parquet"), baselines.qr_of_file],
        [MinSpeedup(1.5)],
    ),
    Job(
        "command",
        datasets.build_diamonds(53_940, unused=["x", "y", "z"]),
        [commands.build_fit_command_tool("csv"), commands.r_script],
        [MinSpeedup(1, commands.r_script.name)],
        slow_peers=[commands.statsmodels],
    ),
    Job(
        "first-large-fit",
        datasets.build_numeric(2_000_000, 5),
        [commands.first_script, commands.script.as_baseline("second run")],
        [MaxTimeRatio(1.1, "second run")],  # Equal times would miss a limit of 1 in half of the runs.
    ),
]
