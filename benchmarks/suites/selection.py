"""Penalised splines, and forward selection of terms."""

from functools import partial
from typing import Any

import numpy as np
lazy from sklearn.feature_selection import SequentialFeatureSelector
lazy from sklearn.linear_model import LinearRegression

from benchmarks.data import Dataset
from benchmarks.jobs import Job, Tool, Workload
from benchmarks.storage import Columns
from benchmarks.targets import MinSpeedup
from benchmarks.tools import subject
from benchmarks.tools.external import build_script_tool
lazy import betahat as bh

CANDIDATES = [f"x{index}" for index in range(20)]
SIGNAL_COUNT = 8


def _generate_curves(row_count: int) -> Columns:
    rng = np.random.default_rng(0)
    x0, x1, x2 = rng.random((3, row_count))
    y = np.sin(2 * np.pi * x0) + np.exp(2 * x1) / 3 + np.tanh(10 * x2 - 5) + rng.normal(size=row_count)
    return {"x0": x0, "x1": x1, "x2": x2, "y": y}


def _generate_candidates(row_count: int) -> Columns:
    noise, *columns = np.random.default_rng(0).normal(size=(1 + len(CANDIDATES), row_count))
    return dict(zip(CANDIDATES, columns, strict=True)) | {"y": sum(columns[:SIGNAL_COUNT]) + noise}


def _select_terms(data: Dataset, table: Any) -> Any:
    return bh.select_terms(data.formula, table)


def _set_up_sequential_selector(data: Dataset) -> Workload:
    """Like select_terms, it stops when no column lowers the error on 10 folds."""
    X, y, _ = data.to_arrays(order="F")
    selector = SequentialFeatureSelector(LinearRegression(), tol=1e-12, scoring="neg_mean_squared_error", cv=10)
    return Workload(partial(selector.fit, X, y), lambda result: {"signals": result.support_[:SIGNAL_COUNT] * 1.0})


CURVES = Dataset("curves", _generate_curves, 1_000_000, CANDIDATES[:3], terms="s(x0) + s(x1) + s(x2)")
JOBS = [
    Job(
        "smooths",
        CURVES,
        [
            subject.build_fit_tool("Polars", lambda fit: {"sigma": np.array([fit.sigma])}),
            build_script_tool("mgcv bam", "mgcv_bam.R"),
        ],
        [MinSpeedup(5, "mgcv bam")],
        # bam rounds the predictors to a grid.
        tolerance=1e-3,
    ),
    Job(
        "forward",
        Dataset("candidates", _generate_candidates, 20_000, CANDIDATES),
        [
            # The folds differ, so only the columns with an effect have to agree.
            subject.build_table_tool(
                _select_terms,
                lambda fit: {"signals": np.isin(CANDIDATES[:SIGNAL_COUNT], list(fit.coef.keys())) * 1.0},
            ),
            Tool("SequentialFeatureSelector", "peer", _set_up_sequential_selector),
        ],
        [MinSpeedup(50)],
    ),
]
