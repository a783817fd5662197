"""The lasso with 100 penalties and 10 folds. Tools draw their own folds, so their lowest errors agree only roughly."""

from functools import partial
from typing import Any

import numpy as np
lazy from sklearn import linear_model

from benchmarks.data import Dataset
from benchmarks.jobs import Job, Tool, Workload
from benchmarks.results import Answer
from benchmarks.storage import Columns
from benchmarks.targets import MinSpeedup
from benchmarks.tools import external, subject
lazy import betahat as bh
lazy from betahat.sklearn import LassoCV


def _generate_columns(column_count: int, row_count: int) -> Columns:
    """Columns of unit variance with correlation 0.5, of which ten affect the response."""
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(column_count, row_count)) + rng.normal(size=row_count)) * 0.5**0.5
    y = np.linspace(-1, 1, 10) @ X[:10] + 2 * rng.normal(size=row_count)
    return {f"x{index}": x for index, x in enumerate(X)} | {"y": y}


def _fit_path(data: Dataset, table: Any) -> Any:
    path = bh.fit_path(data.formula, table)
    return path, path.best.coef


def _set_up_estimator(kind: Any, data: Dataset) -> Workload:
    # With more columns than rows, the path ends at 0.01 of its first penalty, as in fit_path and glmnet.
    eps = 1e-3 if data.row_count > len(data.numeric) else 1e-2
    return Workload(partial(kind(cv=10, eps=eps).fit, *data.to_arrays()[:2]), _read_estimator)


def _set_up_subject(data: Dataset) -> Workload:
    return _set_up_estimator(LassoCV, data)


def _set_up_peer(data: Dataset) -> Workload:
    return _set_up_estimator(linear_model.LassoCV, data)


def _read_estimator(estimator: Any) -> Answer:
    return {"rmse": np.sqrt([estimator.mse_path_.mean(axis=1).min()])}


path_tool = subject.build_table_tool(_fit_path, lambda result: {"rmse": np.array([result[0].table()["rmse"].min()])})
estimator_tool = subject.build_tool(_set_up_subject, "sklearn.LassoCV")
lasso_cv = Tool("LassoCV", "peer", _set_up_peer)
cv_glmnet = external.build_script_tool("cv.glmnet", "cv_glmnet.R")


def _build_dataset(row_count: int, column_count: int) -> Dataset:
    names = [f"x{index}" for index in range(column_count)]
    return Dataset(f"lasso{column_count}", partial(_generate_columns, column_count), row_count, names)


JOBS = [
    *(
        Job(
            name,
            _build_dataset(*shape),
            [path_tool, estimator_tool, lasso_cv],
            [MinSpeedup(speedup)],
            0.02,
            slow_peers=[cv_glmnet],
        )
        for name, shape, speedup in [("500k-50", (500_000, 50), 30), ("50k-500", (50_000, 500), 8)]
    ),
    # The cross-products are larger than the rows, so glmnet, which works on the rows, is expected to be faster.
    Job("wide", _build_dataset(200, 1000), [path_tool, cv_glmnet], [], 0.1, slow_peers=[lasso_cv]),
]
