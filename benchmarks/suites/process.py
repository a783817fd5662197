"""Commands and scripts from start to exit, where import time is included."""

from benchmarks import datasets
from benchmarks.jobs import Job
from benchmarks.targets import DefaultSpeedup, MaxTimeRatio, MinSpeedup, limit_memory
from benchmarks.tools import commands

DIAMONDS = datasets.build_diamonds(53_940, unused=["x", "y", "z"])
SCRIPT_ROWS = {"1k": 1_000, "50k": 50_000, "100k": 100_000, "1M": 1_000_000, "10M": 10_000_000}

JOBS = [
    Job("imports", DIAMONDS, [commands.build_fit_command_tool("csv"), commands.import_baseline], []),
    Job("predict", DIAMONDS, [commands.predict_command, commands.statsmodels_predict], [DefaultSpeedup()]),
    Job(
        "compare",
        DIAMONDS,
        [commands.build_betahat_tool(lambda data: ["compare", *commands.get_csv_and_formula(data), "price ~ carat"])],
        [],
    ),
    Job("demo", DIAMONDS, [commands.build_betahat_tool(lambda _: ["demo"])], []),
    Job(
        "command-parquet-20M",
        datasets.build_diamonds(20_000_000),
        [commands.build_fit_command_tool("parquet")],
        [limit_memory(500)],
    ),
    *(
        Job(
            f"script/{size}",
            datasets.build_numeric(row_count, 5),
            # Importing scikit-learn takes so long that it can be fastest only on the largest.
            [commands.script, commands.polars_ds_script, commands.load_baseline]
            + [commands.ridge_script] * (size == "10M"),
            [MinSpeedup(1)],
        )
        for size, row_count in SCRIPT_ROWS.items()
    ),
    Job(
        "first-small-fit",
        datasets.build_numeric(1_000, 5),
        [commands.first_script, commands.script.as_baseline("second run")],
        [MaxTimeRatio(1.25, "second run")],
    ),
]
