"""Fits on Spark with two threads on this machine, from a cached frame. The memory shown is the Python driver's."""

import os
import sys
from functools import cache
from typing import Any

import numpy as np

import betahat as bh
from benchmarks.data import Dataset, get_data_directory
from benchmarks.isolation import exit_stack
from benchmarks.jobs import Workload
from benchmarks.tools import subject
from benchmarks.tools.peers import define_peer


@cache
def _get_session() -> Any:
    from pyspark.sql import SparkSession

    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    settings = {
        "spark.master": "local[2]",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": "2g",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.local.dir": str(get_data_directory()),
        "spark.sql.warehouse.dir": str(get_data_directory() / "warehouse"),
    }
    return exit_stack.enter_context(SparkSession.builder.config(map=settings).getOrCreate())


def _cache_frame(data: Dataset) -> Any:
    frame = _get_session().read.parquet(data.to_file("parquet")).repartition(2).cache()
    frame.count()
    return frame


def _set_up_betahat(data: Dataset) -> Workload:
    frame = _cache_frame(data)
    return Workload(lambda: subject.read_estimates(bh.fit(data.formula, frame)), dict)


@define_peer("MLlib")
def mllib(data: Dataset) -> Workload:
    """The time includes finding the levels and building the dummies, as betahat's does."""
    from pyspark.ml import Pipeline
    from pyspark.ml.feature import OneHotEncoder, StringIndexer, VectorAssembler
    from pyspark.ml.regression import LinearRegression

    frame, names = _cache_frame(data), list(data.categorical)
    codes, dummies = [f"{name}_code" for name in names], [f"{name}_dummies" for name in names]
    stages = [
        # The encoder drops the last level, so descending order gives betahat's baseline.
        StringIndexer(inputCols=names, outputCols=codes, stringOrderType="alphabetDesc"),
        OneHotEncoder(inputCols=codes, outputCols=dummies),
        VectorAssembler(inputCols=[*data.numeric, *dummies], outputCol="features"),
        LinearRegression(labelCol=data.response, solver="normal"),
    ]

    def read_coefficients(model: Any) -> dict[str, np.ndarray]:
        indexer, *_, regression = model.stages
        ends = np.cumsum([len(data.numeric), *(len(labels) - 1 for labels in indexer.labelsArray)])
        slopes, *blocks = np.split(regression.coefficients.toArray(), ends[:-1])
        return {"coef": np.concatenate([[regression.intercept], slopes, *(block[::-1] for block in blocks)])}

    return Workload(lambda: Pipeline(stages=stages).fit(frame), read_coefficients)


betahat = subject.build_tool(_set_up_betahat)
