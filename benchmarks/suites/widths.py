"""Tables of equal size with 2 to 400 columns, including counts that are not multiples of a SIMD vector's length."""

from benchmarks import datasets
from benchmarks.jobs import Job
from benchmarks.targets import MinSpeedup
from benchmarks.tools import baselines, peers, subject

ELEMENT_COUNT = 30_000_000
COLUMN_COUNTS = [2, 4, 7, 13, 16, 24, 33, 48, 61, 64, 97, 128, 200, 333, 400]

JOBS = [
    Job(
        str(column_count),
        datasets.build_numeric(ELEMENT_COUNT // (column_count + 1), column_count),
        [*subject.build_fit_tools("NumPy C", "NumPy F", "Polars"), peers.polars_ds, peers.ridge, baselines.qr],
        [MinSpeedup(4 if 13 <= column_count <= 61 else 2)],
    )
    for column_count in COLUMN_COUNTS
]
