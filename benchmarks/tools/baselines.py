"""Lower bounds on time, and the reference solution."""

from functools import partial

import numpy as np

from benchmarks.data import Dataset
from benchmarks.jobs import Tool, Workload
from benchmarks.results import Answer
from benchmarks.storage import CategoricalCodes


def _set_up_memory_scan(data: Dataset) -> Workload:
    byte_count = sum(
        (column.codes if isinstance(column, CategoricalCodes) else column).nbytes for column in data.columns.values()
    )
    values = np.ones(byte_count // 8)
    return Workload(lambda: values @ values)


def _set_up_gram_product(data: Dataset) -> Workload:
    X = data.to_arrays()[0]
    return Workload(lambda: X.T @ X)


# BLAS reads as many bytes as the table contains, on all cores.
memory_scan = Tool("memory scan", "baseline", _set_up_memory_scan)
gram_product = Tool("X.T @ X alone", "baseline", _set_up_gram_product)


def build_file_read_tool(kind: str) -> Tool:
    def set_up(data: Dataset) -> Workload:
        import polars as pl

        return Workload(partial(getattr(pl, f"read_{kind}"), data.to_file(kind)))

    return Tool("Polars reading", "baseline", set_up)


def _solve_by_qr(data: Dataset) -> Answer:
    """Solve by LAPACK's QR, one chunk of rows at a time."""
    triangles, row_count, chunk_row_count = [], 0, 1 << 14
    for start in range(0, data.row_count, chunk_row_count):
        X, y, weights = data.to_arrays(rows=slice(start, start + chunk_row_count))
        chunk = np.vstack([np.ones(len(y)), X.T, y]).T
        triangles.append(np.linalg.qr(chunk if weights is None else chunk * np.sqrt(weights)[:, None], mode="r"))
        row_count += len(y)
    triangle = np.linalg.qr(np.vstack(triangles), mode="r")
    inverse = np.linalg.inv(triangle[:-1, :-1])
    sigma = abs(triangle[-1, -1]) / np.sqrt(row_count - len(inverse))
    return {"coef": inverse @ triangle[:-1, -1], "se": sigma * np.linalg.norm(inverse, axis=1)}


qr = Tool("QR", "reference", lambda data: Workload(partial(_solve_by_qr, data), dict))
qr_of_file = Tool(
    "QR",
    "reference",
    lambda data: Workload(partial(_solve_by_qr, data.get_file_chunk()), lambda fit: {"coef": fit["coef"]}),
)
