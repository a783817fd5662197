"""Spark frames. Their workers read the partitions as Arrow batches, through `mapInArrow`."""

import pickle
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import takewhile
from typing import Any

import pyarrow as pa
from py4j.protocol import Py4JJavaError
from pyspark import TaskContext, cloudpickle
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import to_arrow_type
from pyspark.sql.types import DoubleType, StructField, StructType

from betahat.errors import BetahatError
from betahat.execution.partitions import Partition, PartitionedSource, PartitionJob, PartitionResult, label_errors
from betahat.execution.scan import reduce_pairwise
from betahat.sources.memory import open_frame
from betahat.sources.source import (
    Chunk,
    ColumnKind,
    ColumnType,
    PartitionFunction,
    Source,
    build_type_error,
    check_distinct_names,
)
from betahat.sources.streams import QuerySource, coalesce_batches

# A prediction buffers every column of its rows, so it takes fewer at a time than a fit.
_PREDICTION_ROW_COUNT = 1 << 16


class SparkSource(PartitionedSource):
    has_stable_order = False
    maps_lazily = True

    def __init__(self, frame: Any) -> None:
        self._frame = frame if isinstance(frame, DataFrame) else frame.to_spark()  # a pandas-on-Spark frame
        self.names = check_distinct_names(tuple(self._frame.columns))
        # Spark parses dots and backticks in a name and ignores its case, so columns are selected by position.
        self._numbered = self._frame.toDF(*(f"c{index}" for index in range(len(self.names))))
        self._time_zone = self._frame.sparkSession.conf.get("spark.sql.session.timeZone")

    def get_column_type(self, name: str) -> ColumnType:
        spark_type = self._frame.schema[name].dataType
        try:
            arrow_type = to_arrow_type(spark_type, timezone=self._time_zone)
            return _open_table(pa.table({name: pa.array([], arrow_type)})).get_column_type(name)
        except BetahatError, PySparkException, pa.ArrowException:
            raise build_type_error(name, spark_type.simpleString()) from None

    def get_partitioning_key(self, columns: Iterable[str]) -> Hashable:
        """Adaptive execution merges the partitions of a shuffle by their size, which depends on the columns."""
        return frozenset(columns)

    def run_job(self, job: PartitionJob, starts: Iterable[int | None]) -> PartitionResult:
        known_starts = dict(enumerate(takewhile(lambda start: start is not None, starts)))
        with _translate_errors():
            rows = self._map_to_pickles(partial(_run_partition, job, known_starts), job.columns).collect()
        results = {row.partition: pickle.loads(row.value) for row in rows}
        # Spark may skip an empty partition, and has none at all for a frame that it knows to be empty.
        ordered = (results.get(index, PartitionResult(None, [0])) for index in range(max(results, default=0) + 1))
        result: Any = reduce_pairwise(ordered, job.combine_results)
        return result

    def iter_chunks(self, columns: Mapping[str, ColumnKind], max_rows: int) -> Iterator[Chunk]:
        """Fetch one partition at a time. A scan does not call this: it sends its function to the workers."""
        with _translate_errors():
            tables = (pickle.loads(row.value) for row in self._map_to_pickles(iter, columns).toLocalIterator())
            yield from _open_tables(tables).iter_chunks(columns, max_rows)

    def _map_to_pickles(self, function: Callable[[Iterator[Any]], Iterable[Any]], columns: Iterable[str]) -> Any:
        """Return a frame with a row for each value that `function` yields from a partition's Arrow tables."""
        names = list(columns) or list(self.names[:1])
        selected = self._numbered.select([f"c{self.names.index(name)}" for name in names])
        return selected.mapInArrow(partial(_pickle_values, function, names), "partition long, value binary")

    def map_partitions(self, function: PartitionFunction, names: Sequence[str], output_names: Sequence[str]) -> Any:
        """Return this frame with the outputs as further columns. The first is named "prediction", as in MLlib."""
        output_names = ["prediction", *output_names[1:]]
        for name in self.names:
            if name.lower() in output_names:
                raise BetahatError(
                    f"The Spark frame already has a column {name!r}, which the result would add.",
                    "Rename it with withColumnRenamed(), or drop it.",
                    column=name,
                )
        schema = StructType([*self._frame.schema, *(StructField(name, DoubleType()) for name in output_names)])
        return self._numbered.mapInArrow(partial(_append_outputs, function, self.names, output_names), schema)


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except (PySparkException, Py4JJavaError) as error:
        raise BetahatError(
            f"The Spark job failed: {str(error).strip()}",
            "Check that the frame can be computed, and that every worker has this version of betahat.",
        ) from error


def _open_table(table: Any) -> Source:
    return open_frame(table, table.column_names)


def _open_tables(tables: Iterator[Any]) -> Source:
    """Only the chunks are read from this source: the driver has the names and types from the frame's schema."""
    return QuerySource((), _open_table, lambda _: map(_open_table, tables))


def _get_partition_index() -> int:
    context = TaskContext.get()
    assert context is not None
    return context.partitionId()


def _pickle_values(function: Callable, names: list[str], batches: Iterator[Any]) -> Iterator[Any]:
    tables = (table.rename_columns(names).combine_chunks() for table in coalesce_batches(batches))
    for value in function(tables):
        yield pa.record_batch({"partition": [_get_partition_index()], "value": [cloudpickle.dumps(value)]})


def _run_partition(
    job: PartitionJob, starts: Mapping[int, int | None], tables: Iterator[Any]
) -> Iterator[PartitionResult]:
    index = _get_partition_index()
    yield job.map_partition(Partition(_open_tables(tables), f"partition {index}"), starts.get(index))


def _append_outputs(
    function: PartitionFunction, names: Sequence[str], output_names: Sequence[str], batches: Iterator[Any]
) -> Iterator[Any]:
    start = 0
    for table in coalesce_batches(batches, _PREDICTION_ROW_COUNT):
        # The row numbers in a message count from the start of the table.
        label = f"partition {_get_partition_index()}" + (f" from its row {start}" if start else "")
        with label_errors(label):
            outputs = function(_open_table(table.rename_columns(names)), label)
        # Spark's aggregates skip null, but propagate NaN.
        columns = [*table.columns, *(pa.array(values, from_pandas=True) for values in outputs)]
        yield from pa.table(columns, [*names, *output_names]).to_batches()
        start += len(table)
