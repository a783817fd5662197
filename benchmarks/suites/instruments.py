"""Two-stage least squares."""

import numpy as np

from benchmarks.data import Dataset
from benchmarks.jobs import Job
from benchmarks.storage import Columns
from benchmarks.targets import MinSpeedup
from benchmarks.tools import peers, subject

EXOGENOUS = [f"x{index}" for index in range(5)]


def _generate_columns(row_count: int) -> Columns:
    z1, z2, error, noise, *exogenous = np.random.default_rng(0).normal(size=(4 + len(EXOGENOUS), row_count))
    d = z1 + z2 / 2 + exogenous[0] + error + noise
    return dict(zip(EXOGENOUS, exogenous, strict=True)) | {"z1": z1, "z2": z2, "d": d, "y": d + sum(exogenous) + error}


DATASET = Dataset(
    "instruments",
    _generate_columns,
    2_000_000,
    [*EXOGENOUS, "d", "z1", "z2"],
    terms=f"{' + '.join(EXOGENOUS)} | d ~ z1 + z2",
)
JOBS = [Job("2sls", DATASET, [subject.build_fit_tool("Polars"), peers.fixest], [MinSpeedup(4, "fixest")])]
