"""Convert any supported table to a Source."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from functools import lru_cache, partial
from typing import Any
lazy from pkgutil import resolve_name

import numpy as np
lazy import pyarrow as pa

from betahat.errors import BetahatError, import_extra
from betahat.sources.alignment import check_indexes, is_pandas
from betahat.sources.forking import check_polars_workers
from betahat.sources.memory import (
    MemorySource,
    count_rows,
    is_single_value,
    open_frame,
    open_mapping,
    open_pandas,
    open_polars,
)
from betahat.sources.source import Source
lazy from betahat.sources.files import read
lazy from betahat.sources.streams import LazySource, QuerySource, StreamSource, coalesce_batches

# The sources that supply their own executor, by the library and class name of the frame that they open.
_DISTRIBUTED_SOURCES = {
    ("dask", "DataFrame"): "betahat.execution.dask:DaskFrameSource",
    ("pyspark", "DataFrame"): "betahat.execution.spark:SparkSource",
}


def open_source(data: Any) -> Source:
    if isinstance(data, Source):
        return data
    table_type: type = type(data)
    base_classes = _list_base_classes(table_type)
    if ("pandas", "DataFrame") in base_classes:
        return open_pandas(data)
    if ("polars", "DataFrame") in base_classes:
        return open_polars(data)
    if base_classes & {("pyarrow", "Table"), ("pyarrow", "RecordBatch")}:
        return open_frame(data, data.column_names)
    if ("polars", "LazyFrame") in base_classes:
        check_polars_workers()
        return LazySource(data)
    if frame_types := base_classes & _DISTRIBUTED_SOURCES.keys():
        return resolve_name(_DISTRIBUTED_SOURCES[min(frame_types)])(data)
    if isinstance(data, Mapping):
        return _open_records([data]) if _is_record(data) else open_mapping(data)
    if ("pandas", "Series") in base_classes and data.index.inferred_type == "string":
        return _open_records([data.to_dict()])
    if isinstance(data, np.ndarray) and data.dtype.names:
        return open_frame(data, list(data.dtype.names))
    items = list(data) if isinstance(data, list | tuple) else [data]
    if items and all(isinstance(item, str | os.PathLike) for item in items):
        return read(data)
    if items and all(map(_is_record, items)):
        return _open_records(items)
    if hasattr(data, "__arrow_c_stream__") and not hasattr(data, "dtype"):
        return _open_arrow_stream(data)
    if isinstance(data, Iterable) and not hasattr(data, "shape") and not isinstance(data, bytes):
        open_partition = (
            _open_partition
            if isinstance(data, list | tuple)
            else lambda partition: _open_partition(_copy_buffers(partition))
        )
        return StreamSource(lambda _: map(open_partition, data), single_pass=isinstance(data, Iterator))
    raise BetahatError(
        f"Cannot use a {type(data).__name__} as a table.",
        "Give a path, a frame, a dict of columns or an iterable of frames; for a bare matrix, call fit_arrays.",
    )


@lru_cache(maxsize=64)
def _list_base_classes(table_type: type) -> frozenset[tuple[str, str]]:
    """Return library and class names, so that no library is imported to test for its classes."""
    return frozenset((base.__module__.partition(".")[0].lstrip("_"), base.__name__) for base in table_type.__mro__)


def _is_record(value: Any) -> bool:
    return isinstance(value, Mapping) and bool(value) and all(map(is_single_value, value.values()))


def _open_records(records: list[Mapping[Any, Any]]) -> MemorySource:
    """Each record is a row, with a missing value for any key that it lacks."""
    keys = dict.fromkeys(key for record in records for key in record)
    return open_mapping({key: [record.get(key) for record in records] for key in keys})


def _copy_buffers(data: Any) -> Any:
    """Chunks are summed while later ones are generated, and a generator may overwrite their buffers."""
    if isinstance(data, Mapping):
        return {name: _copy_buffers(column) for name, column in data.items()}
    if isinstance(data, np.ndarray | list) or is_pandas(data):
        return data.copy()
    library, class_name = type(data).__module__.partition(".")[0], type(data).__name__
    if library == "polars" and class_name in ("DataFrame", "Series"):
        # A clone would share the memory of the NumPy arrays that the data was made from.
        return data[np.arange(len(data))]
    return deepcopy(data) if library == "pyarrow" and hasattr(data, "nbytes") else data


def _open_partition(partition: Any) -> Source:
    if isinstance(partition, list | tuple | int | float):
        raise BetahatError(f"Each partition of the data must be a table, not a {type(partition).__name__}.")
    return open_source(partition)


def _open_arrow_stream(stream: Any) -> Source:
    """A DuckDB relation runs again for each pass, with only the columns needed. Other streams are read once."""
    reader = import_extra("pyarrow", "all").RecordBatchReader.from_stream
    if not hasattr(stream, "project"):
        return StreamSource(lambda _: map(open_source, coalesce_batches(reader(stream))), single_pass=True)

    def select_columns(names: list[str]) -> Any:
        return stream.project(", ".join('"' + name.replace('"', '""') + '"' for name in names) or "*")

    def iter_partitions(names: list[str]) -> Iterator[Source]:
        # An open reader blocks the connection, so it is closed even if the pass ends early.
        with reader(select_columns(names)) as batches:
            yield from map(open_source, coalesce_batches(batches))

    return QuerySource(
        tuple(stream.columns),
        lambda name: open_source(_mark_enums_ordered(reader(select_columns([name]).limit(1)).read_all())),
        iter_partitions,
    )


def _mark_enums_ordered(table: Any) -> Any:
    """An ENUM declares an order, but DuckDB exports it as a dictionary without Arrow's `ordered` flag."""
    field = table.field(0)
    if not pa.types.is_dictionary(field.type):
        return table
    return table.cast(pa.schema([field.with_type(pa.dictionary(field.type.index_type, field.type.value_type, True))]))


def get_column_names(X: Any) -> tuple[str, ...]:
    """Return the names of a frame's columns, or none for a matrix."""
    return tuple(map(str, getattr(X, "column_names", None) or getattr(X, "columns", ())))


def open_arrays(X: Any, names: Sequence[str] = (), /, **others: Any) -> MemorySource:
    """Return the columns of a matrix as x0, x1, ..., followed by those of `others` that are not None.

    `names` selects and orders the columns of a frame.
    """
    indexes = {name: values.index for name, values in {"X": X, **others}.items() if is_pandas(values)}
    if type(X) is MemorySource and X.index is not None:
        indexes = {"X": X.index} | indexes
    row_index = check_indexes(indexes)
    if names or hasattr(X, "columns") or hasattr(X, "column_names"):
        frame = open_source(X)
        assert isinstance(frame, MemorySource)
        columns = [frame.get_raw_column(name) for name in names or frame.names if name not in frame.index_names]
    else:
        matrix = X if type(X) is np.ndarray or isinstance(X, np.ma.MaskedArray) else as_array("X", X)
        if matrix.ndim not in (1, 2):
            raise BetahatError(f"X must have the shape (n, p) or (n,), not {matrix.shape}.")
        columns = [matrix] if matrix.ndim == 1 else list(matrix.T)
    vectors = {name: np.asarray(x) if hasattr(x, "columns") else x for name, x in others.items() if x is not None}
    # The columns of X have one length.
    row_count = count_rows({"x0": columns[0]} | vectors if columns else vectors)
    named_columns = dict(zip(_list_predictor_names(len(columns)), columns, strict=True)) | vectors
    source = MemorySource(named_columns, row_count)
    source.index, source.open_original = row_index, partial(open_mapping, named_columns)
    return source


@lru_cache(maxsize=16)
def _list_predictor_names(column_count: int) -> tuple[str, ...]:
    return tuple(f"x{index}" for index in range(column_count))


def as_array(name: str, values: Any) -> np.ndarray:
    try:
        return np.asarray(values)
    except ValueError as error:
        raise BetahatError(f"{name} is not a rectangular array: {error}") from None
