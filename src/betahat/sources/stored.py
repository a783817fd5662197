"""In-memory columns of NumPy, pandas, Polars and Arrow, behind one interface that reads slices."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
lazy import polars as pl
lazy import pyarrow as pa
lazy from pyarrow.compute import run_end_decode

from betahat.errors import BetahatError
from betahat.linalg.columns import COLUMN_DTYPES
from betahat.linalg.factorize import factorize_bytes
from betahat.linalg.types import Array
from betahat.sources.categorical import Categorical
from betahat.sources.source import ColumnKind, ColumnType, Values, build_type_error
lazy from betahat.sources import polars_columns
lazy from betahat.sources.arrow_buffers import split_nulls
lazy from betahat.sources.polars_columns import VIEWABLE_DTYPES, decode_codes
lazy from betahat.sources.time_zones import get_zone_name

_ARRAY_KINDS: dict[str, ColumnKind] = {
    "f": "number",
    "i": "number",
    "u": "number",
    "b": "boolean",
    "M": "date",
    "m": "duration",
}
_ARRAY_TYPES = {code: ColumnType(kind) for code, kind in _ARRAY_KINDS.items()}
# `take` costs as much as reading this many items of an Arrow array.
_MAX_ITEM_ROWS = 16
_FLOAT32_TYPE = ColumnType("number", is_float32=True)


class StoredColumn(ABC):
    type: ColumnType

    @abstractmethod
    def read_slice(self, start: int, stop: int) -> Values: ...

    def read_nullable(self, start: int, stop: int) -> tuple[Array, Array] | None:
        """Return the floats of a slice that has nulls, without filling those in, and its validity bitmap."""
        return None

    def is_view(self) -> bool:
        """Return whether reading, and then summing, copies nothing."""
        return False


class ArrayColumn(StoredColumn):
    def __init__(self, array: Array) -> None:
        self.array, self.type = array, _FLOAT32_TYPE if array.dtype.char == "f" else _ARRAY_TYPES[array.dtype.kind]

    def read_slice(self, start: int, stop: int) -> Values:
        values = self.array[start:stop]
        if self.type.kind == "number":
            return values
        if self.type.kind == "boolean":
            return Categorical(values.view(np.int8), np.array([False, True]))
        if np.datetime_data(values.dtype)[0] in ("Y", "M"):
            values = values.astype(f"{values.dtype.kind}8[D]")
        return (values - np.datetime64(0, "D") if values.dtype.kind == "M" else values) / np.timedelta64(1, "D")

    def is_view(self) -> bool:
        return self.array.dtype in COLUMN_DTYPES


class CodedColumn(StoredColumn):
    """A declared categorical: its codes and its levels."""

    def __init__(self, categorical: Categorical, is_ordered: bool = True) -> None:
        self.categorical, self.type = (
            categorical,
            ColumnType("text", declared=True, order=categorical.levels if is_ordered else None),
        )

    def read_slice(self, start: int, stop: int) -> Values:
        return self.categorical[start:stop]

    def is_view(self) -> bool:
        return True


class PolarsColumn(StoredColumn):
    def __init__(self, name: str, series: Any) -> None:
        self.type = polars_columns.infer_column_type(name, series.dtype)
        self.series, self._decode = series, polars_columns.decode_series
        if self.type.order is not None:
            self.series, self._decode = (
                series.to_physical(),
                partial(polars_columns.decode_codes, levels=self.type.order),
            )

    def read_slice(self, start: int, stop: int) -> Values:
        return self._decode(self.series if stop - start == len(self.series) else self.series.slice(start, stop - start))

    def read_nullable(self, start: int, stop: int) -> tuple[Array, Array] | None:
        return split_nulls(self.series.slice(start, stop - start)) if self.series.dtype == pl.Float64 else None


class ArrowTextColumn(StoredColumn):
    """Arrow's strings, coded a chunk at a time: in place, or by Arrow if they have nulls."""

    type = ColumnType("text")

    def __init__(self, strings: Any) -> None:
        self.strings = strings

    def read_slice(self, start: int, stop: int) -> Values:
        values = self.strings if stop - start == len(self.strings) else self.strings.slice(start, stop - start)
        chunks = [chunk for chunk in getattr(values, "chunks", [values]) if len(chunk)]
        if chunks and not values.null_count:
            strings = chunks[0] if len(chunks) == 1 else values.cast(pa.large_string()).combine_chunks()
            return _factorize_arrow_strings(strings)
        return _decode_dictionary(values.dictionary_encode())


def _decode_dictionary(column: Any) -> Categorical:
    array = column.combine_chunks() if hasattr(column, "chunks") else column
    codes = (array.indices.cast("int32").fill_null(-1) if array.null_count else array.indices).to_numpy()
    return Categorical.from_categories(codes, array.dictionary.to_numpy(zero_copy_only=False))


def _factorize_arrow_strings(strings: Any) -> Categorical:
    _, offsets, data = strings.buffers()
    offset_type = np.int64 if pa.types.is_large_string(strings.type) else np.int32
    ends = np.frombuffer(offsets, offset_type, strings.offset + len(strings) + 1)[strings.offset :]
    codes, first_rows = factorize_bytes(np.frombuffer(data or b"", np.uint8), ends)
    if len(first_rows) > _MAX_ITEM_ROWS:
        return Categorical(codes, strings.take(first_rows).to_numpy(zero_copy_only=False))
    return Categorical(codes, np.array([strings[row].as_py() for row in first_rows.tolist()], dtype=object))


class TextColumn(StoredColumn):
    """NumPy strings, or Python objects of which some are text."""

    type = ColumnType("text")

    def __init__(self, array: Array) -> None:
        self.array = array

    def read_slice(self, start: int, stop: int) -> Values:
        return Categorical.from_objects(self.array[start:stop], _is_missing)


def _is_missing(value: object) -> bool:
    # pandas' NA and NumPy's masked constant do not compare with themselves, and an array compares by element.
    if value is None or type(value).__name__ in ("NAType", "MaskedConstant"):
        return True
    if isinstance(value, Decimal):
        return value.is_nan()
    return not isinstance(value, Collection) and bool(value != value)


def wrap_column(name: str, column: Any) -> StoredColumn:
    """Wrap a column from any library, without copying it if its memory layout is supported."""
    if type(column) is np.ndarray and column.ndim == 1 and column.dtype.kind in "fiub":
        return ArrayColumn(column)
    library = type(column).__module__.partition(".")[0]
    if library == "polars":
        return _wrap_polars(name, column)
    if library == "pyarrow":
        return _wrap_arrow(name, column)
    if library == "pandas":
        if isinstance(getattr(column, "dtype", None), np.dtype) and column.dtype.kind in "fiub":
            return wrap_column(name, column.values)
        return _wrap_pandas(name, getattr(column, "array", column))
    array = _fill_masked(column) if isinstance(column, np.ndarray) else _build_object_array(name, column)
    if array.ndim == 2 and array.shape[1] == 1:
        array = np.asarray(array)[:, 0]
    if array.ndim != 1 or array.dtype.kind not in "fiubMmOUST":
        raise BetahatError(
            f"Column {name!r} has the type {array.dtype} and the shape {array.shape}.",
            "It must be one-dimensional, and hold real numbers, text or dates.",
            column=name,
        )
    if array.dtype.kind == "m" and np.datetime_data(array.dtype)[0] in ("Y", "M"):
        raise _build_month_error(name)
    if array.dtype.kind in "Mm" and np.datetime_data(array.dtype)[0] in ("ps", "fs", "as"):
        raise build_type_error(name, array.dtype)
    if array.dtype.kind in _ARRAY_KINDS:
        return ArrayColumn(array)
    return _wrap_objects(name, array) if array.dtype == object else TextColumn(array)


def _fill_masked(array: Array) -> Array:
    """Return an unmasked array with a missing value for each masked element."""
    if not isinstance(array, np.ma.MaskedArray):
        return array
    if array.dtype.names or not np.ma.is_masked(array):
        return array.data
    if array.dtype.kind in "fMm":
        return np.where(array.mask, np.array("nan" if array.dtype.kind == "f" else "NaT", array.dtype), array.data)
    return np.where(array.mask, np.array(None), array.data.astype(object))


def _build_object_array(name: str, column: Any) -> Array:
    try:
        return np.asarray(column, dtype=object)
    except ValueError:
        raise build_type_error(name, "list of arrays") from None


def _build_month_error(name: str) -> BetahatError:
    return BetahatError(
        f"Column {name!r} has durations in months or years, which have no fixed length.",
        "Convert it to a number.",
        column=name,
    )


def _wrap_objects(name: str, array: Array) -> StoredColumn:
    if isinstance(next((value for value in array if isinstance(value, str) or not _is_missing(value)), None), str):
        return TextColumn(array)
    value_types = set(map(type, array))
    if value_types <= {float, np.float64} or (value_types == {int} and np.abs(array).max() < 2**63):
        return ArrayColumn(np.array(array.tolist()))
    values = list(map(_convert_scalar, array))
    value_types = set(map(type, values)) - {type(None)}
    for value_type in value_types:
        if issubclass(value_type, complex | Collection) and not issubclass(value_type, str | bytes | tuple):
            raise build_type_error(name, value_type.__name__)
    if value_types and all(issubclass(value_type, date | np.datetime64) for value_type in value_types):
        return _wrap_dates(values)
    if value_types and all(issubclass(value_type, timedelta | np.timedelta64) for value_type in value_types):
        return wrap_column(
            name, np.array([np.timedelta64("NaT", "D") if v is None else np.timedelta64(v) for v in values])
        )
    if value_types == {bool} or value_types == {int}:
        return _wrap_integers(name, values)
    if all(issubclass(value_type, Real | Decimal) for value_type in value_types):
        try:
            return ArrayColumn(np.array(values, dtype=np.float64))
        except OverflowError:
            raise BetahatError(
                f"Column {name!r} has a value too large for a float.", "Change its units.", column=name
            ) from None
    return TextColumn(array)


def _convert_scalar(value: Any) -> Any:
    """Return None for a missing value, an int for an integral decimal, and a duration for a time of day."""
    if _is_missing(value):
        return None
    if isinstance(value, np.number | np.bool_) and not isinstance(value, np.timedelta64):
        return value.item()
    if isinstance(value, Decimal) and value.is_finite() and value == value.to_integral_value():
        return int(value)
    if isinstance(value, time):
        return datetime.combine(date.min, value, tzinfo=None) - datetime.min
    return value


def _wrap_integers(name: str, values: list[int | None]) -> StoredColumn:
    if all(value is None or -(2**63) <= value < 2**63 for value in values):
        return PolarsColumn(name, pl.Series(values))
    # No float or machine integer keeps these distinct. A formula that needs numbers converts the levels.
    column = TextColumn(np.array(values, dtype=object))
    column.type = ColumnType("number")
    return column


def _wrap_dates(values: list[Any]) -> StoredColumn:
    """Timestamps in several time zones are in UTC."""
    zones = {id(zone): zone for value in values if (zone := getattr(value, "tzinfo", None))}  # some are unhashable
    names = set(map(get_zone_name, zones.values()))
    column = ArrayColumn(np.array([_convert_to_naive_utc(value) for value in values], dtype="datetime64[us]"))
    return _set_time_zone(column, "UTC" if len(names) > 1 else min(names, default=None))


def _set_time_zone(column: StoredColumn, zone_name: str | None) -> StoredColumn:
    column.type = replace(column.type, time_zone=zone_name)
    return column


def _convert_to_naive_utc(timestamp: Any) -> Any:
    return (timestamp - timestamp.utcoffset()).replace(tzinfo=None) if getattr(timestamp, "tzinfo", None) else timestamp


def _wrap_polars(name: str, series: Any) -> StoredColumn:
    """Use a NumPy view where one exists, because slicing it is cheaper than slicing a Series."""
    dtype = series.dtype
    if type(dtype) not in VIEWABLE_DTYPES or series.has_nulls() or series.n_chunks() > 1:
        return PolarsColumn(name, series)
    if dtype.is_numeric():
        return ArrayColumn(series.to_numpy())
    return CodedColumn(decode_codes(series.to_physical(), dtype.categories.to_numpy()))


def _wrap_arrow(name: str, column: Any) -> StoredColumn:
    if pa.types.is_run_end_encoded(column.type):
        column = run_end_decode(column)
    if pa.types.is_decimal(column.type) and column.type.precision - min(column.type.scale, 0) <= 38:
        column = column.cast(pa.decimal128(38, max(column.type.scale, 0)))
    if pa.types.is_timestamp(column.type) and column.type.tz:
        # The cast gives UTC. Polars rejects some time zones.
        return _set_time_zone(_wrap_arrow(name, column.cast(pa.timestamp(column.type.unit))), column.type.tz)
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        return ArrowTextColumn(column)
    if pa.types.is_dictionary(column.type) and _is_readable_arrow_type(column.type.value_type):
        return CodedColumn(_decode_dictionary(column), is_ordered=column.type.ordered)
    if pa.types.is_interval(column.type):
        return ArrayColumn(_convert_intervals(name, column))
    if not _is_readable_arrow_type(column.type):
        raise build_type_error(name, column.type)
    return _wrap_polars(name, pl.from_arrow(column, rechunk=False))


def _is_readable_arrow_type(arrow_type: Any) -> bool:
    """Polars panics on some of the other types, instead of raising an exception."""
    is_text = arrow_type in (pa.string(), pa.large_string(), pa.string_view())
    is_scalar = pa.types.is_primitive(arrow_type) or arrow_type == pa.null() or pa.types.is_decimal128(arrow_type)
    return is_text or (is_scalar and not pa.types.is_interval(arrow_type))


def _convert_intervals(name: str, column: Any) -> Array:
    intervals = column.combine_chunks() if hasattr(column, "chunks") else column
    layout = np.dtype([("months", "i4"), ("days", "i4"), ("nanoseconds", "i8")])
    fields = np.frombuffer(intervals.buffers()[1] or b"", layout, intervals.offset + len(intervals))[intervals.offset :]
    is_valid = intervals.is_valid().to_numpy(zero_copy_only=False)
    if fields["months"][is_valid].any():
        raise _build_month_error(name)
    durations = fields["days"].astype("m8[D]") + (fields["nanoseconds"] // 1000).astype("m8[us]")
    return np.where(is_valid, durations, np.timedelta64("NaT", "us"))


def _wrap_pandas(name: str, array: Any) -> StoredColumn:
    if hasattr(array, "categories"):
        return CodedColumn(Categorical.from_categories(array.codes, array.categories.to_numpy()))
    if getattr(array.dtype, "tz", None) is not None:
        return _set_time_zone(ArrayColumn(array.tz_convert(None).to_numpy()), get_zone_name(array.dtype.tz))
    if getattr(array.dtype, "storage", None) == "pyarrow":
        return _wrap_arrow(name, array.__arrow_array__())
    if type(array).__name__ in ("IntegerArray", "FloatingArray") and array.isna().any():
        floats = array.to_numpy(array.dtype.type if array.dtype.kind == "f" else np.float64, na_value=np.nan)
        is_exact = array.dtype.kind == "f" or not (np.abs(floats) >= 2.0**53).any()
        return ArrayColumn(floats) if is_exact else wrap_column(name, array.to_numpy(object))
    if type(array).__name__ in ("PeriodArray", "IntervalArray"):
        return _wrap_pandas(name, sys.modules["pandas"].Categorical(array))
    return wrap_column(name, np.asarray(array))
