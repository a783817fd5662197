"""Fits on a local Spark equal those in memory. One session serves all tests, because it takes seconds to start."""

import os
import shutil
import sys

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from support.assertions import assert_same_fit

import betahat as bh
from betahat.sources.opening import open_source

pytestmark = pytest.mark.filterwarnings("ignore:Dropped 16 rows", "ignore:PySpark does not yet fully support pandas")

PARTITION_ROW_COUNT = 500


def build_table():
    rng, row_count = np.random.default_rng(0), 3 * PARTITION_ROW_COUNT
    row, x, z = np.arange(row_count), rng.uniform(1, 9, row_count), rng.normal(size=row_count)
    # The baseline level first occurs in the last partition.
    g = np.where(row < row_count - 40, rng.choice(["b", "c"], row_count), "a")
    y = np.sin(x) + 2 * z + (g == "a") + rng.normal(size=row_count)
    columns = {"row": row, "y": y, "x": x, "z": np.where(row % 97 == 5, np.nan, z), "g": g, "firm.id": row % 23}
    return pl.DataFrame(columns | {"w": rng.uniform(1, 2, row_count)}, nan_to_null=True)


TABLE = build_table()


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    if not os.environ.get("CI"):
        pytest.importorskip("pyspark", reason="the spark extra is not installed")
        if not (shutil.which("java") or os.environ.get("JAVA_HOME")):
            pytest.skip("Spark needs Java 17 or later")
    from pyspark.sql import SparkSession

    settings = {
        "spark.master": "local[2,2]",  # two threads, and two attempts for each task
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.maxResultSize": "1m",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.local.dir": str(tmp_path_factory.mktemp("spark")),
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
        "spark.sql.session.timeZone": "Asia/Kolkata",
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        with SparkSession.builder.config(map=settings).getOrCreate() as session:
            yield session


@pytest.fixture(scope="module")
def frame(spark):
    """TABLE in four partitions, of which the second is empty."""
    rows = spark.range(4 * PARTITION_ROW_COUNT, numPartitions=4).where("id < 500 OR id >= 1000")
    rows = rows.selectExpr("IF(id < 500, id, id - 500) AS row")
    frame = rows.join(spark.createDataFrame(TABLE.to_arrow()).hint("broadcast"), "row").localCheckpoint()
    counts = frame.selectExpr("spark_partition_id() AS index").toArrow()["index"].to_numpy()
    assert np.bincount(counts).tolist() == [500, 0, 500, 500]
    return frame


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ ns(x, df=3) + scale(z) + g", {}),
        ("y ~ x + z + g", {"vcov": "HC3", "weights": "w"}),
        ("y ~ x + z | g", {"vcov": bh.Cluster("firm.id")}),
    ],
)
def test_fit_equals_the_fit_in_memory(frame, formula, options):
    assert_same_fit(bh.fit(formula, frame, **options), bh.fit(formula, TABLE, **options), 1e-9)


def test_lasso_equals_the_lasso_in_memory(frame):
    actual, expected = (bh.fit("y ~ x + z + w + g", table, lasso=0.1) for table in (frame, TABLE))
    assert 0 < np.count_nonzero(expected.coef) < len(expected.coef)
    assert_allclose(actual.coef, expected.coef, rtol=1e-8)


def test_rows_never_reach_the_driver(spark):
    large = spark.range(150_000, numPartitions=2).selectExpr("sin(id) AS x", "3 * sin(id) + cos(7 * id) AS y")
    index = np.arange(150_000)
    expected = bh.fit("y ~ x", {"x": np.sin(index), "y": 3 * np.sin(index) + np.cos(7 * index)})
    assert_same_fit(bh.fit("y ~ x", large), expected, 1e-9, coef_atol=1e-12)
    with pytest.raises(Exception, match="maxResultSize"):
        large.collect()


def test_shuffle_may_be_partitioned_differently_for_other_columns(spark):
    rows = spark.range(1500, numPartitions=1).selectExpr("id", "sin(id) AS y", "sha2(string(id), 512) AS code")
    source = open_source(rows.repartition("id"))
    spark.conf.set("spark.sql.adaptive.coalescePartitions.minPartitionSize", "50k")
    try:
        assert [bh.fit(formula, source).n for formula in ("y ~ id", "y ~ id + I(is.na(code) + id^2)")] == [1500] * 2
    finally:
        spark.conf.unset("spark.sql.adaptive.coalescePartitions.minPartitionSize")
    assert sorted(map(len, source.partition_row_counts.values())) == [1, 2]


def test_retried_task_is_counted_once(frame, tmp_path):
    marker = tmp_path / "failed"

    def fail_first_attempt(batches):
        from pyspark import TaskContext

        yield from batches
        if (TaskContext.get().partitionId(), TaskContext.get().attemptNumber()) == (2, 0):
            marker.touch()
            raise OSError("simulated failure after the partition's last batch")

    columns = frame.select("y", "x", "g")
    fit = bh.fit("y ~ x + g", columns.mapInArrow(fail_first_attempt, columns.schema))
    assert marker.exists()
    assert_same_fit(fit, bh.fit("y ~ x + g", TABLE), 1e-9)


def test_first_bad_row_is_named_with_its_partition(frame):
    bad = frame.selectExpr("y", "IF(row IN (507, 1400), 0, x) AS x")
    with pytest.raises(bh.BetahatError, match=r"log\(x\) .* at row 507 \(row 7 of partition 2\)"):
        bh.fit("y ~ log(x)", bad)


def test_predictions_are_lazy_frames_with_the_input_columns(spark, frame):
    fit = bh.fit("y ~ poly(x, 2) + z + g", TABLE)
    fit.predict(frame.selectExpr("x", "g", "CAST(raise_error('computed') AS double) AS z"))
    with pytest.warns(bh.BetahatWarning, match="no prediction"):
        expected = fit.interval(TABLE).rename({"fit": "prediction"}).fill_nan(None)
    intervals = pl.from_arrow(fit.interval(frame).toArrow())
    assert intervals[:, : TABLE.width].equals(TABLE)
    assert intervals.columns[TABLE.width :] == expected.columns
    assert intervals["prediction"].null_count() == TABLE["z"].null_count()
    assert_allclose(intervals[:, TABLE.width :].to_numpy(), expected.to_numpy(), rtol=1e-12)
    predictions = fit.predict(frame)
    assert predictions.columns == [*TABLE.columns, "prediction"]
    assert_allclose(predictions.toArrow()["prediction"].to_numpy(), expected["prediction"].to_numpy(), rtol=1e-12)
    with pytest.raises(bh.BetahatError, match="already has a column 'prediction'"):
        fit.predict(predictions)
    with pytest.raises(bh.BetahatError, match="no column 'g'"):
        fit.predict(frame.drop("g"))


@pytest.mark.filterwarnings("ignore:The fit is perfect")
def test_timestamps_have_the_time_zone_of_the_session(spark):
    hourly = spark.range(96, numPartitions=1).selectExpr("timestamp_seconds(1700000000 + 3600 * id) AS t")
    assert_allclose(bh.fit("y ~ I(hour(t))", hourly.selectExpr("t", "hour(t) AS y")).coef, [0, 1], atol=1e-10)


def test_unusable_frames_raise(frame):
    with pytest.raises(bh.BetahatError, match="'x' has the type array<double>"):
        bh.fit("y ~ x", frame.selectExpr("y", "array(x) AS x"))
    with pytest.raises(bh.BetahatError, match="it is empty"):
        bh.fit("y ~ x", frame.limit(0))
    with pytest.raises(bh.BetahatError, match=r"(?s)The Spark job failed.*unreadable"):
        bh.fit("y ~ x", frame.selectExpr("y", "CAST(raise_error('unreadable') AS double) AS x"))


def test_list_of_frames_is_read_by_the_driver(frame):
    assert_same_fit(bh.fit("y ~ x + g", [frame]), bh.fit("y ~ x + g", TABLE), 1e-9)
