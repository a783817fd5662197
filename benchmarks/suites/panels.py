"""Worker, firm and year effects, on graphs from well connected ("random") to poorly connected ("ring")."""

import runpy
from functools import partial
from typing import Any

import numpy as np

from benchmarks.data import Dataset, get_shared_directory
from benchmarks.jobs import Job
from benchmarks.results import Answer
from benchmarks.storage import Columns
from benchmarks.targets import MaxMemoryRatio, MinSpeedup
from benchmarks.tools import external, peers, subject

SPEEDUPS = {"random": 2, "ring": 4, "mobility": 3}
ROW_COUNTS = {"1M": 1_000_000, "5M": 5_000_000}
pyfixest_lsmr = external.build_script_tool("pyfixest LSMR", "pyfixest_feols.py", solver="lsmr")


def _generate_panel(kind: str, order: str, row_count: int) -> Columns:
    generate_panel = runpy.run_path(str(get_shared_directory() / "panel_data.py"))["generate_panel"]
    panel = generate_panel(row_count, kind).sample(fraction=1, shuffle=order == "shuffled", seed=0)
    # R reads 32-bit integers.
    return {c.name: c.to_numpy().astype("int32" if c.dtype.is_integer() else "float64") for c in panel}


def _build_job(kind: str, order: str, size: str) -> Job:
    generate = partial(_generate_panel, kind, order)
    data = Dataset(
        f"panel-{kind}-{order}", generate, ROW_COUNTS[size], ["x1", "x2", "x3"], absorbed=["worker", "firm", "year"]
    )
    # Alternating projections are fastest only on a well-connected graph.
    projections, lsmr = [peers.pyfixest, peers.fixest], [pyfixest_lsmr]
    fast_peers, slow_peers = (projections, lsmr) if kind == "random" else (lsmr, projections)
    return Job(
        f"{kind}/{order}/{size}",
        data,
        [subject.build_fit_tool("Polars", read=_read_coefficients), *fast_peers],
        [MinSpeedup(SPEEDUPS[kind]), MaxMemoryRatio(0.5)],
        tolerance=1e-5,
        slow_peers=slow_peers,
        is_default=size == "1M",
    )


def _read_coefficients(fit: Any) -> Answer:
    """The peers' standard errors differ, because they count redundant levels as parameters."""
    return {"coef": np.asarray(fit.coef)}


JOBS = [_build_job(kind, order, size) for size in ROW_COUNTS for kind in SPEEDUPS for order in ("sorted", "shuffled")]
